cimport cython

cdef class AlikeNodes:
    cdef dict _stand_ins, _kinds

    @cython.locals(by_name=dict)
    cpdef list stand_ins(self, keys, list nodes)
    cdef _first_like(self, node, keys)
