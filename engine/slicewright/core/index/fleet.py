"""The nodes as arrays, with their cubes, domains and Slices. An event updates only its own rows."""

from slicewright.core.index.cube_table import CubeTable
from slicewright.core.index.domains import Trees
from slicewright.core.index.eligibility import Eligibility
from slicewright.core.index.node_table import NodeTable
from slicewright.core.index.slice_table import Wiring
from slicewright.kernels import Ledger, Tenants
from slicewright.model import Node, Occupant


class Fleet:
    """Changes take full effect at the next `settle`."""

    def __init__(self) -> None:
        self.nodes = NodeTable()
        self.hosts = self.nodes.hosts
        self.tenants = Tenants(self.hosts, Ledger([], 0))
        self.cubes = CubeTable(self.nodes)
        self.eligibility = Eligibility(self.nodes, self.cubes)
        self.trees = Trees(self.nodes)
        self.wiring = Wiring(self.nodes, self.cubes, self.tenants)
        self._changed_rows: set[int] = set()

    def set_node(self, name: str, node: Node | None) -> None:
        row = self.nodes.row(name)
        before = self.nodes.at[row]
        self.nodes.set_node(row, node)
        self.cubes.note(row, before, node)
        self.trees.note(before, node)
        self._changed_rows.add(row)

    def replace_occupant(self, before: Occupant | None, after: Occupant | None) -> None:
        for occupant, present in ((before, False), (after, True)):
            if occupant is not None:
                row = self.nodes.row(occupant.node)
                self.nodes.set_occupant(row, occupant, present)
                self.wiring.note_rows((row,))

    def settle(self) -> None:
        if self._changed_rows:
            cubes, moved_partitions = self.cubes.settle()
            self.eligibility.update(self._changed_rows, cubes)
            self.wiring.note_partitions(moved_partitions)
            self._changed_rows = set()
        self.wiring.settle()
        self.nodes.recycle_rows()
