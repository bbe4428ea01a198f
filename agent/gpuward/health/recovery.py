"""How faults clear, other than by their reading recovering."""

from collections.abc import Iterable

from msgspec.structs import replace

from gpuward.health.draft import Draft
from gpuward.health.state import Baseline, Card
from gpuward.model.devices import Device
from gpuward.model.faults import NODE, Clears, Fault

ACTIONS_THAT_MEAN_A_RESET = (1, 4)


def action_returned_to_none(draft: Draft, subject: str, previous: float) -> None:
    """Only an action that asked for a reset proves one. Any other just ends itself."""
    for fault in list(draft.faults.values()):
        ended = previous in ACTIONS_THAT_MEAN_A_RESET or fault.reason == "xid-154"
        if fault.subject == subject and Clears.RESET in fault.clears and ended:
            draft.faults[fault.key] = replace(fault, was_reset=True)


def have_passed(draft: Draft, subjects: Iterable[str]) -> bool:
    """Has each answered in two cycles running, with no check in doubt?"""
    suspects = draft.suspects()
    return all(
        (watch := draft.watches.get(subject)) is not None
        and watch.cycles > 1
        and subject not in suspects
        for subject in subjects
    )


def follow_cards(draft: Draft, devices: list[Device]) -> None:
    """Faults belong to cards: they learn whose they are, and move when the card does."""
    by_uuid = {device.uuid: device for device in devices if device.uuid}
    by_subject = {device.key: device for device in devices}
    by_subject |= {f"{device.vendor}-{device.index}": device for device in reversed(devices)}
    for fault in list(draft.faults.values()):
        device = by_uuid.get(fault.uuid) if fault.uuid else by_subject.get(fault.subject)
        if device is None or (device.key, device.uuid) == (fault.subject, fault.uuid):
            continue
        moved = replace(fault, subject=device.key, uuid=device.uuid, serial=device.serial)
        if moved.key == fault.key or moved.key not in draft.faults:
            del draft.faults[fault.key]
            is_news = not fault.uuid and fault.boot_id == draft.boot_id
            draft.faults[moved.key] = draft.charge_to_card(moved) if is_news else moved
        elif draft.faults[moved.key].uuid in (moved.uuid, ""):
            del draft.faults[fault.key]  # The same fault, under both of its device's names.


def settle(draft: Draft, devices: list[Device], handed_over: set[str]) -> None:
    """Clear the faults whose repair has been seen, once the checks agree."""
    uuids = {device.key: device.uuid for device in devices}
    for fault in list(draft.faults.values()):
        if fault.drill:
            continue
        listed = fault.subject in uuids
        # What no listed device can speak for needs all of them present and well.
        if not (listed or (draft.counted and uuids)):
            continue
        if not have_passed(draft, [fault.subject] if listed else uuids):
            continue
        if _card_is_gone(draft, fault, uuids, handed_over):
            draft.clear(fault, "the card was replaced")
        elif draft.has_been_repaired(fault) and not _is_still_absent(draft, fault):
            clear_repaired(draft, fault)


def clear_repaired(draft: Draft, fault: Fault) -> None:
    why = (
        "the driver's recovery action returned to none" if fault.was_reset else "the node rebooted"
    )
    draft.clear(fault, why, repaired=True)


def _is_still_absent(draft: Draft, fault: Fault) -> bool:
    missing = (f"{subject}/device-missing" for subject in (fault.subject, NODE))
    return fault.subject not in draft.answering and any(key in draft.faults for key in missing)


def _card_is_gone(draft: Draft, fault: Fault, uuids: dict[str, str], handed_over: set[str]) -> bool:
    if not fault.uuid or fault.uuid in uuids.values():
        return False
    if fault.subject in uuids:
        return bool(uuids[fault.subject])
    return (
        fault.boot_id != draft.boot_id
        and all(uuids.values())
        and fault.subject not in handed_over
        and not _is_still_absent(draft, fault)
    )


def accept_present(baseline: Baseline, reason: str) -> Baseline:
    """After `gpuward clear`, the device's past is no longer held against it."""
    if reason.endswith("ecc-uncorrected"):
        return replace(baseline, uncorrected=None)
    if reason == "nvlink-down":
        return replace(baseline, links=0)
    return replace(baseline, widest=0) if reason == "pcie-width" else baseline


def end_drills(draft: Draft) -> None:
    for fault in list(draft.faults.values()):
        if fault.drill and not (
            fault.boot_id == draft.boot_id and fault.since <= draft.now.wall < (fault.until or 0)
        ):
            draft.clear(fault, "the drill ended")


def register(draft: Draft, device: Device) -> None:
    card = draft.cards.get(device.uuid, Card())
    if device.uuid and (device.uuid not in draft.cards or card.serial != device.serial):
        draft.cards[device.uuid] = replace(card, serial=device.serial, model=device.model)
