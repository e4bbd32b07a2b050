cdef class AuditContext:
    cdef readonly object cluster, policy, workload, now, totals, holds, partitions
    cdef readonly object namespace, local_queue, queue
    cdef readonly dict admissions
    cdef readonly set claimed, draining

    cpdef protection_of(self, name)
