# cython: language_level=3, autotestdict=False, auto_pickle=False
"""The flight recorder's store of one device's recent readings."""

from array import array
from collections import deque

from libc.math cimport NAN, isnan
from libc.stdint cimport uint16_t
from libc.stdlib cimport calloc, free

cdef packed struct Difference:
    uint16_t slot
    double value


cdef class Tape:
    """The frames of `kept` seconds, at least `shortest_gap` apart.

    Only the latest is kept whole. Each older one is the values in which it differs from the next,
    since most readings do not change.
    """

    cdef double kept, shortest_gap
    cdef readonly double read_at  # Of the latest frame. NaN while there is none.
    cdef double[::1] latest
    cdef object older  # Each frame's time and its differences.

    def __cinit__(self, uint16_t slots, double kept, double shortest_gap):
        self.kept, self.shortest_gap, self.read_at = kept, shortest_gap, NAN
        self.latest = array("d", [NAN]) * slots
        self.older = deque()

    def add(self, double read_at, const double[::1] values not None):
        if len(values) != len(self.latest):
            raise ValueError("the tape has another layout")
        if read_at - self.read_at < self.shortest_gap:
            return
        if not isnan(self.read_at):
            self.older.append((self.read_at, self.differences_from(values)))
        self.latest[:], self.read_at = values, read_at
        # Counted back from the last frame, so that a hung device keeps its last minute.
        while self.older and self.older[0][0] < read_at - self.kept:
            self.older.popleft()

    cdef bytes differences_from(self, const double[::1] values):
        cdef Difference *found = <Difference *>calloc(len(values), sizeof(Difference))
        cdef size_t count = 0
        cdef Py_ssize_t slot
        cdef double old
        if found == NULL:
            raise MemoryError
        try:
            for slot in range(len(values)):
                old = self.latest[slot]
                if old != values[slot] and not (isnan(old) and isnan(values[slot])):
                    found[count].slot, found[count].value = <uint16_t>slot, old
                    count += 1
            return (<char *>found)[: count * sizeof(Difference)]
        finally:
            free(found)

    def times(self):
        """When each frame was read, oldest first."""
        return [] if isnan(self.read_at) else [frame[0] for frame in self.older] + [self.read_at]

    def columns(self, slots):
        """For each of the slots, its value in every frame, or None where it was absent."""
        cdef double[::1] values = self.latest.copy()
        cdef const Difference *found
        cdef bytes differences
        cdef size_t number
        cdef Py_ssize_t slot
        if isnan(self.read_at):
            return [[] for _ in slots]
        columns = [(slot, []) for slot in slots]
        for _, differences in [(self.read_at, b""), *reversed(self.older)]:
            found = <const Difference *><const char *>differences
            for number in range(len(differences) // sizeof(Difference)):
                values[found[number].slot] = found[number].value
            for slot, column in columns:
                (<list>column).append(None if isnan(values[slot]) else values[slot])
        return [column[::-1] for _, column in columns]
