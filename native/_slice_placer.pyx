"""Finds the best free partitions for TPU slices of one shape.

Every free partition is a slot. Slots whose costs depend on each other form a group: those of one cube, or
those of one idle Slice that spans several cubes. A group is sorted so that its cheapest n slots are its first
n, which gives its cost curve directly. The groups' curves are merged into one for each block, and the blocks'
curves into the answer. A slice of several cubes lies in one reservation, so each reservation of a block
counts only in whole slices.
"""

cimport cython
from libc.stdint cimport int32_t, int64_t, uint16_t
from libc.stdlib cimport qsort
from libc.string cimport memset

from slicewright.kernels._base cimport CUBE_LEVEL, HOSTS_PER_CUBE, NONE, grown, lowest_bit, struct_array
from slicewright.kernels._cost_curve cimport EMPTY, ChoiceLog, CostCurve, cost_at
from slicewright.kernels._cubes cimport CubeMasks, partition_mask
from slicewright.kernels._demands cimport SliceDemand
from slicewright.kernels._hosts cimport room_in

# The entries of a placement's cost, most important first. They count degraded cubes, slots that reuse no
# Slice, idle Slices deleted, wholly free cubes broken up, blocks used, the hosts of the free partitions that
# the slots are cut from, and the free slots in the blocks used.
cdef enum:
    DEGRADED, NEW_SLICES, DELETED_SLICES, BROKEN_CUBES, BLOCKS, HOLE, BLOCK_ROOM, WIDTH

cdef enum:
    ANY_SLICE = -2
    FEW_SLOTS = 64

cdef struct Slot:
    # The first six fields are the sort key.
    int32_t group
    int32_t rank_class
    int32_t rank_size
    int32_t rank_piece
    int32_t hole
    int32_t place
    int32_t cube
    int32_t reservation
    int32_t enclosing  # An idle Slice that covers whole cubes or more than this slot, or -1.
    int32_t deletions  # How many idle Slices inside this slot would have to be deleted.
    int32_t reuses
    int32_t in_free_cube  # Whether taking it breaks up a wholly free cube.


cdef int by_rank(const void* left, const void* right) noexcept nogil:
    cdef int field
    for field in range(6):
        if (<const int32_t*> left)[field] != (<const int32_t*> right)[field]:
            return -1 if (<const int32_t*> left)[field] < (<const int32_t*> right)[field] else 1
    return 0


