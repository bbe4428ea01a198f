"""Decides when a costly reading is worth its call: just before somebody collects it.

A step is "paced" while it is costly on this very node, and health needs none of its readings. Its
period then only says how often it may run. It does run in the last cycle before each expected
collection, and whenever it would otherwise grow older than its longest gap.
"""

from libc.math cimport INFINITY, floor
from libc.stdint cimport uint32_t

cdef extern from *:
    """
    #define COSTLY 0.0002
    """
    # Seconds. Most of a driver's calls take a tenth of this, and its slow ones ten times as much.
    const double COSTLY

cdef enum:
    MAX_COLLECTORS = 8
    # A family is all the slots of one reading. The last one stands for the list of processes.
    MAX_FAMILIES = 128
    PROCESSES_FAMILY = 127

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
