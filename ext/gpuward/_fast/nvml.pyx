# cython: language_level=3, autotestdict=False, auto_pickle=False, cdivision=True
"""NVML steps that read the present state: one class for each shape of call."""

from libc.math cimport isnan
from libc.stdlib cimport calloc, free
from libc.string cimport memset

from gpuward._fast.codes cimport classify_nvml as classify
from gpuward._fast.step cimport (
    ANSWERED,
    FAILED,
    UNSUPPORTED,
    Frame,
    Outcome,
    Step,
    Support,
    address,
    mark_absent,
    note_support,
    put,
)
from gpuward._fast.heartbeat cimport beat
from gpuward._fast.nvml_abi cimport *

ctypedef unsigned (*fills)(nvmlDevice_t, void *) noexcept nogil
ctypedef unsigned (*checks)(nvmlDevice_t) noexcept nogil
ctypedef unsigned (*fills_for_node)(void *) noexcept nogil
ctypedef unsigned (*fills_text)(nvmlDevice_t, char *, unsigned) noexcept nogil
ctypedef unsigned (*fills_two)(nvmlDevice_t, unsigned *, unsigned *) noexcept nogil
ctypedef unsigned (*fills_four)(
    nvmlDevice_t, unsigned *, unsigned *, unsigned *, unsigned *
) noexcept nogil
ctypedef unsigned (*fills_by_kind)(nvmlDevice_t, unsigned, unsigned *) noexcept nogil
ctypedef unsigned (*fills_by_two_kinds)(
    nvmlDevice_t, unsigned, unsigned, unsigned long long *
) noexcept nogil
ctypedef unsigned (*fills_by_three_kinds)(
    nvmlDevice_t, unsigned, unsigned, unsigned, unsigned long long *
) noexcept nogil
ctypedef unsigned (*fills_fields)(nvmlDevice_t, int, nvmlFieldValue_t *) noexcept nogil


cdef class Call(Step):
    """A step that calls `function(device, *arguments, results)`.

    Each subclass knows one shape of results, and its docstring says which slots it expects. Results
    start as all ones, so that a library that writes nothing does not seem to answer zero.
    """

    cdef void *function
    cdef nvmlDevice_t device
    cdef unsigned first, second, third

    def __init__(self, size_t function, size_t device, slots, arguments=(), **options):
        super().__init__(slots, **options)
        self.function, self.device = address(function), <nvmlDevice_t>device
        self.first, self.second, self.third = (*arguments, 0, 0, 0)[:3]

    cdef Outcome fill(self, Frame *frame, void *results) noexcept nogil:
        return classify(frame, (<fills>self.function)(self.device, results))

    cdef Outcome put_if_answered(self, Frame *frame, Outcome outcome, double value) noexcept nogil:
        if outcome == ANSWERED:
            self.put_result(frame, 0, value)
        return outcome


cdef class Presence(Call):
    """The last vital step. It shows that a GPU with no readings at all, as a Jetson, is alive.

    It asks for the name. The library may have cached that, so it proves nothing about a GPU that
    has had readings.
    """

    cdef Outcome read(self, Frame *frame) noexcept nogil:
        cdef char text[256]
        if frame.has_had_vitals or frame.had_error:
            return UNSUPPORTED
        return classify(frame, (<fills_text>self.function)(self.device, text, sizeof(text)))


cdef class Unsigned(Call):
    """A call that gives one 32-bit number."""

    cdef Outcome read(self, Frame *frame) noexcept nogil:
        cdef unsigned value = <unsigned>-1
        cdef Outcome outcome = self.fill(frame, &value)
        if outcome == ANSWERED and value == <unsigned>-1:
            return UNSUPPORTED
        return self.put_if_answered(frame, outcome, value)


cdef class UnsignedLong(Call):
    """A call that gives one 64-bit number."""

    cdef Outcome read(self, Frame *frame) noexcept nogil:
        cdef unsigned long long value = <unsigned long long>-1
        cdef Outcome outcome = self.fill(frame, &value)
        return self.put_if_answered(frame, outcome, <double>value)


