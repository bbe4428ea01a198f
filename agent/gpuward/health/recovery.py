"""How faults clear by a repair, and how drills end."""

from msgspec.structs import replace

from gpuward.health import lifecycle
from gpuward.health.lifecycle import INIT_FAILED, MISSING
from gpuward.health.state import Scene
from gpuward.health.transition import Draft
from gpuward.health.xid_rules import ACTIONS_THAT_MEAN_A_RESET, RECOVERY_REASONS
from gpuward.model.faults import NODE, Clears, Fault, fault_key
from gpuward.model.metrics import slot

REMAP_NOT_RECORDED, REMAP_RECORDED = "xid-64", "xid-63"
MIG, REMAP_FAILED = slot("mig_enabled"), slot("row_remap_failed")


def action_returned_to_none(draft: Draft, subject: str, previous: float) -> None:
    """Only an action that asked for a reset proves one. Any other just ends itself."""
    for fault in _waiting_for_a_reset(draft, subject):
        if previous in ACTIONS_THAT_MEAN_A_RESET or fault.reason == "xid-154":
            draft.faults[fault.key] = replace(fault, was_reset=True)


def nothing_is_asked_for(draft: Draft, subject: str) -> None:
    """A fault shows that the driver did ask, even to an agent that has lost its state."""
    for action in ACTIONS_THAT_MEAN_A_RESET:
        fault = draft.faults.get(fault_key(subject, RECOVERY_REASONS[action]))
        if fault and not fault.was_reset:
            action_returned_to_none(draft, subject, action)


def pending_repair_was_made(draft: Draft, subject: str) -> None:
    """Only a reset makes one. A line that came while the card was unread may be newer than it."""
    for fault in _waiting_for_a_reset(draft, subject):
        if fault.reason == REMAP_RECORDED or fault.key not in draft.state.unordered:
            draft.faults[fault.key] = replace(fault, was_reset=True)


def _waiting_for_a_reset(draft: Draft, subject: str) -> list[Fault]:
    faults = draft.faults.values()
    return [one for one in faults if one.subject == subject and Clears.RESET in one.clears]


def settle(draft: Draft, scene: Scene) -> None:
    """Clear the faults whose repair has been seen, once the checks agree."""
    for fault in list(draft.faults.values()):
        if fault.reason == REMAP_NOT_RECORDED and not fault.drill:
            fault = _noting_if_unverifiable(draft, scene, fault)
        is_due = lifecycle.has_been_repaired(draft, fault) and not (
            fault.drill or fault.unverifiable
        )
        if is_due and draft.has_passed(fault.subject) and not _is_still_absent(draft, fault):
            clear_repaired(draft, fault)


def _noting_if_unverifiable(draft: Draft, scene: Scene, fault: Fault) -> Fault:
    """Whether a reset is enough is told by a flag that MIG instances hide."""
    sample = scene.samples.get(fault.subject)
    if sample and sample.up:
        is_hidden = sample.values[MIG] == 1 and not sample.values[REMAP_FAILED] >= 0
        if is_hidden != fault.unverifiable:
            lifecycle.put(draft, replace(fault, unverifiable=is_hidden))
    return draft.faults[fault.key]


def clear_repaired(draft: Draft, fault: Fault) -> None:
    why = "the driver shows a reset" if fault.was_reset else "the node rebooted"
    lifecycle.clear(draft, fault, why)


def _is_still_absent(draft: Draft, fault: Fault) -> bool:
    absences = [(fault.subject, MISSING), (fault.subject, INIT_FAILED), (NODE, MISSING)]
    is_listed = fault.subject in draft.state.answering
    return not is_listed and any(fault_key(*absence) in draft.faults for absence in absences)


def end_drills(draft: Draft) -> None:
    for fault in list(draft.faults.values()):
        if fault.drill and not (
            fault.boot_id == draft.boot_id and fault.since <= draft.now.wall < (fault.until or 0)
        ):
            lifecycle.clear(draft, fault, "the drill ended")
