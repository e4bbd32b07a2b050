"""Which running workloads to move, as a relaxation: it counts room, and leaves the finer rules to the caller.

Every set of moves that makes room is a solution here. So the cheapest solution that the caller can place is
the cheapest of all, and until then its cost is a lower bound.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import NamedTuple

from slicewright.core.solver.deadline import Deadline
from slicewright.core.solver.linear import Linear, total, weighted
from slicewright.core.solver.program import Program


class Store(NamedTuple):
    """One resource of one node, or of each of several nodes that are alike and are counted together."""

    free: int
    freed_by: tuple[tuple[int, int], ...]
    """(mover, amount)"""
    copies: int = 1


class Site(NamedTuple):
    """A node for pods, or a partition for one part of a slice."""

    takes: tuple[tuple[int, int], ...]
    """(store, amount), for each unit. A store is listed once for each of its nodes in the site."""
    domain: Hashable
    copies: int = 1


class Kind(NamedTuple):
    """Units that are alike. They are placed in batches, each within one domain."""

    sites: Sequence[Site]
    batch: int
    wanted: int
    """Batches that the newcomer needs."""
    wanted_by: Mapping[int, int]
    """Batches that each mover needs if it moves."""


class Proposal(NamedTuple):
    movers: frozenset[int] | None
    proved: bool
    """Nothing that is left costs less; with no movers, nothing is left."""
    bound: int


class Relaxation:
    def __init__(
        self, costs: Sequence[int], stores: Sequence[Store], kinds: Sequence[Kind], deadline: Deadline
    ) -> None:
        self._program = Program(deadline, is_aggregated=False)
        self._moved = [self._program.flag() for _ in costs]
        self._cost = weighted(zip(costs, self._moved, strict=True))
        self._stores = stores
        self._taken: dict[int, list[tuple[int, Linear]]] = defaultdict(list)
        for kind in kinds:
            self._place(kind)
        self._keep_within_stores()

    def require_cost(self, least: int, most: int | None) -> None:
        self._program.require(self._cost - least)
        if most is not None:
            self._program.require(most - self._cost)

    def exclude(self, movers: Collection[int]) -> None:
        """Rule out exactly this set."""
        differences = (1 - moved if at in movers else moved for at, moved in enumerate(self._moved))
        self._program.require(total(differences) - 1)

    def propose(self) -> Proposal:
        values, proved, bound = self._program.minimise(self._cost)
        if values is None:
            return Proposal(None, proved, bound)
        return Proposal(
            frozenset(at for at, each in enumerate(self._moved) if each.value(values)), proved, bound
        )

    def _place(self, kind: Kind) -> None:
        program, most = self._program, kind.wanted + sum(kind.wanted_by.values())
        domains: dict[Hashable, list[Linear]] = defaultdict(list)
        for site in kind.sites:
            domains[site.domain].append(self._units_at(site, most * kind.batch))
        batches = []
        for units in map(total, domains.values()):
            batches.append(
                units if kind.batch == 1 else program.integer(program.extent(units)[1] // kind.batch)
            )
            if kind.batch > 1:
                program.require_equal(units, batches[-1] * kind.batch)
        wanted = weighted((count, self._moved[mover]) for mover, count in kind.wanted_by.items())
        program.require_equal(total(batches), wanted + kind.wanted)

    def _units_at(self, site: Site, most: int) -> Linear:
        stores = [(self._stores[at], amount) for at, amount in dict.fromkeys(site.takes)]
        rooms = (
            (store.free + sum(freed for _, freed in store.freed_by)) // amount for store, amount in stores
        )
        units = self._program.integer(limit := min([most, *(room * site.copies for room in rooms)]))
        for at, amount in site.takes if limit else ():
            self._taken[at].append((amount, units))
        for store, amount in stores:
            # Implied by the stores' own rows, but in whole units, which tightens the linear relaxation.
            if (have := store.free // amount) * site.copies < limit and store.free % amount:
                gains = ((-(-freed // amount), self._moved[mover]) for mover, freed in store.freed_by)
                self._program.require((weighted(gains) + have) * site.copies - units)
        return units

    def _keep_within_stores(self) -> None:
        rows = set()
        for at, taken in self._taken.items():
            store = self._stores[at]
            freed = weighted((amount, self._moved[mover]) for mover, amount in store.freed_by)
            slack = (freed + store.free) * store.copies - weighted(taken)
            # The hosts of one partition mostly give the same row.
            if (row := (slack.constant, frozenset(slack.terms.items()))) not in rows:
                rows.add(row)
                self._program.require(slack)
