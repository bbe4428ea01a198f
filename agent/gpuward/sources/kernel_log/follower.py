"""Follows the kernel log on a thread of its own, and hands its signals to the loop."""

import asyncio
import logging
import time
from concurrent.futures import CancelledError
from pathlib import Path

from gpuward.config import Settings
from gpuward.health.observations import LogBatch, Report
from gpuward.model.metrics import KERNEL_LOG_OVERRUNS, KERNEL_LOG_UP, Measurement
from gpuward.model.problems import Problem, ProblemCode, unknown_rule
from gpuward.model.signals import LogPosition
from gpuward.sources.kernel_log import readers
from gpuward.sources.kernel_log.log_rules import LogRules
from gpuward.sources.source import Source, SourceContext
from gpuward.util import memory
from gpuward.util.service import ProblemLog

log = logging.getLogger(__name__)

REOPEN_PAUSE = 1.0
UNMAP_DELAY = 2.0  # Lines come in bursts, and each use of RE2 after an unmapping costs page faults.


def create(context: SourceContext) -> Source:
    path = context.settings.host.kernel_log
    source = KernelLog(path, context.log_position, context.report) if path else NoKernelLog()
    source.reconfigure(context.settings)
    return source


class NoKernelLog(Source):
    """It stands in while `host.kernel_log` is none, to say that no log rule can see anything."""

    def __init__(self) -> None:
        self._problems = ProblemLog(log)

    def reconfigure(self, settings: Settings) -> None:
        cause = "host.kernel_log is none"
        blind = (rule.reason for rule in settings.health.rules or () if rule.log)
        self._problems.report(*(unknown_rule(reason, cause) for reason in blind))

    def problems(self) -> tuple[Problem, ...]:
        return self._problems.current

    async def run(self) -> None:
        """There is nothing to read."""


class KernelLog(Source):
    """The source that follows /dev/kmsg or a log file, and reopens it after any error."""

    def __init__(self, path: Path, start: LogPosition | None, report: Report) -> None:
        self._path = path
        self._position = start or LogPosition()
        self._report = report
        self._overruns = 0  # Records that the kernel overwrote before we read them.
        self._problems = ProblemLog(log)
        self._has_looked = False
        self._rules = LogRules()
        self._unmap_at = 0.0

    def reconfigure(self, settings: Settings) -> None:
        self._rules.use(settings.health.rules or ())

    @property
    def is_ready(self) -> bool:
        return self._has_looked

    def problems(self) -> tuple[Problem, ...]:
        return self._problems.current

    def measurements(self) -> list[Measurement]:
        return [
            (KERNEL_LOG_UP, {}, self._has_looked and not self.problems()),
            (KERNEL_LOG_OVERRUNS, {}, self._overruns),
        ]

    async def run(self) -> None:
        await asyncio.to_thread(self._follow, asyncio.get_running_loop())

    def _follow(self, loop: asyncio.AbstractEventLoop) -> None:
        while not loop.is_closed():
            try:
                for batch in readers.read(self._path, self._position, self._rules):
                    # Waiting for the loop leaves a flood of lines in the kernel's memory, not ours.
                    asyncio.run_coroutine_threadsafe(self._accept(batch), loop).result()
            except CancelledError:
                return
            except OSError as error:
                if isinstance(error, FileNotFoundError):  # If it appears, all its lines are new.
                    self._position = LogPosition(inode=-1, caught_up=True)
                self._problems.report(self._explain(error))
                self._has_looked = True
                time.sleep(REOPEN_PAUSE)

    async def _accept(self, batch: readers.Batch) -> None:
        self._problems.resolve(f"Following {self._path}")
        self._has_looked = True
        self._position = batch.position
        self._overruns += batch.overruns
        self._report(LogBatch(batch.signals, batch.lines, batch.position))
        loop = asyncio.get_running_loop()
        if self._rules and loop.time() >= self._unmap_at:
            self._unmap_at = loop.time() + UNMAP_DELAY
            loop.call_at(self._unmap_at, memory.unmap_seldom_used)

    def _explain(self, error: OSError) -> Problem:
        fix = (
            "run as root or with CAP_SYSLOG"
            if isinstance(error, PermissionError)
            else "check host.kernel_log"
        )
        cause = f"Cannot read the kernel log {self._path} ({error.strerror or error})"
        text = f"{cause}, so only the drivers' own events are seen: {fix}"
        return Problem("kernel-log", ProblemCode.KERNEL_LOG_UNREADABLE, text, cause=cause)
