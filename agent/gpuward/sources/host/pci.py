"""Finds accelerators on the PCI bus, from sysfs files whose reading does not touch the device."""

import os
from pathlib import Path

from gpuward.model.devices import PciFunction, slot_sharers
from gpuward.model.vendors import Vendor
from gpuward.sources.host.files import read_text

VENDOR_IDS = {vendor.spec.pci_id: vendor for vendor in Vendor}
# PCI class codes: two base classes, and one class with its subclass.
DISPLAY, ACCELERATOR, COPROCESSOR = 0x03, 0x12, 0x0B40


class PciBus:
    """The PCI bus, as sysfs shows it.

    A server has hundreds of functions, and they seldom change. So a scan lists them, but reads only
    those that are new, and each accelerator's driver.
    """

    def __init__(self, sysfs: Path) -> None:
        self._folder = f"{sysfs}/bus/pci/devices"
        # By address and inode, which changes when a function is replaced.
        self._vendors: dict[tuple[str, int], Vendor | None] = {}
        self._accelerators: list[tuple[Vendor, str, bool]] = []

    def scan(self) -> tuple[PciFunction, ...] | None:
        """None where the bus cannot be read."""
        try:
            with os.scandir(self._folder) as entries:
                listed = {(entry.name, entry.inode()) for entry in entries}
            if listed != self._vendors.keys():
                self._identify(listed)
        except (OSError, ValueError):
            return None
        return tuple(
            PciFunction(vendor, address, self._driver_of(address), shares_slot)
            for vendor, address, shares_slot in self._accelerators
        )

    def _identify(self, listed: set[tuple[str, int]]) -> None:
        known = self._vendors
        vendors = {
            function: known[function] if function in known else self._vendor_of(function[0])
            for function in sorted(listed)
        }
        found = {address: vendor for (address, _), vendor in vendors.items() if vendor}
        sharers = slot_sharers(found)
        accelerators = [(vendor, address, address in sharers) for address, vendor in found.items()]
        self._vendors, self._accelerators = vendors, accelerators

    def _vendor_of(self, address: str) -> Vendor | None:
        """None for a virtual function, and for a vendor's other chips: audio, NVSwitches, CPUs."""
        folder = f"{self._folder}/{address}"
        vendor = VENDOR_IDS.get(int(read_text(f"{folder}/vendor"), 16))
        if vendor is None or Path(folder, "physfn").is_symlink():
            return None
        code = int(read_text(f"{folder}/class"), 16)
        is_accelerator = code >> 16 in (DISPLAY, ACCELERATOR) or code >> 8 == COPROCESSOR
        return vendor if is_accelerator else None

    def _driver_of(self, address: str) -> str:
        try:  # pathlib would take most of a scan's time.
            return os.readlink(f"{self._folder}/{address}/driver").rpartition("/")[2]  # noqa: PTH115
        except OSError:
            return ""
