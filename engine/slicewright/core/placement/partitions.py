"""The TPU partitions of one size: their hosts, their ids and the domains that they lie in."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import TypeAlias

from slicewright.core.index.fleet import Fleet
from slicewright.model import SliceRequest
from slicewright.model.names import BLOCK_LABEL, CUBE_LEVEL, PARTITION_ID_LABELS
from slicewright.model.shape import HOSTS_PER_CUBE

Slot: TypeAlias = tuple[int, int]
"""The location of a partition: its cube, and the position of its first host in that cube."""

_WHOLE_CUBE = (1 << HOSTS_PER_CUBE) - 1


def scope_of(request: SliceRequest, required: str, slices: int) -> str:
    """Return the label of the domain that all the slices must share, or "" if any placement satisfies it."""
    if required == BLOCK_LABEL:
        return required if slices > 1 else ""
    if required not in PARTITION_ID_LABELS:
        return ""
    return "" if slices == 1 and request.shape.hosts <= 1 << PARTITION_ID_LABELS.index(required) else required


class Partitions:
    """The partitions of one level, for slices that must share a domain of the label `scope`, if any."""

    def __init__(self, fleet: Fleet, level: int, scope: str) -> None:
        self._fleet, self.level, self.scope = fleet, level, scope

    def rows(self, slots: list[Slot]) -> list[int]:
        cubes, width = self._fleet.cubes.at, 1 << self.level
        rows: list[int] = []
        for cube, start in slots:
            rows += cubes[cube].rows[start : start + width]
        return rows

    def ids(self, slots: list[Slot]) -> tuple[str, ...]:
        cubes, level = self._fleet.cubes.at, self.level
        return tuple([cubes[cube].ids[level][start] for cube, start in slots])

    def scope_at(self, slot: Slot) -> str:
        cube = self._fleet.cubes.at[slot[0]]
        if self.scope in PARTITION_ID_LABELS:
            return cube.ids[PARTITION_ID_LABELS.index(self.scope)][slot[1]]
        return cube.block if self.scope else ""

    def is_degraded(self, cube: int) -> bool:
        return self.level == CUBE_LEVEL and bool(self._fleet.cubes.at[cube].degraded[CUBE_LEVEL])

    def breaks_cube(self, cube: int) -> bool:
        """Return whether the gang would take only a part of this cube, which is whole and free."""
        is_schedulable = self.level < CUBE_LEVEL and self._fleet.cubes.at[cube].schedulable[CUBE_LEVEL]
        return bool(is_schedulable and self._fleet.hosts.vacant_masks()[cube] == _WHOLE_CUBE)

    def locate(self, slices: Sequence[Sequence[str]], count: int, size: int) -> list[list[Slot]] | None:
        """Return the slots of these partition ids.

        Return None unless they are `count` slices of `size` different partitions, with each slice in one
        block and one reservation.
        """
        table = self._fleet.cubes
        found = [[slot for each in ids if (slot := table.locate(self.level, each))] for ids in slices]
        is_whole = len({slot for slots in found for slot in slots}) == count * size
        if not is_whole or [len(slots) for slots in found] != [size] * count:
            return None
        return (
            found
            if all(len({table.at[cube].slice_domain for cube, _ in slots}) == 1 for slots in found)
            else None
        )

    def first_fit(self, free: list[Slot], size: int) -> Iterator[list[list[Slot]]]:
        """Yield the slices that each domain of the scope has room for, the emptiest reservations first."""
        cubes, by_scope = self._fleet.cubes.at, defaultdict[str, list[Slot]](list)
        for slot in free:
            by_scope[self.scope_at(slot)].append(slot)
        for in_scope in by_scope.values():
            domains = [list(each) for _, each in groupby(in_scope, lambda slot: cubes[slot[0]].slice_domain)]
            yield [
                slots[end - size : end]
                for slots in sorted(domains, key=len, reverse=True)
                for end in range(size, len(slots) + 1, size)
            ]
