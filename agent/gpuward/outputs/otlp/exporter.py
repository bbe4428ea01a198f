"""Sends a request to the collector once, and says what became of it.

The SDK's own exporters say only whether an export failed, and never read a partial success. So the
SDK encodes the records, and the transports here carry them. Each is imported only if it is used.
"""

import re
from collections.abc import Callable
from typing import NamedTuple, Protocol

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2

from gpuward.model.secrets import HIDDEN
from gpuward.outputs.otlp.collector import Collector, ExportRefusedError, TransientError
from gpuward.outputs.otlp.records import ExportRequest
from gpuward.util.tasks import IMPORTING

LONGEST_CAUSE = 400  # Characters of a collector's message that are kept.
SHORTEST_TOKEN = 6  # A shorter header value is hidden only where it is a whole word.
LONGEST_WAIT = 3600.0  # A mistaken Retry-After must not silence the agent for good.


class Transport(Protocol):
    """A connection to the collector, over HTTP or gRPC."""

    def send(self, request: bytes, headers: dict[str, str]) -> bytes: ...

    def close(self) -> None: ...


class ExportOutcome(NamedTuple):
    """The result of one attempt to send a request."""

    message: str = ""  # The cause of a failure, or a warning that came with a success.
    rejected: int = 0  # How many points or log records are lost.
    retry_after: float | None = None  # If set, the request may be repeated after so many seconds.


class Exporter:
    """The sender of one OTLP signal's requests."""

    def __init__(self, collector: Collector) -> None:
        self._collector = collector
        self._transport: Transport | None = None
        self.channel = f"{collector.signal} to the OTLP collector {collector.url.public}"

    def send(self, request: ExportRequest) -> ExportOutcome:
        """Makes one attempt. This call blocks, and never raises."""
        headers: dict[str, str] = {}
        try:
            # Read each time, since a 401 for a token that has been rotated would lose the data.
            headers = self._collector.header_values()
            self._transport = self._transport or self._open()
            outcome = self._read(self._transport.send(request.body, headers))
        except ExportRefusedError as error:
            outcome = ExportOutcome(str(error), rejected=request.items)
            self._close()
        except Exception as error:  # No answer came. Whatever a library raises, the agent goes on.
            wait = error.wait if isinstance(error, TransientError) else 0
            outcome = ExportOutcome(str(error), retry_after=min(wait, LONGEST_WAIT))
            self._close()
        rejected = max(0, min(outcome.rejected, request.items))
        return outcome._replace(
            message=_fit_for_the_log(outcome.message, headers), rejected=rejected
        )

    def _open(self) -> Transport:
        make: Callable[[Collector], Transport]
        with IMPORTING:  # Certificates are read outside this lock, since a mount can hang.
            if self._collector.protocol == "grpc":
                from gpuward.outputs.otlp.over_grpc import GrpcTransport

                make = GrpcTransport
            else:
                from gpuward.outputs.otlp.over_http import HttpTransport

                make = HttpTransport
        return make(self._collector)

    def _close(self) -> None:
        """The next attempt starts afresh, and so reads rotated certificates."""
        if self._transport:
            self._transport.close()
            self._transport = None

    def _read(self, body: bytes) -> ExportOutcome:
        """A success can still reject some of the items, or carry a warning."""
        try:
            if self._collector.signal == "logs":
                logs = logs_service_pb2.ExportLogsServiceResponse.FromString(body).partial_success
                return ExportOutcome(logs.error_message, logs.rejected_log_records)
            part = metrics_service_pb2.ExportMetricsServiceResponse.FromString(body).partial_success
            return ExportOutcome(part.error_message, part.rejected_data_points)
        except DecodeError:  # Some receivers answer `OK` or `{}`.
            return ExportOutcome()


def _fit_for_the_log(message: str, headers: dict[str, str]) -> str:
    """Without the headers' secrets, and of a bounded length."""
    for value in filter(None, headers.values()):
        # A collector may also quote a token without the `Bearer` before it.
        for secret in (value, value.split()[-1]):
            pattern = re.escape(secret)
            if len(secret) < SHORTEST_TOKEN:  # Or a tenant `1` would garble `HTTP 401`.
                pattern = rf"(?<![\w.]){pattern}(?!\w)"
            message = re.sub(pattern, HIDDEN, message)
    # An object's address differs at every attempt, so each would be logged as a new problem.
    return re.sub(r" at 0x[0-9a-f]+", "", message)[:LONGEST_CAUSE]
