"""All vendors' devices, and the PCI bus that they sit on."""

import asyncio
import time
from collections.abc import Callable, Container, Iterator

from msgspec.structs import replace

from gpuward.config import Settings
from gpuward.health.state import BusScan
from gpuward.model.demand import Demand
from gpuward.model.devices import PciFunction
from gpuward.model.drivers import DriverReport
from gpuward.model.interventions import PauseCause
from gpuward.model.metrics import PAUSED, PCI_DEVICES, Measurement
from gpuward.model.problems import Problem
from gpuward.model.readings import Sample
from gpuward.model.vendors import Vendor
from gpuward.sources.host.pci import PciBus
from gpuward.sources.locators import locators_of
from gpuward.sources.pacer import Pacer
from gpuward.sources.sampler.roster import Post
from gpuward.sources.sampler.supervisor import Listener, Supervisor
from gpuward.sources.vendors import has_partitioned_fabric
from gpuward.util import clock
from gpuward.util.errors import UserError

SCAN_SECONDS = 5.0  # Between scans of the PCI bus.
# While health rests, a scan that finds the bus unchanged is reported only this often.
LONGEST_UNREPORTED = 30.0
RELEASE_TIMEOUT = 10.0  # For the samplers to close their libraries after a pause.


class Devices:
    """The node's accelerators: a supervised sampler for each vendor, and a scan of the bus."""

    def __init__(self, settings: Settings, listener: Listener, interval: float) -> None:
        hang_timeout = settings.health.hang_timeout
        self._supervisors = {
            vendor: Supervisor(
                vendor, locate, listener, interval=interval, hang_timeout=hang_timeout
            )
            for vendor, locate in locators_of(settings).items()
        }
        self.pacer = Pacer(settings.sampling, self._set_demand)
        self._settings, self._listener = settings, listener
        self._partitioned_fabrics: set[Vendor] = set()
        self._pci = PciBus(settings.host.sysfs)
        self._pauses: dict[PauseCause, set[Vendor]] = {}
        self.bus: BusScan | None = None  # None while the bus cannot be read.
        self._last_seen: set[PciFunction] = set()  # On the bus, when it could last be read.

    def samples(self, now: float) -> list[Sample]:
        """The latest samples, for outputs, the status and the cluster. This changes nothing else.

        A device keeps its `Sample` object and that object's `values`, which are updated in place.
        """
        return [
            sample
            for supervisor in self._supervisors.values()
            for sample in supervisor.roster.samples(now)
        ]

    def poll(self, now: float) -> list[Sample]:
        """Bring the rosters up to date, and return health's own samples. Not for outputs."""
        return [
            sample
            for supervisor in self._supervisors.values()
            for sample in supervisor.roster.poll(now)
        ]

    def posts(self) -> dict[str, Post] | None:
        """Where the lookout finds each listed device. None if it cannot watch them all."""
        found: dict[str, Post] = {}
        for supervisor in self._supervisors.values():
            if (posts := supervisor.roster.posts()) is None:
                return None
            found |= posts
        return found

    def has_looked(self, now: float) -> bool:
        """Whether every vendor's first search for devices has ended, with or without any."""
        return all(supervisor.has_looked(now) for supervisor in self._supervisors.values())

    def drivers(self) -> dict[Vendor, DriverReport]:
        reports = {vendor: supervisor.report() for vendor, supervisor in self._supervisors.items()}
        for vendor in self._partitioned_fabrics:
            reports[vendor] = replace(reports[vendor], partitioned_fabric=True)
        return reports

    def place(self, sample: Sample, address: str) -> None:
        """Give a device that cannot tell its PCI address the one that health has deduced."""
        self._supervisors[sample.device.vendor].roster.place(sample.device.index, address)

    def set_hang_timeout(self, seconds: float) -> None:
        for supervisor in self._supervisors.values():
            supervisor.hang_timeout = seconds

    def _set_demand(self, vendor: Vendor, demand: Demand) -> None:
        if vendor in self._supervisors:
            self._supervisors[vendor].set_demand(demand)

    def read_also(self, extras: frozenset[str]) -> None:
        """Read these extras, in place of those asked for before, where a vendor has any."""
        for vendor, supervisor in self._supervisors.items():
            if vendor.spec.has_extra_readings:
                supervisor.read_also(extras)

    def forget_missing(self, *, but: Container[str]) -> None:
        """Forget missing devices, except those whose key is in `but`.

        A card that a virtual machine now has is always forgotten, since it is no longer ours.
        """
        functions = self.bus.functions if self.bus else ()
        handed_over = {function.key for function in functions if function.is_handed_over}
        for supervisor in self._supervisors.values():
            supervisor.roster.forget_missing(lambda key: key in handed_over or key not in but)

    @property
    def is_paused(self) -> bool:
        return any(self._pauses.values())

    @property
    def paused_for(self) -> tuple[PauseCause, ...]:
        return tuple(cause for cause in PauseCause if self._pauses.get(cause))

    def set_pause(self, cause: PauseCause, vendors: set[Vendor]) -> None:
        """Set the vendors that are paused for this cause. A library is closed while it has any."""
        self._pauses[cause] = vendors
        for vendor, supervisor in self._supervisors.items():
            supervisor.set_paused(any(vendor in wanted for wanted in self._pauses.values()))

    async def released(self, cause: PauseCause) -> None:
        """Wait until the libraries that are paused for this cause are closed."""
        deadline = time.monotonic() + RELEASE_TIMEOUT
        while any(
            supervisor.holds_driver and vendor in self._pauses[cause]
            for vendor, supervisor in self._supervisors.items()
        ):
            if time.monotonic() > deadline:
                raise UserError("a sampler is stuck in the driver: reboot the node")
            await asyncio.sleep(0.05)

    def problems(self) -> list[Problem]:
        return [
            problem
            for supervisor in self._supervisors.values()
            for problem in supervisor.problems()
        ]

    def measurements(self) -> Iterator[Measurement]:
        yield PAUSED, {}, self.is_paused
        for vendor, supervisor in self._supervisors.items():
            yield from supervisor.measurements()
            if self.bus:
                count = sum(found.vendor is vendor for found in self.bus.functions)
                yield PCI_DEVICES, {"vendor": vendor}, count

    async def scan_bus(self) -> None:
        """Read the PCI bus, and reopen a library if a card has been newly bound to a driver."""
        before = self.bus
        watched, partitioned = await asyncio.to_thread(self._read_host)
        if (watched, partitioned) != (before and before.functions, self._partitioned_fabrics):
            self._listener.end_rest()
        self._partitioned_fabrics = partitioned
        if watched is None:
            self.bus = None
            return
        self.bus = BusScan(watched, time.monotonic())
        for vendor, supervisor in self._supervisors.items():
            supervisor.has_cards = any(
                found.vendor is vendor and not found.is_handed_over for found in watched
            )
        for found in set(watched) - self._last_seen:
            if found.driver:
                self._supervisors[found.vendor].reopen()
        self._last_seen = set(watched)

    def _read_host(self) -> tuple[tuple[PciFunction, ...] | None, set[Vendor]]:
        """The watched functions on the bus, and the vendors whose fabric is partitioned."""
        partitioned = {
            vendor for vendor in self._supervisors if has_partitioned_fabric(vendor, self._settings)
        }
        return self._watched_functions(), partitioned

    def _watched_functions(self) -> tuple[PciFunction, ...] | None:
        functions = self._pci.scan()
        return functions and tuple(one for one in functions if one.vendor in self._supervisors)

    def _wait_until_a_scan_matters(self, is_resting: Callable[[], bool]) -> None:
        """It polls on one thread, which costs a fraction of waking the event loop each time."""
        latest = clock.next_multiple(LONGEST_UNREPORTED)
        while True:
            due = clock.next_multiple(SCAN_SECONDS)
            time.sleep(max(due - time.monotonic(), 0))
            if due >= latest or not is_resting():
                return
            if self._watched_functions() != (self.bus and self.bus.functions):
                return

    async def run(self, is_resting: Callable[[], bool] = lambda: False) -> None:
        """Scan the bus first, or its cards count as new. Cancelling closes the libraries."""
        async with asyncio.TaskGroup() as tasks:
            for supervisor in self._supervisors.values():
                tasks.create_task(supervisor.run())
            while True:
                await asyncio.to_thread(self._wait_until_a_scan_matters, is_resting)
                await self.scan_bus()
