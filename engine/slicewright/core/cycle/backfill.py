"""Backfill: reserves a start for a waiting workload, which later workloads may not delay.

As in Slurm, each running workload is assumed to run to its declared limit. One without a limit is assumed to
outlast all that have one. Nothing is stored: a reservation is computed from the cluster, so its start can
only come closer.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from slicewright.core.whatif.changes import (
    Decide,
    SchedulerProtocol,
    placement_of,
    removal_changes,
    temporarily_applied,
    variant,
)
from slicewright.core.whatif.node_usage import holds_in_force, load_of, placeholders, pods_of
from slicewright.core.whatif.pod_rules import infos_of, need_other_pods, reach_other_nodes
from slicewright.model import (
    Change,
    Cluster,
    Decision,
    Drop,
    Fit,
    Hold,
    Occupant,
    Phase,
    Preempt,
    WaitCode,
    WaitReason,
    Workload,
)


class ExpectedEnd(NamedTuple):
    """When a workload is expected to end, as a sort key. Of those without a limit, the oldest ends first."""

    at: float
    started: int
    name: str


class BackfillReservation:
    """The earliest start of a waiting workload, its `owner`. It implements `KeptRoom`.

    The owner gets the outcome `_start` once every workload that ends by `_last` has gone.
    """

    def __init__(self, scheduler: SchedulerProtocol, owner: Workload, now: int, decide: Decide) -> None:
        self._scheduler, self._now, self._decide = scheduler, now, decide
        self.owner = owner
        self._last = ExpectedEnd(inf, 0, "")
        self._start: Fit | Preempt | None = None

    def find(self) -> bool:
        """Compute the earliest start. Return False if the owner cannot start however long it waits."""
        ends = sorted(_ends(self._scheduler.cluster, self._now))
        starts: dict[ExpectedEnd, Fit | Preempt | None] = {}

        def starts_after(last: ExpectedEnd) -> bool:
            with temporarily_applied(self._scheduler, self._removals_by(last)):
                starts[last] = self._try_owner(f"after {last.name}")
            return starts[last] is not None

        # Doubling keeps the cost in step with how many have to end, not with how many run.
        low, high = 0, 0
        while ends and not starts_after(ends[high]):
            if high == len(ends) - 1:
                return False
            low, high = high + 1, min(2 * high + 1, len(ends) - 1)
        if ends:
            self._last = ends[bisect_left(ends, True, low, high, key=starts_after)]
            self._start = starts[self._last]
        return bool(ends)

    def allows(self, workload: Workload, decision: Decision) -> bool:
        """Return whether the owner starts as early, with no more victims, if `decision` is carried out."""
        limit, placement, start = workload.max_run_seconds, placement_of(decision), self._start
        assert placement is not None and start is not None
        owners = list(infos_of(self.owner.pod_sets))
        # A victim does not come back when the workload ends, and the owner may need it as a neighbour.
        may_take_neighbour = isinstance(decision.outcome, Preempt) and need_other_pods(owners)
        if limit is not None and self._now + limit <= self._last.at and not may_take_neighbour:
            return True
        reserved = {node for pod_set in start.placement.pod_sets for node in pod_set.nodes}
        is_apart = all(reserved.isdisjoint(pod_set.nodes) for pod_set in placement.pod_sets)
        shares_quota = placement.cluster_queue and start.placement.cluster_queue
        if is_apart and not shares_quota and not reach_other_nodes([*owners, *infos_of(workload.pod_sets)]):
            return True
        with self._at_start(workload, decision):
            later = self._try_owner(f"beside {workload.name} {placement.pod_sets[0].nodes[:1]}")
        if later is None or _victim_count(later) > _victim_count(start):
            return False
        self._start = later
        return True

    def placeholder_pods(self) -> list[Occupant]:
        """Return pods that fill the part of the owner's placement that is free now."""
        assert self._start is not None
        cluster = self._scheduler.cluster
        pods = list(pods_of(self.owner, self._start.placement))
        needed = load_of(pods)
        leaving = (cluster.workloads.get(end.name) for end in self._ending_by(self._last))
        freed = load_of((pod for each in leaving if each for pod in pods_of(each)), needed)
        return placeholders(
            {node: needed[node] - freed[node] for node in needed}, f"{self.owner.name} will start", pods
        )

    def refusal(self, workload: Workload) -> tuple[str, WaitReason]:
        seconds = 0 if self._last.at == inf else int(self._last.at) - self._now
        limit = workload.max_run_seconds
        when = (
            "once workloads that declare no limit have ended" if self._last.at == inf else f"in {seconds} s"
        )
        length = "declares no limit on its run time" if limit is None else f"may run for {limit} s"
        reason = WaitReason(WaitCode.RESERVED_FOR_EARLIER, self.owner.name, limit or 0, seconds)
        return f"it would delay {self.owner.name}, which starts {when}, and it {length}", reason

    @contextmanager
    def _at_start(self, workload: Workload, decision: Decision) -> Iterator[None]:
        """Temporarily put the cluster in its state at the reserved start, with `decision` carried out."""
        scheduler, outcome = self._scheduler, decision.outcome
        victims = [each.workload for each in outcome.victims] if isinstance(outcome, Preempt) else []
        lasting = replace(workload, protected=True, max_run_seconds=None)
        limit = workload.max_run_seconds
        with temporarily_applied(scheduler, scheduler.enact(lasting, decision, self._now)):
            names = {end.name for end in self._ending_by(self._last)}.union(victims) - {workload.name}
            if limit is not None and self._now + limit <= self._last.at:
                names.add(workload.name)
            with temporarily_applied(scheduler, _removals(scheduler.cluster, sorted(names))):
                yield

    def _try_owner(self, purpose: str) -> Fit | Preempt | None:
        outcome = self._decide(variant(self.owner, purpose), self._now).outcome
        return outcome if isinstance(outcome, Fit | Preempt) else None

    def _ending_by(self, last: ExpectedEnd) -> list[ExpectedEnd]:
        """Return the ends up to `last`. Workloads that end in the same second end together."""
        ends = _ends(self._scheduler.cluster, self._now)
        return [end for end in ends if end <= last or end.at == last.at < inf]

    def _removals_by(self, last: ExpectedEnd) -> list[Change]:
        return _removals(self._scheduler.cluster, [end.name for end in self._ending_by(last)])


def _ends(cluster: Cluster, now: int) -> Iterator[ExpectedEnd]:
    """Yield the expected end of each admitted workload and of each hold in force."""
    for workload in cluster.workloads.values():
        if admission := workload.admission:
            limit = workload.max_run_seconds
            started = admission.reserved_at if admission.has_start_time else now
            at = inf if limit is None else max(now, started + limit)
            yield ExpectedEnd(
                at if admission.phase is Phase.RUNNING else now, admission.reserved_at, workload.name
            )
    for hold in holds_in_force(cluster, now):
        limit = hold.workload.max_run_seconds
        yield ExpectedEnd(inf if limit is None else now + limit, now, hold.name)


def _removals(cluster: Cluster, names: Sequence[str]) -> list[Change]:
    held: list[Change] = [Drop(Hold, name) for name in names if name in cluster.holds]
    return held + removal_changes(cluster, dict.fromkeys(name for name in names if name in cluster.workloads))


def _victim_count(start: Fit | Preempt) -> int:
    return len(start.victims) if isinstance(start, Preempt) else 0
