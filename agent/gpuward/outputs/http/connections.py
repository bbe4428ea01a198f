"""Limits on clients, so that none of them can starve a scrape or grow the agent."""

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
# For a handshake and a request to arrive, and for a response to be taken.
BUSY_SECONDS = 10
# Longer than any usual scrape interval, so that Prometheus keeps its connection.
IDLE_SECONDS = 75
SWEEP_SECONDS = 5
TOO_LARGE = b"HTTP/1.1 431 Request Header Fields Too Large\r\ncontent-length: 0\r\n\r\n"


class _Client(HttpToolsProtocol):
    def __init__(self, config: uvicorn.Config, state: ServerState, link: socket.socket) -> None:
        super().__init__(config, state, {})
        self.link, self.since = link, time.monotonic()
        self._was_served, self._unanswered = False, 0

    @property
    def is_idle(self) -> bool:
        return (
            self._was_served and not self._unanswered and not self.transport.get_write_buffer_size()
        )

    def data_received(self, data: bytes) -> None:
        if self.is_idle:
            self.since = time.monotonic()
        self._unanswered += len(data)
        if self._unanswered <= LARGEST_REQUEST:
            super().data_received(data)
        else:
            self.transport.write(TOO_LARGE)
            self.transport.close()

    def on_response_complete(self) -> None:
        if not self.pipeline:
            self._was_served, self._unanswered, self.since = True, 0, time.monotonic()
        super().on_response_complete()

    def drop(self) -> None:
        """Through the socket, since there is no transport until the handshake has ended."""
        with contextlib.suppress(OSError):
            self.link.shutdown(socket.SHUT_RDWR)
        if self.transport:
            self.transport.abort()


class Connections:
    def __init__(self, config: uvicorn.Config, tls: ssl.SSLContext | None) -> None:
        self._config, self._tls, self._state = config, tls, ServerState()
        self._clients: dict[_Client, asyncio.Task[None]] = {}

    async def accept(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        while True:
            try:
                link, _ = await asyncio.get_running_loop().sock_accept(listener)
            except ConnectionError:
                continue
            except OSError:  # Out of descriptors, for now.
                await asyncio.sleep(1)
                continue
            self._forget_closed()
            if len(self._clients) >= MOST_CONNECTIONS:
                # Refusing the newcomer would let idle clients lock Prometheus out.
                self._drop(min(self._clients, key=lambda client: client.since))
            client = _Client(self._config, self._state, link)
            self._clients[client] = asyncio.create_task(self._greet(client))
            await asyncio.sleep(0)  # A waiting connection is accepted without yielding.

    async def sweep(self) -> None:
        try:
            while True:
                await asyncio.sleep(SWEEP_SECONDS)
                self._forget_closed()
                for client in list(self._clients):
                    if not client.is_idle and time.monotonic() - client.since > BUSY_SECONDS:
                        self._drop(client)
        finally:
            for client in list(self._clients):
                self._drop(client)

    async def _greet(self, client: _Client) -> None:
        try:
            client.link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await asyncio.get_running_loop().connect_accepted_socket(
                lambda: client, client.link, ssl=self._tls
            )
        except OSError:
            client.drop()

    def _forget_closed(self) -> None:
        self._clients = {one: task for one, task in self._clients.items() if one.link.fileno() >= 0}

    def _drop(self, client: _Client) -> None:
        del self._clients[client]
        client.drop()
