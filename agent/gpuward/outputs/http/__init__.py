"""The agent's HTTP server. A route is a function from a `Request` to a `Response`."""

from collections.abc import Callable
from ipaddress import ip_address
from typing import NamedTuple

PLAIN = "text/plain; charset=utf-8"


class Request(NamedTuple):
    """The parts of an HTTP request that a route may use."""

    headers: list[tuple[bytes, bytes]]
    query: bytes
    client: tuple[str, int] | None  # Its IP address and port.

    @property
    def is_local(self) -> bool:
        """Whether it came over loopback."""
        if not self.client:
            return False
        address = ip_address(self.client[0])
        # A socket that listens on IPv4 and IPv6 at once sees 127.0.0.1 as ::ffff:127.0.0.1.
        if address.version == 6 and address.ipv4_mapped:
            return address.ipv4_mapped.is_loopback
        return address.is_loopback

    def header(self, name: bytes) -> bytes:
        """All its values, joined by commas. `name` is in lower case."""
        return b",".join([value for key, value in self.headers if key == name])


class Response(NamedTuple):
    """A route's answer."""

    body: bytes
    content_type: str = PLAIN
    status: int = 200
    headers: tuple[tuple[bytes, bytes], ...] = ()


Route = Callable[[Request], Response]
