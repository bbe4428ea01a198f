"""Sends OTLP requests over gRPC."""

import contextlib
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

import grpc
from google.protobuf.message import DecodeError
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status

from gpuward.outputs.otlp.collector import USER_AGENT, Collector, ExportRefusedError, TransientError

METHODS = {
    "metrics": "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
    "logs": "/opentelemetry.proto.collector.logs.v1.LogsService/Export",
}
RETRYABLE = (
    "CANCELLED",
    "DEADLINE_EXCEEDED",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNAVAILABLE",
    "DATA_LOSS",
)


class GrpcTransport:
    """A gRPC channel to the collector. It makes one attempt for each call."""

    def __init__(self, collector: Collector) -> None:
        """This reads the certificates, and so blocks."""
        target = urlsplit(collector.url.public).netloc
        options = [("grpc.primary_user_agent", USER_AGENT)]
        compression = grpc.Compression.Gzip if collector.compression == "gzip" else None
        if collector.url.scheme == "http":
            self._channel = grpc.insecure_channel(target, options, compression)
        else:
            ca, cert, key = (path and path.read_bytes() for path in collector.tls)
            credentials = grpc.ssl_channel_credentials(ca, key or cert, cert)
            self._channel = grpc.secure_channel(target, credentials, options, compression)
        self._export = self._channel.unary_unary(METHODS[collector.signal])
        self._timeout = collector.timeout

    def send(self, request: bytes, headers: dict[str, str]) -> bytes:
        """Blocks, and returns the body of a success."""
        try:
            return bytes(self._export(request, self._timeout, tuple(headers.items())))
        except grpc.RpcError as error:
            code = error.code().name
            wait = next(_retry_delays(error), None)
            cause = f"{code} {error.details()}"
        # Without RetryInfo RESOURCE_EXHAUSTED means a request that will always be too large.
        if code in RETRYABLE or (code == "RESOURCE_EXHAUSTED" and wait is not None):
            raise TransientError(cause, wait or 0)
        raise ExportRefusedError(cause)

    def close(self) -> None:
        self._channel.close()


def _retry_delays(error: Any) -> Iterator[float]:
    """RetryInfo comes among the status's details, or from some servers in a trailer of its own."""
    for name, value in error.trailing_metadata() or ():
        with contextlib.suppress(DecodeError):
            found = []
            if name == "google.rpc.retryinfo-bin":
                found = [value]
            elif name == "grpc-status-details-bin":
                details = Status.FromString(value).details
                found = [detail.value for detail in details if detail.Is(RetryInfo.DESCRIPTOR)]
            for encoded in found:
                yield max(0, RetryInfo.FromString(encoded).retry_delay.ToNanoseconds() / 1e9)
