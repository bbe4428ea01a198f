"""A loopback proxy in front of the API server, which fails on demand and records requests."""

import contextlib
import http.client
import json
import socket
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

EXPIRED = {"type": "ERROR", "object": {"kind": "Status", "code": 410, "message": "too old"}}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def forward(self):
        proxy = self.server.proxy
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        proxy.requests.append((self.command, self.path))
        self.close_connection = True
        if not self._fail_on_demand(proxy):
            self._relay(proxy, body)

    def _fail_on_demand(self, proxy):
        """Returns whether it has dealt with the request."""
        is_watch = "watch=true" in self.path
        expired = json.dumps(EXPIRED).encode() + b"\n"
        if proxy.trouble == "down":
            pass
        elif proxy.unserved and self.path.startswith(proxy.unserved):
            self.send_error(404)
        elif proxy.failing and proxy.failing in f"{self.command} {self.path}":
            self.send_error(500)
        elif is_watch and (odd := proxy.odd_lines.pop(self.path.partition("?")[0], None)):
            self._answer(200, odd + b"\n")
        elif is_watch and proxy.trouble == "empty":
            self._answer(200, b"")
        elif is_watch and proxy.trouble == 410:
            self._answer(200, expired)
        elif proxy.trouble == 429:
            self._answer(429, expired)
        else:
            return False
        return True

    def _answer(self, status, body):
        self.send_response(status)
        if status == 429:
            self.send_header("Retry-After", "1")
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body)

    def _relay(self, proxy, body):
        if self.headers.get("Authorization") == f"Bearer {proxy.revoked_token}":
            self.headers.replace_header("Authorization", "Bearer revoked")
        context = ssl.create_default_context(cafile=proxy.cluster.ca_file)
        upstream = http.client.HTTPSConnection("127.0.0.1", proxy.cluster.port, context=context)
        with contextlib.closing(upstream), contextlib.suppress(OSError, http.client.HTTPException):
            upstream.request(self.command, self.path, body, dict(self.headers))
            proxy.upstreams.append(upstream.sock)
            silences = proxy.silences
            response = upstream.getresponse()
            self.send_response(response.status)
            self.send_header("Transfer-Encoding", "chunked")
            self.send_header("Connection", "close")
            self.end_headers()
            while (chunk := response.read1()) and silences == proxy.silences:
                self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
            if silences == proxy.silences:
                self.wfile.write(b"0\r\n\r\n")
            else:
                self.rfile.read()  # Until the agent gives up.

    do_GET = do_POST = do_PATCH = do_DELETE = forward  # noqa: N815

    def log_message(self, *_):
        pass


class Proxy:
    """A running proxy. An agent goes through it when it is given `kubeconfig`."""

    def __init__(self, cluster, folder):
        self.cluster = cluster
        self.requests = []  # The method and path of each.
        self.upstreams = []  # Its sockets to the API server.
        self.trouble = None  # See `cause`.
        # The API server is made to refuse it at once. Left alone, it would accept it for 10 s more.
        self.revoked_token = None
        self.unserved = None  # The start of the paths that are not found.
        self.failing = None  # A part of the method and path of the requests that get a 500.
        self.odd_lines = {}  # By path, what its next watch gets in place of its events.
        self.silences = 0
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.proxy = self
        self.kubeconfig = folder / "proxied-kubeconfig"
        self.use_token(cluster.token)
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def use_token(self, token):
        url = f"http://127.0.0.1:{self._server.server_port}"
        text = self.cluster.kubeconfig.read_text().replace(self.cluster.url, url)
        self.kubeconfig.write_text(text.replace(self.cluster.token, token))

    @property
    def writes(self):
        return [request for request in self.requests if request[0] != "GET"]

    def cause(self, trouble):
        """Cuts the open watches. From now on: "down", "empty" watches, 429, 410, or None."""
        self.trouble = trouble
        while self.upstreams:
            with contextlib.suppress(OSError):
                socket.socket.shutdown(self.upstreams.pop(), socket.SHUT_RDWR)

    def fall_silent(self):
        """The open connections stay open, and never carry another byte. New ones work."""
        self.silences += 1

    def close(self):
        self.cause("down")
        self._server.shutdown()
        self._server.server_close()
