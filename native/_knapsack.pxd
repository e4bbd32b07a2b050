from libc.stdint cimport int32_t, int64_t

from slicewright.kernels._base cimport compare
from slicewright.kernels._cost_curve cimport ChoiceLog, CostCurve, cost_at
from slicewright.kernels._victim_set cimport Shortfall, VictimSet

cdef struct Item:
    # All but the last field are the sort key.
    int64_t queue
    int64_t budget
    int64_t gain
    int64_t rank
    int64_t cost
    int64_t tie_break
    int64_t candidate


cdef class Knapsack:
    cdef VictimSet victim_set
    cdef ChoiceLog choice_log
    cdef CostCurve of_queue
    cdef Item[::1] items
    cdef int count
    cdef int64_t[::1] cost

    cdef int clear(self) except -1
    cdef int put(self, int candidate, int64_t gain, int64_t cost) noexcept
    cdef int pack(self, CostCurve curve) except -1
    cdef int _add_run(
        self, CostCurve curve, int first, int end, int64_t besides_largest, int64_t in_all, int64_t at_most
    ) except -1
    cdef int _add(self, CostCurve curve, Item* item, int64_t highest) except -1
    cdef void _gain_limits(self, int first, int end, int64_t* besides_largest, int64_t* in_all) noexcept
    cdef int64_t _budget_limit(self, int first, int end) noexcept
    cdef int cover(self, Shortfall shortfall, CostCurve curve) except -1


cdef inline bint may_improve(CostCurve curve, int amount, const int64_t* cost) noexcept:
    """Return whether a choice that costs at least `cost` could lower the curve's entry for `amount`."""
    return curve.reach < amount or compare(cost, cost_at(curve, amount), curve.width) < 0
