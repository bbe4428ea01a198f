"""Finds out what an RDMA device is, and which files it has."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gpuward.model.rdma import Port
from gpuward.sources.host.files import count_in, names_in, text_or_empty
from gpuward.sources.host.places import ADDRESS, Place, model_of, place_of

INFINIBAND, ETHERNET, EFA = "InfiniBand", "Ethernet", "EFA"
EFA_MODELS = "1d0f:efa"
# In switchdev mode a device has a further port for each virtual function, and only 1 has a cable.
MOST_CABLES = 4
SWITCH_MANAGEMENT, LONGEST_VPD = b"SW_MNG", 32_768
_SLOT_NAME = re.compile(rf"^PCI_SLOT_NAME=({ADDRESS.pattern})$", re.MULTILINE)


class Link(NamedTuple):
    """One cable: a port, or one member of a bonded port."""

    port: Port  # Not yet classified.
    interface: str  # The folder of its Ethernet interface, or "" if the host shows none.


class NicPort(NamedTuple):
    """One folder under a device's `ports`."""

    folder: str
    links: tuple[Link, ...]
    counters: frozenset[str]  # Such as `counters/link_downed`, from both folders.


class Nic(NamedTuple):
    """One RDMA device."""

    function: str  # The folder that its `device` leads to.
    place: Place | None  # None where that is not in the PCI tree.
    ports: tuple[NicPort, ...]
    interfaces: frozenset[str]  # The names of all that a route through it could end in.


def describe(folder: str, wanted_counters: frozenset[str]) -> Nic | None:
    """None for a virtual function. No file that is read here asks anything of the firmware."""
    name, function = Path(folder).name, Path(folder, "device")
    place = place_of(str(function)) if function.is_symlink() else None
    if os.path.lexists(function / "physfn") or (place and ".sf." in place.address):
        return None
    if place and not ADDRESS.fullmatch(place.address):
        place = None
    address = place.address if place else _slot_name(function) or name
    numbers = sorted(int(one.name) for one in Path(folder, "ports").iterdir() if one.name.isdigit())
    model = model_of(str(function))
    is_efa = model.startswith(EFA_MODELS) or name.startswith("efa_")
    model = text_or_empty(f"{folder}/board_id") or model
    guid, ports = text_or_empty(f"{folder}/node_guid"), []
    interfaces = set(names_in(f"{function}/net"))
    for number in numbers if len(numbers) <= MOST_CABLES else numbers[:1]:
        port_folder = f"{folder}/ports/{number}"
        layer = EFA if is_efa else text_or_empty(f"{port_folder}/link_layer")
        port = Port(address, number, name, "", layer, model, guid)
        links = tuple(_ethernet_links(port, function)) if layer == ETHERNET else (Link(port, ""),)
        interfaces.update(link.port.member for link in links if link.port.member)
        counters = wanted_counters.intersection(
            f"{kind}/{counter}"
            for kind in ("counters", "hw_counters")
            for counter in names_in(f"{port_folder}/{kind}")
        )
        ports.append(NicPort(port_folder, links, counters))
    return Nic(place.folder if place else str(function), place, tuple(ports), frozenset(interfaces))


def _slot_name(function: Path) -> str:
    """In a copy of sysfs, `device` is often a folder and no link. Its address is then in a file."""
    found = _SLOT_NAME.search(text_or_empty(f"{function}/uevent"))
    return found[1] if found else ""


def _ethernet_links(port: Port, function: Path) -> Iterator[Link]:
    own = (function / "net" / name for name in names_in(f"{function}/net"))
    interface = next((one for one in own if _is_cable_of(one, port.number)), None)
    members = _bond_members(interface) if interface else []
    if len(members) < (1 if "bond" in port.device else 2):
        yield Link(port, str(interface or ""))
        return
    for member in members:
        address = (member / "device").resolve().name
        yield Link(
            Port(
                address if ADDRESS.fullmatch(address) else member.name,
                port.number,
                port.device,
                member.name,
                port.link_layer,
                port.model,
                port.guid,
            ),
            str(member),
        )


def _is_cable_of(interface: Path, number: int) -> bool:
    """Interfaces count their ports from 0. One named as `pf0vf1` stands for a virtual function."""
    is_representor = text_or_empty(f"{interface}/phys_port_name").startswith("pf")
    return (
        not is_representor and (count_in(text_or_empty(f"{interface}/dev_port")) or 0) == number - 1
    )


def _bond_members(interface: Path) -> list[Path]:
    """Those that one RDMA device stands for. A member with a device of its own is read there."""
    bond = interface / "master"
    if not (bond / "bonding").is_dir():
        return []
    members = (bond / name for name in names_in(str(bond)) if name.startswith("lower_"))
    own = interface.resolve()
    return [
        member
        for member in map(Path.resolve, members)
        if member == own or not names_in(f"{member}/device/infiniband")
    ]


def manages_nvswitches(function: str) -> bool:
    """Whether it is in the slot through which an HGX B200 or B300 manages its NVSwitches.

    Only some of the slot's functions say so, in product data that only root can read.
    """
    folder = Path(function)
    for sibling in {folder, *folder.parent.glob(f"{folder.stem}.[0-7]")}:
        try:
            with (sibling / "vpd").open("rb") as data:
                if SWITCH_MANAGEMENT in data.read(LONGEST_VPD):
                    return True
        except OSError:
            continue
    return False
