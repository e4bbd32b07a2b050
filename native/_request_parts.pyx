"""Splits the preemptor's request into parts, such that no candidate frees quota for two of them.

A workload with pod sets in several flavors may be short of each. No victim then helps twice, so the least
costs of the parts add up.
"""

cimport cython

from slicewright.kernels._base cimport NONE
from slicewright.kernels._holders cimport charge_of
from slicewright.kernels._quota_ledger cimport QuotaCharge, amount_in
from slicewright.kernels._sites cimport FIXED, HOST_CHOICE, Site, candidate_at

cdef uint64_t ROOM = <uint64_t> 1 << MAX_ENTRIES


@cython.final
cdef class RequestParts:
    """The parts of a request, for the present candidates and sites."""

    def __init__(self, Sites sites):
        self.sites = sites

    cdef void find(self) noexcept:
        cdef int candidate, entry, entries = self.sites.candidates.rights.request.length
        self.count = 1
        if entries > MAX_ENTRIES or self.sites.mixes is not None:
            return
        self.masks[0], self.count = ROOM, entries + 1
        for entry in range(entries):
            self.masks[entry + 1] = <uint64_t> 1 << entry
        for candidate in range(self.sites.candidates.count):
            if self.count <= 2:
                self.count = 1
                return
            self._join(self._entries_of(candidate))
        self._join(ROOM | self._entries_on_sites())

    cdef bint has(self, int part, int entry) noexcept:
        return self.count == 1 or self.masks[part] >> entry & 1

    cdef uint64_t _entries_of(self, int candidate) noexcept:
        cdef QuotaCharge request = self.sites.candidates.rights.request
        cdef QuotaCharge usage = charge_of(
            self.sites.candidates.holders, self.sites.candidates.rows[candidate].holder
        )
        cdef int entry
        cdef uint64_t entries = 0
        for entry in range(request.length):
            if amount_in(usage, request.columns[entry]):
                entries |= <uint64_t> 1 << entry
        return entries

    cdef uint64_t _entries_on_sites(self) noexcept:
        """Return the entries that a candidate which helps to make room could free quota for."""
        cdef Sites sites = self.sites
        cdef int position, member, allocation
        cdef uint64_t entries = 0
        cdef Site* site
        for position in range(sites.count):
            site = &sites.rows[position]
            if site.kind == FIXED:
                for member in range(site.first_member, site.first_member + site.members):
                    entries |= self._entries_of(sites.members[member])
            elif site.kind == HOST_CHOICE:
                allocation = sites.hosts.rows[site.place].first_allocation
                while allocation != NONE:
                    if candidate_at(sites, allocation) != NONE:
                        entries |= self._entries_of(candidate_at(sites, allocation))
                    allocation = sites.hosts.allocations[allocation].next_on_host
            else:
                return ~(<uint64_t> 0)
        return entries

    cdef void _join(self, uint64_t entries) noexcept:
        """Merge the parts that have any of these entries into the first of them."""
        cdef int part, first = NONE, kept = 0
        for part in range(self.count):
            if first != NONE and self.masks[part] & entries:
                self.masks[first] |= self.masks[part]
                continue
            if self.masks[part] & entries:
                first = kept
            self.masks[kept] = self.masks[part]
            kept += 1
        self.count = kept