cdef class UnsignedByKind(Call):
    """A call that gives one 32-bit number for the sensor, clock or link that it is given."""

    cdef Outcome read(self, Frame *frame) noexcept nogil:
        cdef unsigned value = <unsigned>-1
        cdef unsigned code = (<fills_by_kind>self.function)(self.device, self.first, &value)
        return self.put_if_answered(frame, classify(frame, code), value)


cdef class EccCount(Call):
    """A count of ECC errors. Arguments: error type, counter type."""

    cdef Outcome read(self, Frame *frame) noexcept nogil:
        cdef unsigned long long value = <unsigned long long>-1
        cdef unsigned code = (<fills_by_two_kinds>self.function)(
            self.device, self.first, self.second, &value
        )
        return self.put_if_answered(frame, classify(frame, code), <double>value)


cdef class EccCountByLocation(Call):
    """A count of ECC errors. Arguments: error type, counter type, location."""

    cdef Outcome read(self, Frame *frame) noexcept nogil:
        cdef unsigned long long value = <unsigned long long>-1
        cdef unsigned code = (<fills_by_three_kinds>self.function)(
            self.device, self.first, self.second, self.third, &value
        )
        return self.put_if_answered(frame, classify(frame, code), <double>value)


cdef class FirstOfTwo(Call):
    """A call that gives two numbers, of which only the first is wanted."""

    cdef Outcome read(self, Frame *frame) noexcept nogil:
        cdef unsigned value = <unsigned>-1
        cdef unsigned ignored
        cdef unsigned code = (<fills_two>self.function)(self.device, &value, &ignored)
        return self.put_if_answered(frame, classify(frame, code), value)


cdef class BothOfTwo(Call):
    """A call that gives two numbers, for two slots."""

    cdef Outcome read(self, Frame *frame) noexcept nogil:
        cdef unsigned values[2]
        memset(values, 0xFF, sizeof(values))
        cdef unsigned code = (<fills_two>self.function)(self.device, values, values + 1)
        cdef Outcome outcome = classify(frame, code)
        if outcome == ANSWERED:
            self.put_result(frame, 0, values[0])
            self.put_result(frame, 1, values[1])
        return outcome


cdef class RemappedRows(Call):
    """The state of row remapping. Slots: corrected, uncorrected, pending, failed."""

    cdef Outcome read(self, Frame *frame) noexcept nogil:
        cdef unsigned rows[4]
        cdef int target
        memset(rows, 0xFF, sizeof(rows))
        cdef Outcome outcome = classify(
            frame, (<fills_four>self.function)(self.device, rows, rows + 1, rows + 2, rows + 3)
        )
        if outcome == ANSWERED:
            for target in range(4):
                self.put_result(frame, target, rows[target])
        return outcome


cdef class Utilization(Call):
    """Utilisation. Slots: GPU, memory."""

    cdef Outcome read(self, Frame *frame) noexcept nogil:
        cdef nvmlUtilization_t rates
        memset(&rates, 0xFF, sizeof(rates))
        cdef Outcome outcome = self.fill(frame, &rates)
        if outcome == ANSWERED:
            self.put_result(frame, 0, rates.gpu)
            self.put_result(frame, 1, rates.memory)
        return outcome


cdef class Memory(Call):
    """Memory use. Slots: used, total."""

    cdef Outcome read(self, Frame *frame) noexcept nogil:
        cdef nvmlMemory_t memory
        memset(&memory, 0, sizeof(memory))
        cdef Outcome outcome = self.fill(frame, &memory)
        if outcome == ANSWERED:
            if memory.total == 0:
                return UNSUPPORTED
            self.put_result(frame, 0, <double>memory.used)
            self.put_result(frame, 1, <double>memory.total)
        return outcome


cdef class MemoryV2(Call):
    """Memory use, from the newer call. Slots: used, total, reserved."""

    cdef Outcome read(self, Frame *frame) noexcept nogil:
        cdef nvmlMemory_v2_t memory
        memset(&memory, 0, sizeof(memory))
        memory.version = nvmlMemory_v2
        cdef Outcome outcome = self.fill(frame, &memory)
        if outcome == ANSWERED:
            if memory.total == 0:
                return UNSUPPORTED
            self.put_result(frame, 0, <double>memory.used)
            self.put_result(frame, 1, <double>memory.total)
            self.put_result(frame, 2, <double>memory.reserved)
        return outcome


