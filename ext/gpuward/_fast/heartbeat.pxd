"""Tells a slow device from a hung one, one vendor call at a time.

Each row has a deadline, after which the agent treats the device as hung. Whenever a call returns,
the device's thread "beats": it sets the deadline to when the next call must have returned. So a
cycle may last any time, and only a call that does not return lets the deadline pass. That is a
stall. If the call returns after all, the deadline stays passed until a new cycle is published.
"""

from libc.math cimport floor
from libc.stdint cimport uint32_t
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

cdef extern from "atomics.h" nogil:
    uint32_t load_acquire(const uint32_t *word)
    void store_time(double *place, double time)

cdef extern from *:
    """
    #define STALE_INTERVALS 3.0
    #define SLOW_CALL 0.1
    #define SLOW_FOR 60.0
    #define LONGEST_CALL 3.0
    #define BLOCKING_ALLOWANCE 1.5
    """
    # A call times out after this many sampling intervals.
    const double STALE_INTERVALS
    # One call of SLOW_CALL seconds makes a device count as slow for SLOW_FOR seconds.
    const double SLOW_CALL, SLOW_FOR
    # However short the interval, a call that returns within this time was not a stall.
    const double LONGEST_CALL
    # A blocking call takes about a second, and may lock its card against the main cycle.
    const double BLOCKING_ALLOWANCE

cdef enum SideState:
    SIDE_IDLE
    SIDE_WORKING
    SIDE_DONE

cdef struct Heartbeat:
    double *deadline  # In the row. NULL on the side thread, whose calls hold nothing up.
    const uint32_t *side_state
    double interval
    double since  # When the present call began, or when the present rest ends.
    double timeout  # How long that call may take.
    double allowance  # How much of that it may spend waiting for the side thread.
    double slow_until  # Until then, the device counts as slow and gets a longer timeout.
    bint stalled  # The values in the frame are from before a stall.
    bint overdue  # The values in the row are from before a stall.


cdef inline double monotonic() noexcept nogil:
    cdef timespec now
    clock_gettime(CLOCK_MONOTONIC, &now)
    return now.tv_sec + now.tv_nsec / 1e9


cdef inline timespec as_timespec(double seconds) noexcept nogil:
    return timespec(<long>seconds, <long>((seconds - floor(seconds)) * 1e9))


cdef inline void expect_call(Heartbeat *heart, double start) noexcept nogil:
    """Set the timeout and the deadline for a call that begins at `start`."""
    cdef bint contended = load_acquire(heart.side_state) == SIDE_WORKING
    heart.since = start
    heart.allowance = BLOCKING_ALLOWANCE if contended else 0
    heart.timeout = max(STALE_INTERVALS * heart.interval, heart.interval + heart.allowance)
    if start < heart.slow_until:
        heart.timeout = max(heart.timeout, 2 * LONGEST_CALL if contended else LONGEST_CALL)
    if heart.deadline != NULL and not heart.overdue:
        store_time(heart.deadline, start + heart.timeout)


cdef inline bint beat(Heartbeat *heart) noexcept nogil:
    """A call has returned. True if it was slow."""
    cdef double now = monotonic()
    cdef bint slow = False
    if now - heart.since > max(heart.timeout, LONGEST_CALL):
        heart.stalled = heart.overdue = True
    elif now - heart.since > SLOW_CALL + heart.allowance:
        heart.slow_until = now + SLOW_FOR
        slow = True
    expect_call(heart, now)
    return slow
