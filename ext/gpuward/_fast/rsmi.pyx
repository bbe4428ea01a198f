# cython: language_level=3, autotestdict=False, auto_pickle=False, cdivision=True
"""Steps for Hygon's ROCm SMI and libhydmi: one class for each shape of call."""

from libc.math cimport NAN
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memset

from gpuward._fast.codes cimport classify_rsmi as classify
from gpuward._fast.step cimport (
    ANSWERED,
    FAILED,
    UNSUPPORTED,
    Frame,
    Outcome,
    Step,
    Support,
    address,
    note_support,
)
from gpuward._fast.heartbeat cimport beat
from gpuward._fast.snapshot cimport MAX_PROCESSES, Process

cdef extern from "rsmi_abi.h":
    enum:
        RSMI_STATUS_SUCCESS
        RSMI_STATUS_INSUFFICIENT_SIZE
        DMI_STATUS_SUCCESS
        DMI_STATUS_NOT_SUPPORTED
        DMI_STATUS_ERROR_NOT_INITIALIZED
        DMI_STATUS_DEVICE_NOT_SUPPORT
        DMI_STATUS_VDEV_NOT_EXIST

    ctypedef struct rsmi_v2_frequencies:
        uint32_t num_supported, current
        uint64_t frequency[32]

    ctypedef struct rsmi_v7_frequencies:
        uint32_t num_supported, current
        uint64_t frequency[33]

    ctypedef struct rsmi_v2_pcie_bandwidth:
        rsmi_v2_frequencies transfer_rate
        uint32_t lanes[32]

    ctypedef struct rsmi_v7_pcie_bandwidth:
        rsmi_v7_frequencies transfer_rate
        uint32_t lanes[33]

    ctypedef struct rsmi_v2_error_count:
        uint64_t correctable_err, uncorrectable_err

    ctypedef struct rsmi_process:
        uint32_t process_id, cu_occupancy
        uint64_t vram_usage

    ctypedef struct rsmi_page:
        uint32_t status

    ctypedef struct dmi_device_info:
        int compute_unit_count, device_id
        size_t global_mem_size, usage_mem_size

ctypedef uint32_t (*fills)(uint32_t, void *) noexcept nogil
ctypedef uint32_t (*fills_two)(uint32_t, void *, void *) noexcept nogil
ctypedef uint32_t (*fills_three)(uint32_t, void *, void *, void *) noexcept nogil
ctypedef uint32_t (*fills_by_kind)(uint32_t, uint32_t, void *) noexcept nogil
ctypedef uint32_t (*fills_by_two_kinds)(uint32_t, uint32_t, uint32_t, void *) noexcept nogil
ctypedef uint32_t (*fills_by_block)(uint32_t, uint64_t, void *) noexcept nogil
ctypedef uint32_t (*lists_processes)(rsmi_process *, uint32_t *) noexcept nogil

cdef enum:
    MAX_BLOCKS = 16
    FIRST_READS = 3  # A block that fails this often from the start is left out of the totals.
    MAX_CARDS = 256
    MAX_PAGES = 65536
    MAX_LISTED = 1 << 18  # A count of processes beyond this is taken for garbage.

# Larger than any known generation's struct, in case a library fills more than its header says.
cdef union Answer:
    rsmi_v2_pcie_bandwidth v2
    rsmi_v7_pcie_bandwidth v7
    rsmi_v2_error_count errors
    rsmi_process process
    dmi_device_info info
    uint32_t words[256]

# The steps that a clock or a PCIe link can run at, in either generation of the library.
cdef struct Levels:
    uint32_t count, current
    uint64_t *rates
    uint32_t *lanes


cdef Outcome classify_dmi(uint32_t code) noexcept nogil:
    if code == DMI_STATUS_SUCCESS:
        return ANSWERED
    if code in (
        DMI_STATUS_NOT_SUPPORTED,
        DMI_STATUS_ERROR_NOT_INITIALIZED,
        DMI_STATUS_DEVICE_NOT_SUPPORT,
        DMI_STATUS_VDEV_NOT_EXIST,
    ):
        return UNSUPPORTED
    return FAILED


