cimport cython

cdef class PlacedPodSet:
    cdef readonly object spec, name, gang, names, slices, chips_per_pod
    cdef readonly tuple asked_levels, label_keys
    cdef readonly list nodes, flavors, node_labels
    cdef readonly dict flavor_of
    cdef dict _untolerated

    cpdef place(self, cluster, placement)
    cpdef untolerated(self, taints)

cpdef list required_labels(spec, flavors)
@cython.locals(placed=PlacedPodSet)
cpdef list gangs(pod_sets)
