# cython: language_level=3, autotestdict=False, auto_pickle=False
"""The table of model/return_codes.py, in a form that can be read without the GIL."""

from gpuward._fast.engine cimport ANSWERED, FAILED, LOST, UNSUPPORTED

from gpuward.model import return_codes
from gpuward.model.devices import Vendor
from gpuward.model.return_codes import Meaning

cdef enum:
    MAX_CODES = 64

cdef struct Entry:
    uint32_t code
    int weight  # The place of its Meaning, from least to most telling.
    Outcome outcome
    bint is_trouble, asks_reset

cdef struct Table:
    Entry entries[MAX_CODES]
    int count
    Entry unrecognised


cdef Entry entry_for(uint32_t code, meaning):
    cdef Outcome outcome = FAILED
    if meaning is Meaning.LOST:
        outcome = LOST
    # A call that is closed to us is left alone, as is one that the device lacks.
    elif meaning is Meaning.UNSUPPORTED or code == return_codes.NO_PERMISSION:
        outcome = UNSUPPORTED
    return Entry(
        code,
        list(Meaning).index(meaning),
        outcome,
        meaning is not Meaning.UNSUPPORTED,
        meaning is Meaning.RESET_REQUIRED,
    )


cdef int fill(Table *table, vendor) except -1:
    known = return_codes.RETURN_CODES[vendor]
    if len(known) > MAX_CODES:
        raise ValueError(f"a vendor has at most {<int>MAX_CODES} return codes")
    table.count, table.unrecognised = len(known), entry_for(0, Meaning.UNRECOGNISED)
    for position, (code, about) in enumerate(known.items()):
        table.entries[position] = entry_for(code, about.meaning)
    return 0


cdef Table nvml, rsmi
fill(&nvml, Vendor.NVIDIA)
fill(&rsmi, Vendor.HYGON)


cdef Outcome judge(Frame *frame, const Table *table, uint32_t code) noexcept nogil:
    """The outcome of a call. The frame keeps the most telling code of its cycle."""
    cdef const Entry *entry = &table.unrecognised
    cdef int position
    if code == 0:
        return ANSWERED
    for position in range(table.count):
        if table.entries[position].code == code:
            entry = &table.entries[position]
            break
    if entry.weight > frame.code_weight:
        frame.code, frame.code_weight = code, entry.weight
    frame.troubled |= entry.is_trouble
    frame.step_asks_reset |= entry.asks_reset
    return entry.outcome


cdef Outcome judge_nvml(Frame *frame, uint32_t code) noexcept nogil:
    return judge(frame, &nvml, code)


cdef Outcome judge_rsmi(Frame *frame, uint32_t code) noexcept nogil:
    return judge(frame, &rsmi, code)
