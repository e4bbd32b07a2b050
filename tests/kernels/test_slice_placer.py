"""Compares the slice placer with trying every choice of free partitions."""

from array import array
from collections import Counter
from itertools import combinations
from math import comb
from random import Random

from slicewright.kernels import NONE, CubeMasks, HostTable, ResourceVector, SliceDemand, SlicePlacer
from tests.properties.families import seeds

CHIPS = ResourceVector([(0, 4)])
CUBE = 4
"""The level of a whole cube."""
MOST_CHOICES = 3000


def rows_of(cube, start, level):
    return set(range(16 * cube + start, 16 * cube + start + (1 << level)))


def starts_of(level):
    return range(0, 16, 1 << level)


def shape_of(level, size):
    return 10 * size + level


class Case:
    """A random request for slices, on random cubes with busy hosts and idle Slices."""

    def __init__(self, rng):
        self.level = rng.choice([0, 1, 2, 3, CUBE, CUBE])
        self.size = rng.randint(1, 3) if self.level == CUBE else 1
        self.slices, self.one_block = rng.randint(1, 3), rng.random() < 0.3
        self.block_of = sorted(
            rng.randrange(2) for _ in range(7 if self.level == CUBE else rng.randint(2, 4))
        )
        self.cubes = range(len(self.block_of))
        self.degraded = [rng.random() < 0.25 for _ in self.cubes]
        self.busy, self.idle = set(), []
        """Each entry of `idle` is a Slice's level and its partitions."""
        for cube in self.cubes:
            last_level, last = self.idle[-1] if self.idle else (0, [])
            if last_level == CUBE and self.block_of[last[0][0]] == self.block_of[cube] and rng.random() < 0.4:
                last.append((cube, 0))
            else:
                self._fill(rng, cube, 0, CUBE)

    def _fill(self, rng, cube, start, level):
        dice = rng.random()
        if level and dice < (0.3 if self.level == CUBE else 0.6):
            self._fill(rng, cube, start, level - 1)
            self._fill(rng, cube, start + (1 << level - 1), level - 1)
        elif (dice := rng.random()) < 0.4:
            self.idle.append((level, [(cube, start)]))
        elif dice < (0.5 if self.level == CUBE else 0.75):
            self.busy |= rows_of(cube, start, level)

    def placer(self):
        hosts = HostTable(1)
        cubes = CubeMasks(hosts)
        for row in range(16 * len(self.cubes)):
            hosts.set_capacity(row, CHIPS)
        hosts.occupy(0, self.busy, CHIPS)
        schedulable = [sum(1 << start for start in starts_of(level)) for level in range(CUBE + 1)]
        for cube in self.cubes:
            cubes.set_cube(cube, sorted(rows_of(cube, 0, CUBE)), schedulable, self.degraded[cube])
        cubes.set_order(self.cubes, [0, self.block_of.count(0), len(self.cubes)], self.block_of)
        for slice_number, (level, slots) in enumerate(self.idle):
            cubes.set_slice(slice_number, level, shape_of(level, len(slots)))
            for row in (row for slot in slots for row in rows_of(*slot, level)):
                cubes.set_host_slice(row, slice_number)
        shape = shape_of(self.level, self.size)
        demand = SliceDemand(CHIPS, self.level, self.size, self.slices, shape, self.one_block)
        return SlicePlacer(cubes), demand, array("H", [schedulable[self.level]] * len(self.cubes))

    def free(self):
        slots = ((cube, start) for cube in self.cubes for start in starts_of(self.level))
        return [slot for slot in slots if not rows_of(*slot, self.level) & self.busy]

    def reused(self, slots):
        alike = (own for level, own in self.idle if (level, len(own)) == (self.level, self.size))
        return [own for own in alike if set(own) <= set(slots)]

    def cost(self, slots):
        """Return the cost under placement rules 1 to 4, or None if the partitions do not form the slices."""
        blocks = Counter(self.block_of[cube] for cube, _ in slots)
        if any(count % self.size for count in blocks.values()) or (self.one_block and len(blocks) > 1):
            return None
        rows, cubes = {row for slot in slots for row in rows_of(*slot, self.level)}, dict(slots)
        touched = sum(any(rows & rows_of(*slot, level) for slot in own) for level, own in self.idle)
        degraded = sum(self.degraded[cube] for cube in cubes if self.level == CUBE)
        broken = sum(not rows_of(cube, 0, CUBE) & self.busy for cube in cubes if self.level < CUBE)
        reused = len(self.reused(slots))
        return degraded, -reused, touched - reused, broken, len(blocks)


def test_the_placer_finds_the_best_partitions_and_keeps_reused_slices_whole():
    seen = Counter()
    for seed in seeds(300):
        case = Case(Random(seed))
        (placer, demand, usable), free, need = case.placer(), case.free(), case.size * case.slices
        assert placer.free_slots(demand, usable) == free, seed
        if comb(len(free), need) > MOST_CHOICES:
            continue
        best = min(filter(None, map(case.cost, combinations(free, need))), default=None)
        slices = placer.place(demand, usable)
        assert (slices is None) == (best is None), seed
        if slices:
            slots = [slot for each in slices for slot in each]
            assert len(set(slots) & set(free)) == len(slots) == need, seed
            assert all(len({case.block_of[cube] for cube, _ in each}) == 1 for each in slices), seed
            assert case.cost(slots) == best, seed
            assert all(own in slices for own in case.reused(slots)), seed
            seen.update(rule for rule, cost in enumerate(best) if cost)
    assert min(seen[rule] for rule in range(5)) >= 10


def test_reuse_can_be_narrowed_to_one_slice_or_to_none():
    case = Case(Random(0))
    case.level, case.size, case.slices, case.block_of, case.cubes = CUBE, 1, 1, [0, 0, 0], range(3)
    case.degraded, case.busy, case.idle = [False] * 3, set(), [(CUBE, [(0, 0)]), (CUBE, [(1, 0)])]
    placer, demand, usable = case.placer()
    assert placer.place(demand, usable) == [[(0, 0)]]
    assert placer.place(demand, usable, 1) == [[(1, 0)]]
    assert placer.place(demand, usable, NONE) == [[(2, 0)]]