@cython.final
cdef class SlicePlacer:
    """Chooses free partitions for TPU slices, and reuses idle Slices where it can."""

    cdef CubeMasks cubes
    cdef ChoiceLog choice_log
    cdef CostCurve group, reservation, block, total
    cdef Slot[::1] slots
    cdef int count, reusable
    cdef SliceDemand demand

    def __init__(self, CubeMasks cubes):
        self.cubes, self.choice_log = cubes, ChoiceLog()
        self.group, self.reservation, self.block, self.total = [CostCurve(self.choice_log) for _ in range(4)]
        self.slots = struct_array(sizeof(Slot), 4)

    @property
    def steps_left(self):
        """The steps that the last `place` left of its budget."""
        return self.choice_log.steps_left

    def place(self, SliceDemand demand, const uint16_t[::1] usable, int reusable=ANY_SLICE, steps=1 << 60):
        """Return the slices, each a list of (cube, first position), or None if they do not fit.

        `reusable` limits reuse to the Slice of that number, and -1 forbids reuse. A demand that takes more
        than `steps` raises OutOfSteps.
        """
        self.choice_log.steps_left = steps
        cdef int block, first, rank, cube
        cdef CubeMasks cubes = self.cubes
        self.demand, self.reusable = demand, reusable
        if demand.need > FEW_SLOTS and self._list_slots(usable) < demand.need:
            return None
        self.count = self.choice_log.used = 0
        self.total.reset(demand.need, WIDTH)
        for block in range(cubes.block_starts.shape[0] - 1):
            first = self.count
            for rank in range(cubes.block_starts[block], cubes.block_starts[block + 1]):
                cube = cubes.order[rank]
                if usable[cube] & cubes.hosts.vacant[cube]:
                    self._add_slots(rank, usable[cube] & cubes.hosts.vacant[cube])
            if self.count - first < (demand.need if demand.one_block else demand.size):
                self.count = first
                continue
            self._fill_block_curve(first)
            self.block.add_fixed_cost(BLOCKS, 1)
            self.block.add_fixed_cost(BLOCK_ROOM, self.count - first)
            if not demand.one_block:
                self.total.merge(self.block)
            elif self.block.reach == demand.need:
                self.total.add_alternative(
                    demand.need, cost_at(self.block, demand.need), self.block.traces[demand.need]
                )
        return self._slices(self.total.traces[demand.need]) if self.total.reach == demand.need else None

    def free_slots(self, SliceDemand demand, const uint16_t[::1] usable):
        """Return every partition that could be taken, as (cube, first position), by block and name."""
        cdef int slot
        self.demand = demand
        return [
            (self.slots[slot].cube, self.slots[slot].place % HOSTS_PER_CUBE)
            for slot in range(self._list_slots(usable))
        ]

    cdef int _list_slots(self, const uint16_t[::1] usable) except -1:
        cdef int rank, cube
        self.count = 0
        for rank in range(self.cubes.order.shape[0]):
            cube = self.cubes.order[rank]
            self._add_slots(rank, usable[cube] & self.cubes.hosts.vacant[cube])
        return self.count

    cdef int _add_slots(self, int rank, unsigned int starts) except -1:
        cdef CubeMasks cubes = self.cubes
        cdef int start, position, cube = cubes.order[rank], first = self.count, level = self.demand.level
        cdef Slot* slot
        if self.count + HOSTS_PER_CUBE > self.slots.shape[0]:
            self.slots = grown(self.slots.base, self.count + HOSTS_PER_CUBE)
        while starts:
            start = lowest_bit(starts)
            starts &= starts - 1
            if partition_mask(start, level) & ~(<unsigned int> cubes.hosts.vacant[cube]):
                continue
            for position in range(start, start + (1 << level)):
                if not room_in(&cubes.hosts.free[cubes.members[cube, position], 0], self.demand.per_host, 1):
                    break
            else:
                slot = &self.slots[self.count]
                slot.cube, slot.place = cube, rank * HOSTS_PER_CUBE + start
                slot.reservation = cubes.reservations[rank]
                slot.hole = self._hole(cube, start)
                slot.in_free_cube = level < CUBE_LEVEL and slot.hole == HOSTS_PER_CUBE
                self._read_idle_slices(slot, start)
                self.count += 1
        for position in range(first, self.count):
            self._set_sort_key(&self.slots[position], first, rank)
        return 0

    cdef int _hole(self, int cube, int start) noexcept:
        """Return the number of hosts in the largest free partition that contains this free one."""
        cdef int level
        cdef unsigned int starts, run
        for level in range(CUBE_LEVEL, self.demand.level, -1):
            starts = self.cubes.schedulable[cube, level]
            while starts:
                run = partition_mask(lowest_bit(starts), level)
                starts &= starts - 1
                if run >> start & 1 and not run & ~(<unsigned int> self.cubes.hosts.vacant[cube]):
                    return 1 << level
        return 1 << self.demand.level

    cdef void _read_idle_slices(self, Slot* slot, int start) noexcept:
        cdef int position, slice_number, last = NONE, level = self.demand.level
        slot.enclosing, slot.deletions, slot.reuses = NONE, 0, False
        for position in range(start, start + (1 << level)):
            slice_number = self.cubes.slice_on_host[self.cubes.members[slot.cube, position]]
            if slice_number == NONE or slice_number == last:
                continue
            last = slice_number
            if (
                self.cubes.slice_rows[slice_number].level > level
                or self.cubes.slice_rows[slice_number].level == CUBE_LEVEL
            ):
                slot.enclosing = slice_number
            elif self._may_reuse(slice_number):
                slot.reuses = True
            else:
                slot.deletions += self._deletion_cost(slice_number)

    cdef inline int _deletion_cost(self, int slice_number) noexcept:
        """Return 1, or 0 for the Slice that the pods name: unless reused, it goes wherever they land."""
        return slice_number != self.reusable

    cdef inline bint _may_reuse(self, int slice_number) noexcept:
        return (
            self.cubes.slice_rows[slice_number].shape == self.demand.shape
            and self.reusable in (ANY_SLICE, slice_number)
        )

    cdef void _set_sort_key(self, Slot* slot, int first_of_cube, int rank) noexcept:
        cdef int other, deletions = slot.deletions
        cdef bint spans_cubes = (
            slot.enclosing != NONE and self.cubes.slice_rows[slot.enclosing].level == CUBE_LEVEL
        )
        slot.rank_size = slot.rank_piece = 0
        if self.demand.level == CUBE_LEVEL:
            slot.group = -1 - slot.enclosing if spans_cubes else 0
            slot.rank_class, slot.rank_size = self.cubes.degraded[slot.cube], slot.deletions
        elif spans_cubes:
            slot.group, slot.rank_class = -1 - slot.enclosing, slot.in_free_cube
            slot.rank_size, slot.rank_piece = first_of_cube - self.count, rank
        else:
            # Deleting one Slice may free several slots. The more it frees, the earlier they sort.
            if slot.enclosing != NONE and self._deletion_cost(slot.enclosing):
                deletions = 1
                for other in range(self.count - 1, first_of_cube - 1, -1):
                    if self.slots[other].enclosing == slot.enclosing:
                        slot.rank_size, slot.rank_piece = slot.rank_size - 1, other
            slot.group, slot.rank_class = rank, -1 if slot.reuses else deletions

    cdef int _fill_block_curve(self, int first) except -1:
        """Fill `block` with the cost of whole slices among the slots from `first` on."""
        cdef int end
        if self.demand.size == 1 or self.slots[first].reservation == self.slots[self.count - 1].reservation:
            return self._fill_with_slices(self.block, first, self.count)
        self.block.reset(self.demand.need, WIDTH)
        while first < self.count:
            end = first + 1
            while end < self.count and self.slots[end].reservation == self.slots[first].reservation:
                end += 1
            self._fill_with_slices(self.reservation, first, end)
            self.block.merge(self.reservation)
            first = end
        return 0

    cdef int _fill_with_slices(self, CostCurve curve, int first, int stop) except -1:
        cdef int end
        self._name_groups_by_place(first, stop)
        qsort(&self.slots[first], stop - first, sizeof(Slot), by_rank)
        curve.reset(self.demand.need, WIDTH)
        while first < stop:
            end = first + 1
            while end < stop and self.slots[end].group == self.slots[first].group:
                end += 1
            self._fill_group_curve(first, end)
            curve.merge(self.group)
            first = end
        curve.round_to(self.demand.size)
        return 0

    cdef void _name_groups_by_place(self, int first, int end) noexcept:
        """Renumber the groups that are named after a Slice, using the place of their first slot.

        A Slice's number depends on the order of events, so it must not decide a tie.
        """
        cdef int slot, other, group
        for slot in range(first, end):
            group = self.slots[slot].group
            if group < 0:
                for other in range(slot, end):
                    if self.slots[other].group == group:
                        self.slots[other].group = self.slots[slot].place // HOSTS_PER_CUBE + (
                            self.demand.level == CUBE_LEVEL
                        )

    cdef int _fill_group_curve(self, int first, int end) except -1:
        """Fill `group` with the cost of taking the first n of these slots.

        An item in a trace is twice the slot's index, plus one if the slot is part of a larger, reused Slice.
        """
        cdef int64_t cost[WIDTH]
        cdef int taken, trace = EMPTY
        cdef Slot* slot
        memset(cost, 0, sizeof(cost))
        self.group.reset(self.demand.need, WIDTH)
        for taken in range(first, min(end, first + self.demand.need)):
            slot = &self.slots[taken]
            cost[<int> DEGRADED] += self.demand.level == CUBE_LEVEL and self.cubes.degraded[slot.cube]
            cost[<int> NEW_SLICES] += not slot.reuses
            cost[<int> DELETED_SLICES] += slot.deletions
            if slot.enclosing != NONE and (
                taken == first or self.slots[taken - 1].enclosing != slot.enclosing
            ):
                cost[<int> DELETED_SLICES] += self._deletion_cost(slot.enclosing)
            cost[<int> BROKEN_CUBES] += slot.in_free_cube and (
                taken == first or self.slots[taken - 1].cube != slot.cube
            )
            cost[<int> HOLE] += slot.hole
            trace = self.choice_log.link(2 * taken, trace, EMPTY)
            self.group.add_alternative(taken - first + 1, cost, trace)
        slot = &self.slots[first]
        if slot.enclosing != NONE and end - first == self.demand.size and self._may_reuse(slot.enclosing):
            cost[<int> NEW_SLICES], cost[<int> DELETED_SLICES], trace = 0, 0, EMPTY
            for taken in range(first, end):
                trace = self.choice_log.link(2 * taken + 1, trace, EMPTY)
            self.group.add_alternative(end - first, cost, trace)
        return 0

    cdef list _slices(self, int trace):
        cdef int entry, item, reused, size = self.demand.size
        cdef Slot* slot
        cdef list keys = [], slices
        for entry in range(self.choice_log.list_items(trace)):
            item = self.choice_log.items[entry]
            slot = &self.slots[item // 2]
            reused = slot.group + 1 if item % 2 and size > 1 else 0
            keys.append((slot.reservation, reused, slot.place, slot.cube))
        keys.sort()
        slices = [[] for _ in range(len(keys) // size)]
        for entry in range(len(keys)):
            slices[entry // size].append((keys[entry][3], keys[entry][2] % HOSTS_PER_CUBE))
        return slices
