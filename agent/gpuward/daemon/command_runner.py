"""Runs `validation.commands`: with no shell, one at a time, and never past their timeout."""

import asyncio
import contextlib
import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import PurePath
from typing import IO

from gpuward.model.devices import Device
from gpuward.model.secrets import HIDDEN, program_of
from gpuward.util.logs import printable
from gpuward.util.tasks import in_background

READ_BYTES, SHOWN_CHARACTERS = 2**16, 300
# A process that is killed in the middle of a kernel can leave its GPU stuck.
SECONDS_TO_END = 20.0
SHORTEST_HIDDEN_ARGUMENT = 8  # Shorter ones, such as `diag`, are also ordinary words.
_PLAIN_WORD = re.compile(r"[a-z/._-]+")  # Such as a program or a flag.
_SECRET_VALUE = re.compile(
    r"(?:token|secret|passw(?:or)?d|key|auth\w*)[=:\s]+(?:(?:bearer|basic)\s+)?['\"]?([^\s'\"]{3,})"
    r"|://([^\s/@]+)@|(?<!\S)--?[\w-]+=['\"]?([^\s'\"]{8,})",
    re.IGNORECASE,
)


class CommandRunner:
    """Runs the list of commands once on given devices, and ends one gently if it must."""

    def __init__(self, commands: Sequence[Sequence[str]], timeout: float) -> None:
        self._commands, self._timeout = commands, timeout
        self._ending: asyncio.Future[None] | None = None

    def reconfigure(self, commands: Sequence[Sequence[str]], timeout: float) -> None:
        """A run that is under way goes on with the commands that it began with."""
        self._commands, self._timeout = commands, timeout

    async def run(self, devices: list[Device]) -> str | None:
        """Why the first one that fails did, or None. Cancelling it asks the command to end."""
        values = {
            "{gpus}": ",".join(str(device.index) for device in devices),
            "{uuids}": ",".join(device.uuid for device in devices),
            "{vendor}": devices[0].vendor.value,
        }
        for command in self._commands:
            words = list(command)
            for placeholder, value in values.items():
                words = [word.replace(placeholder, value) for word in words]
            # A placeholder that stands alone is no secret, and the output may well name the cards.
            arguments = [word for word in words[1:] if word not in values.values()]
            if failure := await self._run(words, _secrets_in(arguments)):
                return f"`{printable(PurePath(program_of(words)).name)}` {failure}"
        return None

    async def ended(self) -> None:
        """Returns once no command that was asked to end is left."""
        if self._ending:
            await asyncio.shield(self._ending)

    async def _run(self, words: list[str], secrets: list[str]) -> str | None:
        with tempfile.TemporaryFile() as output:
            starting = in_background(_start, words, output)
            try:
                async with asyncio.timeout(self._timeout):
                    status = await asyncio.to_thread(lambda: starting.result().wait())
            except asyncio.CancelledError:
                self._ending = asyncio.wrap_future(in_background(_end, starting))
                raise
            except TimeoutError:
                self._ending = asyncio.wrap_future(in_background(_end, starting))
                return f"did not end in {self._timeout:g} s"
            except OSError as error:
                return f"cannot start: {error.strerror}"
            output.seek(max(output.seek(0, os.SEEK_END) - READ_BYTES, 0))
            text = output.read().decode(errors="replace")
        for secret in secrets:  # A usage message may repeat them.
            text = text.replace(secret, HIDDEN)
        tail = printable(" ".join(text.split())[-SHOWN_CHARACTERS:])
        return f"ended with status {status}: {tail}".removesuffix(": ") if status else None


def _secrets_in(arguments: Sequence[str]) -> list[str]:
    """Longest first, so that none is left half hidden."""
    found = {word for word in arguments if len(word) >= SHORTEST_HIDDEN_ARGUMENT}
    inner_words = re.findall(r"[^\s'\";]+", " ".join(arguments))  # As in a script for `sh -c`.
    found.update(
        word
        for word in inner_words
        if len(word) >= SHORTEST_HIDDEN_ARGUMENT and not _PLAIN_WORD.fullmatch(word)
    )
    for values in _SECRET_VALUE.findall(" ".join(arguments)):
        found.update(filter(None, values))
    return sorted(found, key=len, reverse=True)


def _start(words: list[str], output: IO[bytes]) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        words, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
    )


def _signal(process: "subprocess.Popen[bytes]", number: int) -> bool:
    """Send a POSIX signal to a command and all that it has started. False if none is left."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, number)
        return True
    return False


def _end(starting: "Future[subprocess.Popen[bytes]]") -> None:
    """SIGTERM, and later SIGKILL. A command that is stuck in the driver blocks this for ever."""
    if starting.exception():
        return
    process = starting.result()
    _signal(process, signal.SIGTERM)
    deadline = time.monotonic() + SECONDS_TO_END
    while _signal(process, 0):
        if time.monotonic() >= deadline:
            _signal(process, signal.SIGKILL)
            break
        time.sleep(0.05)
    process.wait()
