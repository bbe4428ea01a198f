from cpython.array cimport array
from libc.math cimport isnan
from libc.stdint cimport int32_t, uint32_t
from libc.string cimport memcmp

cdef extern from "atomics.h" nogil:
    void begin_write(uint32_t *sequence)
    void end_write(uint32_t *sequence)
    uint32_t load_acquire(const uint32_t *word)
    void store_release(uint32_t *word, uint32_t value)
    double load_time(const double *place)
    bint read_was_whole(const uint32_t *sequence, uint32_t before)

cdef enum:
    MAX_PROCESSES = 256
    MAX_COLLECTORS = 8
    # A family is all the slots of one reading. The last one stands for the list of processes.
    MAX_FAMILIES = 128
    PROCESSES_FAMILY = 127

# The first values of model.readings.SampleStatus.
cdef enum Status:
    STATUS_ANSWERING = 1
    STATUS_LOST = 2
    STATUS_VANISHED = 3
    STATUS_ERRORING = 4

cdef struct Process:
    uint32_t pid
    int32_t gpu_instance
    double memory
    double utilization
    double occupancy

# How fresh one family of readings is. NaN where the device gives none, or they never change.
cdef struct Freshness:
    double read_at  # Of its oldest value.
    double max_age  # How old that may get at the present pace.

# What a device's thread publishes about one cycle, beside the readings.
cdef struct Cycle:
    uint32_t generation  # Which description of the device the slots are laid out for.
    uint32_t status
    uint32_t code
    uint32_t streak  # How many cycles in a row have ended with this status.
    uint32_t process_count
    double taken_at  # When it began.
    double answered_at  # When the last one began in which the device answered, or 0.
    double deadline

# A row is this, then MAX_PROCESSES processes, then one double for each slot.
cdef struct Row:
    uint32_t sequence  # The sequence lock: see atomics.h.
    uint32_t busy  # The row's thread is in a cycle, and not asleep.
    uint32_t crashed  # The row's thread caused a fatal POSIX signal.
    double deadline  # The heartbeat moves this on between cycles, outside the sequence lock.
    Cycle cycle
    Freshness freshness[MAX_FAMILIES]

# As model.demand.Schedule.
cdef struct Schedule:
    double phase, period, until

# As model.demand.Demand. The agent writes it with no lock, since a torn read only shifts one call.
# All zeros, as it starts, ask for the fixed pace.
cdef struct Demand:
    uint32_t is_adaptive
    double fixed_until
    double longest_gap, slack
    Schedule schedules[MAX_COLLECTORS]
    unsigned char judged[MAX_FAMILIES]

cdef inline Process *processes_of(Row *row) noexcept nogil:
    return <Process *>(row + 1)

cdef inline double *values_of(Row *row) noexcept nogil:
    return <double *>(processes_of(row) + <int>MAX_PROCESSES)

cdef inline bint is_same(double one, double other) noexcept nogil:
    return one == other or (isnan(one) and isnan(other))

cdef inline size_t next_difference(
    const double *one, const double *other, size_t slot, size_t slots
) noexcept nogil:
    """The first slot from `slot` on whose bits differ, or `slots`. Most readings never change."""
    while slot + 8 <= slots and memcmp(one + slot, other + slot, 8 * sizeof(double)) == 0:
        slot += 8
    while slot < slots and memcmp(one + slot, other + slot, sizeof(double)) == 0:
        slot += 1
    return slot

# A memoryview would do, but taking one costs more than a whole cycle's comparisons.
cdef inline double *doubles_of(array values, Py_ssize_t count) except NULL:
    if values is None or values.ob_descr.typecode != c"d" or len(values) != count or count == 0:
        raise ValueError(f"this takes an array of {count} doubles")
    return values.data.as_doubles

cdef class Snapshot:
    cdef char *memory
    # Holds a row's values until their read is known to be whole. All copies share it, since
    # `RowCopy.pull` keeps the GIL from start to end.
    cdef double *incoming
    cdef size_t size, row_size
    cdef readonly size_t rows, slots
    cdef Row *row(self, size_t number) except NULL
    cdef Demand *demand(self) noexcept nogil

cdef class RowCopy:
    cdef readonly array values
    cdef readonly array freshness  # Two numbers for each family, as in `Freshness`.
    cdef readonly unsigned pulls  # Goes up with each cycle that is copied.
    cdef readonly unsigned shape  # Goes up when a slot gets its first value.
    cdef readonly unsigned process_changes  # Goes up when the list of processes changes.
    cdef unsigned pid_changes  # Goes up only when a process comes or goes.
    cdef size_t slots
    cdef char *seen
    cdef Process *table
    cdef Cycle cycle
    cdef double heartbeat_deadline
    cdef bint blanked
    cpdef bint pull(self, Snapshot snapshot, size_t number, uint32_t generation) except -1
    cdef void take_values(self, double *values, const double *incoming) noexcept
    cdef void take_processes(self, const Process *table, uint32_t count) noexcept
    cpdef bint is_overdue(self, double now) noexcept
