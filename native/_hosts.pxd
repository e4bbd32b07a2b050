from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t

cdef enum:
    CHIPS = 0
    CHIPS_PER_HOST = 4
    MAX_RESOURCES = 260
    MAX_ROOM = 1 << 30

cdef struct Host:
    int32_t first_allocation
    int32_t cube
    int32_t position

# One holder's allocation on one host. Its amounts are the row of the same number in `HostTable.taken`.
cdef struct Allocation:
    int32_t holder
    int32_t host
    int32_t assumed_gone
    int32_t next_on_host
    int32_t previous_on_host
    int32_t next_of_holder


cdef class ResourceVector:
    cdef int length
    cdef int32_t columns[MAX_RESOURCES]
    cdef int64_t amounts[MAX_RESOURCES]


cdef class HostTable:
    cdef Host[::1] rows
    cdef int64_t[:, ::1] capacity
    cdef int64_t[:, ::1] free
    cdef Allocation[::1] allocations
    cdef int64_t[:, ::1] taken
    cdef int32_t[::1] first_allocation_of
    cdef uint16_t[::1] vacant
    cdef uint8_t[::1] changed
    cdef int32_t allocations_used, free_allocation

    cdef bint are_alike(self, int left, int right) noexcept
    cdef int _add(self, int holder, int host, ResourceVector demand, int64_t pods) except -1
    cdef void _recount(self, int host) noexcept
    cdef bint _is_empty(self, int allocation) noexcept
    cdef void _end_allocations(self, int holder, bint only_empty) noexcept
    cdef int _reserve(self, int host) except -1
    cdef int _new_allocation(self, int holder, int host) except -1
    cpdef void set_assumed_gone(self, int holder, bint assumed_gone) noexcept


cdef inline int64_t room_in(const int64_t* free, ResourceVector demand, int64_t most) noexcept:
    """Return how many times `demand` fits in a row of free resources, up to `most`."""
    cdef int entry
    cdef int64_t available
    for entry in range(demand.length):
        available = free[demand.columns[entry]]
        if available < demand.amounts[entry]:
            return 0
        if most > 1:
            most = min(most, available // demand.amounts[entry])
    return most
