"""Faults that are raised by something that happens, such as a kernel line or a counter's rise.

No reading can show that one is over. It clears at a reboot, or once it has stopped happening.
"""

from gpuward.health import lifecycle
from gpuward.health.catalogue import FaultSpec
from gpuward.health.state import Occurrences
from gpuward.health.transition import Transition
from gpuward.model.faults import Clears, Fault, Severity, fault_key

# Where a fault gives no `clear_after`, a gap this long ends a run of occurrences.
DEFAULT_GAP = 600.0
MOST_RUNS = 2000


def take(transition: Transition, subject: str, entry: FaultSpec, evidence: str) -> None:
    """It is a notice until it has happened `repeats` times, over at least `raise_after`."""
    if entry.severity is Severity.NOTICE or not _has_gone_on(transition, subject, entry):
        lifecycle.notice(transition, subject, entry, evidence)
    else:
        lifecycle.raise_fault(transition, subject, entry, evidence)


def _gap(entry: FaultSpec) -> float:
    return entry.clear_after or max(DEFAULT_GAP, entry.raise_after)


def _has_gone_on(transition: Transition, subject: str, entry: FaultSpec) -> bool:
    if entry.repeats == 1 and not entry.raise_after and Clears.RECOVERY not in entry.clears:
        return True
    run = _count(transition, subject, entry)
    return run.count >= entry.repeats and run.latest - run.first >= entry.raise_after


def is_frequent(transition: Transition, subject: str, entry: FaultSpec, a_minute: float) -> bool:
    """Count one more. True once there have been over `a_minute`, for all of `raise_after`."""
    run = _count(transition, subject, entry)
    lasted = run.latest - run.first
    if lasted < max(entry.raise_after, 60):
        return False
    # It starts afresh, so that neither a long trickle hides a flood, nor a past flood a trickle.
    transition.memory.occurrences.pop(fault_key(subject, entry.reason), None)
    return run.count * 60 / lasted > a_minute


def _count(transition: Transition, subject: str, entry: FaultSpec) -> Occurrences:
    runs, now = transition.memory.occurrences, transition.now.uptime
    key = fault_key(subject, entry.reason)
    run = runs.get(key)
    if run is None or now - run.latest >= _gap(entry):
        run = Occurrences(entry.reason, now, now, 0)
    run = Occurrences(entry.reason, run.first, now, run.count + 1)
    if transition.has_room(runs, key, subject, MOST_RUNS):
        runs[key] = run
    return run


def next_end(transition: Transition) -> float:
    """The uptime at which the first of the runs ends, unless it goes on."""
    catalogue, runs = transition.policy.catalogue, transition.memory.occurrences.values()
    return min((run.latest + _gap(catalogue[run.reason]) for run in runs), default=float("inf"))


def follow_up(transition: Transition) -> None:
    catalogue, runs = transition.policy.catalogue, transition.memory.occurrences
    for fault in list(transition.faults.values()):
        entry = catalogue[fault.reason]
        if entry.momentary and not fault.drill:
            _clear_if_over(transition, fault, entry)
    for key, run in list(runs.items()):
        if transition.now.uptime - run.latest >= _gap(catalogue[run.reason]):
            del runs[key]


def _clear_if_over(transition: Transition, fault: Fault, entry: FaultSpec) -> None:
    # A card's fault waits until the card has passed its checks, which `recovery` sees to.
    if fault.component and lifecycle.has_been_repaired(transition, fault):
        lifecycle.clear(transition, fault, "the node rebooted")
    elif Clears.RECOVERY in fault.clears:
        run = transition.memory.occurrences.get(fault.key)
        quiet_since = run.latest if run else transition.state.started
        if transition.now.uptime - quiet_since >= _gap(entry):
            lifecycle.clear(transition, fault, f"it has not happened for {_gap(entry):g} s")
