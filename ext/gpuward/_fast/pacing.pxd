"""Decides when a costly reading is worth its call: just before somebody collects it.

A step is "paced" while it is costly on this very node, and health needs none of its readings. Its
period then only says how often it may run. It does run in the last cycle before each expected
collection, and whenever it would otherwise grow older than its longest gap. How old each
reading is, and may get, is published with it.
"""

from cpython.ref cimport PyObject
from libc.math cimport INFINITY, NAN, ceil, fabs, floor, fmax, fmin, isnan

from gpuward._fast.heartbeat cimport BLOCKING_ALLOWANCE, STALE_INTERVALS
from gpuward._fast.snapshot cimport (
    MAX_COLLECTORS,
    MAX_FAMILIES,
    PROCESSES_FAMILY,
    Demand,
    Freshness,
    Schedule,
)
from gpuward._fast.step cimport Frame, Step

cdef extern from *:
    """
    #define COSTLY 0.0002
    #define BLOCKING_LEAD 4.0
    """
    # Seconds. Most of a driver's calls take a tenth of this, and its slow ones ten times as much.
    const double COSTLY
    # Cycles. Only one blocking step starts in each, and its result is taken in the next.
    const double BLOCKING_LEAD

cdef struct Pacing:
    const Demand *demand
    const unsigned char *families  # Of each slot.
    double interval
    double stride  # From the start of one cycle to the next: the interval, unless it is slow.


cdef inline double longest_gap(const Demand *demand, double now) noexcept nogil:
    """How long a paced step may wait, even if no collection is near."""
    cdef double gap = demand.longest_gap
    cdef int number
    for number in range(MAX_COLLECTORS):
        if now < demand.schedules[number].until:
            gap = min(gap, demand.schedules[number].period)
    return gap + demand.slack


cdef inline double latest_call(const Demand *demand, double now, double lead) noexcept nogil:
    """Of the times that collectors want readings by, the last that is within `lead` of now."""
    cdef double wanted, latest = -INFINITY
    cdef Schedule one
    cdef int number
    for number in range(MAX_COLLECTORS):
        one = demand.schedules[number]
        if now < one.until and one.period > 0:
            wanted = one.phase + floor((now + lead - one.phase) / one.period) * one.period
            if wanted > now - lead:
                latest = max(latest, wanted)
    return latest


cdef inline double cycles_in(const Pacing *pacing, double period, double cycle) noexcept nogil:
    """How many cycles of that length a period takes. Up to half an interval more is rounded off."""
    return ceil((period - pacing.interval / 2) / cycle)


cdef inline double fixed_gap_of(const Pacing *pacing, Step step) noexcept nogil:
    """Its period, in whole cycles."""
    return max(cycles_in(pacing, step.period, pacing.stride), 1.0) * pacing.stride


cdef inline bint may_wait(const Pacing *pacing, Step step, const Frame *frame) noexcept nogil:
    """False if health needs its readings, or if it has not given them."""
    cdef int target
    if step.vital or not (pacing.demand.is_adaptive and step.is_answered):
        return False
    for target in range(step.target_count):
        if pacing.demand.judged[pacing.families[step.targets[target]]]:
            return False
    if not step.target_count:  # It lists processes, or checks other steps' readings.
        if not step.lists_processes or pacing.demand.judged[<int>PROCESSES_FAMILY]:
            return False
    return step.guide < 0 or not isnan(frame.values[step.guide])


cdef inline double gap_of(const Pacing *pacing, Step step, const Frame *frame) noexcept nogil:
    """The most that may pass between two of its calls. More than the fixed gap if it is paced."""
    cdef double gap, fixed = fixed_gap_of(pacing, step)
    if not (step.constant or step.cost >= COSTLY) or not may_wait(pacing, step, frame):
        return fixed
    if step.constant:
        return INFINITY
    if frame.now < pacing.demand.fixed_until:
        return fixed
    gap = min(longest_gap(pacing.demand, frame.now), step.longest_gap)
    return max(floor(gap / pacing.stride + 1e-6) * pacing.stride, fixed)


cdef inline bint is_put_off(const Pacing *pacing, Step step, const Frame *frame) noexcept nogil:
    """Whether it is paced, and nothing asks for it in this cycle."""
    cdef double lead = pacing.stride * (BLOCKING_LEAD if step.blocking else 1)
    if not step.due or step.gap <= fixed_gap_of(pacing, step):
        return False
    if step.constant:
        return True
    # Health takes a fall of the energy counter for a driver reload, which explains such changes.
    if frame.changed_at >= step.read_at:
        return False
    if step.guide >= 0 and fabs(frame.values[step.guide] - step.guide_value) > step.guide_change:
        return False
    if frame.now - step.read_at > step.gap - pacing.stride / 2:
        return False
    return latest_call(pacing.demand, frame.now, lead) - lead < step.read_at


cdef inline void note_reading(
    Step step, const Frame *frame, bint is_answered, double began
) noexcept nogil:
    step.read_at, step.is_answered = began, is_answered
    if step.guide >= 0:
        step.guide_value = frame.values[step.guide]
        step.is_answered &= not isnan(step.guide_value)


cdef inline double side_allowance(const Pacing *pacing) noexcept nogil:
    """How long the result of a blocking step may take to come, once it is due."""
    return STALE_INTERVALS * pacing.stride + 2 * BLOCKING_ALLOWANCE


cdef inline double max_age_of(const Pacing *pacing, Step step) noexcept nogil:
    cdef double age = step.gap
    if step.blocking:
        age = max(age + side_allowance(pacing), step.expires - step.read_at)
    return age + pacing.stride  # A value stays until the end of the cycle that replaces it.


cdef inline void take_oldest(Freshness *family, double read_at, double max_age) noexcept nogil:
    if max_age < INFINITY:
        family.read_at = fmin(family.read_at, read_at)
        family.max_age = fmax(family.max_age, max_age)


cdef inline void write_freshness(
    const Pacing *pacing, PyObject **steps, int count, const Frame *frame, Freshness *families
) noexcept nogil:
    cdef int rank, family
    for family in range(MAX_FAMILIES):
        families[family] = Freshness(NAN, NAN)
    for rank in range(count):
        add_freshness(pacing, <Step>steps[rank], rank, frame, families)


cdef inline void add_freshness(
    const Pacing *pacing, Step step, int rank, const Frame *frame, Freshness *families
) noexcept nogil:
    cdef int target, slot
    cdef double max_age = max_age_of(pacing, step)
    for target in range(step.target_count):
        slot = step.targets[target]
        if frame.owners[slot] == rank and not isnan(frame.values[slot]):
            take_oldest(&families[pacing.families[slot]], step.read_at, max_age)
    if step.lists_processes and frame.process_count:
        take_oldest(&families[<int>PROCESSES_FAMILY], step.read_at, max_age)
