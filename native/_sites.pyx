"""Describes where a gang could run after evictions, in one form for TPU slices and for ordinary pods.

A site is a TPU partition or a host, and room is counted in units. A partition is one unit. On a host, a unit
is the smallest group of pods that may be placed there. A site's members are the candidates that must all be
evicted before it gains any room.

The sites are listed once for a decision, in topology order, so a domain is a range of them. Sites that could
never hold a unit are left out.
"""

cimport cython
from libc.stdint cimport uint8_t, uint16_t

from slicewright.kernels._base cimport HOSTS_PER_CUBE, NONE, grown, int_array, lowest_bit, struct_array
from slicewright.kernels._candidates cimport TAKEN, UNDECIDED
from slicewright.kernels._demands cimport GangDemand, SliceDemand
from slicewright.kernels._domains cimport DomainArrays

cdef enum:
    BLOCK_LEVEL = 1
    RESERVATION_LEVEL = 2


@cython.final
cdef class Sites:
    """The partitions or hosts on which one gang could run, each with the candidates that are in its way."""

    def __init__(self, CubeMasks cubes, Candidates candidates):
        self.hosts, self.cubes, self.candidates = cubes.hosts, cubes, candidates
        self.rows, self.domains = struct_array(sizeof(Site), 4), struct_array(sizeof(Span), 4)
        self.members, self.seen_in = int_array(4), int_array(8)

    def lay_out_slices(self, SliceDemand demand, const uint16_t[::1] usable):
        """Replace the sites by one for each usable partition."""
        cdef int block, rank, cube, start
        cdef unsigned int starts, unseen
        cdef Site* site
        self._begin(demand.per_host, demand.need, 1, 1, BLOCK_LEVEL if demand.one_block else 0)
        self.level = demand.level
        if demand.need == demand.size > 1:
            self.required = RESERVATION_LEVEL
        elif demand.size > 1 and (self.cubes.has_shared_block or not demand.one_block):
            self.roundings, self.round_levels[0], self.round_multiples[0] = 1, RESERVATION_LEVEL, demand.size
            self.round_caps[0] = demand.need
        for block in range(self.cubes.block_starts.shape[0] - 1):
            self.boundary_level = min(self.boundary_level, BLOCK_LEVEL)
            for rank in range(self.cubes.block_starts[block], self.cubes.block_starts[block + 1]):
                if rank and self.cubes.reservations[rank] != self.cubes.reservations[rank - 1]:
                    self.boundary_level = min(self.boundary_level, RESERVATION_LEVEL)
                cube = self.cubes.order[rank]
                starts = usable[cube]
                while starts:
                    start = lowest_bit(starts)
                    starts &= starts - 1
                    site = self._new_site(cube * HOSTS_PER_CUBE + start)
                    unseen = self.cubes.distinct_hosts(cube, start, demand.level)
                    while unseen and self._scan_host(site, self.cubes.members[cube, lowest_bit(unseen)]):
                        unseen &= unseen - 1
                    if not unseen:
                        site.kind = FIXED if site.kind == FIXED else PARTITION_CHOICE
                        site.base = site.kind == FIXED and not site.members
                        site.gain = not site.base
                        self._append_or_merge(site)
        self._find_domains()

    def lay_out_hosts(self, DomainArrays domains, GangDemand demand, const uint8_t[::1] refusals):
        """Replace the sites by one for each host whose entry in `refusals` is zero."""
        cdef int level, leaf, host, multiple = demand.multiples[domains.depth]
        cdef Site* site
        cdef int most = min(demand.pods, demand.caps[domains.depth]) // multiple
        self._begin(demand.pod, demand.pods // multiple, multiple, most, demand.required)
        for level in range(demand.required + 1, domains.depth):
            if demand.multiples[level] > demand.multiples[level + 1] or demand.caps[level] < demand.pods:
                self.round_caps[self.roundings] = min(demand.pods, demand.caps[level]) // multiple
                self.round_levels[self.roundings] = level
                self.round_multiples[self.roundings] = demand.multiples[level] // multiple
                self.roundings += 1
        for leaf in range(domains.hosts.shape[0]):
            host = domains.hosts[leaf]
            self.boundary_level = min(self.boundary_level, domains.boundary_levels[leaf])
            if not refusals[host]:
                site = self._new_site(host)
                if self._scan_host(site, host):
                    self._append_or_merge(site)
        self._find_domains()

    def lay_out_mixes(self, list mixes, int domain_count):
        """Replace the sites by PodMixes that share no host, and must all lie in the same domain."""
        self.mixes, self.domain_count, self.count, self.most, self.multiple = mixes, domain_count, 0, 1, 1

    cdef int _begin(self, ResourceVector demand, int need, int multiple, int most, int required) except -1:
        self.demand, self.need, self.multiple, self.most, self.required = (
            demand, need, multiple, most, required
        )
        self.count = self.member_count = self.roundings = self.boundary_level = 0
        self.mixes = None
        if self.candidates.count > self.seen_in.shape[0]:
            self.seen_in = grown(self.seen_in.base, self.candidates.count)
        return 0

    cdef Site* _new_site(self, int place) except NULL:
        if self.count == self.rows.shape[0]:
            self.rows = grown(self.rows.base, self.count + 1)
        self.visit += 1
        self.rows[self.count] = Site(FIXED, self.boundary_level, 0, 0, self.member_count, 0, place, 0)
        return &self.rows[self.count]

    cdef int _scan_host(self, Site* site, int host) except -1:
        """Add to the site's members the candidates that must go for the host to gain any room.

        Return False if the host cannot hold a unit even after every candidate has gone.
        """
        cdef int128 enough[MAX_RESOURCES]
        cdef int entry, candidate, most, allocations = 0, allocation = self.hosts.rows[host].first_allocation
        for entry in range(self.demand.length):
            enough[entry] = self.available[entry] = self.hosts.free[host, self.demand.columns[entry]]
        site.base = units_in(self, self.available)
        while allocation != NONE:
            if candidate_at(self, allocation) != NONE:
                add_freed(self, self.available, allocation, 1)
                allocations += 1
            allocation = self.hosts.allocations[allocation].next_on_host
        most = units_in(self, self.available) if allocations else site.base
        site.gain = most - site.base
        if not site.gain:
            return most > 0
        allocation = self.hosts.rows[host].first_allocation
        while allocation != NONE:
            candidate = candidate_at(self, allocation)
            if candidate != NONE and allocations > 1:
                add_freed(self, self.available, allocation, -1)
                if units_in(self, self.available) > site.base:
                    candidate = NONE
                else:
                    add_freed(self, enough, allocation, 1)
                add_freed(self, self.available, allocation, 1)
            if candidate != NONE and self.seen_in[candidate] != self.visit:
                self.seen_in[candidate] = self.visit
                if site.first_member + site.members == self.members.shape[0]:
                    self.members = grown(self.members.base, self.members.shape[0] + 1)
                self.members[site.first_member + site.members] = candidate
                site.members += 1
            allocation = self.hosts.allocations[allocation].next_on_host
        if allocations > 1 and units_in(self, enough) < most:
            site.kind = HOST_CHOICE
        return True

    cdef void _append_or_merge(self, Site* site) noexcept:
        """Append the new site to the list, or merge it into the one before.

        Two FIXED neighbours merge if the new one needs no victim, or if one and the same victim frees both.
        """
        cdef Site* last = site - 1
        cdef int finest = self.round_levels[self.roundings - 1] if self.roundings else self.required
        self.boundary_level = MAX_LEVELS
        if site.boundary_level > finest and site.kind == FIXED == last.kind and (
            not site.members
            or site.members == 1 == last.members
            and self.members[site.first_member] == self.members[last.first_member]
        ):
            last.base = min(last.base + site.base, self.need)
            last.gain = min(last.gain + site.gain, self.need)
        else:
            self.member_count += site.members
            self.count += 1

    cdef int _find_domains(self) except -1:
        """List the domains of the required level that could hold the gang."""
        cdef int site, first = 0
        cdef int64_t units = 0
        self.domain_count = 0
        for site in range(self.count):
            units += self.rows[site].base + self.rows[site].gain
            if site + 1 == self.count or self.rows[site + 1].boundary_level <= self.required:
                if units >= self.need:
                    if self.domain_count == self.domains.shape[0]:
                        self.domains = grown(self.domains.base, self.domain_count + 1)
                    self.domains[self.domain_count] = Span(first, site + 1)
                    self.domain_count += 1
                first, units = site + 1, 0
        return 0

    cdef int load_host(self, int host, bint with_undecided) noexcept:
        """Set `available` to what the host has free once the taken candidates go, and return its units.

        With `with_undecided`, the undecided candidates go too.
        """
        cdef int entry, candidate, allocation = self.hosts.rows[host].first_allocation
        for entry in range(self.demand.length):
            self.available[entry] = self.hosts.free[host, self.demand.columns[entry]]
        while allocation != NONE:
            candidate = candidate_at(self, allocation)
            if candidate != NONE:
                if self.candidates.rows[candidate].state == TAKEN or (
                    with_undecided and self.candidates.rows[candidate].state == UNDECIDED
                ):
                    add_freed(self, self.available, allocation, 1)
            allocation = self.hosts.allocations[allocation].next_on_host
        return units_in(self, self.available)

    cdef bint has_room(self, int domain) noexcept:
        """Return whether the domain holds the gang once the taken candidates go."""
        return self._room(self.domains[domain].first, self.domains[domain].end, 0) >= self.need

    cdef int64_t _room(self, int first, int end, int rounding) noexcept:
        cdef int stop, member
        cdef int64_t inner, units = 0
        cdef Site* site
        while first < end:
            stop, site = first + 1, &self.rows[first]
            if rounding < self.roundings:
                while stop < end and self.rows[stop].boundary_level > self.round_levels[rounding]:
                    stop += 1
                inner = min(self._room(first, stop, rounding + 1), <int64_t> self.round_caps[rounding])
                units += inner - inner % self.round_multiples[rounding]
            elif site.kind == HOST_CHOICE:
                units += self.load_host(site.place, False)
            elif site.kind == PARTITION_CHOICE:
                units += self.host_without_room(site, False) == NONE
            else:
                units += site.base + site.gain
                for member in range(site.first_member, site.first_member + site.members):
                    if self.candidates.rows[self.members[member]].state != TAKEN:
                        units -= site.gain
                        break
            first = stop
        return units

    cdef int host_without_room(self, Site* site, bint with_undecided) noexcept:
        """Return a host of the partition that still has no room, or -1."""
        cdef int position, host, start = site.place % HOSTS_PER_CUBE
        for position in range(start, start + (1 << self.level)):
            host = self.cubes.members[site.place // HOSTS_PER_CUBE, position]
            if not self.load_host(host, with_undecided):
                return host
        return NONE
