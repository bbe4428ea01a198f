"""Which series there are, and their labels."""

from array import array
from collections.abc import Iterator

from gpuward.health.state import HealthState, split_count_key
from gpuward.model import metrics
from gpuward.model.devices import Device
from gpuward.model.faults import NODE, Health
from gpuward.model.metrics import Measurement, device_labels
from gpuward.model.readings import Process, Sample
from gpuward.model.signals import Kind
from gpuward.sinks.prometheus.exposition import Cell, label_text

ONE = array("d", [1])
UP, AGE, LIVE_VALUES = range(3)
DCU_EVENTS = dict(enumerate(metrics.DCU_EVENTS.labels["event"], start=1))


def of_device(sample: Sample, node: str, live: "array[float]", start: int) -> Iterator[Cell]:
    """`live` holds, from `start`, the values that depend on the time of the scrape."""
    device = sample.device
    common = label_text({"node": node, **device_labels(device)})
    identity = {name: getattr(device, name) for name in metrics.DEVICE_INFO.labels}
    yield metrics.DEVICE_INFO, f"{common},{label_text(identity)}", ONE, 0
    yield metrics.DEVICE_UP, common, live, start + UP
    yield metrics.SAMPLE_AGE, common, live, start + AGE
    for mig in device.mig_devices:
        values = (str(mig.gpu_instance), str(mig.compute_instance), mig.profile, mig.uuid)
        labels = dict(zip(metrics.MIG_INFO.labels, values, strict=True))
        yield metrics.MIG_INFO, f"{common},{label_text(labels)}", ONE, 0
    for position, metric, labels in metrics.labelled_slots(device, sample.filled_slots):
        text = f"{common},{label_text(labels)}" if labels else common
        yield metric, text, sample.values, position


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

    def owner(subject: str, vendor: str = "nvidia") -> dict[str, str]:
        """The kernel can name a device that the driver never listed."""
        if subject == NODE:
            return {}
        return owners.get(subject) or {"vendor": vendor, "gpu": "", "uuid": "", "pci": subject}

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
        vendor = "hygon" if fault.reason.startswith("dcu-") else "nvidia"
        yield metrics.FAULT_ACTIVE, {**owner(fault.subject, vendor), **about, **drill}, 1
    for notice in verdict.notices:
        if notice.reason.startswith("straggler-") and not notice.drill:
            reason = notice.reason.removeprefix("straggler-")
            yield metrics.STRAGGLER, {**owner(notice.subject), "reason": reason}, 1
