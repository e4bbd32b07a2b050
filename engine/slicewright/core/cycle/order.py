"""The order in which pending workloads are decided: Kueue's order within a queue and between queues."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import takewhile
from typing import NamedTuple, TypeAlias

from slicewright.core.whatif.changes import SchedulerProtocol
from slicewright.model import Cluster, Workload

SortKey: TypeAlias = tuple[bool, int, int, str, str]


def sort_key(workload: Workload) -> SortKey:
    return not workload.quota_reserved, -workload.priority, workload.queued_at, workload.uid, workload.name


def in_queue_order(cluster: Cluster, workloads: Iterable[Workload]) -> list[Workload]:
    """Sort workloads: those with a hold first, then those with reserved quota, then by priority and age.

    A cycle uses `in_scheduling_order`, which also considers who would borrow quota.
    """
    ordered = sorted(workloads, key=sort_key)
    if holds := cluster.holds:
        ordered.sort(key=lambda workload: workload.name not in holds)
    return ordered


def in_scheduling_order(
    scheduler: SchedulerProtocol, workloads: Iterable[Workload], now: int
) -> Iterator[Workload]:
    """Yield the workloads in the order in which a cycle decides them.

    The order is computed lazily, so it reflects the quota that the caller hands out between two workloads.
    """
    cluster = scheduler.cluster
    ordered = sorted(workloads, key=sort_key)
    if cluster.holds:
        held = {name for name, hold in cluster.holds.items() if hold.expires_at > now}
        yield from [workload for workload in ordered if workload.name in held]
        ordered = [workload for workload in ordered if workload.name not in held]
    if len(ordered) > 1 and len(cluster.cluster_queues) > 1:
        # Reserved quota is not competed for, so it does not matter whether it is borrowed.
        reserved = list(takewhile(lambda workload: workload.quota_reserved, ordered))
        yield from reserved
        del ordered[: len(reserved)]
        queues: dict[str, list[Workload]] = defaultdict(list)
        for workload in reversed(ordered):
            queue = cluster.queue_of(workload)
            queues[queue.name if queue and queue.cohort else ""].append(workload)
        if len(queues) > 1:
            yield from _merged(scheduler, queues)
            return
    yield from ordered


class _Head(NamedTuple):
    """The first pending workload of a queue, reduced to what orders it among other queues."""

    queue_name: str
    sort_key: SortKey
    path: tuple[str, ...] = ()
    """The cohorts above the queue, from the root down. Empty outside fair sharing."""
    keys: tuple[tuple[int, Fraction | float], ...] = ((0, 0),)
    """Its sort keys: one for the top level, then one among the children of each cohort in `path`."""


def _merged(scheduler: SchedulerProtocol, queues: dict[str, list[Workload]]) -> Iterator[Workload]:
    """Yield the workloads of all queues, always taking the best head next.

    Each list has its head last. The list under "" holds all workloads that cannot borrow.
    """
    cluster = scheduler.cluster
    heads = {name: _head(scheduler, name, pending[-1]) for name, pending in queues.items()}
    while len(heads) > 1:
        name = _winner(heads.values(), 0).queue_name
        workload = queues[name].pop()
        yield workload
        if not queues[name]:
            del heads[name]
        known = cluster.workloads.get(workload.name)
        has_started = workload.name in cluster.holds or (known is not None and known.admission is not None)
        for changed in list(heads) if name and has_started else heads.keys() & {name}:
            heads[changed] = _head(scheduler, changed, queues[changed][-1])
    for name in heads:
        yield from reversed(queues[name])


def _head(scheduler: SchedulerProtocol, queue_name: str, workload: Workload) -> _Head:
    standing = scheduler.standing(workload) if queue_name and not workload.error else ()
    if not scheduler.policy.fair_sharing or not standing:
        height = next((at for at, (borrows, _) in enumerate(standing) if not borrows), len(standing))
        return _Head(queue_name, sort_key(workload), (), ((height, 0),))
    cluster, path = scheduler.cluster, []
    cohort = cluster.cluster_queues[queue_name].cohort
    for _ in standing[1:]:
        path.append(cohort)
        cohort = cluster.cohorts[cohort].parent if cohort in cluster.cohorts else ""
    return _Head(queue_name, sort_key(workload), tuple(reversed(path)), ((0, 0), *reversed(standing[:-1])))


def _winner(heads: Iterable[_Head], depth: int) -> _Head:
    """Return the head that goes next. Each cohort picks the best of its children, from the leaves up."""
    candidates: list[_Head] = []
    cohorts: dict[str, list[_Head]] = defaultdict(list)
    for head in heads:
        (cohorts[head.path[depth]] if depth < len(head.path) else candidates).append(head)
    candidates += [_winner(members, depth + 1) for members in cohorts.values()]
    return min(candidates, key=lambda head: (head.keys[depth], head.sort_key))
