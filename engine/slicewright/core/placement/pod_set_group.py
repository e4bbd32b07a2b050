"""Unlike pods in one domain. Simpler demands bound what they span, and show where to try to fit them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from math import gcd

import numpy as np
from numpy.typing import NDArray

from slicewright.core.index.eligibility import NodeRequirements
from slicewright.core.index.node_table import Entries
from slicewright.core.placement.context import DecisionContext
from slicewright.core.placement.gang import common_part
from slicewright.core.placement.identical_pods import IdenticalPods, Shares
from slicewright.model.resources import is_accelerator

_DOMAINS_TRIED = 16
_MAX_UNITS = 100_000
_EXACT_IN_A_FLOAT_SUM = 2**32


class PodSetGroup:
    def __init__(self, members: Sequence[IdenticalPods]) -> None:
        self._members, self._lead = members, members[0]
        self.all_pods = _merged(
            members, common_part([each.entries for each in members]), sum(each.count for each in members)
        )
        self.parts = [*_in_accelerators(members), *members, self.all_pods]
        """Demands that every placement of the group meets, the most telling first."""

    def place(self, context: DecisionContext) -> tuple[list[Shares] | None, bool]:
        seeds = self._seeds(context)
        if seeds is None:
            return None, True
        least, fewest = self._least(seeds), self._fewest(context)
        best: tuple[tuple[int, ...], list[Shares]] | None = None
        for node_choice in self._around(context, [shares for shares, _ in seeds[:2]]):
            spans = self._lead.spans([row for shares in node_choice for row, _ in shares])
            if all(spans[: at + 1] == least[: at + 1] or spans[at] <= fewest[at] for at in range(len(spans))):
                return node_choice, True
            best = min(best or (spans, node_choice), (spans, node_choice))
        return best[1] if best else self._in_any_domain(context), False

    def least(self, context: DecisionContext) -> tuple[int, ...] | None:
        seeds = self._seeds(context)
        return None if seeds is None else max(self._least(seeds), self._fewest(context))

    def roomy_domains(self, context: DecisionContext) -> NDArray[np.intp]:
        """Those of the required level that no part rules out."""
        return np.flatnonzero(
            np.logical_and.reduce([part.rooms(context) >= part.count for part in self.parts])
        )

    def _seeds(self, context: DecisionContext) -> list[tuple[Shares, bool]] | None:
        seeds = []
        for part in self.parts:
            if (found := part.place(context)) is None:
                return None
            seeds.append(found)
        return seeds

    def _least(self, seeds: list[tuple[Shares, bool]]) -> tuple[int, ...]:
        """No placement is lexicographically smaller."""
        proved = [self._lead.spans([row for row, _ in shares]) for shares, is_proved in seeds if is_proved]
        return max(proved, default=(1,) * self._lead.levels.counted)

    def _fewest(self, context: DecisionContext) -> tuple[int, ...]:
        """For each level by itself, the domains that it takes to hold the sum of each resource."""
        tree, levels = self._lead.tree, range(1, self._lead.levels.counted + 1)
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

    def _around(self, context: DecisionContext, seeds: list[Shares]) -> Iterator[list[Shares]]:
        """For each seed, the group in the narrowest of the seed's domains that hold it."""
        tree, levels = self._lead.tree, self._lead.levels
        for shares in seeds:
            for level in range(levels.counted, levels.required - 1, -1):
                domains = tree.domains_of([row for row, _ in shares], level)
                if node_choice := self._within(context, tree.rows_in(domains, level)):
                    yield node_choice
                    break

    def _in_any_domain(self, context: DecisionContext) -> list[Shares] | None:
        roomy, rooms = self.roomy_domains(context), self._lead.rooms(context)
        for domain in roomy[np.argsort(-rooms[roomy], kind="stable")][:_DOMAINS_TRIED]:
            rows = self._lead.tree.rows_in(np.array([domain]), self._lead.levels.required)
            if node_choice := self._within(context, rows):
                return node_choice
        return None

    def _within(self, context: DecisionContext, rows: NDArray[np.intp]) -> list[Shares] | None:
        """Member by member: the largest first, or failing that the smallest."""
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
                context.index.fleet.hosts.vacate(trial)
        return None


def _merged(members: Sequence[IdenticalPods], entries: Entries, count: int) -> IdenticalPods:
    """On any node that one of them accepts."""
    needs, lead = [member.need for member in members], members[0]
    filters = tuple(dict.fromkeys(each for need in needs for each in need.filters))
    labels = tuple([label for label in lead.need.labels if all(label in need.labels for need in needs)])
    pod_sets = [each for member in members for each in member.pod_sets]
    return IdenticalPods(
        lead.fleet, lead.levels, pod_sets, entries, NodeRequirements(filters, labels), count=count
    )


def _in_accelerators(members: Sequence[IdenticalPods]) -> list[IdenticalPods]:
    """All their accelerators as pods of one size: a pod of 8 GPUs and one of 4 are three of 4."""
    asked = {
        member: sum(amount for name, amount in member.pod_sets[0].spec.requests if is_accelerator(name))
        for member in members
    }
    unit = gcd(*asked.values())
    parts = {member: amount // unit for member, amount in asked.items() if amount}
    count = sum(member.count * each for member, each in parts.items())
    if len(parts) < 2 or count > _MAX_UNITS or count == sum(member.count for member in members):
        return []
    shares = [
        tuple([(column, amount // each) for column, amount in member.entries])
        for member, each in parts.items()
    ]
    return [_merged(list(parts), common_part(shares), count)]
