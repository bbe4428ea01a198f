# cython: language_level=3, autotestdict=False, auto_pickle=False, cdivision=True
"""Compares each cycle with the last that health judged, so that Python can sleep through the rest.

`health/calm.py` says which changes matter. Here they are only looked for.
"""

cimport cython
from cpython.array cimport array
from libc.math cimport NAN, fabs, fmod, isnan
from libc.stdint cimport uint32_t
from libc.stdlib cimport calloc, free, qsort
from posix.time cimport CLOCK_REALTIME, clock_gettime, nanosleep, timespec

from gpuward._fast.heartbeat cimport as_timespec, monotonic
from gpuward._fast.snapshot cimport STATUS_ANSWERING, RowCopy, Snapshot, doubles_of, is_same
from gpuward._fast.tape cimport Tape

# As model.tripwires.Limits.
cdef struct Limits:
    int load, load_fallback, clock, heat
    double busy, equal_load, slower, hotter, slower_than_before, clearly_faster
    int fewest_siblings

# One device's readings of the present cycle, as far as they are compared with other devices'.
cdef struct Pace:
    int model
    bint is_throttled
    double load, clock, heat, best_clock


cdef double wall_at_boot() noexcept nogil:
    cdef timespec wall
    clock_gettime(CLOCK_REALTIME, &wall)
    return wall.tv_sec + wall.tv_nsec / 1e9 - monotonic()


cdef int side_of(double value, double level) noexcept nogil:
    return 2 if isnan(value) else (value > level) - (value < level)


cdef int compare(const void *one, const void *other) noexcept nogil:
    return side_of((<const double *>one)[0], (<const double *>other)[0])


