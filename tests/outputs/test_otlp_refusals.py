"""What a collector will not take, answer by answer, as OTLP's specification lists them."""

import asyncio
import time
from email.utils import formatdate
from types import SimpleNamespace

import grpc
import pytest
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceResponse,
)

from gpuward.config.loader import load
from gpuward.config.otel_variables import OtelVariables
from gpuward.health.state import HealthState, Memory
from gpuward.model import metrics
from gpuward.outputs.otlp import sink as otlp
from gpuward.outputs.otlp.exporter import LONGEST_WAIT, Exporter, ExportOutcome
from gpuward.outputs.otlp.over_http import LARGEST_ANSWER
from gpuward.outputs.otlp.records import ExportRequest
from gpuward.outputs.otlp.settings import collectors_of
from gpuward.util.errors import InputError
from tests.support.collector import Answer, Collector
from tests.support.sinks import RunningSink
from tests.support.tools import eventually

HTTP, GRPC = "http/protobuf", "grpc"
PROTOCOLS = pytest.mark.parametrize("protocol", [HTTP, GRPC])
BAD = {
    HTTP: Answer(400, Status(message="bad").SerializeToString()),
    GRPC: Answer("INVALID_ARGUMENT", b"bad"),
}
BUSY = {HTTP: Answer(503), GRPC: Answer("UNAVAILABLE")}


def targets(collector, protocol, signal, *settings):
    given = [f"otlp.{signal}_endpoint={collector.url}/{signal}", f"otlp.protocol={protocol}"]
    found = load(None, [*given, *settings], {}).otlp
    return list(collectors_of(found, OtelVariables({}, protocol)))


def outcomes(protocol, answers, *settings):
    with Collector(protocol) as collector:
        exporter = Exporter(*targets(collector, protocol, "logs", *settings))
        waiting = iter(answers)
        collector.answer = lambda _body: next(waiting)
        return [exporter.send(ExportRequest(b"", 1)) for _ in answers]


def running(collector, protocol, signal, interval=0.05):
    options = {"interval": interval, "as_deltas": False, "in_cluster": False}
    sink = otlp.OtlpSink(targets(collector, protocol, signal), "n", **options)
    state = SimpleNamespace(health=HealthState(Memory("boot"), started=0))
    return RunningSink(sink, sink.outbox, SimpleNamespace(state=state))


def retry_info(seconds):
    status = Status()
    status.details.add().Pack(RetryInfo(retry_delay={"seconds": seconds}))
    return (("grpc-status-details-bin", status.SerializeToString()),)


@pytest.fixture
def three_points(monkeypatch):
    found = [(metrics.SINK_UP, {"sink": name}, 1) for name in "abc"]
    monkeypatch.setattr(otlp, "of_everything", lambda *_, **__: found)


@pytest.mark.parametrize(
    ("protocol", "codes", "retryable"),
    [
        (
            HTTP,
            [302, 307, 400, 401, 403, 404, 408, 413, 429, *range(500, 506)],
            {429, 502, 503, 504},
        ),
        (
            GRPC,
            [code.name for code in grpc.StatusCode if code.name != "OK"],
            {
                "CANCELLED",
                "DEADLINE_EXCEEDED",
                "ABORTED",
                "OUT_OF_RANGE",
                "UNAVAILABLE",
                "DATA_LOSS",
            },
        ),
    ],
)
def test_each_code_is_retried_or_dropped(protocol, codes, retryable):
    found = outcomes(protocol, [Answer(code) for code in codes])
    for code, outcome in zip(codes, found, strict=True):
        assert outcome[1:] == ((0, 0) if code in retryable else (1, None)), code
        assert str(code) in outcome.message


def test_retry_after_is_seconds_or_a_date():
    tomorrow = formatdate(time.time() + 86400, usegmt=True)
    waits = {"7": 7, tomorrow: LONGEST_WAIT, formatdate(0): 0, "soon": 0, "-1": 0}
    found = outcomes(HTTP, [Answer(429, headers=[("Retry-After", text)]) for text in waits])
    assert [outcome.retry_after for outcome in found] == list(waits.values())


def test_retry_info_gives_the_wait_and_makes_exhaustion_pass():
    alone = RetryInfo(retry_delay={"nanos": 500_000_000}).SerializeToString()
    answers = [
        Answer("UNAVAILABLE", headers=retry_info(30)),
        Answer("RESOURCE_EXHAUSTED", headers=retry_info(0)),
        Answer("RESOURCE_EXHAUSTED", headers=(("google.rpc.retryinfo-bin", alone),)),
        Answer("RESOURCE_EXHAUSTED", headers=(("grpc-status-details-bin", b"\xff"),)),
        Answer("INVALID_ARGUMENT", headers=retry_info(30)),
    ]
    assert [outcome.retry_after for outcome in outcomes(GRPC, answers)] == [30, 0, 0.5, None, None]


