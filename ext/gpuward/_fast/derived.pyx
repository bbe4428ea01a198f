# cython: language_level=3, autotestdict=False, auto_pickle=False, cdivision=True
"""Steps that make no native call: they work on earlier steps' readings, or call Python."""

from libc.math cimport INFINITY, NAN, isnan

from gpuward._fast.step cimport ANSWERED, FAILED, UNSUPPORTED, Frame, Outcome, Step

# Real peaks reach about twice the limit.
cdef double POWER_HEADROOM = 3
# How long a device may go on drawing what its former limit allowed.
cdef double LOWERED_LIMIT_GRACE = 10


cdef class LimitRefresh(Step):
    """A step that has the power limit read again while the power draw looks impossible.

    The limit is read seldom, and may have been raised since.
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
    """A step that works out the highest possible power draw, and drops a reading above it."""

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
            self.recent_limit = limit
            self.lowered_at = 0
        frame.power_ceiling = POWER_HEADROOM * self.recent_limit
        if frame.values[self.power] > frame.power_ceiling:
            frame.values[self.power] = NAN
            frame.dropped += 1
        return ANSWERED


cdef class ResetRequired(Step):
    """A step that gives 1 if any call of this cycle answered "reset required". It goes last."""

    cdef public bint asked_in_discovery  # A call made from Python got that answer.

    cdef Outcome read(self, Frame *frame) noexcept nogil:
        self.put_result(frame, 0, frame.cycle_asks_reset or self.asked_in_discovery)
        return ANSWERED


cdef class PythonCall(Step):
    """A step that calls Python, so that a new vendor's backend needs no compiled code.

    `function()` returns a number for each slot, or None if the device has no such reading. If it
    raises, the step has failed.
    """

    cdef object function

    def __init__(self, function, slots, **options):
        super().__init__(slots, **options)
        self.function = function

    cdef Outcome read(self, Frame *frame) noexcept nogil:
        with gil:
            return self.call(frame)

    cdef Outcome call(self, Frame *frame) noexcept:
        try:
            results = self.function()
            if results is None:
                return UNSUPPORTED
            for target, value in enumerate(results):
                self.put_result(frame, target, value)
        except Exception:
            frame.had_error = True
            return FAILED
        return ANSWERED
