"""A running workload's pods, which of them have failed, and the terms in which they are replaced."""

from collections.abc import Iterator, Set
from typing import NamedTuple

from msgspec.structs import replace

from slicewright.core.whatif.pod_sets import levels_of, narrowed, untolerated, with_flavors
from slicewright.model import Cluster, Node, PodSet, Policy, Requirement, Shape, Workload
from slicewright.model.matching import NODE_NAME_FIELD, Term
from slicewright.model.names import DEGRADED, HEALTHY, PARTITION_STATE_LABELS
from slicewright.model.workload import gangs_of


class Seat(NamedTuple):
    pod_set: str
    rank: int
    node: str
    """Empty for a pod that is missing."""


class Rewiring(NamedTuple):
    """A Slice that has to be formed again."""

    name: str
    """Of the broken Slice, or the one that the pods select. Empty if there is none."""
    shape: Shape
    seats: tuple[Seat, ...]
    """All of its pods that take chips, in rank order."""


class Unit(NamedTuple):
    """Pods that are replaced together or not at all."""

    seats: tuple[Seat, ...]
    slices: tuple[Rewiring, ...] = ()


class Need(NamedTuple):
    """What one unit needs. Units with equal needs are interchangeable."""

    pod_sets: tuple[PodSet, ...]
    """They have a pod for each seat, in the same order."""
    within: Term
    """The domain that the healthy pods tie them to."""
    nearby: tuple[Term, ...] = ()
    """Where they would rather be, closest first."""


class Member(NamedTuple):
    pod_set: PodSet
    """With its flavors, and kept off the failed nodes."""
    levels: tuple[str, ...]
    seats: list[Seat]
    healthy: dict[Seat, Node]


def gangs(cluster: Cluster, policy: Policy, workload: Workload, failed: Set[str]) -> Iterator[list[Member]]:
    """Pod sets whose nodes are not known are left out."""
    assert workload.admission is not None
    assignments = {each.pod_set: each for each in workload.admission.assignments if each.nodes}
    avoided = (Requirement(NODE_NAME_FIELD, "NotIn", tuple(sorted(failed))),) if failed else ()
    for pod_sets in gangs_of(tuple(each for each in workload.pod_sets if each.name in assignments)):
        members = []
        for spec in pod_sets:
            assignment = assignments[spec.name]
            pod_set = narrowed(with_flavors(cluster, spec, assignment.flavors), avoided)
            seats = [Seat(spec.name, rank, node) for rank, node in enumerate(assignment.nodes)]
            alive = {
                name for name in set(assignment.nodes) - failed if _keeps(cluster.nodes.get(name), pod_set)
            }
            healthy = {seat: cluster.nodes[seat.node] for seat in seats if seat.node in alive}
            members.append(
                Member(pod_set, levels_of(cluster, policy, spec, assignment.flavors), seats, healthy)
            )
        yield members


def is_damaged(cluster: Cluster, workload: Workload, failed: Set[str]) -> bool:
    """Whether a pod is missing, or sits on a node or in a partition that has failed."""
    assert workload.admission is not None
    specs = {pod_set.name: pod_set for pod_set in workload.pod_sets}
    for assignment in (each for each in workload.admission.assignments if each.pod_set in specs):
        pod_set = with_flavors(cluster, specs[assignment.pod_set], assignment.flavors)
        label = PARTITION_STATE_LABELS[pod_set.slice.shape.level] if pod_set.slice else ""
        for name in set(assignment.nodes):
            if name in failed or not _keeps(cluster.nodes.get(name), pod_set):
                return True
            if cluster.nodes[name].labels.get(label, HEALTHY) not in (HEALTHY, DEGRADED):
                return True
    return False


def resized(member: Member, count: int, **fields: object) -> PodSet:
    return replace(member.pod_set, count=count, **fields)


def _keeps(node: Node | None, pod_set: PodSet) -> bool:
    """A cordon or a NoSchedule taint stops no pod that is there already."""
    if node is None or not node.ready:
        return False
    return not any(taint.effect == "NoExecute" for taint in untolerated(pod_set, node.taints))
