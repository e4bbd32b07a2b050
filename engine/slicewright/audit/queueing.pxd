cimport cython

from slicewright.audit.context cimport AuditContext
from slicewright.audit.placed_pod_set cimport PlacedPodSet

cpdef bint is_active(cluster, queue) except -1
cpdef list queue_faults(AuditContext context)
@cython.locals(placed=PlacedPodSet)
cpdef list flavor_faults(AuditContext context, pod_sets)
@cython.locals(placed=PlacedPodSet)
cpdef tuple usage_of(AuditContext context, pod_sets)
cpdef list usage_faults(AuditContext context, placement, usage)
cdef tuple _counted(AuditContext context, PlacedPodSet placed)
