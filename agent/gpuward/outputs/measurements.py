"""What the agent has to show, in no particular format."""

import time
from collections.abc import Iterator
from math import nan
from pathlib import Path
from resource import getpagesize

from gpuward import __version__
from gpuward.health.state import HealthState, split_count_key
from gpuward.model import metrics
from gpuward.model.devices import Device
from gpuward.model.faults import NODE, Health
from gpuward.model.metrics import Measurement, device_labels
from gpuward.model.readings import Process, Sample
from gpuward.model.signals import Kind
from gpuward.outputs.view import NodeView

DCU_EVENTS = dict(enumerate(metrics.DCU_EVENTS.labels["event"], start=1))
STARTED = time.time()


def age_of(sample: Sample, now: float) -> float:
    return nan if sample.read_at is None else round(max(now - sample.read_at, 0), 3)


def of_identity(device: Device) -> Iterator[Measurement]:
    common = device_labels(device)
    identity = {name: getattr(device, name) for name in metrics.DEVICE_INFO.labels}
    yield metrics.DEVICE_INFO, {**common, **identity}, 1
    for mig in device.mig_devices:
        values = (str(mig.gpu_instance), str(mig.compute_instance), mig.profile, mig.uuid)
        labels = dict(zip(metrics.MIG_INFO.labels, values, strict=True))
        yield metrics.MIG_INFO, {**common, **labels}, 1


def of_processes(device: Device, processes: tuple[Process, ...]) -> Iterator[Measurement]:
    for process in processes:
        labels = {**device_labels(device), "pid": str(process.pid)}
        if process.gpu_instance >= 0:
            labels["gpu_instance"] = str(process.gpu_instance)
        yield metrics.PROCESS_MEMORY, labels, process.memory
        yield metrics.PROCESS_UTILIZATION, labels, process.utilization
        yield metrics.PROCESS_OCCUPANCY, labels, process.occupancy


def of_health(devices: list[Device], state: HealthState) -> Iterator[Measurement]:
    verdict = state.verdict
    owners = {device.key: device_labels(device) for device in devices}
    totals = dict.fromkeys(owners, 0)

    def owner(subject: str, vendor: str | None, uuid: str = "") -> dict[str, str]:
        """The kernel can name a device that the driver never listed, or lists no more."""
        if subject == NODE:
            return {}
        listed = owners.get(subject)
        if listed and uuid in ("", listed["uuid"] or uuid):
            return listed
        card = state.memory.inventory.get(subject)
        pci = card.slot if card else subject
        return {"vendor": vendor or "", "gpu": "", "uuid": uuid, "pci": pci}

    for key, count in state.memory.counts.items():
        subject, kind, code = split_count_key(key)
        if kind is Kind.SXID:
            yield metrics.SXID_ERRORS, {"pci": subject, "sxid": str(code)}, count
        elif kind is Kind.DCU_EVENT and code in DCU_EVENTS:
            yield metrics.DCU_EVENTS, {**owner(subject, "hygon"), "event": DCU_EVENTS[code]}, count
        elif kind in (Kind.XID, Kind.DCU_XID):
            vendor = "nvidia" if kind is Kind.XID else "hygon"
            yield metrics.XID_ERRORS, {**owner(subject, vendor), "xid": str(code)}, count
            totals[subject] = totals.get(subject, 0) + count
    for device in devices:
        labels, health = device_labels(device), verdict.devices.get(device.key, Health.UNKNOWN)
        yield metrics.XIDS, labels, totals[device.key]
        for name in metrics.DEVICE_HEALTH.labels["state"]:
            yield metrics.DEVICE_HEALTH, {**labels, "state": name}, health == name
    for fault in verdict.faults:
        about = {"reason": fault.reason, "severity": fault.severity, "action": fault.action}
        drill = {"drill": "true"} if fault.drill else {}
        card = owner(fault.subject, fault.vendor, fault.uuid)
        yield metrics.FAULT_ACTIVE, {**card, **about, **drill}, 1
    for notice in verdict.notices:
        if notice.reason.startswith("straggler-") and not notice.drill:
            reason = notice.reason.removeprefix("straggler-")
            yield metrics.STRAGGLER, {**owner(notice.subject, notice.vendor), "reason": reason}, 1


def of_everything(view: NodeView, now: float) -> Iterator[Measurement]:
    """For a sink that keeps no template. An absent value is NaN."""
    samples = view.samples(now)
    for sample in samples:
        device, common = sample.device, device_labels(sample.device)
        yield from of_identity(device)
        yield metrics.DEVICE_UP, common, sample.up
        yield metrics.SAMPLE_AGE, common, age_of(sample, now)
        for position, metric, labels in metrics.labelled_slots(device, sample.filled_slots):
            yield metric, common | labels, sample.values[position]
        if view.shows_processes:
            yield from of_processes(device, sample.processes)
    yield from of_health([sample.device for sample in samples], view.state.health)
    yield from view.workload_series
    yield from view.measurements()
    yield from of_this_build()
    yield from of_this_process()


def of_this_build() -> Iterator[Measurement]:
    yield metrics.BUILD_INFO, {"version": __version__}, 1
    yield metrics.AGENT_START, {}, STARTED


def of_this_process() -> Iterator[Measurement]:
    yield metrics.AGENT_CPU, {}, time.process_time()
    resident_pages = int(Path("/proc/self/statm").read_bytes().split()[1])
    yield metrics.AGENT_MEMORY, {}, resident_pages * getpagesize()
