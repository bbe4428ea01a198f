"""The series that come from the health state: verdicts, faults and counts of driver errors."""

from collections.abc import Iterator

from gpuward.health.state import HealthState, split_count_key
from gpuward.model import metrics
from gpuward.model.devices import Device
from gpuward.model.faults import NODE, Fault, Health
from gpuward.model.metrics import Measurement, component_labels, device_labels
from gpuward.model.signals import Kind, Signal
from gpuward.model.vendors import Vendor

# The label `event` for each of the DCU driver's event codes, which start at 1.
DCU_EVENTS = dict(enumerate(metrics.DCU_EVENTS.labels["event"], start=1))
# The label `reason` for each notice about a straggler.
STRAGGLER_REASONS = {f"straggler-{cause}": cause for cause in metrics.STRAGGLER.labels["reason"]}


class Subjects:
    """Gives the labels that name a subject, which is what a fault or a count is filed under."""

    def __init__(self, devices: list[Device], state: HealthState) -> None:
        self._listed = {device.key: device_labels(device) for device in devices}
        self._inventory = state.memory.inventory

    def of_fault(self, fault: Fault) -> dict[str, str]:
        if fault.component:
            return component_labels(fault.component)
        return self.of_device(fault.subject, fault.vendor, fault.uuid)

    def of_device(self, subject: str, vendor: Vendor | None, uuid: str = "") -> dict[str, str]:
        if subject == NODE:
            return {}
        if listed := self._listed.get(subject):
            is_another_card = uuid and listed["uuid"] and uuid != listed["uuid"]
            if not is_another_card:
                return listed
        # The kernel can name a device that the driver never listed, or lists no more.
        card = self._inventory.get(subject)
        pci = card.slot if card else subject
        return {"vendor": vendor or "", "gpu": "", "uuid": uuid, "pci": pci}


def of_health(devices: list[Device], state: HealthState) -> Iterator[Measurement]:
    subjects, verdict = Subjects(devices, state), state.verdict
    yield from _of_driver_errors(devices, state.memory.counts, subjects)
    for device in devices:
        labels = device_labels(device)
        health = verdict.devices.get(device.key, Health.UNKNOWN)
        for name in metrics.DEVICE_HEALTH.labels["state"]:
            yield metrics.DEVICE_HEALTH, {**labels, "state": name}, health == name
    for fault in verdict.faults:
        yield metrics.FAULT_ACTIVE, subjects.of_fault(fault) | _about(fault), 1
    for notice in verdict.notices:
        if notice.silenced_severity:
            yield metrics.FAULT_SILENCED, subjects.of_fault(notice) | _about(notice), 1
        if notice.reason in STRAGGLER_REASONS and not notice.drill:
            labels = subjects.of_device(notice.subject, notice.vendor)
            yield metrics.STRAGGLER, {**labels, "reason": STRAGGLER_REASONS[notice.reason]}, 1


def _about(fault: Fault) -> dict[str, str]:
    labels = {"reason": fault.reason, "severity": fault.own_severity, "action": fault.action}
    return labels | {"drill": "true"} if fault.drill else labels


def _of_driver_errors(
    devices: list[Device], counts: dict[str, int], subjects: Subjects
) -> Iterator[Measurement]:
    xid_totals: dict[str, int] = {}
    for key, count in counts.items():
        subject, kind, code = split_count_key(key)
        labels = subjects.of_device(subject, Vendor.of_reason(Signal(kind, code, subject).name))
        if kind is Kind.SXID:
            yield metrics.SXID_ERRORS, {"pci": subject, "sxid": str(code)}, count
        elif kind is Kind.DCU_EVENT and code in DCU_EVENTS:
            yield metrics.DCU_EVENTS, {**labels, "event": DCU_EVENTS[code]}, count
        elif kind in (Kind.XID, Kind.DCU_XID):
            yield metrics.XID_ERRORS, {**labels, "xid": str(code)}, count
            xid_totals[subject] = xid_totals.get(subject, 0) + count
    for device in devices:
        yield metrics.XIDS, device_labels(device), xid_totals.get(device.key, 0)
