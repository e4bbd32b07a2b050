"""The knapsack problem of the victim search: the cheapest items whose gains add up to at least a target.

Each item is a candidate, with a gain that does not depend on which others are taken. The items are added to a
cost curve in runs that share a queue and a disruption budget. A run's gain is capped, because its queue may
lose victims only while it borrows, and its budget only so many pods. The cap can be too generous but never
too strict, so the result is a lower bound.
"""

cimport cython
from libc.stdlib cimport qsort

from slicewright.kernels._base cimport INT64_MAX, NONE, compare, grown, int128, int_array, struct_array
from slicewright.kernels._candidates cimport OWN_QUEUE, Candidate
from slicewright.kernels._cost_curve cimport EMPTY, UNLIMITED
from slicewright.kernels._victim_set cimport Borrowing

cdef enum:
    # A larger deficit is counted in coarser units, rounded so that the result stays a lower bound.
    MAX_QUOTA_UNITS = 1024
    LOOK_STEPS = 2
    SORT_STEPS = 40


cdef int by_queue_and_gain(const void* left, const void* right) noexcept nogil:
    return compare(left, right, 6)


cdef int128 gcd(int128 left, int128 right) noexcept:
    while right:
        left, right = right, left % right
    return left


@cython.final
cdef class Knapsack:
    """A list of candidates with their gains and costs, which `pack` turns into a cost curve."""

    def __init__(self, VictimSet victim_set, ChoiceLog choice_log):
        self.victim_set, self.choice_log, self.of_queue = victim_set, choice_log, CostCurve(choice_log)
        self.items, self.cost = struct_array(sizeof(Item), 8), int_array(8)

    cdef int clear(self) except -1:
        self.count = 0
        if self.victim_set.candidates.count >= self.items.shape[0]:
            self.items = grown(self.items.base, self.victim_set.candidates.count + 1)
            self.cost = grown(self.cost.base, self.items.shape[0])
        return 0

    cdef int put(self, int candidate, int64_t gain, int64_t cost) noexcept:
        """Append an item, and return its position."""
        cdef Candidate* row = &self.victim_set.candidates.rows[candidate]
        cdef int queue = NONE if row.protection == OWN_QUEUE else row.queue
        self.items[self.count] = Item(queue, row.budget, gain, row.rank, cost, row.tie_break, candidate)
        self.count += 1
        return self.count - 1

    cdef int pack(self, CostCurve curve) except -1:
        """Add the items to the curve."""
        cdef int item, first = 0, end, cheapest = 0
        cdef int64_t besides_largest, in_all, at_most
        if curve.limit == 1 and self.count:
            for item in range(self.count):
                if compare(&self.items[item].rank, &self.items[cheapest].rank, 3) < 0:
                    cheapest = item
            return self._add(curve, &self.items[cheapest], UNLIMITED)
        self.choice_log.spend(self.count * SORT_STEPS)
        qsort(&self.items[0], self.count, sizeof(Item), by_queue_and_gain)
        while first < self.count:
            end = first + 1
            while end < self.count and compare(&self.items[end], &self.items[first], 2) == 0:
                end += 1
            self._gain_limits(first, end, &besides_largest, &in_all)
            at_most = self._budget_limit(first, end)
            if min(max(besides_largest + 1, in_all), at_most) >= curve.limit:
                self._add_run(curve, first, end, UNLIMITED, UNLIMITED, UNLIMITED)
            else:
                self.of_queue.reset(curve.limit, curve.width)
                self._add_run(self.of_queue, first, end, besides_largest, in_all, at_most)
                curve.merge(self.of_queue)
            first = end
        return 0

    cdef int _add_run(
        self, CostCurve curve, int first, int end, int64_t besides_largest, int64_t in_all, int64_t at_most
    ) except -1:
        """Add one run of items to the curve, within the limits of `_gain_limits` and `_budget_limit`.

        The items are sorted by gain, so each is the largest so far. Among items of equal gain, only the
        cheapest few can matter.
        """
        cdef int position
        cdef int64_t highest, gained = 0
        cdef Item* item
        for position in range(first, end):
            item = &self.items[position]
            if position == first or item.gain != (item - 1).gain:
                gained = 0
            highest = min(at_most, max(in_all, besides_largest + item.gain if besides_largest >= 0 else 0))
            if gained < min(curve.limit, highest):
                self._add(curve, item, highest)
                gained += item.gain
        return 0

    cdef int _add(self, CostCurve curve, Item* item, int64_t highest) except -1:
        cdef int tier = self.victim_set.candidates.rows[item.candidate].tier
        self.cost[tier] = item.cost
        try:
            if may_improve(curve, curve.limit, &self.cost[0]):
                curve.add(
                    item.gain, &self.cost[0], self.choice_log.link(item.candidate, EMPTY, EMPTY), highest
                )
        finally:
            self.cost[tier] = 0
        return 0

    cdef void _gain_limits(self, int first, int end, int64_t* besides_largest, int64_t* in_all) noexcept:
        """Compute the most that one queue's items can gain, both apart from their largest and in all.

        `besides_largest` applies if the queue's largest victim is among these items. `in_all` applies if that
        victim is taken already.
        """
        cdef int position, item, queue = self.items[first].queue
        cdef int128 usage, best_usage, best_gain, left
        cdef Borrowing* borrowing
        besides_largest[0] = in_all[0] = UNLIMITED if queue == NONE else NONE
        if queue == NONE:
            return
        for position in range(
            self.victim_set.first_borrowing[queue], self.victim_set.first_borrowing[queue + 1]
        ):
            borrowing = &self.victim_set.borrowings[position]
            best_usage, best_gain = 1, 0
            for item in range(first, end):
                usage = min(
                    self.victim_set.usage(self.items[item].candidate, borrowing.column), <int128> INT64_MAX
                )
                if self.items[item].gain * best_usage > best_gain * usage:
                    best_usage, best_gain = usage, self.items[item].gain
            left = <int128> borrowing.slack - borrowing.rest - 1
            if left < 0:
                continue
            if not best_usage or borrowing.slack == INT64_MAX:
                in_all[0] = UNLIMITED
                return
            in_all[0] = max(in_all[0], <int64_t> min(left * best_gain // best_usage, <int128> UNLIMITED))
            left -= borrowing.largest
            if left >= 0:
                besides_largest[0] = max(
                    besides_largest[0], <int64_t> min(left * best_gain // best_usage, <int128> UNLIMITED)
                )

    cdef int64_t _budget_limit(self, int first, int end) noexcept:
        """Return the most that a run can gain: what is left of its budget, spent at the best item's rate."""
        cdef int item, budget = self.items[first].budget
        cdef int64_t left, pods, most = 0
        if budget == NONE:
            return UNLIMITED
        left = self.victim_set.candidates.budgets_left[budget]
        for item in range(first, end):
            pods = self.victim_set.disruptions(self.items[item].candidate)
            most = max(most, left * self.items[item].gain // pods)
        return min(most, <int64_t> UNLIMITED)

    cdef int cover(self, Shortfall shortfall, CostCurve curve) except -1:
        """Fill the curve so that its last entry is a lower bound on the cost of making up a shortfall."""
        cdef VictimSet victim_set = self.victim_set
        cdef int item, candidate, queue
        cdef int column = victim_set.candidates.rights.request.columns[shortfall.entry]
        cdef int128 usage, unit = 0, deficit = victim_set.deficit(shortfall)
        self.clear()
        self.choice_log.spend(victim_set.candidates.count * LOOK_STEPS)
        for candidate in range(victim_set.candidates.count):
            if victim_set.may_take(candidate):
                usage = victim_set.usage(candidate, column)
                queue = victim_set.candidates.rows[candidate].queue
                if usage and victim_set.ledger.is_under(queue, shortfall.account):
                    unit = gcd(usage, unit)
                    self.put(candidate, 0, victim_set.candidates.rows[candidate].cost)
        if deficit > unit * MAX_QUOTA_UNITS:
            unit = (deficit - 1) // MAX_QUOTA_UNITS + 1
        curve.reset((deficit - 1) // unit + 1, victim_set.width)
        for item in range(self.count):
            usage = min(victim_set.usage(self.items[item].candidate, column), deficit)
            self.items[item].gain = (usage - 1) // unit + 1
        return self.pack(curve)
