"""Health's part of the facts: which incidents the ladder is for, and what can be reset."""

import re
from collections.abc import Iterable

from gpuward.health import identity, pending, quarantine
from gpuward.health.catalogue import COMMAND_FAILED, LOST, MISSING
from gpuward.health.host.wiring import FABRIC_MANAGER_DOWN
from gpuward.health.node_state import NodeState
from gpuward.health.own_resets import digest, mark_of
from gpuward.health.repair.acts import Card
from gpuward.health.repair.facts import HealthFacts, Trouble
from gpuward.health.state import HealthState
from gpuward.health.validation.devices import devices_in_doubt
from gpuward.model.devices import Device
from gpuward.model.faults import NODE, Action, Clears, Fault, Incident, Severity, fault_key, rank
from gpuward.model.repair import Rung

_RUNGS = {Action.RESET: Rung.RESET, Action.REBOOT: Rung.REBOOT, Action.REPLACE: Rung.REPLACE}
# NVIDIA's models with NVLink from before Ampere, and those of Ampere that sit behind NVSwitches.
_BEFORE_AMPERE = re.compile(r"\bG?[PV]100|QUADRO RTX|TITAN (RTX|V)|RTX 20[78]0\b", re.IGNORECASE)
_AMPERE_SXM = re.compile(r"\bA[18]00.SXM", re.IGNORECASE)


def health_facts(state: NodeState) -> HealthFacts:
    health, validation = state.health, state.validation
    memory, verdict = health.memory, health.verdict
    troubles = (_trouble(state, incident) for incident in verdict.incidents)
    command = memory.faults.get(fault_key(NODE, COMMAND_FAILED))
    failed_command = ""
    if command and command.severity is not Severity.NOTICE and validation.failed_commands:
        failed_command = digest(f"{command.key} {command.since} {memory.boot_id}")
    return HealthFacts(
        boot_id=memory.boot_id,
        is_ready=state.is_ready and not health.awaits_node,
        troubles=tuple(trouble for trouble in troubles if trouble),
        open_incidents=frozenset(memory.cases),
        silenced=frozenset(
            fault.subject for fault in verdict.notices if fault.silenced_severity is Severity.FAILED
        ),
        devices=frozenset(verdict.devices),
        passed=validation.passed,
        is_fit=quarantine.is_fit(verdict, validation),
        awaited=validation.awaited or validation.check,
        to_inspect=_to_inspect(health),
        failed_command=failed_command,
        failed_command_on=validation.failed_commands,
        in_maintenance=verdict.maintenance is not None,
        is_paused=memory.pause is not None,
        quarantine=state.quarantine,
        reset=memory.own_reset,
    )


def _to_inspect(health: HealthState) -> dict[str, str]:
    return {
        subject: fault.reason
        for fault in health.verdict.faults
        if fault.severity is Severity.FAILED
        and fault.action is Action.INSPECT
        and fault.boot_id == health.memory.boot_id
        and not (fault.drill or Clears.RECOVERY in fault.clears or _is_mending(health, fault))
        for subject in devices_in_doubt(fault, health)
    }


def _trouble(state: NodeState, incident: Incident) -> Trouble | None:
    """None for what only needs inspecting, and for what a switch outside the node may cause."""
    failures = [
        fault
        for fault in incident.faults
        if fault.severity is Severity.FAILED
        and fault.action in _RUNGS
        and not (fault.drill or fault.from_outside)
    ]
    if not failures:
        return None
    health = state.health
    lasting = [fault for fault in incident.faults if not _is_mending(health, fault)]
    standing = [fault for fault in failures if fault in lasting]
    action = max((fault.action for fault in (lasting if standing else failures)), key=rank)
    subjects = _to_reset(incident, standing or failures)
    devices = [device for device in state.devices if device.key in subjects]
    return Trouble(
        incident=incident.id,
        reason=incident.reason,
        subject=incident.subject,
        part=incident.uuid or incident.subject,
        rung=_RUNGS[action],
        faults=frozenset(mark_of(fault) for fault in standing),
        cards=tuple(_card(state, device) for device in devices),
        no_reset=_why_no_reset(state, subjects, devices),
        no_own_reset=next(filter(None, (_why_not_alone(state, one) for one in devices)), ""),
        is_unread=bool(standing) and all(_is_unread(health, fault) for fault in standing),
        is_out_of_sight=any(_is_out_of_sight(health, subject) for subject in subjects),
        is_still_gone=any(fault.subject in health.missing for fault in standing),
        is_mending=not standing,
        is_doubted=all(fault.key in health.verdict.doubted for fault in standing or failures),
    )


