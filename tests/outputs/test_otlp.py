"""OTLP from a running agent, to our own receiver and to OpenTelemetry's."""

import contextlib
import json
import os
import select
import signal
import subprocess
import tempfile
import time
from collections import Counter

import pytest
from opentelemetry.proto.metrics.v1.metrics_pb2 import (
    AGGREGATION_TEMPORALITY_CUMULATIVE,
    AGGREGATION_TEMPORALITY_DELTA,
)

from gpuward.model import metrics
from gpuward.outputs.otlp.names import translate
from gpuward.util.tasks import MOST_SPARE_THREADS
from tests.support import tools
from tests.support.agent import clean_environment, gpuward, thread_count
from tests.support.certificates import certificates
from tests.support.collector import Collector, attributes_of
from tests.support.kubelet import devices, message, pod
from tests.support.tools import eventually

OFTEN = "otlp.interval=300ms"
PROTOCOLS = pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
CATALOGUE = {
    metric.name: metric
    for group in (metrics.DEVICE_METRICS, metrics.READINGS, metrics.PROCESS_METRICS)
    for metric in (*group, *metrics.HEALTH_METRICS, metrics.ALLOCATION_INFO)
    if metric is not metrics.SAMPLE_AGE
}


def lacking_in(collector, page):
    """The page's series that the latest export does not have with the same value."""
    exported = {}
    for point in collector.points():
        exported.setdefault((point.name, point.value), []).append(point.attributes.items())
    lacking = []
    for name, labels, value in page.series:
        if name in CATALOGUE:
            own = {label: text for label, text in labels.items() if label != "node"}
            instrument, attributes = translate(CATALOGUE[name], own)
            if not any(attributes.items() <= a for a in exported.get((instrument.name, value), ())):
                lacking.append((name, labels, value))
    return lacking


@PROTOCOLS
def test_decoded_values_equal_the_pages_over_mutual_tls(
    node, start_agent, kubelet_says, tmp_path, protocol
):
    gpu, other = node.add("h100", 2).devices
    node.add("k100-vdcu", 1)
    held = {"List": message(pod('a"b\n', devices("nvidia.com/gpu", gpu.uuid.decode())))}
    tls = certificates(tmp_path / "tls")
    with Collector(protocol, tls) as collector:
        variables = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"{collector.url}/base/",
            "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
            "OTEL_EXPORTER_OTLP_HEADERS": "Authorization=Bearer%20hunter2,x-team=gpu",
            "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip",
            "OTEL_METRIC_EXPORT_INTERVAL": "300",
            "OTEL_RESOURCE_ATTRIBUTES": "k8s.cluster.name=east",
            "REQUESTS_CA_BUNDLE": certificates(tmp_path / "another").ca,
        }
        agent = start_agent(*tls.settings("otlp"), kubelet_says(held), env=variables)
        node.xid(1, 48)
        agent.until(
            lambda page: (
                page.faults()
                and page.allocations()
                and page.values("activity_ratio")
                and not lacking_in(collector, page)
            )
        )
        record = eventually(
            lambda: [record for record in collector.records if record.event_name.endswith("raised")]
        )[0]
    uuid = gpu.uuid.decode()
    found = {
        (point.name, point.unit, point.kind, point.value)
        for point in collector.points()
        if point.attributes.get("hw.id") == uuid
    }
    assert found >= {
        ("hw.gpu.utilization", "1", "gauge", 0.87),
        ("hw.gpu.memory.usage", "By", "updowncounter", 64000 * 2**20),
        ("hw.gpu.memory.utilization", "1", "gauge", 64000 / 81559),
        ("hw.energy", "J", "counter", 7_200_500.25),
        ("hw.temperature", "Cel", "gauge", 61),
        ("hw.errors", "{error}", "counter", 2),
        ("gpuward.clock", "Hz", "gauge", 1965e6),
    }
    identities = Counter((p.name, *sorted(p.attributes.items())) for p in collector.points())
    assert [identity for identity, count in identities.items() if count > 1] == []
    assert collector.points("gpuward.allocation_info")[0].attributes["k8s.pod.name"] == 'a"b\n'
    assert collector.resource.items() >= {
        ("host.name", "test-node"),
        ("service.name", "gpuward"),
        ("k8s.cluster.name", "east"),
    }
    assert collector.headers["authorization"] == "Bearer hunter2"
    assert protocol == "grpc" or collector.paths == {"/base/v1/metrics", "/base/v1/logs"}
    event = json.loads(attributes_of(record)["gpuward.event"])
    assert event in agent.json("/api/v1/events")["events"]
    assert (record.severity_text, record.body.string_value) == ("ERROR", event["data"]["message"])
    assert attributes_of(record)["hw.id"] == other.uuid.decode()
    assert "hunter2" not in agent.log


