"""Tracks the victims that a search has taken, and checks them against the rules on whole sets.

There are three rules. A victim in another queue may be evicted only while that queue and its cohorts borrow,
up to the cohort that it shares with the preemptor. Under fair sharing the highest of them must also keep its
share. The preemptor's request must fit once all have gone. And no disruption budget may lose more pods than
it allows.

Taking a victim removes its usage from the shared ledger, so every search ends by putting all of them back.
"""

cimport cython

from slicewright.kernels._base cimport INT64_MAX, NONE, grown, int_array, saturated, struct_array
from slicewright.kernels._candidates cimport OWN_QUEUE, TAKEN, UNDECIDED, Candidate
from slicewright.kernels._holders cimport charge_of, disruptions_of
from slicewright.kernels._quota_ledger cimport amount_in, balance_of


cdef inline void add_to(Borrowing* borrowing, int128 usage) noexcept:
    borrowing.rest = saturated(borrowing.rest + min(usage, <int128> borrowing.largest))
    borrowing.largest = max(borrowing.largest, saturated(usage))


cdef inline bint still_borrows(Borrowing* borrowing) noexcept:
    return borrowing.rest < borrowing.slack or borrowing.slack == INT64_MAX


@cython.final
cdef class ShareLimit:
    """What an account must still borrow of some resource, just after or just before its last victim."""

    def __init__(self, QuotaCharge after_last, QuotaCharge before_last):
        self.after_last, self.before_last = after_last, before_last


