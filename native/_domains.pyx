"""A topology as one array of domains, level by level and in name order, so that a subtree is a few ranges.

Level 0 is the whole cluster and level `depth` the single nodes.
"""

cimport cython

import numpy as np


@cython.final
cdef class DomainArrays:
    def __init__(self, hosts, boundary_levels, int depth):
        """`opens` has, for each host in order, the widest level at which it begins a new domain."""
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
