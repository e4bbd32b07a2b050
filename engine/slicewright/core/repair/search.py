"""Replaces as many pods as possible. The Scheduler places stand-ins for them, all in one decision."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

from msgspec.structs import replace

from slicewright.core.repair.damage import Need, Unit
from slicewright.core.whatif.changes import LOWEST_PRIORITY, Decide
from slicewright.core.whatif.pod_sets import narrowed
from slicewright.model import Fit, PodSet, PodSetPlacement, Workload

# Past this many decisions, needs that compete for nodes keep the best split found so far.
_MOST_TRIALS = 400


class Hole(NamedTuple):
    number: int
    need: Need
    units: list[Unit]


class Filling(NamedTuple):
    hole: Hole
    units: int
    """The first so many of the hole's units are replaced."""
    placed: Sequence[PodSetPlacement]


def rival_groups(holes: Iterable[Hole]) -> list[list[Hole]]:
    """Holes that are tied to different domains cannot compete for a node, so each group is filled alone."""
    by_domain: dict[object, list[Hole]] = {}
    for hole in holes:
        by_domain.setdefault(hole.need.within, []).append(hole)
    groups = list(by_domain.values())
    pins = [{each.key: each for each in group[0].need.within} for group in groups]
    leaders = list(range(len(groups)))
    for left, right in combinations(range(len(groups)), 2):
        apart = any(pins[right].get(key, pin) != pin for key, pin in pins[left].items())
        if not apart and leaders[left] != leaders[right]:
            old, new = leaders[right], leaders[left]
            leaders = [new if leader == old else leader for leader in leaders]
    merged: dict[int, list[Hole]] = {}
    for leader, group in zip(leaders, groups, strict=True):
        merged.setdefault(leader, []).extend(group)
    return list(merged.values())


class Search:
    """`counts` say how many units of each hole are replaced; holes past their end get none."""

    def __init__(self, workload: Workload, holes: Sequence[Hole], now: int, decide: Decide) -> None:
        self._workload, self._holes, self._now, self._decide = workload, list(holes), now, decide
        self._trials = 0
        self._known: dict[tuple[PodSet, ...], Fit | None] = {(): None}
        self.proved = True

    def run(self) -> tuple[list[Filling], tuple[str, ...]]:
        """What is replaced, and the idle Slices in the way of that."""
        counts = [len(hole.units) for hole in self._holes]
        if not self._fit(counts):
            counts = self._best_split()
        self._draw_near(counts)
        fit = self._fit(counts)
        placed = iter(fit.placement.pod_sets if fit else ())
        fillings = [
            Filling(hole, count, [next(placed) for _ in hole.need.pod_sets] if count else ())
            for hole, count in zip(self._holes, counts, strict=True)
        ]
        return fillings, fit.placement.delete_slices if fit else ()

    def _best_split(self) -> list[int]:
        """Branch and bound. No hole gets more with the others than it would alone."""
        alone = [self._most([0] * at, len(hole.units)) for at, hole in enumerate(self._holes)]
        if not any(alone) or self._fit(alone):
            return alone
        best: list[int] = []
        open_splits: list[list[int]] = [[]]
        while open_splits:
            counts = open_splits.pop()
            if best and self._pods([*counts, *alone[len(counts) :]]) <= self._pods(best):
                continue
            if len(counts) == len(alone):
                best = counts
            elif best and self._trials > _MOST_TRIALS:
                self.proved = False
                break
            else:
                self._trials += 1
                open_splits += [[*counts, each] for each in range(self._most(counts, alone[len(counts)]) + 1)]
        return best

    def _most(self, counts: list[int], limit: int) -> int:
        if not limit or self._fit([*counts, limit]):
            return limit
        return bisect_left(range(1, limit), True, key=lambda count: not self._fit([*counts, count]))

    def _draw_near(self, counts: list[int]) -> None:
        for at, hole in enumerate(self._holes):
            for term in hole.need.nearby if counts[at] else ():
                self._holes[at] = hole._replace(need=hole.need._replace(within=hole.need.within + term))
                proved, is_near = self.proved, self._fit(counts)
                self.proved = proved
                if is_near:
                    break
                self._holes[at] = hole

    def _pods(self, counts: Sequence[int]) -> int:
        return sum(count * len(hole.units[0].seats) for hole, count in zip(self._holes, counts, strict=True))

    def _fit(self, counts: Sequence[int]) -> Fit | None:
        pod_sets = tuple(self._stand_ins(counts))
        if pod_sets not in self._known:
            # With no queue and the lowest priority, it needs no quota and can evict nobody.
            uid = f"{self._workload.uid}/repair {self._holes[0].number} {len(self._known)}"
            stand_in = Workload(f"{self._workload.name}:repair", pod_sets, priority=LOWEST_PRIORITY, uid=uid)
            decision = self._decide(stand_in, self._now)
            self._known[pod_sets] = decision.outcome if isinstance(decision.outcome, Fit) else None
            self.proved &= isinstance(decision.outcome, Fit) or decision.proof.optimal
        return self._known[pod_sets]

    def _stand_ins(self, counts: Sequence[int]) -> Iterator[PodSet]:
        for hole, count in zip(self._holes, counts, strict=False):
            for pod_set in hole.need.pod_sets if count else ():
                topology = replace(pod_set.topology, group=pod_set.topology.group and str(hole.number))
                name = f"{pod_set.name}-{hole.number}"
                yield narrowed(
                    replace(pod_set, name=name, count=count * pod_set.count, topology=topology),
                    hole.need.within,
                )