cdef Levels levels_of(Answer *answer) noexcept nogil:
    """Tell ROCm SMI 2.x from 7.x by the answer itself, which also works for unknown builds.

    7.x starts with a flag and then a count of 1 to 33. 2.x starts with the count and then an
    index below it, so it can begin with neither (0, n) nor (1, n).
    """
    cdef Levels levels
    if answer.words[0] <= 1 and 1 <= answer.words[1] <= 33:
        levels.count = answer.v7.transfer_rate.num_supported
        levels.current = answer.v7.transfer_rate.current
        levels.rates, levels.lanes = answer.v7.transfer_rate.frequency, answer.v7.lanes
    else:
        levels.count = answer.words[0] if answer.words[0] <= 32 else 0
        levels.current = answer.v2.transfer_rate.current
        levels.rates, levels.lanes = answer.v2.transfer_rate.frequency, answer.v2.lanes
    return levels


cdef class Call(Step):
    """A step that calls `function(index, *arguments, results)`.

    Each subclass knows one shape of results, and its docstring says which slots it expects.
    """

    cdef void *function
    cdef uint32_t index, first, second

    def __init__(self, size_t function, uint32_t index, slots, arguments=(), **options):
        super().__init__(slots, **options)
        self.function, self.index = address(function), index
        self.first, self.second = (*arguments, 0, 0)[:2]

    cdef Outcome put_if_answered(self, Frame *frame, Outcome outcome, double value) noexcept nogil:
        if outcome == ANSWERED:
            self.put_result(frame, 0, value)
        return outcome


cdef class Unsigned(Call):
    """A call that gives one 32-bit number."""

    cdef Outcome read(self, Frame *frame) noexcept nogil:
        cdef uint32_t value = <uint32_t>-1
        cdef uint32_t code = (<fills>self.function)(self.index, &value)
        return self.put_if_answered(frame, classify(frame, code), value)


cdef class UnsignedLong(Call):
    """A call that gives one 64-bit number."""

    cdef Outcome read(self, Frame *frame) noexcept nogil:
        cdef uint64_t value = <uint64_t>-1
        cdef uint32_t code = (<fills>self.function)(self.index, &value)
        return self.put_if_answered(frame, classify(frame, code), <double>value)


cdef class UnsignedByKind(Call):
    """A call that gives one 32-bit number for the link or sensor that it is given."""

    cdef Outcome read(self, Frame *frame) noexcept nogil:
        cdef uint32_t value = <uint32_t>-1
        cdef uint32_t code = (<fills_by_kind>self.function)(self.index, self.first, &value)
        return self.put_if_answered(frame, classify(frame, code), value)


cdef class UnsignedLongByKind(Call):
    """A call that gives one 64-bit number for the memory or sensor that it is given."""

    cdef Outcome read(self, Frame *frame) noexcept nogil:
        cdef uint64_t value = <uint64_t>-1
        cdef uint32_t code = (<fills_by_kind>self.function)(self.index, self.first, &value)
        return self.put_if_answered(frame, classify(frame, code), <double>value)


cdef class Temperature(Call):
    """A temperature or one of its limits. Arguments: the sensor, and which of those."""

    cdef Outcome read(self, Frame *frame) noexcept nogil:
        cdef int64_t value = 0
        cdef uint32_t code = (<fills_by_two_kinds>self.function)(
            self.index, self.first, self.second, &value
        )
        return self.put_if_answered(frame, classify(frame, code), <double>value)


cdef class Power(Call):
    """The power draw from rsmi_dev_power_get. Whether it is an average is ignored."""

    cdef Outcome read(self, Frame *frame) noexcept nogil:
        cdef uint64_t value = <uint64_t>-1
        cdef uint32_t kind
        cdef uint32_t code = (<fills_two>self.function)(self.index, &value, &kind)
        return self.put_if_answered(frame, classify(frame, code), <double>value)


