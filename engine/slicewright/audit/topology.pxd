cimport cython

from slicewright.audit.context cimport AuditContext
from slicewright.audit.placed_pod_set cimport PlacedPodSet

@cython.locals(placed=PlacedPodSet)
cpdef list topology_faults(AuditContext context, gang)
cdef list _topologies(AuditContext context, PlacedPodSet placed)
cdef list _flavor_faults(AuditContext context, PlacedPodSet placed)
cdef list _layer_faults(PlacedPodSet placed, levels)
@cython.locals(rank=Py_ssize_t)
cdef list _rank_faults(PlacedPodSet placed, levels)
cdef list _values(list nodes, label)
cdef list _domains(list nodes, levels, level)
cdef bint _one_domain(list domains) except -1
