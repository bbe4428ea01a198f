"""Finds accelerators on the PCI bus, from sysfs files whose reading does not touch the device."""

import os
from pathlib import Path

from gpuward.model.devices import PciFunction, slot_sharers
from gpuward.model.vendors import Vendor

VENDOR_IDS = {vendor.spec.pci_id: vendor for vendor in Vendor}
# PCI class codes: two base classes, and one class with its subclass.
DISPLAY, ACCELERATOR, COPROCESSOR = 0x03, 0x12, 0x0B40


class PciBus:
    """The PCI bus, as sysfs shows it."""

    def __init__(self, sysfs: Path) -> None:
        self._folder = sysfs / "bus/pci/devices"
        # A cache, since a server has hundreds of functions. The key is the address and the inode,
        # which changes when a function is replaced.
        self._vendors: dict[tuple[str, int], Vendor | None] = {}

    def scan(self) -> tuple[PciFunction, ...] | None:
        """None where the bus cannot be read."""
        try:
            with os.scandir(self._folder) as entries:
                functions = sorted((entry.name, entry.inode()) for entry in entries)
            self._vendors = {
                function: self._vendors[function]
                if function in self._vendors
                else self._vendor_of(function[0])
                for function in functions
            }
        except (OSError, ValueError):
            return None
        found = {address: vendor for (address, _), vendor in self._vendors.items() if vendor}
        sharers = slot_sharers(found)
        return tuple(
            PciFunction(vendor, address, self._driver_of(address), address in sharers)
            for address, vendor in found.items()
        )

    def _vendor_of(self, address: str) -> Vendor | None:
        """None for a virtual function, and for a vendor's other chips: audio, NVSwitches, CPUs."""
        folder = self._folder / address
        vendor = VENDOR_IDS.get(int((folder / "vendor").read_text(), 16))
        if vendor is None or (folder / "physfn").is_symlink():
            return None
        code = int((folder / "class").read_text(), 16)
        is_accelerator = code >> 16 in (DISPLAY, ACCELERATOR) or code >> 8 == COPROCESSOR
        return vendor if is_accelerator else None

    def _driver_of(self, address: str) -> str:
        try:
            return (self._folder / address / "driver").readlink().name
        except OSError:
            return ""
