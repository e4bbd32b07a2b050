"""Tells whether the victims taken so far make room for a relaxation, as they are taken and given back.

Each change costs only the sites of that victim.
"""

cimport cython
from libc.string cimport memset

from slicewright.kernels._base cimport HOSTS_PER_CUBE, NONE, grown, int_array, struct_array
from slicewright.kernels._candidates cimport TAKEN
from slicewright.kernels._demands cimport MAX_LEVELS
from slicewright.kernels._sites cimport FIXED, HOST_CHOICE, candidate_at


@cython.final
cdef class RoomCounter:
    """A tree of the units that there is room for: the sites first, then the cluster, then the domains."""

    def __init__(self, Sites sites):
        self.sites, self.first_link = sites, int_array(4)
        self.tallies, self.links = struct_array(sizeof(Tally), 8), struct_array(sizeof(Link), 4)

    cdef int load(self) except -1:
        """Count afresh. Call this once the sites are laid out."""
        cdef Sites sites = self.sites
        cdef int domain, position, rounding, cluster
        cdef int open_tallies[MAX_LEVELS + 1]
        if sites.candidates.count > self.first_link.shape[0]:
            self.first_link = grown(self.first_link.base, sites.candidates.count)
        memset(&self.first_link[0], NONE, sites.candidates.count * sizeof(int32_t))
        self.tally_count, self.link_count = sites.count, 0
        cluster = self._new_tally(NONE, 0, 1)
        for domain in range(sites.domain_count):
            open_tallies[0] = self._new_tally(cluster, sites.need, sites.need)
            for position in range(sites.domains[domain].first, sites.domains[domain].end):
                for rounding in range(sites.roundings):
                    if (
                        position == sites.domains[domain].first
                        or sites.rows[position].boundary_level <= sites.round_levels[rounding]
                    ):
                        open_tallies[rounding + 1] = self._new_tally(
                            open_tallies[rounding],
                            sites.round_caps[rounding],
                            sites.round_multiples[rounding],
                        )
                self.tallies[position] = Tally(open_tallies[sites.roundings], sites.need, 1, 0, 0)
                self._link_site(position)
                self._recount(position)
        return 0

    cdef void update(self, int candidate) noexcept:
        """Take note that the candidate was taken or given back."""
        cdef int link = self.first_link[candidate]
        while link != NONE:
            self._recount(self.links[link].site)
            link = self.links[link].next

    cdef bint has_room(self) noexcept:
        return self.tallies[self.sites.count].units >= self.sites.need

    cdef int _new_tally(self, int parent, int cap, int multiple) except -1:
        if self.tally_count >= self.tallies.shape[0]:
            self.tallies = grown(self.tallies.base, self.tally_count + 1)
        self.tallies[self.tally_count] = Tally(parent, cap, max(1, multiple), 0, 0)
        self.tally_count += 1
        return self.tally_count - 1

    cdef int _link(self, int candidate, int site) except -1:
        if self.link_count == self.links.shape[0]:
            self.links = grown(self.links.base, self.link_count + 1)
        self.links[self.link_count] = Link(site, self.first_link[candidate])
        self.first_link[candidate] = self.link_count
        self.link_count += 1
        return 0

    cdef int _link_host(self, int host, int site) except -1:
        cdef int candidate, allocation = self.sites.hosts.rows[host].first_allocation
        while allocation != NONE:
            candidate = candidate_at(self.sites, allocation)
            if candidate != NONE:
                self._link(candidate, site)
            allocation = self.sites.hosts.allocations[allocation].next_on_host
        return 0

    cdef int _link_site(self, int position) except -1:
        cdef Sites sites = self.sites
        cdef Site* site = &sites.rows[position]
        cdef int each, start = site.place % HOSTS_PER_CUBE
        if site.kind == FIXED:
            for each in range(site.first_member, site.first_member + site.members):
                self._link(sites.members[each], position)
        elif site.kind == HOST_CHOICE:
            self._link_host(site.place, position)
        else:
            for each in range(start, start + (1 << sites.level)):
                self._link_host(sites.cubes.members[site.place // HOSTS_PER_CUBE, each], position)
        return 0

    cdef int _units(self, Site* site) noexcept:
        cdef int member
        if site.kind == HOST_CHOICE:
            return self.sites.load_host(site.place, False)
        for member in range(site.first_member, site.first_member + site.members):
            if self.sites.candidates.rows[self.sites.members[member]].state != TAKEN:
                return site.base
        if site.kind == FIXED or self.sites.host_without_room(site, False) == NONE:
            return site.base + site.gain
        return site.base

    cdef void _recount(self, int position) noexcept:
        cdef Tally* tally = &self.tallies[position]
        cdef int64_t passed, change = self._units(&self.sites.rows[position]) - tally.units
        while change:
            tally.units += change
            if tally.parent == NONE:
                return
            passed = min(tally.units, tally.cap)
            if tally.multiple > 1:
                passed -= passed % tally.multiple
            change, tally.passed = passed - tally.passed, passed
            tally = &self.tallies[tally.parent]
