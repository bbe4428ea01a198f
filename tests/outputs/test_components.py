"""A fault on a part that is not an accelerator is exported under that part's own name."""

from array import array
from math import nan
from types import SimpleNamespace

import pytest
from opentelemetry.sdk.resources import Resource

from gpuward.config.loader import load
from gpuward.health.state import HealthState, Memory
from gpuward.model.components import Component
from gpuward.model.devices import Device
from gpuward.model.events import EventType, HealthEvent, cloud_event, fault_data
from gpuward.model.faults import Action, Fault, Scope, Severity, Verdict
from gpuward.model.metrics import SLOTS
from gpuward.model.readings import Sample, SampleStatus
from gpuward.model.vendors import Vendor
from gpuward.outputs.dcgm.counters import parse_counters
from gpuward.outputs.dcgm.exporter import DcgmExporter
from gpuward.outputs.http import Request
from gpuward.outputs.measurements import of_everything
from gpuward.outputs.otlp.records import MetricRecords, event_request
from gpuward.outputs.prometheus.route import MetricsRoute
from tests.support.agent import Scrape
from tests.support.collector import Collector, attributes_of

PORT_FAULT = Fault(
    subject="mlx5_0:1",
    component=Component("rdma-port", "mlx5_0:1", "mellanox", "0000:3b:00.1"),
    reason="link-down",
    severity=Severity.FAILED,
    action=Action.INSPECT,
    scope=Scope.NODE,
    summary="The port is down",
    evidence="",
    clears=(),
    way_out="Check the cable.",
    since=1,
    boot_id="boot",
)
NAMED = {"component": "mlx5_0:1", "component_kind": "rdma-port"}
ABOUT = {"reason": "link-down", "severity": "failed", "action": "inspect"}


@pytest.fixture
def view():
    """A node with one GPU, which is in the same PCI slot as the port."""
    gpu = Device(Vendor.NVIDIA, 0, uuid="GPU-0", pci="0000:3b:00.0")
    sample = Sample(gpu, array("d", [nan]) * len(SLOTS), SampleStatus.ANSWERING)
    health = HealthState(Memory("boot"), 0, verdict=Verdict(faults=(PORT_FAULT,)))
    return SimpleNamespace(
        state=SimpleNamespace(health=health),
        samples=lambda _now: [sample],
        measurements=list,
        workload_series=[],
        holdings=[],
        note_collection=lambda: None,
        shows_processes=True,
    )


def test_in_metrics(view):
    page = Scrape(MetricsRoute("n", view, None)(Request([], b"", None)).body.decode())
    assert page.select("fault_active") == [({"node": "n", **NAMED, **ABOUT}, 1)]


def test_over_otlp(view):
    collector, resource = Collector(), Resource({})
    points = MetricRecords(resource, as_deltas=False).request(list(of_everything(view, 0)), 1)
    collector.receive("/v1/metrics", (), points.body)
    assert [point.attributes for point in collector.points("gpuward.fault_active")] == [
        NAMED | ABOUT
    ]

    data = fault_data(HealthEvent(EventType.RAISED, PORT_FAULT), None)
    event = cloud_event(EventType.RAISED, "mlx5_0:1", data, event_id="1", node="n", wall=1)
    collector.receive("/v1/logs", (), event_request(event, resource).body)
    attributes = attributes_of(*collector.records)
    assert {name: attributes[f"gpuward.{name}"] for name in NAMED} == NAMED
    assert "hw.id" not in attributes


def test_in_dcgms_health_status(view):
    settings = load(None, ["node=n", "compat.dcgm.hostname_label=old"], {})
    exporter = DcgmExporter(settings, parse_counters("DCGM_EXP_GPU_HEALTH_STATUS, gauge, x", ""))
    dcgms = {
        "Hostname": "n",
        "health_watch": "ALL",
        "health_error_code": "DCGM_FR_UNKNOWN",
        "health_error_severity": "UNKNOWN",
        "health_error_category": "NONE",
    }
    page = Scrape(exporter.render(view, view.samples(0)).decode())
    assert page.select("DCGM_EXP_GPU_HEALTH_STATUS") == [(NAMED | dcgms, 20)]