cdef class Bar1Memory(Call):
    """Use of BAR1 memory. Slots: used, total, free."""

    cdef Outcome read(self, Frame *frame) noexcept nogil:
        cdef nvmlBAR1Memory_t memory
        memset(&memory, 0, sizeof(memory))
        cdef Outcome outcome = self.fill(frame, &memory)
        if outcome == ANSWERED:
            if memory.bar1Total == 0:
                return UNSUPPORTED
            self.put_result(frame, 0, <double>memory.bar1Used)
            self.put_result(frame, 1, <double>memory.bar1Total)
            self.put_result(frame, 2, <double>memory.bar1Free)
        return outcome


cdef class TemperatureV(Call):
    """The GPU's temperature, from the newer call that takes a versioned struct."""

    cdef Outcome read(self, Frame *frame) noexcept nogil:
        cdef nvmlTemperature_v1_t sensor
        sensor.version, sensor.sensorType = nvmlTemperature_v1, NVML_TEMPERATURE_GPU
        sensor.temperature = 0
        cdef Outcome outcome = self.fill(frame, &sensor)
        return self.put_if_answered(frame, outcome, sensor.temperature)


cdef class ThermalMargin(Call):
    """The degrees that are left before the GPU reaches its thermal limit."""

    cdef Outcome read(self, Frame *frame) noexcept nogil:
        cdef nvmlMarginTemperature_v1_t margin
        margin.version, margin.marginTemperature = nvmlMarginTemperature_v1, 0x7FFFFFFF
        cdef Outcome outcome = self.fill(frame, &margin)
        return self.put_if_answered(frame, outcome, margin.marginTemperature)


cdef class SramThreshold(Call):
    """Whether uncorrected SRAM errors have passed NVIDIA's threshold."""

    cdef Outcome read(self, Frame *frame) noexcept nogil:
        cdef nvmlEccSramErrorStatus_v1_t status
        memset(&status, 0, sizeof(status))
        status.version = nvmlEccSramErrorStatus_v1
        cdef Outcome outcome = self.fill(frame, &status)
        return self.put_if_answered(frame, outcome, status.bThresholdExceeded)


cdef class ClockReasons(Call):
    """Why the clocks are held down. Slots: the mask, then each of its bits.

    The argument is how many of those bits the driver is known to have. A further bit is absent
    until it has once been set, since a driver that lacks it gives 0 too.
    """

    cdef unsigned long long ever_set

    cdef Outcome read(self, Frame *frame) noexcept nogil:
        cdef unsigned long long mask = <unsigned long long>-1
        cdef int bit
        cdef Outcome outcome = self.fill(frame, &mask)
        if outcome != ANSWERED:
            return outcome
        if mask == <unsigned long long>-1:
            return UNSUPPORTED
        self.ever_set |= mask
        self.put_result(frame, 0, <double>mask)
        for bit in range(self.target_count - 1):
            if bit < <int>self.first or self.ever_set >> bit & 1:
                self.put_result(frame, bit + 1, <double>(mask >> bit & 1))
            else:
                mark_absent(frame, self.targets[bit + 1])
        return ANSWERED


cdef class RepairStatus(Call):
    """Whether a repair is pending. Slots: channel, TPC."""

    cdef Outcome read(self, Frame *frame) noexcept nogil:
        cdef nvmlRepairStatus_v1_t status
        memset(&status, 0xFF, sizeof(status))
        status.version = nvmlRepairStatus_v1
        cdef Outcome outcome = self.fill(frame, &status)
        if outcome == ANSWERED:
            self.put_result(frame, 0, status.bChannelRepairPending)
            self.put_result(frame, 1, status.bTpcRepairPending)
        return outcome


cdef class InforomCorrupt(Call):
    """Whether the InfoROM is corrupt, which NVML says through its return code."""

    cdef Outcome read(self, Frame *frame) noexcept nogil:
        cdef unsigned code = (<checks>self.function)(self.device)
        if code == NVML_ERROR_CORRUPTED_INFOROM:
            return self.put_if_answered(frame, ANSWERED, 1)
        return self.put_if_answered(frame, classify(frame, code), 0)


