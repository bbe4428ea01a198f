"""One run of a rule's command, bounded in time and in output.

It is not a `util.command.Command`, which shows the end of all output. A rule's evidence is the
first line of its standard output, and whatever it has started is ended after every run.
"""

import asyncio
import os
import selectors
import subprocess
from collections.abc import Sequence

from gpuward.util import command_text, processes
from gpuward.util.tasks import in_background

WELL, NOT_WELL = 0, 1  # Exit statuses, as node-problem-detector's plugins have them.
MOST_BYTES, KEPT_BYTES = 1 << 20, 1 << 13
SECONDS_TO_END = 2.0
# What it has started may hold its pipes open, so their end does not show that it has exited.
POLL_SECONDS = 0.2


class UnknownError(Exception):
    """The command could not tell. The message says why."""


class Command:
    """Runs one rule's command, but never while a process of its last run is left."""

    def __init__(self) -> None:
        self._is_running = False
        self._ending: asyncio.Future[None] | None = None

    @property
    def has_processes(self) -> bool:
        return self._is_running or not (self._ending is None or self._ending.done())

    async def ended(self) -> None:
        """Wait for the last run's processes, but only for as long as killing them should take."""
        if self._ending and not self._ending.done():
            await asyncio.wait([self._ending], timeout=SECONDS_TO_END + 1)

    async def run(self, words: Sequence[str], seconds: float) -> str | None:
        """The evidence if it finds something wrong, or else None. Raises UnknownError."""
        name = f"`{command_text.shown_name(words)}`"
        try:
            status, output = await self._run(words, seconds)
        except UnknownError as error:
            raise UnknownError(f"{name} {error}") from None
        if status == WELL:
            return None
        line = command_text.shown_first_line(output, words[1:])
        failure = f"{name} {command_text.how_it_ended(status, line)}"
        if status == NOT_WELL:
            return line or failure
        raise UnknownError(failure)

    async def _run(self, words: Sequence[str], seconds: float) -> tuple[int, bytes]:
        await self.ended()
        if self.has_processes:
            raise UnknownError("cannot be killed, as on a hung mount, and is not run until it ends")
        starting = in_background(processes.start, words, subprocess.PIPE)
        self._is_running = True
        try:
            async with asyncio.timeout(seconds):
                return await asyncio.to_thread(lambda: _collect(starting.result()))
        except TimeoutError:
            raise UnknownError(f"did not end in {seconds:g} s") from None
        except (OSError, ValueError) as error:
            raise UnknownError(command_text.why_not_started(error)) from None
        finally:
            ending = in_background(processes.end, starting, SECONDS_TO_END)
            self._ending = asyncio.wrap_future(ending)
            self._is_running = False


def _collect(process: processes.Process) -> tuple[int, bytes]:
    """Its exit status, and the start of its standard output followed by that of its errors."""
    assert process.stdout
    assert process.stderr
    kept = {process.stdout.fileno(): b"", process.stderr.fileno(): b""}
    total = 0
    with process.stdout, process.stderr, selectors.PollSelector() as pipes:
        for pipe in kept:
            pipes.register(pipe, selectors.EVENT_READ)
        while pipes.get_map():
            has_exited = process.poll() is not None
            ready = pipes.select(0 if has_exited else POLL_SECONDS)
            if has_exited and not ready:
                break
            for key, _ in ready:
                chunk = os.read(key.fd, KEPT_BYTES)
                if not chunk:
                    pipes.unregister(key.fd)
                kept[key.fd] = (kept[key.fd] + chunk)[:KEPT_BYTES]
                total += len(chunk)
            if total > MOST_BYTES:
                raise UnknownError(f"printed more than {MOST_BYTES >> 20} MiB")
    return process.wait(), b"\n".join(kept.values())
