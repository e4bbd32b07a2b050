"""Replaces as many pods as possible. The Scheduler places stand-ins for them, all in one decision."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

from msgspec.structs import replace

from slicewright.core.repair.damage import ReplacementSpec, ReplacementUnit
from slicewright.core.whatif.changes import LOWEST_PRIORITY, Decide
from slicewright.core.whatif.pod_sets import with_requirements
from slicewright.model import Fit, PodSet, PodSetPlacement, Workload

# Past this many decisions, needs that compete for nodes keep the best split found so far.
_MAX_TRIALS = 400


class Demand(NamedTuple):
    number: int
    spec: ReplacementSpec
    units: list[ReplacementUnit]


class DemandResult(NamedTuple):
    demand: Demand
    units: int
    """The first so many of the hole's units are replaced."""
    placed: Sequence[PodSetPlacement]


def competing_demands(demands: Iterable[Demand]) -> list[list[Demand]]:
    """Holes that are tied to different domains cannot compete for a node, so each group is filled alone."""
    by_domain: dict[object, list[Demand]] = {}
    for demand in demands:
        by_domain.setdefault(demand.spec.within, []).append(demand)
    groups = list(by_domain.values())
    pins = [{each.key: each for each in group[0].spec.within} for group in groups]
    roots = list(range(len(groups)))
    for left, right in combinations(range(len(groups)), 2):
        apart = any(pins[right].get(key, pin) != pin for key, pin in pins[left].items())
        if not apart and roots[left] != roots[right]:
            old, new = roots[right], roots[left]
            roots = [new if root == old else root for root in roots]
    merged: dict[int, list[Demand]] = {}
    for root, group in zip(roots, groups, strict=True):
        merged.setdefault(root, []).extend(group)
    return list(merged.values())


class RepairSearch:
    """`counts` say how many units of each hole are replaced; holes past their end get none."""

    def __init__(self, workload: Workload, demands: Sequence[Demand], now: int, decide: Decide) -> None:
        self._workload, self._demands, self._now, self._decide = workload, list(demands), now, decide
        self._trials = 0
        self._known: dict[tuple[PodSet, ...], Fit | None] = {(): None}
        self.proved = True

    def run(self) -> tuple[list[DemandResult], tuple[str, ...]]:
        """What is replaced, and the idle Slices in the way of that."""
        counts = [len(demand.units) for demand in self._demands]
        if not self._fit(counts):
            counts = self._best_split()
        self._apply_preferences(counts)
        fit = self._fit(counts)
        placed = iter(fit.placement.pod_sets if fit else ())
        results = [
            DemandResult(demand, count, [next(placed) for _ in demand.spec.pod_sets] if count else ())
            for demand, count in zip(self._demands, counts, strict=True)
        ]
        return results, fit.placement.delete_slices if fit else ()

    def _best_split(self) -> list[int]:
        """Branch and bound. No hole gets more with the others than it would alone."""
        alone = [self._max_count([0] * at, len(demand.units)) for at, demand in enumerate(self._demands)]
        if not any(alone) or self._fit(alone):
            return alone
        best: list[int] = []
        open_splits: list[list[int]] = [[]]
        while open_splits:
            counts = open_splits.pop()
            if best and self._pod_count([*counts, *alone[len(counts) :]]) <= self._pod_count(best):
                continue
            if len(counts) == len(alone):
                best = counts
            elif best and self._trials > _MAX_TRIALS:
                self.proved = False
                break
            else:
                self._trials += 1
                open_splits += [
                    [*counts, each] for each in range(self._max_count(counts, alone[len(counts)]) + 1)
                ]
        return best

    def _max_count(self, counts: list[int], limit: int) -> int:
        if not limit or self._fit([*counts, limit]):
            return limit
        return bisect_left(range(1, limit), True, key=lambda count: not self._fit([*counts, count]))

    def _apply_preferences(self, counts: list[int]) -> None:
        for at, demand in enumerate(self._demands):
            for term in demand.spec.nearby if counts[at] else ():
                self._demands[at] = demand._replace(
                    spec=demand.spec._replace(within=demand.spec.within + term)
                )
                proved, is_near = self.proved, self._fit(counts)
                self.proved = proved
                if is_near:
                    break
                self._demands[at] = demand

    def _pod_count(self, counts: Sequence[int]) -> int:
        return sum(
            count * len(demand.units[0].pods) for demand, count in zip(self._demands, counts, strict=True)
        )

    def _fit(self, counts: Sequence[int]) -> Fit | None:
        pod_sets = tuple(self._stand_ins(counts))
        if pod_sets not in self._known:
            # With no queue and the lowest priority, it needs no quota and can evict nobody.
            uid = f"{self._workload.uid}/repair {self._demands[0].number} {len(self._known)}"
            stand_in = Workload(f"{self._workload.name}:repair", pod_sets, priority=LOWEST_PRIORITY, uid=uid)
            decision = self._decide(stand_in, self._now)
            self._known[pod_sets] = decision.outcome if isinstance(decision.outcome, Fit) else None
            self.proved &= isinstance(decision.outcome, Fit) or decision.proof.optimal
        return self._known[pod_sets]

    def _stand_ins(self, counts: Sequence[int]) -> Iterator[PodSet]:
        for demand, count in zip(self._demands, counts, strict=False):
            for pod_set in demand.spec.pod_sets if count else ():
                topology = replace(pod_set.topology, group=pod_set.topology.group and str(demand.number))
                name = f"{pod_set.name}-{demand.number}"
                yield with_requirements(
                    replace(pod_set, name=name, count=count * pod_set.count, topology=topology),
                    demand.spec.within,
                )
