"""Counts each incident once, and keeps it in view for a while after it has ended.

`incidents` may change its mind: it names another cause, merges incidents, or finds on the Node that
an earlier run had one already. A counter cannot take anything back. So an incident is listed only
once it is sure to stay one of its own, and counted, in one class for good, once its cause tells
which. For most incidents both happen in the step that raises them.
"""

from msgspec.structs import replace

from gpuward.health import incidents, lifecycle
from gpuward.health.state import Case, HealthState, Memory, Tallied
from gpuward.health.transition import Transition
from gpuward.model.faults import Incident, IncidentClass, rank
from gpuward.model.moments import Moment

# An ended incident stays in view this long, and for the shorter time after the agent has started,
# so that Prometheus sees one that ended just before the node was switched off.
SHOWN_AFTER_END, SHOWN_AFTER_START = 3600.0, 900.0
MOST_ENDED = 64
NODE_WAIT = 30.0  # After this long, incidents are counted without what the Node has to say.
CAUSE_WAIT = 10.0  # For the cause to show, after a symptom that tells nothing of its class.


def awaits_the_node(state: HealthState, now: Moment) -> bool:
    """The Node may know of incidents, and of counts, that the state file has lost."""
    return state.awaits_node and now.uptime - state.started < NODE_WAIT


def is_due(state: HealthState, now: Moment) -> bool:
    """Whether time alone may change something here."""
    return state.awaits_node or any(
        not entry.is_counted or _has_expired(state, entry, now)
        for entry in state.memory.tallied.values()
    )


def _has_expired(state: HealthState, entry: Tallied, now: Moment) -> bool:
    return (
        entry.ended is not None
        and entry.is_counted
        and abs(now.wall - entry.ended) > SHOWN_AFTER_END
        and now.uptime - state.started > SHOWN_AFTER_START
    )


def update(transition: Transition, active: dict[str, Incident]) -> None:
    state, memory, now = transition.state, transition.memory, transition.now
    state.awaits_node = awaits_the_node(state, now)
    for name, incident in active.items():
        if not incident.drill:
            _note(transition, incident, memory.cases[name])
    for name, entry in list(memory.tallied.items()):
        if name not in memory.cases and entry.ended is None:
            entry = replace(entry, ended=max(now.wall, entry.since))
        if not entry.is_listed and not _may_be_merged(transition, name, entry):
            entry = replace(entry, is_listed=True)
        if entry.is_listed and not entry.is_counted and not _awaits_its_cause(transition, entry):
            entry = replace(entry, is_counted=True)
            memory.totals[entry.kind] = memory.totals.get(entry.kind, 0) + 1
        memory.tallied[name] = entry
    ended = [name for name, entry in memory.tallied.items() if entry.ended and entry.is_counted]
    for position, name in enumerate(reversed(ended)):
        if position >= MOST_ENDED or _has_expired(state, memory.tallied[name], now):
            del memory.tallied[name]


def _note(transition: Transition, incident: Incident, case: Case) -> None:
    """Bring an active incident's entry up to date, or make one."""
    old = transition.memory.tallied.get(incident.id)
    if old is None and all(lifecycle.is_doubted(transition, one) for one in incident.faults):
        return  # It may be another machine's.
    key = incident.subject, incident.reason
    cause = next((one for one in incident.faults if (one.subject, one.reason) == key), case.cause)
    if old and cause.subject == cause.uuid == old.cause.uuid:
        # Another card has its slot. Were it listed under a new name, its alert would page again.
        cause = replace(cause, subject=old.cause.subject)
    kind = transition.policy.catalogue[cause.reason].incident_class
    hit = {workload for fault in incident.faults for workload in fault.workloads}
    entry = old or Tallied(cause, incident.since, incident.severity, incident.action, kind)
    if not (old and case.mended):  # The lesser faults that outlast a failure did not cause it.
        entry = replace(entry, cause=replace(cause, workloads=(), way_out=""))
    transition.memory.tallied[incident.id] = replace(
        entry,
        severity=max(entry.severity, incident.severity, key=rank),
        action=max(entry.action, incident.action, key=rank),
        kind=entry.kind if entry.is_counted else kind,
        workloads=tuple(sorted(hit.union(entry.workloads))),
        is_common=case.is_common,
        is_listed=entry.is_listed or case.is_inherited,
        is_counted=entry.is_counted or case.is_inherited,
        ended=None,
    )


def _is_younger_than(transition: Transition, entry: Tallied, seconds: float) -> bool:
    return entry.ended is None and 0 <= transition.now.wall - entry.since < seconds


def _may_be_merged(transition: Transition, name: str, entry: Tallied) -> bool:
    if transition.state.awaits_node:
        return True
    if not _is_younger_than(transition, entry, incidents.COMMON_FALL_SECONDS):
        return False
    # The second card to fall off the bus joins the first one's incident if a third follows.
    fallen = incidents.fallen_with(transition, entry.cause)
    names = list(dict.fromkeys(fault.incident for fault in fallen if fault.incident))
    return name in names[1:]


def _awaits_its_cause(transition: Transition, entry: Tallied) -> bool:
    is_telling = (
        entry.kind is not IncidentClass.OTHER
        or not transition.policy.catalogue[entry.cause.reason].symptom
    )
    return not is_telling and _is_younger_than(transition, entry, CAUSE_WAIT)


def take_back(transition: Transition, name: str) -> None:
    """This run has read again the lines of an incident that an earlier run had counted."""
    memory = transition.memory
    entry = memory.tallied.get(name)
    is_over = all(fault.incident != name for fault in transition.faults.values())
    if entry and not entry.is_listed and is_over:
        del memory.tallied[name]


def catch_up(transition: Transition, totals: dict[str, int]) -> None:
    """An earlier run has shown these totals, and could not save them."""
    for ours in (transition.memory.totals, transition.state.totals_at_start):
        for kind, total in totals.items():
            ours[kind] = max(total, ours.get(kind, 0))


def uncounted(memory: Memory) -> tuple[str, ...]:
    return tuple(name for name, entry in memory.tallied.items() if not entry.is_counted)


def count_later(transition: Transition, names: tuple[str, ...]) -> None:
    """An earlier run has put these on the Node, and ended while they waited to be counted."""
    cases = transition.memory.cases
    for name in cases.keys() & names:
        cases[name] = replace(cases[name], is_inherited=False)


def start_afresh(transition: Transition) -> None:
    """The state is from another node, which has counted and shown all that is in it."""
    memory = transition.memory
    memory.totals, memory.tallied = {}, {}
    memory.cases = {
        name: replace(case, is_inherited=True, is_from_another_node=True)
        for name, case in memory.cases.items()
    }
