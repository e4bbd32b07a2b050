cimport cython

from slicewright.audit.context cimport AuditContext
from slicewright.audit.request cimport Request

cpdef list header_faults(workload, decision)
@cython.locals(request=Request)
cpdef list decision_faults(AuditContext context, decision)
cdef list _quota_faults(AuditContext context, outcome, Request request, gone)
cdef list _room_faults(AuditContext context, pod_sets, gone)