@cython.final
cdef class VictimSet:
    """A stack of the victims taken so far, with their total cost."""

    def __init__(self, Candidates candidates):
        self.candidates = candidates
        self.taken, self.violators, self.first_borrowing = int_array(4), int_array(4), int_array(4)
        self.cost, self.share_limits = int_array(8), {}
        self.borrowings = struct_array(sizeof(Borrowing), 8)

    def limit_shares(self, FairShares fair_shares, dict share_limits):
        """Set the ShareLimit of each account that has one. Only siblings of the preemptor's can."""
        self.fair_shares, self.share_limits = fair_shares, share_limits

    def allow(self, list holders):
        """Return whether these holders may be evicted together, and whether that frees enough quota."""
        cdef int holder, candidate
        self.reset(False)
        try:
            for holder in holders:
                candidate = self.candidates.row_of(holder)
                if candidate == NONE:
                    return False
                self.within_nominal |= self.candidates.rows[candidate].forbids_borrowing
                self.take(candidate)
            return not (self.find_violators() or self.find_shortfalls())
        finally:
            self.undo_to(0)

    cdef int reset(self, bint within_nominal) except -1:
        """Start with nothing taken. `VictimSearch.run` explains the argument."""
        cdef QuotaCharge must_borrow = self.candidates.rights.must_borrow
        cdef int queue, entry, column, borrowings = 0
        cdef int128 slack
        self.ledger, self.within_nominal = self.candidates.holders.ledger, within_nominal
        self.count, self.width = 0, max(1, self.candidates.tier_count)
        if self.candidates.count >= self.taken.shape[0]:
            self.taken = grown(self.taken.base, self.candidates.count + 1)
            self.violators = grown(self.violators.base, self.taken.shape[0])
            self.cost = grown(self.cost.base, self.taken.shape[0])
        if self.ledger.accounts >= self.first_borrowing.shape[0]:
            self.first_borrowing = grown(self.first_borrowing.base, self.ledger.accounts + 1)
        for queue in range(self.ledger.accounts):
            self.first_borrowing[queue] = borrowings
            for entry in range(must_borrow.length if self.candidates.queue_protection[queue] != NONE else 0):
                column = must_borrow.columns[entry]
                slack = -self.ledger.headroom(queue, queue, column)
                if slack > 0 and self.share_limits:
                    slack -= self._floor(queue, column)
                if slack > 0:
                    if borrowings == self.borrowings.shape[0]:
                        self.borrowings = grown(self.borrowings.base, borrowings + 1)
                    self.borrowings[borrowings] = Borrowing(column, saturated(slack), 0, 0)
                    borrowings += 1
        self.first_borrowing[self.ledger.accounts] = borrowings
        return 0

    cdef int128 _floor(self, int queue, int column) noexcept:
        """Return what the queue must borrow beyond before its last victim, for this column to count."""
        cdef ShareLimit limit = self.share_limits.get(queue)
        if limit is None:
            return 0
        cdef int resource = self.fair_shares.resource_of[column]
        cdef int128 here = -self.ledger.headroom(queue, queue, column)
        cdef int128 least = amount_in(limit.after_last, resource) or amount_in(limit.before_last, resource)
        if not least:
            return here
        return max(<int128> 0, least - 1 - (self.fair_shares.borrowed(queue, resource) - here))

    cdef void take(self, int candidate) noexcept:
        cdef Candidate* row = &self.candidates.rows[candidate]
        row.state = TAKEN
        self.cost[row.tier] += row.cost
        self.taken[self.count] = candidate
        self.count += 1
        self.book(candidate, -1)
        self.book_disruptions(candidate, -1)

    cdef void undo_to(self, int count) noexcept:
        """Put back the most recently taken victims until `count` are left."""
        cdef Candidate* row
        while self.count > count:
            self.count -= 1
            row = &self.candidates.rows[self.taken[self.count]]
            row.state = UNDECIDED
            self.cost[row.tier] -= row.cost
            self.book(self.taken[self.count], 1)
            self.book_disruptions(self.taken[self.count], 1)

    cdef void book(self, int candidate, int sign) noexcept:
        cdef Candidate* row = &self.candidates.rows[candidate]
        self.ledger.book(row.queue, charge_of(self.candidates.holders, row.holder), sign)

    cdef void book_disruptions(self, int candidate, int sign) noexcept:
        """Take the candidate's pods from its disruption budgets if `sign` is -1, or put them back if 1."""
        cdef int entry
        cdef Candidate* row = &self.candidates.rows[candidate]
        if row.budget == NONE:
            return
        cdef QuotaCharge pods = disruptions_of(self.candidates.holders, row.holder)
        for entry in range(pods.length):
            self.candidates.budgets_left[pods.columns[entry]] += sign * <int64_t> pods.amounts[entry]

    cdef bint budgets_allow(self, int candidate, bint is_taken) noexcept:
        """Return whether the candidate's disruption budgets allow it to go with the victims taken."""
        cdef int entry
        cdef Candidate* row = &self.candidates.rows[candidate]
        if row.budget == NONE:
            return True
        cdef QuotaCharge pods = disruptions_of(self.candidates.holders, row.holder)
        for entry in range(pods.length):
            if self.candidates.budgets_left[pods.columns[entry]] < (0 if is_taken else pods.amounts[entry]):
                return False
        return True

    cdef int64_t disruptions(self, int candidate) noexcept:
        """Return the pods that the candidate takes from the budget that its row names."""
        cdef Candidate* row = &self.candidates.rows[candidate]
        return <int64_t> amount_in(disruptions_of(self.candidates.holders, row.holder), row.budget)

    cdef int128 usage(self, int candidate, int column) noexcept:
        return amount_in(charge_of(self.candidates.holders, self.candidates.rows[candidate].holder), column)

    cdef void update_limits(self, const int64_t* to_beat) noexcept:
        """Bring `may_take` up to date with the victims taken, which must cost less than any `to_beat`."""
        cdef int borrowing, position, queue, tier = 0
        for borrowing in range(self.first_borrowing[self.ledger.accounts]):
            self.borrowings[borrowing].largest = self.borrowings[borrowing].rest = 0
        for position in range(self.count):
            queue = self.candidates.rows[self.taken[position]].queue
            for borrowing in range(self.first_borrowing[queue], self.first_borrowing[queue + 1]):
                add_to(
                    &self.borrowings[borrowing],
                    self.usage(self.taken[position], self.borrowings[borrowing].column),
                )
        self.limit_tier, self.limit_cost = 0, INT64_MAX
        if to_beat:
            while to_beat[tier] == self.cost[tier]:
                tier += 1
            self.limit_tier, self.limit_cost = tier, to_beat[tier] - self.cost[tier]

    cdef bint may_take(self, int candidate) noexcept:
        """Return False if adding this candidate cannot lead to a better answer. True promises nothing."""
        cdef Candidate* row = &self.candidates.rows[candidate]
        cdef int position
        cdef Borrowing borrowing
        if row.state != UNDECIDED or row.tier < self.limit_tier:
            return False
        if row.tier == self.limit_tier and row.cost > self.limit_cost:
            return False
        if row.budget != NONE and not self.budgets_allow(candidate, False):
            return False
        if row.protection == OWN_QUEUE:
            return True
        for position in range(self.first_borrowing[row.queue], self.first_borrowing[row.queue + 1]):
            borrowing = self.borrowings[position]
            if borrowing.largest:
                add_to(&borrowing, self.usage(candidate, borrowing.column))
            if still_borrows(&borrowing):
                return True
        return False

    cdef bint may_take_together(self, const int32_t* members, int count) noexcept:
        """Return False if some queue or disruption budget cannot lose all its undecided `members`."""
        cdef int member, other, position
        cdef Candidate* row
        cdef Borrowing borrowing
        if self.candidates.has_budgets and not self._budgets_allow_together(members, count):
            return False
        for member in range(count - 1):
            row = &self.candidates.rows[members[member]]
            if row.protection == OWN_QUEUE or row.state != UNDECIDED:
                continue
            for position in range(self.first_borrowing[row.queue], self.first_borrowing[row.queue + 1]):
                borrowing = self.borrowings[position]
                for other in range(member, count):
                    if self.candidates.rows[members[other]].queue == row.queue:
                        if self.candidates.rows[members[other]].state == UNDECIDED:
                            add_to(&borrowing, self.usage(members[other], borrowing.column))
                if still_borrows(&borrowing):
                    break
            else:
                return False
        return True

    cdef bint _budgets_allow_together(self, const int32_t* members, int count) noexcept:
        cdef int member
        cdef bint allowed = True
        for member in range(count):
            if self.candidates.rows[members[member]].state == UNDECIDED:
                allowed = allowed and self.budgets_allow(members[member], False)
                self.book_disruptions(members[member], -1)
        for member in range(count):
            if self.candidates.rows[members[member]].state == UNDECIDED:
                self.book_disruptions(members[member], 1)
        return allowed

    cdef int find_violators(self) noexcept:
        """List in `violators` some victims that may not all go, and count them.

        They overdraw a disruption budget, or break the rules on borrowing in every order. The order is built
        backwards: any victim that could have gone last is put back, until none can be.
        """
        cdef int position, others = 0, violators = 0, before = NONE
        for position in range(self.count if self.candidates.has_budgets else 0):
            if not self.budgets_allow(self.taken[position], True):
                self.violators[violators] = self.taken[position]
                violators += 1
        if violators:
            return violators
        for position in range(self.count):
            if self.candidates.rows[self.taken[position]].protection != OWN_QUEUE:
                self.violators[others] = self.taken[position]
                others += 1
        violators = others
        while violators != before:
            before = violators
            for position in range(violators - 1, -1, -1):
                if self._could_go_last(self.violators[position]):
                    violators -= 1
                    self.violators[position], self.violators[violators] = (
                        self.violators[violators], self.violators[position]
                    )
        for position in range(violators, others):
            self.book(self.violators[position], -1)
        return violators

    cdef bint _could_go_last(self, int candidate) noexcept:
        """Return whether this victim could have gone after all the others, and if so put its usage back."""
        cdef int top = self.top_of(self.candidates.rows[candidate].queue) if self.share_limits else NONE
        cdef ShareLimit limit = None if top == NONE else self.share_limits.get(top)
        cdef bint is_fair = limit is None or self.fair_shares.reaches(top, limit.after_last)
        self.book(candidate, 1)
        if self.path_borrows(candidate) and (is_fair or self.fair_shares.reaches(top, limit.before_last)):
            return True
        self.book(candidate, -1)
        return False

    cdef int top_of(self, int queue) noexcept:
        """Return the highest account that holds this other queue but not the preemptor's."""
        while not self.ledger.is_under(self.candidates.rights.queue, self.ledger.parents[queue]):
            queue = self.ledger.parents[queue]
        return queue

    cdef bint path_borrows(self, int candidate) noexcept:
        """Return whether the candidate's queue and cohorts all borrow, below the preemptor's cohorts."""
        cdef int account = self.candidates.rows[candidate].queue
        while not self.ledger.is_under(self.candidates.rights.queue, account):
            if not self.ledger.borrows(account, self.candidates.rights.must_borrow):
                return False
            account = self.ledger.parents[account]
        return True

    cdef int find_shortfalls(self) noexcept:
        """List in `shortfalls` some of the limits that the request still exceeds, and count them."""
        cdef int entry, found = 0, account = self.candidates.rights.queue
        while account != NONE:
            for entry in range(self.candidates.rights.request.length):
                if found < MAX_SHORTFALLS and self.deficit(Shortfall(account, entry)) > 0:
                    self.shortfalls[found] = Shortfall(account, entry)
                    found += 1
            account = self.ledger.parents[account]
        return found

    cdef int128 deficit(self, Shortfall shortfall) noexcept:
        """Return by how much the request exceeds this limit. Zero or less means that it does not."""
        cdef QuotaCharge request = self.candidates.rights.request
        cdef int queue = self.candidates.rights.queue, column = request.columns[shortfall.entry]
        cdef int128 limit = balance_of(self.ledger, shortfall.account, column).borrowing_limit
        cdef bint is_root = self.ledger.parents[shortfall.account] == NONE
        if is_root or (self.within_nominal and shortfall.account == queue):
            limit = 0
        if limit == NONE:
            return 0
        limit += self.ledger.headroom(queue, shortfall.account, column)
        return request.amounts[shortfall.entry] - limit
