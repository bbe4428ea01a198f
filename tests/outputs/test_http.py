"""The HTTP server: who may read, and the limits on its clients."""

import base64
import contextlib
import http.client
import inspect
import socket
import ssl

import bcrypt
import pytest
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from gpuward.outputs.http import Request
from gpuward.outputs.http.connections import LARGEST_REQUEST, MOST_CONNECTIONS, _Connection
from tests.support.agent import descriptor_count, gpuward
from tests.support.certificates import certificates
from tests.support.tools import eventually, free_ports

TLS = "tls_server_config:\n  cert_file: tls.crt\n  key_file: tls.key\n"
MUTUAL = "  client_ca_file: ca.crt\n  client_auth_type: RequireAndVerifyClientCert\n"


def users(password):
    hashed = bcrypt.hashpw(password.encode(), bcrypt.gensalt(4)).decode()
    return f"basic_auth_users:\n  prom: {hashed.replace('$2b', '$2y')}\n"


def status_of(port, path, tls, login=None, identity=None):
    """None if no answer comes through."""
    context = ssl.create_default_context(cafile=tls.ca)
    if identity:
        context.load_cert_chain(identity.cert, identity.key)
    headers = {"Authorization": b"Basic " + base64.b64encode(login.encode())} if login else {}
    link = http.client.HTTPSConnection("127.0.0.1", port, timeout=30, context=context)
    with contextlib.closing(link), contextlib.suppress(OSError):
        link.request("GET", path, headers=headers)
        return link.getresponse().status


def test_tls_and_passwords_guard_both_ports_and_are_renewed(node, start_agent, tmp_path):
    node.add("k100", 1)
    tls, file, (dcu_port,) = certificates(tmp_path), tmp_path / "web.yml", free_ports(1)
    file.write_text(TLS + users("first"))
    dcu = "compat.dcu.enabled=true", f"compat.dcu.listen=127.0.0.1:{dcu_port}"
    agent = start_agent(f"http.web_config_file={file}", *dcu, ready=False)
    port = agent.port
    eventually(lambda: status_of(port, "/readyz", tls) == 200)
    for where in (
        (port, "/metrics"),
        (port, "/api/v1/status"),
        (port, "/"),
        (dcu_port, "/metrics"),
    ):
        logins = (None, "prom:wrong", "other:first", "prom:first")
        assert [status_of(*where, tls, login) for login in logins] == [401, 401, 401, 200]
    with pytest.raises((OSError, http.client.HTTPException)):
        agent.request("/metrics")
    file.write_text(TLS + "basic_auth_users: {prom: hunter2}")
    eventually(lambda: "write a bcrypt hash" in agent.log)
    assert status_of(port, "/metrics", tls, "prom:first") == 200
    old_authority = tls._replace(ca=(tmp_path / "ca.crt").rename(tmp_path / "old.crt"))
    tls = certificates(tmp_path)
    file.write_text(TLS + users("second"))
    eventually(lambda: status_of(port, "/metrics", tls, "prom:second") == 200)
    assert status_of(port, "/metrics", tls, "prom:first") == 401
    assert status_of(port, "/healthz", old_authority) is None
    assert "hunter2" not in agent.log


def test_a_client_certificate_can_be_required(start_agent, tmp_path):
    tls, stranger = certificates(tmp_path), certificates(tmp_path / "other")
    (tmp_path / "web.yml").write_text(TLS + MUTUAL)
    port = start_agent(f"http.web_config_file={tmp_path / 'web.yml'}", ready=False).port
    found = [status_of(port, "/metrics", tls, identity=who) for who in (tls, None, stranger)]
    assert found == [200, None, None]


@pytest.mark.parametrize(
    ("text", "error"),
    [
        (None, "cannot read the web configuration"),
        ("basic_auth_user: {}", "line 1: basic_auth_user is not supported"),
        ("tls_server_config:\n  cert_file: tls.crt", "needs cert_file and key_file"),
        (TLS.replace("tls.key", "ca.key"), "not a PEM certificate with its key"),
        (TLS + "  client_ca_file: ca.crt", "need one another"),
        (TLS + "  client_allowed_sans: [a]", "line 4: client_allowed_sans is not supported"),
    ],
)
def test_a_web_configuration_is_honoured_or_refused(tmp_path, text, error):
    certificates(tmp_path)
    if text:
        (tmp_path / "web.yml").write_text(text)
    result = gpuward(
        "compat", "dcgm-exporter", "-a", "127.0.0.1:0", "--web-config-file", tmp_path / "web.yml"
    )
    assert (result.returncode, error in result.stderr) == (2, True), result.stderr


