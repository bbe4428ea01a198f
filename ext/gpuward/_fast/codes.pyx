# cython: language_level=3, autotestdict=False, auto_pickle=False
"""Turns a vendor's return code into the outcome of a step, without the GIL.

The tables are copied from model/return_codes.py when this module is imported.
"""

from gpuward._fast.step cimport ANSWERED, FAILED, LOST, UNSUPPORTED

from gpuward.model import return_codes
from gpuward.model.return_codes import Meaning

cdef enum:
    MAX_CODES = 64

cdef struct CodeRule:
    uint32_t code
    int weight  # The position of its Meaning: the higher, the more serious.
    Outcome outcome
    bint is_error, asks_reset

cdef struct Table:
    CodeRule entries[MAX_CODES]
    int count
    CodeRule unrecognised


cdef CodeRule entry_for(uint32_t code, meaning):
    cdef Outcome outcome = FAILED
    if meaning is Meaning.LOST:
        outcome = LOST
    # Retrying a call that we may not make is as useless as retrying one that the device lacks.
    elif meaning is Meaning.UNSUPPORTED or code == return_codes.NO_PERMISSION:
        outcome = UNSUPPORTED
    return CodeRule(
        code,
        list(Meaning).index(meaning),
        outcome,
        meaning is not Meaning.UNSUPPORTED,
        meaning is Meaning.RESET_REQUIRED,
    )


cdef int fill(Table *table, dict known) except -1:
    if len(known) > MAX_CODES:
        raise ValueError(f"a library has at most {<int>MAX_CODES} return codes")
    table.count = len(known)
    table.unrecognised = entry_for(0, Meaning.UNRECOGNISED)
    for position, (code, about) in enumerate(known.items()):
        table.entries[position] = entry_for(code, about.meaning)
    return 0


cdef Table nvml, rsmi
fill(&nvml, return_codes.NVML_CODES)
fill(&rsmi, return_codes.ROCM_SMI_CODES)


cdef Outcome classify(Frame *frame, const Table *table, uint32_t code) noexcept nogil:
    """The outcome of a call. The frame keeps the most serious code of its cycle."""
    cdef const CodeRule *entry = &table.unrecognised
    cdef int position
    if code == 0:
        return ANSWERED
    for position in range(table.count):
        if table.entries[position].code == code:
            entry = &table.entries[position]
            break
    if entry.weight > frame.code_weight:
        frame.code, frame.code_weight = code, entry.weight
    frame.had_error |= entry.is_error
    frame.step_asks_reset |= entry.asks_reset
    return entry.outcome


cdef Outcome classify_nvml(Frame *frame, uint32_t code) noexcept nogil:
    return classify(frame, &nvml, code)


cdef Outcome classify_rsmi(Frame *frame, uint32_t code) noexcept nogil:
    return classify(frame, &rsmi, code)
