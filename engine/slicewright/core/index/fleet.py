"""The index's view of the hardware: nodes, TPU cubes, topology domains and Slices."""

from collections.abc import Hashable, Iterable

from slicewright.core.index.cube_table import CubeTable
from slicewright.core.index.domains import DomainTrees
from slicewright.core.index.eligibility import Eligibility
from slicewright.core.index.node_labels import NodeLabels
from slicewright.core.index.node_table import NodeTable
from slicewright.core.index.slice_table import SliceTable
from slicewright.kernels import HolderTable, QuotaLedger
from slicewright.model import Node, Occupant


class Fleet:
    """The tables that describe the nodes and what runs on them.

    A change updates only its own rows. It takes full effect at the next `flush`.
    """

    def __init__(self, wanted_resources: Iterable[str] = ()) -> None:
        self.nodes = NodeTable(wanted_resources)
        self.hosts = self.nodes.hosts
        self.holders = HolderTable(self.hosts, QuotaLedger([], 0))
        self.cubes = CubeTable(self.nodes)
        self.eligibility = Eligibility(self.nodes, self.cubes)
        self.trees = DomainTrees(self.nodes)
        self.labels = NodeLabels(self.nodes)
        self.trial_pods: dict[int, dict[Hashable, list[int]]] = {}
        """For each holder that a search places on trial, the rows of its constrained pods, by class."""
        self.slice_table = SliceTable(self.nodes, self.cubes, self.holders)
        self._changed_rows: set[int] = set()

    def set_node(self, name: str, node: Node | None) -> None:
        row = self.nodes.row(name)
        before = self.nodes.at[row]
        self.nodes.set_node(row, node)
        self.cubes.node_changed(row, before, node)
        self.trees.node_changed(row, before, node)
        self.labels.node_changed(row, node)
        self._changed_rows.add(row)

    def vacate(self, trial: int) -> None:
        """Take back the pods that a search has placed on trial."""
        self.hosts.vacate(trial)
        self.trial_pods.pop(trial, None)

    def replace_occupant(self, before: Occupant | None, after: Occupant | None) -> None:
        for occupant, present in ((before, False), (after, True)):
            if occupant is not None:
                row = self.nodes.row(occupant.node)
                self.nodes.set_occupant(row, occupant, present)
                self.slice_table.invalidate_rows((row,))

    def flush(self) -> None:
        if self._changed_rows:
            cubes, moved_partitions = self.cubes.flush()
            self.eligibility.update(self._changed_rows, cubes)
            self.slice_table.invalidate_partitions(moved_partitions)
            self._changed_rows = set()
        self.slice_table.flush()
        self.nodes.recycle_rows()
