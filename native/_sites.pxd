from libc.stdint cimport int32_t, int64_t

from slicewright.kernels._base cimport int128
from slicewright.kernels._candidates cimport Candidates
from slicewright.kernels._cubes cimport CubeMasks
from slicewright.kernels._demands cimport MAX_LEVELS
from slicewright.kernels._hosts cimport MAX_RESOURCES, HostTable, ResourceVector

# The kinds of site.
cdef enum:
    FIXED  # It gains everything once all its members are gone, and nothing before.
    HOST_CHOICE  # A host whose gain depends on which of its holders are evicted.
    PARTITION_CHOICE  # A partition that needs its members gone, and perhaps other holders too.

cdef struct Site:
    int32_t kind
    int32_t boundary_level  # The widest level at which it begins a new domain.
    int32_t base  # The units that it has room for without any eviction.
    int32_t gain  # The most units that evictions can add.
    int32_t first_member
    int32_t members
    int32_t place  # Its host, or 16 times its cube plus its first position.
    int32_t undecided  # How many members have yet to be taken. The relaxation sets this.

cdef struct Span:
    int32_t first
    int32_t end


cdef class Sites:
    cdef HostTable hosts
    cdef CubeMasks cubes
    cdef Candidates candidates
    cdef ResourceVector demand
    cdef list mixes  # The PodMixes that stand in for the rows, or None.
    cdef int need, multiple, level, most, required
    cdef int roundings
    cdef int round_levels[MAX_LEVELS]
    cdef int round_multiples[MAX_LEVELS]
    cdef int round_caps[MAX_LEVELS]
    cdef Site[::1] rows
    cdef int32_t[::1] members
    cdef int64_t[::1] seen_in
    cdef Span[::1] domains
    cdef int count, member_count, boundary_level
    cdef int64_t visit
    cdef readonly int domain_count
    cdef int128 available[MAX_RESOURCES]

    cdef int _begin(self, ResourceVector demand, int need, int multiple, int most, int required) except -1
    cdef Site* _new_site(self, int place) except NULL
    cdef int _scan_host(self, Site* site, int host) except -1
    cdef void _append_or_merge(self, Site* site) noexcept
    cdef int _find_domains(self) except -1
    cdef int load_host(self, int host, bint with_undecided) noexcept
    cdef bint has_room(self, int domain) noexcept
    cdef int64_t _room(self, int first, int end, int rounding) noexcept
    cdef int host_without_room(self, Site* site, bint with_undecided) noexcept


cdef inline int candidate_at(Sites sites, int allocation) noexcept:
    if sites.hosts.allocations[allocation].assumed_gone:
        return -1
    return sites.candidates.of_holder[sites.hosts.allocations[allocation].holder]


cdef inline void add_freed(Sites sites, int128* available, int allocation, int sign) noexcept:
    """Add to `available` what evicting an allocation frees if `sign` is 1, or subtract it if -1."""
    cdef int entry
    cdef int64_t* taken = &sites.hosts.taken[allocation, 0]
    for entry in range(sites.demand.length):
        available[entry] += sign * taken[sites.demand.columns[entry]]


cdef inline int units_in(Sites sites, const int128* available) noexcept:
    """Return how many units fit in the `available` resources of one host."""
    cdef int entry
    cdef int64_t pods = <int64_t> sites.most * sites.multiple
    for entry in range(sites.demand.length):
        if available[entry] < sites.demand.amounts[entry]:
            return 0
        if pods > 1 and available[entry] < <int128> pods * sites.demand.amounts[entry]:
            pods = <int64_t> (available[entry] // sites.demand.amounts[entry])
    return pods if sites.multiple == 1 else pods // sites.multiple
