cimport cython

from slicewright.audit.accounts cimport Account

cdef class QuotaUsage:
    cdef readonly object queue
    cdef readonly Account own_account
    cdef dict _admissions, _originals, _copies
    cdef Account _root

    @cython.locals(original=Account)
    cpdef Account account(self, queue)
    @cython.locals(account=Account)
    cpdef charge(self, workloads, sign=*)
    cdef Account _copy(self, Account original)
