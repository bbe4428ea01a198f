"""A loopback proxy in front of the API server, which can fail on request and counts writes."""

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
        proxy, is_watch = self.server.proxy, "watch=true" in self.path
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        proxy.requests.append((self.command, self.path))
        self.close_connection = True
        if proxy.trouble == "down":
            return
        if proxy.unserved and self.path.startswith(proxy.unserved):
            self.send_error(404)
            return
        if proxy.failing and proxy.failing in f"{self.command} {self.path}":
            self.send_error(500)
            return
        odd = proxy.odd_lines.pop(self.path.partition("?")[0], None) if is_watch else None
        if odd or (is_watch and proxy.trouble == "empty"):
            self.send_response(200)
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.write(odd + b"\n" if odd else b"")
            return
        if proxy.trouble == 429 or (proxy.trouble == 410 and is_watch):
            answer = json.dumps(EXPIRED).encode() + b"\n"
            self.send_response(429 if proxy.trouble == 429 else 200)
            self.send_header("Retry-After", "1")
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.write(answer)
            return
        context = ssl.create_default_context(cafile=proxy.cluster.ca_file)
        link = http.client.HTTPSConnection("127.0.0.1", proxy.cluster.port, context=context)
        with contextlib.closing(link), contextlib.suppress(OSError, http.client.HTTPException):
            link.request(self.command, self.path, body, dict(self.headers))
            proxy.upstreams.append(link.sock)
            silences = proxy.silences
            response = link.getresponse()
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
    def __init__(self, cluster, folder):
        self.cluster, self.trouble, self.requests, self.upstreams = cluster, None, [], []
        self.unserved = None  # The start of the paths that are not found.
        self.failing = None  # A part of the method and path of the requests that get a 500.
        self.odd_lines = {}  # By path, what its next watch gets in place of its events.
        self.silences = 0
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.proxy, self.kubeconfig = self, folder / "proxied-kubeconfig"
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
        """ "down", "empty" watches, 429, 410 or None. Open watches are cut."""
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
