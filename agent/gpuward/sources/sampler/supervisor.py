"""Keeps one vendor's sampler running, whatever its library does.

There are at most two processes: the sampler, and a probe that tries a device which crashed it.
Neither is replaced until it has really ended, so a driver that holds them cannot multiply them.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Callable
from typing import Protocol

from msgspec.structs import replace

from gpuward.model.devices import MAX_DEVICES, Vendor
from gpuward.model.metrics import SAMPLER_CRASHES, SAMPLER_UP, Measurement
from gpuward.model.readings import Sample
from gpuward.model.signals import Kind, Signal
from gpuward.runtime.logs import Complaint
from gpuward.runtime.tasks import off_loop, wait_for_event
from gpuward.sources.libraries import Locator, NotFoundError
from gpuward.sources.sampler import protocol
from gpuward.sources.sampler.child import Child
from gpuward.sources.sampler.roster import Roster

log = logging.getLogger(__name__)

FIRST_RETRY, USUAL_RETRY, SLOWEST_RETRY = 0.25, 5.0, 30.0
EAGER_FOR = 600.0  # A driver that has not come by then is looked for less often.
# Without persistence mode, opening NVML takes seconds for each GPU.
OPEN_PATIENCE, OPEN_TIMEOUT = 10.0, 180.0
FIRST_READING_PATIENCE = 3.0
PROBE_PAUSE, PROBE_TIMEOUT = 2.0, 30.0
SHARED_THREAD_PAUSE = 30.0


class Listener(Protocol):
    def devices_changed(self) -> None: ...

    def signals_arrived(self, signals: list[Signal]) -> None: ...


class Supervisor:
    def __init__(
        self,
        vendor: Vendor,
        locate: Locator,
        listener: Listener,
        *,
        interval: float,
    ) -> None:
        self.vendor, self._locate, self._listener = vendor, locate, listener
        self._job: Callable[[protocol.Library], protocol.Job] = lambda library: protocol.Job(
            vendor, library, interval, frozenset(self._crashers)
        )
        self._roster = Roster(vendor, FIRST_READING_PATIENCE)
        self._crashers: set[int] = set()
        self._running: tuple[Child, protocol.Job] | None = None
        self._crashes = 0
        self._gave_up_once = self._paused = False
        self._children = 0
        self._probe: Child | None = None
        self._nudge, self._probe_wanted = asyncio.Event(), asyncio.Event()
        self._complaint = Complaint(log)

    def samples(self, now: float) -> list[Sample]:
        return self._roster.samples(now, self._crashers)

    def has_looked(self, now: float) -> bool:
        """Has the first discovery ended, with or without devices?"""
        return self._paused or self._gave_up_once or self._roster.is_settled(now)

    @property
    def problem(self) -> str | None:
        return self._complaint.text

    def measurements(self) -> list[Measurement]:
        labels = {"vendor": self.vendor.value}
        return [
            (SAMPLER_UP, labels, self._running is not None),
            (SAMPLER_CRASHES, labels, self._crashes),
        ]

    def reopen(self) -> None:
        """Libraries list devices once, when they are opened."""
        self._nudge.set()

    def forget_missing(self) -> None:
        self._roster.forget_missing()

    def set_paused(self, paused: bool) -> None:
        if paused != self._paused:
            self._paused = paused
            self._nudge.set()
            if paused and self._probe:
                self._probe.hang_up()

    @property
    def holds_driver(self) -> bool:
        return self._children > 0

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._sample_for_ever())
            tasks.create_task(self._probe_for_ever())

    async def _sample_for_ever(self) -> None:
        delay, last_ran = FIRST_RETRY, time.monotonic()
        while True:
            began, crashers = time.monotonic(), len(self._crashers)
            self._nudge.clear()
            if self._paused:
                await self._nudge.wait()
                delay, last_ran = FIRST_RETRY, time.monotonic()
                continue
            if await self._try_libraries():
                last_ran = time.monotonic()
                if last_ran - began > USUAL_RETRY or len(self._crashers) > crashers:
                    delay = FIRST_RETRY
                    continue
            await wait_for_event(self._nudge, delay)
            eager = time.monotonic() - last_ran < EAGER_FOR
            delay = min(delay * 2, USUAL_RETRY if eager else SLOWEST_RETRY)

    async def _try_libraries(self) -> bool:
        """Sample with the first library that opens, until that ends. False if none did."""
        problems = []
        try:
            for library in await off_loop(self._locate):
                problem = None if self._paused else await self._sample(self._job(library))
                if problem is None:
                    return True
                problems.append(f"{library.path}: {problem}")
        except NotFoundError as error:
            self._give_up(str(error), logging.WARNING if error.was_named else logging.INFO)
        except OSError as error:
            self._give_up(f"the sampler cannot start: {error}")
        else:
            self._give_up("; ".join(problems))
        return False

    def _give_up(self, problem: str, level: int = logging.WARNING) -> None:
        self._complaint.make(f"No {self.vendor} devices for now, still looking: {problem}", level)
        self._gave_up_once = True
        self._listener.devices_changed()

    @contextlib.asynccontextmanager
    async def _child(self, job: protocol.Job) -> AsyncIterator[Child]:
        self._children += 1
        try:
            child = await Child.spawn(job)
            try:
                yield child
            finally:
                await child.stop()
            await child.wait()
        finally:
            self._children -= 1

    async def _sample(self, job: protocol.Job) -> str | None:
        """One sampler's life. Returns why its library is of no use, if so."""
        async with self._child(job) as child:
            following = asyncio.create_task(self._follow(child, job))
            nudged = asyncio.create_task(self._nudge.wait())
            try:
                await asyncio.wait([following, nudged], return_when=asyncio.FIRST_COMPLETED)
            finally:
                following.cancel()
                nudged.cancel()
                opened, self._running = self._running is not None, None
                self._roster.closed(for_long=self._paused)
        if following.cancelled():
            return None
        if (problem := following.result()) or not child.failure:
            return problem
        self._crashes += 1
        if not opened:
            return f"it crashed while opening ({child.failure})"
        self._isolate(child)
        return None

    async def _follow(self, child: Child, job: protocol.Job) -> str | None:
        loop = asyncio.get_running_loop()
        slow = f"{job.library.path} has not answered since it was loaded"
        impatience = loop.call_later(OPEN_PATIENCE, self._give_up, slow)
        try:
            async with asyncio.timeout(OPEN_TIMEOUT) as opening:
                async for report in child.reports():
                    if isinstance(report, protocol.Unavailable):
                        return report.reason
                    if isinstance(report, protocol.Opened):
                        impatience.cancel()
                        opening.reschedule(None)
                        self._running = child, job
                        self._roster.opened(report.count, child.snapshot, time.monotonic())
                        loop.call_later(
                            FIRST_READING_PATIENCE + 0.01, self._listener.devices_changed
                        )
                    else:
                        self._handle(report, job)
        except TimeoutError:
            return f"it did not answer in {OPEN_TIMEOUT:.0f} s"
        finally:
            impatience.cancel()
        return None

    def _handle(self, report: protocol.Report, job: protocol.Job) -> None:
        match report:
            case protocol.DriverEvent(index, code):
                kind = Kind.XID if self.vendor is Vendor.NVIDIA else Kind.DCU_EVENT
                self._listener.signals_arrived([Signal(kind, code, self._roster.device(index).key)])
                return
            case protocol.Described(device, generation):
                self._complaint.withdraw()
                if self._roster.device(device.index).uuid != device.uuid and device.uuid:
                    log.info(
                        "Found %s: %s, through %s", device.name, device.model, job.library.path
                    )
                self._roster.describe(device, generation)
            case protocol.Foreign(index):
                self._roster.drop(index)
            case protocol.Outdated(reason):
                log.debug("Reopening %s: %s", job.library.path, reason)
        self._listener.devices_changed()

    def _isolate(self, child: Child) -> None:
        suspects = child.snapshot.suspects()
        names = [self._roster.device(row).name for row in suspects if row < MAX_DEVICES]
        blame = f" while reading {', '.join(names)}, which will be tried apart" if names else ""
        log.error("The %s sampler died (%s)%s", self.vendor, child.failure, blame)
        self._crashers.update(suspects)
        self._probe_wanted.set()
        self._listener.devices_changed()

    async def _probe_for_ever(self) -> None:
        while True:
            await wait_for_event(self._probe_wanted, None)
            while self._crashers:
                devices = sorted(row for row in self._crashers if row < MAX_DEVICES)
                # The shared threads touch every device, so they come back last.
                await asyncio.sleep(PROBE_PAUSE if devices else SHARED_THREAD_PAUSE)
                for row in devices or sorted(self._crashers):
                    if (row >= MAX_DEVICES or await self._survives(row)) and self._running:
                        self._crashers.discard(row)
                        self._running[0].admit(row)

    async def _survives(self, index: int) -> bool:
        if self._running is None:
            return False
        reports: list[protocol.Report] = []
        with contextlib.suppress(OSError):
            async with self._child(replace(self._running[1], probe=index)) as child:
                self._probe = child
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(PROBE_TIMEOUT):
                        reports = [] if self._paused else [one async for one in child.reports()]
            return protocol.Survived() in reports and not child.failure
        return False
