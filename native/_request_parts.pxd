from libc.stdint cimport uint64_t

from slicewright.kernels._sites cimport Sites

cdef enum:
    MAX_ENTRIES = 63


cdef class RequestParts:
    cdef Sites sites
    cdef int count
    # A bit for each entry of the request. The first part is the one whose candidates also make the room.
    cdef uint64_t masks[MAX_ENTRIES + 1]

    cdef void find(self) noexcept
    cdef bint has(self, int part, int entry) noexcept
    cdef uint64_t _entries_of(self, int candidate) noexcept
    cdef uint64_t _entries_on_sites(self) noexcept
    cdef void _join(self, uint64_t entries) noexcept
