"""The search that replaces as many failed pods as possible.

Each trial asks the Scheduler to place a stand-in: a made-up workload that has all the replacement pods.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

from msgspec.structs import replace

from slicewright.core.repair.constraints import kept_apart, repeated
from slicewright.core.repair.damage import ReplacementSpec, ReplacementUnit, stand_in
from slicewright.core.whatif.changes import Decide
from slicewright.core.whatif.pod_rules import infos_of, need_other_pods, reach_other_nodes
from slicewright.core.whatif.pod_sets import with_requirements
from slicewright.model import Fit, Placement, PodSet, PodSetPlacement, Workload

# After this many trials, demands that compete for nodes keep the best split found so far.
_MAX_TRIALS = 400


class Demand(NamedTuple):
    """All the units that have the same ReplacementSpec."""

    number: int
    spec: ReplacementSpec
    units: list[ReplacementUnit]


class DemandResult(NamedTuple):
    """How much of a demand can be replaced, and where."""

    demand: Demand
    units: int
    """How many of the demand's units are replaced, counting from the first."""
    placed: Sequence[PodSetPlacement]


def competing_demands(demands: Sequence[Demand]) -> list[list[Demand]]:
    """Group the demands that may compete for a node, so that each group can be searched alone.

    Demands that are tied to different domains cannot compete, unless their pods have rules about each other.
    """
    pod_sets = [each for demand in demands for each in demand.spec.pod_sets]
    if reach_other_nodes(infos_of(pod_sets)) or any(each.exclusive for each in pod_sets):
        return [list(demands)]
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
    """The search for how many units of each demand to replace.

    A list called `counts` has that number for each demand. Demands past its end get none.
    """

    def __init__(self, workload: Workload, demands: Sequence[Demand], now: int, decide: Decide) -> None:
        self._workload, self._demands, self._now, self._decide = workload, list(demands), now, decide
        self._trials = 0
        self._known: dict[tuple[PodSet, ...], Fit | None] = {(): None}
        self.proved = True

    def run(self) -> tuple[list[DemandResult], Placement]:
        """Return the result for each demand, and the placement of all their pods together."""
        counts = [len(demand.units) for demand in self._demands]
        if not self._fit(counts):
            counts = self._best_split()
            pod_sets = (each for demand in self._demands for each in demand.spec.pod_sets)
            if len(counts) > 1 and need_other_pods(infos_of(pod_sets)):
                # A demand may get more beside the others than alone, so the bound of the split does not hold.
                counts, self.proved = self._grown(counts), False
        self._apply_preferences(counts)
        fit = self._fit(counts)
        placed = iter(fit.placement.pod_sets if fit else ())
        results = [
            DemandResult(demand, count, [next(placed) for _ in demand.spec.pod_sets] if count else ())
            for demand, count in zip(self._demands, counts, strict=True)
        ]
        return results, fit.placement if fit else Placement(())

    def _best_split(self) -> list[int]:
        """Return the counts that replace the most pods, found by branch and bound.

        The bound is that no demand gets more units beside the others than it would alone.
        """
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

    def _grown(self, counts: list[int]) -> list[int]:
        """Add one unit at a time, for as long as some demand takes one."""
        for _ in range(_MAX_TRIALS // len(counts) + 1):
            before = counts
            for at, demand in enumerate(self._demands):
                more = [*counts[:at], counts[at] + 1, *counts[at + 1 :]]
                counts = more if more[at] <= len(demand.units) and self._fit(more) else counts
            if counts is before:
                break
        return counts

    def _max_count(self, counts: list[int], limit: int) -> int:
        """Return how many units of the next demand fit beside `counts`, up to `limit`."""
        if not limit or self._fit([*counts, limit]):
            return limit
        return bisect_left(range(1, limit), True, key=lambda count: not self._fit([*counts, count]))

    def _apply_preferences(self, counts: list[int]) -> None:
        """Restrict each demand to its closest preferred domain in which the same counts still fit."""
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
        """Return a placement for this many units of each demand, or None if none is found."""
        pod_sets = tuple(self._stand_ins(counts))
        if pod_sets not in self._known:
            purpose = f"{self._demands[0].number} {len(self._known)}"
            decision = self._decide(stand_in(self._workload, pod_sets, purpose), self._now)
            self._known[pod_sets] = decision.outcome if isinstance(decision.outcome, Fit) else None
            self.proved &= isinstance(decision.outcome, Fit) or decision.proof.optimal
        return self._known[pod_sets]

    def _stand_ins(self, counts: Sequence[int]) -> Iterator[PodSet]:
        parts = [
            (demand, repeated(pod_set, count))
            for demand, count in zip(self._demands, counts, strict=False)
            for pod_set in (demand.spec.pod_sets if count else ())
        ]
        for (demand, _), pod_set in zip(parts, kept_apart([part for _, part in parts]), strict=True):
            topology = replace(pod_set.topology, group=pod_set.topology.group and str(demand.number))
            renamed = replace(pod_set, name=f"{pod_set.name}-{demand.number}", topology=topology)
            yield with_requirements(renamed, demand.spec.within)
