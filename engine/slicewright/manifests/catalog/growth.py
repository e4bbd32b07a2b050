"""Tells the pods that a running gang was admitted with from those that its owner has added since.

The added pods wait in their queue. Each is a workload of its own, unless it is of no use without others.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from slicewright.manifests.catalog.gang import Member
from slicewright.manifests.catalog.pod_counts import pods_per_unit
from slicewright.manifests.catalog.ranks import assign_ranks
from slicewright.manifests.catalog.sources import GangSources
from slicewright.manifests.kinds.base import PodPosition, PodSetSpec
from slicewright.manifests.names import PLANNED_ANNOTATION
from slicewright.manifests.objects import Meta, Object
from slicewright.manifests.own_annotations import Planned, decode_planned
from slicewright.model import InputError

_ANY_RANK = 2**62


class Part(NamedTuple):
    """Some pods of one pod set, with the pod set reduced to them."""

    pod_set: PodSetSpec
    pods: Sequence[Object]
    position_of: Callable[[Meta], PodPosition]
    must_wait: bool = False
    """Whether these added pods wait until the owner has replaced a lost one."""

    def members(self) -> list[Member]:
        return assign_ranks(self.pod_set, self.pod_set.count, self.pods, self.position_of)


class Split(NamedTuple):
    """One pod set of a running gang: the part that holds quota, and the parts that were added."""

    admitted: Part
    added: Sequence[Part] = ()


def may_grow(sources: GangSources) -> bool:
    """Whether the gang runs and is staying. Kueue decides the size of one that it has admitted."""
    if sources.kueue or sources.owner_spec.suspended or (sources.owner and sources.owner.meta.terminating):
        return False
    return any(pod.body.node and not pod.meta.terminating for pod in sources.active_pods)


def as_stopped(pod_sets: list[PodSetSpec], sources: GangSources) -> list[PodSetSpec]:
    """Cut the autoscaled pod sets of a pending gang to the size that it was stopped at, if that is recorded.

    A suspended RayCluster keeps the count that its autoscaler last asked for, which may never fit.
    """
    text = sources.owner.meta.annotations.get(PLANNED_ANNOTATION) if sources.owner else None
    if not text or sources.kueue or sources.owner_spec.starts_in_stages:
        return pod_sets
    try:
        recorded = decode_planned(text).pod_sets
    except InputError:
        return pod_sets

    def cut(pod_set: PodSetSpec) -> PodSetSpec:
        if pod_set.autoscales_from is None or pod_set.name not in recorded:
            return pod_set
        size, count = run_size(pod_set), max(pod_set.autoscales_from, recorded[pod_set.name].count)
        count = min(pod_set.count, -(-count // size) * size)
        return replace(pod_set, count=count, due=count)

    return [cut(each) for each in pod_sets]


def split(whole: Part, sources: GangSources, record: Planned | None) -> Split:
    """Split a pod set's pods that have not ended. `record` says how many the controller has admitted."""
    pod_set, pods = whole.pod_set, whole.pods
    staying = [pod for pod in pods if not pod.meta.terminating]
    recorded = _admitted_count(pod_set, staying, sources, record)
    is_autoscaled = pod_set.autoscales_from is not None
    if recorded >= pod_set.count and not (is_autoscaled and len(staying) > pod_set.count):
        return Split(whole)

    size = run_size(pod_set)
    runs = defaultdict[int, dict[int, Object]](dict)
    for member in assign_ranks(pod_set, _ANY_RANK, staying, sources.position_of):
        runs[member.rank // size][member.rank] = member.pod
    started = [number for number, run in runs.items() if any(pod.body.node for pod in run.values())]
    kept = {rank: pod for run in runs.values() for rank, pod in run.items() if pod.body.node}
    # An autoscaler may go beyond its owner's count, but nothing says for how many pods it still has a use.
    most = max(pod_set.count, len(started) * size) if is_autoscaled else pod_set.count
    count = max(len(kept), min(recorded, most))
    # A pod that the owner has yet to create may replace a lost one, so a later rank does not take its quota.
    to_come = max(0, (pod_set.due or 0) - len(staying))
    added, total = list[list[Object]](), count
    for number in dict.fromkeys((*started, *runs)):
        waiting = {rank: pod for rank, pod in runs[number].items() if not pod.body.node}
        has_started = len(waiting) < len(runs[number])
        reserved = 0 if has_started or number * size < count else to_come
        if len(kept) + len(waiting) + reserved <= count:
            kept |= waiting
        elif waiting and (is_autoscaled or (total := total + len(waiting)) <= pod_set.count):
            added.append(list(waiting.values()))

    apart = {pod.key for run in added for pod in run}
    admitted = Part(
        replace(pod_set, count=count, due=min(count, max(pod_set.due or 0, len(kept)))),
        [pod for pod in pods if pod.key not in apart],
        _positions(_without_gaps(kept, size, count)),
    )
    parts = _added_parts(pod_set, added, sources, is_new=not count)
    # An added pod could take the only node that is left for a lost one. A Job with more work to do than it
    # has pods is always between two of them.
    has_lost_pod = len(kept) < count and to_come > 0 and (pod_set.completions or 0) <= pod_set.count
    return Split(admitted, [part._replace(must_wait=has_lost_pod) for part in parts])


def _admitted_count(
    pod_set: PodSetSpec, staying: Sequence[Object], sources: GangSources, record: Planned | None
) -> int:
    """Without a record, every declared pod counts, but for those that an autoscaler made after the start."""
    if record is not None and record.pod_sets:
        return record.pod_sets[pod_set.name].count if pod_set.name in record.pod_sets else 0
    if pod_set.autoscales_from is None or sources.owner_spec.starts_in_stages:
        return pod_set.count
    times = (pod.body.started_at for pod in sources.active_pods if pod.body.node)
    started_at = min((each for each in times if each is not None), default=_ANY_RANK)
    later = sum(not pod.body.node and not 0 < pod.meta.created_at <= started_at for pod in staying)
    if not later:
        return pod_set.count
    size = run_size(pod_set)
    return max(pod_set.autoscales_from, -(-(len(staying) - later) // size) * size)


def run_size(pod_set: PodSetSpec) -> int:
    """Return how many consecutive ranks start together: a replica, a slice or a run of a topology layer."""
    # A Job is a single replica, and grows within it.
    has_replicas = pod_set.pods_per_replica < pod_set.count or pod_set.autoscales_from is not None
    return max(pod_set.pods_per_replica if has_replicas else 0, pods_per_unit(pod_set), 1)


def _added_parts(
    pod_set: PodSetSpec, runs: list[list[Object]], sources: GangSources, *, is_new: bool
) -> Iterator[Part]:
    """Yield one part for each run, or one for all if they start a pod set that has to be placed as one."""
    size, least = run_size(pod_set), None
    if is_new and runs and pod_set.min_count is None:
        pods = [pod for run in runs for pod in run]
        if pod_set.autoscales_from is None and not sources.owner_spec.starts_in_stages:
            runs, size = [pods], pod_set.count
        elif pod_set.template.topology.required and size == 1:
            # The first pods choose the domain, so it should have room for as many as possible.
            runs, size, least = [pods], len(pods), 1
    for run in runs:
        part = replace(pod_set, count=size, due=size, min_count=least, finished_replicas=None)
        yield Part(part, run, _positions(dict(enumerate(run))))


def _without_gaps(pods: dict[int, Object], size: int, count: int) -> dict[int, Object]:
    """Move each run of ranks beyond `count` to the place of one that has gone, or that still waits."""
    numbers = {rank // size for rank in pods}
    free = (number for number in range(-(-count // size)) if number not in numbers)
    moved = {number: next(free, number) for number in sorted(numbers) if number * size >= count}
    return {moved.get(rank // size, rank // size) * size + rank % size: pod for rank, pod in pods.items()}


def _positions(pods: dict[int, Object]) -> Callable[[Meta], PodPosition]:
    ranks = {pod.meta.name: rank for rank, pod in pods.items()}
    return lambda pod: PodPosition(index=ranks.get(pod.name))
