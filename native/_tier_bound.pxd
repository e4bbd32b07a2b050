from libc.stdint cimport int32_t, int64_t, uint8_t

from slicewright.kernels._account_limits cimport AccountLimits
from slicewright.kernels._cost_curve cimport ChoiceLog
from slicewright.kernels._relaxation cimport Relaxation
from slicewright.kernels._sites cimport Site, Sites
from slicewright.kernels._usage_curve cimport MAX_REMAINDERS, Choice, UsageCurve
from slicewright.kernels._victim_set cimport VictimSet

# How much of a member's cost and usage the bound leaves out.
cdef enum:
    NOTHING_LEFT_OUT
    LOWER_LIMITS_LEFT_OUT  # It counts only from a cohort above its own limits.
    LEFT_OUT

# A candidate as an item of the knapsack. A row with an old stamp counts as empty.
cdef struct Offer:
    int64_t stamp
    int64_t sites  # How many sites it helps to free.
    int64_t gain
    int64_t remainders
    int64_t cost
    int64_t usage
    int64_t largest  # The largest single usage among it and the candidates that it pays for.
    int64_t group
    int64_t next  # The next item of its group.
    int64_t is_chosen
    int64_t is_member
    int64_t payer  # The item that carries its cost and usage, which may be itself, or -1.


cdef class TierBound:
    cdef Sites sites
    cdef Relaxation relaxation
    cdef VictimSet victim_set
    cdef ChoiceLog choice_log
    cdef AccountLimits limits
    cdef list curves
    cdef Offer[::1] offers
    cdef int32_t[::1] listed, owners, digits, first_item, members
    cdef int listed_count, count, tier, first, end
    cdef int64_t stamp, most_cost, offered
    cdef Offer free  # What is gained whoever is chosen.
    cdef int multiple, remainders
    cdef uint8_t sums[MAX_REMAINDERS * MAX_REMAINDERS]
    cdef uint8_t left_over[MAX_REMAINDERS]

    cdef int64_t solve(self, int domain, int tier) except -2
    cdef bint is_only_choice(self) except -1
    cdef bint pays(self, int member) noexcept
    cdef int left_out(self, int candidate) noexcept
    cdef bint _may_go(self, int candidate) noexcept
    cdef Offer* _offer(self, int candidate) noexcept
    cdef void _number_remainders(self) noexcept
    cdef void _add_gain(self, Offer* offer, int position, int64_t units) noexcept
    cdef int _read_site(self, int position) except -1
    cdef int _share_out(self, int position) except -1
    cdef int _gain_on(self, int host, int base) noexcept
    cdef bint _counts(self, int candidate) noexcept
    cdef int _price(self) except -1
    cdef void _credit(self, int position) noexcept
    cdef int _common_group(self, int left, int right) noexcept
    cdef const Choice* _pack(self) except? NULL
    cdef int _merge(self, int group, const Choice* choices, int count) except -1
    cdef const Choice* _cheapest(self, UsageCurve curve) noexcept
    cdef void _propose(self) noexcept
    cdef void _include(self, int candidate) noexcept
