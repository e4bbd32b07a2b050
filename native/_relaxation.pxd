from libc.stdint cimport int32_t, int64_t

from slicewright.kernels._base cimport int128
from slicewright.kernels._cost_curve cimport CostCurve, ChoiceLog
from slicewright.kernels._knapsack cimport Knapsack
from slicewright.kernels._victim_set cimport VictimSet
from slicewright.kernels._sites cimport Site, Sites

# How a candidate figures in the domain at hand. The stamps save clearing the table.
cdef struct Use:
    int64_t domain_stamp
    int64_t group_stamp
    int64_t items
    int64_t position

cdef struct Guest:
    # The first three fields are its candidate's sort key.
    int64_t rank
    int64_t cost
    int64_t tie_break
    int64_t candidate
    int64_t allocation


cdef class Relaxation:
    cdef Sites sites
    cdef VictimSet victim_set
    cdef Knapsack knapsack
    cdef ChoiceLog choice_log
    cdef list curves
    cdef CostCurve of_host
    cdef Use[::1] uses
    cdef Guest[::1] guests
    cdef int64_t[::1] cost
    cdef int64_t domain_stamp, group_stamp, most_items

    cdef CostCurve solve(self, int domain)
    cdef bint is_split(self, int candidate) noexcept
    cdef int64_t _share(self, int candidate) noexcept
    cdef Use* _use(self, int candidate) noexcept
    cdef int _count_uses(self, int first, int end) except -1
    cdef int _open_members(self, Site* site) noexcept
    cdef int _only_member(self, Site* site) noexcept
    cdef int _list_guests(self, int host) except -1
    cdef int64_t _free_units(self, int first, int end) noexcept
    cdef int _price(self, int first, int end, int rounding) except -1
    cdef int _fill(self, CostCurve curve, int first, int end) except -1
    cdef int _add_joint(self, CostCurve curve, int position) except -1
    cdef int _add_flexible(self, CostCurve curve, int host) except -1
    cdef int _try_guests(self, int left, int128* have, int128* at_most, int base, int trace) except -1
