"""How faults clear by a repair, and how drills end."""

from msgspec.structs import replace

from gpuward.health import lifecycle
from gpuward.health.catalogue import INIT_FAILED, MISSING
from gpuward.health.state import Scene
from gpuward.health.transition import Transition
from gpuward.health.xid_rules import ACTIONS_THAT_MEAN_A_RESET, RECOVERY_REASONS
from gpuward.model.faults import NODE, Clears, Fault, Severity, fault_key
from gpuward.model.metrics import slot
from gpuward.model.vendors import Vendor

REMAP_RECORDED = "xid-63"
REMAP_NOT_RECORDED = "xid-64"
MIG = slot("mig_enabled")
REMAP_FAILED = slot("row_remap_failed")


def action_returned_to_none(transition: Transition, subject: str, previous: float) -> None:
    """Only an action that asked for a reset proves one. Any other just ends itself."""
    for fault in _waiting_for_a_reset(transition, subject):
        if previous in ACTIONS_THAT_MEAN_A_RESET or fault.reason == "xid-154":
            transition.faults[fault.key] = replace(fault, was_reset=True)


def no_action_is_requested(transition: Transition, subject: str) -> None:
    """An active fault shows that the driver once asked for a reset, even if the state was lost."""
    for action in ACTIONS_THAT_MEAN_A_RESET:
        fault = transition.faults.get(fault_key(subject, RECOVERY_REASONS[action]))
        if fault and not fault.was_reset:
            action_returned_to_none(transition, subject, action)


def pending_repair_was_made(transition: Transition, subject: str) -> None:
    """Only a reset makes one. A line that came while the card was unread may be newer than it."""
    for fault in _waiting_for_a_reset(transition, subject):
        if fault.reason == REMAP_RECORDED or fault.key not in transition.state.unordered:
            transition.faults[fault.key] = replace(fault, was_reset=True)


def _waiting_for_a_reset(transition: Transition, subject: str) -> list[Fault]:
    faults = transition.faults.values()
    return [fault for fault in faults if fault.subject == subject and Clears.RESET in fault.clears]


def settle(transition: Transition, scene: Scene) -> None:
    """Clear the faults whose repair has been seen, once the checks agree."""
    for fault in list(transition.faults.values()):
        if fault.component:
            continue  # Only its own source can show that it is well.
        if fault.reason == REMAP_NOT_RECORDED and not fault.drill:
            fault = _noting_if_unverifiable(transition, scene, fault)
        is_due = lifecycle.has_been_repaired(transition, fault) and not (
            fault.drill or fault.unverifiable
        )
        if (
            is_due
            and transition.has_passed(fault.subject)
            and not _is_still_absent(transition, fault)
        ):
            if why := _why_our_reset_has_failed(transition, scene, fault):
                _raise_anew(transition, fault, why)
            else:
                clear_repaired(transition, fault)


def _why_our_reset_has_failed(transition: Transition, scene: Scene, fault: Fault) -> str:
    """A command can exit 0 and do nothing. These readings never outlast a real reset."""
    ours, watch = transition.memory.own_reset, transition.state.watches.get(fault.subject)
    is_ours = fault.was_reset and ours is not None and fault.subject in ours.subjects
    if not (is_ours and watch and fault.own_severity is Severity.FAILED):
        return ""
    if watch.repair_pending == 1:
        return "a repair of its memory is still pending"
    if watch.uncorrected > 0 and scene.samples[fault.subject].device.vendor is Vendor.NVIDIA:
        return "its count of uncorrected ECC errors has not gone back to zero"
    return ""


def _raise_anew(transition: Transition, fault: Fault, why: str) -> None:
    lifecycle.clear(transition, fault, "its card was reset, but that has not mended it")
    evidence = f"{fault.evidence}; after the reset, {why}"
    again = replace(fault, was_reset=False, since=transition.now.wall, evidence=evidence)
    lifecycle.add(transition, replace(again, severity=fault.own_severity, silenced_severity=None))


def _noting_if_unverifiable(transition: Transition, scene: Scene, fault: Fault) -> Fault:
    """Whether a reset is enough is told by a flag that MIG instances hide."""
    sample = scene.samples.get(fault.subject)
    if sample and sample.up:
        is_hidden = sample.values[MIG] == 1 and not sample.values[REMAP_FAILED] >= 0
        if is_hidden != fault.unverifiable:
            lifecycle.put(transition, replace(fault, unverifiable=is_hidden))
    return transition.faults[fault.key]


def clear_repaired(transition: Transition, fault: Fault) -> None:
    why = "the driver shows a reset" if fault.was_reset else "the node rebooted"
    ours = transition.memory.own_reset
    if fault.was_reset and ours and ours.has_succeeded and fault.subject in ours.subjects:
        why = "gpuward has reset its card, whose readings are clean"
    lifecycle.clear(transition, fault, why)


def _is_still_absent(transition: Transition, fault: Fault) -> bool:
    absences = [(fault.subject, MISSING), (fault.subject, INIT_FAILED), (NODE, MISSING)]
    is_listed = fault.subject in transition.state.answering
    return not is_listed and any(fault_key(*absence) in transition.faults for absence in absences)


def end_drills(transition: Transition) -> None:
    for fault in list(transition.faults.values()):
        if fault.drill and not (
            fault.boot_id == transition.boot_id
            and fault.since <= transition.now.wall < (fault.until or 0)
        ):
            lifecycle.clear(transition, fault, "the drill ended")
