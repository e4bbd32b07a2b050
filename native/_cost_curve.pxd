from libc.stdint cimport int32_t, int64_t

cdef enum:
    EMPTY = -1
    UNLIMITED = 1 << 30

# A node of a trace. It stands for its item and for all the items of the traces `left` and `right`.
cdef struct Link:
    int32_t item
    int32_t left
    int32_t right


cdef class ChoiceLog:
    cdef Link[::1] links
    cdef int used
    cdef int32_t[::1] items
    cdef int32_t[::1] pending
    cdef public int64_t steps_left

    cdef int spend(self, int64_t steps) except -1
    cdef int link(self, int item, int left, int right) except -2
    cdef int list_items(self, int trace) except -1


cdef class CostCurve:
    cdef ChoiceLog choice_log
    cdef int limit, width, reach
    cdef int64_t[::1] costs
    cdef int32_t[::1] traces
    cdef int32_t[::1] breakpoints

    cdef int reset(self, int limit, int width) except -1
    cdef int _reserve(self, int64_t reach) except -1
    cdef int add_alternative(self, int64_t gain, const int64_t* cost, int trace) except -1
    cdef int add(self, int64_t gain, const int64_t* cost, int trace, int64_t highest=*) except -1
    cdef int add_from(self, CostCurve other, int64_t gain, const int64_t* cost, int trace) except -1
    cdef int merge(self, CostCurve other) except -1
    cdef int shift(self, int64_t free, int limit) except -1
    cdef void round_to(self, int multiple) noexcept
    cdef void add_fixed_cost(self, int entry, int64_t amount) noexcept


cdef inline int64_t* cost_at(CostCurve curve, int amount) noexcept:
    return &curve.costs[<Py_ssize_t> amount * curve.width]
