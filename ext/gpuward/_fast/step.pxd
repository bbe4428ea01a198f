from libc.stdint cimport uint16_t, uint32_t

from gpuward._fast.heartbeat cimport Heartbeat
from gpuward._fast.snapshot cimport Process

# How a step ended. Where several calls make one step, the greatest of their outcomes counts.
cdef enum Outcome:
    UNSUPPORTED
    FAILED
    ANSWERED
    LOST

cdef enum:
    UNOWNED = 0xFFFF

# One device's readings and bookkeeping while a cycle runs. The arrays have an entry for each slot.
cdef struct Frame:
    double *values
    uint16_t *owners  # The rank of the earliest step that filled the slot, or UNOWNED.
    const double *low  # A reading outside low..high is impossible, and is dropped.
    const double *high
    const unsigned char *watched  # Health checks this slot, so a change is read again at once.
    double *last_watched
    bint read_again  # The running step is due in the next cycle, whatever its period.
    Process *processes
    uint32_t process_count
    uint16_t rank  # The running step's position in the plan.
    uint32_t code  # The most serious return code of the cycle.
    int code_weight
    bint had_error  # A call of this cycle failed with something other than "not supported".
    bint step_asks_reset, cycle_asks_reset
    bint has_had_vitals  # A vital step has given a reading, in this cycle or an earlier one.
    double power_ceiling  # A power draw above this is impossible.
    uint32_t dropped  # Impossible readings so far.
    uint32_t errors  # Failed steps so far.
    double now  # When this cycle began.
    double changed_at  # When the last cycle began in which a watched slot changed.
    Heartbeat heart

# Whether the device supports one query, so that an unsupported one is seldom repeated.
cdef struct Support:
    bint has_answered
    int refusals
    double retry_at

cdef class Step:
    cdef readonly tuple slots
    cdef int *targets  # `slots`, as a C array.
    cdef int target_count
    cdef double multiplier, divisor
    cdef readonly double period, took, cost
    cdef bint blocking, vital, constant, lists_processes
    cdef bint asks_reset  # Its latest answer was "reset required".
    cdef int stalls  # How many of its latest calls in a row have stalled.
    cdef double due  # When it may run next. 0 makes it run at once, even if it is paced.
    cdef double read_at  # When its latest call began.
    cdef bint is_answered  # That call gave readings, with no error and no impossible value.
    cdef double gap  # The most that may now pass between two of its calls.
    cdef double longest_gap  # Beyond this it would miss something, so pacing must not go there.
    cdef int guide  # See `guided_by`. -1 for none.
    cdef double guide_change, guide_value
    cdef double expires  # When a blocking step's readings are too old to show.
    cdef Support support
    cdef Outcome read(self, Frame *frame) noexcept nogil
    cdef Outcome timed_read(self, Frame *frame) noexcept nogil
    cdef void reset(self) noexcept nogil
    cdef void put_result(self, Frame *frame, int target, double raw) noexcept nogil

cdef void put(Frame *frame, int slot, double value) noexcept nogil
cdef void mark_absent(Frame *frame, int slot) noexcept nogil
cdef void note_support(Support *support, Outcome outcome, double now) noexcept nogil
cdef void *address(size_t value) except NULL
