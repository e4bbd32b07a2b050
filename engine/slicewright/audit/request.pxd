cimport cython

from slicewright.audit.context cimport AuditContext

cdef class Request:
    cdef readonly list malformed, positions, pod_sets, gangs, flavor_faults
    cdef readonly object policy, usage
    cdef readonly bint is_constrained

@cython.locals(request=Request, passed=dict)
cpdef Request request_of(AuditContext context, placement)
cpdef list routing_faults(AuditContext context)
cdef list _structure_faults(workload, placement)
