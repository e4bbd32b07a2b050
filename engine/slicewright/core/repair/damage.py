"""Finds which pods of a running workload have failed, and defines the types that describe their repair."""

from collections.abc import Iterator, Set
from typing import NamedTuple

from msgspec.structs import replace

from slicewright.core.whatif.changes import LOWEST_PRIORITY
from slicewright.core.whatif.pod_sets import can_keep_pods, levels_of, with_flavors, with_requirements
from slicewright.model import Cluster, Node, PodSet, Policy, QuotaCharge, Requirement, Shape, Workload
from slicewright.model.matching import NODE_NAME_FIELD, Term
from slicewright.model.names import DEGRADED, HEALTHY, PARTITION_STATE_LABELS
from slicewright.model.workload import gangs_of


class GangPod(NamedTuple):
    """One pod of a running gang: its pod set, its rank and its current node."""

    pod_set: str
    rank: int
    node: str
    """Empty for a pod that is missing."""


class BrokenSlice(NamedTuple):
    """A Slice that has to be formed again."""

    name: str
    """The name of the existing Slice, or the name that the pods select. Empty if there is neither."""
    shape: Shape
    pods: tuple[GangPod, ...]
    """All of its pods that request chips, in rank order."""


class ReplacementUnit(NamedTuple):
    """Pods that are replaced together or not at all."""

    pods: tuple[GangPod, ...]
    slices: tuple[BrokenSlice, ...] = ()


class ReplacementSpec(NamedTuple):
    """What the replacement of one ReplacementUnit needs. Units with equal specs are interchangeable."""

    pod_sets: tuple[PodSet, ...]
    """The pod sets to place. They have one pod for each pod of the unit, in the same order."""
    within: Term
    """The domain that the replacements must be in, because the healthy pods are there."""
    nearby: tuple[Term, ...] = ()
    """The domains that the replacements prefer, closest first."""


class PodSetState(NamedTuple):
    """One pod set of a running gang, with its pods and the nodes of the healthy ones."""

    pod_set: PodSet
    """The pod set with its flavors applied, and with an affinity that avoids the failed nodes."""
    levels: tuple[str, ...]
    pods: list[GangPod]
    healthy: dict[GangPod, Node]


def gang_states(
    cluster: Cluster, policy: Policy, workload: Workload, failed: Set[str]
) -> Iterator[list[PodSetState]]:
    """Yield the state of each of the workload's gangs. Pod sets whose nodes are not known are left out."""
    assert workload.admission is not None
    assignments = {each.pod_set: each for each in workload.admission.assignments if each.nodes}
    avoided = (Requirement(NODE_NAME_FIELD, "NotIn", tuple(sorted(failed))),) if failed else ()
    for pod_sets in gangs_of(tuple(each for each in workload.pod_sets if each.name in assignments)):
        members = []
        for original in pod_sets:
            assignment = assignments[original.name]
            pod_set = with_requirements(with_flavors(cluster, original, assignment.flavors), avoided)
            pods = [GangPod(original.name, rank, node) for rank, node in enumerate(assignment.nodes)]
            alive = {
                name
                for name in set(assignment.nodes) - failed
                if can_keep_pods(cluster.nodes.get(name), pod_set)
            }
            healthy = {pod: cluster.nodes[pod.node] for pod in pods if pod.node in alive}
            members.append(
                PodSetState(pod_set, levels_of(cluster, policy, original, assignment.flavors), pods, healthy)
            )
        yield members


def is_damaged(cluster: Cluster, workload: Workload, failed: Set[str]) -> bool:
    """Return whether a pod is missing, or is on a node or in a partition that has failed."""
    assert workload.admission is not None
    specs = {pod_set.name: pod_set for pod_set in workload.pod_sets}
    for assignment in (each for each in workload.admission.assignments if each.pod_set in specs):
        pod_set = with_flavors(cluster, specs[assignment.pod_set], assignment.flavors)
        label = PARTITION_STATE_LABELS[pod_set.slice.shape.level] if pod_set.slice else ""
        for name in set(assignment.nodes):
            if name in failed or not can_keep_pods(cluster.nodes.get(name), pod_set):
                return True
            if cluster.nodes[name].labels.get(label, HEALTHY) not in (HEALTHY, DEGRADED):
                return True
    return False


def resized(member: PodSetState, count: int, **fields: object) -> PodSet:
    """Return the pod set for some of the member's pods, without what depends on which ranks they are."""
    return replace(member.pod_set, count=count, pods=(), exclusive=None, **fields)


def stand_in(workload: Workload, pod_sets: tuple[PodSet, ...], purpose: str) -> Workload:
    """Return a made-up workload with these replacement pods.

    With no queue and the lowest priority, it needs no quota and can evict nobody. Its pods take the place of
    the old ones in any ResourceQuota.
    """
    return Workload(
        f"{workload.name}:repair",
        pod_sets,
        priority=LOWEST_PRIORITY,
        uid=f"{workload.uid}/repair {purpose}",
        quota_charges=tuple(QuotaCharge(each.name, created=each.count) for each in pod_sets),
    )


def without_pods(workload: Workload, pods: Set[GangPod]) -> Workload:
    """Return the running workload with these pods missing."""
    assert workload.admission is not None
    assignments = tuple(
        replace(
            each,
            nodes=tuple("" if (each.pod_set, *pair) in pods else pair[1] for pair in enumerate(each.nodes)),
        )
        for each in workload.admission.assignments
    )
    return replace(workload, admission=replace(workload.admission, assignments=assignments))
