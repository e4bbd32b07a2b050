"""Kueue's quota objects."""

from fractions import Fraction
from typing import Literal

from msgspec import Struct

from slicewright.model.matching import Taint, Term, Toleration

MAX_TOPOLOGY_LEVELS = 16


class Quota(Struct, frozen=True):
    """The quota of a queue or a cohort for one resource in one flavor. A limit of None means no limit."""

    flavor: str
    resource: str
    nominal: int
    borrowing_limit: int | None = None
    lending_limit: int | None = None


class ResourceGroup(Struct, frozen=True, cache_hash=True):
    """A set of resources that a pod set takes from one flavor, and the flavors to try, in order."""

    resources: tuple[str, ...]
    flavors: tuple[str, ...]


class Preemption(Struct, frozen=True):
    """A ClusterQueue's `spec.preemption`: which workloads its own workloads may evict."""

    within_queue: Literal["Never", "LowerPriority", "LowerOrNewerEqualPriority"] = "Never"
    reclaim_within_cohort: Literal["Never", "LowerPriority", "Any"] = "Never"
    borrow_within_cohort: Literal["Never", "LowerPriority"] = "Never"
    max_priority_threshold: int | None = None
    """The highest priority that `borrow_within_cohort` may evict. None sets no threshold."""


class Fungibility(Struct, frozen=True):
    """A ClusterQueue's `spec.flavorFungibility`: when to try the next flavor, and when to stop."""

    when_can_borrow: Literal["MayStopSearch", "TryNextFlavor"] = "MayStopSearch"
    when_can_preempt: Literal["MayStopSearch", "TryNextFlavor"] = "TryNextFlavor"
    preference: Literal["BorrowingOverPreemption", "PreemptionOverBorrowing"] = "BorrowingOverPreemption"


class ClusterQueue(Struct, frozen=True):
    """A Kueue ClusterQueue: a pool of quota, and the rules for using it."""

    name: str
    resource_groups: tuple[ResourceGroup, ...] = ()
    quotas: tuple[Quota, ...] = ()
    cohort: str = ""
    preemption: Preemption = Preemption()
    fungibility: Fungibility = Fungibility()
    namespace_selector: Term | None = ()
    """The namespaces that may use the queue. An empty term matches all, and None matches none."""
    strict_fifo: bool = False
    stopped: bool = False
    """Whether its `stopPolicy` is Hold or HoldAndDrain."""
    weight: Fraction = Fraction(1)
    """The queue's weight in fair sharing."""
    admission_checks: tuple[str, ...] = ()


class Cohort(Struct, frozen=True):
    """A Kueue Cohort: a group of ClusterQueues and other cohorts that lend unused quota to each other."""

    name: str
    parent: str = ""
    quotas: tuple[Quota, ...] = ()
    """The cohort's own quota, which adds to that of its members."""
    weight: Fraction = Fraction(1)


class LocalQueue(Struct, frozen=True):
    """A Kueue LocalQueue, through which the workloads of one namespace reach a ClusterQueue."""

    name: str
    """The queue's namespace/name."""
    cluster_queue: str
    stopped: bool = False


class Flavor(Struct, frozen=True):
    """A Kueue ResourceFlavor: a class of nodes that has its own quota."""

    name: str
    node_labels: tuple[tuple[str, str], ...] = ()
    node_taints: tuple[Taint, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    topology: str = ""
    """The name of the Topology that its nodes are arranged in, or empty."""


class Topology(Struct, frozen=True):
    """A Kueue Topology: a hierarchy of node labels, such as block, rack and host."""

    name: str
    levels: tuple[str, ...]
    """The node labels, widest first."""


class AdmissionCheck(Struct, frozen=True):
    """A Kueue AdmissionCheck. Only its existence matters to the engine."""

    name: str


class Namespace(Struct, frozen=True):
    """A Kubernetes namespace. ClusterQueues select namespaces by their labels."""

    name: str
    labels: dict[str, str] = {}
