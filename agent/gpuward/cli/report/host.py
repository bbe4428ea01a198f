"""What a vendor asks for of the NICs, the PCIe paths and the host's memory, in the kernel's words.

A NIC whose firmware is stuck blocks a read for a minute, and that is when a report is wanted. So
each file is read as the agent reads them, and one that does not answer costs only itself.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from gpuward.cli.report.machine import PCI
from gpuward.sources.host.files import Reads, names_in, read_text
from gpuward.sources.host.places import place_of
from gpuward.sources.host.rdma.nics import LONGEST_VPD, MOST_CABLES, describe, manages_nvswitches
from gpuward.util import tasks

T = TypeVar("T")

NIC_FILES = ("fw_ver", "hca_type", "hw_rev", "board_id", "node_guid")
PORT_FILES = ("state", "phys_state", "rate", "link_layer", "lid", "sm_lid")
INTERFACE_FILES = ("operstate", "carrier", "speed", "carrier_down_count")
PCIE_FILES = (*PCI, "current_link_width", "max_link_width", "current_link_speed", "max_link_speed")
MEMORY_FILES = ("mc*/[cu]e_count", "mc*/*/dimm_label", "mc*/*/dimm_[cu]e_count")
# In PCI's vital product data (VPD): the tags of two sections, and the fields that name a card.
VPD_NAME, VPD_READ_ONLY = b"\x82", b"\x90"
VPD_FIELDS = {b"PN": "part_number", b"SN": "serial", b"EC": "revision"}


class HostDescription(NamedTuple):
    """The content of host.json, and the paths that did not answer in time."""

    content: dict[str, Any]
    unanswered: list[str]


def describe_host(sysfs: Path, accelerators: Iterable[str]) -> HostDescription:
    """`accelerators` are PCI addresses. It ends in a few seconds, whatever blocks."""
    return tasks.run(_Reader(sysfs).describe(list(accelerators)))


class _Reader:
    """One reading of the host."""

    def __init__(self, sysfs: Path) -> None:
        self._sysfs, self._reads = sysfs, Reads()
        self._unanswered: list[str] = []

    async def describe(self, accelerators: list[str]) -> HostDescription:
        nics = await self._nics()
        ends = [*accelerators, *(address for nic in nics.values() for address in nic["pci"])]
        bus, edac = self._sysfs / "bus/pci/devices", self._sysfs / "devices/system/edac/mc"
        places = await self._each(place_of, [str(bus / end) for end in ends])
        paths = {place.address: [*place.bridges, place.address] for place in places.values()}
        hops = {str(bus / hop): PCIE_FILES for path in paths.values() for hop in path}
        counts = [str(one.relative_to(edac)) for some in MEMORY_FILES for one in edac.glob(some)]
        texts = await self._texts({**hops, str(edac): sorted(counts)})
        content = {
            "rdma": nics,
            "pcie_paths": paths,
            "pcie": {Path(folder).name: texts[folder] for folder in hops},
            "memory": texts[str(edac)],
        }
        return HostDescription(content, self._unanswered)

    async def _nics(self) -> dict[str, dict[str, Any]]:
        listed = self._sysfs / "class/infiniband"
        folders = [str(listed / name) for name in names_in(str(listed))]
        found = await self._each(lambda folder: describe(folder, frozenset()), folders)
        nics = {folder: nic for folder, nic in found.items() if nic}
        functions = {folder: nic.place.folder for folder, nic in nics.items() if nic.place}
        cards = await self._each(_card_at, list(functions.values()))
        names: dict[str, list[str]] = {}
        for folder in nics:
            # Each read of a port that manages NVSwitches puts an error in the kernel's log.
            card = cards.get(functions[folder]) if folder in functions else {}
            may_ask = card is not None and not card.get("manages_nvswitches")
            names[folder] = [*NIC_FILES, *(_files_of_ports(folder) if may_ask else ())]
        texts = await self._texts(names)
        return {
            Path(folder).name: {
                "pci": sorted({link.port.nic for port in nic.ports for link in port.links}),
                **cards.get(functions.get(folder, ""), {}),
                **texts[folder],
            }
            for folder, nic in nics.items()
        }

    async def _each(self, read: Callable[[str], T], paths: list[str]) -> dict[str, T]:
        return await self._read(read, {path: [path] for path in paths})

    async def _texts(self, names: Mapping[str, Sequence[str]]) -> dict[str, dict[str, str]]:
        """For each folder, the texts of the named files that it has."""
        batches = {folder: [f"{folder}/{name}" for name in names[folder]] for folder in names}
        texts = await self._read(read_text, batches)
        return {
            folder: {
                path.removeprefix(f"{folder}/"): texts[path] for path in paths if path in texts
            }
            for folder, paths in batches.items()
        }

    async def _read(self, read: Callable[[str], T], batches: dict[str, list[str]]) -> dict[str, T]:
        results = await self._reads.run(read, batches)
        self._unanswered += [one for some in batches.values() for one in some if one not in results]
        return {path: found for path, found in results.items() if not isinstance(found, OSError)}


def _files_of_ports(nic: str) -> Iterator[str]:
    for interface in names_in(f"{nic}/device/net"):
        yield from (f"device/net/{interface}/{name}" for name in INTERFACE_FILES)
    for port in names_in(f"{nic}/ports")[:MOST_CABLES]:
        yield from (f"ports/{port}/{name}" for name in PORT_FILES)
        for kind in ("counters", "hw_counters"):
            counters = f"ports/{port}/{kind}"
            yield from (f"{counters}/{name}" for name in names_in(f"{nic}/{counters}"))


def _card_at(function: str) -> dict[str, object]:
    card: dict[str, object] = {"manages_nvswitches": manages_nvswitches(function)}
    with contextlib.suppress(OSError), Path(function, "vpd").open("rb") as file:  # Only root may.
        card |= product_data(file.read(LONGEST_VPD))
    return card


def product_data(vpd: bytes) -> dict[str, str]:
    """A section is a tag, two bytes of length and its data. A field is two letters and one byte."""
    found = {}
    while vpd[:1] in (VPD_NAME, VPD_READ_ONLY):
        end = 3 + int.from_bytes(vpd[1:3], "little")
        tag, data, vpd = vpd[:1], vpd[3:end], vpd[end:]
        if tag == VPD_NAME:
            found["product"] = data
        while tag == VPD_READ_ONLY and len(data) >= 3:
            end = 3 + data[2]
            if name := VPD_FIELDS.get(data[:2]):
                found[name] = data[3:end]
            data = data[end:]
    return {name: text.decode(errors="replace").strip() for name, text in found.items()}
