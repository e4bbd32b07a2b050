from libc.stdint cimport int32_t, int64_t, uint8_t

from slicewright.kernels._base cimport NONE
from slicewright.kernels._cost_curve cimport EMPTY, ChoiceLog

cdef enum:
    MAX_REMAINDERS = 64

# A set of victims. Only those with the same `remainders` compare, and `repeats` only breaks a tie in `cost`.
cdef struct Choice:
    int64_t gain
    int64_t remainders  # What its gain leaves over in each domain that counts whole multiples, as one number.
    int64_t cost
    int64_t repeats
    int64_t usage
    int64_t rest  # The usage without that of the victim who goes last.
    int64_t trace
    int64_t other_trace
    int64_t next

# A choice keeps to a limit if either of its fields is within it.
cdef struct Limit:
    int64_t usage
    int64_t rest

# Which choices are worth keeping. A gain above `enough` counts as `enough`.
cdef struct Wanted:
    int64_t least_gain
    int64_t enough
    int64_t most_cost
    Limit borrowing
    Limit share
    int remainders  # How many there are.
    const uint8_t* sums  # The sum of each two, in rows of MAX_REMAINDERS.


cdef class UsageCurve:
    cdef ChoiceLog choice_log
    cdef Choice[::1] choices, found
    cdef int32_t[::1] buckets, unbeaten
    cdef int count, found_count

    cdef void reset(self) noexcept
    cdef int merge(self, const Choice* others, int count, const Wanted* wanted) except -1
    cdef int _insert(self, const Choice* choice, int bucket) except -1
    cdef int _mark_beaten(self, int first, int end, int step) except -1
    cdef void cap_usage(self, int64_t most) noexcept


cdef inline Choice no_victims() noexcept:
    return Choice(0, 0, 0, 0, 0, 0, EMPTY, EMPTY, NONE)
