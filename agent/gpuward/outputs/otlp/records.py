"""Requests, from the SDK's records, which are made straight from measurements and events.

Its instruments would keep a copy of every series, and could not restart a counter.
"""

from collections.abc import Iterator
from datetime import datetime
from math import isfinite
from typing import Any, NamedTuple

import msgspec
from opentelemetry.exporter.otlp.proto.common.log_encoder import encode_logs
from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics
from opentelemetry.logs import LogRecord, SeverityNumber
from opentelemetry.sdk.logs import ReadableLogRecord
from opentelemetry.sdk.metrics import export
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from gpuward import __version__
from gpuward.model import metrics
from gpuward.model.events import CloudEvent, Level
from gpuward.model.metrics import Measurement
from gpuward.outputs.otlp import names
from gpuward.outputs.otlp.names import Instrument

SCOPE = InstrumentationScope("gpuward", __version__)
FORGET_AFTER_NS = 600 * 10**9
IDENTITY = {"model": "hw.model", "serial": "hw.serial_number", "driver": "hw.driver_version"}
SEVERITIES = {
    Level.INFO: SeverityNumber.INFO,
    Level.WARNING: SeverityNumber.WARN,
    Level.ERROR: SeverityNumber.ERROR,
}

Point = tuple[Instrument, dict[str, str], float, bool]


class Request(NamedTuple):
    """An encoded export, and how many points or log records are in it."""

    body: bytes
    items: int


class _Run(NamedTuple):
    start: int
    seen: int
    value: float


def _points(found: list[Measurement]) -> Iterator[Point]:
    """The last item: whether the series is known to have been 0 until it first appeared."""
    identities: dict[tuple[str, str], dict[str, str]] = {}
    used: dict[tuple[str, str], float] = {}
    for metric, labels, value in found:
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
        yield instrument, attributes, float(value), metric in metrics.HEALTH_METRICS
        if metric.name == "memory_used_bytes":
            used[device] = value
        elif metric.name == "memory_total_bytes" and value and device in used:
            yield names.MEMORY_SHARE, attributes, used[device] / value, False


class MetricRecords:
    """A start equal to the time says that the true start of a cumulative sum is unknown."""

    def __init__(self, resource: Resource, as_deltas: bool) -> None:
        """`as_deltas` is for counters alone: sums that can fall are always cumulative."""
        self._resource, self._as_deltas = resource, as_deltas
        self._runs: dict[int, _Run] = {}
        self._before: int | None = None

    def request(self, found: list[Measurement], now: int) -> Request:
        families: dict[Instrument, list[export.NumberDataPoint]] = {}
        for instrument, attributes, value, from_zero in _points(found):
            start = 0
            if instrument.kind != "gauge":
                start, value = self._sum(instrument, attributes, value, from_zero, now)
            # A total of unknown age is only the baseline for the next delta.
            if not (self._is_delta(instrument) and start == now):
                point = export.NumberDataPoint(attributes, start, now, value)
                families.setdefault(instrument, []).append(point)
        oldest = min(now - FORGET_AFTER_NS, self._before or now)
        self._runs = {key: run for key, run in self._runs.items() if run.seen >= oldest}
        self._before = now
        scoped = export.ScopeMetrics(SCOPE, [self._metric(*pair) for pair in families.items()], "")
        data = export.MetricsData([export.ResourceMetrics(self._resource, [scoped], "")])
        return Request(encode_metrics(data).SerializeToString(), sum(map(len, families.values())))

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
        """The point's start and value."""
        key = hash((instrument.name, *attributes.items()))
        run = self._runs.get(key)
        counted = 0.0
        if run is None:
            start = (self._before or now) if from_zero else now
        elif instrument.kind == "counter" and value < run.value:
            start = run.seen + 1
        elif self._is_delta(instrument):
            start, counted = run.seen, run.value
        else:
            start = run.start
        self._runs[key] = _Run(start, now, value)
        return start, value - counted

    def _metric(
        self, instrument: Instrument, points: list[export.NumberDataPoint]
    ) -> export.Metric:
        kinds = export.AggregationTemporality
        temporality = kinds.DELTA if self._is_delta(instrument) else kinds.CUMULATIVE
        data = (
            export.Gauge(points)
            if instrument.kind == "gauge"
            else export.Sum(points, temporality, instrument.kind == "counter")
        )
        return export.Metric(instrument.name, instrument.help, instrument.unit, data)


def event_request(payload: bytes, resource: Resource) -> Request:
    event = msgspec.json.decode(payload, type=CloudEvent)
    data, severity = event.data, SEVERITIES[event.level]
    attributes: dict[str, Any] = {
        **{
            f"cloudevents.event_{n}": getattr(event, n) for n in ("id", "source", "type", "subject")
        },
        **{f"gpuward.{n}": data[n] for n in ("reason", "severity", "action", "drill") if n in data},
        **({"hw.id": data["uuid"]} if data.get("uuid") else {}),
        "gpuward.event": payload.decode(),
    }
    record = LogRecord(
        timestamp=round(datetime.fromisoformat(event.time).timestamp() * 1000) * 10**6,
        severity_text=severity.name,
        severity_number=severity,
        body=data["message"],
        attributes=attributes,
        event_name=event.type,
    )
    return Request(encode_logs([ReadableLogRecord(record, resource, SCOPE)]).SerializeToString(), 1)
