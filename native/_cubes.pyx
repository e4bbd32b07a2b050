"""TPU cubes as 16-bit masks. Hosts are seated so that every partition is a run of positions.

A set of partitions of one level is a mask of the positions at which they begin.
"""

cimport cython

from slicewright.kernels._base cimport CUBE_LEVEL, HOSTS_PER_CUBE, NONE, grown, integers, records

import numpy as np


@cython.final
cdef class CubeMasks:
    def __init__(self, HostTable hosts):
        self.hosts = hosts
        self.members = np.zeros((1, HOSTS_PER_CUBE), dtype=np.int32)
        self.sound = np.zeros((1, CUBE_LEVEL + 1), dtype=np.uint16)
        self.degraded = integers(4)
        self.repeats = np.zeros(1, dtype=np.uint16)
        self.wired_by = np.full(1, NONE, dtype=np.int32)
        self.wirings = records(sizeof(Wiring), 4)
        self.set_order([], [0])

    def set_cube(self, int cube, members, sound, bint degraded):
        """`sound` has, for each level, the partitions that a pod which selects nothing could use."""
        cdef int position, level, host
        if cube >= self.members.shape[0]:
            self.members = grown(self.members.base, cube + 1)
            self.sound = grown(self.sound.base, cube + 1)
            self.degraded = grown(self.degraded.base, cube + 1)
            self.repeats = grown(self.repeats.base, cube + 1)
        for position, host in enumerate(members):
            if position >= HOSTS_PER_CUBE:
                self.hosts.seat(host, NONE, NONE)
                continue
            self.members[cube, position] = host
            self.hosts.seat(host, cube, position)
            if host >= self.wired_by.shape[0]:
                self.wired_by = grown(self.wired_by.base, host + 1, NONE)
        for level in range(CUBE_LEVEL + 1):
            self.sound[cube, level] = sound[level]
        self.degraded[cube] = degraded

    cdef unsigned int unlike_hosts(self, int cube, int start, int level) noexcept:
        """The positions in a partition that are worth a look: most hosts only repeat the one before."""
        cdef int position
        if self.hosts.changed[cube]:
            self.hosts.changed[cube], self.repeats[cube] = False, 0
            for position in range(1, HOSTS_PER_CUBE):
                if self.hosts.are_alike(self.members[cube, position - 1], self.members[cube, position]):
                    self.repeats[cube] |= 1 << position
        return run_of(start, level) & ~(<unsigned int> self.repeats[cube]) | 1u << start

    def repeats_in(self, int cube):
        """The positions whose host has the same free, and the same tenants, as the one before."""
        return run_of(0, CUBE_LEVEL) & ~self.unlike_hosts(cube, 0, CUBE_LEVEL)

    def set_order(self, order, block_starts):
        """The cubes by block and name, and where in that list each block begins and the last one ends."""
        self.order = np.array(order, dtype=np.int32)
        self.block_starts = np.array(block_starts, dtype=np.int32)

    def describe_wiring(self, int wiring, int level, int shape):
        """A request for `shape` may reuse it; -1 is for none."""
        if wiring >= self.wirings.shape[0]:
            self.wirings = grown(self.wirings.base, wiring + 1)
        self.wirings[wiring] = Wiring(level, shape)

    def wire(self, int host, int wiring):
        if host >= self.wired_by.shape[0]:
            self.wired_by = grown(self.wired_by.base, host + 1, NONE)
        self.wired_by[host] = wiring