cdef class ConfidentialMode(Step):
    """Whether confidential computing is on, for the whole node."""

    cdef fills_for_node get_state

    def __init__(self, size_t get_state, int slot, *, double period):
        super().__init__((slot,), period=period)
        self.get_state = <fills_for_node>address(get_state)

    cdef Outcome read(self, Frame *frame) noexcept nogil:
        cdef nvmlConfComputeSystemState_t state
        memset(&state, 0xFF, sizeof(state))
        cdef Outcome outcome = classify(frame, self.get_state(&state))
        if outcome == ANSWERED:
            self.put_result(frame, 0, state.ccFeature)
        return outcome


cdef class ConfidentialReady(Step):
    """Whether the GPUs accept confidential work.

    It is absent while confidential computing is off, since the driver then says "not ready".
    """

    cdef fills_for_node get_state, get_ready

    def __init__(self, size_t get_state, size_t get_ready, int slot, *, double period):
        super().__init__((slot,), period=period)
        self.get_state = <fills_for_node>address(get_state)
        self.get_ready = <fills_for_node>address(get_ready)

    cdef Outcome read(self, Frame *frame) noexcept nogil:
        cdef nvmlConfComputeSystemState_t state
        cdef unsigned ready = <unsigned>-1
        memset(&state, 0, sizeof(state))
        cdef Outcome outcome = classify(frame, self.get_state(&state))
        if outcome == ANSWERED and state.ccFeature == NVML_CC_SYSTEM_FEATURE_ENABLED:
            beat(&frame.heart)
            outcome = classify(frame, self.get_ready(&ready))
            if outcome == ANSWERED:
                self.put_result(frame, 0, ready)
        return outcome


cdef bint fabric_flag(unsigned mask, int shift) noexcept nogil:
    """Two bits each: 0 not supported, 1 true, 2 false."""
    return mask >> shift & 3 == 1


cdef unsigned fabric_summary(unsigned mask) noexcept nogil:
    """The summary that drivers from R580 on would make of this health mask."""
    cdef unsigned configuration = (
        mask >> NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_INCORRECT_CONFIGURATION
        & NVML_GPU_FABRIC_HEALTH_MASK_WIDTH_INCORRECT_CONFIGURATION
    )
    if mask == 0:
        return NVML_GPU_FABRIC_HEALTH_SUMMARY_NOT_SUPPORTED
    if (
        fabric_flag(mask, NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_ROUTE_UNHEALTHY)
        or fabric_flag(mask, NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_ACCESS_TIMEOUT_RECOVERY)
        or configuration > NVML_GPU_FABRIC_HEALTH_MASK_INCORRECT_CONFIGURATION_NONE
    ):
        return NVML_GPU_FABRIC_HEALTH_SUMMARY_UNHEALTHY
    if (
        fabric_flag(mask, NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_DEGRADED_BW)
        or fabric_flag(mask, NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_ROUTE_RECOVERY)
    ):
        return NVML_GPU_FABRIC_HEALTH_SUMMARY_LIMITED_CAPACITY
    return NVML_GPU_FABRIC_HEALTH_SUMMARY_HEALTHY


cdef class Fabric(Call):
    """The GPU's place in the NVLink fabric. Slots: state, status, health.

    The argument is the struct's revision, 1 to 3.
    """

    cdef Outcome read(self, Frame *frame) noexcept nogil:
        cdef nvmlGpuFabricInfo_t oldest
        cdef nvmlGpuFabricInfo_v3_t info  # Revision 2 is its beginning.
        cdef Outcome outcome
        cdef int target
        memset(&info, 0, sizeof(info))
        if self.first == 1:
            memset(&oldest, 0, sizeof(oldest))
            outcome = self.fill(frame, &oldest)
            info.state, info.status = oldest.state, oldest.status
        else:
            info.version = nvmlGpuFabricInfo_v2 if self.first == 2 else nvmlGpuFabricInfo_v3
            outcome = self.fill(frame, &info)
        if outcome != ANSWERED:
            return outcome
        if info.state == NVML_GPU_FABRIC_STATE_NOT_SUPPORTED:
            return UNSUPPORTED
        for target in range(self.target_count):
            mark_absent(frame, self.targets[target])
        self.put_result(frame, 0, info.state)
        if info.state == NVML_GPU_FABRIC_STATE_COMPLETED:
            self.put_result(frame, 1, info.status)
            if info.healthSummary == NVML_GPU_FABRIC_HEALTH_SUMMARY_NOT_SUPPORTED:
                info.healthSummary = <unsigned char>fabric_summary(info.healthMask)
            if info.healthSummary != NVML_GPU_FABRIC_HEALTH_SUMMARY_NOT_SUPPORTED:
                self.put_result(frame, 2, info.healthSummary)
        return ANSWERED


