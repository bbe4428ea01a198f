"""Keeps one vendor's sampler running, whatever its library does.

There are at most two processes: the sampler, and a probe that tries a device which crashed it, or
a driver that seems to hang. Neither is replaced until it has really ended, so a driver that holds
them cannot multiply them.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Callable
from typing import Protocol

from msgspec.structs import replace

from gpuward.model.devices import MAX_DEVICES
from gpuward.model.drivers import DriverReport, DriverState
from gpuward.model.metrics import SAMPLER_CRASHES, SAMPLER_UP, Measurement
from gpuward.model.problems import Problem, ProblemCode
from gpuward.model.readings import Sample, SampleStatus
from gpuward.model.return_codes import Meaning, return_code
from gpuward.model.signals import Kind, Signal
from gpuward.model.vendors import Vendor
from gpuward.sources.libraries import Locator, NotFoundError
from gpuward.sources.sampler import protocol
from gpuward.sources.sampler.child import Child
from gpuward.sources.sampler.roster import Roster
from gpuward.util.service import ProblemLog
from gpuward.util.tasks import wait_for_event

log = logging.getLogger(__name__)

FIRST_RETRY, USUAL_RETRY, SLOWEST_RETRY = 0.25, 5.0, 30.0
EAGER_FOR = 600.0  # A driver that has not come by then is looked for less often.
# Without persistence mode, opening NVML takes seconds for each GPU.
OPEN_PATIENCE, OPEN_TIMEOUT = 10.0, 180.0
FIRST_READING_PATIENCE = 3.0
PROBE_PAUSE, PROBE_TIMEOUT = 2.0, 30.0
SHARED_THREAD_PAUSE = 30.0
TIMED_OUT = protocol.Unavailable(
    f"it did not answer in {OPEN_TIMEOUT:.0f} s", problem=ProblemCode.DRIVER_TIMEOUT
)
# Where several libraries fail in different ways, the first of these is the one to act on.
MOST_TELLING = (
    ProblemCode.DEVICE_FILES_DENIED,
    ProblemCode.DRIVER_TIMEOUT,
    ProblemCode.LIBRARY_BROKEN,
)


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
        hang_timeout: float,
    ) -> None:
        self.vendor, self._locate, self._listener = vendor, locate, listener
        self._job: Callable[[protocol.Library], protocol.Job] = lambda library: protocol.Job(
            vendor, library, interval, frozenset(self._crashers), extras=self._extras
        )
        self._extras: frozenset[str] = frozenset()
        self.roster = Roster(vendor, FIRST_READING_PATIENCE)
        self.has_cards = False  # On the PCI bus, and not handed to a virtual machine.
        self._crashers: set[int] = set()
        self._running: tuple[Child, protocol.Job] | None = None
        self._crashes = 0
        self._gave_up_once = self._paused = False
        self._children = 0
        self._probe: Child | None = None
        self._nudge, self._probe_wanted = asyncio.Event(), asyncio.Event()
        self._problems = ProblemLog(log)
        self._report, self._hang_timeout = DriverReport(), hang_timeout
        self._awaited: protocol.Job | None = None  # Its sampler has started, and not given up.

    def report(self) -> DriverReport:
        if self._paused:
            return DriverReport(DriverState.PAUSED, openings=self._report.openings)
        if self._running and self._report.listed != self.roster.count:
            self._note(listed=self.roster.count)
        return self._report

    def _note(self, **changes: object) -> None:
        self._report = replace(self._report, **changes)

    def samples(self, now: float) -> list[Sample]:
        return self.roster.samples(now, self._crashers)

    def has_looked(self, now: float) -> bool:
        """Has the first discovery ended, with or without devices?"""
        return self._paused or self._gave_up_once or self.roster.is_settled(now)

    def problems(self) -> tuple[Problem, ...]:
        return self._problems.current

    def measurements(self) -> list[Measurement]:
        labels = {"vendor": self.vendor.value}
        return [
            (SAMPLER_UP, labels, self._running is not None),
            (SAMPLER_CRASHES, labels, self._crashes),
        ]

    def reopen(self) -> None:
        """Libraries list devices once, when they are opened."""
        self._nudge.set()

    def read_also(self, extras: frozenset[str]) -> None:
        """A sampler is told its job when it starts, so a change takes a new one."""
        if extras != self._extras:
            self._extras = extras
            self.reopen()

    def set_paused(self, paused: bool) -> None:
        if paused != self._paused:
            self._paused = paused
            self._note(state=DriverState.OPENING, hung=False)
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
            tasks.create_task(self._watch_for_hangs())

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
        problems: dict[str, protocol.Unavailable] = {}
        try:
            for library in await asyncio.to_thread(self._locate):
                problem = None if self._paused else await self._sample(self._job(library))
                if problem is None:
                    return True
                problems[library.path] = problem
        except NotFoundError as error:
            self._lack_library(error)
        except OSError as error:
            cause = f"the sampler cannot start: {error}"
            self._give_up(ProblemCode.DRIVER_UNUSABLE, cause, DriverState.UNUSABLE)
        else:
            text = "; ".join(f"{path}: {problem.reason}" for path, problem in problems.items())
            state, error_code = self._most_telling([one.code for one in problems.values()])
            found = {one.problem for one in problems.values()}
            code = next((one for one in MOST_TELLING if one in found), ProblemCode.DRIVER_UNUSABLE)
            self._give_up(code, text, state, error_code)
        return False

    def _lack_library(self, error: NotFoundError) -> None:
        """A search that finds nothing is no news on a node without this vendor's cards."""
        if error.was_named:
            self._give_up(ProblemCode.LIBRARY_MISSING, str(error), DriverState.UNUSABLE)
        elif self.has_cards:
            setting = self.vendor.spec.library_setting
            problem = (
                f"there are cards on the PCI bus, but {error}. Install the driver, check that "
                f"host.root is where the host's files are mounted, or set {setting}"
            )
            self._give_up(ProblemCode.LIBRARY_MISSING, problem, DriverState.UNUSABLE)
        else:
            self._give_up(ProblemCode.LIBRARY_ABSENT, str(error), DriverState.UNUSABLE)

    def _most_telling(self, codes: list[int | None]) -> tuple[DriverState, int]:
        """A library that got through to the driver says more than one that did not."""
        given = [code for code in codes if code is not None]
        if self._awaited or not given:
            return DriverState.OPENING if self._awaited else DriverState.UNUSABLE, 0
        code = min(
            given, key=lambda one: return_code(self.vendor, one).meaning is Meaning.NO_ACCESS
        )
        return DriverState.REFUSING if code else DriverState.EMPTY, code

    def _give_up(
        self, code: ProblemCode, cause: str, state: DriverState, error_code: int = 0
    ) -> None:
        text = f"No {self.vendor} devices for now, still looking: {cause}"
        problem = Problem("sampler", code, text, self.vendor, cause, error_code or None)
        level = logging.INFO if code is ProblemCode.LIBRARY_ABSENT else logging.WARNING
        self._problems.report(problem, level=level)
        self._gave_up_once = True
        self._note(state=state, code=error_code)
        self.roster.closed(for_long=True)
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

    async def _sample(self, job: protocol.Job) -> protocol.Unavailable | None:
        """One sampler's life. Returns why its library is of no use, if so."""
        self._awaited = job
        async with self._child(job) as child:
            following = asyncio.create_task(self._follow(child, job))
            nudged = asyncio.create_task(self._nudge.wait())
            try:
                await asyncio.wait([following, nudged], return_when=asyncio.FIRST_COMPLETED)
            finally:
                following.cancel()
                nudged.cancel()
                opened, self._running = self._running is not None, None
                self.roster.closed(for_long=self._paused)
                if opened:
                    self._note(state=DriverState.OPENING, listed=0)
        if following.cancelled() or not following.done():
            return None
        problem = following.result()
        if problem is not TIMED_OUT:
            self._awaited = None
        if problem or not child.failure:
            return problem
        self._crashes += 1
        if not opened:
            return protocol.Unavailable(f"it crashed while opening ({child.failure})")
        self._isolate(child)
        return None

    async def _follow(self, child: Child, job: protocol.Job) -> protocol.Unavailable | None:
        loop = asyncio.get_running_loop()
        slow = f"{job.library.path} has not answered since it was loaded"
        impatience = loop.call_later(
            OPEN_PATIENCE, self._give_up, ProblemCode.DRIVER_SLOW, slow, DriverState.OPENING
        )
        try:
            async with asyncio.timeout(OPEN_TIMEOUT) as opening:
                async for report in child.reports():
                    if isinstance(report, protocol.Unavailable):
                        return report
                    if isinstance(report, protocol.Opened):
                        impatience.cancel()
                        opening.reschedule(None)
                        self._running = child, job
                        self._note(state=DriverState.OPEN, openings=self._report.openings + 1)
                        self.roster.opened(report.count, child.snapshot, time.monotonic())
                        loop.call_later(
                            FIRST_READING_PATIENCE + 0.01, self._listener.devices_changed
                        )
                    else:
                        self._handle(report, job)
        except TimeoutError:
            return TIMED_OUT
        finally:
            impatience.cancel()
        return None

    def _handle(self, report: protocol.Report, job: protocol.Job) -> None:
        match report:
            case protocol.DriverEvent(index, code, instance):
                kind = Kind.XID if self.vendor is Vendor.NVIDIA else Kind.DCU_EVENT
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
            case protocol.Foreign(index):
                self.roster.drop(index)
            case protocol.Outdated(reason):
                log.debug("Reopening %s: %s", job.library.path, reason)
        self._listener.devices_changed()

    def _isolate(self, child: Child) -> None:
        suspects = child.snapshot.suspects()
        names = [self.roster.device(row).name for row in suspects if row < MAX_DEVICES]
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
        with contextlib.suppress(OSError):
            async with self._child(replace(self._running[1], probe=index)) as child:
                reports = await self._hear_out(child, PROBE_TIMEOUT)
            return protocol.Survived() in (reports or ()) and not child.failure
        return False

    async def _hear_out(self, probe: Child, seconds: float) -> list[protocol.Report] | None:
        """None if it has not finished in time."""
        self._probe = probe
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                return [] if self._paused else [one async for one in probe.reports()]
        return None

    async def _watch_for_hangs(self) -> None:
        since = None
        while True:
            await asyncio.sleep(max(self._hang_timeout / 4, FIRST_RETRY))
            now, job = time.monotonic(), self._awaited
            if job is None or not self._seems_hung():
                since = None
                self._note(hung=False)
            elif since is None:
                since = now
            elif now - since >= self._hang_timeout and not self._report.hung:
                await self._ask_a_fresh_process(job)
                since = now if self._report.hung else None

    def _seems_hung(self) -> bool:
        """The library does not open, or a call is stuck and nothing answers. Slow calls end."""
        statuses = [sample.status for sample in self.samples(time.monotonic())]
        is_starting = SampleStatus.STARTING in statuses or len(statuses) < self.roster.count
        is_stuck = SampleStatus.STALLED in statuses and not (
            is_starting or SampleStatus.ANSWERING in statuses
        )
        return not self._paused and (self._running is None or is_stuck)

    async def _ask_a_fresh_process(self, job: protocol.Job) -> None:
        """That tells a driver that hangs from a sampler that does."""
        patience = max(self._hang_timeout, FIRST_READING_PATIENCE)
        with contextlib.suppress(OSError):
            async with self._child(replace(job, probe=protocol.EVERY_DEVICE)) as child:
                if await self._hear_out(child, patience) is None:
                    log.error(
                        "The %s driver answers neither the sampler nor a new one", self.vendor
                    )
                    self._note(hung=True)  # Before this process is waited for: it may never end.
                elif self._seems_hung():
                    self.reopen()
