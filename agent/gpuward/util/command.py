"""Runs a command with no shell, bounded in time and in output, and says how it ended."""

import asyncio
import contextlib
import fcntl
import os
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import Future
from typing import IO, NamedTuple

from gpuward.util import command_text, processes
from gpuward.util.tasks import in_background

MOST_BYTES, KEPT_BYTES = 2**20, 2**16
POLL_SECONDS = 0.02


class Ended(NamedTuple):
    """How a command ended."""

    status: int | None  # None if it could not start, or ran out of time.
    output: str  # Its end, on one line, without what may be secret.
    failure: str  # For people. Empty if its status is 0.
    timed_out: bool = False


class Command:
    """One run of a command. If it times out or its caller is cancelled, it goes on until `end`."""

    def __init__(self, words: Sequence[str], name: str = "", secrets: Sequence[str] = ()) -> None:
        """`secrets` are the arguments that its output must not repeat."""
        self._words, self._secrets = words, secrets
        self._name = f"`{name or command_text.shown_name(words)}`"
        self._starting: Future[processes.Process] | None = None

    async def run(self, seconds: float) -> Ended:
        try:
            # Not a pipe: a command that ends the agent would die of SIGPIPE at its next line.
            with tempfile.TemporaryFile() as output:
                fcntl.fcntl(output, fcntl.F_SETFL, os.O_APPEND)  # So that it can be emptied.
                self._starting = starting = in_background(processes.start, self._words, output)
                async with asyncio.timeout(seconds):
                    status, printed = await asyncio.to_thread(_wait, starting, output)
        except (OSError, ValueError) as error:
            if isinstance(error, TimeoutError) and self._starting:
                return Ended(None, "", f"{self._name} did not end in {seconds:g} s", timed_out=True)
            return Ended(None, "", f"{self._name} {command_text.why_not_started(error)}")
        tail = command_text.shown_end(printed, self._secrets)
        failure = f"{self._name} {command_text.how_it_ended(status, tail)}" if status else ""
        return Ended(status, tail, failure)

    def end(self, grace: float) -> "asyncio.Future[None]":
        """Start to end it and all that it has started. See `processes.end`."""
        assert self._starting
        return asyncio.wrap_future(in_background(processes.end, self._starting, grace))


def _wait(starting: "Future[processes.Process]", output: IO[bytes]) -> tuple[int, bytes]:
    """Its exit status, and the end of its output. The file is emptied whenever it grows large."""
    process, earlier = starting.result(), b""
    while (status := process.poll()) is None:
        with contextlib.suppress(OSError, ValueError):  # The caller has gone, and closed it.
            if os.fstat(output.fileno()).st_size > MOST_BYTES:
                earlier = _end_of(output)
                os.ftruncate(output.fileno(), 0)
        time.sleep(POLL_SECONDS)
    return status, (earlier + _end_of(output))[-KEPT_BYTES:]


def _end_of(output: IO[bytes]) -> bytes:
    start = max(os.fstat(output.fileno()).st_size - KEPT_BYTES, 0)
    return os.pread(output.fileno(), KEPT_BYTES, start)
