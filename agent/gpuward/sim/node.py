"""A simulated node in a folder: its drivers, a kernel log, sysfs and procfs."""

import shutil
import time
import uuid
from collections.abc import Sequence
from pathlib import Path

from gpuward.model.devices import slot_of
from gpuward.model.vendors import Vendor
from gpuward.sim.driver import Driver
from gpuward.sim.host import SimulatedHost
from gpuward.sim.pcie import PcieTree, Switch
from gpuward.sim.profiles import PROFILES
from gpuward.sim.rdma import Nic, NicKind
from gpuward.sim.repairs import SimulatedRepairs

XID_EVENT = 8
KERNEL_DRIVERS = {vendor: vendor.spec.modules[0] for vendor in Vendor}
XID_TEXTS = {79: "pid='<unknown>', name=<unknown>, GPU has fallen off the bus."}


class SimulatedNode:
    """A node in a folder, which `assignments` points an agent at."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.drivers: dict[Vendor, Driver] = {}
        self.kernel_log = folder / "kmsg"
        self.pcie = PcieTree(folder / "sys")
        self.host = SimulatedHost(folder / "sys", folder / "proc")
        self.repairs = SimulatedRepairs(folder)
        self.switches: list[Switch] = []
        self.nics: list[Nic] = []
        self._sequence = 0
        for name in ("lib", "sys/bus/pci/devices", "proc/sys/kernel/random"):
            (folder / name).mkdir(parents=True)
        self.reboot()

    def add(self, profile: str, count: int, *, without: Sequence[str] = ()) -> Driver:
        """Install a vendor's library, less the symbols in `without`, with `count` devices."""
        driver = Driver(self.folder / "lib", PROFILES[profile], without)
        self.drivers[driver.profile.vendor] = driver
        for _ in range(count):
            index = driver.add_device()
            if "hides_pci" not in driver.profile.readings:  # An integrated GPU is on no bus.
                self.plug(driver, index)
        return driver

    def add_switch(self, driver: Driver, *indexes: int) -> Switch:
        """A PCIe switch, which these devices move to. They are then in `pcie.functions`."""
        switch = self.pcie.add_switch()
        for index in indexes:
            device = driver.state.devices[index]
            folder = self.pcie.add_slot(switch) / driver.address(index)
            self._function(driver, index).rename(folder)
            ids = device.pci_vendor, device.pci_device
            self.pcie.add(folder, ids, int(driver.platform.pci_class, 16))
        self.switches.append(switch)
        return switch

    def add_nic(self, kind: NicKind = "infiniband", switch: Switch | None = None) -> Nic:
        """An RDMA NIC whose links are up: on that switch, or else on a root port of its own."""
        self.nics.append(Nic(self.folder / "sys", self.pcie, kind, len(self.nics), switch))
        return self.nics[-1]

    def add_rails(self, driver: Driver, kind: NicKind = "infiniband") -> list[Nic]:
        """Give each of the driver's devices a PCIe switch, with a NIC on it."""
        indexes = range(len(driver.devices))
        return [self.add_nic(kind, self.add_switch(driver, index)) for index in indexes]

    def assignments(self, kubelet_socket: str = "none") -> list[str]:
        """The settings that point an agent at this node, as for `--set`."""
        paths = {vendor: str(driver.library) for vendor, driver in self.drivers.items()}
        runtimes = {vendor: str(driver.runtime) for vendor, driver in self.drivers.items()}
        return [
            f"load_test.library={runtimes.get(Vendor.NVIDIA, 'none')}",
            f"load_test.hip_library={runtimes.get(Vendor.HYGON, 'none')}",
            *(
                f"{vendor.spec.library_setting}={paths.get(vendor, 'none')}"
                for vendor in Vendor
                if vendor.spec.library_setting
            ),
            f"host.kernel_log={self.kernel_log}",
            f"host.sysfs={self.folder / 'sys'}",
            f"host.procfs={self.folder / 'proc'}",
            f"host.validations={self.folder / 'validations'}",
            f"kubernetes.pod_resources_socket={kubelet_socket}",
            f"state_dir={self.folder / 'state'}",
        ]

    def set_in_motion(self) -> None:
        """From now on gauges wander and counters grow."""
        for driver in self.drivers.values():
            driver.state.moving_since_us = time.time_ns() // 1000

    def plug(self, driver: Driver, index: int, kernel_driver: str | None = None) -> None:
        """Show a device on the PCI bus, bound to its vendor's driver or to `kernel_driver`."""
        if on_a_switch := self.pcie.functions.get(driver.address(index)):
            on_a_switch.plug()
        function = self._function(driver, index)
        function.mkdir(exist_ok=True)
        (function / "vendor").write_text(f"{driver.state.devices[index].pci_vendor:#06x}\n")
        (function / "class").write_text(f"{driver.platform.pci_class}\n")
        (function / "driver").unlink(missing_ok=True)
        if kernel_driver is None:
            kernel_driver = KERNEL_DRIVERS[driver.profile.vendor]
        if kernel_driver:  # An empty name leaves it unbound.
            (function / "driver").symlink_to(f"../../drivers/{kernel_driver}")

    def unplug(self, driver: Driver, index: int) -> None:
        if on_a_switch := self.pcie.functions.get(driver.address(index)):
            on_a_switch.unplug()
        else:
            shutil.rmtree(self._function(driver, index))

    def reboot(self) -> None:
        (self.folder / "proc/sys/kernel/random/boot_id").write_text(f"{uuid.uuid4()}\n")
        self.kernel_log.write_bytes(b"")
        self._sequence = 0

    def power_cycle(self, *, mends: bool = True) -> None:
        """A reboot that also ends every process, and `mends` what a reset would."""
        if mends:
            self.repairs.mend_all()
        self.host.end_holders()
        self.reboot()

    def log(self, *messages: str, priority: int = 4) -> None:
        """Append records in the form that /dev/kmsg gives them."""
        now = time.monotonic_ns() // 1000
        with self.kernel_log.open("a") as records:
            for message in messages:
                records.write(f"{priority},{self._sequence},{now},-;{message}\n")
                self._sequence += 1

    def xid(
        self,
        index: int,
        code: int,
        text: str = "",
        *,
        event: bool = True,
        instance: int | None = None,
    ) -> None:
        """Report an Xid as the driver does: in the kernel log, and as an NVML event."""
        driver = self.drivers[Vendor.NVIDIA]
        text = text or XID_TEXTS.get(code, "pid=4107, name=trainer, Ch 00000008")
        where = slot_of(driver.address(index))
        if instance is not None:
            where += f" GPU-I:{instance:02}"
        self.log(f"NVRM: Xid (PCI:{where}): {code}, {text}")
        if event:
            driver.send_event(index, XID_EVENT, code, instance)

    def _function(self, driver: Driver, index: int) -> Path:
        return self.folder / "sys/bus/pci/devices" / driver.address(index)
