"""The table of existing Slices, and of the chips that they keep from other workloads.

A Slice cannot be shared out in parts, so a holder that uses any of it is allocated all its chips. A Slice
that no eviction can free gets a holder of its own, called its blocker, which takes all its chips.
"""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import TypeVar

from slicewright.core.index.cube import Partition
from slicewright.core.index.cube_table import CubeTable
from slicewright.core.index.node_table import CHIPS_COLUMN, NodeTable
from slicewright.kernels import NONE, HolderTable, ResourceVector
from slicewright.model import Shape, Slice
from slicewright.model.shape import CHIPS_PER_HOST

_ALL_CHIPS = ResourceVector([(CHIPS_COLUMN, CHIPS_PER_HOST)])
_LONGEST_EDGE = 1024

_Key = TypeVar("_Key")
_Member = TypeVar("_Member")


def shape_number(shape: Shape) -> int:
    """Return the integer that stands for this shape in the kernels."""
    return (shape.x * _LONGEST_EDGE + shape.y) * _LONGEST_EDGE + shape.z


class IndexedSlice:
    """A Slice together with the rows that it lies on and the holders that use it."""

    __slots__ = ("blocker", "has_occupant", "number", "reusable", "rows", "slice", "users")

    def __init__(self, spec: Slice, number: int) -> None:
        self.slice, self.number = spec, number
        self.rows: list[int] = []
        self.users: list[int] = []
        self.blocker: int | None = None
        self.has_occupant = False
        self.reusable = False
        """Whether any workload that asks for its shape may reuse it once it is idle."""


class _User:
    __slots__ = ("chip_rows", "deletes_slices", "name", "plans", "reserved")

    def __init__(self, name: str, chip_rows: list[int], deletes_slices: bool, plans: Collection[str]) -> None:
        self.name, self.chip_rows, self.deletes_slices = name, set(chip_rows), deletes_slices
        self.plans, self.reserved = plans, set[str]()


