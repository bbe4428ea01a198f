"""Applies a change of `health.overrides` or `health.rules` to the faults that are active."""

from typing import Any

from msgspec.structs import replace

from gpuward.health import components, lifecycle, xid_rules
from gpuward.health.catalogue import CODED_REASON, FaultSpec
from gpuward.health.transition import Transition
from gpuward.model.faults import Action, Fault, Severity, rank
from gpuward.model.rules import RuleKind
from gpuward.model.signals import Kind, Signal


def apply(transition: Transition) -> None:
    policy, memory = transition.policy, transition.memory
    if not policy.is_settled:
        if memory.changes is None:  # What is raised meanwhile must be rated again by its pool.
            memory.changes = policy.catalogue.changes
        return
    memory.pool = policy.pool
    before, now = memory.changes, policy.catalogue.changes
    memory.changes = now
    for fault in list(transition.faults.values()):
        if fault.drill:
            continue
        if fault.by_rule and not _has_its_rule(transition, fault):
            lifecycle.clear(transition, fault, "its rule has been removed")
        elif fault.by_rule and before and _is_of_another_kind(before, now, fault.reason):
            lifecycle.clear(transition, fault, "its rule has been replaced")
        elif before is not None and before.get(fault.reason) != now.get(fault.reason):
            _rerate(transition, fault, before.get(fault.reason, {}), now.get(fault.reason, {}))


def _has_its_rule(transition: Transition, fault: Fault) -> bool:
    rule = transition.policy.catalogue.rules.get(fault.reason)
    return rule is not None and (rule.kind is RuleKind.READING) == (fault.component is None)


def _is_of_another_kind(before: dict[str, Any], now: dict[str, Any], reason: str) -> bool:
    """A pattern has become a command, or the reverse."""
    return reason in before and before[reason].get("momentary") != now[reason].get("momentary")


def _rerate(
    transition: Transition, fault: Fault, before: dict[str, Any], now: dict[str, Any]
) -> None:
    entry = components.entry_for(fault.component or fault.subject, _entry_of(transition, fault))
    changed = {name for name in before.keys() | now.keys() if before.get(name) != now.get(name)}
    rerated = fault
    if changed & {"action", "scope"}:
        rerated = replace(rerated, scope=entry.scope)
    # A card that has been given up on stays so.
    is_condemned = fault.action is Action.REPLACE and before.get("action") != Action.REPLACE
    if "action" in changed and not is_condemned:
        rerated = replace(rerated, action=entry.action)
    if "clears" in changed and not is_condemned:
        rerated = replace(rerated, clears=entry.clears)
    if "meaning" in changed:
        rerated = replace(rerated, summary=entry.meaning)
    severity = _severity(fault, entry) if "severity" in changed else fault.own_severity
    if severity is fault.own_severity:
        lifecycle.put(transition, rerated)
    elif severity is Severity.NOTICE:
        lifecycle.clear(transition, fault, "the settings now make it a notice")
    else:
        lifecycle.add(transition, replace(rerated, severity=severity, silenced_severity=None))


def _entry_of(transition: Transition, fault: Fault) -> FaultSpec:
    catalogue, coded = transition.policy.catalogue, CODED_REASON.fullmatch(fault.reason)
    if coded is None:
        return catalogue[fault.reason]
    kind = Kind(coded[1].replace("-", "_"))
    return xid_rules.entry_for(
        Signal(kind, int(coded[2]), fault.subject, fault.evidence), catalogue
    )


def _severity(fault: Fault, entry: FaultSpec) -> Severity:
    """A check raises its fault again if it is graver now. It knows whether it is only guessing."""
    is_polled = not (entry.momentary or CODED_REASON.fullmatch(fault.reason))
    is_for_its_check = is_polled and (fault.own_severity is Severity.NOTICE or not entry.is_pinned)
    return min(fault.own_severity, entry.severity, key=rank) if is_for_its_check else entry.severity
