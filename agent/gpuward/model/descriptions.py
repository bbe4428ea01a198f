"""A status in words, so that `gpuward status` and the agent's page say the same.

Commands are in backticks, and have no `--node` yet: see `workstation.for_node`.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from gpuward.model.components import Component
from gpuward.model.faults import NODE, Fault, Health, Incident, Severity
from gpuward.model.interventions import PauseCause
from gpuward.model.repair import RepairStatus
from gpuward.model.status import DeviceStatus, NodeStatus, RuleStatus
from gpuward.model.workloads import Workload

NO_CLUSTER = "none: the agent is not in touch with a cluster"
NO_DEVICE = "No device was found: `gpuward doctor` says why."
ONLY_A_NOTICE = "but only a notice during a silence or maintenance"
UNTESTED = "a new validation command runs on each once it is idle"
MOST_NAMED_DEVICES = 8

_PAUSE_CAUSES: dict[str, str] = {
    PauseCause.ADMIN: "an admin",
    PauseCause.RESET: "the reset",
    PauseCause.GPU_OPERATOR: "the GPU Operator",
    PauseCause.PASSTHROUGH: "a GPU passthrough",
}
_ASK_THE_DOCTOR = "Run `gpuward doctor` to look for the cause."
_IF_IT_LASTS = "If that lasts for health.hang_timeout while other devices answer, it is a fault."
# By `DeviceStatus.status`.
_WHY_UNREAD = {
    "starting": "It has not given its first reading.",
    "lost": "The driver reports it as lost.",
    "vanished": "It refuses every call.",
    "erroring": "Its calls fail.",
    "stalled": f"A call to the driver has not returned. {_IF_IT_LASTS}",
    "crashed": "Reading it crashes the vendor's library.",
    "unwatched": "The vendor's library is not open.",
    "missing": "The driver no longer lists it.",
}


class Unread(NamedTuple):
    """The devices that give no readings for one reason, and that no fault accounts for."""

    status: str
    names: str
    seconds: float | None  # Since the last of them answered. None if none ever has.
    next_step: str


def first_few(names: Sequence[str], most: int) -> str:
    """Such as "a, b and 3 more"."""
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def unread_devices(status: NodeStatus) -> Iterator[Unread]:
    """Why a node is `unknown`, which has no incident to say so."""
    if status.paused or status.from_state_file or not status.ready:
        return
    explained = {
        fault.subject
        for fault in (*status.faults, *status.notices)
        if fault.own_severity is Severity.FAILED and not fault.drill
    }
    alike: dict[str, list[DeviceStatus]] = {}
    for device in status.devices:
        if not device.up and device.subject not in explained:
            alike.setdefault(device.status, []).append(device)
    for word, devices in alike.items():
        names = first_few([device.full_name for device in devices], MOST_NAMED_DEVICES)
        ages = [one.sample_age_seconds for one in devices if one.sample_age_seconds is not None]
        next_step = f"{_WHY_UNREAD.get(word, '')} {_ASK_THE_DOCTOR}".lstrip()
        yield Unread(word, names, min(ages, default=None), next_step)


def pause_purpose(status: NodeStatus) -> str:
    """Such as `for the reset`. Empty for an older agent, which does not say."""
    return " and ".join(f"for {_PAUSE_CAUSES.get(cause, cause)}" for cause in status.paused_for)


def pause_way_out(status: NodeStatus) -> str:
    if status.pause or PauseCause.ADMIN in status.paused_for:  # `pause` is set once it is saved.
        return "The agent has closed its devices. `gpuward resume` ends it."
    if not status.paused_for:
        return "The agent has closed its devices. If somebody paused it, `gpuward resume` ends it."
    return "The agent has closed its devices, and opens them again by itself."


def pod_names(workloads: Iterable[Workload]) -> list[str]:
    return list(dict.fromkeys(workload.pod_name for workload in workloads))


def pods_hit(incident: Incident) -> list[str]:
    return pod_names(workload for fault in incident.faults for workload in fault.workloads)


def device_names(subjects: Iterable[str], devices: list[DeviceStatus]) -> str:
    names = {device.subject: device.name for device in devices}
    return ", ".join(names.get(subject, subject) for subject in subjects)


def cause_of(incident: Incident) -> Fault:
    """Or else its gravest fault, since the cause may have cleared before its symptoms."""
    causes = (fault for fault in incident.faults if _is_cause(fault, incident))
    return next(causes, incident.faults[0])


def title_of(incident: Incident, devices: list[DeviceStatus]) -> str:
    drill = " (a drill)" if incident.drill else ""
    return f"{incident.reason}{drill} on {_name_of(incident.subject, incident, devices)}"


def summary_of(incident: Incident) -> str:
    """It follows the title, which has already said if this is a drill."""
    return incident.summary.removeprefix("Drill: ")


def hardware_of(incident: Incident, devices: list[DeviceStatus]) -> tuple[str, str]:
    """A label, and what a technician needs in order to find the part."""
    if component := _component_of(incident.subject, incident):
        label = "Component"
        is_told_by_its_name = component.name and not component.slot
        details = [] if is_told_by_its_name else [component.kind, component.vendor, component.slot]
        if component.accelerators:
            details.append(f"on the same switch as {device_names(component.accelerators, devices)}")
        device = None
    else:
        label = "Card"
        device = _device_of(incident.subject, devices)
        details = [device.pci] if device else []
    if serial := incident.serial or (device and device.serial):
        details.append(f"serial {serial}")
    details.append(incident.uuid)
    if device and device.record and device.record.failures > 1:
        details.append(f"has failed {device.record.failures} times")
    return label, ", ".join(filter(None, details))


def symptoms_of(incident: Incident, devices: list[DeviceStatus]) -> Iterator[str]:
    """One line for each reason, however many devices show it."""
    by_reason: dict[str, list[Fault]] = {}
    for fault in incident.faults:
        if not _is_cause(fault, incident):
            by_reason.setdefault(fault.reason, []).append(fault)
    for reason, faults in by_reason.items():
        where = ""
        if any(fault.subject != incident.subject for fault in faults):
            names = (_name_of(fault.subject, incident, devices) for fault in faults)
            where = f" on {', '.join(names)}"
        yield f"{reason}{where}: {faults[0].summary}"


def standing_of(rule: RuleStatus, status: NodeStatus) -> str:
    """Its health, or `silenced` if it is healthy only for that."""
    is_silenced = any(one.silenced_severity and one.reason == rule.reason for one in status.notices)
    return "silenced" if is_silenced and rule.health is Health.HEALTHY else rule.health


def repair_purpose(repair: RepairStatus, status: NodeStatus) -> str:
    cards = device_names(repair.subjects, status.devices)
    return f"{repair.reason} on {cards}" if cards else repair.reason


def validation_way_out(status: NodeStatus) -> str:
    way_out = status.validation.way_out
    clears_all = "`gpuward clear`" in way_out or "`gpuward clear --node " in way_out
    if clears_all and status.faults:
        return f"{way_out} That also clears every fault above, so mend those first."
    return way_out


def _is_cause(fault: Fault, incident: Incident) -> bool:
    return (fault.subject, fault.reason) == (incident.subject, incident.reason)


def _component_of(subject: str, incident: Incident) -> Component | None:
    """None if the subject is an accelerator or the node."""
    return next((fault.component for fault in incident.faults if fault.subject == subject), None)


def _device_of(subject: str, devices: list[DeviceStatus]) -> DeviceStatus | None:
    return next((device for device in devices if device.subject == subject), None)


def _name_of(subject: str, incident: Incident, devices: list[DeviceStatus]) -> str:
    if component := _component_of(subject, incident):
        subject = component.title
    elif device := _device_of(subject, devices):
        return device.name
    return "the node" if subject == NODE else subject
