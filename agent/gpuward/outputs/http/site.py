"""Decides the answer to each request: whether the client may read, and which route it asks for."""

import logging

from gpuward.outputs.http import Request, Response, Route
from gpuward.outputs.http.access import AccessControl

log = logging.getLogger(__name__)

# A kubelet's probe has no password.
OPEN_PATHS = ("/healthz", "/readyz", "/health")
UNAUTHORIZED = Response(b"Unauthorized\n", status=401, headers=((b"www-authenticate", b"Basic"),))
READ_ONLY = Response(b"Read-only.\n", status=405, headers=((b"allow", b"GET, HEAD"),))
FAILED = Response(b"Internal Server Error\n", status=500)


class Site:
    """What one port serves."""

    def __init__(self, routes: dict[str, Route], access: AccessControl) -> None:
        self._routes, self._access = routes, access

    def needs_login(self, request: Request) -> bool:
        """Whether it must have a password, and has none that is already known to be good."""
        if not self._access.rules.users or request.path in OPEN_PATHS:
            return False
        return not self._access.remembers(request.header(b"authorization"))

    async def log_in(self, request: Request) -> bool:
        return await self._access.admits(request.header(b"authorization"))

    def respond(self, request: Request, *, is_admitted: bool) -> Response:
        response = self._route(request) if is_admitted else UNAUTHORIZED
        if added := self._access.rules.headers:
            return response._replace(headers=(*response.headers, *added))
        return response

    def _route(self, request: Request) -> Response:
        if request.path not in self._routes:
            return Response(f"Not found. Try {', '.join(self._routes)}\n".encode(), status=404)
        if request.method not in (b"GET", b"HEAD"):
            return READ_ONLY
        try:
            return self._routes[request.path](request)
        except Exception:
            log.exception("Cannot answer %s", request.path)
            return FAILED
