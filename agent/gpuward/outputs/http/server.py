"""Accepts HTTP clients, with limits so that none can starve a scrape or grow the agent's memory."""

import asyncio
import errno
import socket
import ssl
import time

from gpuward.outputs.http.connection import Connection
from gpuward.outputs.http.site import Site
from gpuward.util import clock
from gpuward.util.errors import UserError

MOST_CONNECTIONS = 64
# The time allowed for a handshake and a request to arrive, and for the response to be taken.
BUSY_SECONDS = 10
# Longer than any usual scrape interval, so that Prometheus keeps its connection.
IDLE_SECONDS = 75
SWEEP_SECONDS = 5


def listen(host: str, port: int, setting: str) -> socket.socket:
    """Opens the port that `setting` names. An empty host is every interface, IPv4 and IPv6."""
    try:
        if not host and socket.has_dualstack_ipv6():
            return socket.create_server(("", port), family=socket.AF_INET6, dualstack_ipv6=True)
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            cause = "the port is already in use, perhaps by another exporter"
        else:  # Python adds the address in brackets, which our message has already.
            cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise UserError(f"cannot listen on {host}:{port}: {cause}; set another {setting}") from None


class HttpServer:
    """The server of one port."""

    def __init__(self, listener: socket.socket, site: Site, tls: ssl.SSLContext | None) -> None:
        self._listener, self._site, self._tls = listener, site, tls
        # Each with the task of its handshake, which must be kept from the garbage collector.
        self._clients: dict[Connection, asyncio.Task[None]] = {}

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._accept())
                tasks.create_task(self._sweep())
        finally:
            self._listener.close()
            for client in list(self._clients):
                self._drop(client)

    async def _accept(self) -> None:
        self._listener.setblocking(False)
        while True:
            try:
                sock, _ = await asyncio.get_running_loop().sock_accept(self._listener)
            except ConnectionError:
                continue
            except OSError:  # Out of descriptors, for now.
                await asyncio.sleep(1)
                continue
            self._forget_closed()
            if len(self._clients) >= MOST_CONNECTIONS:
                # Refusing the newcomer would let idle clients lock Prometheus out.
                self._drop(min(self._clients, key=lambda client: client.since))
            client = Connection(sock, self._site)
            self._clients[client] = asyncio.create_task(self._handshake(client))
            await asyncio.sleep(0)  # Or a flood of connections would never let other tasks run.

    async def _sweep(self) -> None:
        """Drops the clients that stay busy, or idle, for too long."""
        while True:
            await asyncio.sleep(clock.next_multiple(SWEEP_SECONDS) - time.monotonic())
            self._forget_closed()
            for client in list(self._clients):
                limit = IDLE_SECONDS if client.is_idle else BUSY_SECONDS
                if time.monotonic() - client.since > limit:
                    self._drop(client)

    async def _handshake(self, client: Connection) -> None:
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

    def _drop(self, client: Connection) -> None:
        del self._clients[client]
        client.drop()
