from libc.stdint cimport int32_t, int64_t

cdef extern from *:
    ctypedef long long int128 "__int128"
    int lowest_bit "__builtin_ctz"(unsigned int) nogil

cdef extern from "<stdint.h>":
    const int64_t INT64_MAX

cdef enum:
    NONE = -1
    HOSTS_PER_CUBE = 16
    CUBE_LEVEL = 4

cdef object struct_array(Py_ssize_t record_bytes, Py_ssize_t field_bytes)
cdef object int_array(Py_ssize_t field_bytes)
cdef object grown(object array, Py_ssize_t rows, object fill=*)


cdef inline int64_t saturated(int128 value) noexcept:
    if value > INT64_MAX:
        return INT64_MAX
    return -INT64_MAX if value < -INT64_MAX else <int64_t> value


cdef inline int compare(const void* left, const void* right, int fields) noexcept nogil:
    """Compare two cost vectors, or the first `fields` fields of two structs of 64-bit integers."""
    cdef int field
    for field in range(fields):
        if (<const int64_t*> left)[field] != (<const int64_t*> right)[field]:
            return -1 if (<const int64_t*> left)[field] < (<const int64_t*> right)[field] else 1
    return 0
