from libc.stdint cimport int32_t

from slicewright.kernels._base cimport int128

# The quota and usage of one queue or cohort in one flavor-resource.
cdef struct Balance:
    int128 quota
    int128 kept  # The part of the quota that is never lent.
    int128 borrowing_limit  # -1 if there is none.
    int128 usage


cdef class QuotaCharge:
    cdef int length
    cdef int32_t* columns
    cdef int128* amounts


cdef class QuotaLedger:
    cdef int accounts, columns
    cdef int32_t[::1] parents
    cdef Balance* balances

    cpdef void book(self, int account, QuotaCharge charge, int sign) noexcept
    cdef int128 headroom(self, int queue, int ancestor, int column) noexcept
    cdef int128 _available(self, int account, int column) noexcept
    cpdef bint fits(self, int queue, QuotaCharge charge) noexcept
    cpdef bint has_room(self, int queue, int ancestor, QuotaCharge charge) noexcept
    cdef bint borrows(self, int account, QuotaCharge among) noexcept
    cpdef bint is_under(self, int account, int ancestor) noexcept


cdef inline Balance* balance_of(QuotaLedger ledger, int account, int column) noexcept:
    return ledger.balances + <Py_ssize_t> account * ledger.columns + column


cdef inline int128 amount_in(QuotaCharge charge, int column) noexcept:
    cdef int entry
    for entry in range(charge.length):
        if charge.columns[entry] == column:
            return charge.amounts[entry]
    return 0
