"""Runs a command that resets or reboots, and sees that it does not outlast its time."""

import asyncio

from gpuward.util.command import Command, Ended

SECONDS_TO_END = 2.0


async def run(command: Command, seconds: float, *, outlives_the_agent: bool = False) -> Ended:
    """Cancelling this ends the command too, unless it `outlives_the_agent`."""
    try:
        ended = await command.run(seconds)
    except asyncio.CancelledError:
        if not outlives_the_agent:
            await _end(command)
        raise
    if ended.timed_out:
        await _end(command)
    return ended


async def _end(command: Command) -> None:
    """One that is stuck in the driver is not waited for."""
    await asyncio.wait([command.end(SECONDS_TO_END)], timeout=SECONDS_TO_END + 1)
