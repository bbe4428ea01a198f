from cpython.array cimport array

cdef class Tape:
    cdef double kept, shortest_gap
    cdef readonly double read_at  # Of the latest frame. NaN while there is none.
    cdef array latest
    cdef list older  # Each frame's time and its differences.
    cpdef add(self, double read_at, array values)
    cdef bytes replace_latest(self, const double *values)
