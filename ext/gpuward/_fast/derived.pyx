# cython: language_level=3, autotestdict=False, auto_pickle=False, cdivision=True
"""Steps that call no library, and work on what the earlier steps of the cycle have found."""

from libc.math cimport INFINITY, NAN, isnan

from gpuward._fast.engine cimport ANSWERED, Frame, Outcome, Step

# Real peaks reach about twice the limit.
cdef double POWER_HEADROOM = 3
# How long a device may go on drawing what its former limit allowed.
cdef double LOWERED_LIMIT_GRACE = 10


cdef class LimitRefresh(Step):
    """Makes a later step for the power limit due while power looks impossible.

    The limit is a slow reading, and may have been raised since it was read.
    """

    cdef int power
    cdef Step limit

    def __init__(self, int power, Step limit not None):
        super().__init__(())
        self.power, self.limit = power, limit

    cdef Outcome read(self, Frame *frame) noexcept nogil:
        if frame.values[self.power] > frame.power_ceiling:
            self.limit.due = 0
        return ANSWERED


cdef class PowerCheck(Step):
    """Sets the frame's power ceiling from the limit, and drops a draw that is above it."""

    cdef int power, limit
    cdef double recent_limit, lowered_at

    def __init__(self, int power, int limit):
        super().__init__(())
        self.power, self.limit = power, limit

    cdef Outcome read(self, Frame *frame) noexcept nogil:
        cdef double limit = frame.values[self.limit]
        if isnan(limit):
            frame.power_ceiling = INFINITY
            return ANSWERED
        if limit < self.recent_limit and not self.lowered_at:
            self.lowered_at = frame.now
        if limit >= self.recent_limit or frame.now - self.lowered_at > LOWERED_LIMIT_GRACE:
            self.recent_limit, self.lowered_at = limit, 0
        frame.power_ceiling = POWER_HEADROOM * self.recent_limit
        if frame.values[self.power] > frame.power_ceiling:
            frame.values[self.power] = NAN
            frame.dropped += 1
        return ANSWERED


cdef class ResetRequired(Step):
    """1 if a call of this cycle was answered with "reset required". It ends the plan."""

    cdef public bint asked_in_discovery  # Python's calls were answered so.

    cdef Outcome read(self, Frame *frame) noexcept nogil:
        self.give(frame, 0, frame.cycle_asks_reset or self.asked_in_discovery)
        return ANSWERED
