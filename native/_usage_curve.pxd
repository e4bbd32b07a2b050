from libc.stdint cimport int32_t, int64_t

from slicewright.kernels._cost_curve cimport ChoiceLog

# A set of victims. Less is better in every field after `gain`, and `repeats` only breaks a tie in `cost`.
cdef struct Choice:
    int64_t gain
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


cdef class UsageCurve:
    cdef ChoiceLog choice_log
    cdef Choice[::1] choices, found
    cdef int32_t[::1] first_with_gain, unbeaten
    cdef int count, found_count

    cdef void reset(self) noexcept
    cdef int merge(self, const Choice* others, int count, const Wanted* wanted) except -1
    cdef int _insert(self, const Choice* choice, int bucket) except -1
    cdef int _keep_unbeaten(self, int buckets) except -1
    cdef int cap_usage(self, int64_t most) except -1
