"""The two ways to reach an agent: its admin socket, and HTTP."""

import contextlib
import http.client
import ssl
from pathlib import Path
from typing import Protocol
from urllib.parse import urlsplit

from gpuward.daemon.admin import protocol
from gpuward.model.secrets import Url
from gpuward.outputs.http import paths
from gpuward.util.errors import InputError, UserError

TIMEOUT = 10.0
LARGEST_ANSWER = 64 << 20
USUAL_PORT = 9400
# A URL that is pasted from a browser or a scrape configuration may end with one of these.
ROUTES = ("/metrics", paths.STATUS, paths.EVENTS)
HINTS_BY_STATUS = {
    400: "it may expect TLS: give an https:// URL",
    401: "it wants a valid login: give --url SCHEME://USER:PASSWORD@HOST:PORT, or set GPUWARD_URL",
    404: "another program, such as dcgm-exporter, may have that port",
}


class Channel(Protocol):
    """A connection to an agent. `get` returns a route's body, or raises UserError."""

    where: str  # The address, for messages.

    def get(self, path: str, query: str) -> bytes: ...


class SocketChannel:
    """The channel through the admin socket in the agent's state folder."""

    def __init__(self, state_dir: Path) -> None:
        self._state_dir = state_dir
        self.where = str(state_dir / protocol.SOCKET_NAME)

    def get(self, path: str, query: str) -> bytes:
        return bytes(protocol.send(self._state_dir, protocol.Get(path, query), TIMEOUT).body)


class HttpChannel:
    """The channel over HTTP.

    It follows no redirect and uses no proxy, so a password goes only where it was meant to.
    """

    def __init__(self, url: str, ca_file: Path | None, *, check_name: bool = True) -> None:
        self._url = _read_url(url)
        self._prefix = urlsplit(self._url.public).path.rstrip("/")
        for route in ROUTES:
            self._prefix = self._prefix.removesuffix(route)
        self._tls = _tls_context(ca_file, check_name) if self._url.scheme == "https" else None
        self.where = self._url.public

    def get(self, path: str, query: str) -> bytes:
        try:
            with contextlib.closing(self._connection()) as connection:
                target = f"{self._prefix}{path}?{query}".removesuffix("?")
                connection.request("GET", target, headers=self._login())
                response = connection.getresponse()
                body = response.read(LARGEST_ANSWER)
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise UserError(f"no agent answers at {self.where}: {self._explain(error)}") from None
        if response.status != http.client.OK:
            hint = HINTS_BY_STATUS.get(response.status, "check --url")
            raise UserError(f"{self.where} answers with HTTP {response.status}; {hint}")
        return body

    def _connection(self) -> http.client.HTTPConnection:
        host, port = self._url.host, self._url.port
        if self._tls:
            return http.client.HTTPSConnection(
                host, port or http.client.HTTPS_PORT, timeout=TIMEOUT, context=self._tls
            )
        return http.client.HTTPConnection(host, port or http.client.HTTP_PORT, TIMEOUT)

    def _login(self) -> dict[str, str]:
        url = self._url
        return {"Authorization": url.basic_auth()} if url.username or url.password else {}

    def _explain(self, error: Exception) -> str:
        if isinstance(error, ssl.SSLCertVerificationError):
            return f"its certificate is refused ({error.verify_message}); check --ca-file and HOST"
        if isinstance(error, ssl.SSLError):
            return f"TLS failed ({error.reason}); it may expect http://, or a client's certificate"
        if isinstance(error, ConnectionResetError) and not self._tls:
            return f"it hung up; {HINTS_BY_STATUS[400]}"
        if isinstance(error, OSError):
            return f"{error.strerror or error}; start one, or give its --node, --url or --config"
        return "the answer is not HTTP; check --url"


def _read_url(text: str) -> Url:
    """Parse --url. With no scheme and no port, it means the agent's usual port."""
    with contextlib.suppress(ValueError):  # Its message could quote a password.
        url = Url(text.strip() if "://" in text else f"http://{text.strip()}")
        is_well_formed = url.host and url.public.isprintable() and not set("@?# ") & {*url.public}
        if url.scheme in ("http", "https") and is_well_formed:
            if not url.port and "://" not in text:
                url.port = USUAL_PORT
            return url
    raise InputError(
        "write --url as http[s]://[USER:PASSWORD@]HOST:PORT; percent-encode a password"
    )


def _tls_context(ca_file: Path | None, check_name: bool) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        cause = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise InputError(f"cannot trust {ca_file}: {cause}") from None
    context.check_hostname = check_name
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # The server's own certificate will do.
    return context
