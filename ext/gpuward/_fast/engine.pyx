# cython: language_level=3, autotestdict=False, auto_pickle=False, cdivision=True
# cython: boundscheck=False, wraparound=False, initializedcheck=False
"""Runs one device's plan without the GIL, and publishes each cycle to its row.

A plan is a list of steps, each a vendor call that fills some slots. A step is skipped while
earlier steps fill all of its slots, so a fallback is just a later step for the same slots.

Slot: the position of one reading in a device's array of values.
Cycle: one pass over the steps that are due.
Vital step: one whose answer shows that the device is alive. These come first in a plan.
Blocking step: one that takes about a second. It runs on a side thread, so as not to delay a cycle.
Stall: a call that outlasts its timeout. heartbeat.pxd has the rules.
Paced step: a costly one that runs only as often as it is collected. pacing.pxd has the rules.
"""

from cpython.ref cimport PyObject
from libc.math cimport INFINITY, NAN, ceil, floor
from libc.stdint cimport uint16_t, uint32_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy, memset
from posix.time cimport timespec

from gpuward._fast.heartbeat cimport (
    BLOCKING_ALLOWANCE,
    SIDE_DONE,
    SIDE_IDLE,
    SIDE_WORKING,
    SLOW_CALL,
    as_timespec,
    beat,
    expect_call,
    monotonic,
)
from gpuward._fast.pacing cimport (
    Pacing,
    cycles_in,
    gap_of,
    is_put_off,
    note_reading,
    side_allowance,
    write_freshness,
)
from gpuward._fast.snapshot cimport (
    MAX_PROCESSES,
    PROCESSES_FAMILY,
    STATUS_ANSWERING,
    STATUS_ERRORING,
    STATUS_LOST,
    STATUS_VANISHED,
    Process,
    Row,
    Snapshot,
    Status,
    begin_write,
    end_write,
    load_acquire,
    processes_of,
    store_release,
    values_of,
)
from gpuward._fast.step cimport (
    ANSWERED,
    FAILED,
    LOST,
    UNOWNED,
    UNSUPPORTED,
    Frame,
    Outcome,
    Step,
    note_support,
    put,
)
from gpuward._fast.turns cimport Turns

cdef extern from "<poll.h>" nogil:
    cdef struct pollfd:
        int fd
        short events
        short revents
    short POLLIN
    int ppoll(pollfd *fds, unsigned long count, const timespec *timeout, const void *mask)

cdef extern from "<semaphore.h>" nogil:
    ctypedef struct sem_t:
        pass
    int sem_init(sem_t *semaphore, int shared, unsigned value)
    int sem_post(sem_t *semaphore)
    int sem_wait(sem_t *semaphore)

cdef enum:
    MAX_STEPS = 256

# A step that stalls twice in a row waits this long, or no cycle would ever be published.
cdef double STALLING_RETRY = 300
# Blocking calls get at most a fifth of a device's time.
cdef double BLOCKING_REST = 5
# After a cycle that overran the interval, the driver is left alone for as long, up to this.
cdef double LONGEST_REST = 10


cdef bint is_needed(Step step, Frame *frame) noexcept nogil:
    """False if earlier steps fill all of its slots."""
    cdef int target
    for target in range(step.target_count):
        if frame.owners[step.targets[target]] >= frame.rank:
            return True
    return step.target_count == 0


cdef void release(Step step, Frame *frame) noexcept nogil:
    """Empty the slots that this step filled last time."""
    cdef int target, slot
    for target in range(step.target_count):
        slot = step.targets[target]
        if frame.owners[slot] == frame.rank:
            frame.owners[slot] = UNOWNED
            frame.values[slot] = NAN
    if step.lists_processes:
        frame.process_count = 0


cdef void free_frame(Frame *frame) noexcept nogil:
    free(frame.values)
    free(frame.owners)
    free(frame.processes)
    free(frame.last_watched)


