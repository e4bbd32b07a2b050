"""The placement of a group of pod sets whose pods differ but share their topology constraints."""

from collections import Counter
from collections.abc import Iterator, Sequence
from math import gcd

import numpy as np
from numpy.typing import NDArray

from slicewright.core.index.eligibility import NodeRequirements
from slicewright.core.index.node_table import Entries
from slicewright.core.placement.context import DecisionContext
from slicewright.core.placement.gang import common_requests
from slicewright.core.placement.identical_pods import IdenticalPods, PodsByRow
from slicewright.core.placement.levels import Levels
from slicewright.model.resources import accelerators_in

_DOMAINS_TRIED = 16
_MAX_UNITS = 100_000
_EXACT_IN_A_FLOAT_SUM = 2**32


class PodSetGroup:
    """A heuristic that places several kinds of pods together, and proves the result optimal where it can.

    The kernels place only identical pods. So the group is relaxed to several demands of identical pods. Their
    placements give a lower bound on the domains spanned, and suggest where to try the real pods.
    """

    def __init__(self, members: Sequence[IdenticalPods]) -> None:
        self._members, self._largest = members, members[0]
        self.all_pods = _merged(
            members, common_requests([each.entries for each in members]), sum(each.count for each in members)
        )
        """All the pods as one kind, which asks only for what every member asks for."""
        self.relaxed_demands = [*_accelerator_demand(members), *members, self.all_pods]
        """The demands that every placement of the group satisfies, the most informative first."""

    def place(self, context: DecisionContext) -> tuple[list[PodsByRow] | None, bool]:
        """Return the nodes of each member or None, and whether it is proved that nothing better exists."""
        relaxed = self._place_relaxed(context)
        if relaxed is None:
            return None, True
        least, fewest = self._relaxed_bound(relaxed), None
        best: tuple[tuple[int, ...], list[PodsByRow]] | None = None
        for node_choice in self._place_near(context, [pods_by_row for pods_by_row, _ in relaxed[:2]]):
            spans = self._largest.spans([row for pods_by_row in node_choice for row, _ in pods_by_row])
            if spans == least:
                return node_choice, True
            fewest = fewest or self._capacity_bound(context)
            if all(spans[: at + 1] == least[: at + 1] or spans[at] <= fewest[at] for at in range(len(spans))):
                return node_choice, True
            best = min(best or (spans, node_choice), (spans, node_choice))
        return best[1] if best else self._place_in_any_domain(context), False

    def lower_bound(self, context: DecisionContext) -> tuple[int, ...] | None:
        """Return a lower bound on the domains spanned, or None if the group is proved not to fit."""
        relaxed = self._place_relaxed(context)
        return None if relaxed is None else max(self._relaxed_bound(relaxed), self._capacity_bound(context))

    def feasible_domains(self, context: DecisionContext) -> NDArray[np.intp]:
        """Return the domains of the required level that have room for every relaxed demand."""
        return np.flatnonzero(
            np.logical_and.reduce([part.rooms(context) >= part.count for part in self.relaxed_demands])
        )

    def _place_relaxed(self, context: DecisionContext) -> list[tuple[PodsByRow, bool]] | None:
        """Place each relaxed demand alone. Return None if any of them does not fit."""
        relaxed = []
        for part in self.relaxed_demands:
            if (found := part.place(context)) is None:
                return None
            relaxed.append(found)
        return relaxed

    def _relaxed_bound(self, relaxed: list[tuple[PodsByRow, bool]]) -> tuple[int, ...]:
        """Return the widest proved span of a relaxed demand. No placement is lexicographically smaller."""
        proved = [
            self._largest.spans([row for row, _ in pods_by_row])
            for pods_by_row, is_proved in relaxed
            if is_proved
        ]
        return max(proved, default=(1,) * len(self._largest.levels.costed))

    def _capacity_bound(self, context: DecisionContext) -> tuple[int, ...]:
        """Return, for each level by itself, the fewest domains that hold the total of every resource."""
        tree, levels = self._largest.tree, self._largest.levels.costed
        rows = tree.rows[np.logical_or.reduce([member.with_room(tree.rows) for member in self._members])]
        free, totals, units = context.index.fleet.hosts.free_amounts(), Counter[int](), Counter[int]()
        for member in self._members:
            for column, amount in member.entries:
                totals[column] += amount * member.count
                units[column] = gcd(units[column], amount)
        fewest = dict.fromkeys(levels, 1)
        for column, unit in units.items():
            needed = totals[column] // unit
            for level in levels if needed < _EXACT_IN_A_FLOAT_SUM else ():
                held = np.bincount(tree.domains_of(rows, level), (free[rows, column] // unit).clip(0, needed))
                largest_first = np.sort(held)[::-1].cumsum()
                fewest[level] = max(fewest[level], int(np.searchsorted(largest_first, needed)) + 1)
        return tuple(fewest.values())

    def _place_near(self, context: DecisionContext, relaxed: list[PodsByRow]) -> Iterator[list[PodsByRow]]:
        """For each relaxed placement, yield the group placed in the narrowest of its domains that fit."""
        tree, levels = self._largest.tree, self._largest.levels
        for pods_by_row in relaxed:
            for level in range(levels.counted, levels.required - 1, -1):
                domains = tree.domains_of([row for row, _ in pods_by_row], level)
                if node_choice := self._place_within(context, tree.rows_in(domains, level)):
                    yield node_choice
                    break

    def _place_in_any_domain(self, context: DecisionContext) -> list[PodsByRow] | None:
        feasible, rooms = self.feasible_domains(context), self._largest.rooms(context)
        for domain in feasible[np.argsort(-rooms[feasible], kind="stable")][:_DOMAINS_TRIED]:
            rows = self._largest.tree.rows_in(np.array([domain]), self._largest.levels.required)
            if node_choice := self._place_within(context, rows):
                return node_choice
        return None

    def _place_within(self, context: DecisionContext, rows: NDArray[np.intp]) -> list[PodsByRow] | None:
        """Place the members one by one on these rows: the largest first, or else the smallest first."""
        trial = context.index.trial_members
        for direction in (1, -1):
            node_choice = []
            try:
                for member in self._members[::direction]:
                    if (found := member.place(context, rows)) is None:
                        break
                    member.occupy(trial, found[0])
                    node_choice.append(found[0])
                else:
                    return node_choice[::direction]
            finally:
                context.index.fleet.vacate(trial)
        return None


def as_runs(parts: Sequence[IdenticalPods]) -> IdenticalPods:
    """Return one demand for parts of equal size and levels, each of which is to be in one domain."""
    levels, size = parts[0].levels, parts[0].count
    in_runs = Levels(levels.names, counted=0, added=levels.added, runs=((levels.required, size),))
    return _merged(parts, common_requests([each.entries for each in parts]), size * len(parts), in_runs)


def _merged(
    members: Sequence[IdenticalPods], entries: Entries, count: int, levels: Levels | None = None
) -> IdenticalPods:
    """Return `count` pods that ask for `entries` and may run on any node that some member accepts."""
    by_member, largest = [member.requirements for member in members], members[0]
    filters = tuple(dict.fromkeys(each for requirements in by_member for each in requirements.filters))
    labels = tuple(
        [
            label
            for label in largest.requirements.labels
            if all(label in requirements.labels for requirements in by_member)
        ]
    )
    pod_sets = [each for member in members for each in member.pod_sets]
    requirements = NodeRequirements(filters, labels)
    return IdenticalPods(
        largest.fleet,
        levels or largest.levels,
        pod_sets,
        entries,
        requirements,
        (),
        count,
        largest.constraints,
    )


def _accelerator_demand(members: Sequence[IdenticalPods]) -> list[IdenticalPods]:
    """Restate the members' accelerators as equal pods: a pod of 8 GPUs and one of 4 become three of 4."""
    asked = {member: accelerators_in(member.pod_sets[0].spec.requests) for member in members}
    unit = gcd(*asked.values())
    units = {member: amount // unit for member, amount in asked.items() if amount}
    count = sum(member.count * each for member, each in units.items())
    if len(units) < 2 or count > _MAX_UNITS or count == sum(member.count for member in members):
        return []
    unit_requests = [
        tuple([(column, amount // each) for column, amount in member.entries])
        for member, each in units.items()
    ]
    return [_merged(list(units), common_requests(unit_requests), count)]
