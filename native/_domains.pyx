"""A topology tree stored as one array of domains.

The domains are listed level by level, and by name within a level, so a subtree is one range in each level.
Level 0 is the whole cluster, and level `depth` is the single nodes.
"""

cimport cython

import numpy as np


@cython.final
cdef class DomainArrays:
    """The domains of one topology, and the hosts that are its leaves."""

    def __init__(self, hosts, boundary_levels, int depth):
        """`boundary_levels` has, for each host in order, the widest level at which it begins a domain."""
        self.depth = depth
        self.hosts = np.array(hosts, dtype=np.int32)
        self.boundary_levels = np.array(boundary_levels, dtype=np.int32)
        firsts = [np.zeros(1, dtype=np.intp)]
        firsts += [np.flatnonzero(self.boundary_levels.base <= level) for level in range(1, depth + 1)]
        self.level_starts = np.cumsum([0, *map(len, firsts)], dtype=np.int32)
        children = [
            self.level_starts[level + 1] + np.searchsorted(firsts[level + 1], firsts[level])
            for level in range(depth)
        ]
        self.first_child = np.concatenate([*children, [self.level_starts[depth + 1]]]).astype(np.int32)