class SliceTable:
    """The existing Slices, found by name, by owner or by the rows that they lie on."""

    def __init__(self, nodes: NodeTable, cubes: CubeTable, holders: HolderTable) -> None:
        self._nodes, self._cubes, self._holders, self._hosts = nodes, cubes, holders, nodes.hosts
        self.named: dict[str, IndexedSlice] = {}
        self.owned: dict[str, set[str]] = {}
        """The names of each workload's Slices."""
        self._at: dict[int, tuple[IndexedSlice, ...]] = {}
        self._on_partition: dict[Partition, set[str]] = {}
        self._users: dict[int, _User] = {}
        self._running: dict[str, int] = {}
        self._planners: dict[str, set[int]] = {}
        self._free_numbers: list[int] = []
        self._moved: set[str] = set()
        self._stale: set[str] = set()

    def under(self, rows: Iterable[int]) -> set[IndexedSlice]:
        """Return the Slices that lie on any of these rows."""
        return set(chain.from_iterable(set(filter(None, map(self._at.get, rows))))) if self._at else set()

    def blocked_rows(self) -> set[int]:
        return {row for indexed in self.named.values() if indexed.blocker is not None for row in indexed.rows}

    @contextmanager
    def assumed_released(self, uses: Collection[tuple[IndexedSlice, int]]) -> Iterator[None]:
        """For each (Slice, user), count only the chips that the user's own pods take."""
        for indexed, user in uses:
            self._hosts.occupy(user, indexed.rows, _ALL_CHIPS, -1)
        try:
            yield
        finally:
            for indexed, user in uses:
                self._hosts.occupy(user, indexed.rows, _ALL_CHIPS)

    def set_slice(self, name: str, after: Slice | None) -> None:
        indexed = self.named.get(name)
        if indexed:
            self._release_chips(indexed)
            _discard(self.owned, indexed.slice.owner, name)
            if after is None or _location(after) != _location(indexed.slice):
                self._remove(indexed)
                indexed = None
        if after is None:
            return
        if indexed is None:
            indexed = self.named[name] = IndexedSlice(
                after, self._free_numbers.pop() if self._free_numbers else len(self.named)
            )
            for partition in after.partition_ids:
                self._on_partition.setdefault((after.shape.level, partition), set()).add(name)
            self._moved.add(name)
        indexed.slice = after
        if after.owner:
            self.owned.setdefault(after.owner, set()).add(name)
        self._stale.add(name)

    def add_holder(
        self,
        holder: int,
        chip_rows: list[int],
        running: str = "",
        deletes_slices: bool = False,
        plans: Collection[str] = (),
    ) -> None:
        """Add the holder of the workload named `running`, or of a hold that plans the Slices in `plans`."""
        self._users[holder] = _User(running, chip_rows, deletes_slices, plans)
        for name in plans:
            self._planners.setdefault(name, set()).add(holder)
            self._stale.add(name)
        if running:
            self._running[running] = holder
            self._stale.update(self.owned.get(running, ()))
        self.invalidate_rows(chip_rows)

    def remove_holder(self, holder: int) -> None:
        """Release the holder's Slices. Call this before it is removed from the HolderTable."""
        user = self._users[holder]
        for name in list(user.reserved):
            self._release_chips(self.named[name])
            self._stale.add(name)
        for name in user.plans:
            _discard(self._planners, name, holder)
        self._running.pop(user.name, None)
        del self._users[holder]

    def invalidate_rows(self, rows: Iterable[int]) -> None:
        self._stale.update([indexed.slice.name for indexed in self.under(rows)])

    def invalidate_partitions(self, partitions: set[Partition]) -> None:
        for partition in self._on_partition.keys() & partitions:
            self._moved |= self._on_partition[partition]

    def flush(self) -> None:
        if not self._moved and not self._stale:
            return
        for name in self._moved | self._stale:
            if indexed := self.named.get(name):
                self._release_chips(indexed)
                if name in self._moved:
                    level, partitions = indexed.slice.shape.level, dict.fromkeys(indexed.slice.partition_ids)
                    self._move_to_rows(
                        indexed, [row for each in partitions for row in self._cubes.rows_of(level, each)]
                    )
                self._reserve_chips(indexed)
        self._moved, self._stale = set(), set()

    def _remove(self, indexed: IndexedSlice) -> None:
        self._move_to_rows(indexed, [])
        for partition in indexed.slice.partition_ids:
            _discard(self._on_partition, (indexed.slice.shape.level, partition), indexed.slice.name)
        del self.named[indexed.slice.name]
        self._free_numbers.append(indexed.number)

    def _move_to_rows(self, indexed: IndexedSlice, rows: list[int]) -> None:
        at, alone = self._at, (indexed,)
        for row in indexed.rows:
            self._set_row(
                row, () if at[row] == alone else tuple(each for each in at[row] if each is not indexed)
            )
        for row in rows:
            self._set_row(row, at[row] + alone if row in at else alone)
        indexed.rows = rows

    def _set_row(self, row: int, slices: tuple[IndexedSlice, ...]) -> None:
        if len(slices) > 1:
            slices = tuple(sorted(slices, key=lambda each: (not each.slice.ours, each.slice.name)))
        if slices:
            self._at[row] = slices
        else:
            del self._at[row]
        self._cubes.kernel.set_host_slice(row, slices[0].number if slices and slices[0].slice.ours else NONE)

    def _reserve_chips(self, indexed: IndexedSlice) -> None:
        """Allocate all the Slice's chips to each holder that uses it, and to a blocker if it needs one."""
        spec, owner = indexed.slice, self._running.get(indexed.slice.owner)
        users = set() if owner is None else {owner}
        if spec.ours:
            present = self._hosts.holders_on(indexed.rows, column=CHIPS_COLUMN) & self._users.keys()
            users.update(each for each in present if not self._users[each].chip_rows.isdisjoint(indexed.rows))
            users.update(self._planners.get(spec.name, ()))
        indexed.users = list(users)
        indexed.has_occupant = spec.ours and not self._nodes.chips_occupied.isdisjoint(indexed.rows)
        if indexed.has_occupant or (owner is None and (spec.owner or not spec.ours or not spec.ready)):
            indexed.blocker = self._holders.add()
            self._hosts.occupy(indexed.blocker, indexed.rows, _ALL_CHIPS)
        for holder in users:
            self._hosts.occupy(holder, indexed.rows, _ALL_CHIPS)
            self._users[holder].reserved.add(spec.name)
        is_whole = len(indexed.rows) == spec.shape.hosts and len(spec.partition_ids) == spec.shape.partitions
        outlives_owner = owner is None or (spec.ready and not self._users[owner].deletes_slices)
        indexed.reusable = spec.ours and is_whole and outlives_owner
        shape = shape_number(spec.shape) if indexed.reusable else NONE
        self._cubes.kernel.set_slice(indexed.number, spec.shape.level, shape)

    def _release_chips(self, indexed: IndexedSlice) -> None:
        for holder in indexed.users:
            self._hosts.occupy(holder, indexed.rows, _ALL_CHIPS, -1)
            self._users[holder].reserved.remove(indexed.slice.name)
        if indexed.blocker is not None:
            self._holders.remove(indexed.blocker)
        indexed.users, indexed.blocker = [], None


def _location(spec: Slice) -> tuple[object, ...]:
    return spec.shape, spec.partition_ids, spec.ours


def _discard(sets: dict[_Key, set[_Member]], key: _Key, member: _Member) -> None:
    if key in sets:
        sets[key].discard(member)
        if not sets[key]:
            del sets[key]
