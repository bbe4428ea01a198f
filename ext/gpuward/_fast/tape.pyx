# cython: language_level=3, autotestdict=False, auto_pickle=False
"""The flight recorder's store of one device's recent readings."""

from cpython.array cimport array, copy
from libc.math cimport NAN, isnan
from libc.stdint cimport uint16_t
from libc.stdlib cimport free, malloc

from gpuward._fast.snapshot cimport doubles_of, next_difference

cdef packed struct Difference:
    uint16_t slot
    double value


cdef class Tape:
    """The frames of `kept` seconds, at least `shortest_gap` apart.

    Only the latest is kept whole. Each older one is the values in which it differs from the next,
    since most readings do not change.
    """

    def __cinit__(self, uint16_t slots, double kept, double shortest_gap):
        self.kept, self.shortest_gap, self.read_at = kept, shortest_gap, NAN
        self.latest = array("d", [NAN]) * slots
        self.older = []

    cpdef add(self, double read_at, array values):
        cdef const double *new = doubles_of(values, len(self.latest))
        if read_at - self.read_at < self.shortest_gap:
            return
        replaced = self.replace_latest(new)
        if not isnan(self.read_at):
            self.older.append((self.read_at, replaced))
        self.read_at = read_at
        # Counted back from the last frame, so that a hung device keeps its last minute.
        while self.older and self.older[0][0] < read_at - self.kept:
            del self.older[0]

    cdef bytes replace_latest(self, const double *values):
        """Returns the values that it has overwritten."""
        cdef double *latest = self.latest.data.as_doubles
        cdef size_t count = 0, slots = len(self.latest)
        cdef size_t slot = next_difference(latest, values, 0, slots)
        cdef Difference *found = <Difference *>malloc(slots * sizeof(Difference))
        if found == NULL:
            raise MemoryError
        try:
            while slot < slots:
                found[count].slot, found[count].value = <uint16_t>slot, latest[slot]
                latest[slot] = values[slot]
                count += 1
                slot = next_difference(latest, values, slot + 1, slots)
            return (<char *>found)[: count * sizeof(Difference)]
        finally:
            free(found)

    def times(self):
        """When each frame was read, oldest first."""
        return [] if isnan(self.read_at) else [frame[0] for frame in self.older] + [self.read_at]

    def columns(self, slots):
        """For each of the slots, its value in every frame, or None where it was absent."""
        cdef array frame = copy(self.latest)
        cdef double *values = frame.data.as_doubles
        cdef const Difference *found
        cdef bytes differences
        cdef size_t number
        cdef Py_ssize_t slot
        if isnan(self.read_at):
            return [[] for _ in slots]
        columns = [(slot, []) for slot in slots]
        if not all([0 <= slot < len(frame) for slot, _ in columns]):
            raise IndexError("the tape has no such slot")
        for _, differences in [(self.read_at, b""), *reversed(self.older)]:
            found = <const Difference *><const char *>differences
            for number in range(len(differences) // sizeof(Difference)):
                values[found[number].slot] = found[number].value
            for slot, column in columns:
                (<list>column).append(None if isnan(values[slot]) else values[slot])
        return [column[::-1] for _, column in columns]
