"""What a route is given, and what it answers."""

from collections.abc import Callable
from typing import NamedTuple

PLAIN = "text/plain; charset=utf-8"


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
