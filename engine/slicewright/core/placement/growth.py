"""Where a running gang has the pods that its added pods must keep to, and in which flavors."""

from collections.abc import Iterator

from slicewright.core.index import Index
from slicewright.model import Assignment, PodSet, Workload

HeldFlavors = tuple[tuple[str, tuple[tuple[str, str], ...]], ...]
"""For each pod set by name, the (resource, flavor) pairs that it has to take."""


def placed_before(index: Index, added: Workload, pod_set: PodSet) -> list[Assignment]:
    """Return where the gang's pods of this pod set and of its topology group are, or are about to be."""
    gang = index.cluster.workloads.get(added.joins)
    found = list(_related(gang, pod_set, gang.admission.assignments)) if gang and gang.admission else []
    if pod_set.exclusive or not any(any(each.nodes) for each in found):
        for other, assignments in _others_added(index, added):
            found += _related(other, pod_set, assignments)
    return found


def held_flavors(index: Index, added: Workload) -> HeldFlavors:
    return tuple(
        (
            each.name,
            tuple(sorted({pair for one in placed_before(index, added, each) for pair in one.flavors})),
        )
        for each in added.pod_sets
    )


def _related(
    workload: Workload, pod_set: PodSet, assignments: tuple[Assignment, ...]
) -> Iterator[Assignment]:
    group = pod_set.topology.group
    names = {each.name for each in workload.pod_sets if group and each.topology.group == group}
    return (each for each in assignments if each.pod_set == pod_set.name or each.pod_set in names)


def _others_added(index: Index, added: Workload) -> Iterator[tuple[Workload, tuple[Assignment, ...]]]:
    """Yield the other additions to the gang that have nodes, and that it has yet to take in."""
    for other in index.holder_index.workload_of.values():
        if other.joins == added.joins and other.name != added.name and other.admission:
            yield other, other.admission.assignments
    for hold in index.holds.in_force.values():
        if hold.workload.joins == added.joins and hold.name != added.name:
            placed = hold.outcome.placement.pod_sets
            yield (
                hold.workload,
                tuple(Assignment(one.name, len(one.nodes), one.nodes, one.flavors) for one in placed),
            )
