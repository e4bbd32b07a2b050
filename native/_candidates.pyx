"""Which workloads a preemptor may take, each with its tier and its cost."""

cimport cython
from libc.stdint cimport uint8_t
from libc.string cimport memmove

from slicewright.kernels._base cimport INT64_MAX, NONE, grown, int128, integers, records
from slicewright.kernels._quota_ledger cimport Ledger, amount_in
from slicewright.kernels._holders cimport charge_of


@cython.final
cdef class Claim:
    """The preemptor and its rights.

    In its own queue it takes priorities under `own_below`, and its own priority if queued after `newer_than`.
    Elsewhere it takes those under `reclaim_below`, and may borrow meanwhile if they are under `borrow_below`.
    Victims must hold some of `contested`, and their cohorts must borrow some of `chained`.
    """


@cython.final
cdef class Candidates:
    def __init__(self, Tenants tenants):
        self.tenants = tenants
        self.rows = records(sizeof(Candidate), 8)
        self.of_tenant, self.standing, self.ranks = integers(4), integers(4), integers(8)

    def collect(self, Claim claim, const uint8_t[::1] active_queues):
        cdef Ledger ledger = self.tenants.ledger
        cdef int account, tenant, candidate, roomy = claim.queue
        self.claim, self.count, self.tier_count = claim, 0, 0
        self.any_forbids_borrowing = False
        if ledger.accounts > self.standing.shape[0]:
            self.standing = grown(self.standing.base, ledger.accounts)
        if self.tenants.count >= self.rows.shape[0]:
            self.rows = grown(self.rows.base, self.tenants.count + 1)
            self.of_tenant = grown(self.of_tenant.base, self.rows.shape[0])
            self.ranks = grown(self.ranks.base, self.rows.shape[0])
        while roomy != NONE and not ledger.has_room(claim.queue, roomy, claim.request):
            roomy = ledger.parents[roomy]
        for account in range(ledger.accounts):
            self.standing[account] = self._standing(account, roomy) if active_queues[account] else NONE
        for tenant in range(self.tenants.count):
            self.of_tenant[tenant] = NONE
            self._consider(tenant)
        for candidate in range(self.count):
            self.rows[candidate].tier = self.tier_count - 1 - self._position(self.rows[candidate].rank)

    def tiers(self):
        """(protection, priority) for each entry of a cost vector, most protected first."""
        cdef int position
        return [
            (self.ranks[position] // PRIORITIES, self.ranks[position] % PRIORITIES - PRIORITIES // 2)
            for position in reversed(range(self.tier_count))
        ]

    def all_tenants(self):
        cdef int candidate
        return [self.rows[candidate].tenant for candidate in range(self.count)]

    def describe(self, int tenant):
        """(queue, protection, whether it forbids borrowing, tier, cost), or None if it is no candidate."""
        if self.of_tenant[tenant] == NONE:
            return None
        cdef Candidate* row = &self.rows[self.of_tenant[tenant]]
        return row.queue, row.protection, bool(row.forbids_borrowing), row.tier, row.cost

    cdef int _standing(self, int queue, int roomy) noexcept:
        """The protection of a queue's workloads. `roomy` is the lowest account that the request fits in."""
        cdef Ledger ledger = self.tenants.ledger
        cdef int account = queue
        if queue == self.claim.queue:
            return OWN_QUEUE
        if not ledger.borrows(queue, self.claim.contested):
            return NONE
        while not ledger.is_under(self.claim.queue, account):
            if ledger.parents[account] == NONE or not ledger.borrows(account, self.claim.chained):
                return NONE
            account = ledger.parents[account]
        if self.claim.fair or (roomy != account and ledger.is_under(roomy, account)):
            return RECLAIMABLE
        return OTHER_QUEUE

    cdef bint _is_shielded(self, Tenant* tenant) noexcept:
        if not tenant.preemptible or tenant.lifts or tenant.claims or tenant.queue == NONE:
            return True
        return not tenant.evicting and (
            max(0, self.claim.now - tenant.started_at) < self.claim.min_run
            or self.claim.now - tenant.saved_at > self.claim.max_unsaved
        )

    cdef int _consider(self, int number) except -1:
        cdef Tenant* tenant = &self.tenants.rows[number]
        cdef Claim claim = self.claim
        cdef int entry, position, later, protection
        cdef bint forbids_borrowing = False
        cdef int64_t rank
        cdef int128 cost = 0
        if self._is_shielded(tenant) or self.standing[tenant.queue] == NONE:
            return 0
        protection = self.standing[tenant.queue]
        if protection == OWN_QUEUE:
            if tenant.priority >= claim.own_below and (
                tenant.priority != claim.priority or tenant.queued_at <= claim.newer_than
            ):
                return 0
        else:
            forbids_borrowing = protection == OTHER_QUEUE and tenant.priority >= claim.borrow_below
            if tenant.priority >= claim.reclaim_below:
                return 0
            if forbids_borrowing and not claim.takes_without_borrowing:
                return 0
            for entry in range(claim.contested.length):
                if amount_in(charge_of(self.tenants, number), claim.contested.columns[entry]):
                    break
            else:
                return 0
        if not tenant.evicting:
            cost = <int128> tenant.size * (max(0, claim.now - tenant.saved_at) + claim.restart)
            cost += claim.victim_charge
        # Those that cost nothing count 1 in a tier below all others, so that none is taken without need.
        rank = PRIORITIES // 2 + (protection * PRIORITIES + tenant.priority if cost else 0)
        # A capped cost keeps sums within 64 bits, and makes the search's result a lower bound.
        if cost > INT64_MAX // 2 // self.tenants.count:
            cost = INT64_MAX // 2 // self.tenants.count
        self.rows[self.count] = Candidate(
            rank=rank, cost=max(<int64_t> cost, 1), tie_break=tenant.tie_break, tier=0, tenant=number,
            queue=tenant.queue, protection=protection, forbids_borrowing=forbids_borrowing, state=OPEN,
        )
        self.of_tenant[number] = self.count
        self.count += 1
        self.any_forbids_borrowing |= forbids_borrowing
        position = self._position(rank)
        if position == self.tier_count or self.ranks[position] != rank:
            later = self.tier_count - position
            memmove(&self.ranks[position + 1], &self.ranks[position], later * sizeof(int64_t))
            self.ranks[position] = rank
            self.tier_count += 1
        return 0

    cdef int _position(self, int64_t rank) noexcept:
        cdef int middle, low = 0, high = self.tier_count
        while low < high:
            middle = (low + high) // 2
            if self.ranks[middle] < rank:
                low = middle + 1
            else:
                high = middle
        return low
