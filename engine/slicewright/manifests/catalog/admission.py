"""Builds the `Admission` of a started gang: the nodes and the quota that it holds."""

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from slicewright.manifests.catalog.gang import Member
from slicewright.manifests.catalog.lookup import ObjectLookup
from slicewright.manifests.kinds.base import PodSetSpec
from slicewright.manifests.objects import Object
from slicewright.model import Admission, Assignment, Phase, PodSet
from slicewright.model.names import PODS
from slicewright.model.resources import MAX_QUANTITY


def from_kueue(reserved: Admission, members: Sequence[Member], lookup: ObjectLookup) -> Admission:
    """Return Kueue's admission with node names: those Kueue chose, or else those the pods are bound to."""

    def with_nodes(given: Assignment) -> Assignment:
        if given.nodes:
            return replace(given, nodes=lookup.node_names(given.nodes))
        if any(each.node and each.pod_set == given.pod_set for each in members):
            return replace(_assignment(given.pod_set, given.count, members), flavors=given.flavors)
        return given

    return replace(reserved, assignments=tuple(map(with_nodes, reserved.assignments)))


def from_pods(pod_sets: Sequence[PodSetSpec], members: Sequence[Member], is_leaving: bool) -> Admission:
    """Return the admission of a gang that Kueue has not admitted. It has no start time yet."""
    bound = [member.pod for member in members if member.node]
    assignments = (_assignment(pod_set.name, pod_set.count, members) for pod_set in pod_sets)
    return Admission(
        tuple(each for each in assignments if each.count),
        reserved_at=0,
        has_start_time=False,
        phase=Phase.EVICTING if is_leaving or all(pod.meta.terminating for pod in bound) else Phase.RUNNING,
    )


def with_start_time(admission: Admission, members: Sequence[Member], created_at: int) -> Admission:
    """Add a start time: Kueue's, or else the first pod's, or else the workload's creation time."""
    if admission.has_start_time:
        return admission
    times = (member.pod.body.started_at for member in members if member.node)
    first = min((time for time in times if time is not None), default=created_at or None)
    return admission if first is None else replace(admission, reserved_at=first, has_start_time=True)


def with_quota_usage(
    admission: Admission, pod_sets: Sequence[PodSet], local_queue: str, lookup: ObjectLookup
) -> Admission:
    """Add the quota that the gang uses, charged to the flavors of the nodes that it runs on."""
    queue = lookup.cluster_queue(local_queue)
    if queue is None:
        return admission
    requests = {each.name: {PODS: 1, **dict(each.requests)} for each in pod_sets}
    assignments, usage = [], Counter[tuple[str, str]]()
    for assignment in admission.assignments:
        asked, flavors = requests[assignment.pod_set], dict[str, str]()
        for group in queue.resource_groups:
            if covered := [resource for resource in group.resources if resource in asked]:
                flavor = lookup.flavor_on(next(filter(None, assignment.nodes), ""), group.flavors)
                flavors |= dict.fromkeys(covered, flavor)
        usage.update(
            {(flavor, resource): asked[resource] * assignment.count for resource, flavor in flavors.items()}
        )
        assignments.append(replace(assignment, flavors=tuple(sorted(flavors.items()))))
    held = tuple(sorted((key, min(amount, MAX_QUANTITY)) for key, amount in usage.items()))
    return replace(admission, assignments=tuple(assignments), cluster_queue=queue.name, usage=held)


def unaccounted_pods(members: Sequence[Member], admission: Admission | None) -> Iterator[Object]:
    """Yield the bound pods that the admission does not cover. They still take up room on their nodes."""
    if not any(member.node for member in members):
        return
    assignments = admission.assignments if admission else ()
    places = Counter((each.pod_set, node) for each in assignments for node in each.nodes)
    for member in members:
        places[place := (member.pod_set, member.node)] -= 1
        if member.node and places[place] < 0:
            yield member.pod


def _assignment(pod_set: str, count: int, members: Sequence[Member]) -> Assignment:
    bound = {each.rank: each.node for each in members if each.node and each.pod_set == pod_set}
    count = max(count, max(bound, default=-1) + 1)
    return Assignment(pod_set, count, tuple(bound.get(rank, "") for rank in range(count)))
