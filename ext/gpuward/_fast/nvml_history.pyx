# cython: language_level=3, autotestdict=False, auto_pickle=False, cdivision=True
"""NVML steps that look back over time: sample buffers, GPM and per-process use."""

from libc.math cimport NAN, isnan, round
from libc.stdlib cimport calloc, free
from libc.string cimport memset
from posix.time cimport CLOCK_REALTIME, clock_gettime, timespec

from gpuward._fast.codes cimport classify_nvml as classify
from gpuward._fast.step cimport ANSWERED, UNSUPPORTED, Frame, Outcome, Step, address, put
from gpuward._fast.heartbeat cimport beat
from gpuward._fast.nvml_abi cimport *
from gpuward._fast.snapshot cimport MAX_PROCESSES, Process

ctypedef unsigned (*gets_samples)(
    nvmlDevice_t, unsigned, unsigned long long, unsigned *, unsigned *, nvmlSample_t *
) noexcept nogil
ctypedef unsigned (*allocates_sample)(nvmlGpmSample_t *) noexcept nogil
ctypedef unsigned (*frees_sample)(nvmlGpmSample_t) noexcept nogil
ctypedef unsigned (*samples_device)(nvmlDevice_t, nvmlGpmSample_t) noexcept nogil
ctypedef unsigned (*samples_instance)(nvmlDevice_t, unsigned, nvmlGpmSample_t) noexcept nogil
ctypedef unsigned (*compares_samples)(nvmlGpmMetricsGet_t *) noexcept nogil
ctypedef unsigned (*lists)(nvmlDevice_t, unsigned *, void *) noexcept nogil
ctypedef unsigned (*lists_since)(
    nvmlDevice_t, nvmlProcessUtilizationSample_t *, unsigned *, unsigned long long
) noexcept nogil

cdef enum:
    PEAK_SECONDS = 30  # The highest value of each of these seconds is kept.
    MAX_RECORDS = 1024  # Drivers keep about 120 samples.
    MAX_GPM_METRICS = 32
    USUAL_RECORDS = 256
    UTILIZATION = -1  # In place of a lister's number, for `Processes.fetch`.
    MAX_LISTED = 1 << 18  # A count of processes beyond this is taken for garbage.
    LONGEST_PROCESS_RECORD = 32  # A sample of a process's utilisation is as long.

# nvml.h wants GPM samples over 100 ms apart.
cdef double SHORTEST_GPM_SPAN = 0.11
# How often a sample buffer is read whole, to see how far back it reaches.
cdef double DEPTH_CHECK_SECONDS = 60
# A cycle may begin this much later than the last did, as it waits for its turn.
cdef double CYCLE_JITTER = 0.2


