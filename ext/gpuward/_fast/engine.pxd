from libc.stdint cimport uint16_t, uint32_t

from gpuward._fast.heartbeat cimport Heartbeat
from gpuward._fast.snapshot cimport Process

# Ordered: of several outcomes, the greatest describes them all.
cdef enum Outcome:
    UNSUPPORTED
    FAILED
    ANSWERED
    LOST

cdef enum:
    UNOWNED = 0xFFFF

# The working values of one device. A slot belongs to the earliest step that fills it.
cdef struct Frame:
    double *values
    uint16_t *owners
    const double *low
    const double *high
    const unsigned char *watched
    double *last_watched
    bint read_again
    Process *processes
    uint32_t process_count
    uint16_t rank
    uint32_t code  # The most telling return code of the cycle.
    int code_weight
    bint troubled  # Some call was refused, other than as not supported.
    bint step_asks_reset, cycle_asks_reset
    bint has_had_vitals  # A vital step has given a reading, in this cycle or an earlier one.
    double power_ceiling
    uint32_t dropped
    uint32_t errors
    double now
    Heartbeat heart

# What is known of one query, so that an unsupported one is left alone.
cdef struct Support:
    bint proven
    int refusals
    double retry_at

cdef class Step:
    cdef readonly tuple slots
    cdef int *targets
    cdef int target_count
    cdef double multiplier, divisor
    cdef readonly double period, took
    cdef bint blocking, proves_life, lists_processes
    cdef bint asks_reset  # Its latest answer was "reset required".
    cdef int stalls  # In a row.
    cdef double due, expires
    cdef Support support
    cdef Outcome read(self, Frame *frame) noexcept nogil
    cdef Outcome timed_read(self, Frame *frame) noexcept nogil
    cdef void wake(self) noexcept nogil
    cdef void give(self, Frame *frame, int target, double raw) noexcept nogil

cdef void put(Frame *frame, int slot, double value) noexcept nogil
cdef void claim(Frame *frame, int slot) noexcept nogil
cdef void learn(Support *support, Outcome outcome, double now) noexcept nogil
cdef void *address(size_t value) except NULL
