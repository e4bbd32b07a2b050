from libc.stdint cimport int32_t, int64_t

from slicewright.kernels._base cimport int128
from slicewright.kernels._cost_curve cimport ChoiceLog, CostCurve
from slicewright.kernels._hosts cimport MAX_RESOURCES
from slicewright.kernels._pod_mix cimport MixCurve, PodMix
from slicewright.kernels._relaxation cimport Relaxation
from slicewright.kernels._sites cimport Sites
from slicewright.kernels._victim_set cimport VictimSet


cdef class MixRelaxation:
    cdef Relaxation relaxation
    cdef Sites sites
    cdef VictimSet victim_set
    cdef ChoiceLog choice_log
    cdef MixCurve curve
    cdef CostCurve result
    cdef int64_t[::1] total, cost, best
    cdef int width, best_trace
    cdef bint has_best
    cdef int128 lacking[MAX_RESOURCES]
    cdef int128 surplus[MAX_RESOURCES]

    cdef CostCurve solve(self, int domain)
    cdef int _add_host(self, PodMix mix, int position) except -1
    cdef int _cover(self, int left, int trace) except -1
