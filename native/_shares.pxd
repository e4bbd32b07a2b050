from libc.stdint cimport int32_t

from slicewright.kernels._base cimport int128
from slicewright.kernels._quota_ledger cimport QuotaCharge, QuotaLedger

cdef struct Share:
    bint weightless  # It borrows with a weight of zero, which ranks above all others.
    double value


cdef class FairShares:
    cdef QuotaLedger ledger
    cdef int resources
    cdef int32_t[::1] columns, first_column, resource_of
    cdef double[::1] weights
    cdef double[:, ::1] lendable

    cdef int128 borrowed(self, int account, int resource) noexcept
    cdef Share share(self, int account) noexcept
    cpdef bint reaches(self, int account, QuotaCharge amounts) noexcept


cdef inline int compare_shares(Share left, Share right) noexcept:
    if left.weightless != right.weightless:
        return 1 if left.weightless else -1
    return (left.value > right.value) - (left.value < right.value)
