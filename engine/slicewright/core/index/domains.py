"""The nodes arranged as trees of topology domains, with one tree for each list of labels in use."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from slicewright.core.index.node_table import NodeTable
from slicewright.kernels import DomainArrays
from slicewright.model import Node

_MAX_TREES = 32

Labels = tuple[str, ...]


class DomainTree:
    """The nodes grouped into nested domains by a list of topology labels.

    Level 0 is the whole cluster, level n is the nth label, and level `depth` is the single nodes.
    """

    def __init__(self, labels: Labels, nodes: NodeTable) -> None:
        self.depth = len(labels) + 1
        # A missing label sorts first, and is not the same as an empty one.
        paths = sorted(
            (*[f"={node.labels[label]}" if label in node.labels else "" for label in labels], node.name)
            for node in nodes.at
            if node
        )
        rows = [nodes.rows[path[-1]] for path in paths]
        boundary_levels = [0] * len(paths)
        for leaf in range(1, len(paths)):
            level, path, previous = 0, paths[leaf], paths[leaf - 1]
            while path[level] == previous[level]:
                level += 1
            boundary_levels[leaf] = level + 1
        self.kernel = DomainArrays(rows, boundary_levels, self.depth)
        self.rows: NDArray[np.intp] = np.array(rows, dtype=np.intp)
        """The nodes' rows, sorted by their label values and then by name."""
        self._boundary_levels = np.array(boundary_levels, dtype=np.intp)

    @cached_property
    def _by_row(self) -> NDArray[np.intp]:
        domains = np.full((self.depth + 1, self.rows.max(initial=0) + 1), -1, dtype=np.intp)
        for level in range(self.depth + 1):
            domains[level, self.rows] = np.cumsum(self._boundary_levels <= level) - 1
        return domains

    def domains_of(self, rows: Iterable[int] | NDArray[np.intp], level: int) -> NDArray[np.intp]:
        """Return the domain of each row at this level. Domains are numbered from 0 within each level."""
        found: NDArray[np.intp] = self._by_row[level][rows if isinstance(rows, np.ndarray) else list(rows)]
        return found

    def spanned(self, rows: list[int], level: int) -> int:
        """Return how many domains of this level the rows lie in."""
        return len(set(self.domains_of(rows, level).tolist()))

    def rows_in(self, domains: NDArray[np.intp], level: int) -> NDArray[np.intp]:
        return self.rows[np.isin(self.domains_of(self.rows, level), domains)]


class DomainTrees:
    """A cache of domain trees. A tree is built on demand, and again after a node joins, leaves or moves."""

    def __init__(self, nodes: NodeTable) -> None:
        self._nodes = nodes
        self._trees: dict[Labels, DomainTree] = {}

    def tree(self, labels: Labels) -> DomainTree:
        tree = self._trees.get(labels)
        if tree is None:
            if len(self._trees) == _MAX_TREES:
                del self._trees[next(iter(self._trees))]
            tree = self._trees[labels] = DomainTree(labels, self._nodes)
        return tree

    def node_changed(self, before: Node | None, after: Node | None) -> None:
        for labels in list(self._trees):
            if (
                not before
                or not after
                or any(before.labels.get(key) != after.labels.get(key) for key in labels)
            ):
                del self._trees[labels]
