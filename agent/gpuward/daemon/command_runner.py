"""Runs `validation.commands`: with no shell, one at a time, and never past their timeout."""

import asyncio
import tempfile
from collections.abc import Sequence
from concurrent.futures import Future

from gpuward.daemon.command_text import filled_in, secret_arguments, shown_name, shown_output
from gpuward.model.devices import Device
from gpuward.util import processes
from gpuward.util.tasks import in_background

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
            words = filled_in(command, values)
            if failure := await self._run(words, secret_arguments(words, values)):
                return f"`{shown_name(words)}` {failure}"
        return None

    async def ended(self) -> None:
        """Returns once no command that was asked to end is left."""
        if self._ending:
            await asyncio.shield(self._ending)

    async def _run(self, words: list[str], secrets: list[str]) -> str | None:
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
            tail = shown_output(output, secrets)
        return f"ended with status {status}: {tail}".removesuffix(": ") if status else None

    def _end(self, starting: "Future[processes.Process]") -> None:
        self._ending = asyncio.wrap_future(in_background(processes.end, starting, SECONDS_TO_END))
