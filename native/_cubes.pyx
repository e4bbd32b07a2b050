"""TPU cubes as 16-bit masks, with one bit for each host.

A partition of level n has 2**n hosts, so level 4 is the whole cube. The hosts of a cube are ordered so that
every partition is a run of consecutive positions. A set of partitions of one level is a mask of the positions
at which they begin.
"""

cimport cython

from slicewright.kernels._base cimport CUBE_LEVEL, HOSTS_PER_CUBE, NONE, grown, int_array, struct_array

import numpy as np


@cython.final
cdef class CubeMasks:
    """The hosts and schedulable partitions of every TPU cube, and which of our Slices lies on each host."""

    def __init__(self, HostTable hosts):
        self.hosts = hosts
        self.members = np.zeros((1, HOSTS_PER_CUBE), dtype=np.int32)
        self.schedulable = np.zeros((1, CUBE_LEVEL + 1), dtype=np.uint16)
        self.degraded = int_array(4)
        self.repeats = np.zeros(1, dtype=np.uint16)
        self.slice_on_host = np.full(1, NONE, dtype=np.int32)
        self.slice_rows = struct_array(sizeof(SliceRow), 4)
        self.set_order([], [0], [])

    def set_cube(self, int cube, members, schedulable, bint degraded):
        """Set a cube's hosts, in order of position.

        `schedulable` has, for each level, the partitions that a pod without a node selector could use.
        """
        cdef int position, level, host
        if cube >= self.members.shape[0]:
            self.members = grown(self.members.base, cube + 1)
            self.schedulable = grown(self.schedulable.base, cube + 1)
            self.degraded = grown(self.degraded.base, cube + 1)
            self.repeats = grown(self.repeats.base, cube + 1)
        for position, host in enumerate(members):
            if position >= HOSTS_PER_CUBE:
                self.hosts.set_cube_position(host, NONE, NONE)
                continue
            self.members[cube, position] = host
            self.hosts.set_cube_position(host, cube, position)
            if host >= self.slice_on_host.shape[0]:
                self.slice_on_host = grown(self.slice_on_host.base, host + 1, NONE)
        for level in range(CUBE_LEVEL + 1):
            self.schedulable[cube, level] = schedulable[level]
        self.degraded[cube] = degraded

    cdef unsigned int distinct_hosts(self, int cube, int start, int level) noexcept:
        """Return the mask of a partition's hosts that need checking. Most only repeat the one before."""
        cdef int position
        if self.hosts.changed[cube]:
            self.hosts.changed[cube], self.repeats[cube] = False, 0
            for position in range(1, HOSTS_PER_CUBE):
                if self.hosts.are_alike(self.members[cube, position - 1], self.members[cube, position]):
                    self.repeats[cube] |= 1 << position
        return partition_mask(start, level) & ~(<unsigned int> self.repeats[cube]) | 1u << start

    def repeats_in(self, int cube):
        """Return the mask of hosts with the same free resources and the same holders as the host before."""
        return partition_mask(0, CUBE_LEVEL) & ~self.distinct_hosts(cube, 0, CUBE_LEVEL)

    def set_order(self, order, block_starts, reservations):
        """Set the order of the cubes, which is by block, then by reservation and then by name.

        `block_starts` has the index in `order` at which each block begins, and then the length of `order`.
        `reservations` numbers the pairs of block and reservation from 0, with an entry for each of `order`.
        """
        self.order = np.array(order, dtype=np.int32)
        self.block_starts = np.array(block_starts, dtype=np.int32)
        self.reservations = np.array(reservations, dtype=np.int32)
        self.has_shared_block = len(set(reservations)) >= len(block_starts)

    def set_slice(self, int slice_number, int level, int shape):
        """Record a Slice's level and the shape that may reuse it. With shape -1, nothing may reuse it."""
        if slice_number >= self.slice_rows.shape[0]:
            self.slice_rows = grown(self.slice_rows.base, slice_number + 1)
        self.slice_rows[slice_number] = SliceRow(level, shape)

    def set_host_slice(self, int host, int slice_number):
        """Record which of our Slices lies on the host, or -1 for none."""
        if host >= self.slice_on_host.shape[0]:
            self.slice_on_host = grown(self.slice_on_host.base, host + 1, NONE)
        self.slice_on_host[host] = slice_number
