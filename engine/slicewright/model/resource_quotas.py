"""Kubernetes' ResourceQuota, which limits the pods that may exist in a namespace."""

from msgspec import Struct

from slicewright.model.matching import Term
from slicewright.model.names import CPU, MEMORY, PODS
from slicewright.model.pods import Labels
from slicewright.model.resources import Amounts, amounts

_COMPUTE_RESOURCES = (CPU, MEMORY, "ephemeral-storage")


class ResourceQuota(Struct, frozen=True):
    """A limit on what the pods of a namespace ask for in total. The API server refuses a pod beyond it.

    Resources have the names of `spec.hard`, such as `limits.cpu`. All that count cpu are in millicores.
    """

    name: str
    """The quota's namespace/name."""
    hard: tuple[tuple[str, int], ...] = ()
    """The limits, as (resource, amount) pairs. A resource that is not listed has none."""
    used: Amounts = ()
    """What the pods that exist use, bound or not."""
    scopes: Term = ()
    """Selects the pods that it covers, by `QuotaCharge.scopes`."""

    @property
    def namespace(self) -> str:
        return self.name.partition("/")[0]


class QuotaCharge(Struct, frozen=True):
    """What each pod of one pod set counts for in the ResourceQuotas of its namespace."""

    pod_set: str
    usage: Amounts = ()
    """What one pod uses, by the names of `spec.hard`."""
    created: int = 0
    """How many of the pods exist, and so are in `ResourceQuota.used` already."""
    scopes: Labels = ()
    """The scopes that the pods are in, as labels.

    `PriorityClass` has the class's name. `Terminating`, `BestEffort` and `CrossNamespacePodAffinity` have
    no value.
    """
    unset: tuple[str, ...] = ()
    """The cpu and memory resources that some container leaves out. A quota on one of them refuses the pod."""


def pod_usage(requests: Amounts, limits: Amounts = ()) -> Amounts:
    """Return what a pod uses, under every name by which a ResourceQuota can limit it."""
    usage = {PODS: 1, f"count/{PODS}": 1}
    for resource, amount in requests:
        usage[f"requests.{resource}"] = amount
        if resource in _COMPUTE_RESOURCES or resource.startswith("hugepages-"):
            usage[resource] = amount
    return amounts(usage | {f"limits.{name}": each for name, each in limits if name in _COMPUTE_RESOURCES})
