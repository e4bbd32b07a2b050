"""Works out how much usage each queue and cohort may lose to one preemptor.

An account must borrow in some column when its last victim goes, and under fair sharing it must keep its
share. Each such rule is restated here as a limit in a single column. The limit is exact if that column is the
one in which the account can lose most, and is otherwise too generous.

Accounts that can lose all their candidates are left out.
"""

cimport cython
from libc.stdlib cimport qsort

from slicewright.kernels._base cimport INT64_MAX, NONE, grown, int_array, saturated, struct_array
from slicewright.kernels._candidates cimport OWN_QUEUE
from slicewright.kernels._holders cimport charge_of
from slicewright.kernels._quota_ledger cimport balance_of
from slicewright.kernels._victim_set cimport ShareLimit

import numpy as np

cdef enum:
    USAGE_STEPS = 4
    # The entries of a row of `prices`.
    PRICE = 0
    WORTH = 1

cdef double ROUNDING = 1 + 1e-9  # Keeps a sum of doubles from falling below the true one.


cdef int by_worth_for_price(const void* left, const void* right) noexcept nogil:
    cdef const double* one = <const double*> left
    cdef const double* other = <const double*> right
    cdef double gap = other[WORTH] * one[PRICE] - one[WORTH] * other[PRICE]
    return (gap > 0) - (gap < 0)


