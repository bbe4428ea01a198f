"""Kernel lines about the host, and those that a site's rule has matched."""

from msgspec.structs import replace

from gpuward.health import clearing, components, lifecycle
from gpuward.health.catalogue import FaultSpec
from gpuward.health.host import occurrences, pcie_paths, ports
from gpuward.health.host.memory import HOST_MEMORY
from gpuward.health.transition import Transition
from gpuward.model.components import DISK, NIC, PCIE, Component
from gpuward.model.faults import NODE, Clears, Severity, fault_key, rank
from gpuward.model.rules import component_of_rule
from gpuward.model.signals import Kind, Signal

NIC_RECOVERED = "rdma-nic-recovered"
OLD = "logged before gpuward was watching"
MOST_WAITING = 200


def take(transition: Transition, signal: Signal) -> None:
    if signal.kind is Kind.RULE and signal.reason not in transition.policy.catalogue.rules:
        return  # The rule was removed while its line was on the way.
    if _is_too_early(transition, signal):
        signal = replace(signal, historic=True)
    if not signal.historic:
        _evaluate(transition, signal)
        return
    # It waits until the whole backlog is read, since a later line may show that it is of an
    # earlier boot, and until it is known which ports and bridges matter.
    waiting, key = transition.memory.unconfirmed, fault_key(signal.subject, signal.reason)
    if signal.reason == NIC_RECOVERED:
        waiting.pop(fault_key(signal.subject, ports.NIC_LOST), None)
    is_milder = key in waiting and signal.is_mild and not waiting[key].is_mild
    if not is_milder and (key in waiting or len(waiting) < MOST_WAITING):
        waiting[key] = signal


def _is_too_early(transition: Transition, signal: Signal) -> bool:
    """After a reboot the log is read before it is known what lies on whose path."""
    has_layout = transition.memory.host.paths or not transition.policy.has_readings
    return not has_layout and _awaits_scans(transition, signal)


def settle_old(transition: Transition, key: str, signal: Signal) -> None:
    if not (transition.state.is_reading_backlog or _awaits_scans(transition, signal)):
        del transition.memory.unconfirmed[key]
        _evaluate(transition, signal)


def _awaits_scans(transition: Transition, signal: Signal) -> bool:
    state = transition.state
    has_scans = state.host is not None and (state.rdma or not transition.policy.rdma_enabled)
    return _needs_scans(signal) and not has_scans


def _needs_scans(signal: Signal) -> bool:
    return signal.kind is Kind.HOST and signal.reason.startswith(("rdma-", "pcie-"))


def _evaluate(transition: Transition, signal: Signal) -> None:
    if signal.reason in (ports.NIC_LOST, NIC_RECOVERED) and not signal.historic:
        _note_firmware(transition, signal)
    if signal.reason == NIC_RECOVERED and not transition.policy.has_readings:
        _end_loss(transition, signal)
    for subject, entry in _subjects(transition, signal):
        key = fault_key(subject, entry.reason)
        if clearing.is_dismissed(transition, key, signal.place):
            continue
        if signal.reason == pcie_paths.CORRECTED:
            _take_corrected(transition, subject, entry, signal)
        elif signal.is_mild:
            lifecycle.notice(transition, subject, entry, signal.text)
        elif signal.reason == ports.NIC_LOST and not signal.historic:
            # Its `raise_after` is for a NIC that leaves the bus. The driver's word is final.
            lifecycle.raise_fault(transition, subject, entry, signal.text)
        elif not signal.historic:
            occurrences.take(transition, subject, entry, signal.text)
        elif _may_still_hold(entry):
            text = f"{signal.text} (earlier in this boot, and only a reboot ends it)"
            severity = min(entry.severity, Severity.DEGRADED, key=rank)
            lifecycle.raise_fault(transition, subject, replace(entry, severity=severity), text)
        else:
            lifecycle.notice(transition, subject, entry, signal.text, OLD)
        if key in transition.faults:
            transition.state.raised[key] = signal.place or transition.state.raised.get(key)


def _take_corrected(transition: Transition, subject: str, entry: FaultSpec, signal: Signal) -> None:
    """A few are normal. Errors that firmware handles first are logged, and in no counter."""
    if signal.historic or fault_key(subject, entry.reason) in transition.faults:
        return
    if occurrences.is_frequent(transition, subject, entry, pcie_paths.TOLERATED_A_MINUTE):
        lifecycle.notice(transition, subject, entry, signal.text)


def _may_still_hold(entry: FaultSpec) -> bool:
    is_at_once = entry.repeats == 1 and not entry.raise_after
    may_have_ended = {Clears.RECOVERY, Clears.RESET}.intersection(entry.clears)
    return entry.severity is not Severity.NOTICE and is_at_once and not may_have_ended


def _note_firmware(transition: Transition, signal: Signal) -> None:
    """A NIC that its driver has given up may still read as active, so the line is kept."""
    known, broken = transition.memory.ports, signal.text if signal.reason == ports.NIC_LOST else ""
    for port in ports.expected_on(transition, signal.subject):
        known[port.id] = replace(known[port.id], broken=broken)


def _end_loss(transition: Transition, signal: Signal) -> None:
    """A saved log has no reading to confirm a recovery, so the driver's word does."""
    key = fault_key(_component_of(signal).subject, ports.NIC_LOST)
    if (fault := transition.faults.get(key)) and Clears.RECOVERY in fault.clears:
        lifecycle.clear(transition, fault, "its driver recovered it")


def _subjects(transition: Transition, signal: Signal) -> list[tuple[str, FaultSpec]]:
    """What the line is about, each with the entry to raise there. Empty if it is to be ignored."""
    entry = transition.policy.catalogue[signal.reason]
    if _needs_scans(signal) and transition.policy.has_readings:
        if signal.reason.startswith("pcie-"):
            return pcie_paths.below(transition, signal.subject, signal.reason)
        found = [port.component for port in ports.expected_on(transition, signal.subject)]
    else:
        found = [_component_of(signal)]
        if found[0].kind == PCIE:  # A saved log does not show whether it is on a path that matters.
            entry = replace(entry, severity=Severity.NOTICE)
    for component in found:
        components.introduce(transition, component)
    return [(component.subject, components.entry_for(component, entry)) for component in found]


def _component_of(signal: Signal) -> Component:
    if signal.kind is Kind.RULE:
        return component_of_rule(signal.reason)
    if signal.reason.startswith("disk-"):
        name = "a disk" if signal.subject == NODE else signal.subject
        return Component(DISK, "disk" if signal.subject == NODE else signal.subject, name=name)
    if _needs_scans(signal):
        kind = PCIE if signal.reason.startswith("pcie-") else NIC
        return Component(kind, signal.subject, slot=signal.subject, name=signal.subject)
    return HOST_MEMORY
