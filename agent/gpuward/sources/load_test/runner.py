"""Runs one device's load test in a child process, and collects what that finds."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable

from gpuward.config import Settings
from gpuward.model.load_test import Measured, Part, Target
from gpuward.model.vendors import Vendor
from gpuward.sources.child import Child
from gpuward.sources.libraries import NotFoundError
from gpuward.sources.load_test import memory_limit, protocol, runtimes

log = logging.getLogger(__name__)

CHILD = "gpuward.sources.load_test"
OVERRUN = 10  # A test that makes progress may outlast its duration by this many hang timeouts.
MOST_PARTS = 128
REAP_SECONDS = 1.0

LoadTestChild = Child[protocol.ChildMessage, None]
# By UUID. One that is stuck in the driver survives SIGKILL, and stays here until it has ended.
_children: dict[str, LoadTestChild] = {}
_running: set[str] = set()


def obstacle(vendor: Vendor, settings: Settings) -> str:
    """Why none of a vendor's devices can be tested here, or "". It reads folders, on any thread."""
    try:
        runtimes.find(vendor, settings)
    except NotFoundError as error:
        return str(error)
    return memory_limit.obstacle()


def deadline(seconds: float, settings: Settings) -> float:
    """After how long `measure` gives up on a test that is to last `seconds`."""
    return seconds + OVERRUN * settings.load_test.hang_timeout


def live_pids() -> set[int]:
    """The children that have not ended, including any that could not be killed."""
    return {child.pid for child in _children.values() if not child.has_ended()}


async def measure(
    target: Target,
    seconds: float,
    settings: Settings,
    on_start: Callable[[int], None] | None = None,
    on_progress: Callable[[Measured], None] | None = None,
) -> Measured:
    """Test one device for about `seconds`. It never raises, and cancelling it ends the child.

    `on_start` gets the pid of the child, which also opens each of the target's peers. It is called
    again if another copy of the library has to be tried. `on_progress` gets what has been found
    so far, which a cancelled call would lose.
    """
    if target.uuid in _running:
        return Measured(target=target, error="a load test of it is already running")
    if (earlier := _children.get(target.uuid)) and not earlier.has_ended():
        error = f"its last load test, process {earlier.pid}, is still stuck in the driver"
        return Measured(target=target, error=error)
    run = _Run(target, seconds, settings, on_start, on_progress)
    _running.add(target.uuid)
    try:
        error = await run.try_runtimes()
    except NotFoundError as failure:
        error = str(failure)
    except OSError as failure:
        error = f"the test could not start: {failure}"
    except Exception as failure:
        log.exception("The load test of %s broke down", target.uuid)
        error = f"the test broke down: {failure!r}"
    finally:
        _running.discard(target.uuid)
    return run.measured(error)


class _Run:
    """One call of `measure`."""

    def __init__(
        self,
        target: Target,
        seconds: float,
        settings: Settings,
        on_start: Callable[[int], None] | None,
        on_progress: Callable[[Measured], None] | None,
    ) -> None:
        self._target, self._seconds, self._settings = target, seconds, settings
        self._on_start, self._on_progress = on_start, on_progress
        self._began = time.monotonic()
        self._opened = protocol.Opened(memory_bytes=0, sms=0)
        self._parts: dict[tuple[str, str], Part] = {}
        self._stage = "while opening the device"

    def measured(self, error: str) -> Measured:
        return Measured(
            target=self._target,
            parts=tuple(self._parts.values()),
            error=error,
            seconds=time.monotonic() - self._began,
            memory_bytes=self._opened.memory_bytes,
            sms=self._opened.sms,
            shares_host_memory=self._opened.shares_host_memory,
        )

    async def try_runtimes(self) -> str:
        """Why the test did not run to its end, or "". A host can have libraries of old drivers."""
        limit = deadline(self._seconds, self._settings)
        errors = []
        try:
            async with asyncio.timeout(limit):
                found = await asyncio.to_thread(runtimes.find, self._target.vendor, self._settings)
                for runtime in found:
                    ended = await self._supervise(runtime)
                    if not ended.is_wrong_library:
                        return ended.error
                    errors.append(ended.error)
        except TimeoutError:
            return f"it passed its deadline of {limit:g} s {self._stage}"
        return errors[0]

    def _prepare(self, runtime: runtimes.Runtime) -> tuple[protocol.Job, dict[str, str]]:
        target, settings, cpus = self._target, self._settings, ""
        with contextlib.suppress(OSError):
            near = settings.host.sysfs / "bus/pci/devices" / target.pci / "local_cpulist"
            cpus = near.read_text().strip()
        job = protocol.Job(target, self._seconds, str(runtime.path), cpus)
        return job, runtimes.environment(runtime, target, settings.state_dir)

    async def _supervise(self, runtime: runtimes.Runtime) -> protocol.Ended:
        job, environment = await asyncio.to_thread(self._prepare, runtime)
        child = await LoadTestChild.spawn(
            CHILD, job, receives=protocol.ChildMessage, environment=environment
        )
        _children[self._target.uuid] = child
        try:
            if self._on_start:
                self._on_start(child.pid)
            ended = await self._listen(child)
        finally:
            await child.stop()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(child.wait(0.01), REAP_SECONDS)
        how = child.failure or "exit status 0"
        return ended or protocol.Ended(f"its process ended {self._stage}: {how}")

    async def _listen(self, child: LoadTestChild) -> protocol.Ended | None:
        """The child's last word, or None if it died without one."""
        patience = self._settings.load_test.hang_timeout
        try:
            async with asyncio.timeout(patience) as silence:
                async for message in child.messages():
                    silence.reschedule(asyncio.get_running_loop().time() + patience)
                    if isinstance(message, protocol.Ended):
                        return message
                    if isinstance(message, protocol.Opened):
                        self._opened = message
                        continue
                    self._parts[message.part.name, message.part.peer] = message.part
                    self._stage = f"in the part {message.part.name}"
                    if self._on_progress:
                        self._on_progress(self.measured(protocol.UNFINISHED))
                    if len(self._parts) >= MOST_PARTS:
                        return protocol.Ended("its process reported more parts than there are")
        except TimeoutError:
            return protocol.Ended(f"it hung for {patience:g} s {self._stage}")
        return None
