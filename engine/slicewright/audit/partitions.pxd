cpdef list values_of(nodes, label, missing=*)

cdef class Hosts:
    cdef readonly list nodes
    cdef readonly frozenset names
    cdef readonly set places
    cdef readonly object defect, cube_defect, state, cube

cdef class Partitions:
    cdef object _totals
    cdef dict _read

    cpdef Hosts read(self, partition)
    cpdef defect_of(self, Hosts hosts, bint accept_degraded)
