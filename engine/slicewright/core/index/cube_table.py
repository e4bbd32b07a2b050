"""The table of TPU cubes."""

from itertools import accumulate, groupby

from slicewright.core.index.cube import LEVELS, Cube, Partition
from slicewright.core.index.node_table import NodeTable
from slicewright.kernels import NONE, CubeMasks
from slicewright.model import Node
from slicewright.model.names import CUBE_LEVEL, PARTITION_ID_LABELS

_CUBE_LABEL = PARTITION_ID_LABELS[CUBE_LEVEL]
_NO_CUBE = Cube("", {})


class CubeTable:
    """Every cube, by number. It follows changes to the nodes, and passes them on to the kernels' masks."""

    def __init__(self, nodes: NodeTable) -> None:
        self.kernel = CubeMasks(nodes.hosts)
        self.at: list[Cube] = []
        self.blocks: dict[str, list[int]] = {}
        """The cube numbers of each block. Blocks are in name order, and cubes by reservation and name."""
        self.slice_domains: dict[tuple[str, str], list[int]] = {}
        """The cube numbers of each (block, reservation), in the same order."""
        self._nodes = nodes
        self._numbers: dict[str, int] = {}
        self._free_numbers: list[int] = []
        self._members: dict[str, dict[int, Node]] = {}
        self._cubes_of: list[dict[str, tuple[int, ...]]] = [{} for _ in LEVELS]
        self._stale: set[str] = set()

    def node_changed(self, row: int, before: Node | None, after: Node | None) -> None:
        if before and (cube_id := before.labels.get(_CUBE_LABEL)):
            del self._members[cube_id][row]
            self._nodes.hosts.set_cube_position(row, NONE, NONE)
            self._stale.add(cube_id)
        if after and (cube_id := after.labels.get(_CUBE_LABEL)):
            self._members.setdefault(cube_id, {})[row] = after
            self._stale.add(cube_id)

    def flush(self) -> tuple[set[int], set[Partition]]:
        """Rebuild the stale cubes. Return those that changed, and the partitions whose hosts may have."""
        changed, moved, reorder = set[int](), set[Partition](), False
        for cube_id in self._stale:
            number = self._number(cube_id)
            before, after = self.at[number], self._read(cube_id)
            self.at[number] = after
            changed.add(number)
            reorder |= (before.id, before.slice_domain) != (after.id, after.slice_domain)
            if (before.rows, before.ids) != (after.rows, after.ids):
                moved |= self._move_partitions(number, before.partitions(), after.partitions(), changed)
        for number in changed:
            self._update_kernel(number)
        for cube_id in self._stale:
            if not self._members[cube_id]:
                del self._members[cube_id]
                self._free_numbers.append(self._numbers.pop(cube_id))
        self._stale = set()
        if reorder:
            self._reorder()
        return changed, moved

    def rows_of(self, level: int, partition: str) -> list[int]:
        cubes = [self.at[number] for number in self._cubes_of[level].get(partition, ())]
        if level == CUBE_LEVEL:
            return [row for cube in cubes for row in cube.rows]
        return [
            row
            for cube in cubes
            for row, each in zip(cube.rows, cube.ids[level], strict=True)
            if each == partition
        ]

    def locate(self, level: int, partition: str) -> tuple[int, int] | None:
        """Return the partition's cube number and first position, or None if it is unknown."""
        numbers = self._cubes_of[level].get(partition)
        return (numbers[0], self.at[numbers[0]].ids[level].index(partition)) if numbers else None

    def warnings(self) -> list[str]:
        return sorted(warning for cube in self.at for warning in cube.warnings)

    def _number(self, cube_id: str) -> int:
        if cube_id not in self._numbers:
            if not self._free_numbers:
                self._free_numbers.append(len(self.at))
                self.at.append(_NO_CUBE)
            self._numbers[cube_id] = self._free_numbers.pop()
        return self._numbers[cube_id]

    def _read(self, cube_id: str) -> Cube:
        return Cube(cube_id, self._members[cube_id]) if self._members[cube_id] else _NO_CUBE

    def _move_partitions(
        self, number: int, old: set[Partition], new: set[Partition], changed: set[int]
    ) -> set[Partition]:
        """Record a cube's new partitions. Add to `changed` the other cubes that share or shared an id."""
        for level, partition in old ^ new:
            others = tuple([each for each in self._cubes_of[level].pop(partition, ()) if each != number])
            if numbers := (*others, number) if (level, partition) in new else others:
                self._cubes_of[level][partition] = numbers
            for other in others:
                if self.at[other].id not in self._stale:
                    self.at[other] = self._read(self.at[other].id)
                changed.add(other)
        return old | new

    def _update_kernel(self, number: int) -> None:
        cube = self.at[number]
        for level in range(CUBE_LEVEL):
            numbers = self._cubes_of[level]
            for partition in dict.fromkeys(cube.ids[level]):
                if partition and len(numbers[partition]) > 1:
                    cube.mark_duplicate(level, partition)
        self.kernel.set_cube(number, cube.rows, cube.schedulable, bool(cube.degraded[CUBE_LEVEL]))

    def _reorder(self) -> None:
        order = sorted(
            self._numbers.values(), key=lambda number: (self.at[number].slice_domain, self.at[number].id)
        )
        self.blocks = {
            block: list(run) for block, run in groupby(order, lambda number: self.at[number].block)
        }
        self.slice_domains = {
            domain: list(run) for domain, run in groupby(order, lambda number: self.at[number].slice_domain)
        }
        self.kernel.set_order(
            order,
            list(accumulate(map(len, self.blocks.values()), initial=0)),
            [position for position, cubes in enumerate(self.slice_domains.values()) for _ in cubes],
        )