cdef class DeviceSampler:
    """The loop that reads one device. It runs on that device's thread, and writes its row."""

    cdef Snapshot snapshot
    cdef Row *row
    cdef double interval
    cdef int stop_fd, dropped_slot, errors_slot, energy_slot
    cdef const double[::1] low, high
    cdef const unsigned char[::1] watched, families
    cdef Pacing pacing
    cdef Turns turns, side_turns
    cdef double took  # How long the latest cycle lasted.
    cdef Frame frame
    cdef list plan
    cdef PyObject *steps[MAX_STEPS]
    cdef int step_count
    cdef uint32_t generation
    cdef double next_cycle

    # The side thread runs one blocking step at a time, into a frame of its own.
    cdef Frame side_frame
    cdef sem_t side_start
    cdef uint32_t side_state
    cdef int side_rank
    cdef Outcome side_outcome
    cdef PyObject *side_step
    cdef object side_keepalive  # Keeps `side_step` alive if the plan is replaced during its call.

    def __cinit__(
        self,
        Snapshot snapshot not None,
        size_t row,
        *,
        double interval,
        int stop_fd,
        const double[::1] low not None,
        const double[::1] high not None,
        const unsigned char[::1] watched not None,
        const unsigned char[::1] families not None,
        size_t dropped_slot,
        size_t errors_slot,
        size_t energy_slot,
        Turns turns not None,
        Turns side_turns not None,
    ):
        """`low`, `high`, `watched` and `families` have an entry for each slot."""
        lengths = {len(low), len(high), len(watched), len(families)}
        highest_slot = max(dropped_slot, errors_slot, energy_slot)
        if lengths != {snapshot.slots} or highest_slot >= snapshot.slots:
            raise ValueError("the limits do not fit the snapshot")
        if max(families) >= PROCESSES_FAMILY:
            raise ValueError(f"there can be at most {<int>PROCESSES_FAMILY} readings")
        self.snapshot = snapshot
        self.turns, self.side_turns = turns, side_turns
        self.row = snapshot.row(row)
        self.interval = interval
        self.pacing = Pacing(snapshot.demand(), &families[0], interval, interval)
        self.stop_fd = stop_fd
        self.low, self.high, self.watched, self.families = low, high, watched, families
        self.dropped_slot, self.errors_slot = dropped_slot, errors_slot
        self.energy_slot = energy_slot
        self.plan = []
        self.allocate(&self.frame)
        self.allocate(&self.side_frame)
        self.frame.heart.deadline = &self.row.deadline
        sem_init(&self.side_start, 0, 0)
        store_release(&self.row.busy, 1)

    cdef int allocate(self, Frame *frame) except -1:
        frame.values = <double *>calloc(self.snapshot.slots, sizeof(double))
        frame.owners = <uint16_t *>calloc(self.snapshot.slots, sizeof(uint16_t))
        frame.processes = <Process *>calloc(MAX_PROCESSES, sizeof(Process))
        frame.last_watched = <double *>calloc(self.snapshot.slots, sizeof(double))
        if not (frame.values and frame.owners and frame.processes and frame.last_watched):
            raise MemoryError
        frame.low, frame.high, frame.watched = &self.low[0], &self.high[0], &self.watched[0]
        frame.heart.side_state = &self.side_state
        frame.heart.interval = self.interval
        frame.heart.since = monotonic()
        self.clear(frame)
        return 0

    def __dealloc__(self):
        free_frame(&self.frame)
        free_frame(&self.side_frame)

    def set_plan(self, steps, uint32_t generation):
        """Replace the plan. Every step is tried afresh, in a cycle that is due at once."""
        cdef Step step
        plan = list(steps)
        if len(plan) > MAX_STEPS:
            raise ValueError(f"a plan has at most {<int>MAX_STEPS} steps")
        for step in plan:
            if not all(0 <= slot < self.snapshot.slots for slot in (*step.slots, max(step.guide, 0))):
                raise ValueError("a step's slot is outside the snapshot")
        if load_acquire(&self.side_state) != SIDE_IDLE:
            self.side_keepalive = <object>self.side_step
        self.plan = plan
        self.step_count = len(plan)
        self.generation = generation
        for rank, step in enumerate(plan):
            self.steps[rank] = <PyObject *>step
        self.reset()
        self.next_cycle = 0

    @property
    def needs_side_thread(self):
        return any([(<Step>step).blocking for step in self.plan])

    @property
    def lost(self):
        return self.row.cycle.status == STATUS_LOST

    def run(self, double seconds):
        """Sample for about `seconds`. False at once if the device stops answering, or on stop."""
        cdef bint answering
        cdef double until = monotonic() + seconds
        with nogil:
            while True:
                answering = self.sleep() and self.cycle()
                if not answering or self.next_cycle > until:
                    break
        return answering

    def report_silent(self, *, Status status, uint32_t code):
        """Publish a cycle in which the device could not even be identified."""
        self.reset()
        self.frame.code = code
        self.frame.now = monotonic()
        self.publish(status, 0)

    def beat(self):
        """Move the deadline on, because a call that was made from Python has returned."""
        cdef double began = self.frame.heart.since
        if beat(&self.frame.heart) and self.next_cycle:
            self.next_cycle += self.frame.heart.since - began  # The driver still needs its pause.

    def reading(self, size_t slot):
        """A value of the latest cycle, or NaN."""
        if slot >= self.snapshot.slots:
            raise IndexError(f"the snapshot has no slot {slot}")
        return self.frame.values[slot]

    def wait(self):
        """Sleep until the next cycle is due, or until stop."""
        with nogil:
            self.sleep()

    def serve_blocking_steps(self):
        """Run blocking steps on the calling thread, until `end_side_thread`."""
        with nogil:
            while True:
                if sem_wait(&self.side_start) != 0:
                    continue
                if self.side_step == NULL:
                    break
                self.clear(&self.side_frame)
                if (<Step>self.side_step).took < SLOW_CALL:
                    self.side_turns.take(self.row)
                self.side_frame.now = self.side_frame.heart.since = monotonic()
                self.side_outcome = (<Step>self.side_step).timed_read(&self.side_frame)
                self.side_turns.give_up(self.row)
                store_release(&self.side_state, SIDE_DONE)

    def end_side_thread(self):
        """Let the side thread return, once its call has."""
        cdef timespec pause = timespec(0, 10_000_000)
        with nogil:
            while load_acquire(&self.side_state) == SIDE_WORKING:
                ppoll(NULL, 0, &pause, NULL)
            self.side_step = NULL
            sem_post(&self.side_start)

    cdef bint sleep(self) noexcept nogil:
        """Wait for the next cycle, and for this device's turn. False if the sampler is stopping.

        It has had the turn until now, so that the calls which Python makes after a cycle share it.
        """
        cdef pollfd stop = pollfd(self.stop_fd, POLLIN, 0)
        cdef timespec timeout
        cdef int ready = -1
        self.turns.give_up(self.row)
        beat(&self.frame.heart)
        expect_call(&self.frame.heart, max(self.next_cycle, self.frame.heart.since))
        store_release(&self.row.busy, 0)
        while ready < 0:
            timeout = as_timespec(max(self.next_cycle - monotonic(), 0.0))
            ready = ppoll(&stop, 1, &timeout, NULL)
        beat(&self.frame.heart)
        # A slow device would use up the patience of all the others in every cycle.
        if ready == 0 and self.took < self.turns.patience:
            self.turns.take(self.row)
            expect_call(&self.frame.heart, monotonic())
        store_release(&self.row.busy, ready == 0)
        return ready == 0

    cdef bint cycle(self) noexcept nogil:
        """Run and publish one cycle. False if the device did not answer."""
        cdef Frame *frame = &self.frame
        cdef double allowance = frame.heart.allowance
        if frame.heart.stalled:
            self.recover_from_stall()
        frame.now = frame.heart.since
        frame.code = frame.code_weight = 0
        frame.had_error = frame.cycle_asks_reset = False
        self.collect_side_result()
        cdef double energy = frame.values[self.energy_slot]
        cdef Outcome life = self.run_steps()
        if life == ANSWERED and frame.values[self.energy_slot] < energy:
            life = self.run_remaining_steps()
        if life != ANSWERED:
            self.reset()
            if life == LOST:
                self.publish(STATUS_LOST, allowance)
            else:
                self.publish(STATUS_ERRORING if frame.had_error else STATUS_VANISHED, allowance)
            return False
        if not frame.heart.stalled:
            self.start_side_step()
            self.publish(STATUS_ANSWERING, allowance)
        return True

    cdef Outcome run_steps(self) noexcept nogil:
        """Returns what the vital steps say of the device. A stall cuts an answering cycle short."""
        cdef Outcome outcome, life = UNSUPPORTED
        cdef int rank
        cdef bint vital
        for rank in range(self.step_count):
            vital = (<Step>self.steps[rank]).vital
            # Vital steps lead the plan: a device that refuses them all is asked nothing more.
            if life != ANSWERED and not vital:
                break
            self.frame.rank = <uint16_t>rank
            outcome = self.run_step(<Step>self.steps[rank])
            if outcome == LOST or vital:
                life = max(life, outcome)
            if life == ANSWERED and self.is_slow_and_stopping():
                self.frame.heart.stalled = True  # The cycle is given up, as after a stall.
            if life == LOST or (life == ANSWERED and self.frame.heart.stalled):
                break
        return life

    cdef Outcome run_remaining_steps(self) noexcept nogil:
        """The energy has begun again, so the driver has. Nothing from before may be shown with it.

        Health would take an old reading for proof that the links have come up since.
        """
        cdef int rank
        for rank in range(self.step_count):
            if self.frame.heart.stalled:
                break
            if (<Step>self.steps[rank]).read_at == self.frame.now:
                continue
            if not ((<Step>self.steps[rank]).blocking or (<Step>self.steps[rank]).stalls):
                (<Step>self.steps[rank]).due = 0
                self.frame.rank = <uint16_t>rank
                if self.run_step(<Step>self.steps[rank]) == LOST:
                    return LOST
        return ANSWERED

    cdef bint is_slow_and_stopping(self) noexcept nogil:
        """The library is shut down soon after a stop, which a slow cycle would outlast."""
        cdef pollfd stop = pollfd(self.stop_fd, POLLIN, 0)
        cdef timespec at_once = timespec(0, 0)
        if self.frame.heart.since - self.frame.now < SLOW_CALL:
            return False
        return ppoll(&stop, 1, &at_once, NULL) > 0

    cdef Outcome run_step(self, Step step) noexcept nogil:
        cdef Outcome outcome
        cdef Frame *frame = &self.frame
        cdef uint32_t troubles = frame.dropped + frame.errors
        step.gap = gap_of(&self.pacing, step, frame)
        # A blocking step that asked for a reset runs here, so that each cycle has its own answer.
        if step.blocking and not step.asks_reset:
            if is_put_off(&self.pacing, step, frame):
                step.expires = max(step.expires, frame.now + side_allowance(&self.pacing))
            elif frame.now > step.expires:
                release(step, frame)
            return UNSUPPORTED
        if not self.is_due(step):
            step.asks_reset = False
            return UNSUPPORTED
        release(step, frame)
        outcome = step.timed_read(frame)
        step.stalls = step.stalls + 1 if frame.heart.stalled else 0
        step.asks_reset = frame.step_asks_reset
        frame.cycle_asks_reset |= step.asks_reset
        if outcome == ANSWERED and step.vital and step.target_count:
            frame.has_had_vitals = True
        self.note_outcome(step, outcome, step.period)
        cdef bint is_whole = outcome == ANSWERED and frame.dropped + frame.errors == troubles
        note_reading(step, frame, is_whole, frame.now)
        return outcome

    cdef bint is_due(self, Step step) noexcept nogil:
        return (
            self.frame.now >= max(step.due, step.support.retry_at)
            and is_needed(step, &self.frame)
            and not is_put_off(&self.pacing, step, &self.frame)
        )

    cdef void note_outcome(self, Step step, Outcome outcome, double period) noexcept nogil:
        cdef double cycles = cycles_in(&self.pacing, period, self.interval)
        note_support(&step.support, outcome, self.frame.now)
        if outcome == FAILED:
            self.frame.errors += 1
        # Health confirms a change with a second reading, so that must not be a copy of the first.
        if self.frame.read_again or step.asks_reset:
            step.due = 0
        else:
            # Half an interval before the nearest cycle, so that jitter never costs a whole one.
            step.due = self.frame.now + (cycles - 0.5) * self.interval
        if step.blocking:
            step.expires = self.frame.now + period + side_allowance(&self.pacing)

    cdef bint waits_for_side(self, Step step) noexcept nogil:
        return step.blocking and not step.asks_reset and self.is_due(step)

    cdef void start_side_step(self) noexcept nogil:
        """Start the most overdue blocking step."""
        cdef int rank, chosen = -1
        if load_acquire(&self.side_state) != SIDE_IDLE:
            return
        for rank in range(self.step_count):
            self.frame.rank = <uint16_t>rank
            if self.waits_for_side(<Step>self.steps[rank]):
                if chosen < 0 or (<Step>self.steps[rank]).due < (<Step>self.steps[chosen]).due:
                    chosen = rank
        if chosen < 0:
            return
        self.side_rank, self.side_step = chosen, self.steps[chosen]
        store_release(&self.side_state, SIDE_WORKING)
        sem_post(&self.side_start)

    cdef void collect_side_result(self) noexcept nogil:
        if load_acquire(&self.side_state) != SIDE_DONE:
            return
        if self.side_rank >= 0:
            self.frame.rank = <uint16_t>self.side_rank
            self.copy_side_result(<Step>self.side_step)
        store_release(&self.side_state, SIDE_IDLE)

    cdef void copy_side_result(self, Step step) noexcept nogil:
        cdef int target, slot
        cdef double period = max(
            step.period, self.interval, BLOCKING_REST * min(step.took, BLOCKING_ALLOWANCE)
        )
        release(step, &self.frame)
        self.frame.read_again = False
        step.asks_reset = self.side_frame.step_asks_reset
        step.stalls = 0
        for target in range(step.target_count):
            slot = step.targets[target]
            if self.side_frame.owners[slot] != UNOWNED:
                put(&self.frame, slot, self.side_frame.values[slot])
        self.note_outcome(step, self.side_outcome, period)
        note_reading(step, &self.frame, self.side_outcome == ANSWERED, self.side_frame.now)
        if step.due:
            step.due -= self.interval  # It started a cycle ago.

    cdef void clear(self, Frame *frame) noexcept nogil:
        cdef size_t slot
        for slot in range(self.snapshot.slots):
            frame.values[slot] = frame.last_watched[slot] = NAN
        memset(frame.owners, 0xFF, self.snapshot.slots * sizeof(uint16_t))
        frame.process_count = 0
        frame.power_ceiling = INFINITY

    cdef void reset(self) noexcept nogil:
        """Forget all readings, and make every step due."""
        cdef int rank
        self.clear(&self.frame)
        self.frame.heart.stalled = False
        self.side_rank = -1  # Whatever the side thread is reading now is out of date.
        for rank in range(self.step_count):
            (<Step>self.steps[rank]).reset()

    cdef void recover_from_stall(self) noexcept nogil:
        cdef int rank
        if load_acquire(&self.side_state) != SIDE_IDLE and self.side_rank >= 0:
            # The side thread's call may have held the card's lock.
            (<Step>self.side_step).stalls = (<Step>self.side_step).stalls + 1
        self.reset()
        for rank in range(self.step_count):
            if (<Step>self.steps[rank]).stalls >= 2 and not (<Step>self.steps[rank]).vital:
                (<Step>self.steps[rank]).due = self.frame.heart.since + STALLING_RETRY

    cdef void publish(self, Status status, double allowance) noexcept nogil:
        """Write the cycle to the row. The side thread may have delayed it by `allowance`."""
        cdef double now = monotonic()
        cdef Row *row = self.row
        expect_call(&self.frame.heart, now)
        if status == STATUS_ANSWERING:
            self.frame.values[self.dropped_slot] = self.frame.dropped
            self.frame.values[self.errors_slot] = self.frame.errors
        begin_write(&row.sequence)
        row.cycle.streak = row.cycle.streak + 1 if row.cycle.status == <uint32_t>status else 1
        row.cycle.status, row.cycle.code = status, self.frame.code
        row.cycle.generation = self.generation
        row.cycle.taken_at = self.frame.now
        if status == STATUS_ANSWERING:
            row.cycle.answered_at = self.frame.now
        row.cycle.deadline = now + self.frame.heart.timeout
        row.cycle.process_count = self.frame.process_count
        memcpy(processes_of(row), self.frame.processes, self.frame.process_count * sizeof(Process))
        memcpy(values_of(row), self.frame.values, self.snapshot.slots * sizeof(double))
        write_freshness(&self.pacing, self.steps, self.step_count, &self.frame, row.freshness)
        end_write(&row.sequence)
        self.frame.heart.overdue = False
        self.schedule(now, now - self.frame.now - allowance)

    cdef void schedule(self, double now, double took) noexcept nogil:
        self.took = took
        cdef double rest = min(took, LONGEST_REST) if took > max(self.interval, SLOW_CALL) else 0
        # All devices wake together, on multiples of the interval, so the CPU is idle in between.
        self.next_cycle = (floor((now + rest) / self.interval) + 1) * self.interval
        cdef double cycles = ceil((self.next_cycle - self.frame.now) / self.interval - 1e-6)
        self.pacing.stride = max(cycles, 1.0) * self.interval
