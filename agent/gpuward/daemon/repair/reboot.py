"""Asks for a reboot, by the site's command or by a file for kured. The agent has no other way."""

import asyncio
import logging
from pathlib import Path

from gpuward.config.repair import RepairSettings
from gpuward.daemon.repair import commands
from gpuward.health.repair.acts import Result
from gpuward.util.command import Command

log = logging.getLogger(__name__)

FILE_TIMEOUT = 10.0
# The system's own updates ask kured through the same file, and their request must stay.
OUR_REQUEST = b"gpuward asks for a reboot, to repair this node.\n"
# A shell gives this plus the signal's number for a program that was killed.
KILLED_STATUSES = (128 + 9, 128 + 15)


async def run_command(settings: RepairSettings) -> tuple[Result, str]:
    """If this is cancelled the command goes on: the shutdown may be what is stopping the agent."""
    words = settings.reboot_command
    if not words:
        return Result.NOT_DONE, "repair.reboot_command is no longer set"
    log.warning("Repair: running repair.reboot_command")
    command = Command(words, secrets=words[1:])
    ended = await commands.run(command, settings.reboot_timeout, outlives_the_agent=True)
    if ended.status == 0:
        return Result.DONE, ""
    was_killed = ended.status is not None and (ended.status < 0 or ended.status in KILLED_STATUSES)
    return Result.UNKNOWN if was_killed or ended.timed_out else Result.FAILED, ended.failure


async def set_file(file: str, *, exists: bool) -> tuple[Result, str]:
    path, verb = Path(file), "create" if exists else "remove"
    log.info("Repair: %s %s", "creating" if exists else "removing", file)
    try:
        async with asyncio.timeout(FILE_TIMEOUT):
            await asyncio.to_thread(_create if exists else _remove, path)
    except TimeoutError:
        return Result.UNKNOWN, f"cannot {verb} {file}: its disk does not answer"
    except OSError as error:
        return Result.FAILED, f"cannot {verb} {file}: {error.strerror}"
    return Result.DONE, ""


def _create(path: Path) -> None:
    try:
        file = path.open("xb", buffering=0)
    except FileExistsError:
        return
    try:
        with file:
            file.write(OUR_REQUEST)
    except OSError:
        path.unlink()  # Left empty, it would bring a reboot that nobody takes back.
        raise


def _remove(path: Path) -> None:
    if path.exists() and path.read_bytes() == OUR_REQUEST:
        path.unlink(missing_ok=True)
