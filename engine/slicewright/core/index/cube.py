"""One TPU cube, as its nodes' labels describe it."""

from collections.abc import Iterator
from itertools import groupby, pairwise

from slicewright.model import Node
from slicewright.model.names import (
    BLOCK_LABEL,
    CUBE_LEVEL,
    DEGRADED,
    HEALTHY,
    PARTITION_ID_LABELS,
    PARTITION_SHAPES,
    PARTITION_STATE_LABELS,
    RESERVATION_LABEL,
)
from slicewright.model.shape import HOSTS_PER_CUBE

LEVELS = range(CUBE_LEVEL + 1)
INCOMPLETE = "INCOMPLETE"
UNAVAILABLE = "unavailable"
CONTRADICTORY = "contradictory"

Partition = tuple[int, str]
"""A partition's level and id."""


class Cube:
    """The hosts of one cube, and which of its partitions can form a slice.

    The hosts are ordered so that each partition is a run of consecutive positions. A set of partitions is a
    bit mask of the positions at which they begin.
    """

    __slots__ = (
        "_same_partition_as_previous",
        "block",
        "defects",
        "degraded",
        "id",
        "ids",
        "names",
        "reservation",
        "rows",
        "schedulable",
        "warnings",
    )

    def __init__(self, cube_id: str, members: dict[int, Node]) -> None:
        self.id = cube_id
        self._same_partition_as_previous: dict[int, int] = {}
        self.rows, self.ids = _order_hosts(members)
        self.names = tuple([members[row].name for row in self.rows])
        blocks = {node.labels.get(BLOCK_LABEL, "") for node in members.values()}
        self.block = min(blocks, default="")
        reservations = [members[row].labels.get(RESERVATION_LABEL, "") for row in self.rows]
        self.reservation = min(reservations, default="")
        self.schedulable = [0] * len(LEVELS)
        """For each level, the mask of the partitions that could form a slice."""
        self.degraded = [0] * len(LEVELS)
        self.defects: dict[tuple[int, int], str] = {}
        """Why each other partition cannot form a slice, by level and first position.

        The reason is the partition's state, or INCOMPLETE, UNAVAILABLE or CONTRADICTORY.
        """
        self.warnings: tuple[str, ...] = ()
        if contradiction := self._contradiction(blocks):
            self.warnings = (f"cube {cube_id} is not used: {contradiction}",)
            self.defects = {
                (level, start): CONTRADICTORY for level in LEVELS for start, _ in self.runs(level)
            }
            return
        nodes = [members[row] for row in self.rows]
        down = sum(1 << position for position, node in enumerate(nodes) if not node.ready or node.cordoned)
        for level in LEVELS:
            self._classify_partitions(
                level, [node.labels.get(PARTITION_STATE_LABELS[level]) for node in nodes], reservations, down
            )

    @property
    def slice_domain(self) -> tuple[str, str]:
        """Its block and its reservation. GKE joins only cubes that share both."""
        return self.block, self.reservation

    def runs(self, level: int) -> Iterator[tuple[int, int]]:
        """Yield the first position and the number of hosts of each partition of the level."""
        start = 0
        for partition, run in groupby(self.ids[level]):
            hosts = len(tuple(run))
            if partition:
                yield start, hosts
            start += hosts

    def same_partition_as_previous(self, level: int) -> int:
        """Return the mask of hosts in the same partitions as the host before, from this level up."""
        if level not in self._same_partition_as_previous:
            paths = enumerate(pairwise(zip(*self.ids[level:], strict=True)), 1)
            self._same_partition_as_previous[level] = sum(
                1 << position for position, (left, right) in paths if left == right
            )
        return self._same_partition_as_previous[level]

    def partitions(self) -> set[Partition]:
        return {(level, partition) for level in LEVELS for partition in self.ids[level] if partition}

    def mark_duplicate(self, level: int, partition: str) -> None:
        """Stop using a partition whose id is also found in another cube."""
        start = self.ids[level].index(partition)
        self.schedulable[level] &= ~(1 << start)
        self._mark_contradictory(level, start, "its id is also in another cube")

    def _contradiction(self, blocks: set[str]) -> str:
        if len(blocks) > 1:
            return f"its nodes name the blocks {' and '.join(map(repr, sorted(blocks)[:2]))}"
        if len(self.rows) > HOSTS_PER_CUBE:
            return f"{len(self.rows)} nodes carry its id"
        for level in range(CUBE_LEVEL):
            paths = {path for path in zip(*self.ids[level:], strict=True) if path[0]}
            if len(paths) != len({path[0] for path in paths}):
                return f"one of its {PARTITION_SHAPES[level]} partitions lies in two larger ones"
        return ""

    def _classify_partitions(
        self, level: int, states: list[str | None], reservations: list[str], down: int
    ) -> None:
        size = 1 << level
        for start, hosts in self.runs(level):
            state = states[start]
            if hosts > size:
                self._mark_contradictory(level, start, f"{hosts} nodes carry its id")
            elif states[start : start + hosts].count(state) != hosts:
                self._mark_contradictory(level, start, "its nodes give it different states")
            elif reservations[start : start + hosts].count(reservations[start]) != hosts:
                self._mark_contradictory(level, start, "its nodes name different reservations")
            elif state not in (HEALTHY, DEGRADED):
                self.defects[level, start] = state or "UNSET"
            elif hosts < size:
                self.defects[level, start] = INCOMPLETE
            elif down >> start & (1 << size) - 1:
                self.defects[level, start] = UNAVAILABLE
            else:
                self.schedulable[level] |= 1 << start
                self.degraded[level] |= (state == DEGRADED) << start

    def _mark_contradictory(self, level: int, start: int, cause: str) -> None:
        self.defects[level, start] = CONTRADICTORY
        self.warnings += (
            f"{PARTITION_SHAPES[level]} partition {self.ids[level][start]} is not used: {cause}",
        )


def _order_hosts(members: dict[int, Node]) -> tuple[tuple[int, ...], list[tuple[str, ...]]]:
    """Return the rows in order of position, and their partition ids by level.

    Ids are opaque, so partitions are sorted by the name of their first node.
    """
    rows = sorted(members, key=lambda row: members[row].name)
    ids = [[members[row].labels.get(label, "") for row in rows] for label in PARTITION_ID_LABELS]
    firsts = [map(each.index, each) for each in reversed(ids[:CUBE_LEVEL])]
    order = [key[-1] for key in sorted(zip(*firsts, range(len(rows)), strict=True))]
    return tuple([rows[index] for index in order]), [tuple([each[index] for index in order]) for each in ids]
