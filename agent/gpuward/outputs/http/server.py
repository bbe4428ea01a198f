"""The read-only HTTP server: uvicorn's protocol, on the agent's loop."""

import asyncio
import errno
import socket
from collections.abc import Awaitable, Callable
from typing import Any

import uvicorn

from gpuward.outputs.http import Request, Response, Route
from gpuward.outputs.http.access import Gate
from gpuward.outputs.http.connections import IDLE_SECONDS, Connections
from gpuward.util.errors import UserError

# A kubelet's probe has no password.
OPEN_PATHS = ("/healthz", "/readyz", "/health")
UNAUTHORIZED = Response(b"Unauthorized\n", status=401, headers=((b"www-authenticate", b"Basic"),))


def listen(host: str, port: int, setting: str) -> socket.socket:
    """An empty host means every interface, on IPv6 too where the machine has it."""
    try:
        if not host and socket.has_dualstack_ipv6():
            return socket.create_server(("", port), family=socket.AF_INET6, dualstack_ipv6=True)
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:
        in_use = getattr(error, "errno", None) == errno.EADDRINUSE
        cause = (
            "the port is already in use, perhaps by another exporter"
            if in_use
            else str(getattr(error, "strerror", error)).partition(" (while")[0]
        )
        raise UserError(f"cannot listen on {host}:{port}: {cause}; set another {setting}") from None


class HttpServer:
    def __init__(self, listener: socket.socket, routes: dict[str, Route], gate: Gate) -> None:
        self._listener, self._routes, self._gate = listener, routes, gate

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
        connections = Connections(config, self._gate.tls)
        with self._listener:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(connections.accept(self._listener))
                tasks.create_task(connections.sweep())

    async def _serve(
        self, scope: dict[str, Any], _receive: object, send: Callable[[Any], Awaitable[None]]
    ) -> None:
        request = Request(scope["headers"], scope["query_string"], scope["client"])
        path, rules = scope["path"], self._gate.rules
        if rules.users and not (
            path in OPEN_PATHS or await self._gate.admits(request.header(b"authorization"))
        ):
            response = UNAUTHORIZED
        elif (route := self._routes.get(path)) is None:
            response = Response(f"Not found. Try {', '.join(self._routes)}\n".encode(), status=404)
        elif scope["method"] not in ("GET", "HEAD"):
            response = Response(b"Read-only.\n", status=405, headers=((b"allow", b"GET, HEAD"),))
        else:
            response = route(request)
        headers = [
            (b"content-type", response.content_type.encode()),
            (b"content-length", b"%d" % len(response.body)),
            *response.headers,
            *rules.headers,
        ]
        await send({"type": "http.response.start", "status": response.status, "headers": headers})
        await send({"type": "http.response.body", "body": response.body})
