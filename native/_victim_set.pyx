"""The victims taken so far, and what Kueue's rules say about them and about taking more.

Taking a victim takes its usage out of the shared ledger, so every search ends by giving all back.
"""

cimport cython

from slicewright.kernels._base cimport INT64_MAX, NONE, grown, integers, records, saturated
from slicewright.kernels._candidates cimport OPEN, OWN_QUEUE, TAKEN, Candidate
from slicewright.kernels._quota_ledger cimport QuotaCharge, amount_in, balance_of
from slicewright.kernels._holders cimport charge_of


cdef inline void add_to(Loan* loan, int128 usage) noexcept:
    loan.rest = saturated(loan.rest + min(usage, <int128> loan.largest))
    loan.largest = max(loan.largest, saturated(usage))


cdef inline bint is_kept(Loan* loan) noexcept:
    return loan.rest < loan.slack or loan.slack == INT64_MAX


@cython.final
cdef class VictimSet:
    def __init__(self, Candidates candidates):
        self.candidates = candidates
        self.taken, self.stuck, self.first_loan = integers(4), integers(4), integers(4)
        self.cost, self.ceilings = integers(8), integers(8)
        self.loans = records(sizeof(Loan), 8)

    def allow(self, list holders, fair_share_check):
        """Whether these candidates may go together and leave enough quota. `Search.run` has the referee."""
        cdef int holder, candidate
        self.open(False, {}, {})
        for holder in holders:
            candidate = self.candidates.of_holder[holder]
            self.within_nominal |= self.candidates.rows[candidate].forbids_borrowing
            self.take(candidate)
        try:
            return not (self.find_stuck() or self.find_shortfalls() or (fair_share_check and fair_share_check(holders)))
        finally:
            self.give_back_to(0)

    cdef int open(self, bint within_nominal, dict floors, dict ceilings) except -1:
        """Start with nothing taken. `Search.run` explains the arguments."""
        cdef QuotaCharge chained = self.candidates.rights.chained, request = self.candidates.rights.request
        cdef int queue, entry, column, loans = 0
        cdef int128 slack
        self.ledger, self.within_nominal = self.candidates.holders.ledger, within_nominal
        self.count, self.width = 0, max(1, self.candidates.tier_count)
        if self.candidates.count >= self.taken.shape[0]:
            self.taken = grown(self.taken.base, self.candidates.count + 1)
            self.stuck = grown(self.stuck.base, self.taken.shape[0])
            self.cost = grown(self.cost.base, self.taken.shape[0])
        if request.length > self.ceilings.shape[0]:
            self.ceilings = grown(self.ceilings.base, request.length)
        for entry in range(request.length):
            self.ceilings[entry] = ceilings.get(request.columns[entry], NONE) if ceilings else NONE
        if self.ledger.accounts >= self.first_loan.shape[0]:
            self.first_loan = grown(self.first_loan.base, self.ledger.accounts + 1)
        for queue in range(self.ledger.accounts):
            self.first_loan[queue] = loans
            for entry in range(chained.length if self.candidates.standing[queue] != NONE else 0):
                column = chained.columns[entry]
                slack = -self.ledger.headroom(queue, queue, column)
                if floors and slack > 0:
                    slack -= <int128> floors.get((queue, column), 0)
                if slack > 0:
                    if loans == self.loans.shape[0]:
                        self.loans = grown(self.loans.base, loans + 1)
                    self.loans[loans] = Loan(column, saturated(slack), 0, 0)
                    loans += 1
        self.first_loan[self.ledger.accounts] = loans
        return 0

    cdef void take(self, int candidate) noexcept:
        cdef Candidate* row = &self.candidates.rows[candidate]
        row.state = TAKEN
        self.cost[row.tier] += row.cost
        self.taken[self.count] = candidate
        self.count += 1
        self._book(candidate, -1)

    cdef void give_back_to(self, int count) noexcept:
        cdef Candidate* row
        while self.count > count:
            self.count -= 1
            row = &self.candidates.rows[self.taken[self.count]]
            row.state = OPEN
            self.cost[row.tier] -= row.cost
            self._book(self.taken[self.count], 1)

    cdef void _book(self, int candidate, int sign) noexcept:
        cdef Candidate* row = &self.candidates.rows[candidate]
        self.ledger.book(row.queue, charge_of(self.candidates.holders, row.holder), sign)

    cdef int128 usage(self, int candidate, int column) noexcept:
        return amount_in(charge_of(self.candidates.holders, self.candidates.rows[candidate].holder), column)

    cdef void tighten(self, const int64_t* to_beat) noexcept:
        """Bring `may_take` up to date with what is taken, which must cost less than `to_beat`, if given."""
        cdef int loan, position, queue, tier = 0
        for loan in range(self.first_loan[self.ledger.accounts]):
            self.loans[loan].largest = self.loans[loan].rest = 0
        for position in range(self.count):
            queue = self.candidates.rows[self.taken[position]].queue
            for loan in range(self.first_loan[queue], self.first_loan[queue + 1]):
                add_to(&self.loans[loan], self.usage(self.taken[position], self.loans[loan].column))
        self.dearest_tier, self.dearest_cost = 0, INT64_MAX
        if to_beat:
            while to_beat[tier] == self.cost[tier]:
                tier += 1
            self.dearest_tier, self.dearest_cost = tier, to_beat[tier] - self.cost[tier]

    cdef bint may_take(self, int candidate) noexcept:
        """False only if no better answer adds this candidate to what is taken."""
        cdef Candidate* row = &self.candidates.rows[candidate]
        cdef int position
        cdef Loan loan
        if row.state != OPEN or row.tier < self.dearest_tier:
            return False
        if row.tier == self.dearest_tier and row.cost > self.dearest_cost:
            return False
        if row.protection == OWN_QUEUE:
            return True
        for position in range(self.first_loan[row.queue], self.first_loan[row.queue + 1]):
            loan = self.loans[position]
            if loan.largest:
                add_to(&loan, self.usage(candidate, loan.column))
            if is_kept(&loan):
                return True
        return False

    cdef bint may_take_together(self, const int32_t* members, int count) noexcept:
        """The same for the open ones among several candidates, as far as each queue's borrowing tells."""
        cdef int member, other, position
        cdef Candidate* row
        cdef Loan loan
        for member in range(count - 1):
            row = &self.candidates.rows[members[member]]
            if row.protection == OWN_QUEUE or row.state != OPEN:
                continue
            for position in range(self.first_loan[row.queue], self.first_loan[row.queue + 1]):
                loan = self.loans[position]
                for other in range(member, count):
                    if self.candidates.rows[members[other]].queue == row.queue:
                        if self.candidates.rows[members[other]].state == OPEN:
                            add_to(&loan, self.usage(members[other], loan.column))
                if is_kept(&loan):
                    break
            else:
                return False
        return True

    cdef int find_stuck(self) noexcept:
        """List in `stuck` the victims that no order can take while their whole path borrows; count them.

        The order is built backwards: whoever could have gone last is put back, until nobody can be.
        """
        cdef int position, others = 0, stuck, before = NONE
        for position in range(self.count):
            if self.candidates.rows[self.taken[position]].protection != OWN_QUEUE:
                self.stuck[others] = self.taken[position]
                others += 1
        stuck = others
        while stuck != before:
            before = stuck
            for position in range(stuck - 1, -1, -1):
                self._book(self.stuck[position], 1)
                if self._path_borrows(self.stuck[position]):
                    stuck -= 1
                    self.stuck[position], self.stuck[stuck] = self.stuck[stuck], self.stuck[position]
                else:
                    self._book(self.stuck[position], -1)
        for position in range(stuck, others):
            self._book(self.stuck[position], -1)
        return stuck

    cdef bint _path_borrows(self, int candidate) noexcept:
        cdef int account = self.candidates.rows[candidate].queue
        while not self.ledger.is_under(self.candidates.rights.queue, account):
            if not self.ledger.borrows(account, self.candidates.rights.chained):
                return False
            account = self.ledger.parents[account]
        return True

    cdef int find_shortfalls(self) noexcept:
        """List some of the limits that the request still exceeds, and count them."""
        cdef int entry, found = 0, account = self.candidates.rights.queue
        while account != NONE:
            for entry in range(self.candidates.rights.request.length):
                if found < MAX_SHORTFALLS and self.deficit(Shortfall(account, entry)) > 0:
                    self.shortfalls[found] = Shortfall(account, entry)
                    found += 1
            account = self.ledger.parents[account]
        return found

    cdef int128 deficit(self, Shortfall shortfall) noexcept:
        cdef QuotaCharge request = self.candidates.rights.request
        cdef int queue = self.candidates.rights.queue, column = request.columns[shortfall.entry]
        cdef int128 limit = balance_of(self.ledger, shortfall.account, column).borrowing_limit
        cdef int64_t ceiling = 0 if self.within_nominal else self.ceilings[shortfall.entry]
        if self.ledger.parents[shortfall.account] == NONE:
            limit = 0
        elif shortfall.account == queue and ceiling != NONE and (limit == NONE or ceiling < limit):
            limit = ceiling
        if limit == NONE:
            return 0
        limit += self.ledger.headroom(queue, shortfall.account, column)
        return request.amounts[shortfall.entry] - limit