@PROTOCOLS
def test_a_success_is_read_and_never_retried(protocol):
    def partly(**fields):
        return Answer(body=ExportLogsServiceResponse(partial_success=fields).SerializeToString())

    *found, too_large = outcomes(
        protocol,
        [
            Answer(body=b"{}"),
            partly(error_message="a warning"),
            partly(rejected_log_records=9, error_message="token hunter2 may not"),
            Answer(body=bytes(LARGEST_ANSWER + 1)),
        ],
        "otlp.headers=authorization=Bearer hunter2",
    )
    assert found == [
        ExportOutcome(),
        ExportOutcome("a warning"),
        ExportOutcome("token <hidden> may not", 1),
    ]
    assert too_large[1:] == (1, None)


def test_a_short_header_value_does_not_garble_the_cause():
    answer = Answer(401, Status(message="tenant 1 may not").SerializeToString())
    (found,) = outcomes(HTTP, [answer], "otlp.headers=X-Scope-OrgID=1")
    assert found.message == "HTTP 401 tenant <hidden> may not"


@PROTOCOLS
def test_a_bad_event_is_sent_once_and_takes_no_other_with_it(protocol):
    bodies = []

    def answer(body):
        bodies.append(body)
        if len(bodies) <= 2:
            return BUSY[protocol]
        return BAD[protocol] if b"poison" in body else Answer()

    with Collector(protocol) as collector, running(collector, protocol, "logs") as sink:
        collector.answer = answer
        sink.tell("before", "poison", "after")
        eventually(lambda: len(collector.records) == 2 and sink.value("up"))
        assert [record.body.string_value for record in collector.records] == ["before", "after"]
        assert sum(b"poison" in body for body in bodies) == 1
        assert (sink.value("dropped_total"), sink.value("errors_total")) == (1, 3)
        assert "were refused, and are dropped" in sink.problem
        assert sink.problem.endswith(" bad")


@PROTOCOLS
@pytest.mark.usefixtures("three_points")
def test_refused_and_rejected_points_are_counted_and_not_sent_again(protocol):
    part = {"rejected_data_points": 2, "error_message": "too old"}
    partly = Answer(body=ExportMetricsServiceResponse(partial_success=part).SerializeToString())
    answers, bodies = iter([BAD[protocol], partly]), []

    def answer(body):
        bodies.append(body)
        return next(answers, Answer())

    with Collector(protocol) as collector:
        collector.answer = answer
        with running(collector, protocol, "metrics") as sink:
            eventually(lambda: sink.value("up"))
            assert (sink.value("dropped_points_total"), sink.value("dropped_total")) == (5, 0)
            assert sink.problem.endswith("too old")
            collector.answer = lambda _body: partly
            eventually(lambda: sink.value("up") == 0)
    assert len(set(bodies)) == len(bodies)


@pytest.mark.parametrize("signal", ["metrics", "logs"])
@pytest.mark.usefixtures("three_points")
def test_the_same_request_comes_again_after_the_wait_that_was_asked_for(monkeypatch, signal):
    pauses, bodies, sleep = [], [], asyncio.sleep

    async def note_pause(seconds):
        """Time hardly passes, so the next export never falls due."""
        if 1 <= len(bodies) <= 3:
            pauses.append(seconds)
        await (asyncio.Event().wait() if len(bodies) > 3 else sleep(0))

    def answer(body):
        bodies.append(body)
        return Answer(429, headers=[("Retry-After", "100")]) if len(bodies) <= 3 else Answer()

    monkeypatch.setattr(asyncio, "sleep", note_pause)
    with Collector() as collector:
        collector.answer = answer
        with running(collector, HTTP, signal, interval=3600) as sink:
            sink.tell("one")
            eventually(lambda: sink.value("up"))
            assert sink.value("dropped_total") == sink.value("dropped_points_total") == 0
    assert bodies == bodies[:1] * 4
    for pause, ceiling in zip(pauses, (0.5, 1, 2), strict=True):
        assert ceiling / 2 <= pause - 100 <= ceiling


@pytest.mark.usefixtures("three_points")
def test_points_that_wait_until_newer_ones_are_due_are_counted():
    with Collector() as collector:
        collector.answer = lambda _body: BUSY[HTTP]
        with running(collector, HTTP, "metrics") as sink:
            assert eventually(lambda: sink.value("dropped_points_total")) % 3 == 0
            assert "still trying: HTTP 503" in sink.problem


def test_a_header_file_is_read_as_written_or_refused(tmp_path):
    file = tmp_path / "headers"
    (target,) = targets(Collector(), HTTP, "logs", f"otlp.headers_file={file}")
    file.write_bytes("\ufeffX-Team:\u00a0gpu\r\nx-token=a%20b  c\r\n".encode())
    assert target.header_values() == {"x-team": "gpu", "x-token": "a%20b  c"}
    file.write_bytes("x-token=a\u00a0b".encode())
    with pytest.raises(InputError, match="plain ASCII"):
        target.header_values()


def test_a_rotated_token_is_used_before_anything_is_refused(tmp_path):
    file = tmp_path / "headers"
    with Collector() as collector:
        exporter = Exporter(*targets(collector, HTTP, "logs", f"otlp.headers_file={file}"))
        assert exporter.send(ExportRequest(b"", 1)).retry_after == 0  # The file is not there yet.
        for token in ("old", "new"):
            file.write_text(f"x-token={token}")
            assert exporter.send(ExportRequest(b"", 1)) == ExportOutcome()
            assert collector.headers["x-token"] == token