def read_to_the_end(link):
    with contextlib.suppress(ConnectionError):
        link.settimeout(30)
        while link.recv(1 << 20):
            pass


def test_slow_idle_and_many_clients_starve_nothing(node, start_agent):
    node.add("h100", 8)
    agent = start_agent()
    before = descriptor_count(agent.process.pid)
    requests = (b"", b"GET /metr", b"GET /metrics HTTP/1.1\r\nHost: x\r\n\r\n" * 200)
    with contextlib.ExitStack() as stack:
        links = []
        for number in range(3 * MOST_CONNECTIONS):
            links.append(stack.enter_context(socket.create_connection(("127.0.0.1", agent.port))))
            links[-1].sendall(requests[number % 2 if number % 32 else 2])
        node.xid(0, 79)
        assert agent.until(lambda page: page.faults()).values("device_up") == [1] * 8
        assert descriptor_count(agent.process.pid) <= before + MOST_CONNECTIONS + 4
        eventually(lambda: descriptor_count(agent.process.pid) <= before + 2, "their time to end")
        for link in links:
            read_to_the_end(link)


def test_idle_clients_make_room_for_a_newcomer(start_agent):
    """uvicorn's own limit would answer the newcomer with 503."""
    port = start_agent().port
    with contextlib.ExitStack() as stack:
        links = []
        for _ in range(MOST_CONNECTIONS + 1):
            link = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
            links.append(stack.enter_context(contextlib.closing(link)))
            link.request("GET", "/healthz")
            assert link.getresponse().read() == b"ok\n"
        assert links[0].sock.recv(1) == b""
        links[1].request("GET", "/healthz")
        assert links[1].getresponse().status == 200


def test_the_internals_of_uvicorn_that_we_extend_have_not_changed():
    parameters = list(inspect.signature(HttpToolsProtocol).parameters)
    assert parameters[:3] == ["config", "server_state", "app_state"]
    for method in ("data_received", "on_response_complete"):
        ours, theirs = getattr(_Connection, method), getattr(HttpToolsProtocol, method)
        assert [*inspect.signature(ours).parameters] == [*inspect.signature(theirs).parameters]
    source = inspect.getsource(HttpToolsProtocol)
    for used in ("self.pipeline", "self.transport", "on_response=self.on_response_complete"):
        assert used in source
    for added in ("socket", "since", "is_idle", "drop", "_was_served", "_unanswered_bytes"):
        assert f"self.{added}" not in source


def test_only_loopback_addresses_are_local():
    local = ["127.0.0.1", "127.8.0.1", "::1", "::ffff:127.0.0.1"]
    remote = ["192.0.2.127", "::ffff:192.0.2.1", "2001:db8::1", "fe80::1%eth0"]
    assert [host for host in local + remote if Request([], b"", (host, 1)).is_local] == local
    assert not Request([], b"", None).is_local


def test_oversized_and_malformed_requests_are_refused(start_agent):
    agent = start_agent()
    assert agent.request("/metrics", {"X-Pad": "x" * (LARGEST_REQUEST - 200)})[0] == 200
    for request, answer in (
        (b"GET /metrics HTTP/1.1\r\nX-Pad: " + b"x" * LARGEST_REQUEST, b"431"),
        (b"POST /metrics HTTP/1.1\r\nContent-Length: 999999999\r\n\r\n", b"405"),
        (b"\x16\x03\x01 not HTTP\r\n\r\n", b"400"),
    ):
        with socket.create_connection(("127.0.0.1", agent.port), 30) as link:
            link.sendall(request)
            assert link.recv(12) == b"HTTP/1.1 " + answer
    assert agent.request("/healthz")[0] == 200
