"""Growable arrays for the other kernels, and the exception that ends a search.

The kernels index the arrays through memoryviews, so a checked build catches a stray index.
"""

from contextvars import ContextVar

import numpy as np

on_progress = ContextVar("on_progress", default=None)


class OutOfSteps(Exception):
    """A kernel has used up its budget of steps, the units in which computing effort is counted."""


cdef object struct_array(Py_ssize_t record_bytes, Py_ssize_t field_bytes):
    """Return a one-row array for a struct whose fields are all signed integers of one size."""
    return np.zeros(1, dtype=",".join([f"i{field_bytes}"] * (record_bytes // field_bytes)))


cdef object int_array(Py_ssize_t field_bytes):
    return np.zeros(1, dtype=f"i{field_bytes}")


cdef object grown(object array, Py_ssize_t rows, object fill=0):
    """Return a copy with room for at least `rows` rows. Doubling keeps the cost of growth linear."""
    larger = np.zeros((max(rows, 2 * len(array)), *array.shape[1:]), dtype=array.dtype)
    if fill:
        larger[len(array):] = fill
    larger[:len(array)] = array
    return larger
