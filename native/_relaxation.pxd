from libc.stdint cimport int32_t, int64_t

from slicewright.kernels._base cimport int128
from slicewright.kernels._cost_curve cimport ChoiceLog, CostCurve
from slicewright.kernels._knapsack cimport Knapsack
from slicewright.kernels._sites cimport Site, Sites
from slicewright.kernels._victim_set cimport VictimSet

# How many items of the current domain a candidate occurs in, and its position in the knapsack. A row with an
# old stamp counts as empty, which saves clearing the table.
cdef struct Occurrence:
    int64_t domain_stamp
    int64_t group_stamp
    int64_t items
    int64_t position

# A candidate together with its allocation on one host.
cdef struct HostCandidate:
    # The first three fields are its candidate's sort key.
    int64_t rank
    int64_t cost
    int64_t tie_break
    int64_t candidate
    int64_t allocation

# A site that takes pods from a disruption budget. All three fields are the sort key.
cdef struct BudgetedSite:
    int64_t budget
    int64_t pods
    int64_t position


cdef class Relaxation:
    cdef Sites sites
    cdef VictimSet victim_set
    cdef Knapsack knapsack
    cdef ChoiceLog choice_log
    cdef list curves
    cdef CostCurve of_host
    cdef list by_pods_taken
    cdef BudgetedSite[::1] budgeted
    cdef Occurrence[::1] occurrences
    cdef HostCandidate[::1] on_host
    cdef int64_t[::1] cost
    cdef int64_t domain_stamp, group_stamp, most_items

    cdef CostCurve solve(self, int domain)
    cdef bint is_split(self, int candidate) noexcept
    cdef int64_t cost_per_item(self, int candidate) noexcept
    cdef Occurrence* _occurrence(self, int candidate) noexcept
    cdef int begin_count(self) except -1
    cdef int count_on_host(self, int host) except -1
    cdef int _count_occurrences(self, int first, int end) except -1
    cdef int count_undecided(self, Site* site) noexcept
    cdef int _only_undecided(self, Site* site) noexcept
    cdef int list_on_host(self, int host) except -1
    cdef void sort_on_host(self, int count) noexcept
    cdef int64_t _free_units(self, int first, int end) noexcept
    cdef int _fill_curve(self, int first, int end, int rounding) except -1
    cdef int _add_items(self, CostCurve curve, int first, int end) except -1
    cdef int _price_whole_site(self, int position, int width) except -2
    cdef int _add_whole_site(self, CostCurve curve, int position) except -1
    cdef BudgetedSite _tightest_budget(self, int position) noexcept
    cdef int _add_within_budget(self, CostCurve curve, int first, int end) except -1
    cdef int _add_host_choice(self, CostCurve curve, int host) except -1
    cdef int _try_subsets(self, int left, int128* available, int128* at_most, int base, int trace) except -1
