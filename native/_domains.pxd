from libc.stdint cimport int32_t


cdef class DomainArrays:
    cdef readonly int depth
    cdef int32_t[::1] hosts
    cdef int32_t[::1] boundary_levels
    cdef int32_t[::1] level_starts
    cdef int32_t[::1] first_child
