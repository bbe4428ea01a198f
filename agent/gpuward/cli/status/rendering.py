"""The text of `gpuward status`: the devices, each incident, and then the state of the node."""

from collections import Counter
from collections.abc import Iterator

from rich.text import Text

from gpuward.cli import layout
from gpuward.cli.interventions import describe_silence, describe_since
from gpuward.cli.layout import BLANK, GAP, cell, labelled, paragraph, pod_names, state
from gpuward.cli.node_option import node_name, runnable
from gpuward.cli.status.components import port_lines, rule_rows
from gpuward.cli.status.device_table import device_lines
from gpuward.cli.subjects import component_of
from gpuward.model.events import timestamp
from gpuward.model.faults import NODE, Fault, Incident
from gpuward.model.problems import ProblemCode
from gpuward.model.status import DeviceStatus, NodeStatus

NO_CLUSTER = "none: the agent is not in touch with a cluster"
NO_AGENT = "unknown: `gpuward fleet status` reads it from the Node"
ONLY_A_NOTICE = "but only a notice during a silence or maintenance"
PAUSED = "The agent has closed its devices, for `gpuward pause` or the GPU Operator."


def status_lines(status: NodeStatus, width: int, bars: str = "") -> Iterator[Text]:
    """`bars` are the characters to draw graphs with. Without them there are no graphs."""
    yield Text.assemble(cell(status.node, "bold"), ": ", state(status.health))
    models = Counter((device.model or "unnamed", device.driver) for device in status.devices)
    for (model, driver), count in models.items():
        version = f", driver {driver}" if driver else ""
        yield cell(f"{count} x {model}{version}", "dim")
    yield BLANK
    if status.maintenance:
        since = describe_since(status.maintenance, status.time)
        yield from paragraph(layout.label("MAINTENANCE", "bold cyan"), since, width)
        yield BLANK
    if status.devices and not status.from_state_file:
        yield from device_lines(status, width, bars)
    else:
        yield cell(runnable(_why_no_devices(status)))
    # A watch is cut off at the terminal's last line, so there the ports come after the faults.
    ports = [BLANK, *port_lines(status)] if status.ports else []
    if not bars:
        yield from ports
    for incident in (*status.every_incident, *map(Incident.alone, status.notices)):
        yield BLANK
        yield from incident_lines(incident, status.devices, status.time, width)
    yield BLANK
    yield from labelled(((name, runnable(text)) for name, text in _node_rows(status)), width)
    if bars:
        yield from ports


def _why_no_devices(status: NodeStatus) -> str:
    if status.from_node:
        return "No agent answers, so there are no readings. This is what the Node records."
    if status.from_state_file:
        return "No agent answers, so there are no readings. This is what it last saved."
    if status.paused:
        return "No device has been read, since the agent is paused."
    return "No device was found: `gpuward doctor` says why." if status.ready else "Starting."


def incident_lines(
    incident: Incident, devices: list[DeviceStatus], now: float, width: int
) -> Iterator[Text]:
    # The cause may have cleared before its symptoms.
    cause = next(
        (fault for fault in incident.faults if _is_cause(fault, incident)), incident.faults[0]
    )
    drill = " (a drill)" if incident.drill else ""
    where = _name_of(incident.subject, incident, devices)
    title = f"{incident.reason}{drill} on {where}: {incident.summary}"
    severity = layout.label(incident.severity.upper(), layout.STYLES.get(incident.severity, ""))
    if cause.silenced_severity:
        severity = layout.label("SILENCED", "cyan")
    yield from paragraph(severity, title, width, "bold")

    workloads = (workload for fault in incident.faults for workload in fault.workloads)
    rows = [
        ("Since", f"{timestamp(incident.since)[:19]}Z, {layout.age(now - incident.since)} ago"),
        _hardware_row(incident, devices),
        ("Workloads", ", ".join(pod_names(workloads))),
        ("Evidence", cause.evidence),
    ]
    if cause.silenced_severity:
        rows.append(("Severity", f"{cause.silenced_severity}, {ONLY_A_NOTICE}"))
    if incident.drill:
        remaining = layout.age((cause.until or now) - now)
        rows.append(("Next step", f"Nothing: it ends by itself in {remaining}."))
    else:
        rows += [("Action", incident.action), ("Next step", incident.way_out)]
    yield from labelled([*rows, *_symptom_rows(incident, devices)], width, GAP)


