"""The table of hosts: what is free on each node, and which holders take the rest.

An allocation is what one holder takes on one node. It is in two linked lists, the node's and the holder's, so
a change touches only the rows that it concerns.

Free amounts are recounted from the allocations rather than adjusted, because a sum that has saturated at the
limit of 64 bits cannot be undone.
"""

cimport cython
from libc.string cimport memcmp

from slicewright.kernels._base cimport NONE, grown, int128, saturated, struct_array

import numpy as np


@cython.final
cdef class ResourceVector:
    """A sparse vector of resource amounts, made from the (column, amount) pairs that are above zero."""

    def __init__(self, entries):
        if len(entries) > MAX_RESOURCES:
            raise ValueError(f"a demand names at most {MAX_RESOURCES} resources")
        for column, amount in entries:
            if amount > 0:
                self.columns[self.length], self.amounts[self.length] = column, amount
                self.length += 1


@cython.final
cdef class HostTable:
    """The capacity, allocations and free amounts of every node, with a column for each resource."""

    def __init__(self, int resources):
        self.rows = struct_array(sizeof(Host), 4)
        self.rows[0] = Host(NONE, NONE, NONE)
        self.allocations = struct_array(sizeof(Allocation), 4)
        self.capacity = np.zeros((1, resources), dtype=np.int64)
        self.free = np.zeros((1, resources), dtype=np.int64)
        self.taken = np.zeros((1, resources), dtype=np.int64)
        self.first_allocation_of = np.full(1, NONE, dtype=np.int32)
        self.vacant = np.zeros(1, dtype=np.uint16)
        self.changed = np.zeros(1, dtype=np.uint8)
        self.free_allocation = NONE

    def add_resource(self):
        self.capacity = np.pad(self.capacity, ((0, 0), (0, 1)))
        self.free = np.pad(self.free, ((0, 0), (0, 1)))
        self.taken = np.pad(self.taken, ((0, 0), (0, 1)))

    def set_capacity(self, int host, ResourceVector capacity):
        cdef int entry
        self._reserve(host)
        for entry in range(self.capacity.shape[1]):
            self.capacity[host, entry] = 0
        for entry in range(capacity.length):
            self.capacity[host, capacity.columns[entry]] = capacity.amounts[entry]
        self._recount(host)

    def set_cube_position(self, int host, int cube, int position):
        """Give the host its bit in a cube's masks. Cube -1 takes it out of its cube."""
        self._reserve(host)
        if cube >= self.vacant.shape[0]:
            self.vacant = grown(self.vacant.base, cube + 1)
            self.changed = grown(self.changed.base, cube + 1)
        self.rows[host].cube, self.rows[host].position = cube, position
        self._recount(host)

    def occupy(self, int holder, hosts, ResourceVector demand, int64_t pods=1):
        """Allocate `pods` pods to the holder on each entry of `hosts`. A negative number releases pods."""
        cdef int host
        cdef bint emptied = False
        for host in hosts:
            emptied |= self._add(holder, host, demand, pods)
        if emptied:
            self._end_allocations(holder, True)

    def occupy_pairs(
        self, const int32_t[::1] holders, const int32_t[::1] hosts, ResourceVector demand, int64_t pods
    ):
        """Do as `occupy` does for each holder and the host at the same position."""
        cdef Py_ssize_t pair
        cdef bint emptied = False
        for pair in range(holders.shape[0]):
            emptied |= self._add(holders[pair], hosts[pair], demand, pods)
            if emptied and (pair + 1 == holders.shape[0] or holders[pair + 1] != holders[pair]):
                self._end_allocations(holders[pair], True)
                emptied = False

    def vacate(self, int holder):
        """Release all the holder's allocations."""
        if holder < self.first_allocation_of.shape[0]:
            self._end_allocations(holder, False)

    cpdef void set_assumed_gone(self, int holder, bint assumed_gone) noexcept:
        """Set whether the holder is assumed gone. If so, it keeps its allocations, but they take no room."""
        cdef int allocation = (
            self.first_allocation_of[holder] if holder < self.first_allocation_of.shape[0] else NONE
        )
        while allocation != NONE:
            self.allocations[allocation].assumed_gone = assumed_gone
            self._recount(self.allocations[allocation].host)
            allocation = self.allocations[allocation].next_of_holder

    def all_assumed_gone(self, holders):
        """Return whether all the holders are assumed gone. One without allocations counts as gone."""
        cdef int holder, allocation
        for holder in holders:
            allocation = (
                self.first_allocation_of[holder] if holder < self.first_allocation_of.shape[0] else NONE
            )
            if allocation != NONE and not self.allocations[allocation].assumed_gone:
                return False
        return True

    def are_present(self, const int32_t[::1] holders):
        """Return, for each holder, whether it is not assumed gone. Holder -1 is always present."""
        cdef uint8_t[::1] present = np.ones(holders.shape[0], dtype=np.uint8)
        cdef Py_ssize_t position
        cdef int allocation
        for position in range(holders.shape[0]):
            if 0 <= holders[position] < self.first_allocation_of.shape[0]:
                allocation = self.first_allocation_of[holders[position]]
                present[position] = allocation == NONE or not self.allocations[allocation].assumed_gone
        return present.base.view(np.bool_)

    def room(self, int host, ResourceVector demand):
        return room_in(&self.free[host, 0], demand, MAX_ROOM)

    def rooms(self, ResourceVector demand):
        """Return, for every host, how many times `demand` fits."""
        cdef int64_t[::1] rooms = np.empty(self.rows.shape[0], dtype=np.int64)
        cdef int host
        for host in range(self.rows.shape[0]):
            rooms[host] = room_in(&self.free[host, 0], demand, MAX_ROOM)
        return rooms.base

    def free_amounts(self):
        """Return a view of the free amounts by host and resource column, valid until the next change."""
        return self.free.base

    def capacities(self):
        return self.capacity.base

    def vacant_masks(self):
        """Return, for each cube, the mask of the hosts whose chips are all free."""
        return self.vacant.base

    def holders_on(self, hosts, bint assumed_gone=False, int column=NONE):
        """Return the holders on these hosts that are present, or else those that are assumed gone.

        If `column` is given, only holders that take some of that resource are returned.
        """
        cdef int host, allocation, last = NONE
        found = set()
        for host in hosts:
            allocation = self.rows[host].first_allocation if host < self.rows.shape[0] else NONE
            while allocation != NONE:
                if (
                    self.allocations[allocation].holder != last
                    and self.allocations[allocation].assumed_gone == assumed_gone
                ):
                    if column == NONE or self.taken[allocation, column]:
                        last = self.allocations[allocation].holder
                        found.add(last)
                allocation = self.allocations[allocation].next_on_host
        return found

    def allocations_on(self, int host, columns):
        """Return (holder, its amounts in these columns) for each holder that is not assumed gone."""
        cdef int column, allocation = self.rows[host].first_allocation
        found = []
        while allocation != NONE:
            if not self.allocations[allocation].assumed_gone:
                amounts = tuple([self.taken[allocation, column] for column in columns])
                found.append((self.allocations[allocation].holder, amounts))
            allocation = self.allocations[allocation].next_on_host
        return found

    cdef bint are_alike(self, int left, int right) noexcept:
        """Return whether two hosts have the same free amounts and the same allocations."""
        cdef size_t row_bytes = self.free.shape[1] * sizeof(int64_t)
        cdef int one = self.rows[left].first_allocation, other = self.rows[right].first_allocation
        while one != NONE and other != NONE:
            if self.allocations[one].holder != self.allocations[other].holder:
                return False
            if memcmp(&self.taken[one, 0], &self.taken[other, 0], row_bytes):
                return False
            one, other = self.allocations[one].next_on_host, self.allocations[other].next_on_host
        return one == other and not memcmp(&self.free[left, 0], &self.free[right, 0], row_bytes)

    cdef int _add(self, int holder, int host, ResourceVector demand, int64_t pods) except -1:
        """Add to the holder's allocation on one host, and return whether that has emptied it."""
        cdef int entry, column, allocation
        if holder >= self.first_allocation_of.shape[0]:
            self.first_allocation_of = grown(self.first_allocation_of.base, holder + 1, NONE)
        self._reserve(host)
        allocation = self.rows[host].first_allocation
        while allocation != NONE and self.allocations[allocation].holder != holder:
            allocation = self.allocations[allocation].next_on_host
        if allocation == NONE:
            allocation = self._new_allocation(holder, host)
        for entry in range(demand.length):
            column = demand.columns[entry]
            self.taken[allocation, column] = saturated(
                self.taken[allocation, column] + <int128> pods * demand.amounts[entry]
            )
        self._recount(host)
        return pods < 0 and self._is_empty(allocation)

    cdef void _recount(self, int host) noexcept:
        cdef Host* row = &self.rows[host]
        cdef int column, allocation
        cdef int128 free
        for column in range(self.capacity.shape[1]):
            free = self.capacity[host, column]
            allocation = row.first_allocation
            while allocation != NONE:
                if not self.allocations[allocation].assumed_gone:
                    free -= self.taken[allocation, column]
                allocation = self.allocations[allocation].next_on_host
            self.free[host, column] = saturated(free)
        if row.cube != NONE:
            self.changed[row.cube] = True
            self.vacant[row.cube] &= ~(1 << row.position)
            self.vacant[row.cube] |= (self.free[host, <int> CHIPS] >= CHIPS_PER_HOST) << row.position

    cdef bint _is_empty(self, int allocation) noexcept:
        cdef int column
        for column in range(self.taken.shape[1]):
            if self.taken[allocation, column]:
                return False
        return True

    cdef void _end_allocations(self, int holder, bint only_empty) noexcept:
        cdef int32_t* link = &self.first_allocation_of[holder]
        cdef Allocation* leaving
        cdef int allocation
        while link[0] != NONE:
            allocation = link[0]
            leaving = &self.allocations[allocation]
            if only_empty and not self._is_empty(allocation):
                link = &leaving.next_of_holder
                continue
            if leaving.previous_on_host == NONE:
                self.rows[leaving.host].first_allocation = leaving.next_on_host
            else:
                self.allocations[leaving.previous_on_host].next_on_host = leaving.next_on_host
            if leaving.next_on_host != NONE:
                self.allocations[leaving.next_on_host].previous_on_host = leaving.previous_on_host
            link[0] = leaving.next_of_holder
            leaving.next_of_holder, self.free_allocation = self.free_allocation, allocation
            self._recount(leaving.host)

    cdef int _reserve(self, int host) except -1:
        if host >= self.rows.shape[0]:
            self.rows = grown(self.rows.base, host + 1, NONE)
            self.capacity = grown(self.capacity.base, host + 1)
            self.free = grown(self.free.base, host + 1)
        return 0

    cdef int _new_allocation(self, int holder, int host) except -1:
        cdef int column, allocation = self.free_allocation
        cdef int first = self.rows[host].first_allocation
        if allocation != NONE:
            self.free_allocation = self.allocations[allocation].next_of_holder
        else:
            allocation = self.allocations_used
            if allocation == self.allocations.shape[0]:
                self.allocations = grown(self.allocations.base, allocation + 1)
                self.taken = grown(self.taken.base, allocation + 1)
            self.allocations_used += 1
        self.allocations[allocation] = Allocation(
            holder, host, False, first, NONE, self.first_allocation_of[holder]
        )
        if first != NONE:
            self.allocations[first].previous_on_host = allocation
        self.rows[host].first_allocation = self.first_allocation_of[holder] = allocation
        for column in range(self.taken.shape[1]):
            self.taken[allocation, column] = 0
        return allocation
