"""The read-only HTTP server: uvicorn's protocol, on the agent's loop."""

import asyncio
import errno
import socket
from collections.abc import Awaitable, Callable
from typing import Any

import uvicorn

from gpuward.outputs.http import Request, Response, Route
from gpuward.outputs.http.access import AccessControl
from gpuward.outputs.http.connections import IDLE_SECONDS, Connections
from gpuward.util.errors import UserError

# A kubelet's probe has no password.
OPEN_PATHS = ("/healthz", "/readyz", "/health")
UNAUTHORIZED = Response(b"Unauthorized\n", status=401, headers=((b"www-authenticate", b"Basic"),))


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

    def __init__(
        self, listener: socket.socket, routes: dict[str, Route], access: AccessControl
    ) -> None:
        self._listener, self._routes, self._access = listener, routes, access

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
            timeout_keep_alive=IDLE_SECONDS,
        )
        connections = Connections(config, self._access.tls)
        with self._listener:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(connections.accept(self._listener))
                tasks.create_task(connections.sweep())

    async def _serve(
        self, scope: dict[str, Any], _receive: object, send: Callable[[Any], Awaitable[None]]
    ) -> None:
        """The ASGI application."""
        request = Request(scope["headers"], scope["query_string"], scope["client"])
        rules = self._access.rules
        response = await self._respond(scope["method"], scope["path"], request)
        headers = [
            (b"content-type", response.content_type.encode()),
            (b"content-length", b"%d" % len(response.body)),
            *response.headers,
            *rules.headers,
        ]
        await send({"type": "http.response.start", "status": response.status, "headers": headers})
        await send({"type": "http.response.body", "body": response.body})

    async def _respond(self, method: str, path: str, request: Request) -> Response:
        needs_login = self._access.rules.users and path not in OPEN_PATHS
        if needs_login and not await self._access.admits(request.header(b"authorization")):
            return UNAUTHORIZED
        if path not in self._routes:
            return Response(f"Not found. Try {', '.join(self._routes)}\n".encode(), status=404)
        if method not in ("GET", "HEAD"):
            return Response(b"Read-only.\n", status=405, headers=((b"allow", b"GET, HEAD"),))
        return self._routes[path](request)
