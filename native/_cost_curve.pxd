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
    cdef double deadline  # By the thread's processor time, or 0 for none.

    cdef void stop_in(self, double seconds) noexcept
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


cdef inline bint sum_is_less(
    const int64_t* left, const int64_t* right, const int64_t* than, int width
) noexcept:
    cdef int entry
    for entry in range(width):
        if left[entry] + right[entry] != than[entry]:
            return left[entry] + right[entry] < than[entry]
    return False


cdef inline void write_sum(const int64_t* left, const int64_t* right, int64_t* total, int width) noexcept:
    cdef int entry
    for entry in range(width):
        total[entry] = left[entry] + right[entry]


cdef inline int64_t entry_steps(int width) noexcept:
    """Return the steps that it takes to add up and compare one cost vector."""
    return 1 + width // 6
