"""A scrape shows one cycle of each device, even if the next one ends while the page is made."""

from array import array
from functools import partial
from math import nan
from types import SimpleNamespace

from gpuward.config.loader import load
from gpuward.health.state import HealthState, Memory
from gpuward.model.devices import Device
from gpuward.model.metrics import SLOTS, slot
from gpuward.model.readings import Sample, SampleStatus
from gpuward.model.vendors import Vendor
from gpuward.outputs.dcgm.counters import parse_counters
from gpuward.outputs.dcgm.exporter import DcgmExporter
from gpuward.outputs.http import Request
from gpuward.outputs.prometheus.route import MetricsRoute
from tests.support.agent import Scrape


def test_dcgms_series_and_ours_are_of_the_same_cycle():
    gpu = Device(Vendor.NVIDIA, 0, uuid="GPU-0", pci="0000:3b:00.0")
    sample = Sample(gpu, array("d", [nan]) * len(SLOTS), SampleStatus.ANSWERING)
    cycles = iter([{"bar1_used_bytes": 1}, {"bar1_used_bytes": 2, "bar1_free_bytes": 6}])

    def next_cycle(_now):
        for name, value in next(cycles).items():
            sample.values[slot(name)] = value
            sample.filled_slots = tuple({*sample.filled_slots, slot(name)})
        return [sample]

    view = SimpleNamespace(
        state=SimpleNamespace(health=HealthState(Memory("boot"), 0)),
        samples=next_cycle,
        measurements=list,
        workload_series=[],
        holdings=[],
        note_collection=lambda: None,
        shows_processes=False,
    )
    used, free = "DCGM_FI_DEV_BAR1_USED_BYTES", "DCGM_FI_DEV_BAR1_FREE_BYTES"
    counters = parse_counters(f"{used}, gauge, x\n{free}, gauge, x", "")
    exporter = DcgmExporter(load(None, ["node=n"], {}), counters)
    route = MetricsRoute("n", view, partial(exporter.render, view))
    page = Scrape(route(Request([], b"", None)).body.decode())
    assert page.values(free) == page.values("bar1_free_bytes") == []
    assert page.values(used) == page.values("bar1_used_bytes") == [1]
