"""From the ways in which an operator names a device, to the subject that its faults are under."""

import re

from gpuward.health.state import Memory
from gpuward.model.devices import NO_INDEX, Device, slot_of
from gpuward.model.faults import NODE
from gpuward.model.vendors import Vendor
from gpuward.util.errors import InputError


def subject_named(name: str, devices: list[Device], memory: Memory) -> str:
    """`name` is an index, `VENDOR-INDEX`, a UUID, a serial, a PCI address, a port or a subject."""
    # nvidia-smi prints a PCI domain with eight digits, and the kernel with four.
    wanted = re.sub(r"^0000(?=\w{4}:)", "", name.strip().lower())
    names = _names_by_subject(devices, memory)
    found = [subject for subject in names if wanted in names[subject]]
    found = found or [subject for subject in names if slot_of(wanted) in names[subject]]
    if len(found) > 1:
        indexes = {one.key: f"{one.vendor}-{one.index}" for one in devices if one.index != NO_INDEX}
        indexes |= {key: known.port.name for key, known in memory.ports.items()}
        choices = " or ".join(indexes.get(subject, subject) for subject in found)
        raise InputError(f"device {name!r} is ambiguous: write {choices}")
    if not found:
        there_are = ", ".join(device.name for device in devices) or "none"
        raise InputError(f"no device {name!r} here; there are: {there_are}")
    return found[0]


def title_of(subject: str, devices: list[Device], memory: Memory) -> str:
    """What people call a subject."""
    titles = {fault.subject: fault.where for fault in memory.faults.values()}
    titles |= {key: known.port.name for key, known in memory.ports.items()}
    titles |= {device.key: device.name for device in devices}
    return titles.get(subject, subject)


def device_for_drill(reason: str, devices: list[Device]) -> str:
    """The first device of the vendor that has this fault, or failing that the first of all."""
    vendor = Vendor.of_reason(reason)
    fitting = [device for device in devices if device.vendor is vendor] or devices
    return fitting[0].key if fitting else NODE


def _names_by_subject(devices: list[Device], memory: Memory) -> dict[str, set[str]]:
    """A card that is gone can still be named, by what health remembers of it."""
    names = {NODE: {NODE}}
    for subject, card in memory.inventory.items():
        names[subject] = _names_of(subject, card.uuid, card.serial)
    for fault in memory.faults.values():
        names.setdefault(fault.subject, _names_of(fault.subject, fault.uuid, fault.serial))
        if fault.component:
            names[fault.subject] |= {fault.component.id.lower(), fault.where.lower()} - {NODE}
    for key, known in memory.ports.items():
        names.setdefault(key, set()).update(name.lower() for name in known.port.names)
    for silence in memory.silences:
        if silence.subject:
            names.setdefault(silence.subject, {silence.subject.lower()})
    for device in devices:
        own = names.setdefault(device.key, set())
        own |= _names_of(device.key, device.uuid, device.serial)
        if device.index != NO_INDEX:
            own |= {str(device.index), f"{device.vendor}-{device.index}"}
    return names


def _names_of(subject: str, uuid: str, serial: str) -> set[str]:
    names = (subject, subject.removeprefix("0000:"), uuid, serial)
    return {name.lower() for name in names if name}
