"""A CP-SAT model that proposes which running workloads to move.

It is a relaxation: it counts resources, and leaves the finer placement rules to the caller. Every set of
moves that makes room is a solution here. So the cheapest solution that the caller can place is the cheapest
of all. Until one is placed, the cost of the cheapest solution left is a lower bound.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import NamedTuple

from slicewright.core.solver.deadline import Deadline
from slicewright.core.solver.linear import Linear, total, weighted
from slicewright.core.solver.program import Program


class NodeResource(NamedTuple):
    """One resource of one node, or of `copies` identical nodes that are counted together."""

    free: int
    freed_by: tuple[tuple[int, int], ...]
    """(workload, amount) pairs: what each workload frees here if it moves."""
    copies: int = 1


class Location(NamedTuple):
    """A place for units: a node for pods, or a partition for one part of a slice."""

    takes: tuple[tuple[int, int], ...]
    """(index of a NodeResource, amount) pairs that one unit takes here, with one pair for each node."""
    domain: Hashable
    copies: int = 1


class EquivalenceClass(NamedTuple):
    """Interchangeable units (pods or partitions). They are placed in batches, each within one domain."""

    locations: Sequence[Location]
    batch: int
    """The number of units in a batch."""
    wanted: int
    """The number of batches that the incoming workload needs."""
    wanted_by: Mapping[int, int]
    """The number of batches that each running workload needs if it moves."""


class Proposal(NamedTuple):
    """The cheapest set of workloads to move that the solver found."""

    moved: frozenset[int] | None
    proved: bool
    """Whether no remaining solution costs less or, if `moved` is None, whether none remains."""
    bound: int


class MoveRelaxation:
    """The model. It has a flag for each movable workload, and workloads are numbered as in `costs`."""

    def __init__(
        self,
        costs: Sequence[int],
        node_resources: Sequence[NodeResource],
        classes: Sequence[EquivalenceClass],
        deadline: Deadline,
    ) -> None:
        self._program = Program(deadline, is_aggregated=False)
        self._is_moved = [self._program.flag() for _ in costs]
        self._cost = weighted(zip(costs, self._is_moved, strict=True))
        self._node_resources = node_resources
        self._taken: dict[int, list[tuple[int, Linear]]] = defaultdict(list)
        for unit_class in classes:
            self._place(unit_class)
        self._require_capacity()

    def require_cost(self, least: int, most: int | None) -> None:
        self._program.require(self._cost - least)
        if most is not None:
            self._program.require(most - self._cost)

    def limit(self, pods: Mapping[int, int], most: int) -> None:
        """Let the workloads that move have at most this many of these pods, as a disruption budget does."""
        self._program.require(most - weighted((count, self._is_moved[at]) for at, count in pods.items()))

    def exclude(self, moved: Collection[int]) -> None:
        """Rule out exactly this set of workloads."""
        differences = (
            1 - is_moved if at in moved else is_moved for at, is_moved in enumerate(self._is_moved)
        )
        self._program.require(total(differences) - 1)

    def propose(self) -> Proposal:
        values, proved, bound = self._program.minimise(self._cost)
        if values is None:
            return Proposal(None, proved, bound)
        return Proposal(
            frozenset(at for at, each in enumerate(self._is_moved) if each.value(values)), proved, bound
        )

    def _place(self, unit_class: EquivalenceClass) -> None:
        """Require room for the batches of the incoming workload and of each workload that moves."""
        program, most = self._program, unit_class.wanted + sum(unit_class.wanted_by.values())
        domains: dict[Hashable, list[Linear]] = defaultdict(list)
        for location in unit_class.locations:
            domains[location.domain].append(self._units_at(location, most * unit_class.batch))
        batches = []
        for units in map(total, domains.values()):
            batches.append(
                units
                if unit_class.batch == 1
                else program.integer(program.extent(units)[1] // unit_class.batch)
            )
            if unit_class.batch > 1:
                program.require_equal(units, batches[-1] * unit_class.batch)
        wanted = weighted(
            (count, self._is_moved[workload]) for workload, count in unit_class.wanted_by.items()
        )
        program.require_equal(total(batches), wanted + unit_class.wanted)

    def _units_at(self, location: Location, most: int) -> Linear:
        """Return a new variable for the number of units at the location, and record what they take."""
        node_resources = [(self._node_resources[at], amount) for at, amount in dict.fromkeys(location.takes)]
        rooms = (
            (node_resource.free + sum(freed for _, freed in node_resource.freed_by)) // amount
            for node_resource, amount in node_resources
        )
        units = self._program.integer(limit := min([most, *(room * location.copies for room in rooms)]))
        for at, amount in location.takes if limit else ():
            self._taken[at].append((amount, units))
        for node_resource, amount in node_resources:
            # The capacity constraints imply this. Stating it in whole units tightens the linear relaxation.
            if (
                have := node_resource.free // amount
            ) * location.copies < limit and node_resource.free % amount:
                gains = (
                    (-(-freed // amount), self._is_moved[workload])
                    for workload, freed in node_resource.freed_by
                )
                self._program.require((weighted(gains) + have) * location.copies - units)
        return units

    def _require_capacity(self) -> None:
        rows = set()
        for at, taken in self._taken.items():
            node_resource = self._node_resources[at]
            freed = weighted(
                (amount, self._is_moved[workload]) for workload, amount in node_resource.freed_by
            )
            slack = (freed + node_resource.free) * node_resource.copies - weighted(taken)
            # The hosts of one partition mostly give the same constraint, so add it only once.
            if (row := (slack.constant, frozenset(slack.terms.items()))) not in rows:
                rows.add(row)
                self._program.require(slack)
