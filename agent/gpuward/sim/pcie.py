"""The simulated PCIe tree: root ports, switches, and the functions below them."""

from itertools import count
from pathlib import Path

from gpuward.model.devices import pci_address
from gpuward.sim import files

BRIDGE = 0x060400
ROOT_PORT, SWITCH_PORT = (0x8086, 0x352A), (0x1000, 0xC030)  # Each is a vendor and a device.
# For each kind of error: its file, the name of one such error, and the name of the total.
AER = {
    "corrected": ("aer_dev_correctable", "BadTLP", "TOTAL_ERR_COR"),
    "nonfatal": ("aer_dev_nonfatal", "CmpltTO", "TOTAL_ERR_NONFATAL"),
    "fatal": ("aer_dev_fatal", "DLP", "TOTAL_ERR_FATAL"),
}
# Registers of the extended capability for access control (ACS), at their usual place.
ACS_OFFSET, ACS_HEADER, ACS_REDIRECTING = 0x100, 0x0001000D, 0x001D


class Function:
    """One PCI function, with a link of 16 lanes and no errors."""

    def __init__(self, sysfs: Path, folder: Path) -> None:
        self.address, self.folder = folder.name, folder
        self._on_bus = sysfs / "bus/pci/devices" / self.address
        self._errors = dict.fromkeys(AER, 0)
        files.write(folder, {"current_link_width": 16, "max_link_width": 16, "numa_node": 0})
        self.count_errors()

    def set_width(self, lanes: int) -> None:
        files.write(self.folder, {"current_link_width": lanes})

    def set_numa_node(self, number: int) -> None:
        files.write(self.folder, {"numa_node": number})

    def count_errors(self, *, corrected: int = 0, nonfatal: int = 0, fatal: int = 0) -> None:
        for kind, more in zip(AER, (corrected, nonfatal, fatal), strict=True):
            self._errors[kind] += more
            (name, error, total), amount = AER[kind], self._errors[kind]
            files.write(self.folder, {name: f"{error} {amount}\n{total} {amount}"})

    def set_acs(self, *, is_on: bool) -> None:
        control = ACS_REDIRECTING if is_on else 0
        capability = (control << 48 | ACS_REDIRECTING << 32 | ACS_HEADER).to_bytes(8, "little")
        (self.folder / "config").write_bytes((bytes(ACS_OFFSET) + capability).ljust(4096, b"\0"))

    def plug(self) -> None:
        files.link(self._on_bus, self.folder)

    def unplug(self) -> None:
        self._on_bus.unlink()


class Switch:
    """A PCIe switch below a root port of its own."""

    def __init__(self, root_port: Function, upstream: Function) -> None:
        self.root_port, self.upstream = root_port, upstream
        self.downstream: list[Function] = []  # One for each card, in the order of their adding.


class PcieTree:
    """Makes the functions under /sys/devices."""

    def __init__(self, sysfs: Path) -> None:
        self._sysfs = sysfs
        self._numbers = count()
        self.functions: dict[str, Function] = {}  # By address.

    def new_address(self) -> str:
        """In a domain that no accelerator is in."""
        domain, bus = divmod(next(self._numbers), 256)
        return pci_address(domain + 1, bus, 0)

    def add_switch(self) -> Switch:
        root_port = self._add_root_port()
        return Switch(root_port, self._add_bridge(root_port.folder, SWITCH_PORT))

    def add_slot(self, switch: Switch | None) -> Path:
        """The folder for one card's functions: on a switch, or else on a root port."""
        if switch is None:
            return self._add_root_port().folder
        switch.downstream.append(self._add_bridge(switch.upstream.folder, SWITCH_PORT))
        switch.downstream[-1].set_acs(is_on=False)
        return switch.downstream[-1].folder

    def add(self, folder: Path, ids: tuple[int, int], pci_class: int) -> Function:
        vendor, device = ids
        identity = {"vendor": f"{vendor:#06x}", "device": f"{device:#06x}"}
        files.write(folder, {**identity, "class": f"{pci_class:#08x}"})
        function = self.functions[folder.name] = Function(self._sysfs, folder)
        function.plug()
        return function

    def _add_root_port(self) -> Function:
        return self._add_bridge(self._sysfs / "devices/pci0000:00", ROOT_PORT)

    def _add_bridge(self, parent: Path, ids: tuple[int, int]) -> Function:
        return self.add(parent / self.new_address(), ids, BRIDGE)
