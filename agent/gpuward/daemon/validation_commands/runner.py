"""Runs `validation.commands`: with no shell, one at a time, and never past their timeout."""

import asyncio
from collections.abc import Sequence

from gpuward.model.devices import Device
from gpuward.util.command import Command
from gpuward.util.command_text import filled_in, secret_arguments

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
            if failure := await self._run(Command(words, secrets=secret_arguments(words, values))):
                return failure
        return None

    async def ended(self) -> None:
        """Returns once no command that was asked to end is left."""
        if self._ending:
            await asyncio.shield(self._ending)

    async def _run(self, command: Command) -> str:
        try:
            ended = await command.run(self._timeout)
        except asyncio.CancelledError:
            self._ending = command.end(SECONDS_TO_END)
            raise
        if ended.timed_out:
            self._ending = command.end(SECONDS_TO_END)
        return ended.failure
