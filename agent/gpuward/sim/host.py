"""The rest of a simulated host: its memory, its default route, NVSwitches and Fabric Manager."""

import shutil
from itertools import count
from pathlib import Path

from gpuward.sim import files

ROUTES = "Iface\tDestination\tGateway \tFlags\tRefCnt\tUse\tMetric\tMask\t\tMTU\tWindow\tIRTT"


class MemoryController:
    """One memory controller, as EDAC shows it."""

    def __init__(self, folder: Path, modules: int) -> None:
        self.folder = folder
        for number in range(modules):
            label = f"CPU{folder.name.removeprefix('mc')}_DIMM_A{number}"
            module = {"dimm_label": label, "dimm_ce_count": 0, "dimm_ue_count": 0}
            files.write(folder / f"dimm{number}", module)
        files.write(folder, {"ce_count": 0, "ue_count": 0})

    def count_errors(self, module: int = 0, *, corrected: int = 0, uncorrected: int = 0) -> None:
        for name, amount in (("ce_count", corrected), ("ue_count", uncorrected)):
            files.add_to(self.folder / f"dimm{module}/dimm_{name}", amount)
            files.add_to(self.folder / name, amount)


class SimulatedHost:
    """It starts with none of these things, as a virtual machine does."""

    def __init__(self, sysfs: Path, procfs: Path) -> None:
        self._sysfs, self._procfs = sysfs, procfs
        self._controllers, self._pids = count(), count(3000)
        self._fabric_manager: int | None = None
        self._holders: set[int] = set()

    def add_memory(self, modules: int = 2) -> MemoryController:
        name = f"mc{next(self._controllers)}"
        return MemoryController(self._sysfs / "devices/system/edac/mc" / name, modules)

    def route_through(self, *interfaces: str) -> None:
        """Replace the default routes with one for each interface. The first is preferred."""
        rows = (
            f"{name}\t00000000\t0100000A\t0003\t0\t0\t{100 + position}\t00000000\t0\t0\t0"
            for position, name in enumerate(interfaces)
        )
        files.write(self._procfs, {"1/net/route": "\n".join([ROUTES, *rows])})

    def add_nvswitches(self, switches: int = 4) -> None:
        """With Fabric Manager running."""
        self.start_fabric_manager()
        folder = self._procfs / "driver/nvidia-nvswitch/devices"
        for number in range(switches):
            files.write(folder, {f"0000:{0xE0 + number:02x}:00.0/information": "BIOS: 96.10"})

    def start_process(self, program: str, name: str = "") -> int:
        """`name` is what it calls itself, where that is not its program's name."""
        pid = next(self._pids)
        folder = self._procfs / str(pid)
        folder.mkdir()
        (folder / "fd").mkdir()
        (folder / "exe").symlink_to(program)
        files.write(folder, {"cgroup": "0::/", "comm": (name or Path(program).name)[:15]})
        files.write(self._procfs, {"2/comm": "kthreadd"})  # So this is a host's procfs.
        return pid

    def hold(self, *device_files: str, program: str = "/usr/bin/python", pod_uid: str = "") -> int:
        """Start a process that has these files of /dev open, on the host or in that pod."""
        pid = self.start_process(program)
        if pod_uid:
            files.write(self._procfs, {f"{pid}/cgroup": f"0::/kubepods/pod{pod_uid}/{pid:064x}"})
        for number, name in enumerate(device_files, 3):
            (self._procfs / f"{pid}/fd/{number}").symlink_to(f"/dev/{name}")
        self._holders.add(pid)
        return pid

    def end_holders(self, *pids: int) -> None:
        """End these of the processes that `hold` has started, or else all."""
        for pid in pids or tuple(self._holders):
            self._holders.remove(pid)
            # At one stroke, so that a reader sees all of it or none.
            shutil.rmtree((self._procfs / str(pid)).rename(self._procfs / f".{pid}"))

    def start_fabric_manager(self) -> None:
        if self._fabric_manager is None:
            self._fabric_manager = self.start_process("/usr/bin/nv-fabricmanager")

    def stop_fabric_manager(self) -> None:
        if self._fabric_manager is not None:
            shutil.rmtree(self._procfs / str(self._fabric_manager))
            self._fabric_manager = None
