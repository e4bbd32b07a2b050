from libc.stdint cimport int64_t

from slicewright.kernels._hosts cimport Hosts
from slicewright.kernels._quota_ledger cimport Charge, Ledger

cdef struct Tenant:
    int64_t queue
    int64_t lifts
    int64_t preemptible
    int64_t claims
    int64_t evicting
    int64_t priority
    int64_t queued_at
    int64_t started_at
    int64_t saved_at
    int64_t size
    int64_t tie_break


cdef class Tenants:
    cdef readonly Hosts hosts
    cdef readonly Ledger ledger
    cdef Tenant[::1] rows
    cdef list charges
    cdef int count
    cdef list spare


cdef inline Charge charge_of(Tenants tenants, int tenant):
    return <Charge> tenants.charges[tenant]
