"""OpenTelemetry's standard variables, and how they combine with our own settings."""

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.metrics.v1.metrics_pb2 import AGGREGATION_TEMPORALITY_DELTA
from opentelemetry.sdk.resources import Resource

from gpuward.config.loader import load
from gpuward.config.otel_variables import PREFIX, OtelVariables
from gpuward.model import metrics
from gpuward.outputs.otlp.records import MetricRecords
from gpuward.outputs.otlp.settings import collectors_of


def read(*assignments, **short):
    """The settings, each signal's collector, and the warnings."""
    environment = {
        name if name.startswith("OTEL_") else PREFIX + name: value for name, value in short.items()
    }
    otlp = load(None, assignments, environment).otlp
    variables = OtelVariables(environment, otlp.protocol)
    found = {collector.signal: collector for collector in collectors_of(otlp, variables)}
    return otlp, found, list(variables.ignored.values())


def urls(*assignments, **variables):
    _, found, warnings = read(*assignments, **variables)
    assert not warnings
    return [collector.url.public for collector in found.values()]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("PROTOCOL", "http/json"),
        ("LOGS_PROTOCOL", "thrift"),
        ("COMPRESSION", "zstd"),
        ("METRICS_COMPRESSION", "zstd"),
        ("TIMEOUT", "-1"),
        ("TIMEOUT", "9" * 5000),
        ("LOGS_TIMEOUT", "²"),
        ("INSECURE", "1"),
        ("CERTIFICATE", "~nobody-at-all/ca"),
        ("METRICS_TEMPORALITY_PREFERENCE", "sometimes"),
        ("METRICS_ENDPOINT", "collector:4317"),
        ("LOGS_ENDPOINT", "ftp://me:hunter2@collector"),
        ("OTEL_METRIC_EXPORT_INTERVAL", "0"),
        ("OTEL_METRIC_EXPORT_TIMEOUT", "soon"),
        ("OTEL_METRICS_EXPORTER", "console"),
        ("OTEL_SDK_DISABLED", "yes"),
    ],
    ids=lambda text: text[:30],
)
def test_a_value_that_cannot_be_used_is_as_good_as_unset_and_is_told(name, value):
    for others in ({}, {"ENDPOINT": "http://collector"}):
        *found, (warning,) = read(**others, **{name: value})
        assert repr(found) == repr(list(read(**others)[:2]))
        assert name in warning
        assert "hunter2" not in warning


def test_a_grpc_endpoint_with_no_scheme_has_tls_unless_it_is_insecure():
    plain, secure = "http://c:4317", "https://c:4317"
    assert urls(ENDPOINT="c:4317", PROTOCOL="GRPC") == [secure] * 2
    assert urls("otlp.protocol=grpc", ENDPOINT="dns:///c:4317", INSECURE="True") == [plain] * 2
    assert urls(ENDPOINT="c:4317", PROTOCOL="grpc", LOGS_INSECURE="true") == [secure, plain]
    assert urls(LOGS_ENDPOINT="c:4317", LOGS_PROTOCOL="grpc", INSECURE="true") == [plain]
    assert urls(ENDPOINT=secure, PROTOCOL="grpc", INSECURE="true") == [secure] * 2


@pytest.mark.parametrize(
    ("protocol", "endpoint"),
    [("http/protobuf", "c:4317"), ("grpc", "unix:/run/otel"), ("grpc", "http://[c")],
)
def test_an_endpoint_that_cannot_be_used_leaves_otlp_off(protocol, endpoint):
    _, found, (warning,) = read(f"otlp.protocol={protocol}", ENDPOINT=endpoint, PROTOCOL="grpc")
    assert not found
    assert "OTEL_EXPORTER_OTLP_ENDPOINT is ignored" in warning


@pytest.mark.parametrize(
    ("variables", "seconds"),
    [
        ({"TIMEOUT": "0"}, [300, 300]),
        ({"TIMEOUT": "2500", "LOGS_TIMEOUT": "0"}, [2.5, 300]),
        ({"TIMEOUT": "3s", "METRICS_TIMEOUT": " "}, [3, 3]),
        ({"OTEL_METRIC_EXPORT_TIMEOUT": "2000"}, [2, 10]),
        ({"OTEL_METRIC_EXPORT_TIMEOUT": "30000"}, [10, 10]),
    ],
)
def test_timeouts_are_milliseconds_and_0_is_the_longest(variables, seconds):
    found = read(ENDPOINT="http://c", **variables)[1]
    assert [collector.timeout for collector in found.values()] == seconds


def test_a_setting_beats_its_variable_and_a_signals_variable_beats_both():
    _, found, _ = read(
        "otlp.compression=none",
        ENDPOINT="http://c",
        COMPRESSION="gzip",
        LOGS_COMPRESSION="GZIP",
        HEADERS="a=1,b=2",
        LOGS_HEADERS="b=3",
    )
    assert [(collector.compression, collector.header_values()) for collector in found.values()] == [
        ("none", {"a": "1", "b": "2"}),
        ("gzip", {"a": "1", "b": "3"}),
    ]


def test_signals_can_be_turned_off():
    choices = {"OTEL_METRICS_EXPORTER": " None", "OTEL_LOGS_EXPORTER": "console, otlp"}
    assert list(read(ENDPOINT="http://c", **choices)[1]) == ["logs"]
    assert urls(ENDPOINT="http://c", OTEL_SDK_DISABLED="TRUE") == []


@pytest.mark.parametrize(("given", "meant"), [("Delta", "delta"), ("LowMemory", "cumulative")])
def test_temporality(given, meant):
    assert read(METRICS_TEMPORALITY_PREFERENCE=given)[0].temporality == meant


def test_deltas_start_from_a_baseline_and_survive_a_reset():
    records, found = MetricRecords(Resource({}), as_deltas=True), []
    for now, total in ((10, 1000), (20, 1003), (30, 1003), (40, 2)):
        request = records.request([(metrics.SINK_ERRORS, {"sink": "a"}, total)], now)
        (resource,) = ExportMetricsServiceRequest.FromString(request.body).resource_metrics
        for metric in resource.scope_metrics[0].metrics:
            assert metric.sum.aggregation_temporality == AGGREGATION_TEMPORALITY_DELTA
            (point,) = metric.sum.data_points
            found.append((point.start_time_unix_nano, point.time_unix_nano, point.as_double))
    assert found == [(10, 20, 3), (20, 30, 0), (31, 40, 2)]
