"""Keeps one vendor's sampler running, whatever its library does.

There are at most two processes. One is the sampler. The other is a probe: a short-lived sampler
that tries a device which caused a crash, or a driver that seems to hang. Neither is replaced until
it has really ended, so processes that are stuck in a driver cannot pile up.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator
from typing import Protocol

from msgspec.structs import replace

from gpuward.model.demand import Demand
from gpuward.model.devices import MAX_DEVICES
from gpuward.model.drivers import DriverReport, DriverState
from gpuward.model.metrics import SAMPLER_CRASHES, SAMPLER_UP, Measurement
from gpuward.model.problems import Problem, ProblemCode
from gpuward.model.readings import SampleStatus
from gpuward.model.signals import Signal
from gpuward.model.vendors import Vendor
from gpuward.sources.libraries import Locator, NotFoundError
from gpuward.sources.sampler import failures, protocol
from gpuward.sources.sampler.child import SamplerChild
from gpuward.sources.sampler.failures import OpenFailure
from gpuward.sources.sampler.roster import Roster
from gpuward.util.service import ProblemLog
from gpuward.util.tasks import wait_for_event

log = logging.getLogger(__name__)

# The pause between attempts doubles up to USUAL_RETRY, and up to SLOWEST_RETRY once no sampler has
# run for SLOW_RETRIES_AFTER. `util.backoff` has one fixed limit, and its jitter would add attempts.
FIRST_RETRY, USUAL_RETRY, SLOWEST_RETRY = 0.25, 5.0, 30.0
SLOW_RETRIES_AFTER = 600.0
# Without persistence mode, opening NVML takes seconds for each GPU.
OPEN_WARNING_AFTER, OPEN_TIMEOUT = 10.0, 180.0
# How long a device may take to give its first reading, before it counts as stalled.
FIRST_READING_GRACE = 3.0
PROBE_PAUSE, PROBE_TIMEOUT = 2.0, 30.0
SHARED_THREAD_PAUSE = 30.0  # Before a crashed thread that serves all devices is started again.
TIMED_OUT = protocol.Unavailable(
    f"it did not answer in {OPEN_TIMEOUT:.0f} s", problem=ProblemCode.DRIVER_TIMEOUT
)


class Listener(Protocol):
    """Whoever a supervisor tells its news to. It is called on the event loop."""

    def devices_changed(self) -> None:
        """They need judging now."""

    def end_rest(self) -> None:
        """They need judging in the next cycle, though no reading may show it."""

    def signals_arrived(self, signals: list[Signal]) -> None: ...


class Supervisor:
    """The owner of one vendor's sampler, probe and roster."""

    def __init__(
        self,
        vendor: Vendor,
        locate: Locator,
        listener: Listener,
        *,
        interval: float,
        hang_timeout: float,
    ) -> None:
        self.vendor = vendor
        self.roster = Roster(vendor, FIRST_READING_GRACE)
        self.has_cards = False  # On the PCI bus, and not handed to a virtual machine.
        self._locate = locate
        self._listener = listener
        self._interval = interval
        self.hang_timeout = hang_timeout
        self._extras: frozenset[str] = frozenset()
        self._demand: Demand | None = None  # With none, a sampler keeps the fixed pace.
        self._report = DriverReport()
        self._problems = ProblemLog(log)
        self._crashes = 0
        self._has_failed = False  # At least once.
        self._paused = False
        self._children = 0
        self._running: tuple[SamplerChild, protocol.Job] | None = None  # Once its library is open.
        # The job of the latest sampler, unless that has ended by itself. A timeout leaves it set.
        self._unfinished_job: protocol.Job | None = None
        self._probe: SamplerChild | None = None
        self._restart_wanted = asyncio.Event()
        self._probe_wanted = asyncio.Event()

    def report(self) -> DriverReport:
        if self._paused:
            return DriverReport(DriverState.PAUSED, openings=self._report.openings)
        if self._running and self._report.listed != self.roster.count:
            self._update_report(listed=self.roster.count)
        return self._report

    def has_looked(self, now: float) -> bool:
        """Whether the first search for devices had ended at the roster's latest poll."""
        return self._paused or self._has_failed or self.roster.is_settled(now)

    def problems(self) -> tuple[Problem, ...]:
        return self._problems.current

    def measurements(self) -> list[Measurement]:
        labels = {"vendor": self.vendor.value}
        return [
            (SAMPLER_UP, labels, self._running is not None),
            (SAMPLER_CRASHES, labels, self._crashes),
        ]

    def reopen(self) -> None:
        """Start a new sampler. A library lists its devices only once, when it is opened."""
        self._restart_wanted.set()

    def read_also(self, extras: frozenset[str]) -> None:
        """Set the extra readings. A sampler gets its job when it starts, so this restarts it."""
        if extras != self._extras:
            self._extras = extras
            self.reopen()

    def set_demand(self, demand: Demand) -> None:
        self._demand = demand
        if self._running:
            sampler, _ = self._running
            sampler.snapshot.set_demand(demand)

    def set_paused(self, paused: bool) -> None:
        if paused != self._paused:
            self._paused = paused
            self._listener.end_rest()
            self._update_report(state=DriverState.OPENING, hung=False)
            self._restart_wanted.set()
            if paused and self._probe:
                self._probe.close_channel()

    @property
    def holds_driver(self) -> bool:
        return self._children > 0

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_sampling())
            tasks.create_task(self._retry_crashed_rows())
            tasks.create_task(self._watch_for_hangs())

    def _update_report(self, **changes: object) -> None:
        before, self._report = self._report, replace(self._report, **changes)
        if self._report != before:
            self._listener.end_rest()

    @contextlib.asynccontextmanager
    async def _child(self, job: protocol.Job) -> AsyncIterator[SamplerChild]:
        """A sampler for the length of the block, which ends only when the process has."""
        self._children += 1
        try:
            child = await SamplerChild.start(job)
            try:
                yield child
            finally:
                await child.stop()
            await child.wait()
        finally:
            self._children -= 1

    # Sampling.

    async def _keep_sampling(self) -> None:
        pause = FIRST_RETRY
        last_ran = time.monotonic()
        while True:
            began = time.monotonic()
            crashed_before = len(self.roster.crashed_rows)
            self._restart_wanted.clear()
            if self._paused:
                await self._restart_wanted.wait()
                pause = FIRST_RETRY
                last_ran = time.monotonic()
                continue
            if await self._try_libraries():
                last_ran = time.monotonic()
                found_the_cause = len(self.roster.crashed_rows) > crashed_before
                if last_ran - began > USUAL_RETRY or found_the_cause:
                    pause = FIRST_RETRY
                    continue
            await wait_for_event(self._restart_wanted, pause)
            ran_recently = time.monotonic() - last_ran < SLOW_RETRIES_AFTER
            pause = min(pause * 2, USUAL_RETRY if ran_recently else SLOWEST_RETRY)

    async def _try_libraries(self) -> bool:
        """Sample with the first library that opens, until that sampler ends. False if none did."""
        by_path: dict[str, protocol.Unavailable] = {}
        try:
            for library in await asyncio.to_thread(self._locate):
                unavailable = None if self._paused else await self._sample(self._job_for(library))
                if unavailable is None:
                    return True
                by_path[library.path] = unavailable
        except NotFoundError as error:
            failure = failures.not_found(self.vendor, error, has_cards=self.has_cards)
        except OSError as error:
            failure = OpenFailure(ProblemCode.DRIVER_UNUSABLE, f"the sampler cannot start: {error}")
        else:
            timed_out = self._unfinished_job is not None
            failure = failures.none_opened(self.vendor, by_path, timed_out=timed_out)
        self._report_failure(failure)
        return False

    def _job_for(self, library: protocol.Library) -> protocol.Job:
        skip = frozenset(self.roster.crashed_rows)
        return protocol.Job(self.vendor, library, self._interval, skip, extras=self._extras)

    def _report_failure(self, failure: OpenFailure) -> None:
        level = logging.INFO if failure.code is ProblemCode.LIBRARY_ABSENT else logging.WARNING
        self._problems.report(failure.as_problem(self.vendor), level=level)
        self._has_failed = True
        self._update_report(state=failure.state, code=failure.error_code)
        self.roster.closed(for_long=True)
        self._listener.devices_changed()

    async def _sample(self, job: protocol.Job) -> protocol.Unavailable | None:
        """Run one sampler until it ends or must restart. Returns why its library failed, if so."""
        self._unfinished_job = job
        async with self._child(job) as child:
            following = asyncio.create_task(self._follow(child, job))
            restart = asyncio.create_task(self._restart_wanted.wait())
            try:
                await asyncio.wait([following, restart], return_when=asyncio.FIRST_COMPLETED)
            finally:
                following.cancel()
                restart.cancel()
                had_opened = self._running is not None
                self._running = None
                self._listener.end_rest()
                self.roster.closed(for_long=self._paused)
                if had_opened:
                    self._update_report(state=DriverState.OPENING, listed=0)
        if following.cancelled() or not following.done():
            return None
        unavailable = following.result()
        if unavailable is not TIMED_OUT:
            self._unfinished_job = None
        if unavailable or not child.failure:
            return unavailable
        self._crashes += 1
        if not had_opened:
            return protocol.Unavailable(f"it crashed while opening ({child.failure})")
        self._isolate_crashed_rows(child)
        return None

    async def _follow(self, child: SamplerChild, job: protocol.Job) -> protocol.Unavailable | None:
        """Handle a sampler's messages until there are no more, or its library has failed."""
        cause = f"{job.library.path} has not answered since it was loaded"
        slow = OpenFailure(ProblemCode.DRIVER_SLOW, cause, DriverState.OPENING)
        loop = asyncio.get_running_loop()
        warning = loop.call_later(OPEN_WARNING_AFTER, self._report_failure, slow)
        try:
            async with asyncio.timeout(OPEN_TIMEOUT) as opening:
                async for message in child.messages():
                    if isinstance(message, protocol.Unavailable):
                        return message
                    if isinstance(message, protocol.Opened):
                        warning.cancel()
                        opening.reschedule(None)
                        self._note_opened(child, job, message.count)
                    else:
                        self._handle(message, job)
        except TimeoutError:
            return TIMED_OUT
        finally:
            warning.cancel()
        return None

    def _note_opened(self, child: SamplerChild, job: protocol.Job, count: int) -> None:
        self._running = child, job
        if self._demand:
            self.set_demand(self._demand)
        self._update_report(state=DriverState.OPEN, openings=self._report.openings + 1)
        self.roster.opened(count, child.snapshot, time.monotonic())
        # A device that hangs from the start sends no message, so look again when it is overdue.
        loop = asyncio.get_running_loop()
        loop.call_later(FIRST_READING_GRACE + 0.01, self._listener.devices_changed)

    def _handle(self, message: protocol.SamplerMessage, job: protocol.Job) -> None:
        match message:
            case protocol.DriverEvent(index, code, instance):
                if kind := self.vendor.spec.event_kind:
                    subject = self.roster.device(index).key
                    self._listener.signals_arrived([Signal(kind, code, subject, instance=instance)])
                return
            case protocol.PeerStatuses(statuses, lifetime):
                self.roster.note_peers(statuses, time.monotonic() + lifetime)
                return
            case protocol.Described(device, generation):
                self._problems.resolve()
                if self.roster.device(device.index).uuid != device.uuid and device.uuid:
                    log.info(
                        "Found %s: %s, through %s", device.name, device.model, job.library.path
                    )
                self.roster.describe(device, generation)
            case protocol.ForeignDevice(index):
                self.roster.drop(index)
            case protocol.Outdated(reason):
                log.debug("Reopening %s: %s", job.library.path, reason)
        self._listener.devices_changed()

    # Crashes.

    def _isolate_crashed_rows(self, child: SamplerChild) -> None:
        """The next sampler skips the rows that crashed this one, until a probe survives them."""
        suspects = child.snapshot.suspects()
        names = [self.roster.device(row).name for row in suspects if row < MAX_DEVICES]
        blame = f" while reading {', '.join(names)}, which will be tried apart" if names else ""
        log.error("The %s sampler died (%s)%s", self.vendor, child.failure, blame)
        self.roster.crashed_rows.update(suspects)
        self._probe_wanted.set()
        self._listener.devices_changed()

    async def _retry_crashed_rows(self) -> None:
        crashed = self.roster.crashed_rows
        while True:
            await wait_for_event(self._probe_wanted, None)
            while crashed:
                devices = sorted(row for row in crashed if row < MAX_DEVICES)
                if devices:
                    await asyncio.sleep(PROBE_PAUSE)
                else:  # The shared threads touch every device, so they come back last.
                    self._probe_wanted.clear()
                    await wait_for_event(self._probe_wanted, SHARED_THREAD_PAUSE)
                    if min(crashed, default=0) < MAX_DEVICES:
                        continue
                for row in devices or sorted(crashed):
                    if (row >= MAX_DEVICES or await self._probe_survives(row)) and self._running:
                        crashed.discard(row)
                        sampler, _ = self._running
                        sampler.send(protocol.Admit(row))

    async def _probe_survives(self, index: int) -> bool:
        if self._running is None:
            return False
        _, job = self._running
        with contextlib.suppress(OSError):
            async with self._child(replace(job, probe=index)) as probe:
                messages = await self._collect_messages(probe, PROBE_TIMEOUT)
            return protocol.Survived() in (messages or ()) and not probe.failure
        return False

    async def _collect_messages(
        self, probe: SamplerChild, timeout_seconds: float
    ) -> list[protocol.SamplerMessage] | None:
        """All that a probe sends. None if it has not finished in time."""
        self._probe = probe
        if self._paused:
            return []
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout_seconds):
                return [message async for message in probe.messages()]
        return None

    # Hangs.

    async def _watch_for_hangs(self) -> None:
        hung_since = None
        while True:
            await asyncio.sleep(max(self.hang_timeout / 4, FIRST_RETRY))
            now = time.monotonic()
            job = self._unfinished_job
            if job is None or not self._seems_hung():
                hung_since = None
                self._update_report(hung=False)
            elif hung_since is None:
                hung_since = now
            elif now - hung_since >= self.hang_timeout and not self._report.hung:
                await self._probe_driver(job)
                hung_since = now if self._report.hung else None

    def _seems_hung(self) -> bool:
        """Whether the library is not open yet, or a call is stuck and no device answers."""
        if self._paused:
            return False
        if self._running is None:
            return True
        statuses = [sample.status for sample in self.roster.samples(time.monotonic())]
        if SampleStatus.STARTING in statuses or len(statuses) < self.roster.count:
            return False
        return SampleStatus.STALLED in statuses and SampleStatus.ANSWERING not in statuses

    async def _probe_driver(self, job: protocol.Job) -> None:
        """If a new process hangs too, the driver is hung. If not, only our sampler is."""
        timeout_seconds = max(self.hang_timeout, FIRST_READING_GRACE)
        with contextlib.suppress(OSError):
            async with self._child(replace(job, probe=protocol.EVERY_DEVICE)) as probe:
                if await self._collect_messages(probe, timeout_seconds) is None:
                    log.error(
                        "The %s driver answers neither the sampler nor a new one", self.vendor
                    )
                    # Before the probe is waited for, since it may never end.
                    self._update_report(hung=True)
                elif self._seems_hung():
                    self.reopen()
