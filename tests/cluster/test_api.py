"""Our use of the `kubernetes` client's generated layer, which a new release of it may change."""

import inspect
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from kubernetes.client.api_client import ApiClient

from gpuward.cluster.api import LONGEST_RETRY_AFTER, Api
from gpuward.cluster.api_types import MERGE_PATCH, NO_ANSWER, ApiError
from gpuward.cluster.watch import WatchedList


class Handler(BaseHTTPRequestHandler):
    """Records each request, and gives the server's one answer."""

    def respond(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.path, self.headers, body))
        if self.server.answer is None:
            return
        status, headers, text = self.server.answer
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text.encode())

    do_GET = do_PATCH = respond  # noqa: N815

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.requests = []
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()


@pytest.fixture
def api(server, tmp_path):
    url = f"http://127.0.0.1:{server.server_port}"
    config = {
        "clusters": [{"name": "c", "cluster": {"server": url}}],
        "users": [{"name": "u", "user": {"token": "made-up"}}],
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "current-context": "c",
    }
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    return Api(tmp_path / "kubeconfig")


def test_the_generated_methods_take_what_we_give_them():
    serialize = [*inspect.signature(ApiClient.param_serialize).parameters]
    assert serialize[:3] == ["self", "method", "resource_path"]
    assert {"query_params", "header_params", "body", "auth_settings"} <= set(serialize)
    assert "_request_timeout" in inspect.signature(ApiClient.call_api).parameters


def test_a_request_arrives_as_it_was_written(api, server):
    server.answer = 200, {}, '{"kind": "Node"}'
    patch = {"metadata": {"labels": {"removed": None}}, "spec": {"taints": []}}
    assert api.patch("/api/v1/nodes/a", patch, MERGE_PATCH) == {"kind": "Node"}
    ((method, path, headers, body),) = server.requests
    assert (method, path, json.loads(body)) == ("PATCH", "/api/v1/nodes/a", patch)
    assert (headers["Content-Type"], headers["Authorization"]) == (MERGE_PATCH, "Bearer made-up")
    assert headers["User-Agent"].startswith("gpuward/")


def test_a_watch_comes_line_by_line(api, server):
    server.answer = 200, {}, "first\nsecond\n"
    assert list(api.watch("/things", {"labelSelector": "a=b"}, "7")) == [
        b"",
        b"first\n",
        b"second\n",
    ]
    assert "labelSelector=a%3Db&watch=true&resourceVersion=7" in server.requests[0][1]


@pytest.mark.parametrize(
    ("answer", "status", "retry_after", "words"),
    [
        ((429, {"Retry-After": "7"}, '{"message": "too many"}'), 429, 7, "too many (HTTP 429)"),
        (
            (503, {"Retry-After": "9999"}, "later"),
            503,
            LONGEST_RETRY_AFTER,
            "could not get /things: later (HTTP 503)",
        ),
        ((200, {}, "<html>"), NO_ANSWER, 0, "not JSON"),
        (None, NO_ANSWER, 0, "does not answer"),
    ],
)
def test_a_failure_is_ours_to_retry(api, server, answer, status, retry_after, words):
    server.answer = answer
    with pytest.raises(ApiError) as raised:
        api.get("/things")
    assert (raised.value.status, raised.value.retry_after) == (status, retry_after)
    assert words in str(raised.value)
    assert len(server.requests) == 1


def test_a_watch_backs_off_on_top_of_retry_after(api, server, monkeypatch):
    server.answer = 429, {"Retry-After": "7"}, "{}"
    pauses, done = [], threading.Event()

    def pause(seconds):
        pauses.append(seconds)
        if len(pauses) == 8:
            done.set()

    stopping = SimpleNamespace(wait=pause, is_set=done.is_set)
    fake_threading = SimpleNamespace(Event=lambda: stopping, Thread=threading.Thread)
    monkeypatch.setattr("gpuward.cluster.watch.threading", fake_threading)
    WatchedList(api, "/things", {}, lambda: None)
    assert done.wait(60)
    assert 7 < pauses[0] <= 7.2
    assert 12 <= pauses[-1] <= 17
