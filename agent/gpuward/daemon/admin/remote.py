"""Turns the requests that come through the API server into the admin socket's commands."""

import logging
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

import msgspec

from gpuward.daemon.admin import protocol
from gpuward.daemon.admin.protocol import AnyCommand, Reply
from gpuward.daemon.admin.server import COMMANDS, reply_or_error
from gpuward.util.errors import InputError

if TYPE_CHECKING:
    from gpuward.cluster.requests.objects import Request

log = logging.getLogger(__name__)


class RemoteCommands:
    """The `Handler` of the cluster's `Responder`."""

    def __init__(self, obey: Callable[[AnyCommand], Awaitable[Reply]]) -> None:
        self._obey = obey

    def only_reads(self, request: "Request") -> bool:
        try:
            return COMMANDS.decode(request.command).only_reads
        except (ValueError, RecursionError):
            return True  # All that it gets is an error.

    async def reply_to(self, request: "Request") -> bytes:
        try:
            return msgspec.json.encode(await reply_or_error(self._carry_out(request)))
        except Exception as error:  # What a caller sends must never end the agent.
            log.exception("A request has failed")
            return self.refusal(f"the agent has failed at this, which is a bug: {error!r}")

    def refusal(self, cause: str) -> bytes:
        return msgspec.json.encode(Reply(error=cause, exit_status=1))

    async def _carry_out(self, request: "Request") -> Reply:
        try:
            command = COMMANDS.decode(request.command)
        except RecursionError:
            raise InputError("the command is nested too deeply") from None
        if isinstance(command, protocol.Signed):
            raise InputError("a request is signed by its own annotations")
        if command.only_reads:
            log.debug("%r asks for %r", request.by, command)
            return await self._obey(command)
        return await self._obey(protocol.Signed(command, request.by, request.why))
