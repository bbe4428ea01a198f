"""Runs `validation.commands`: with no shell, one at a time, and never past their timeout."""

import asyncio
import os
import tempfile
from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import PurePath

from gpuward.model.devices import Device
from gpuward.model.secrets import program_of, without_arguments
from gpuward.util import processes
from gpuward.util.logs import printable
from gpuward.util.tasks import in_background

READ_BYTES, SHOWN_CHARACTERS = 2**16, 300
# A process that is killed in the middle of a kernel can leave its GPU stuck.
SECONDS_TO_END = 20.0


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
            if failure := await self._run(words, arguments):
                return f"`{printable(PurePath(program_of(words)).name)}` {failure}"
        return None

    async def ended(self) -> None:
        """Returns once no command that was asked to end is left."""
        if self._ending:
            await asyncio.shield(self._ending)

    async def _run(self, words: list[str], arguments: list[str]) -> str | None:
        with tempfile.TemporaryFile() as output:
            starting = in_background(processes.start, words, output)
            try:
                async with asyncio.timeout(self._timeout):
                    status = await asyncio.to_thread(lambda: starting.result().wait())
            except asyncio.CancelledError:
                self._end(starting)
                raise
            except TimeoutError:
                self._end(starting)
                return f"did not end in {self._timeout:g} s"
            except OSError as error:
                return f"cannot start: {error.strerror}"
            output.seek(max(output.seek(0, os.SEEK_END) - READ_BYTES, 0))
            text = without_arguments(output.read().decode(errors="replace"), arguments)
        tail = printable(" ".join(text.split())[-SHOWN_CHARACTERS:])
        return f"ended with status {status}: {tail}".removesuffix(": ") if status else None

    def _end(self, starting: "Future[processes.Process]") -> None:
        self._ending = asyncio.wrap_future(in_background(processes.end, starting, SECONDS_TO_END))
