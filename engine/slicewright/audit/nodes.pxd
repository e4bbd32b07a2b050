cimport cython

from slicewright.audit.context cimport AuditContext
from slicewright.audit.placed_pod_set cimport PlacedPodSet

cpdef refusal(PlacedPodSet placed, node)
cpdef bint matches_any_term(node, terms) except -1
cpdef label_mismatch(node, list labels, affinity)
@cython.locals(placed=PlacedPodSet)
cpdef list eligibility_faults(AuditContext context, pod_sets)
@cython.locals(placed=PlacedPodSet)
cdef dict _wanted(pod_sets)
