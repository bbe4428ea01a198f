"""Encodes measurements and events as OTLP requests.

The SDK encodes the events, the resource and each metric's description. Its instruments would keep a
copy of every series, and could not restart a counter, so the points are added to its message here.
"""

from collections.abc import Iterator
from datetime import datetime
from functools import cache
from math import isfinite
from typing import Any, NamedTuple

import msgspec
from opentelemetry.exporter.otlp.proto.common.log_encoder import encode_logs
from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics
from opentelemetry.logs import LogRecord, SeverityNumber
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.metrics.v1.metrics_pb2 import NumberDataPoint
from opentelemetry.sdk.logs import ReadableLogRecord
from opentelemetry.sdk.metrics import export
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from gpuward import __version__
from gpuward.model import metrics
from gpuward.model.components import Component
from gpuward.model.events import CloudEvent, Level
from gpuward.model.metrics import Measurement
from gpuward.outputs.otlp import names
from gpuward.outputs.otlp.names import Instrument

SCOPE = InstrumentationScope("gpuward", __version__)
# A sum that has been absent for this long starts afresh if it comes back.
FORGET_AFTER_NS = 600 * 10**9
# The labels of `device_info` that the conventions ask for on every `hw.gpu.*` point.
IDENTITY = {"model": "hw.model", "serial": "hw.serial_number", "driver": "hw.driver_version"}
SEVERITIES = {
    Level.INFO: SeverityNumber.INFO,
    Level.WARNING: SeverityNumber.WARN,
    Level.ERROR: SeverityNumber.ERROR,
}


class ExportRequest(NamedTuple):
    """An encoded export, and how many points or log records are in it."""

    body: bytes
    items: int


class _Point(NamedTuple):
    """One series' value, in OpenTelemetry's terms."""

    instrument: Instrument
    attributes: dict[str, str]
    value: float
    from_zero: bool  # The series is known to have been 0 until it first appeared.


_Timed = tuple[dict[str, str], int, float]  # A point's attributes, start time and value.


class _LastSum(NamedTuple):
    """The last point of one sum. Times are Unix time in nanoseconds."""

    start: int
    seen: int
    value: float


def _points(measurements: list[Measurement]) -> Iterator[_Point]:
    """It relies on their order: a device's identity first, and memory used before its total."""
    identities: dict[tuple[str, str], dict[str, str]] = {}
    used: dict[tuple[str, str], float] = {}
    for metric, labels, value in measurements:
        if not isfinite(value):
            continue
        instrument, attributes = names.translate(metric, labels)
        device = labels.get("vendor", ""), labels.get("gpu", "")
        if metric is metrics.DEVICE_INFO:
            identities[device] = {new: labels[old] for old, new in IDENTITY.items() if labels[old]}
        elif instrument.name.startswith("hw.") and not attributes.get("hw.id"):
            attributes["hw.id"] = "-".join(device)  # Required, even if the driver gives no UUID.
        if instrument.name.startswith("hw.gpu."):
            attributes |= identities[device]
        yield _Point(instrument, attributes, float(value), metric in metrics.HEALTH_METRICS)
        if metric.name == "memory_used_bytes":
            used[device] = value
        elif metric.name == "memory_total_bytes" and value and device in used:
            yield _Point(names.MEMORY_SHARE, attributes, used[device] / value, from_zero=False)


def _encoded_attribute(attribute: tuple[str, str]) -> bytes:
    """A point with only this attribute. Protobuf reads messages that are joined as one."""
    # Text from the environment or a file name may not be UTF-8.
    name, text = attribute[0], attribute[1].encode(errors="replace").decode()
    pair = KeyValue(key=name, value=AnyValue(string_value=text))
    return bytes(NumberDataPoint(attributes=[pair]).SerializeToString())