cdef class Energy(Call):
    """The energy used so far, in microjoules."""

    cdef Outcome read(self, Frame *frame) noexcept nogil:
        cdef uint64_t ticks = <uint64_t>-1
        cdef uint64_t timestamp
        cdef float microjoules_a_tick = 0
        cdef Outcome outcome = classify(
            frame, (<fills_three>self.function)(self.index, &ticks, &microjoules_a_tick, &timestamp)
        )
        # Firmware without the accumulator leaves it empty or all ones.
        if outcome == ANSWERED and (microjoules_a_tick <= 0 or ticks in (0, <uint64_t>-1)):
            return UNSUPPORTED
        return self.put_if_answered(frame, outcome, <double>ticks * microjoules_a_tick)


cdef class Clock(Call):
    """One clock. Slots: pairs of present and highest frequency, one for each name that it has."""

    cdef Outcome read(self, Frame *frame) noexcept nogil:
        cdef Answer answer
        cdef uint32_t level
        cdef uint64_t highest = 0
        cdef int target
        memset(&answer, 0, sizeof(answer))
        cdef Outcome outcome = classify(
            frame, (<fills_by_kind>self.function)(self.index, self.first, &answer)
        )
        if outcome != ANSWERED:
            return outcome
        cdef Levels levels = levels_of(&answer)
        if levels.count == 0:
            return UNSUPPORTED
        for level in range(levels.count):
            highest = max(highest, levels.rates[level])
        for target in range(0, self.target_count, 2):
            if levels.current < levels.count:
                self.put_result(frame, target, <double>levels.rates[levels.current])
            self.put_result(frame, target + 1, <double>highest)
        return ANSWERED


cdef int pcie_generation(uint64_t transfers) noexcept nogil:
    """The generation with this many transfers a second. If none, 0, which is then dropped."""
    cdef uint64_t[6] hundred_millions = [25, 50, 80, 160, 320, 640]
    cdef int position
    for position in range(6):
        if (transfers + 50_000_000) // 100_000_000 == hundred_millions[position]:
            return position + 1
    return 0


cdef class PcieLink(Call):
    """The PCIe link. Slots: generation, width, highest generation, highest width."""

    cdef Outcome read(self, Frame *frame) noexcept nogil:
        cdef Answer answer
        cdef uint32_t level, widest = 0
        cdef uint64_t fastest = 0
        memset(&answer, 0, sizeof(answer))
        cdef Outcome outcome = classify(frame, (<fills>self.function)(self.index, &answer))
        if outcome != ANSWERED:
            return outcome
        cdef Levels levels = levels_of(&answer)
        if levels.count == 0:
            return UNSUPPORTED
        for level in range(levels.count):
            fastest, widest = max(fastest, levels.rates[level]), max(widest, levels.lanes[level])
        if levels.current < levels.count:
            self.put_result(frame, 0, pcie_generation(levels.rates[levels.current]))
            self.put_result(frame, 1, levels.lanes[levels.current])
        self.put_result(frame, 2, pcie_generation(fastest))
        self.put_result(frame, 3, widest)
        return ANSWERED


cdef class PcieThroughput(Call):
    """PCIe traffic. Slots: sent, received.

    The driver counts packets for a second, whatever the library's header says.
    """

    cdef Outcome read(self, Frame *frame) noexcept nogil:
        cdef uint64_t sent = 0, received = 0, largest_packet = 0
        cdef Outcome outcome = classify(
            frame, (<fills_three>self.function)(self.index, &sent, &received, &largest_packet)
        )
        if outcome == ANSWERED:
            if largest_packet == 0:
                return UNSUPPORTED
            self.put_result(frame, 0, <double>sent * <double>largest_packet)
            self.put_result(frame, 1, <double>received * <double>largest_packet)
        return outcome