# One `NvmlField` of sources/nvidia/fields.py. -1 stands for its None.
cdef struct FieldQuery:
    unsigned id, scope
    int slot, needs
    double multiplier, divisor
    bint always_unsigned
    int only
    Support support


cdef class Fields(Call):
    """One nvmlDeviceGetFieldValues call for all of `fields` that the device supports."""

    cdef FieldQuery *fields
    cdef FieldQuery **asked
    cdef nvmlFieldValue_t *request

    def __init__(self, size_t function, size_t device, fields, **options):
        super().__init__(function, device, [field.slot for field in fields], **options)
        self.fields = <FieldQuery *>calloc(len(fields) + 1, sizeof(FieldQuery))
        self.asked = <FieldQuery **>calloc(len(fields) + 1, sizeof(FieldQuery *))
        self.request = <nvmlFieldValue_t *>calloc(len(fields) + 1, sizeof(nvmlFieldValue_t))
        if self.fields == NULL or self.asked == NULL or self.request == NULL:
            raise MemoryError
        cdef FieldQuery *entry = self.fields
        for field in fields:
            entry.id, entry.scope, entry.slot = field.id, field.scope, field.slot
            entry.needs = -1 if field.needs is None else field.needs
            entry.multiplier, entry.divisor = field.scale
            entry.always_unsigned = field.always_unsigned
            entry.only = -1 if field.only is None else field.only
            entry += 1

    def __dealloc__(self):
        free(self.fields)
        free(self.asked)
        free(self.request)

    cdef void reset(self) noexcept nogil:
        cdef int position
        Step.reset(self)
        for position in range(self.target_count):
            self.fields[position].support.retry_at = self.fields[position].support.refusals = 0

    cdef Outcome read(self, Frame *frame) noexcept nogil:
        cdef int position, count = self.prepare(frame)
        cdef Outcome outcome, overall = UNSUPPORTED
        if count == 0:
            return UNSUPPORTED
        outcome = classify(frame, (<fills_fields>self.function)(self.device, count, self.request))
        if outcome != ANSWERED:
            return outcome
        cdef unsigned failures = 0
        for position in range(count):
            outcome = store(frame, self.asked[position], &self.request[position])
            note_support(&self.asked[position].support, outcome, frame.now)
            failures += outcome == FAILED
            overall = max(overall, outcome)
        if overall == ANSWERED and failures:
            frame.errors += 1
        return overall

    cdef int prepare(self, Frame *frame) noexcept nogil:
        """Put the fields that are due into the request, and return how many there are."""
        cdef int position, count = 0
        cdef FieldQuery *field
        for position in range(self.target_count):
            field = &self.fields[position]
            if (
                frame.now < field.support.retry_at
                or frame.owners[field.slot] < frame.rank
                or (field.needs >= 0 and isnan(frame.values[field.needs]))
            ):
                continue
            memset(&self.request[count], 0, sizeof(nvmlFieldValue_t))
            self.request[count].fieldId, self.request[count].scopeId = field.id, field.scope
            # A library that skips a field must not seem to have answered zero.
            self.request[count].nvmlReturn = NVML_ERROR_NOT_SUPPORTED
            self.asked[count] = field
            count += 1
        return count


cdef Outcome store(Frame *frame, FieldQuery *field, nvmlFieldValue_t *answer) noexcept nogil:
    cdef double value = 0
    cdef Outcome outcome = classify(frame, answer.nvmlReturn)
    cdef unsigned kind = answer.valueType
    if outcome != ANSWERED:
        return outcome
    if field.always_unsigned:
        kind = NVML_VALUE_TYPE_UNSIGNED_INT
    if not decode(kind, answer.value, &value):
        return UNSUPPORTED
    if field.only < 0:
        put(frame, field.slot, value * field.multiplier / field.divisor)
    elif value == field.only:
        put(frame, field.slot, 1)
    return ANSWERED