@cython.final
cdef class AccountLimits:
    """The groups that limit a list of candidates, each after its parent, and the lowest group of each."""

    def __init__(self, VictimSet victim_set, ChoiceLog choice_log):
        self.victim_set, self.choice_log = victim_set, choice_log
        self.groups, self.branches = struct_array(sizeof(Group), 8), struct_array(sizeof(Branch), 8)
        self.group_of, self.order, self.next_member = int_array(4), int_array(4), int_array(4)
        self.allowances, self.prices = struct_array(sizeof(Allowance), 8), np.zeros((1, 2))

    cdef int find(self, const int32_t* members, int count) except -1:
        """Replace the groups by those of these candidates, which must include the victims taken."""
        cdef VictimSet victim_set = self.victim_set
        cdef int position, member, account
        cdef Limit unlimited = Limit(INT64_MAX, INT64_MAX)
        cdef Branch* branch
        self.ledger = victim_set.ledger
        if victim_set.candidates.count > self.order.shape[0]:
            self.order = grown(self.order.base, victim_set.candidates.count)
            self.group_of = grown(self.group_of.base, self.order.shape[0])
            self.next_member = grown(self.next_member.base, self.order.shape[0])
            self.prices = grown(self.prices.base, self.order.shape[0])
        if self.ledger.accounts >= self.branches.shape[0]:
            self.branches = grown(self.branches.base, self.ledger.accounts + 1)
            self.groups = grown(self.groups.base, self.branches.shape[0])
        self.stamp, self.allowance_count = self.stamp + 1, 0
        self.groups[UNLIMITED_GROUP], self.count = Group(NONE, NONE, 0, unlimited, unlimited), 1
        # The row after the accounts stands for all those that hold the preemptor.
        self.branches[self.ledger.accounts] = Branch(self.stamp, NONE, NONE, NONE, 0, 0)
        for position in range(count):
            member = members[position]
            self.group_of[member] = UNLIMITED_GROUP
            if victim_set.candidates.rows[member].protection != OWN_QUEUE:
                branch = self._branch(victim_set.candidates.rows[member].queue)
                self.next_member[member], branch.first_member = branch.first_member, member
        self._put_in_order(self.ledger.accounts, 0)
        for position in range(victim_set.count):
            victim_set.book(victim_set.taken[position], 1)
        try:
            account = self.branches[self.ledger.accounts].first_child
            while account != NONE:
                self._visit(account, UNLIMITED_GROUP, True)
                account = self.branches[account].next_sibling
        finally:
            for position in range(victim_set.count):
                victim_set.book(victim_set.taken[position], -1)
        return 0

    cdef Branch* _branch(self, int account) noexcept:
        cdef Branch* parent
        if self.branches[account].stamp != self.stamp:
            if self.ledger.is_under(self.victim_set.candidates.rights.queue, self.ledger.parents[account]):
                parent = &self.branches[self.ledger.accounts]
            else:
                parent = self._branch(self.ledger.parents[account])
            self.branches[account] = Branch(self.stamp, NONE, parent.first_child, NONE, 0, 0)
            parent.first_child = account
        return &self.branches[account]

    cdef int _put_in_order(self, int account, int first) noexcept:
        cdef Branch* branch = &self.branches[account]
        cdef int member = branch.first_member, child = branch.first_child
        branch.first = branch.end = first
        while member != NONE:
            self.order[branch.end], member = member, self.next_member[member]
            branch.end += 1
        while child != NONE:
            branch.end, child = self._put_in_order(child, branch.end), self.branches[child].next_sibling
        return branch.end

    cdef int _visit(self, int account, int parent, bint is_top) except -1:
        cdef Branch* branch = &self.branches[account]
        cdef Limit unlimited = Limit(INT64_MAX, INT64_MAX)
        cdef Group group = Group(parent, self.groups[parent].column, 0, unlimited, unlimited)
        cdef ShareLimit share = self.victim_set.share_limits.get(account) if is_top else None
        cdef int member = branch.first_member, child = branch.first_child
        cdef bint limits = False
        if share is not None:
            self._allow_share(account, share.after_last, False)
            self._allow_share(account, share.before_last, True)
            limits = self._restate(account, &group, &group.share)
        self._allow_borrowing(account)
        limits |= self._restate(account, &group, &group.borrowing)
        if parent != UNLIMITED_GROUP:
            group.passed_up = INT64_MAX
            if self._lent(account, group.column) < self._total(account, group.column, False):
                group.passed_up, limits = saturated(self._lent(account, group.column)), True
        if limits:
            self.groups[self.count], parent = group, self.count
            self.count += 1
        while member != NONE:
            self.group_of[member], member = parent, self.next_member[member]
        while child != NONE:
            self._visit(child, parent, False)
            child = self.branches[child].next_sibling
        return 0

    cdef int _allow(self, int column, int128 most, bint besides_last) except -1:
        if most >= 0:
            if self.allowance_count == self.allowances.shape[0]:
                self.allowances = grown(self.allowances.base, self.allowance_count + 1)
            self.allowances[self.allowance_count] = Allowance(column, saturated(most), besides_last)
            self.allowance_count += 1
        return 0

    cdef int _allow_borrowing(self, int account) except -1:
        cdef QuotaCharge among = self.victim_set.candidates.rights.must_borrow
        cdef int entry
        for entry in range(among.length):
            self._allow(
                among.columns[entry], -self.ledger.headroom(account, account, among.columns[entry]) - 1, True
            )
        return 0

    cdef int _allow_share(self, int account, QuotaCharge amounts, bint besides_last) except -1:
        """Allow the losses that leave the account borrowing one of these amounts of a resource.

        Only the flavor in which its candidates use most is counted.
        """
        cdef int entry, position, resource, column
        cdef int128 spare, usage, most_used
        for entry in range(amounts.length):
            resource, column, most_used = amounts.columns[entry], NONE, -1
            for position in range(
                self.victim_set.fair_shares.first_column[resource],
                self.victim_set.fair_shares.first_column[resource + 1],
            ):
                usage = self._total(account, self.victim_set.fair_shares.columns[position], False)
                if usage > most_used:
                    column, most_used = self.victim_set.fair_shares.columns[position], usage
            spare = self.victim_set.fair_shares.borrowed(account, resource) - amounts.amounts[entry]
            if spare >= max(<int128> 0, -self.ledger.headroom(account, account, column)):
                spare = INT64_MAX  # The other flavors alone keep its share.
            self._allow(column, spare, besides_last)
        return 0

    cdef bint _restate(self, int account, Group* group, Limit* limit) except -1:
        """Turn the allowances into a limit in the group's column, and return False if there is no need.

        A group without a column gets the one in which it may lose the largest part.
        """
        cdef Branch* branch = &self.branches[account]
        cdef int position, loosest = NONE, count = self.allowance_count
        cdef int64_t most
        cdef int128 total
        cdef double part, largest_part = -1
        cdef Allowance allowance
        self.allowance_count = 0
        self.choice_log.spend((count + 1) * (branch.end - branch.first + 10) * USAGE_STEPS)
        for position in range(count):
            allowance = self.allowances[position]
            total = self._total(account, allowance.column, allowance.besides_last)
            if total <= allowance.most or allowance.most == INT64_MAX:
                return False
            part = <double> allowance.most / <double> self._total(account, allowance.column, False)
            if part > largest_part:
                loosest, largest_part = allowance.column, part
        if loosest == NONE:
            position = self.victim_set.candidates.rows[self.order[branch.first]].holder
            loosest = charge_of(self.victim_set.candidates.holders, position).columns[0]
        if group.column == NONE:
            group.column = loosest
        limit[0] = Limit(0, NONE)
        for position in range(count):
            allowance = self.allowances[position]
            most = self._convert(account, allowance, group.column)
            if allowance.besides_last:
                limit.rest = max(limit.rest, most)
            else:
                limit.usage = max(limit.usage, most)
        return True

    cdef int128 _total(self, int account, int column, bint besides_largest) noexcept:
        cdef int position
        cdef int128 usage, total = 0, largest = 0
        for position in range(self.branches[account].first, self.branches[account].end):
            usage = self.victim_set.usage(self.order[position], column)
            total, largest = total + usage, max(largest, usage)
        return total - largest if besides_largest else total

    cdef int128 _lent(self, int account, int column) noexcept:
        """Return the part of the account's usage that its parent sees."""
        return max(
            <int128> 0,
            balance_of(self.ledger, account, column).usage - balance_of(self.ledger, account, column).kept,
        )

    cdef int64_t _convert(self, int account, Allowance allowance, int column) noexcept:
        """Return the most usage in `column` that victims within the allowance can have.

        This is a knapsack that may take a part of an item. Each is priced in the allowance's column.
        """
        cdef int position, count = 0, first = self.branches[account].first
        cdef double price, worth = 0, left = allowance.most * ROUNDING
        if allowance.column == column:
            return allowance.most
        for position in range(first, self.branches[account].end):
            self.prices[position, PRICE] = self.victim_set.usage(self.order[position], allowance.column)
            self.prices[position, WORTH] = self.victim_set.usage(self.order[position], column)
        self._discount(account, allowance.column)
        for position in range(first, self.branches[account].end):
            if self.prices[position, PRICE]:
                self.prices[first + count, PRICE] = self.prices[position, PRICE]
                self.prices[first + count, WORTH] = self.prices[position, WORTH]
                count += 1
            else:
                worth += self.prices[position, WORTH]
        qsort(&self.prices[first, 0], count, 2 * sizeof(double), by_worth_for_price)
        for position in range(first, first + count):
            price = min(left, self.prices[position, PRICE])
            worth += self.prices[position, WORTH] * price / self.prices[position, PRICE]
            left -= price
        return <int64_t> (worth * ROUNDING) if worth < INT64_MAX // 2 else INT64_MAX

    cdef void _discount(self, int account, int column) noexcept:
        """Lower the prices under each child in proportion, until they add up to no more than it passes up."""
        cdef int position, child = self.branches[account].first_child
        cdef double total, lent
        while child != NONE:
            self._discount(child, column)
            total, lent = 0, <double> self._lent(child, column)
            for position in range(self.branches[child].first, self.branches[child].end):
                total += self.prices[position, PRICE]
            if total > lent:
                for position in range(self.branches[child].first, self.branches[child].end):
                    self.prices[position, PRICE] *= lent / total
            child = self.branches[child].next_sibling
