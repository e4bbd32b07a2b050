"""When the running workloads are expected to end, and how many must have ended before another can start.

As in Slurm, each running workload is assumed to run to its declared limit. One without a limit is assumed to
outlast all that have one.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from math import inf
from typing import TypeAlias

from slicewright.core.cycle.trials import Trials
from slicewright.core.whatif.changes import removal_changes, temporarily_applied
from slicewright.model import Change, Cluster, Drop, Hold, Phase, Workload

ExpectedEnd: TypeAlias = tuple[float, float, str]
"""A workload's expected end, its start and its name. Of those without a limit, the oldest ends first."""


def holding(trials: Trials) -> list[Workload]:
    """Return the workloads that are admitted or have a hold in force."""
    index = trials.index
    return [
        *index.holder_index.workload_of.values(),
        *[hold.workload for hold in index.holds.in_force.values()],
    ]


def ending_by(workloads: Iterable[Workload], last: ExpectedEnd, now: int) -> list[Workload]:
    latest = _with_ties(last)
    return [each for each in workloads if _expected_end(each, now) <= latest]


def removals(cluster: Cluster, names: Iterable[str]) -> list[Change]:
    """Return the changes that remove the workloads and the holds of these names."""
    names = list(names)
    held: list[Change] = [Drop(Hold, name) for name in names if name in cluster.holds]
    return held + removal_changes(cluster, dict.fromkeys(name for name in names if name in cluster.workloads))


def search_ends(
    trials: Trials, owners: Sequence[Workload], starts: Callable[[Workload, ExpectedEnd], bool]
) -> None:
    """Search for the first end after which each owner `starts`. That is its last call to return True.

    Each call sees the cluster without those that end by then. Removing them is the dear part, so all owners
    share one search, and each step removes only those that the last one left.
    """
    scheduler, ends = trials.scheduler, sorted([_expected_end(each, trials.now) for each in holding(trials)])

    def gone(low: int, high: int) -> list[Change]:
        first = bisect_right(ends, _with_ties(ends[low - 1])) if low else 0
        leaving = ends[first : bisect_right(ends, _with_ties(ends[high]))]
        return removals(scheduler.cluster, (name for _, _, name in leaving))

    def split(owners: Sequence[Workload], at: int) -> tuple[list[Workload], list[Workload]]:
        early, late = list[Workload](), list[Workload]()
        for owner in owners:
            (early if starts(owner, ends[at]) else late).append(owner)
        return early, late

    def bisect(owners: Sequence[Workload], low: int, high: int) -> None:
        """Those before `low` are gone, and the owners are known to start after `high`."""
        while owners and low < high:
            middle = (low + high) // 2
            with temporarily_applied(scheduler, gone(low, middle)):
                owners, late = split(owners, middle)
                bisect(late, middle + 1, high)
            high = middle

    def double(owners: Sequence[Workload], low: int, high: int) -> None:
        """Doubling keeps the cost in step with how many have to end, not with how many run."""
        if owners and low < len(ends):
            with temporarily_applied(scheduler, gone(low, high)):
                early, late = split(owners, high)
                double(late, high + 1, min(2 * high + 1, len(ends) - 1))
            bisect(early, low, high)

    double(owners, 0, 0)


def _expected_end(workload: Workload, now: int) -> ExpectedEnd:
    limit, admission = workload.max_run_seconds, workload.admission
    if admission is None:
        return inf if limit is None else now + limit, now, workload.name
    started = admission.reserved_at if admission.has_start_time else now
    at = inf if limit is None else max(now, started + limit)
    return at if admission.phase is Phase.RUNNING else now, admission.reserved_at, workload.name


def _with_ties(last: ExpectedEnd) -> ExpectedEnd:
    """Return a bound that takes in all who end in the same second, since they end together."""
    return last if last[0] == inf else (last[0], inf, "")