cdef class EccBlocks(Call):
    """ECC errors by hardware block, with one call for each block.

    Slots: (corrected, uncorrected) in total, then for each block in the order of its bit.
    """

    cdef Support blocks[MAX_BLOCKS]
    cdef int reads

    cdef void reset(self) noexcept nogil:
        cdef int block
        Step.reset(self)
        for block in range(MAX_BLOCKS):
            self.blocks[block].retry_at = self.blocks[block].refusals = 0

    cdef Outcome read(self, Frame *frame) noexcept nogil:
        cdef Answer answer
        cdef Outcome outcome, overall = UNSUPPORTED
        cdef double corrected = 0, uncorrected = 0
        cdef bint complete = True
        cdef int block
        for block in range(min(self.target_count // 2 - 1, <int>MAX_BLOCKS)):
            if frame.now < self.blocks[block].retry_at:
                continue
            memset(&answer.errors, 0, sizeof(answer.errors))
            outcome = classify(
                frame, (<fills_by_block>self.function)(self.index, <uint64_t>1 << block, &answer)
            )
            beat(&frame.heart)
            if outcome == ANSWERED:
                self.put_result(frame, 2 * block + 2, <double>answer.errors.correctable_err)
                self.put_result(frame, 2 * block + 3, <double>answer.errors.uncorrectable_err)
                corrected += <double>answer.errors.correctable_err
                uncorrected += <double>answer.errors.uncorrectable_err
            elif self.blocks[block].has_answered or (
                outcome == FAILED and self.reads < FIRST_READS
            ):
                complete = False  # Or its old errors would look new once it answered again.
            note_support(&self.blocks[block], outcome, frame.now)
            overall = max(overall, outcome)
        self.reads = min(self.reads + 1, <int>FIRST_READS)
        if overall == ANSWERED and complete:
            self.put_result(frame, 0, corrected)
            self.put_result(frame, 1, uncorrected)
        return overall


cdef class BadPages(Call):
    """Counts of bad memory pages. Slots: one for each page status, in the library's order."""

    cdef Outcome read(self, Frame *frame) noexcept nogil:
        cdef uint32_t position, count = 0
        cdef uint32_t[3] tally = [0, 0, 0]
        cdef rsmi_page *pages
        cdef Outcome outcome = classify(frame, (<fills_two>self.function)(self.index, &count, NULL))
        cdef uint32_t room = min(count, <uint32_t>MAX_PAGES) + 16
        if outcome == ANSWERED and count:
            pages = <rsmi_page *>calloc(room, sizeof(rsmi_page))
            if pages == NULL:
                return FAILED
            count = room
            beat(&frame.heart)
            outcome = classify(frame, (<fills_two>self.function)(self.index, &count, pages))
            for position in range(min(count, room)):
                if pages[position].status < 3:
                    tally[pages[position].status] += 1
            free(pages)
        if outcome == ANSWERED:
            for position in range(3):
                self.put_result(frame, <int>position, tally[position])
        return outcome


cdef class LinkErrors(Call):
    """HyLink errors. Slots: the status, and its sum over time.

    Reading the status clears it, and its 2 means "several".
    """

    cdef double total

    cdef Outcome read(self, Frame *frame) noexcept nogil:
        cdef uint32_t status = <uint32_t>-1
        cdef Outcome outcome = classify(frame, (<fills>self.function)(self.index, &status))
        if outcome == ANSWERED:
            if status <= 2:
                self.total += status
            self.put_result(frame, 0, status)
            self.put_result(frame, 1, self.total)
        return outcome


cdef class DmiBusy(Call):
    """The busy percentage of a card or a vDCU, from libhydmi."""

    cdef Outcome read(self, Frame *frame) noexcept nogil:
        cdef int percent = -1
        cdef uint32_t code = (<fills>self.function)(self.index, &percent)
        return self.put_if_answered(frame, classify_dmi(code), percent)


cdef class ComputeUnits(Call):
    """A card's number of compute units, from libhydmi."""

    cdef Outcome read(self, Frame *frame) noexcept nogil:
        cdef Answer answer
        memset(&answer, 0, sizeof(answer))
        cdef Outcome outcome = classify_dmi((<fills>self.function)(self.index, &answer))
        return self.put_if_answered(frame, outcome, answer.info.compute_unit_count)


cdef class Unassigned(Call):
    """What no vDCU has been given, from libhydmi. Slots: compute units, memory."""

    cdef Outcome read(self, Frame *frame) noexcept nogil:
        cdef size_t units = <size_t>-1, memory = <size_t>-1
        cdef Outcome outcome = classify_dmi((<fills_two>self.function)(self.index, &units, &memory))
        if outcome == ANSWERED:
            self.put_result(frame, 0, <double>units)
            self.put_result(frame, 1, <double>memory)
        return outcome


cdef class VdcuInfo(Call):
    """One vDCU, from libhydmi. Slots: memory used, memory total, compute units.

    The argument is the index of its card.
    """

    cdef Outcome read(self, Frame *frame) noexcept nogil:
        cdef Answer answer
        memset(&answer, 0, sizeof(answer))
        cdef Outcome outcome = classify_dmi((<fills>self.function)(self.index, &answer))
        if outcome == ANSWERED:
            if answer.info.device_id != <int>self.first:  # The id was reused on another card.
                return UNSUPPORTED
            self.put_result(frame, 0, <double>answer.info.usage_mem_size)
            self.put_result(frame, 1, <double>answer.info.global_mem_size)
            self.put_result(frame, 2, answer.info.compute_unit_count)
        return outcome


cdef class Processes(Step):
    """This card's share of the node's compute processes."""

    cdef lists_processes list_all
    cdef fills_two cards_of
    cdef fills_by_kind by_card
    cdef fills by_pid
    cdef uint32_t index

    def __init__(
        self,
        size_t list_all,
        size_t cards_of,
        size_t by_card,
        size_t by_pid,
        uint32_t index,
        *,
        double period,
    ):
        """`by_card` and `by_pid` may be 0."""
        super().__init__((), period=period)
        self.lists_processes = True
        self.list_all = <lists_processes>address(list_all)
        self.cards_of = <fills_two>address(cards_of)
        self.by_card, self.by_pid, self.index = <fills_by_kind>by_card, <fills>by_pid, index

    cdef Outcome read(self, Frame *frame) noexcept nogil:
        cdef uint32_t position, count = 0
        # The list is of the whole node, so all of it is needed to find this card's part.
        cdef Outcome outcome = classify(frame, self.list_all(NULL, &count))
        if outcome != ANSWERED or count == 0:
            return outcome
        beat(&frame.heart)
        cdef uint32_t room = min(count, <uint32_t>MAX_LISTED) + 64  # More may start meanwhile.
        cdef rsmi_process *found = <rsmi_process *>calloc(room, sizeof(rsmi_process))
        if found == NULL:
            return FAILED
        count = room
        cdef uint32_t code = self.list_all(found, &count)
        beat(&frame.heart)
        if code != RSMI_STATUS_INSUFFICIENT_SIZE:  # That leaves the first ones in place.
            outcome = classify(frame, code)
        if outcome == ANSWERED:
            for position in range(min(count, room)):
                if frame.process_count < MAX_PROCESSES:
                    self.add(frame, found[position].process_id)
                    beat(&frame.heart)
        free(found)
        return outcome

    cdef void add(self, Frame *frame, uint32_t pid) noexcept nogil:
        cdef uint32_t cards[MAX_CARDS]
        cdef uint32_t position, count = MAX_CARDS
        cdef Answer answer
        cdef bint known = False
        if self.cards_of(pid, cards, &count) != RSMI_STATUS_SUCCESS:
            return  # It has just ended.
        beat(&frame.heart)
        for position in range(min(count, <uint32_t>MAX_CARDS)):
            if cards[position] == self.index:
                break
        else:
            return
        memset(&answer.process, 0, sizeof(answer.process))
        if self.by_card != NULL:
            known = self.by_card(pid, self.index, &answer) == RSMI_STATUS_SUCCESS
            beat(&frame.heart)
        # The older call adds up all cards, so it is right only for a process on just one.
        if not known and count == 1 and self.by_pid != NULL:
            known = self.by_pid(pid, &answer) == RSMI_STATUS_SUCCESS
        cdef Process *process = &frame.processes[frame.process_count]
        process[0] = Process(pid, -1, NAN, NAN, NAN)
        if known:
            process.memory = <double>answer.process.vram_usage
            if answer.process.cu_occupancy <= 100:
                process.occupancy = answer.process.cu_occupancy / 100.0
        frame.process_count += 1
