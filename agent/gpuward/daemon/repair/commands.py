"""Runs a command that resets or reboots: with no shell, and bounded in time and in output."""

import asyncio
import contextlib
import fcntl
import os
import signal
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import Future
from typing import IO, NamedTuple

from gpuward.daemon.command_text import shown_name, shown_output
from gpuward.util import processes
from gpuward.util.tasks import in_background

MOST_BYTES = 2**20
POLL_SECONDS = 0.02
SECONDS_TO_END = 2.0


class Ended(NamedTuple):
    """How a command ended."""

    status: int | None  # None if it could not start, or ran out of time.
    output: str  # Its end, on one line, without what may be secret.
    failure: str  # For people. Empty if its status is 0.
    timed_out: bool = False


class Command:
    """One run of a command. If the caller is cancelled it goes on, until `end`."""

    def __init__(self, words: Sequence[str], name: str = "", secrets: Sequence[str] = ()) -> None:
        """`secrets` are the arguments that its output must not repeat."""
        self._words, self._secrets = words, secrets
        self._name = f"`{name or shown_name(words)}`"
        self._starting: Future[processes.Process] | None = None

    async def run(self, seconds: float) -> Ended:
        try:
            # Not a pipe: a command that ends the agent would die of SIGPIPE at its next line.
            with tempfile.TemporaryFile() as output:
                fcntl.fcntl(output, fcntl.F_SETFL, os.O_APPEND)  # So that it can be emptied.
                self._starting = starting = in_background(processes.start, self._words, output)
                async with asyncio.timeout(seconds):
                    status = await asyncio.to_thread(_wait, starting, output)
                return self._ended(status, output)
        except TimeoutError:
            await self.end()
            return Ended(None, "", f"{self._name} did not end in {seconds:g} s", timed_out=True)
        except (OSError, ValueError) as error:  # The second is for a NUL in an argument.
            cause = getattr(error, "strerror", None) or error
            return Ended(None, "", f"{self._name} cannot start: {cause}")

    async def end(self) -> None:
        """Ends it and what it has started. One that is stuck in the driver is not waited for."""
        if self._starting:
            ending = asyncio.wrap_future(
                in_background(processes.end, self._starting, SECONDS_TO_END)
            )
            await asyncio.wait([ending], timeout=SECONDS_TO_END + 1)

    def _ended(self, status: int, output: IO[bytes]) -> Ended:
        tail = shown_output(output, self._secrets)
        how = f"ended with status {status}"
        if status < 0:
            how = f"was ended by a signal ({signal.strsignal(-status)})"
        return Ended(
            status, tail, f"{self._name} {how}: {tail}".removesuffix(": ") if status else ""
        )


def _wait(starting: "Future[processes.Process]", output: IO[bytes]) -> int:
    process = starting.result()
    while (status := process.poll()) is None:
        with contextlib.suppress(OSError, ValueError):  # The caller has gone, and closed it.
            if os.fstat(output.fileno()).st_size > MOST_BYTES:
                os.ftruncate(output.fileno(), 0)
        time.sleep(POLL_SECONDS)
    return status
