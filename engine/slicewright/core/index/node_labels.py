"""The nodes' labels as arrays of numbers, so that a rule can be checked on all nodes at once."""

from functools import cached_property
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from slicewright.core.index.node_table import NodeTable
from slicewright.model import Node, Requirement
from slicewright.model.matching import NODE_NAME_FIELD, Term
from slicewright.model.names import HOSTNAME_LABEL

_MAX_KEYS = 64

Mask: TypeAlias = NDArray[np.bool_]
Numbers: TypeAlias = NDArray[np.intp]


class Domains:
    """A division of the nodes into domains, which are numbered from 0."""

    def __init__(self, of_row: Numbers, count: int) -> None:
        self.of_row = of_row
        """The domain of each node row, or -1 for a row that is in none."""
        self.count = count

    @cached_property
    def has_domain(self) -> Mask:
        return self.of_row >= 0

    @cached_property
    def lacks_domain(self) -> Mask:
        return self.of_row < 0

    @cached_property
    def nodes(self) -> int:
        """How many nodes are in a domain."""
        return int(np.count_nonzero(self.has_domain))

    @cached_property
    def are_nodes(self) -> bool:
        """Whether no two nodes share a domain."""
        return bool(self.tally(self.has_domain).max() <= 1)

    def tally(self, *rows: NDArray[np.integer] | Mask) -> Numbers:
        """Return how many of all these rows lie in each domain.

        A last entry of 0 follows, so that indexing the result by `of_row` gives 0 for a row in no domain.
        """
        domains = self.of_row[rows[0] if len(rows) == 1 else np.concatenate(rows)]
        return np.bincount(domains[domains >= 0], minlength=self.count + 1)

    def among(self, rows: Mask) -> "Domains":
        return Domains(np.where(rows, self.of_row, -1), self.count)


class NodeLabels:
    """A cache of each label's domains, which is updated for the nodes that change."""

    def __init__(self, nodes: NodeTable) -> None:
        self._nodes = nodes
        self._domains: dict[str, Domains] = {}
        self._numbers: dict[str, dict[str, int]] = {}

    def domains(self, key: str) -> Domains:
        """Return the domains of a topology key."""
        found, rows = self._domains.get(key), len(self._nodes.at)
        if found is None:
            if len(self._domains) == _MAX_KEYS:
                self._forget(next(iter(self._domains)))
            numbers = self._numbers[key] = {}
            of_row = np.array([_number(numbers, key, node) for node in self._nodes.at], dtype=np.intp)
            found = self._domains[key] = Domains(of_row, len(numbers))
        elif (missing := rows - len(found.of_row)) > 0:
            of_row = np.append(found.of_row, np.full(missing, -1))
            found = self._domains[key] = Domains(of_row, found.count)
        return found

    def selected_by(self, terms: tuple[Term, ...]) -> Mask:
        """Return the rows that match one of the terms of a node selector."""
        selected = np.zeros(len(self._nodes.at), dtype=np.bool_)
        for term in filter(None, terms):
            selected |= np.logical_and.reduce([self._accepted_by(each) for each in term])
        return selected

    def node_changed(self, row: int, node: Node | None) -> None:
        for key, numbers in list(self._numbers.items()):
            of_row, number = self.domains(key).of_row, _number(numbers, key, node)
            if len(numbers) > 2 * len(of_row) + _MAX_KEYS:
                self._forget(key)  # Most of its values belong to nodes that have left.
            elif of_row[row] != number:
                of_row[row] = number
                self._domains[key] = Domains(of_row, len(numbers))

    def _accepted_by(self, requirement: Requirement) -> Mask:
        domains, numbers = self.domains(requirement.key), self._numbers[requirement.key]
        accepted = np.full(domains.count + 1, requirement.operator in ("NotIn", "Exists"))
        accepted[-1] = requirement.accepts(None)
        for value in numbers if requirement.operator in ("Gt", "Lt") else requirement.values:
            if value in numbers:
                accepted[numbers[value]] = requirement.accepts(value)
        return accepted[domains.of_row]

    def _forget(self, key: str) -> None:
        del self._domains[key], self._numbers[key]


def _number(numbers: dict[str, int], key: str, node: Node | None) -> int:
    if node is None:
        return -1
    if key in ("", NODE_NAME_FIELD):
        value: str | None = key and node.name
    else:
        value = node.labels.get(key, node.name if key == HOSTNAME_LABEL else None)
    return -1 if value is None else numbers.setdefault(value, len(numbers))
