"""All vendors' devices, and the PCI bus that they sit on."""

import asyncio
import time
from collections.abc import Container, Iterator

from msgspec.structs import replace

from gpuward.config import Settings
from gpuward.health.state import BusScan
from gpuward.model.devices import PciFunction
from gpuward.model.drivers import DriverReport
from gpuward.model.metrics import PAUSED, PCI_DEVICES, Measurement
from gpuward.model.problems import Problem
from gpuward.model.readings import Sample
from gpuward.model.vendors import Vendor
from gpuward.sources.host.pci import PciBus
from gpuward.sources.locators import locators_of
from gpuward.sources.nvidia import fabric_manager
from gpuward.sources.sampler.supervisor import Listener, Supervisor
from gpuward.util.errors import UserError

SCAN_SECONDS = 5.0
RELEASE_PATIENCE = 10.0


class Devices:
    def __init__(self, settings: Settings, listener: Listener, interval: float) -> None:
        hang_timeout = settings.health.hang_timeout
        self._supervisors = {
            vendor: Supervisor(
                vendor, locate, listener, interval=interval, hang_timeout=hang_timeout
            )
            for vendor, locate in locators_of(settings).items()
        }
        self._root, self._validations = settings.host.root, settings.host.validations
        self._fabric_is_partitioned = False
        self._pci = PciBus(settings.host.sysfs)
        self._pauses: dict[str, set[Vendor]] = {}
        self.bus: BusScan | None = None

    def samples(self, now: float) -> list[Sample]:
        return [sample for source in self._supervisors.values() for sample in source.samples(now)]

    def has_looked(self, now: float) -> bool:
        return all(source.has_looked(now) for source in self._supervisors.values())

    def drivers(self) -> dict[Vendor, DriverReport]:
        reports = {vendor: source.report() for vendor, source in self._supervisors.items()}
        if self._fabric_is_partitioned:
            reports[Vendor.NVIDIA] = replace(reports[Vendor.NVIDIA], partitioned_fabric=True)
        return reports

    def place(self, sample: Sample, address: str) -> None:
        """Give a device that cannot say where it is the address that it must have."""
        self._supervisors[sample.device.vendor].roster.place(sample.device.index, address)

    def read_also(self, extras: frozenset[str]) -> None:
        """Of NVIDIA's GPUs, read these too, in place of the extras that were asked for before."""
        if source := self._supervisors.get(Vendor.NVIDIA):
            source.read_also(extras)

    def forget_missing(self, *, but: Container[str]) -> None:
        """A card that a virtual machine now has goes in any case: it is not down, nor ours."""
        functions = self.bus.functions if self.bus else ()
        handed_over = {function.key for function in functions if function.is_handed_over}
        for source in self._supervisors.values():
            source.roster.forget_missing(lambda key: key in handed_over or key not in but)

    @property
    def is_paused(self) -> bool:
        return any(self._pauses.values())

    def set_pause(self, who: str, vendors: set[Vendor]) -> None:
        """A vendor's library stays closed for as long as anyone wants it so."""
        self._pauses[who] = vendors
        for vendor, source in self._supervisors.items():
            source.set_paused(any(vendor in wanted for wanted in self._pauses.values()))

    async def released(self, who: str) -> None:
        deadline = time.monotonic() + RELEASE_PATIENCE
        while any(
            source.holds_driver and vendor in self._pauses[who]
            for vendor, source in self._supervisors.items()
        ):
            if time.monotonic() > deadline:
                raise UserError("a sampler is stuck in the driver: reboot the node")
            await asyncio.sleep(0.05)

    def problems(self) -> list[Problem]:
        return [problem for one in self._supervisors.values() for problem in one.problems()]

    def measurements(self) -> Iterator[Measurement]:
        yield PAUSED, {}, self.is_paused
        for vendor, source in self._supervisors.items():
            yield from source.measurements()
            if self.bus:
                count = sum(found.vendor is vendor for found in self.bus.functions)
                yield PCI_DEVICES, {"vendor": vendor}, count

    async def scan_bus(self) -> None:
        before, functions = self.bus, await asyncio.to_thread(self._read_host)
        if functions is None:
            self.bus = None
            return
        watched = tuple(found for found in functions if found.vendor in self._supervisors)
        self.bus = BusScan(watched, time.monotonic())
        for vendor, source in self._supervisors.items():
            source.has_cards = any(
                one.vendor is vendor and not one.is_handed_over for one in watched
            )
        for found in set(watched) - set(before.functions) if before else ():
            if found.driver:
                self._supervisors[found.vendor].reopen()

    def _read_host(self) -> tuple[PciFunction, ...] | None:
        if Vendor.NVIDIA in self._supervisors:
            self._fabric_is_partitioned = fabric_manager.is_partitioned(
                self._root, self._validations
            )
        return self._pci.scan()

    async def run(self) -> None:
        """Cancelling it closes the vendors' libraries."""
        async with asyncio.TaskGroup() as tasks:
            for source in self._supervisors.values():
                tasks.create_task(source.run())
            while True:
                await asyncio.sleep(SCAN_SECONDS)
                await self.scan_bus()
