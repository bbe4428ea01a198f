"""One HTTP client. httptools parses its requests, and they are answered in order.

Every route is a quick function of a request's head. So an answer is usually written in the very
call that receives the request, which takes a third less CPU than a task under an ASGI server.
"""

import asyncio
import contextlib
import socket
import time
from collections import deque
from http import HTTPStatus
from typing import cast
from urllib.parse import unquote

import httptools

from gpuward.outputs.http import Request, Response
from gpuward.outputs.http.site import Site

LARGEST_REQUEST = 16 * 1024
# A smaller body is joined to its head, since that copy costs less than a second write.
LARGEST_JOINED_BODY = 64 * 1024
MALFORMED = Response(b"Invalid HTTP request received.\n", status=400)
TOO_LARGE = Response(b"", status=431)
STATUS_LINES = {one.value: f"HTTP/1.1 {one.value} {one.phrase}\r\n".encode() for one in HTTPStatus}


class Connection(asyncio.Protocol):
    """The HTTP/1.1 protocol of one accepted socket."""

    def __init__(self, sock: socket.socket, site: Site) -> None:
        self.socket, self._site = sock, site
        self.since = time.monotonic()  # When it last became busy or idle.
        self._transport: asyncio.Transport | None = None  # None until a TLS handshake has ended.
        self._client: tuple[str, int] | None = None
        self._parser: httptools.HttpRequestParser | None = None
        self._url = b""
        self._headers: list[tuple[bytes, bytes]] = []
        self._waiting: deque[Request | Response] = deque()  # A `Response` refuses all that follows.
        self._answering: asyncio.Task[None] | None = None
        self._has_room = asyncio.Event()  # The client has taken enough of the earlier answers.
        self._has_room.set()
        self._was_served = False
        self._unanswered_bytes = 0

    @property
    def is_idle(self) -> bool:
        """It has had all its answers, and has not begun another request."""
        if not (self._transport and self._was_served) or self._unanswered_bytes:
            return False
        return not self._transport.get_write_buffer_size()

    def drop(self) -> None:
        """Closes the socket itself too, since there is no transport until the handshake ends."""
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        if self._transport:
            self._transport.abort()

    # asyncio calls these.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast("asyncio.Transport", transport)
        self._parser = httptools.HttpRequestParser(self)
        if address := transport.get_extra_info("peername"):
            self._client = address[:2]

    def connection_lost(self, _error: Exception | None) -> None:
        self._transport = self._parser = None
        self._has_room.set()

    def pause_writing(self) -> None:
        self._has_room.clear()

    def resume_writing(self) -> None:
        self._has_room.set()

    def data_received(self, data: bytes) -> None:
        if self.is_idle:
            self.since = time.monotonic()
        self._parse(data)
        if self._answering or not (self._waiting and self._transport):
            return
        first = self._waiting[0]
        is_slow = isinstance(first, Request) and self._site.needs_login(first)
        if is_slow or len(self._waiting) > 1 or not self._has_room.is_set():
            self._transport.pause_reading()
            self._answering = asyncio.create_task(self._answer_in_turns())
        else:
            self._answer_first(is_admitted=True)

    # httptools calls these.

    def on_message_begin(self) -> None:
        self._url, self._headers = b"", []

    def on_url(self, part: bytes) -> None:
        self._url += part

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers.append((name.lower(), value.rstrip(b" \t")))

    def on_headers_complete(self) -> None:
        assert self._parser
        parser, url = self._parser, httptools.parse_url(self._url)
        path, method = unquote(url.path.decode("ascii")), parser.get_method()
        keeps_alive = parser.should_keep_alive() and parser.get_http_version() == "1.1"
        self._waiting.append(
            Request(self._headers, url.query or b"", self._client, path, method, keeps_alive)
        )

    def _parse(self, data: bytes) -> None:
        self._unanswered_bytes += len(data)
        if self._unanswered_bytes > LARGEST_REQUEST:
            self._waiting.append(TOO_LARGE)
        elif self._parser:
            try:
                self._parser.feed_data(data)
            except httptools.HttpParserUpgrade:
                pass  # An offer of HTTP/2 or WebSocket is declined by answering as usual.
            except httptools.HttpParserError:
                self._waiting.append(MALFORMED)

    async def _answer_in_turns(self) -> None:
        """For answers that must wait: for a password's check, an earlier answer or the client."""
        while self._waiting and self._is_open():
            first, is_admitted = self._waiting[0], True
            if isinstance(first, Request) and self._site.needs_login(first):
                is_admitted = await self._site.log_in(first)
            await self._has_room.wait()
            self._answer_first(is_admitted=is_admitted)
            await asyncio.sleep(0)  # Or a pipeline of requests would hold up every other task.
        self._answering = None
        if self._transport and self._is_open():
            self._transport.resume_reading()

    def _is_open(self) -> bool:
        return self._transport is not None and not self._transport.is_closing()

    def _answer_first(self, *, is_admitted: bool) -> None:
        first = self._waiting.popleft()
        if isinstance(first, Request):
            response = self._site.respond(first, is_admitted=is_admitted)
            self._send(response, has_body=first.method != b"HEAD", keeps_alive=first.keeps_alive)
        else:
            self._send(first, has_body=True, keeps_alive=False)
        if not self._waiting:
            self._was_served, self._unanswered_bytes, self.since = True, 0, time.monotonic()

    def _send(self, response: Response, *, has_body: bool, keeps_alive: bool) -> None:
        if not (self._transport and self._is_open()):
            return
        head, body = _head_of(response, keeps_alive), response.body if has_body else b""
        if len(body) <= LARGEST_JOINED_BODY:
            self._transport.write(head + body)
        else:
            self._transport.write(head)
            self._transport.write(memoryview(body))  # So that what is left over is copied once.
        if not keeps_alive:
            self._transport.close()


def _head_of(response: Response, keeps_alive: bool) -> bytes:
    lines = [
        STATUS_LINES[response.status],
        b"content-type: %b\r\n" % response.content_type.encode(),
        b"content-length: %d\r\n" % len(response.body),
        *[b"%b: %b\r\n" % header for header in response.headers],
        b"\r\n" if keeps_alive else b"connection: close\r\n\r\n",
    ]
    return b"".join(lines)
