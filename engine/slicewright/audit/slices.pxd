cimport cython

from slicewright.audit.context cimport AuditContext
from slicewright.audit.partitions cimport Hosts, Partitions
from slicewright.audit.placed_pod_set cimport PlacedPodSet

@cython.locals(placed=PlacedPodSet, workers=PlacedPodSet)
cpdef list slice_faults(AuditContext context, list gang, request)
cdef list _request_faults(plan, request)
@cython.locals(known=Partitions, hosts=Hosts)
cdef list _partition_faults(
    AuditContext context, plan, list ranks, chips_per_pod, bint accept_degraded, set blocks
)
cdef bint _fills(list ranks, frozenset hosts, Py_ssize_t per_host) except -1
