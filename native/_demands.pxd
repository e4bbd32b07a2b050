from libc.stdint cimport int64_t

from slicewright.kernels._hosts cimport ResourceVector

cdef enum:
    MAX_LEVELS = 32


cdef class SliceDemand:
    cdef ResourceVector per_host
    cdef int level, size, need, shape
    cdef bint one_block


cdef class GangDemand:
    cdef ResourceVector pod, avoided
    cdef int pods, required, counted
    cdef int multiples[MAX_LEVELS]
    cdef int64_t caps[MAX_LEVELS]