def _is_cause(fault: Fault, incident: Incident) -> bool:
    return (fault.subject, fault.reason) == (incident.subject, incident.reason)


def _hardware_row(incident: Incident, devices: list[DeviceStatus]) -> tuple[str, str]:
    """What a technician needs in order to find the part."""
    if component := component_of(incident.subject, incident.faults):
        label = "Component"
        is_told_by_its_name = component.name and not component.slot
        details = [] if is_told_by_its_name else [component.kind, component.vendor, component.slot]
        if mates := [_name_of(key, incident, devices) for key in component.accelerators]:
            details.append(f"on the same switch as {', '.join(mates)}")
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


def _symptom_rows(incident: Incident, devices: list[DeviceStatus]) -> Iterator[tuple[str, str]]:
    """One row for each reason, however many devices show it. Only the first has a label."""
    by_reason: dict[str, list[Fault]] = {}
    for fault in incident.faults:
        if not _is_cause(fault, incident):
            by_reason.setdefault(fault.reason, []).append(fault)
    label = "Symptoms"
    for reason, faults in by_reason.items():
        where = ""
        if any(fault.subject != incident.subject for fault in faults):
            names = (_name_of(fault.subject, incident, devices) for fault in faults)
            where = f" on {', '.join(names)}"
        yield label, f"{reason}{where}: {faults[0].summary}"
        label = ""


def _device_of(subject: str, devices: list[DeviceStatus]) -> DeviceStatus | None:
    return next((device for device in devices if device.subject == subject), None)


def _name_of(subject: str, incident: Incident, devices: list[DeviceStatus]) -> str:
    if component := component_of(subject, incident.faults):
        subject = component.title
    elif device := _device_of(subject, devices):
        return device.name
    return "the node" if subject == NODE else subject


def _as_of(status: NodeStatus) -> str:
    """Only for `--node`, where it is not plain that the agent has just said so."""
    if not status.from_node:
        now = f"{timestamp(status.time)[:19]}Z by the node's clock, when its agent answered"
        return now if node_name() else ""
    if status.recorded_at is None:
        return "unknown: the Node does not say when an agent last wrote to it"
    ago = layout.age(status.time - status.recorded_at)
    return f"{timestamp(status.recorded_at)[:19]}Z, {ago} ago, when its agent last changed the Node"


def _node_rows(status: NodeStatus) -> Iterator[tuple[str, str]]:
    validation = status.validation
    yield "As of", _as_of(status)
    yield "Pool", status.pool or ""
    yield from rule_rows(status)
    for silence in status.silences:
        yield "Silence", describe_silence(silence, status.time)
    without = NO_AGENT if status.from_state_file else NO_CLUSTER
    yield "Quarantine", (status.quarantine_summary or without).removeprefix("quarantine ")
    progress = (validation.state, validation.check, validation.detail)
    yield "Validation", ": ".join(filter(None, progress))
    if validation.way_out:
        yield "Way out", validation.way_out
    if validation.untested:
        names = {device.subject: device.name for device in status.devices}
        untested = ", ".join(names.get(key, key) for key in validation.untested)
        yield "Untested", f"{untested}: a new validation command runs on each once it is idle"
    if status.pause:
        yield "Paused", f"{describe_since(status.pause, status.time)}. `gpuward resume` ends it."
    elif status.paused:
        yield "Paused", PAUSED
    details = {problem.text: problem for problem in status.problem_details}
    for text in status.problems:
        problem = details.get(text)
        if not (problem and problem.code == ProblemCode.RULE_UNKNOWN):  # Its rule's row has it.
            yield "Settings" if problem and problem.source == "settings" else "Agent", text
    for note in dict.fromkeys(note for device in status.devices for note in device.notes):
        yield "Note", note
