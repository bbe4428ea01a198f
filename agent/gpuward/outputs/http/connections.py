"""Limits on HTTP clients, so that none of them can starve a scrape or grow the agent's memory.

uvicorn's own `limit_concurrency` evicts nobody, so idle clients could lock out Prometheus and the
liveness probe. This module builds on uvicorn's internals, so pyproject.toml caps its version.
"""

import asyncio
import contextlib
import socket
import ssl
import time

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

MOST_CONNECTIONS = 64
LARGEST_REQUEST = 16 * 1024
# The time allowed for a handshake and a request to arrive, and for the response to be taken.
BUSY_SECONDS = 10
# Longer than any usual scrape interval, so that Prometheus keeps its connection.
IDLE_SECONDS = 75
SWEEP_SECONDS = 5
TOO_LARGE = b"HTTP/1.1 431 Request Header Fields Too Large\r\ncontent-length: 0\r\n\r\n"


class _Connection(HttpToolsProtocol):
    """uvicorn's HTTP protocol for one client, which also tracks whether it is idle."""

    def __init__(self, config: uvicorn.Config, state: ServerState, sock: socket.socket) -> None:
        super().__init__(config, state, {})
        self.socket = sock
        self.since = time.monotonic()  # When it last became busy or idle.
        self._was_served = False
        self._unanswered_bytes = 0

    @property
    def is_idle(self) -> bool:
        """It has had all its answers, and has not begun another request."""
        if not self._was_served or self._unanswered_bytes:
            return False
        return not self.transport.get_write_buffer_size()

    def data_received(self, data: bytes) -> None:
        if self.is_idle:
            self.since = time.monotonic()
        self._unanswered_bytes += len(data)
        if self._unanswered_bytes <= LARGEST_REQUEST:
            super().data_received(data)
        else:
            self.transport.write(TOO_LARGE)
            self.transport.close()

    def on_response_complete(self) -> None:
        if not self.pipeline:
            self._was_served = True
            self._unanswered_bytes = 0
            self.since = time.monotonic()
        super().on_response_complete()

    def drop(self) -> None:
        """Closes the socket itself too, since there is no transport until the handshake ends."""
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        if self.transport:
            self.transport.abort()


class Connections:
    """The open connections of one port."""

    def __init__(self, config: uvicorn.Config, tls: ssl.SSLContext | None) -> None:
        self._config, self._tls = config, tls
        self._state = ServerState()
        # Each with the task of its handshake, which must be kept from the garbage collector.
        self._clients: dict[_Connection, asyncio.Task[None]] = {}
        self._has_clients = asyncio.Event()

    async def accept(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        while True:
            try:
                sock, _ = await asyncio.get_running_loop().sock_accept(listener)
            except ConnectionError:
                continue
            except OSError:  # Out of descriptors, for now.
                await asyncio.sleep(1)
                continue
            self._forget_closed()
            if len(self._clients) >= MOST_CONNECTIONS:
                # Refusing the newcomer would let idle clients lock Prometheus out.
                self._drop(min(self._clients, key=lambda client: client.since))
            client = _Connection(self._config, self._state, sock)
            self._clients[client] = asyncio.create_task(self._handshake(client))
            self._has_clients.set()
            await asyncio.sleep(0)  # Or a flood of connections would never let other tasks run.

    async def sweep(self) -> None:
        """Drops the clients that stay busy for too long, and all of them when it is cancelled."""
        try:
            while True:
                if not self._clients:
                    self._has_clients.clear()
                    await self._has_clients.wait()
                await asyncio.sleep(SWEEP_SECONDS)
                self._forget_closed()
                for client in list(self._clients):
                    if not client.is_idle and time.monotonic() - client.since > BUSY_SECONDS:
                        self._drop(client)
        finally:
            for client in list(self._clients):
                self._drop(client)

    async def _handshake(self, client: _Connection) -> None:
        try:
            client.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await asyncio.get_running_loop().connect_accepted_socket(
                lambda: client, client.socket, ssl=self._tls
            )
        except OSError:
            client.drop()

    def _forget_closed(self) -> None:
        self._clients = {
            client: task for client, task in self._clients.items() if client.socket.fileno() >= 0
        }

    def _drop(self, client: _Connection) -> None:
        del self._clients[client]
        client.drop()