class MetricRecords:
    """The encoder of metrics. It remembers each sum's last point, to give the next its start time.

    As OTLP defines, a start that equals the point's own time means that the true start is unknown.
    """

    def __init__(self, resource: Resource, as_deltas: bool) -> None:
        """`as_deltas` applies to counters only: sums that can fall are always cumulative."""
        self._resource, self._as_deltas = resource, as_deltas
        self._sums: dict[int, _LastSum] = {}
        self._last_export: int | None = None

    def request(self, measurements: list[Measurement], now: int) -> ExportRequest:
        families: dict[Instrument, list[_Timed]] = {}
        for instrument, attributes, value, from_zero in _points(measurements):
            start = 0
            if instrument.kind != "gauge":
                start, value = self._sum(instrument, attributes, value, from_zero, now)
            # A total of unknown age is only the baseline for the next delta.
            if not (self._is_delta(instrument) and start == now):
                families.setdefault(instrument, []).append((attributes, start, value))
        oldest = min(now - FORGET_AFTER_NS, self._last_export or now)
        self._sums = {key: last for key, last in self._sums.items() if last.seen >= oldest}
        self._last_export = now
        return ExportRequest(self._encode(families, now), sum(map(len, families.values())))

    def _encode(self, families: dict[Instrument, list[_Timed]], now: int) -> bytes:
        scoped = export.ScopeMetrics(SCOPE, [self._describe(one) for one in families], "")
        data = export.MetricsData([export.ResourceMetrics(self._resource, [scoped], "")])
        message = encode_metrics(data)
        described = message.resource_metrics[0].scope_metrics[0].metrics
        encoded = cache(_encoded_attribute)  # Thousands of points share a few hundred of them.
        for metric, (instrument, points) in zip(described, families.items(), strict=True):
            added = (metric.gauge if instrument.kind == "gauge" else metric.sum).data_points
            del added[:]
            for attributes, start, value in points:
                point = added.add(start_time_unix_nano=start, time_unix_nano=now, as_double=value)
                point.MergeFromString(b"".join(map(encoded, attributes.items())))
        return bytes(message.SerializeToString())

    def _is_delta(self, instrument: Instrument) -> bool:
        return self._as_deltas and instrument.kind == "counter"

    def _sum(
        self,
        instrument: Instrument,
        attributes: dict[str, str],
        value: float,
        from_zero: bool,
        now: int,
    ) -> tuple[int, float]:
        """The start time and the value of a sum's next point."""
        key = hash((instrument.name, *attributes.items()))
        last = self._sums.get(key)
        counted = 0.0
        if last is None:
            start = (self._last_export or now) if from_zero else now
        elif instrument.kind == "counter" and value < last.value:
            start = last.seen + 1  # It has been reset since the last export.
        elif self._is_delta(instrument):
            start, counted = last.seen, last.value
        else:
            start = last.start
        self._sums[key] = _LastSum(start, now, value)
        return start, value - counted

    def _describe(self, instrument: Instrument) -> export.Metric:
        """The SDK writes a metric's kind only with a point, so it is given an empty one."""
        points = [export.NumberDataPoint({}, 0, 0, 0.0)]
        kinds = export.AggregationTemporality
        temporality = kinds.DELTA if self._is_delta(instrument) else kinds.CUMULATIVE
        data = (
            export.Gauge(points)
            if instrument.kind == "gauge"
            else export.Sum(points, temporality, instrument.kind == "counter")
        )
        return export.Metric(instrument.name, instrument.help, instrument.unit, data)


def event_request(event: CloudEvent, resource: Resource) -> ExportRequest:
    """One event, as a log record."""
    data = event.data
    attributes: dict[str, Any] = {
        f"cloudevents.event_{name}": getattr(event, name)
        for name in ("id", "source", "type", "subject")
    }
    for name in ("reason", "severity", "action", "drill"):
        if name in data:
            attributes[f"gpuward.{name}"] = data[name]
    if data.get("uuid"):
        attributes["hw.id"] = data["uuid"]
    if data.get("component"):
        labels = metrics.component_labels(msgspec.convert(data["component"], Component))
        attributes |= {f"gpuward.{name}": value for name, value in labels.items()}
    attributes["gpuward.event"] = msgspec.json.encode(event).decode()
    severity = SEVERITIES[event.level]
    record = LogRecord(
        timestamp=round(datetime.fromisoformat(event.time).timestamp() * 1000) * 10**6,
        severity_text=severity.name,
        severity_number=severity,
        body=event.message,
        attributes=attributes,
        event_name=event.type,
    )
    return ExportRequest(
        encode_logs([ReadableLogRecord(record, resource, SCOPE)]).SerializeToString(), 1
    )
