"""Follows the kernel log on a thread of its own, and hands its signals to the loop."""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from functools import partial
from pathlib import Path

from gpuward.model.metrics import KERNEL_LOG_OVERRUNS, KERNEL_LOG_UP, Measurement
from gpuward.model.signals import LogPosition, Signal
from gpuward.sources.kernel_log import readers
from gpuward.util.logs import Complaint
from gpuward.util.tasks import off_loop

log = logging.getLogger(__name__)

REOPEN_PAUSE = 1.0


class KernelLog:
    def __init__(
        self,
        path: Path,
        start: LogPosition | None,
        deliver: Callable[[list[Signal], list[str], LogPosition], None],
    ) -> None:
        self._path, self._position, self._deliver = path, start or LogPosition(), deliver
        self._overruns = 0
        self._complaint = Complaint(log)
        self.has_looked = False

    @property
    def problem(self) -> str | None:
        return self._complaint.text

    def measurements(self) -> list[Measurement]:
        return [
            (KERNEL_LOG_UP, {}, self.has_looked and self._complaint.text is None),
            (KERNEL_LOG_OVERRUNS, {}, self._overruns),
        ]

    async def run(self) -> None:
        await off_loop(partial(self._follow, asyncio.get_running_loop()))

    def _follow(self, loop: asyncio.AbstractEventLoop) -> None:
        while not loop.is_closed():
            try:
                for batch in readers.read(self._path, self._position):
                    # Waiting for the loop keeps a storm in the kernel's buffer, and out of ours.
                    asyncio.run_coroutine_threadsafe(self._accept(batch), loop).result()
            except CancelledError:
                return
            except OSError as error:
                if isinstance(error, FileNotFoundError):  # All of a file that appears is news.
                    self._position = LogPosition(inode=-1, caught_up=True)
                self._complaint.make(self._explain(error))
                self.has_looked = True
                time.sleep(REOPEN_PAUSE)

    async def _accept(self, batch: readers.Batch) -> None:
        self._complaint.withdraw(f"Following {self._path}")
        self.has_looked = True
        self._position = batch.position
        self._overruns += batch.overruns
        self._deliver(batch.signals, batch.lines, batch.position)

    def _explain(self, error: OSError) -> str:
        fix = (
            "run as root or with CAP_SYSLOG"
            if isinstance(error, PermissionError)
            else "check host.kernel_log"
        )
        return (
            f"Cannot read the kernel log {self._path} ({error.strerror or error}), "
            f"so only the drivers' own events are seen: {fix}"
        )
