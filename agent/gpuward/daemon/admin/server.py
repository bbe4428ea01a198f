"""The agent's end of the admin socket."""

import asyncio
import contextlib
import fcntl
import logging
import os
import socket
from collections.abc import Awaitable, Callable
from pathlib import Path

import msgspec

from gpuward.daemon.admin import protocol
from gpuward.daemon.admin.protocol import AnyCommand, Reply
from gpuward.util.errors import InputError, UserError

log = logging.getLogger(__name__)

COMMANDS = msgspec.json.Decoder(AnyCommand)


def claim_state_dir(folder: Path) -> socket.socket | None:
    """Lock the state folder for this process's life, and listen in it. None if it is unwritable."""
    listener = socket.socket(socket.AF_UNIX)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Never closed: it holds the lock, and asyncio looks the socket up through it later.
        fd = os.open(folder, os.O_RDONLY)
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        (folder / protocol.SOCKET_NAME).unlink(missing_ok=True)
        listener.bind(protocol.address_through(fd))
        (folder / protocol.SOCKET_NAME).chmod(0o600)
    except OSError as error:
        listener.close()
        if isinstance(error, BlockingIOError):
            raise UserError(f"another agent is using {folder}: stop it, or set state_dir") from None
        log.error(
            "No admin socket in %s (%s): clear, inject and pause will not work",
            folder,
            error.strerror,
        )
        return None
    return listener


class AdminServer:
    """Takes one command on each connection, and answers it with what `obey` returns."""

    def __init__(
        self, listener: socket.socket, obey: Callable[[AnyCommand], Awaitable[Reply]]
    ) -> None:
        self._listener, self._obey = listener, obey

    async def run(self) -> None:
        with contextlib.closing(await asyncio.start_unix_server(self._serve, sock=self._listener)):
            await asyncio.Event().wait()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.CancelledError):
            reply = await reply_or_error(self._read_and_obey(reader))
            writer.write(msgspec.json.encode(reply))
            await writer.drain()

    async def _read_and_obey(self, reader: asyncio.StreamReader) -> Reply:
        async with asyncio.timeout(protocol.TIMEOUT):
            command = COMMANDS.decode(await reader.readline())
        return await self._obey(command)


async def reply_or_error(work: Awaitable[Reply]) -> Reply:
    try:
        return await work
    except UserError as error:
        return Reply(error=str(error), exit_status=error.exit_status)
    except ValueError as error:
        return Reply(error=str(error), exit_status=InputError.exit_status)
