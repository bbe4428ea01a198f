"""The source that reads the host around the accelerators: RDMA, PCIe, memory and Fabric Manager.

A reader is imported only once the node shows what it reads.
"""

import asyncio
import time
from collections.abc import Iterator
from itertools import count
from math import inf
from typing import TYPE_CHECKING

from gpuward.config import Settings
from gpuward.model.devices import PciFunction
from gpuward.model.host import HostScan, MemoryErrors
from gpuward.model.metrics import RDMA_READABLE, Measurement
from gpuward.model.problems import Problem
from gpuward.model.rdma import RdmaScan
from gpuward.sources.host.files import Reads, names_in
from gpuward.sources.host.pcie_paths import PciePaths
from gpuward.sources.source import Source, SourceContext
from gpuward.util import clock

if TYPE_CHECKING:
    from gpuward.sources.host.edac import Edac
    from gpuward.sources.host.fabric_manager import FabricManager
    from gpuward.sources.host.rdma.scanner import RdmaScanner

ROUNDS_BETWEEN_COUNTERS = 4
LONGEST_FIRST_LOOK = 1.0  # Seconds that the agent's start waits for it.


class HostWatcher(Source):
    """Each round reads the ports' state. The first, and every fourth, reads all else too."""

    def __init__(self, context: SourceContext) -> None:
        self._context, self._host = context, context.settings.host
        self._wants_rdma = context.settings.rdma.enabled
        self._reads = Reads()
        self._paths = PciePaths(self._host.sysfs, self._reads)
        self._rdma: RdmaScanner | None = None
        self._edac: Edac | None = None
        self._fabric_manager: FabricManager | None = None
        self._known: set[str] = set()  # Health's cards and ports, at the last scan of the host.
        self._rounds, self._ready_at = count(), inf

    @property
    def is_ready(self) -> bool:
        return time.monotonic() >= self._ready_at

    def problems(self) -> tuple[Problem, ...]:
        return self._rdma.problems.current if self._rdma and self._wants_rdma else ()

    def measurements(self) -> Iterator[Measurement]:
        if self._rdma and self._wants_rdma:
            yield RDMA_READABLE, {}, not self.problems()

    def reconfigure(self, settings: Settings) -> None:
        if settings.rdma.enabled and not self._wants_rdma:
            self._rounds = count()  # The counters that it has are old, so it reads all again.
        self._wants_rdma = settings.rdma.enabled

    async def run(self) -> None:
        self._ready_at = time.monotonic() + LONGEST_FIRST_LOOK
        interval = self._host.interval
        while True:
            due = clock.next_multiple(interval)
            await self.look()
            self._ready_at = 0
            await asyncio.sleep(max(due - time.monotonic(), interval / 2))

    async def look(self) -> None:
        """One round. It ends in a few seconds at most, whatever blocks."""
        is_full = next(self._rounds) % ROUNDS_BETWEEN_COUNTERS == 0
        if self._wants_rdma:
            await self._scan_rdma(is_full=is_full)
        # A card or a rail that is new to health has its path read at once, as its baseline.
        memory = self._context.memory()
        known = {*memory.inventory, *memory.ports}
        if is_full or known != self._known:
            self._known = known
            await self._scan_host()

    def _accelerators(self) -> tuple[PciFunction, ...]:
        bus = self._context.bus()
        return bus.functions if bus else ()

    def _path_ends(self) -> dict[str, str]:
        nics = {known.port.component.slot for known in self._context.memory().ports.values()}
        accelerators = {function.address: function.key for function in self._accelerators()}
        return dict.fromkeys(filter(None, nics), "") | accelerators

    async def _scan_rdma(self, *, is_full: bool) -> None:
        known = self._context.memory().ports
        if self._rdma is None:
            if not (known or names_in(f"{self._host.sysfs}/class/infiniband")):
                self._context.report(RdmaScan())
                return
            from gpuward.sources.host.rdma.scanner import RdmaScanner

            self._rdma = RdmaScanner(self._host, self._reads)
        if await self._rdma.find_nics(is_full=is_full):
            ends = self._path_ends()
            places = await self._paths.locate(ends)
            accelerators = {ends[address]: one for address, one in places.items() if ends[address]}
            await self._rdma.classify(accelerators, known)
        self._context.report(await self._rdma.scan(known, is_full=is_full))

    async def _scan_host(self) -> None:
        paths, memory = await self._paths.read(self._path_ends()), await self._read_memory()
        self._context.report(HostScan(paths, memory, *await self._look_for_fabric_manager()))

    async def _read_memory(self) -> tuple[MemoryErrors, ...]:
        folder = f"{self._host.sysfs}/devices/system/edac/mc"
        if self._edac is None and any(name.startswith("mc") for name in names_in(folder)):
            from gpuward.sources.host.edac import Edac

            self._edac = Edac(folder, self._reads)
        return await self._edac.read() if self._edac else ()

    async def _look_for_fabric_manager(self) -> tuple[bool, bool | None]:
        """Whether it is expected, and whether it runs."""
        has_switches = names_in(f"{self._host.procfs}/driver/nvidia-nvswitch/devices")
        if not (has_switches or (self._rdma and self._rdma.manages_nvswitches)):
            return False, None
        from gpuward.sources.host.fabric_manager import FabricManager, is_needed

        if not is_needed(self._accelerators(), self._context.memory().inventory.values()):
            return False, None
        self._fabric_manager = self._fabric_manager or FabricManager(self._host.procfs, self._reads)
        return True, await self._fabric_manager.runs()
