"""An OTLP receiver that decodes with OpenTelemetry's own messages, and keeps what it is sent."""

import gzip
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

import grpc
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as logs
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2 as metrics

from tests.support import tools


class Point(NamedTuple):
    """One decoded data point, with its metric's name, unit and kind."""

    name: str
    unit: str
    kind: str
    attributes: dict
    value: float
    start: int
    time: int


class Answer(NamedTuple):
    """The collector's answer to metric request. The default is a plain success."""

    code: int | str | None = None  # HTTP's number or gRPC's name for a failure.
    body: bytes = b""
    headers: tuple = ()  # For gRPC, trailers.


def attributes_of(owner):
    return {
        pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in owner.attributes
    }


def _points(metric):
    is_gauge = metric.HasField("gauge")
    kind = "gauge"
    if not is_gauge:
        kind = "counter" if metric.sum.is_monotonic else "updowncounter"
    for point in (metric.gauge if is_gauge else metric.sum).data_points:
        times = point.start_time_unix_nano, point.time_unix_nano
        yield Point(metric.name, metric.unit, kind, attributes_of(point), point.as_double, *times)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        body = gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body
        answer = self.server.collector.receive(self.path, self.headers.items(), body)
        self.send_response(answer.code or 200)
        for name, value in (*answer.headers, ("Content-Length", len(answer.body))):
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer.body)

    def log_message(self, *_):
        pass


class Collector(grpc.GenericRpcHandler):
    """An OTLP receiver on loopback, over HTTP or gRPC.

    While `answering` is clear, it takes requests and leaves them hanging.
    `answer` is given each request's body, and what it refuses is not kept.
    """

    def __init__(self, protocol="http/protobuf", tls=None):
        self._is_grpc = protocol == "grpc"
        self._tls = tls
        (self._port,) = tools.free_ports(1)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._port}"
        self.paths = set()
        self.headers = {}  # Of the latest request.
        self.resource = {}
        self.records = []  # Every log record so far.
        self.exports = 0  # Of metrics.
        self._latest = []
        self._server = None
        self.answer = lambda _body: Answer()
        self.answering = threading.Event()
        self.answering.set()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.answering.set()
        self.stop()

    def start(self):
        self._server = self._serve_grpc() if self._is_grpc else self._serve_http()

    def stop(self):
        if self._is_grpc:
            self._server.stop(0).wait()
        else:
            self._server.shutdown()
            self._server.server_close()

    def service(self, details):
        def export(body, context):
            answer = self.receive(details.method, details.invocation_metadata, body)
            if answer.code:
                context.set_trailing_metadata(answer.headers)
                context.abort(grpc.StatusCode[answer.code], answer.body.decode())
            return answer.body

        return grpc.unary_unary_rpc_method_handler(export)

    def receive(self, path, headers, body):
        self.paths.add(path)
        self.answering.wait()
        self.headers = {name.lower(): value for name, value in headers}
        if (answer := self.answer(body)).code:
            return answer
        if "logs" in path:
            for resource in logs.ExportLogsServiceRequest.FromString(body).resource_logs:
                self.records += resource.scope_logs[0].log_records
        else:
            (resource,) = metrics.ExportMetricsServiceRequest.FromString(body).resource_metrics
            self.resource = attributes_of(resource.resource)
            self._latest = resource.scope_metrics[0].metrics
            self.exports += 1
        return answer

    def temporality(self, name):
        return next(
            metric.sum.aggregation_temporality for metric in self._latest if metric.name == name
        )

    def points(self, name=None):
        """Those of the latest export."""
        return [
            point
            for metric in self._latest
            if name in (None, metric.name)
            for point in _points(metric)
        ]

    def _serve_http(self):
        server = ThreadingHTTPServer(("127.0.0.1", self._port), _Handler)
        server.collector, server.handle_error = self, lambda *_: None
        if self._tls:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=self._tls.ca)
            context.load_cert_chain(self._tls.cert, self._tls.key)
            context.verify_mode = ssl.CERT_REQUIRED
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        return server

    def _serve_grpc(self):
        server, address = grpc.server(ThreadPoolExecutor(8), [self]), f"127.0.0.1:{self._port}"
        if self._tls:
            ca, cert, key = (Path(path).read_bytes() for path in self._tls)
            server.add_secure_port(address, grpc.ssl_server_credentials([(key, cert)], ca, True))
        else:
            server.add_insecure_port(address)
        server.start()
        return server
