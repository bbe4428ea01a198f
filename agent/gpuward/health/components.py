"""Turns a source's findings about components into faults.

A component's fault is debounced, stored, reported and tainted for like any other. But it says
nothing about the accelerators, and their readings say nothing about it: only its source, or an
operator, can clear it.
"""

from msgspec.structs import replace

from gpuward.health import debounce
from gpuward.health.catalogue import Catalogue, FaultSpec
from gpuward.health.observations import Findings
from gpuward.health.state import HealthState, SourceState, Track
from gpuward.health.transition import Transition
from gpuward.model.faults import Clears, Fault, Severity


def is_uneventful(state: HealthState, findings: Findings) -> bool:
    """True for the usual report: the same components as before, and nothing to raise or clear."""
    known = state.sources.get(findings.source)
    if known is None or known.tracks or set(known.components.values()) != set(findings.components):
        return False
    if any(fault.subject in known.components for fault in state.memory.faults.values()):
        return False
    return not any(any(by_reason.values()) for by_reason in findings.components.values())


def evaluate(transition: Transition, findings: Findings) -> None:
    sources, now = transition.state.sources, transition.now.uptime
    transition.tracks = dict(sources.get(findings.source, SourceState()).tracks)
    components = {component.subject: component for component in findings.components}
    sources[findings.source] = SourceState(components, transition.tracks)
    timing = debounce.Timing(cycle=now, grace_from=transition.state.started)
    for component, by_reason in findings.components.items():
        for reason, finding in by_reason.items():
            entry = _entry_for(reason, transition.policy.catalogue)
            debounce.observe_entry(transition, component.subject, entry, finding, timing)
    debounce.drop_unobserved_tracks(transition)


def _entry_for(reason: str, catalogue: Catalogue) -> FaultSpec:
    """No driver shows a component's reset, so a good reading is taken as the sign of one."""
    entry = catalogue[reason]
    clears = (Clears.RECOVERY if rule is Clears.RESET else rule for rule in entry.clears)
    return replace(entry, clears=tuple(dict.fromkeys(clears)))


def suspect_until_next_report(transition: Transition, fault: Fault) -> None:
    """After an operator's `clear`, so that a taint does not lift only to come straight back."""
    if fault.severity is not Severity.FAILED:
        return
    sources, now = transition.state.sources, transition.now.uptime
    track = Track(fault.subject, bad=True, since=now, cycle=now, makes_suspect=True)
    for name, source in sources.items():
        if fault.subject in source.components:
            sources[name] = replace(source, tracks={**source.tracks, fault.key: track})
