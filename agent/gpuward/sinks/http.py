"""The read-only HTTP server: uvicorn, on the agent's loop."""

import asyncio
import contextlib
import errno
import socket
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, NamedTuple

import uvicorn

from gpuward.runtime.errors import UserError

PLAIN = "text/plain; charset=utf-8"
# Longer than any usual scrape interval, so that Prometheus keeps its connection.
KEEP_ALIVE_SECONDS = 75


class Request(NamedTuple):
    headers: list[tuple[bytes, bytes]]
    query: bytes
    client: tuple[str, int] | None

    @property
    def is_local(self) -> bool:
        host = self.client[0].removeprefix("::ffff:") if self.client else ""
        return host == "::1" or host.startswith("127.")

    def header(self, name: bytes) -> bytes:
        return b",".join([value for key, value in self.headers if key == name])


class Response(NamedTuple):
    body: bytes
    content_type: str = PLAIN
    status: int = 200
    headers: tuple[tuple[bytes, bytes], ...] = ()


Route = Callable[[Request], Response]


def listen(host: str, port: int) -> socket.socket:
    """An empty host means every interface, on IPv6 too where the machine has it."""
    try:
        if not host and socket.has_dualstack_ipv6():
            return socket.create_server(("", port), family=socket.AF_INET6, dualstack_ipv6=True)
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:
        in_use = getattr(error, "errno", None) == errno.EADDRINUSE
        cause = (
            "the port is already in use (dcgm-exporter uses 9400 too)"
            if in_use
            else str(getattr(error, "strerror", error)).partition(" (while")[0]
        )
        raise UserError(
            f"cannot listen on {host}:{port}: {cause}; set another http.listen"
        ) from None


class _Server(uvicorn.Server):
    """Without uvicorn's ten wake-ups a second, or its signal handlers."""

    async def main_loop(self) -> None:
        await asyncio.Event().wait()

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


class HttpServer:
    def __init__(self, listener: socket.socket, routes: dict[str, Route]) -> None:
        self._listener, self._routes = listener, routes

    async def run(self) -> None:
        config = uvicorn.Config(
            self._serve,
            interface="asgi3",
            http="httptools",
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
        )
        await _Server(config).serve([self._listener])

    async def _serve(
        self, scope: dict[str, Any], _receive: object, send: Callable[[Any], Awaitable[None]]
    ) -> None:
        route = self._routes.get(scope["path"])
        if route is None:
            response = Response(f"Not found. Try {', '.join(self._routes)}\n".encode(), status=404)
        elif scope["method"] not in ("GET", "HEAD"):
            response = Response(b"Read-only.\n", status=405, headers=((b"allow", b"GET, HEAD"),))
        else:
            response = route(Request(scope["headers"], scope["query_string"], scope["client"]))
        headers = [
            (b"content-type", response.content_type.encode()),
            (b"content-length", b"%d" % len(response.body)),
            *response.headers,
        ]
        await send({"type": "http.response.start", "status": response.status, "headers": headers})
        await send({"type": "http.response.body", "body": response.body})
