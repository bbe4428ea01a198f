# cython: language_level=3, autotestdict=False, auto_pickle=False
"""Memory shared between a sampler and the agent: a row for each device, then the `Demand`."""

from os import ftruncate

from cpython.array cimport array
from cpython.exc cimport PyErr_SetFromErrno
from libc.math cimport NAN, fmax, isnan, round
from libc.signal cimport SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, raise_
from libc.stdlib cimport calloc, free
from libc.string cimport memcmp, memcpy, memset
from posix.mman cimport MAP_FAILED, MAP_SHARED, PROT_READ, PROT_WRITE, mmap, munmap
from posix.signal cimport SA_ONSTACK, SA_RESETHAND, sigaction, sigaction_t

from gpuward._fast.heartbeat cimport monotonic

cdef extern from "<pthread.h>" nogil:
    ctypedef unsigned pthread_key_t
    int pthread_key_create(pthread_key_t *key, void (*destructor)(void *))
    int pthread_setspecific(pthread_key_t key, const void *value)
    void *pthread_getspecific(pthread_key_t key)

cdef extern from "<sched.h>" nogil:
    int sched_yield()

cdef extern from "<unistd.h>" nogil:
    long syscall(long number, ...)

cdef extern from "<sys/syscall.h>":
    long SYS_memfd_create

cdef unsigned MFD_CLOSE_ON_EXEC = 1
# A write takes about a microsecond. A reader that overlaps this many keeps its older copy.
cdef int READ_ATTEMPTS = 8

cdef pthread_key_t row_of_thread
pthread_key_create(&row_of_thread, NULL)


cdef void mark_crashed_row(int number) noexcept nogil:
    cdef Row *row = <Row *>pthread_getspecific(row_of_thread)
    if row != NULL:
        store_release(&row.crashed, 1)
    raise_(number)


cdef void fill_with_nan(array values) noexcept:
    cdef Py_ssize_t at
    for at in range(len(values)):
        values.data.as_doubles[at] = NAN


def new_memory():
    """A descriptor for a snapshot. Pythons built for old C libraries lack os.memfd_create."""
    cdef const char *name = b"gpuward-snapshot"
    cdef long fd = syscall(SYS_memfd_create, name, MFD_CLOSE_ON_EXEC)
    if fd < 0:
        PyErr_SetFromErrno(OSError)
    return fd


def record_crashes():
    """From now on a fatal POSIX signal marks the row of the thread that caused it."""
    cdef sigaction_t action
    memset(&action, 0, sizeof(action))
    action.sa_handler = mark_crashed_row
    action.sa_flags = SA_ONSTACK | SA_RESETHAND
    for number in (SIGSEGV, SIGBUS, SIGABRT, SIGFPE, SIGILL):
        sigaction(number, &action, NULL)


cdef class Snapshot:
    """A mapping of the shared memory in `fd`. The sampler writes it, and the agent reads it."""

    def __cinit__(self, int fd, size_t rows, size_t slots):
        self.rows, self.slots = rows, slots
        self.row_size = sizeof(Row) + MAX_PROCESSES * sizeof(Process) + slots * sizeof(double)
        self.size = rows * self.row_size + sizeof(Demand)
        ftruncate(fd, self.size)
        cdef void *memory = mmap(NULL, self.size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)
        if memory == MAP_FAILED:
            PyErr_SetFromErrno(OSError)
        self.memory = <char *>memory
        self.incoming = <double *>calloc(slots, sizeof(double))
        if self.incoming == NULL:
            raise MemoryError

    def __dealloc__(self):
        free(self.incoming)
        if self.memory != NULL:
            munmap(self.memory, self.size)

    cdef Row *row(self, size_t number) except NULL:
        if number >= self.rows:
            raise IndexError(f"the snapshot has no row {number}")
        return <Row *>(self.memory + number * self.row_size)

    cdef Demand *demand(self) noexcept nogil:
        return <Demand *>(self.memory + self.rows * self.row_size)

    def set_demand(self, demand):
        """Tell the sampler what is wanted of it: a `model.demand.Demand`."""
        cdef Demand new
        cdef size_t family
        if len(demand.schedules) > MAX_COLLECTORS or max(demand.judged, default=0) >= MAX_FAMILIES:
            raise ValueError("the demand does not fit the snapshot")
        memset(&new, 0, sizeof(new))
        new.is_adaptive, new.fixed_until = True, demand.fixed_until
        new.longest_gap, new.slack = demand.longest_gap, demand.slack
        for number, (phase, period, until) in enumerate(demand.schedules):
            new.schedules[number] = Schedule(phase, period, until)
        for family in demand.judged:
            new.judged[family] = True
        self.demand()[0] = new

    def claim(self, size_t number):
        """If the calling thread crashes, `suspects` is to name this row."""
        pthread_setspecific(row_of_thread, self.row(number))

    def suspects(self):
        """The rows whose threads crashed or, if no crash handler ran, those in mid-cycle."""
        crashed = [number for number in range(self.rows) if self.row(number).crashed]
        return crashed or [number for number in range(self.rows) if self.row(number).busy]


