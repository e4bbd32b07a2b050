cimport cython

cdef class Account:
    cdef readonly object name, weight, quota, used
    cdef readonly Account parent
    cdef readonly list lineage, queues
    cdef dict _lending_limits, _borrowing_limits

    @cython.locals(twin=Account)
    cpdef Account copy(self, Account parent)
    cpdef kept(self, key)
    @cython.locals(account=Account)
    cpdef charge(self, usage, sign=*)
    cpdef available(self, key)
    cpdef potential(self, key)
    cpdef bint borrows(self, keys) except -1
    cpdef list shortfalls(self, request)

cdef class QuotaTotals:
    cdef dict _used, _accounts

    @cython.locals(used=dict)
    cpdef charge(self, queue, usage, sign)
