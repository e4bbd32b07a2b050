"""The two kinds of request that the kernels solve exactly: TPU slices, and gangs of identical pods."""

cimport cython

from slicewright.kernels._base cimport INT64_MAX


@cython.final
cdef class SliceDemand:
    """A request for `slices` TPU slices of one shape.

    Each slice is `size` partitions of `level`, and needs `per_host` on every host. With `one_block`, all the
    slices must lie in the same block.
    """

    def __init__(self, ResourceVector per_host, int level, int size, int slices, int shape, bint one_block):
        self.per_host, self.level, self.size, self.need = per_host, level, size, size * slices
        self.shape, self.one_block = shape, one_block or slices == 1


@cython.final
cdef class GangDemand:
    """A request for `pods` identical pods within one topology domain of level `required`.

    The pods in a domain of level n must be a multiple of `multiples[n]`, and at most `caps[n]` if that is
    given. A placement is better if it spans fewer domains, down to level `counted`. If `counted` is -1, only
    the single hosts may have a cap. Among equally good placements, hosts that offer none of the resources in
    `avoided` are preferred.
    """

    def __init__(
        self,
        ResourceVector pod,
        int pods,
        int required,
        int counted,
        multiples,
        dict caps={},
        ResourceVector avoided=None,
    ):
        if len(multiples) > MAX_LEVELS:
            raise ValueError(f"a topology has at most {MAX_LEVELS - 2} levels")
        self.pod, self.pods, self.required, self.counted = pod, pods, required, counted
        self.avoided = avoided
        for level, multiple in enumerate(multiples):
            self.multiples[level], self.caps[level] = multiple, caps.get(level, INT64_MAX)