cdef class RowCopy:
    """A private copy of one row, in the agent. An absent value is NaN."""

    def __cinit__(self, size_t slots):
        self.values = array("d", [NAN]) * slots
        self.slots = slots
        self.freshness = array("d", [NAN]) * (2 * <int>MAX_FAMILIES)
        self.seen = <char *>calloc(slots, 1)
        self.table = <Process *>calloc(MAX_PROCESSES, sizeof(Process))
        if self.seen == NULL or self.table == NULL:
            raise MemoryError

    def __dealloc__(self):
        free(self.seen)
        free(self.table)

    cpdef bint pull(self, Snapshot snapshot, size_t number, uint32_t generation) except -1:
        """Copy the row if it is new, whole, and laid out for `generation`.

        A copy that was blanked is filled again if the late call turns out to have been only slow.
        """
        cdef Row *row = snapshot.row(number)
        cdef Process table[MAX_PROCESSES]
        cdef Freshness freshness[MAX_FAMILIES]
        cdef Cycle cycle
        cdef uint32_t sequence
        cdef int _attempt
        if snapshot.slots != self.slots:
            raise ValueError("the snapshot has another layout")
        # Read before the cycle: after a stall it moves on only once a newer cycle is there.
        cdef double deadline = load_time(&row.deadline)
        cdef bint revived = self.blanked and deadline > monotonic()
        if deadline:
            self.heartbeat_deadline = deadline
        for _attempt in range(READ_ATTEMPTS):
            sequence = load_acquire(&row.sequence)
            cycle = row.cycle
            if sequence == 0 or cycle.taken_at < self.cycle.taken_at:
                return False
            if cycle.taken_at == self.cycle.taken_at and not revived:
                return False
            cycle.process_count = min(cycle.process_count, <uint32_t>MAX_PROCESSES)
            memcpy(table, processes_of(row), cycle.process_count * sizeof(Process))
            memcpy(freshness, row.freshness, sizeof(freshness))
            memcpy(snapshot.incoming, values_of(row), snapshot.slots * sizeof(double))
            if read_was_whole(&row.sequence, sequence):
                break
            sched_yield()
        else:
            return False
        if cycle.status == STATUS_ANSWERING and cycle.generation != generation:
            return False
        self.take_processes(table, cycle.process_count)
        self.cycle = cycle
        self.blanked = False
        self.pulls += 1
        memcpy(doubles_of(self.freshness, 2 * MAX_FAMILIES), freshness, sizeof(freshness))
        self.take_values(doubles_of(self.values, self.slots), snapshot.incoming)
        return True

    cdef void take_values(self, double *values, const double *incoming) noexcept:
        cdef size_t slot = next_difference(values, incoming, 0, self.slots)
        while slot < self.slots:
            values[slot] = incoming[slot]
            if not self.seen[slot] and not isnan(incoming[slot]):
                self.seen[slot] = 1
                self.shape += 1
            slot = next_difference(values, incoming, slot + 1, self.slots)

    cdef void take_processes(self, const Process *table, uint32_t count) noexcept:
        cdef uint32_t at
        cdef bint are_others = count != self.cycle.process_count
        for at in range(count):
            are_others |= table[at].pid != self.table[at].pid
        self.pid_changes += are_others
        if are_others or memcmp(table, self.table, count * sizeof(Process)):
            memcpy(self.table, table, count * sizeof(Process))
            self.process_changes += 1

    cpdef bint is_overdue(self, double now) noexcept:
        """Whether the call under way, or the next one, has taken too long."""
        return now > max(self.cycle.deadline, self.heartbeat_deadline)

    def blank(self):
        """Make every reading absent until the row is pulled again."""
        self.blanked = True
        fill_with_nan(self.values)
        fill_with_nan(self.freshness)
        if self.cycle.process_count:
            self.cycle.process_count = 0
            self.process_changes += 1

    def seen_slots(self):
        """The slots that have ever held a value. `shape` changes when they do."""
        return [slot for slot in range(self.slots) if self.seen[slot]]

    def processes(self):
        """(pid, GPU instance or -1, bytes, utilisation, occupancy) for each process."""
        return [
            (found.pid, found.gpu_instance, found.memory, found.utilization, found.occupancy)
            for found in self.table[: self.cycle.process_count]
        ]

    @property
    def status(self):
        return self.cycle.status

    @property
    def code(self):
        return self.cycle.code

    @property
    def streak(self):
        return self.cycle.streak

    @property
    def taken_at(self):
        return self.cycle.taken_at

    @property
    def answered_at(self):
        return self.cycle.answered_at


def oldest_readings(list devices not None, double now, array oldest not None):
    """For each family, the greatest age and the greatest `max_age` among the devices.

    Each of `devices` is a `RowCopy.freshness`, and `oldest` is laid out as one.
    """
    cdef double *ages = doubles_of(oldest, 2 * MAX_FAMILIES)
    cdef const double *freshness
    cdef int at
    fill_with_nan(oldest)
    for device in devices:
        freshness = doubles_of(device, 2 * MAX_FAMILIES)
        for at in range(0, 2 * <int>MAX_FAMILIES, 2):
            if not isnan(freshness[at]):
                ages[at] = fmax(ages[at], round(max(now - freshness[at], 0.0) * 1e3) / 1e3)
                ages[at + 1] = fmax(ages[at + 1], round(freshness[at + 1] * 1e3) / 1e3)
