from libc.stdint cimport int32_t, int64_t

from slicewright.kernels._base cimport int128
from slicewright.kernels._candidates cimport Candidates
from slicewright.kernels._cubes cimport CubeMasks
from slicewright.kernels._demands cimport MAX_LEVELS
from slicewright.kernels._hosts cimport MAX_RESOURCES, ResourceVector, HostTable

cdef enum:
    RIGID  # It gains all or nothing: all once its members are gone.
    FLEXIBLE  # One host, whose gain depends on which of its tenants go.
    LOOSE  # A partition that needs its members gone, and perhaps others too.

cdef struct Site:
    int32_t kind
    int32_t opens  # The widest level at which it begins a new domain.
    int32_t base  # Units that it holds as it is.
    int32_t gain
    int32_t first_member
    int32_t members
    int32_t place  # Its host, or 16 times its cube plus its first position.
    int32_t open_members  # Scratch for the relaxation.

cdef struct Span:
    int32_t first
    int32_t end


cdef class Sites:
    cdef HostTable hosts
    cdef CubeMasks cubes
    cdef Candidates candidates
    cdef ResourceVector demand
    cdef int need, step, level, most, required
    cdef int roundings
    cdef int round_levels[MAX_LEVELS]
    cdef int round_steps[MAX_LEVELS]
    cdef Site[::1] rows
    cdef int32_t[::1] members
    cdef int64_t[::1] seen_in
    cdef Span[::1] domains
    cdef int count, member_count, opens
    cdef int64_t visit
    cdef readonly int domain_count
    cdef int128 have[MAX_RESOURCES]

    cdef int _begin(self, ResourceVector demand, int need, int step, int most, int required) except -1
    cdef Site* _new_site(self, int place) except NULL
    cdef int _survey(self, Site* site, int host) except -1
    cdef void _keep(self, Site* site) noexcept
    cdef int _find_domains(self) except -1
    cdef int load(self, int host, bint with_open) noexcept
    cdef int lacking_host(self, Site* site, bint with_open) noexcept


cdef inline int candidate_at(Sites sites, int allocation) noexcept:
    if sites.hosts.allocations[allocation].assumed_gone:
        return -1
    return sites.candidates.of_holder[sites.hosts.allocations[allocation].holder]


cdef inline void count_in(Sites sites, int128* have, int allocation, int sign) noexcept:
    """Add (1) or take away (-1) what a stay's leaving frees."""
    cdef int entry
    cdef int64_t* taken = &sites.hosts.taken[allocation, 0]
    for entry in range(sites.demand.length):
        have[entry] += sign * taken[sites.demand.columns[entry]]


cdef inline int units_in(Sites sites, const int128* have) noexcept:
    cdef int entry
    cdef int64_t pods = <int64_t> sites.most * sites.step
    for entry in range(sites.demand.length):
        if have[entry] < sites.demand.amounts[entry]:
            return 0
        if pods > 1 and have[entry] < <int128> pods * sites.demand.amounts[entry]:
            pods = <int64_t> (have[entry] // sites.demand.amounts[entry])
    return pods if sites.step == 1 else pods // sites.step
