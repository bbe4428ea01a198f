"""Turns a source's findings about components into faults.

A component's fault is debounced, stored, reported and tainted for like any other. But it says
nothing about the accelerators, and their readings say nothing about it: only its source, or an
operator, can clear it.
"""

from collections.abc import Mapping
from typing import TypeVar

from msgspec.structs import replace

from gpuward.health import debounce
from gpuward.health.catalogue import FaultSpec
from gpuward.health.debounce import Finding
from gpuward.health.observations import Findings
from gpuward.health.state import HealthState, Policy, SourceState, Track
from gpuward.health.transition import Transition
from gpuward.model.components import RULE, Component
from gpuward.model.faults import Clears, Fault, Severity
from gpuward.model.rules import component_of_rule

# What a finding is about: a component, or an accelerator by its `Device.key`.
Owner = str | Component
OwnerT = TypeVar("OwnerT", bound=Owner)
# The source of the components that only a kernel line or a counter has named.
OCCASIONAL = "occasional"
MOST_OCCASIONAL = 256


def subject_of(owner: Owner) -> str:
    return owner if isinstance(owner, str) else owner.subject


def introduce(transition: Transition, component: Component) -> None:
    """Make a component known, so that a fault can be raised on it."""
    if transition.component_at(component.subject) is None:
        sources = transition.state.sources
        source = sources.get(OCCASIONAL, SourceState())
        known = [*source.components.items(), (component.subject, component)]
        sources[OCCASIONAL] = SourceState(dict(known[-MOST_OCCASIONAL:]))


def is_uneventful(state: HealthState, findings: Findings) -> bool:
    """True for the usual report: the same components as before, and nothing to raise or clear."""
    known = state.sources.get(findings.source)
    if known is None or known.tracks or set(known.components.values()) != set(findings.components):
        return False
    if any(fault.subject in known.components for fault in state.memory.faults.values()):
        return False
    return not any(any(by_reason.values()) for by_reason in findings.components.values())


def evaluate(
    transition: Transition, source: str, findings: Mapping[OwnerT, Mapping[str, Finding]]
) -> None:
    sources, now, policy = transition.state.sources, transition.now.uptime, transition.policy
    others, transition.tracks = transition.tracks, dict(sources.get(source, SourceState()).tracks)
    components = {owner.subject: owner for owner in findings if isinstance(owner, Component)}
    sources[source] = SourceState(dict(components), transition.tracks, now, policy)
    timing = debounce.Timing(cycle=now, grace_from=transition.state.started)
    for owner, by_reason in findings.items():
        for reason, finding in by_reason.items():
            entry = entry_for(owner, policy.catalogue[reason])
            debounce.observe_entry(transition, subject_of(owner), entry, finding, timing)
    debounce.drop_unobserved_tracks(transition)
    transition.tracks = others


def entry_for(owner: Owner, entry: FaultSpec) -> FaultSpec:
    """No driver shows a component's reset. A good reading is taken for one, where there is any."""
    if isinstance(owner, str) or Clears.RESET not in entry.clears:
        return entry
    instead = Clears.REBOOT if entry.momentary else Clears.RECOVERY
    clears = (instead if rule is Clears.RESET else rule for rule in entry.clears)
    return replace(entry, clears=tuple(dict.fromkeys(clears)))


def suspect_until_next_report(transition: Transition, fault: Fault) -> None:
    """After an operator's `clear`, so that neither taint nor incident ends only to come back."""
    if fault.severity is Severity.NOTICE or transition.policy.catalogue[fault.reason].momentary:
        return
    sources, now = transition.state.sources, transition.now.uptime
    has_failed = fault.severity is Severity.FAILED
    track = Track(fault.subject, bad=True, since=now, cycle=now, makes_suspect=has_failed)
    for name, source in sources.items():
        if fault.subject in source.components and name != OCCASIONAL:
            sources[name] = replace(source, tracks={**source.tracks, fault.key: track})


def without_removed_rules(
    findings: Findings, policy: Policy
) -> dict[Component, Mapping[str, Finding]]:
    """A command may end just after its rule has been removed."""
    return {
        component: by_reason
        for component, by_reason in findings.components.items()
        if component.kind != RULE or by_reason.keys() <= policy.catalogue.rules.keys()
    }


def await_first_runs(transition: Transition) -> None:
    """After a reboot, the node must not take work just before a command fails it."""
    catalogue = transition.policy.catalogue
    transition.state.awaited_rules = frozenset(
        reason
        for reason, rule in catalogue.rules.items()
        if rule.command and catalogue[reason].severity is Severity.FAILED
    )


def forget_results_of_commands(transition: Transition) -> None:
    """They may be an hour old, and work on the node may have mended or broken what they check."""
    for reason, rule in transition.policy.catalogue.rules.items():
        if rule.command:
            transition.state.sources.pop(reason, None)


def awaits_its_command(transition: Transition, fault: Fault) -> bool:
    rule = transition.policy.catalogue.rules.get(fault.reason)
    return bool(rule and rule.command) and fault.reason not in transition.state.sources


def forget_removed_rules(transition: Transition) -> None:
    """Their sources report no more, so a check that was under way would never end."""
    rules = transition.policy.catalogue.rules.values()
    commands = {component_of_rule(rule.reason) for rule in rules if rule.command}
    for name, source in list(transition.state.sources.items()):
        removed = (one.kind == RULE and one not in commands for one in source.components.values())
        if name != OCCASIONAL and any(removed):
            del transition.state.sources[name]
