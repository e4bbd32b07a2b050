from libc.stdint cimport int32_t, uint16_t

from slicewright.kernels._hosts cimport HostTable

# What placement needs to know about one of our Slices once it is idle.
cdef struct SliceRow:
    int32_t level
    int32_t shape


cdef class CubeMasks:
    cdef HostTable hosts
    cdef int32_t[:, ::1] members
    cdef uint16_t[:, ::1] schedulable
    cdef int32_t[::1] degraded
    cdef int32_t[::1] order
    cdef int32_t[::1] block_starts
    cdef int32_t[::1] reservations
    cdef bint has_shared_block  # Whether some block has cubes of several reservations.
    cdef int32_t[::1] slice_on_host
    cdef SliceRow[::1] slice_rows
    cdef uint16_t[::1] repeats

    cdef unsigned int distinct_hosts(self, int cube, int start, int level) noexcept


cdef inline unsigned int partition_mask(int start, int level) noexcept:
    """Return the mask of all the hosts in the partition that begins at this position."""
    return ((1u << (1 << level)) - 1) << start
