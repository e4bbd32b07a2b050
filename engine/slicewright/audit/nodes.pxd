cimport cython

from slicewright.audit.context cimport AuditContext
from slicewright.audit.placed_pod_set cimport PlacedPodSet

cpdef dict refusals(PlacedPodSet placed, nodes)
cpdef label_mismatch(node, list labels, affinity)
@cython.locals(placed=PlacedPodSet)
cdef dict _wanted(pod_sets)
