from libc.stdint cimport int32_t, int64_t

from slicewright.kernels._base cimport int128
from slicewright.kernels._cost_curve cimport ChoiceLog
from slicewright.kernels._hosts cimport ResourceVector

cdef enum:
    MAX_KINDS = 12
    UNREACHED = -2

# The pods of each kind that one host could take.
cdef struct Option:
    int32_t trace
    int32_t pods[MAX_KINDS]


cdef class PodMix:
    cdef ResourceVector resources
    cdef int64_t[:, ::1] amounts
    cdef int kinds, states, pods
    cdef int32_t counts[MAX_KINDS]
    cdef int32_t strides[MAX_KINDS]
    cdef int32_t[::1] hosts, accepted, domain_starts

    cdef int next_option(self, int32_t* pods, int accepted, int128* left) noexcept


cdef class MixCurve:
    cdef ChoiceLog choice_log
    cdef PodMix mix
    cdef int width, option_count
    cdef int64_t[::1] costs, bars, dearest, option_costs
    cdef int32_t[::1] traces, offers, option_rows

    cdef int reset(self, PodMix mix, int width) except -1
    cdef const int64_t* cheapest(self) noexcept
    cdef const int64_t* to_beat(self, int state) noexcept
    cdef int offer(self, int state, const int32_t* pods, const int64_t* cost, int trace) except -1
    cdef Option* _option(self, int position) noexcept
    cdef int add_host(self) except -1
