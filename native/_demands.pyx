"""The two kinds of gang that the kernels answer exactly."""

cimport cython


@cython.final
cdef class SliceDemand:
    """`slices` slices, each of `size` partitions of `level`, with `per_host` on every host."""

    def __init__(self, ResourceVector per_host, int level, int size, int slices, int shape, bint one_block):
        self.per_host, self.level, self.size, self.need = per_host, level, size, size * slices
        self.shape, self.one_block = shape, one_block or slices == 1


@cython.final
cdef class GangDemand:
    """`pods` identical pods in one domain of level `required`.

    A domain of level n takes a multiple of `steps[n]`. Domains count down to level `counted`; at -1 the pods
    are unconstrained.
    """

    def __init__(self, ResourceVector pod, int pods, int required, int counted, multiples):
        if len(multiples) > MAX_LEVELS:
            raise ValueError(f"a topology has at most {MAX_LEVELS - 2} levels")
        self.pod, self.pods, self.required, self.counted = pod, pods, required, counted
        for level, multiple in enumerate(multiples):
            self.multiples[level] = multiple
