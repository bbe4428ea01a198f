"""HTTP as one client sees it, from a server with made-up routes."""

import asyncio
import base64
import re

import bcrypt
import pytest

from gpuward.outputs.http import Response, server
from gpuward.outputs.http.access import AccessControl, AccessRules
from gpuward.outputs.http.site import Site

LARGE = bytes(range(256)) * 20_000
ROUTES = {
    "/echo": lambda request: Response(b"<%b>" % request.query),
    "/large": lambda _: Response(LARGE),
    "/broken": lambda _: 1 / 0,
}
LAST = b"GET /echo?last HTTP/1.1\r\nConnection: close\r\n\r\n"


def get(target, *headers):
    return b"\r\n".join([b"GET %b HTTP/1.1" % target, *headers, b"", b""])


def exchange(*pieces, rules=None):
    """Sends the pieces one by one, and returns all that comes until the server hangs up."""

    async def talk():
        listener = server.listen("127.0.0.1", 0, "http.listen")
        site = Site(ROUTES, AccessControl(rules or AccessRules()))
        serving = asyncio.create_task(server.HttpServer(listener, site, None).run())
        reader, writer = await asyncio.open_connection(*listener.getsockname())
        for piece in pieces:
            writer.write(piece)
            await asyncio.sleep(0.002)
        answers = await asyncio.wait_for(reader.read(), 30)
        writer.close()
        serving.cancel()
        return answers

    return asyncio.run(talk())


def statuses(answers):
    return [int(status) for status in re.findall(rb"HTTP/1\.1 (\d+) ", answers)]


def echoes(answers):
    return re.findall(rb"\r\n\r\n<(\w*)>", answers)


def test_a_request_may_arrive_a_byte_at_a_time():
    answers = exchange(*(bytes([byte]) for byte in get(b"/ech%6f?a", b"Host: x")), LAST)
    assert echoes(answers) == [b"a", b"last"]


@pytest.mark.parametrize("join", [lambda *parts: parts, lambda *parts: [b"".join(parts)]])
def test_answers_that_the_client_is_slow_to_take_come_whole_and_in_order(join):
    answers = exchange(*join(get(b"/large"), get(b"/echo?a"), get(b"/large"), LAST))
    assert [echoes(part) for part in answers.split(LARGE)] == [[], [b"a"], [b"last"]]


def test_head_gives_the_length_and_no_body():
    answers = exchange(b"HEAD /large HTTP/1.1\r\n\r\n", LAST)
    head, _, rest = answers.partition(b"\r\n\r\n")
    assert b"content-length: %d" % len(LARGE) in head.split(b"\r\n")
    assert rest.startswith(b"HTTP/1.1 200 OK\r\n")


@pytest.mark.parametrize(
    ("first", "expected"),
    [
        (b"GET /echo HTTP/1.0\r\n\r\n", [200]),
        (LAST + get(b"/echo"), [200]),
        (get(b"/echo") + b"not HTTP\r\n\r\n", [200, 400]),
        (get(b"/\xff"), [400]),
    ],
)
def test_the_last_answer_says_so_and_ends_the_connection(first, expected):
    answers = exchange(first)
    assert statuses(answers) == expected
    assert answers.count(b"connection: close\r\n") == 1


@pytest.mark.parametrize(
    ("first", "status"),
    [
        (get(b"/echo", b"Connection: Upgrade, HTTP2-Settings", b"Upgrade: h2c"), 200),
        (b"POST /echo HTTP/1.1\r\nContent-Length: 3\r\n\r\nGET", 405),
        (get(b"/absent"), 404),
        (get(b"/broken"), 500),
    ],
)
def test_the_connection_outlives_an_odd_request(first, status):
    assert statuses(exchange(first, LAST)) == [status, 200]


def test_each_request_of_a_pipeline_needs_its_own_login():
    users = {b"prom": bcrypt.hashpw(b"right", bcrypt.gensalt(4))}
    right, wrong = (
        get(b"/echo", b"Authorization: Basic " + base64.b64encode(login))
        for login in (b"prom:right", b"prom:wrong")
    )
    rules = AccessRules(users=users, headers=((b"x-frame-options", b"deny"),))
    answers = exchange(right + wrong + right + LAST, rules=rules)
    assert statuses(answers) == [200, 401, 200, 401]
    assert answers.count(b"x-frame-options: deny\r\n") == 4


def test_an_idle_client_is_dropped_in_the_end(monkeypatch):
    monkeypatch.setattr(server, "IDLE_SECONDS", 0)
    monkeypatch.setattr(server, "SWEEP_SECONDS", 0.01)
    assert statuses(exchange(get(b"/echo"))) == [200]