def test_a_counter_that_falls_gets_a_new_start(node, start_agent):
    gpu = node.add("a100", 1).devices[0]
    with Collector() as collector:
        start_agent(f"otlp.metrics_endpoint={collector.url}/just/here", OFTEN)

        def energy(joules):
            gpu.energy = joules * 1000
            return eventually(
                lambda: [point for point in collector.points("hw.energy") if point.value == joules]
            )[0]

        first, grown, reset = energy(1000), energy(2000), energy(5)
    assert first.start == grown.start < grown.time < reset.start <= reset.time
    assert collector.paths == {"/just/here"}


def test_a_platforms_variables_are_honoured_or_reported(node, start_agent):
    gpu = node.add("a100", 1).devices[0]
    with Collector("grpc") as collector:
        variables = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url.removeprefix("http://"),
            "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc",
            "OTEL_EXPORTER_OTLP_INSECURE": "true",
            "OTEL_EXPORTER_OTLP_TIMEOUT": "0",
            "OTEL_EXPORTER_OTLP_COMPRESSION": "zstd",
            "OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE": "delta",
            # The SDK reads these itself.
            "OTEL_RESOURCE_ATTRIBUTES": "no pair",
            "OTEL_EXPERIMENTAL_RESOURCE_DETECTORS": "unheard-of",
            "OTEL_ATTRIBUTE_COUNT_LIMIT": "many",
            "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT": "-1",
        }
        agent = start_agent(OFTEN, env=variables)
        assert eventually(lambda: collector.points("hw.energy"))[0].value == 0 < gpu.energy
        eventually(lambda: collector.records)
    assert "unheard-of" in agent.log
    assert collector.temporality("hw.energy") == AGGREGATION_TEMPORALITY_DELTA
    assert collector.temporality("hw.gpu.memory.usage") == AGGREGATION_TEMPORALITY_CUMULATIVE
    for told in (agent.log, " ".join(agent.json("/api/v1/status")["problems"])):
        assert "OTEL_EXPORTER_OTLP_COMPRESSION='zstd' is ignored" in told


def test_variables_that_are_meant_for_others_pass_the_check():
    variables = {"OTEL_EXPORTER_OTLP_PROTOCOL": "http/json", "OTEL_EXPORTER_OTLP_TIMEOUT": "0"}
    result = gpuward("config", "check", env=clean_environment(**variables))
    assert result.returncode == 0
    assert "'http/json' is ignored" in result.stderr


@PROTOCOLS
def test_a_collector_that_hangs_or_dies_holds_nothing_up(node, start_agent, protocol):
    node.add("a100", 2)
    with Collector(protocol) as collector:
        collector.answering.clear()
        url = collector.url.replace("://", "://agent:hunter2@")
        settings = f"otlp.endpoint={url}", f"otlp.protocol={protocol}", "otlp.timeout=500ms"
        agent = start_agent(*settings, "otlp.interval=100ms")

        def threads_until(errors):
            """gRPC's own come and go with each attempt."""
            counts = [thread_count(agent.process.pid)]
            while agent.scrape().value("sink_errors_total", sink="otlp") < errors:
                time.sleep(0.05)
                counts.append(thread_count(agent.process.pid))
            return counts

        early = threads_until(4)
        node.xid(0, 79)
        agent.until(lambda page: page.faults())
        threads_until(10)
        assert min(threads_until(13)) <= max(early) + MOST_SPARE_THREADS
        collector.answering.set()
        collector.stop()
        node.xid(1, 48)
        agent.until(lambda page: len(page.faults()) == 2 and not page.value("sink_up", sink="otlp"))
        assert "hunter2" not in agent.log + json.dumps(agent.json("/api/v1/status"))
        collector.start()
        agent.until(lambda page: page.value("sink_up", sink="otlp"))
        wanted = {event["id"] for event in agent.json("/api/v1/events")["events"]}
        eventually(
            lambda: wanted <= {attributes_of(r)["cloudevents.event_id"] for r in collector.records}
        )


