"""From the ways in which an operator names a device, to the subject that its faults are under."""

import re
from collections.abc import Iterable

from gpuward.health.catalogue import FaultSpec
from gpuward.health.host.ports import WHOLE_FABRIC
from gpuward.health.state import Memory
from gpuward.model.components import Component
from gpuward.model.devices import NO_INDEX, Device, slot_of
from gpuward.model.faults import NODE
from gpuward.model.vendors import Vendor
from gpuward.util.errors import InputError


def subject_named(
    name: str, devices: list[Device], memory: Memory, components: Iterable[Component] = ()
) -> str:
    """`name` is an index, `VENDOR-INDEX`, a UUID, a serial, a PCI address, a port or a subject.

    `components` are those that are watched now, with or without a fault.
    """
    # nvidia-smi prints a PCI domain with eight digits, and the kernel with four.
    wanted = re.sub(r"^0000(?=\w{4}:)", "", name.strip().lower())
    names = _names_by_subject(devices, memory, components)
    found = [subject for subject in names if wanted in names[subject]]
    found = found or [subject for subject in names if slot_of(wanted) in names[subject]]
    ports = {key: known.port.name for key, known in memory.ports.items()}
    if len(found) > 1:
        indexes = {one.key: f"{one.vendor}-{one.index}" for one in devices if one.index != NO_INDEX}
        choices = " or ".join((indexes | ports).get(subject, subject) for subject in found)
        raise InputError(f"device {name!r} is ambiguous: write {choices}")
    if not found:
        # An agent that has been paused since its start knows no index.
        cards = [device.name for device in devices] or memory.inventory
        there_are = ", ".join([*cards, *ports.values()]) or "none"
        raise InputError(f"no device {name!r} here; there are: {there_are}")
    return found[0]


def title_of(
    subject: str, devices: list[Device], memory: Memory, components: Iterable[Component] = ()
) -> str:
    """What people call a subject."""
    titles = {fault.subject: fault.where for fault in memory.faults.values()}
    titles |= {component.subject: component.title for component in components}
    titles |= {key: known.port.name for key, known in memory.ports.items()}
    titles |= {device.key: device.name for device in devices}
    return titles.get(subject, subject)


def check_it_can_happen(entry: FaultSpec, subject: str, name: str, memory: Memory) -> None:
    """Raises InputError for a port's fault on a card, and for a card's on a port."""
    is_port_fault = entry.reason.startswith("rdma-") and not entry.by_rule
    if subject in memory.ports:
        is_possible = is_port_fault or (entry.reason.startswith("pcie-") and not entry.by_rule)
    else:
        is_possible = not (subject in memory.inventory and entry.of_component)
    if not is_possible:
        raise InputError(f"{entry.reason} is never a fault of {name}: leave out --device")


def subject_for_drill(entry: FaultSpec, devices: list[Device], memory: Memory) -> str:
    """The first port or device that could have this fault. Failing that, any device or the node."""
    if entry.reason.startswith("rdma-") and not entry.by_rule and memory.ports:
        is_of_all = entry.reason == "rdma-fabric-down"
        return WHOLE_FABRIC.subject if is_of_all else next(iter(memory.ports))
    if entry.of_component:
        return NODE
    vendor = Vendor.of_reason(entry.reason)
    fitting = [device for device in devices if device.vendor is vendor] or devices
    return fitting[0].key if fitting else NODE


def _names_by_subject(
    devices: list[Device], memory: Memory, components: Iterable[Component]
) -> dict[str, set[str]]:
    """A card that is gone can still be named, by what health remembers of it."""
    names = {NODE: {NODE}}
    for subject, card in memory.inventory.items():
        names[subject] = _names_of(subject, card.uuid, card.serial)
    for fault in memory.faults.values():
        names.setdefault(fault.subject, _names_of(fault.subject, fault.uuid, fault.serial))
    faulty = (fault.component for fault in memory.faults.values() if fault.component)
    for component in (*faulty, *components):
        own = {component.subject.lower(), component.id.lower(), component.title.lower()}
        names.setdefault(component.subject, set()).update(own - {NODE})
    for key, known in memory.ports.items():
        names.setdefault(key, set()).update(name.lower() for name in known.port.names)
    for silence in memory.silences:
        if silence.subject:
            names.setdefault(silence.subject, {silence.subject.lower()})
    for device in devices:
        own = names.setdefault(device.key, set())
        own |= _names_of(device.key, device.uuid, device.serial)
        if device.index != NO_INDEX:
            own |= {str(device.index), f"{device.vendor}-{device.index}", device.name.lower()}
    return names


def _names_of(subject: str, uuid: str, serial: str) -> set[str]:
    names = (subject, subject.removeprefix("0000:"), uuid, serial)
    return {name.lower() for name in names if name}
