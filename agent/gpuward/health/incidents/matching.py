"""Which open incident, if any, explains a new fault."""

from gpuward.health.host import wiring
from gpuward.health.state import Case
from gpuward.health.transition import Transition
from gpuward.model.faults import Action, Fault, Origin, Scope, Severity, rank

# Symptoms show within seconds of their cause, but some must last for minutes before they count.
SYMPTOM_SECONDS = 300.0


def case_for(transition: Transition, fault: Fault) -> str | None:
    """The newest that explains it, and of those one of its own card first."""
    cases = transition.memory.cases
    fitting = [name for name in cases if _explains(transition, name, fault)]
    if not transition.memory.identified:  # Those of an earlier boot may be another machine's.
        fitting = [name for name in fitting if not cases[name].is_from_another_node]
        fitting = [name for name in fitting if cases[name].boot_id == transition.boot_id] or fitting
    own = [name for name in fitting if cases[name].cause.subject == fault.subject]
    return next(reversed(own or fitting), None)


def _explains(transition: Transition, name: str, fault: Fault) -> bool:
    case = transition.memory.cases[name]
    cause = case.cause
    if fault.drill or cause.drill or (case.mended and fault.severity is Severity.FAILED):
        return False
    is_recent = (
        case.boot_id == transition.boot_id and transition.now.uptime - case.latest < SYMPTOM_SECONDS
    )
    earlier, catalogue = (cause, *transition.faults_in(name)), transition.policy.catalogue
    if any(
        wiring.share_a_cause(old, fault, catalogue, is_recent=is_recent)
        for old in earlier
        if old.component or fault.component
    ):
        return True
    if fault.component or cause.component:
        return False
    if case.is_common and transition.policy.catalogue[fault.reason].is_fall_off_the_bus:
        return True
    if _is_the_far_end(transition, case, fault):
        return True
    if fault.origin is cause.origin is Origin.CARD and fault.subject != cause.subject:
        return False
    return any(_are_related(old, fault, is_recent) for old in earlier if not old.component)


def _is_the_far_end(transition: Transition, case: Case, fault: Fault) -> bool:
    """A restart or a reset gives links their grace anew, so their ends can fail far apart."""
    watch, cause = transition.state.watches.get(fault.subject), case.cause
    is_alike = fault.reason == cause.reason and fault.origin is cause.origin is Origin.SHARED
    if not (watch and is_alike and case.boot_id == transition.boot_id):
        return False
    watched = transition.now.uptime - watch.since
    is_first_chance = watched < transition.policy.startup_grace + SYMPTOM_SECONDS
    was_unwatched = is_first_chance and watch.since >= case.latest
    track = transition.tracks.get(fault.key)
    was_down_already = track is not None and track.since <= case.latest
    return (was_unwatched or was_down_already) and cause.key in transition.faults


def _are_related(old: Fault, new: Fault, is_recent: bool) -> bool:
    """`wide` is the fault that could be another card's doing, and `narrow` the other one."""
    if old.key == new.key:
        return True
    wide, narrow = (new, old) if rank(new.origin) >= rank(old.origin) else (old, new)
    has_failed = narrow.severity is Severity.FAILED
    # Trouble that takes a reboot goes on showing elsewhere for as long as it lasts.
    spreads = has_failed and narrow.scope is Scope.NODE
    if wide.origin is Origin.NODE:
        if narrow.origin is Origin.CARD and not has_failed:
            return False
        is_asked_for = wide.action is Action.REBOOT and (spreads or (wide is new and has_failed))
        return is_recent or old.reason == new.reason or is_asked_for or (spreads and wide is new)
    if old.subject == new.subject:
        waits_for_the_same = old.action is new.action is not Action.INSPECT
        return is_recent or old.severity is Severity.FAILED or waits_for_the_same
    if narrow.origin is Origin.CARD:  # A card that dies takes its peers' links down with it.
        return spreads and (is_recent or wide is new)
    return is_recent or spreads