@contextlib.contextmanager
def otel_tui():
    """Yields its two ports, and a function that presses a key and returns the screen."""
    http, grpc = tools.free_ports(2)
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:

        def tmux(*words):
            command = [tools.require("tmux"), "-f", "/dev/null", "-S", f"{folder}/tmux", *words]
            return subprocess.check_output(command, text=True)

        def look(*keys):
            tmux("send-keys", *keys)
            return tmux("capture-pane", "-p")

        # Or tmux would end with otel-tui, and race with our own `kill-server`.
        tmux("start-server", ";", "set", "-s", "exit-empty", "off")
        flags = f"--host 127.0.0.1 --http {http} --grpc {grpc} --disable-internal-metrics"
        window = "-d", "-x", "220", "-y", "250", "-P", "-F", "#{pane_pid}"
        process = os.pidfd_open(
            int(tmux("new", *window, tools.require("otel-tui"), *flags.split()))
        )
        try:
            eventually(lambda: tools.is_listening(http) and tools.is_listening(grpc), "otel-tui")
            eventually(lambda: "Traces" in look())
            yield {"http/protobuf": http, "grpc": grpc}, look
        finally:
            # otel-tui would outlive tmux: it takes the hang-up as an order to reload its settings.
            with contextlib.suppress(ProcessLookupError):
                signal.pidfd_send_signal(process, signal.SIGKILL)
            has_ended, _, _ = select.select([process], [], [], 60)
            os.close(process)
            assert has_ended
            tmux("kill-server")


@PROTOCOLS
def test_the_collectors_own_receiver_accepts_metrics_and_events(node, start_agent, protocol):
    node.add("t4", 1)
    with otel_tui() as (ports, look):
        url = f"http://127.0.0.1:{ports[protocol]}"
        agent = start_agent(f"otlp.endpoint={url}", f"otlp.protocol={protocol}", "otlp.interval=2s")
        node.xid(0, 79)
        look("Tab")
        eventually(lambda: all(name in look() for name in ("hw.power", "hw.energy", "gpuward.")))
        look("Tab")
        eventually(lambda: "Fault xid-79" in look())
        assert agent.scrape().value("sink_errors_total", sink="otlp") == 0


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        (["otlp.endpoint=collector:4317"], "write SCHEME://HOST:PORT"),
        (["otlp.endpoint=http://127.0.0.1:1", "otlp.headers=hunter2"], "not NAME=VALUE"),
        (["otlp.endpoint=http://127.0.0.1:1", "otlp.ca_file=/absent"], "not https://"),
        (["otlp.endpoint=https://127.0.0.1:1", "otlp.ca_file=/absent"], "cannot read /absent"),
        (["mqtt.url=mqtt://:hunter2@127.0.0.1:1"], "no username"),
        (["mqtt.url=mqtt://127.0.0.1:1", "mqtt.password_file=/absent"], "/absent"),
        (["mqtt.topic_prefix=a/#"], "no + or #"),
    ],
)
def test_bad_settings_of_the_sinks_are_refused(settings, error):
    result = gpuward("config", "check", *(word for text in settings for word in ("--set", text)))
    assert (result.returncode, error in result.stderr) == (2, True), result.stderr
    assert "hunter2" not in result.stderr
