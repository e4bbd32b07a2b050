from libc.stdint cimport int32_t, int64_t

from slicewright.kernels._sites cimport Site, Sites

# A site, a domain or the whole cluster. It passes its units to its parent, capped and rounded down.
cdef struct Tally:
    int64_t parent
    int64_t cap
    int64_t multiple
    int64_t units
    int64_t passed

# An entry in a candidate's list of the sites that it is in the way of.
cdef struct Link:
    int32_t site
    int32_t next


cdef class RoomCounter:
    cdef readonly Sites sites
    cdef Tally[::1] tallies
    cdef Link[::1] links
    cdef int32_t[::1] first_link
    cdef int tally_count, link_count

    cdef int load(self) except -1
    cdef void update(self, int candidate) noexcept
    cdef bint has_room(self) noexcept
    cdef int _new_tally(self, int parent, int cap, int multiple) except -1
    cdef int _link(self, int candidate, int site) except -1
    cdef int _link_host(self, int host, int site) except -1
    cdef int _link_site(self, int position) except -1
    cdef int _units(self, Site* site) noexcept
    cdef void _recount(self, int position) noexcept
