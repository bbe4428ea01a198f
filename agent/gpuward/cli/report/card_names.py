"""Finds the card that `report --device` means. It may have left the node."""

from collections.abc import Iterable

from msgspec import Struct

from gpuward.daemon.admin.device_names import subject_named
from gpuward.health.card_records import history
from gpuward.health.identity import own_uuid
from gpuward.health.state import Memory
from gpuward.model.devices import Device, slot_of
from gpuward.model.events import CloudEvent
from gpuward.model.status import CardHistory, DeviceStatus
from gpuward.util.errors import InputError


class ReportedCard(Struct, frozen=True):
    """The card that a report is about."""

    uuid: str  # Empty if it has none of its own.
    serial: str
    model: str
    subject: str = ""  # Empty once it has left the node.
    device: DeviceStatus | None = None  # None if the driver does not list it.
    record: CardHistory | None = None

    def is_subject_of(self, event: CloudEvent) -> bool:
        """A drill says nothing of it. With no UUID, its serial tells it from its predecessor."""
        data = event.data
        if "reason" not in data or "evidence" not in data or data.get("drill"):
            return False
        if self.uuid and data.get("uuid"):
            return bool(data["uuid"] == self.uuid)
        is_same_serial = data.get("serial") in ("", None, self.serial)
        return not self.uuid and data.get("subject") == self.subject and is_same_serial


def card_named(
    name: str, devices: list[DeviceStatus], memory: Memory, events: Iterable[CloudEvent]
) -> ReportedCard:
    """`name` is an index, a UUID, a serial or a PCI address. Raises InputError."""
    listed = {device.subject: device for device in devices}
    try:
        subject = subject_named(name, list(map(_as_device, devices)), memory)
    except InputError:
        if card := _card_that_left(name.strip().lower(), memory, events):
            return card
        raise
    device, known = listed.get(subject), memory.inventory.get(subject)
    if device:
        uuids = [other.uuid for other in devices]
        uuid = own_uuid(device.uuid, frozenset(one for one in uuids if uuids.count(one) > 1))
        # A driver may not name a card that has failed.
        named = known if known and not device.uuid else device
        uuid = known.uuid if known and not device.uuid else uuid
        record = device.record or _record(memory, uuid or device.pci)
        return ReportedCard(uuid, named.serial, named.model, subject, device, record)
    if known is None:
        raise InputError(f"{name!r} is no accelerator: leave out --device for the whole node")
    return ReportedCard(
        known.uuid, known.serial, known.model, subject, None, _record(memory, known.id)
    )


def _as_device(status: DeviceStatus) -> Device:
    shares_slot = bool(status.pci) and status.subject != slot_of(status.pci)
    return Device(
        status.vendor,
        status.gpu,
        status.uuid,
        pci=status.pci,
        serial=status.serial,
        shares_slot=shares_slot,
    )


def _record(memory: Memory, card: str) -> CardHistory | None:
    return history.summary(memory.cards[card]) if card in memory.cards else None


def _card_that_left(name: str, memory: Memory, events: Iterable[CloudEvent]) -> ReportedCard | None:
    """Only its UUID or its serial can name it. With no state file, the events may still do."""
    past = [
        (str(event.data.get("uuid") or ""), event.data.get("serial") or "", "") for event in events
    ]
    kept = [(uuid, record.serial, record.model) for uuid, record in memory.cards.items()]
    found = {
        uuid: (serial, model)
        for uuid, serial, model in (*past, *kept)
        if name and uuid and name in (uuid.lower(), serial.lower())
    }
    if len(found) != 1 or any(card.id in found for card in memory.inventory.values()):
        return None
    ((uuid, (serial, model)),) = found.items()
    return ReportedCard(uuid, serial, model, record=_record(memory, uuid))