cdef unsigned long long wall_microseconds() noexcept nogil:
    cdef timespec now
    clock_gettime(CLOCK_REALTIME, &now)
    return <unsigned long long>(now.tv_sec * 1_000_000 + now.tv_nsec // 1000)


cdef class Peak(Step):
    """The highest entry of one of the driver's sample buffers over the last 30 s.

    The driver overwrites old entries, so pacing must leave no gap that is longer than the buffer.
    """

    cdef gets_samples function
    cdef nvmlDevice_t device
    cdef unsigned kind
    cdef unsigned long long last_seen
    cdef double check_depth_at
    cdef double highest[PEAK_SECONDS]
    cdef long second_of[PEAK_SECONDS]

    def __init__(self, size_t function, size_t device, slots, arguments, **options):
        super().__init__(slots, **options)
        self.function, self.device = <gets_samples>address(function), <nvmlDevice_t>device
        (self.kind,) = arguments
        self.longest_gap = 0

    cdef Outcome read(self, Frame *frame) noexcept nogil:
        cdef nvmlSample_t samples[MAX_RECORDS]
        cdef unsigned position, value_type = 0, count = MAX_RECORDS
        cdef int bucket
        cdef unsigned long long wall = wall_microseconds()
        cdef double value = 0, age, depth, peak = NAN
        cdef Outcome outcome
        if self.last_seen > wall:  # The clock was set back.
            self.last_seen = 0
        cdef unsigned long long seen = self.last_seen, oldest = wall
        cdef bint checks_depth = frame.now >= self.check_depth_at
        cdef unsigned code = self.function(
            self.device, self.kind, 0 if checks_depth else seen, &value_type, &count, samples
        )
        if code == NVML_ERROR_NOT_FOUND:
            count = 0
        else:
            outcome = classify(frame, code)
            if outcome != ANSWERED:
                return outcome
        for position in range(min(count, <unsigned>MAX_RECORDS)):
            oldest = min(oldest, samples[position].timeStamp)
            if samples[position].timeStamp <= seen:
                continue
            self.last_seen = max(self.last_seen, samples[position].timeStamp)
            age = (<double>wall - <double>samples[position].timeStamp) / 1e6
            if -1 < age < PEAK_SECONDS and decode(
                value_type, samples[position].sampleValue, &value
            ):
                self.remember(frame, <long>(frame.now - max(age, 0.0)), value)
        if checks_depth:
            self.check_depth_at = frame.now + DEPTH_CHECK_SECONDS
            depth = (<double>self.last_seen - <double>oldest) / 1e6
            self.longest_gap = min(depth, PEAK_SECONDS / 2.0) - CYCLE_JITTER
        for bucket in range(PEAK_SECONDS):
            if self.second_of[bucket] > max(<long>frame.now - PEAK_SECONDS, 0):
                if isnan(peak) or self.highest[bucket] > peak:
                    peak = self.highest[bucket]
        if not isnan(peak):
            put(frame, self.targets[0], peak)
        return ANSWERED

    cdef void remember(self, Frame *frame, long second, double raw) noexcept nogil:
        cdef double value = raw * self.multiplier / self.divisor
        cdef long bucket = second % PEAK_SECONDS
        if not frame.low[self.targets[0]] <= value <= frame.high[self.targets[0]]:
            frame.dropped += 1
        elif self.kind == NVML_TOTAL_POWER_SAMPLES and value > frame.power_ceiling:
            frame.dropped += 1
        elif second <= 0:  # From before the machine started.
            return
        elif second > self.second_of[bucket]:
            self.second_of[bucket], self.highest[bucket] = second, value
        elif second == self.second_of[bucket]:
            self.highest[bucket] = max(self.highest[bucket], value)


cdef class Gpm(Step):
    """The activity of a GPU or MIG instance, from NVML's GPU Performance Monitoring (GPM).

    It is the mean between this step's last two samples.
    """

    cdef frees_sample release
    cdef allocates_sample allocate
    cdef void *sample
    cdef compares_samples compare
    cdef nvmlDevice_t device
    cdef int instance
    cdef nvmlGpmSample_t older, newer
    cdef double older_at
    cdef unsigned ids[MAX_GPM_METRICS]
    cdef double multipliers[MAX_GPM_METRICS]
    cdef double divisors[MAX_GPM_METRICS]
    cdef int metric_count
    cdef int total_slots[MAX_GPM_METRICS]
    cdef double totals[MAX_GPM_METRICS]

    def __init__(self, functions, size_t device, metrics, *, int instance=-1, double period=0):
        """`functions`: allocate, free, sample, compare."""
        if len(metrics) > MAX_GPM_METRICS:
            raise ValueError("too many GPM metrics")
        totals = [metric.total for metric in metrics if metric.total is not None]
        super().__init__([metric.slot for metric in metrics] + totals)
        self.period = max(period, 1.5 * SHORTEST_GPM_SPAN)
        self.metric_count = len(metrics)
        allocate, release, sample, compare = functions
        self.allocate = <allocates_sample>address(allocate)
        self.release = <frees_sample>address(release)
        self.sample, self.compare = address(sample), <compares_samples>address(compare)
        self.device, self.instance = <nvmlDevice_t>device, instance
        for position, metric in enumerate(metrics):
            self.ids[position] = metric.id
            self.multipliers[position], self.divisors[position] = metric.scale
            self.total_slots[position] = -1 if metric.total is None else metric.total

    def __dealloc__(self):
        with nogil:
            if self.older != NULL:
                self.release(self.older)
            if self.newer != NULL:
                self.release(self.newer)

    cdef void reset(self) noexcept nogil:
        Step.reset(self)
        self.older_at = 0

    cdef Outcome read(self, Frame *frame) noexcept nogil:
        cdef unsigned code = NVML_SUCCESS
        cdef Outcome outcome
        if self.older_at and frame.now - self.older_at < SHORTEST_GPM_SPAN:
            frame.read_again = True
            return ANSWERED
        if self.older == NULL:
            code = self.allocate(&self.older)
        if code == NVML_SUCCESS and self.newer == NULL:
            code = self.allocate(&self.newer)
        if code == NVML_SUCCESS and self.instance < 0:
            code = (<samples_device>self.sample)(self.device, self.newer)
        elif code == NVML_SUCCESS:
            code = (<samples_instance>self.sample)(self.device, <unsigned>self.instance, self.newer)
        outcome = classify(frame, code)
        if outcome != ANSWERED:
            self.older_at = 0
            return outcome
        if self.older_at:
            beat(&frame.heart)
            outcome = self.evaluate(frame)
        else:
            frame.read_again = True
        self.older, self.newer = self.newer, self.older
        self.older_at = frame.now
        return outcome

    cdef Outcome evaluate(self, Frame *frame) noexcept nogil:
        cdef nvmlGpmMetricsGet_t query
        cdef int position
        query.version, query.numMetrics = NVML_GPM_METRICS_GET_VERSION, <unsigned>self.metric_count
        query.sample1, query.sample2 = self.older, self.newer
        memset(query.metrics, 0, <size_t>self.metric_count * sizeof(nvmlGpmMetric_t))
        for position in range(self.metric_count):
            query.metrics[position].metricId = self.ids[position]
            query.metrics[position].value = NAN
        cdef Outcome outcome = classify(frame, self.compare(&query))
        cdef double value
        cdef unsigned code
        if outcome == ANSWERED:
            for position in range(self.metric_count):
                value = query.metrics[position].value
                code = query.metrics[position].nvmlReturn
                if classify(frame, code) == ANSWERED and not isnan(value):
                    value = value * self.multipliers[position] / self.divisors[position]
                    put(frame, self.targets[position], value)
                    if self.total_slots[position] >= 0:
                        self.add_up(frame, position, value)
        return outcome

    cdef void add_up(self, Frame *frame, int position, double rate) noexcept nogil:
        if frame.low[self.targets[position]] <= rate <= frame.high[self.targets[position]]:
            self.totals[position] += round(rate * (frame.now - self.older_at))
        put(frame, self.total_slots[position], self.totals[position])


cdef class Processes(Step):
    """The device's processes, with their memory and their share of SM time since the last read."""

    cdef lists listers[3]
    cdef size_t record_sizes[3]
    cdef bint lists_mps_clients[3]
    cdef int lister_count
    cdef lists_since utilization
    cdef nvmlDevice_t device

    def __init__(self, listers, size_t utilization, size_t device, *, double period):
        """`listers`: (function, the size of the records that it fills, whether it lists MPS
        clients), at most three. One that lists MPS clients comes first.
        """
        super().__init__((), period=period)
        self.lists_processes = True
        for function, record_size, lists_mps_clients in listers[:3]:
            if not sizeof(nvmlProcessInfo_v1_t) <= record_size <= LONGEST_PROCESS_RECORD:
                raise ValueError("no process record has that size")
            self.listers[self.lister_count] = <lists>address(function)
            self.record_sizes[self.lister_count] = record_size
            self.lists_mps_clients[self.lister_count] = lists_mps_clients
            self.lister_count += 1
        self.utilization, self.device = <lists_since>utilization, <nvmlDevice_t>device

    cdef Outcome read(self, Frame *frame) noexcept nogil:
        cdef Outcome outcome = UNSUPPORTED
        cdef Outcome listed
        cdef int lister
        cdef unsigned mps_clients = 0
        for lister in range(self.lister_count):
            listed = self.gather(frame, lister)
            outcome = max(outcome, listed)
            if self.lists_mps_clients[lister]:
                mps_clients = frame.process_count
        if frame.process_count and self.utilization != NULL:
            self.add_utilization(frame, mps_clients)
        return outcome

    cdef unsigned fetch(
        self, Frame *frame, int lister, void **records, unsigned *count
    ) noexcept nogil:
        """Call a lister, or for UTILIZATION that function. The caller frees `records`.

        A list that does not fit is not given in part, so it is asked for again with more room.
        """
        cdef unsigned code = NVML_SUCCESS, room = USUAL_RECORDS
        cdef double since_last = frame.now - self.read_at if self.is_answered else self.period
        cdef unsigned long long span = <unsigned long long>(max(since_last, 1.0) * 1e6)
        cdef int _attempt
        for _attempt in range(2):
            free(records[0])
            records[0], count[0] = calloc(room, LONGEST_PROCESS_RECORD), room
            if records[0] == NULL:
                return NVML_ERROR_MEMORY
            if lister == UTILIZATION:
                code = self.utilization(
                    self.device,
                    <nvmlProcessUtilizationSample_t *>records[0],
                    count,
                    wall_microseconds() - span,
                )
            else:
                code = self.listers[lister](self.device, count, records[0])
            beat(&frame.heart)
            if code != NVML_ERROR_INSUFFICIENT_SIZE:
                count[0] = min(count[0], room)
                break
            room = 2 * min(max(count[0], room), <unsigned>MAX_LISTED)  # More may start meanwhile.
        return code

    cdef Outcome gather(self, Frame *frame, int lister) noexcept nogil:
        cdef void *records = NULL
        cdef nvmlProcessInfo_v2_t *record  # Every revision begins as this one does.
        cdef size_t size = self.record_sizes[lister]
        cdef unsigned position, count = 0
        cdef int instance
        cdef Outcome outcome = classify(frame, self.fetch(frame, lister, &records, &count))
        if outcome == ANSWERED:
            for position in range(count):
                record = <nvmlProcessInfo_v2_t *>(<char *>records + position * size)
                instance = <int>record.gpuInstanceId if size >= sizeof(record[0]) else -1
                add_process(frame, record.pid, instance, record.usedGpuMemory)
        free(records)
        return outcome

    cdef void add_utilization(self, Frame *frame, unsigned mps_clients) noexcept nogil:
        cdef void *samples = NULL
        cdef unsigned count = 0
        cdef unsigned code = self.fetch(frame, UTILIZATION, &samples, &count)
        if code == NVML_ERROR_NOT_FOUND:  # Only processes that were busy have samples.
            assign_utilization(frame, NULL, 0, mps_clients)
        elif code == NVML_SUCCESS:
            assign_utilization(frame, <nvmlProcessUtilizationSample_t *>samples, count, mps_clients)
        elif classify(frame, code) == UNSUPPORTED:
            self.utilization = NULL
        free(samples)


cdef void assign_utilization(
    Frame *frame, const nvmlProcessUtilizationSample_t *samples, unsigned count,
    unsigned mps_clients
) noexcept nogil:
    """Give each process the mean of its samples.

    The first `mps_clients` processes are MPS clients, whose work NVML counts as the MPS server's.
    So while anything is busy, a client with no work of its own is unknown, and not idle.
    """
    cdef unsigned position, sample, found
    cdef double percent
    for position in range(frame.process_count):
        percent = found = 0
        for sample in range(count):
            if samples[sample].pid == frame.processes[position].pid:
                percent += samples[sample].smUtil
                found += 1
        if position < mps_clients and count and not percent:
            continue
        if percent <= 100 * found:
            frame.processes[position].utilization = percent / max(found, 1u) / 100
        else:
            frame.dropped += 1


cdef void add_process(
    Frame *frame, unsigned pid, int instance, unsigned long long memory
) noexcept nogil:
    cdef unsigned position
    # A process with both compute and graphics contexts is in both lists, with the same memory.
    for position in range(frame.process_count):
        if (
            frame.processes[position].pid == pid
            and frame.processes[position].gpu_instance == instance
        ):
            return
    if frame.process_count < MAX_PROCESSES:
        frame.processes[frame.process_count] = Process(
            pid, instance, NAN if memory == <unsigned long long>-1 else <double>memory, NAN, NAN
        )
        frame.process_count += 1