cdef double median(double *values, int count, int fewest) noexcept nogil:
    if count < fewest:
        return NAN
    qsort(values, <size_t>count, sizeof(double), compare)
    return (values[(count - 1) // 2] + values[count // 2]) / 2


@cython.internal
cdef class DeviceWires:
    """One device's tripwires, with the values that they were set at."""

    cdef array steady, expected
    cdef list levels
    cdef Py_ssize_t slots
    cdef double energy, best_clock
    cdef int model

    def __cinit__(self, wanted, values, int model, int energy):
        self.slots, self.steady = len(values), array("H", wanted.steady)
        self.expected = array("d", [values[slot] for slot in wanted.steady])
        self.levels = [(slot, level, side_of(values[slot], level)) for slot, level in wanted.levels]
        self.energy, self.best_clock, self.model = values[energy], wanted.best_clock, model

    cdef bint has_changed(self, const double *values) except -1:
        cdef const unsigned short *steady = self.steady.data.as_ushorts
        cdef Py_ssize_t at, slot
        for at in range(len(self.steady)):
            if not is_same(values[steady[at]], self.expected.data.as_doubles[at]):
                return True
        for slot, level, side in self.levels:
            if side_of(values[slot], level) != side:
                return True
        return False


cdef class Tripwires:
    """A `model.tripwires.Wires`, set at the devices' present `values`."""

    cdef list devices
    cdef Limits limits
    cdef array throttles
    cdef int energy
    cdef Pace *paces
    cdef double *clocks
    cdef double *heats

    def __cinit__(self, wires, list values not None):
        models = [device.model for device in wires.devices]
        self.devices = [
            DeviceWires(device, readings, models.index(device.model), wires.energy)
            for device, readings in zip(wires.devices, values, strict=True)
        ]
        self.limits, self.throttles = wires.limits._asdict(), array("H", wires.limits.throttles)
        self.energy = wires.energy
        self.paces = <Pace *>calloc(len(values) + 1, sizeof(Pace))
        self.clocks = <double *>calloc(len(values) + 1, sizeof(double))
        self.heats = <double *>calloc(len(values) + 1, sizeof(double))
        if self.paces == NULL or self.clocks == NULL or self.heats == NULL:
            raise MemoryError

    def __dealloc__(self):
        free(self.paces)
        free(self.clocks)
        free(self.heats)

    cpdef bint are_tripped(self, list values) except -1:
        """Whether this cycle needs judging. If not, the next one is compared with its energy."""
        cdef DeviceWires device
        cdef const double *readings
        cdef int number
        if len(values) != len(self.devices):
            raise ValueError("the tripwires are for other devices")
        for number, device in enumerate(self.devices):
            readings = doubles_of(values[number], device.slots)
            if device.has_changed(readings) or readings[self.energy] < device.energy:
                return True
            self.paces[number] = self.pace_of(device, readings)
        for number in range(len(values)):
            if self.stands_out(number, len(values)):
                return True
        for number, device in enumerate(self.devices):
            device.energy = doubles_of(values[number], device.slots)[self.energy]
        return False

    def energies(self):
        """Each device's energy counter, in the last cycle that needed no judging."""
        return [(<DeviceWires>device).energy for device in self.devices]

    cdef Pace pace_of(self, DeviceWires device, const double *values):
        cdef Limits *limits = &self.limits
        cdef Py_ssize_t at
        cdef bint is_throttled = False
        cdef double load = values[limits.load]
        for at in range(len(self.throttles)):
            is_throttled |= values[self.throttles.data.as_ushorts[at]] == 1
        return Pace(
            device.model,
            is_throttled,
            load if load >= 0 else values[limits.load_fallback],
            values[limits.clock],
            values[limits.heat],
            device.best_clock,
        )

    cdef bint stands_out(self, int number, int count) noexcept nogil:
        """Whether a device is faster than ever, or is what `health.stragglers` would find."""
        cdef Limits *limits = &self.limits
        cdef Pace *own = &self.paces[number]
        cdef Pace *other
        cdef int at, busy = 0, clocks = 0, heats = 0
        if not own.load >= limits.busy:
            return False
        if own.clock > limits.clearly_faster * own.best_clock:
            return True
        for at in range(count):
            other = &self.paces[at]
            if other.model != own.model or not other.load >= limits.busy:
                continue
            busy += 1
            if at != number and fabs(other.load - own.load) <= limits.equal_load:
                self.clocks[clocks], self.heats[heats] = other.clock, other.heat
                clocks += other.clock > 0
                heats += other.heat > 0
        if busy <= limits.fewest_siblings:
            return own.clock < limits.slower_than_before * own.best_clock and not own.is_throttled
        return (
            own.clock < limits.slower * median(self.clocks, clocks, limits.fewest_siblings)
            or own.heat > limits.hotter + median(self.heats, heats, limits.fewest_siblings)
        )


@cython.internal
cdef class Post:
    """One device that the lookout watches, and how it was when health last saw it."""

    cdef RowCopy copy
    cdef Snapshot snapshot
    cdef Tape tape
    cdef size_t row
    cdef uint32_t generation, code, shape, pid_changes

    def __cinit__(
        self,
        RowCopy copy not None,
        Snapshot snapshot not None,
        size_t row,
        uint32_t generation,
        Tape tape not None,
    ):
        self.copy, self.snapshot, self.tape = copy, snapshot, tape
        self.row, self.generation = row, generation
        self.code, self.shape, self.pid_changes = copy.cycle.code, copy.shape, copy.pid_changes

    cdef bint has_news(self, double now) except -1:
        """Take its latest cycle. True if anything but its readings' values has changed."""
        cdef RowCopy copy = self.copy
        copy.pull(self.snapshot, self.row, self.generation)
        return (
            copy.cycle.status != STATUS_ANSWERING
            or copy.is_overdue(now)
            or copy.cycle.code != self.code
            or copy.shape != self.shape
            or copy.pid_changes != self.pid_changes
        )


cdef class Lookout:
    """Looks at each cycle in Python's place, until one needs judging or `until` has come.

    Each of `posts` is (row copy, snapshot, row, generation, tape), of a device that answers. A look
    is `lag` after each multiple of `interval`. It takes microseconds, and holds the GIL so that
    nothing else sees a copy half updated.
    """

    cdef public double until  # Set it to 0 to have the copies left alone from now on.
    cdef readonly unsigned long long quiet_cycles
    cdef list posts, values
    cdef Tripwires tripwires
    cdef double interval, lag, booted

    def __cinit__(
        self,
        list posts not None,
        Tripwires tripwires not None,
        *,
        double interval,
        double lag,
        double until,
    ):
        self.posts, self.tripwires = [Post(*post) for post in posts], tripwires
        self.values = [(<Post>post).copy.values for post in self.posts]
        self.interval, self.lag, self.until = interval, lag, until
        self.booted = wall_at_boot()

    def watch(self):
        """Returns at the moment for judging the first cycle that needs it. Call it on a thread."""
        cdef timespec pause
        while True:
            with nogil:
                pause = as_timespec(self.interval - fmod(monotonic() - self.lag, self.interval))
                while nanosleep(&pause, &pause) != 0:
                    pass
            if not self.look(monotonic()):
                return

    cdef bint look(self, double now) except -1:
        """Take in the latest cycle. False if it needs judging."""
        cdef Post post
        # Some of health's deadlines go by the wall clock, which may have been set.
        if now >= self.until or fabs(wall_at_boot() - self.booted) > 1:
            return False
        for post in self.posts:
            if post.has_news(now):
                return False
        if self.tripwires.are_tripped(self.values):
            return False
        for post in self.posts:
            post.tape.add(post.copy.cycle.taken_at, post.copy.values)
        self.quiet_cycles += 1
        return True
