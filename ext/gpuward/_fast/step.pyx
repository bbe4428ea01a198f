# cython: language_level=3, autotestdict=False, auto_pickle=False, cdivision=True
"""What every step of a plan has in common: how it stores readings, and when it last did."""

from libc.math cimport INFINITY, NAN
from libc.stdlib cimport calloc, free

from gpuward._fast.heartbeat cimport beat

# Seconds until a query that the device does not support is tried again.
cdef double UNSUPPORTED_RETRY = 300


cdef void *address(size_t value) except NULL:
    if value == 0:
        raise ValueError("a step needs a function")
    return <void *>value


cdef void put(Frame *frame, int slot, double value) noexcept nogil:
    """Store a reading, unless an earlier step has filled the slot or the value is impossible."""
    if frame.owners[slot] < frame.rank:
        return
    frame.owners[slot] = frame.rank
    if frame.watched[slot] and value != frame.last_watched[slot]:
        frame.last_watched[slot] = value
        frame.read_again = True
        frame.changed_at = frame.now
    if frame.low[slot] <= value <= frame.high[slot]:
        frame.values[slot] = value
    else:
        frame.values[slot] = NAN
        frame.dropped += 1


cdef void mark_absent(Frame *frame, int slot) noexcept nogil:
    """The step's answer is that the slot has no value, so no fallback need run for it."""
    if frame.owners[slot] > frame.rank:
        frame.owners[slot] = frame.rank
        frame.values[slot] = NAN


cdef void note_support(Support *support, Outcome outcome, double now) noexcept nogil:
    # A vanished DCU says "not supported" too, so one refusal proves nothing,
    # and a query that has ever worked is never given up.
    if outcome == ANSWERED:
        support.has_answered = True
    elif outcome == UNSUPPORTED and not support.has_answered:
        support.refusals += 1
        if support.refusals >= 2:
            support.retry_at = now + UNSUPPORTED_RETRY


cdef class Step:
    """One vendor call. Its results, times `scale[0] / scale[1]`, go to `slots` in order."""

    def __init__(
        self, slots, *, scale=(1, 1), double period=0, bint blocking=False, bint vital=False
    ):
        self.slots = tuple(slots)
        self.target_count = len(self.slots)
        self.targets = <int *>calloc(self.target_count + 1, sizeof(int))
        if self.targets == NULL:
            raise MemoryError
        for position, slot in enumerate(self.slots):
            self.targets[position] = slot
        self.multiplier, self.divisor = scale
        self.period = period
        self.blocking = blocking
        self.vital = vital
        self.guide = -1
        self.longest_gap = INFINITY

    def __dealloc__(self):
        free(self.targets)

    def guided_by(self, int slot, double change=INFINITY):
        """Be paced only while this slot has a value, within `change` of what it was last time."""
        self.guide, self.guide_change = slot, change
        return self

    def as_constant(self):
        """Run only until it has given its readings, as they never change."""
        self.constant = True
        return self

    cdef Outcome read(self, Frame *frame) noexcept nogil:
        return UNSUPPORTED

    cdef Outcome timed_read(self, Frame *frame) noexcept nogil:
        """Read, then beat. A step that makes several calls must also beat between them."""
        cdef double began = frame.heart.since
        frame.read_again = frame.step_asks_reset = False
        cdef Outcome outcome = self.read(frame)
        beat(&frame.heart)
        # The lesser of two, since one call can be slow only because its thread was preempted.
        self.cost = min(self.took, frame.heart.since - began)
        self.took = frame.heart.since - began
        return outcome

    cdef void reset(self) noexcept nogil:
        """Make the step due at once, even if it was found to be unsupported."""
        self.due = self.support.retry_at = self.support.refusals = 0
        self.asks_reset = self.is_answered = False

    cdef void put_result(self, Frame *frame, int target, double raw) noexcept nogil:
        if target < self.target_count:
            put(frame, self.targets[target], raw * self.multiplier / self.divisor)