def _is_mending(health: HealthState, fault: Fault) -> bool:
    """It has had its reset or reboot, or its check finds all well and will clear it in time."""
    return fault.is_repaired(health.memory.boot_id) or pending.is_recovering(health, fault)


def _is_unread(health: HealthState, fault: Fault) -> bool:
    """Whether it needs fresh readings: it may have been mended during a pause or a restart."""
    is_old = fault.boot_id != health.memory.boot_id
    if not is_old and {Clears.RECOVERY, Clears.RESET}.isdisjoint(fault.clears):
        return False  # Nothing ends it within a boot.
    if fault.component:
        return is_old and all(one.subject != fault.subject for one in health.components)
    if health.is_opening or health.is_paused or health.starting:
        return True
    watch = health.watches.get(fault.subject)
    return health.answering.get(fault.subject, False) and (watch is None or watch.cycles < 2)


def _is_lost(health: HealthState, subject: str) -> bool:
    return any(fault_key(subject, reason) in health.memory.faults for reason in (LOST, MISSING))


def _is_out_of_sight(health: HealthState, subject: str) -> bool:
    """Whether it is hidden but not lost, as with the driver unloaded. That needs no reboot."""
    card = health.memory.inventory.get(subject)
    if card is None or _is_lost(health, subject):
        return False
    is_seen = card.vendor in health.stuck_since or any(
        is_up and health.vendors.get(key) is card.vendor for key, is_up in health.answering.items()
    )
    return not (is_seen and subject in health.answering)


def _to_reset(incident: Incident, failures: Iterable[Fault]) -> set[str]:
    """A peer whose link has merely gone down with the card is left alone: it comes back."""
    subjects = {fault.subject for fault in failures}
    needed = {fault.subject for fault in failures if Clears.RECOVERY not in fault.clears}
    return needed | (subjects & {incident.subject}) or subjects


def _card(state: NodeState, device: Device) -> Card:
    """It gets no UUID that other cards share, since a reset by that could hit one of them."""
    memory, uuid = state.health.memory, device.uuid
    known = memory.inventory.get(device.key)
    if not uuid and known and known.boot_id == memory.boot_id:  # It has hung since an earlier run.
        uuid = known.uuid
    uuid = identity.own_uuid(uuid, memory.shared_uuids)
    return Card(device.key, device.vendor, uuid, device.pci)


def _why_no_reset(state: NodeState, subjects: set[str], devices: list[Device]) -> str:
    for subject in sorted(subjects):
        if _is_lost(state.health, subject):
            return f"{subject} is off the bus"
        if all(device.key != subject for device in devices):
            return f"{subject} is not a card that the driver lists"
    if nameless := [device.key for device in devices if not (device.uuid or device.pci)]:
        return f"{nameless[0]} has given neither its UUID nor its address"
    return ""


def _why_not_alone(state: NodeState, device: Device) -> str:
    """Why the vendor's own command cannot reset this card by itself."""
    memory, spec = state.health.memory, device.vendor.spec
    if not spec.reset_command:
        return f"a {spec.noun} is reset only by a repair.reset_command"
    if device.needs_licence and device.mig_devices:
        return "a vGPU guest cannot reset a GPU in MIG mode"
    baseline = memory.baselines.get(device.key)
    if not (baseline and baseline.links):
        return ""
    if _BEFORE_AMPERE.search(device.model):
        return f"a {device.model} with NVLinks cannot be reset without its peers"
    lacks_manager = any(fault.reason == FABRIC_MANAGER_DOWN for fault in memory.faults.values())
    if lacks_manager and _AMPERE_SXM.search(device.model):
        return f"a {device.model} cannot be reset alone while Fabric Manager is down"
    return ""
