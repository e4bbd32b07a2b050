"""One gang as the API server shows it: its pods, its owner, and whether it can be planned."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from slicewright import manifests
from slicewright.controller import own_annotations
from slicewright.controller.cache.owners import starts_in_stages
from slicewright.controller.kinds import SUSPENDABLE, find_kind, kind_of
from slicewright.controller.policy import LivePolicy
from slicewright.kube.informers import Informers
from slicewright.kube.kinds import POD
from slicewright.kube.objects import Json, is_terminating, uid_of
from slicewright.model import Admission, NodeFilter, PodSet, Workload

_DEFAULT_TOLERATIONS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


class Pod(NamedTuple):
    """One pod of a gang. `node` is empty until it is bound."""

    obj: Json
    uid: str
    pod_set: str
    rank: int
    node: str
    terminating: bool


@dataclass(frozen=True, slots=True)
class LiveGang:
    """An immutable view of one gang's objects. A gang that is gone has only its name."""

    name: str
    workload: Workload | None = None
    pods: tuple[Pod, ...] = ()
    owner: Json | None = None
    ours: bool = False
    """Whether we choose its nodes."""
    suspended: bool = False
    suspended_by_us: bool = False
    """Whether we suspended its owner, and so may resume it."""
    under_kueue: bool = False
    """Whether it has a Kueue Workload. If so, only Kueue suspends, resumes and preempts it."""
    kueue_admission: Admission | None = None
    """The quota that Kueue has reserved for it."""
    withdrawn: bool = False
    """Whether its owner or Kueue does not want it to run now."""
    why_incomplete: str = ""
    """Why some of its pods are not ready to be scheduled. It is empty if all are."""

    @property
    def bound(self) -> list[Pod]:
        return [pod for pod in self.pods if pod.node]

    @property
    def waiting(self) -> list[Pod]:
        return [pod for pod in self.pods if not pod.node and not pod.terminating]

    @property
    def started(self) -> bool:
        """Whether any of its pods is bound."""
        return any(pod.node for pod in self.pods)

    @property
    def can_be_planned(self) -> bool:
        is_pending = self.workload is not None and self.workload.admission is None
        return (
            self.ours
            and is_pending
            and not self.withdrawn
            and (self.suspended_by_us or not self.why_incomplete)
        )

    @property
    def suspendable(self) -> bool:
        return self.owner is not None and not self.under_kueue and kind_of(self.owner) in SUSPENDABLE

    @property
    def subject(self) -> Json | None:
        """The object that Events about the whole gang are attached to."""
        return self.owner or (self.pods[0].obj if self.pods else None)

    @property
    def objects(self) -> list[Json]:
        return [*([self.owner] if self.owner else []), *(pod.obj for pod in self.pods)]


def read_gang(
    found: manifests.GangObjects, informers: Informers, rules: LivePolicy, signer: own_annotations.Signer
) -> LiveGang:
    """Build a LiveGang from the catalog's gang and the objects that the informers hold for it."""
    pods = tuple(
        Pod(obj, uid_of(obj), member.pod_set, member.rank, member.node, is_terminating(obj))
        for member in found.members
        if (obj := informers[POD].get(f"{member.pod.key.namespace}/{member.pod.key.name}"))
    )
    owner, kueue = _cached(found.owner, informers), _cached(found.kueue, informers)
    suspended_by_us = (
        found.suspended and owner is not None and signer.read(owner, own_annotations.SUSPENDED) is not None
    )
    names_us = any(pod.obj["spec"].get("schedulerName") in rules.scheduler_names for pod in pods)
    return LiveGang(
        found.name,
        _with_the_pods_own_filters(found),
        pods,
        owner,
        ours=(suspended_by_us or names_us) and not _is_placed_by_kueue(kueue),
        suspended=found.suspended,
        suspended_by_us=suspended_by_us,
        under_kueue=kueue is not None,
        kueue_admission=found.kueue.body.admission if found.kueue else None,
        withdrawn=(found.suspended and not suspended_by_us)
        or (kueue is not None and not found.kueue_admitted)
        or (owner is not None and is_terminating(owner)),
        why_incomplete=_why_incomplete(found.workload, pods, owner, rules),
    )


def is_managed(pod_set: PodSet, rules: LivePolicy) -> bool:
    """Whether the scheduler calls the extender for the pods of this pod set."""
    wanted = rules.managed_resources
    return not wanted or any(resource in wanted for resource, _ in pod_set.requests)


def _with_the_pods_own_filters(found: manifests.GangObjects) -> Workload | None:
    """Return the workload with the selectors and tolerations that its actual pods have.

    Kueue and webhooks add some that no template shows, and the scheduler obeys them.
    """
    workload = found.workload
    if workload is None or workload.admission is not None or not found.members:
        return workload
    filters = defaultdict[str, set[NodeFilter]](set)
    for member in found.members:
        if not member.pod.meta.terminating and not member.pod.body.template.error:
            filters[member.pod_set].add(member.pod.body.template.node_filter)

    def adjusted(pod_set: PodSet) -> PodSet:
        if len(filters[pod_set.name]) != 1:
            return pod_set
        [actual], stated = filters[pod_set.name], pod_set.node_filter.tolerations
        # Every pod gets these. Keeping them would invalidate a plan made from a suspended owner's template.
        implied = {*_DEFAULT_TOLERATIONS, *dict(pod_set.requests)}
        added = (each for each in actual.tolerations if each not in stated and each.key not in implied)
        return replace(pod_set, node_filter=replace(actual, tolerations=(*stated, *added)))

    return replace(workload, pod_sets=tuple(map(adjusted, workload.pod_sets)))


def _why_incomplete(
    workload: Workload | None, pods: tuple[Pod, ...], owner: Json | None, rules: LivePolicy
) -> str:
    active = [pod for pod in pods if not pod.terminating]
    if any(pod.obj["spec"].get("schedulingGates") for pod in active):
        return "some of its pods have scheduling gates"
    if any(pod.obj["spec"].get("schedulerName") not in rules.scheduler_names for pod in active):
        return "some of its pods name another scheduler"
    if workload is not None and active:
        present = Counter(pod.pod_set for pod in active)
        managed = [pod_set for pod_set in workload.pod_sets if is_managed(pod_set, rules)]
        if workload.error or all(present[each.name] >= each.count for each in managed):
            return ""
        if starts_in_stages(owner):
            return ""
    return "not all of its pods exist yet"


def _cached(found: manifests.Object | None, informers: Informers) -> Json | None:
    kind = found and find_kind(found.key.group, found.key.kind)
    return informers[kind].get(f"{found.key.namespace}/{found.key.name}") if found and kind else None


def _is_placed_by_kueue(workload: Json | None) -> bool:
    """Whether Kueue's topology-aware scheduling has placed it, and so given each pod a node selector."""
    admission = ((workload or {}).get("status") or {}).get("admission") or {}
    return any(each.get("topologyAssignment") for each in admission.get("podSetAssignments") or ())
