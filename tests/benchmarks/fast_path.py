"""The Cython sampler and encoder, against pynvml and prometheus-client doing the same work."""

import os
import time
from array import array
from types import SimpleNamespace

import pynvml as nv
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from gpuward._fast.snapshot import RowCopy, Snapshot, new_memory
from gpuward.model.metrics import SLOTS
from gpuward.model.vendors import Vendor
from gpuward.outputs.prometheus.exposition import ForeignMetric, Format, label_text, template
from gpuward.sim.node import SimulatedNode
from gpuward.sources.nvidia import fields
from gpuward.sources.sampler.device_task import make_sampler
from gpuward.sources.sampler.protocol import Job, Library
from gpuward.sources.vendors import open_backend
from tests.benchmarks.exporters import moving_node, running
from tests.support.agent import Scrape

SECONDS = 2


def microseconds(work):
    began, count = time.thread_time(), 0
    while (spent := time.thread_time() - began) < SECONDS:
        work()
        count += 1
    return 1e6 * spent / count


def cycle_in_pynvml(handle, since):
    """The calls that the agent makes on an H100 in every cycle."""
    rates, memory = (
        nv.nvmlDeviceGetUtilizationRates(handle),
        nv.nvmlDeviceGetMemoryInfo(handle, nv.nvmlMemory_v2),
    )
    reasons = nv.nvmlDeviceGetCurrentClocksEventReasons(handle)
    batch = nv.nvmlDeviceGetFieldValues(handle, [field.id for field in fields.EVERY_CYCLE])
    try:
        samples = nv.nvmlDeviceGetSamples(handle, nv.NVML_TOTAL_POWER_SAMPLES, since)[1]
    except nv.NVMLError_NotFound:
        samples = []
    return [
        *(rates.gpu / 100, rates.memory / 100, memory.used, memory.total, memory.reserved),
        nv.nvmlDeviceGetTemperature(handle, nv.NVML_TEMPERATURE_GPU),
        nv.nvmlDeviceGetPowerUsage(handle) / 1000,
        *(nv.nvmlDeviceGetClockInfo(handle, clock) * 1e6 for clock in range(3)),
        *(reasons >> bit & 1 for bit in range(9)),
        *(field.value.ullVal for field in batch if not field.nvmlReturn),
        max((sample.sampleValue.uiVal for sample in samples), default=0),
    ]


def sampler(folder):
    driver = SimulatedNode(folder / "node").add("h100", 1)
    backend = open_backend(Job(Vendor.NVIDIA, Library(str(driver.library), True), interval=1))
    card, snapshot = backend.card(0), Snapshot(new_memory(), 1, len(SLOTS))
    engine = make_sampler(snapshot, 0, 1e-9, os.pipe()[0])
    engine.set_plan([s for s in card.plan(card.find_parts(card.identify())) if not s.period], 1)
    row = RowCopy(len(SLOTS))
    began = time.thread_time()
    engine.run(SECONDS)
    row.pull(snapshot, 0, 1)
    ours = 1e6 * (time.thread_time() - began) / row.streak
    calls = driver.devices[0].calls
    handle = nv.nvmlDeviceGetHandleByIndex(0)
    theirs = microseconds(lambda: cycle_in_pynvml(handle, int(time.time() * 1e6)))
    backend.close()
    figure = f"One cycle of {calls / row.streak:.0f} calls, against pynvml"
    yield figure, f"{ours:.1f} against {theirs:.1f} us: {theirs / ours:.1f} x"


def encoder(folder):
    node, _ = moving_node(folder / "node")
    with running(node) as agent:
        text = agent.until(lambda page: page.values("activity_ratio")).text
    families = list(text_string_to_metric_families(text))
    series = [(family, sample) for family in families for sample in family.samples]
    values = array("d", (sample.value for _, sample in series))
    cells = (
        (
            ForeignMetric(sample.name, family.type, family.documentation),
            label_text(sample.labels),
            "",
            values,
            n,
        )
        for n, (family, sample) in enumerate(series)
    )
    page = template(cells, Format.TEXT)
    registry = SimpleNamespace(collect=lambda: families)
    assert (
        Scrape(page.render().decode()).series == Scrape(generate_latest(registry).decode()).series
    )
    ours, theirs = microseconds(page.render), microseconds(lambda: generate_latest(registry))
    figure = f"Encoding {len(series)} series, against generate_latest"
    yield figure, f"{ours:.0f} against {theirs:.0f} us: {theirs / ours:.0f} x"
