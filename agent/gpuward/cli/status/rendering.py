"""The text of `gpuward status`: the devices, each incident, and then the state of the node."""

from collections import Counter
from collections.abc import Iterator

from rich.text import Text

from gpuward.cli import layout
from gpuward.cli.interventions import describe_silence, describe_since
from gpuward.cli.layout import BLANK, GAP, cell, labelled, paragraph, state
from gpuward.cli.node_option import node_name, runnable
from gpuward.cli.phrases import age, time_and_age, to_the_second
from gpuward.cli.status.components import port_lines, rule_rows
from gpuward.cli.status.device_table import device_lines
from gpuward.model import descriptions
from gpuward.model.faults import Incident
from gpuward.model.problems import ProblemCode
from gpuward.model.status import NodeStatus
from gpuward.model.workstation import for_agent

MOST_ROWS_BEFORE_FAULTS = 16
NO_AGENT = "unknown: `gpuward fleet status` reads it from the Node"


def status_lines(status: NodeStatus, width: int, bars: str = "") -> Iterator[Text]:
    """`bars` are the characters to draw graphs with. Without them there are no graphs."""
    yield Text.assemble(cell(status.node, "bold"), ": ", state(status.health))
    yield from paragraph(BLANK, status.banner, width, "cyan")
    models = Counter((device.model or "unnamed", device.driver) for device in status.devices)
    for (model, driver), count in models.items():
        version = f", driver {driver}" if driver else ""
        yield cell(f"{count} x {model}{version}", "dim")
    yield BLANK
    if status.maintenance:
        since = describe_since(status.maintenance, status.time)
        yield from paragraph(layout.label("MAINTENANCE", "bold cyan"), since, width)
        yield BLANK
    yield from _repair_lines(status, width)
    yield from _unread_lines(status, width)
    incidents = [
        list(incident_lines(incident, status, width))
        for incident in (*status.every_incident, *map(Incident.alone, status.notices))
    ]
    # A watch is cut off at the terminal's last line, so there long tables come after the faults.
    if bars and len(status.devices) > MOST_ROWS_BEFORE_FAULTS:
        for lines in incidents:
            yield from (*lines, BLANK)
        incidents = []
    if status.devices and not status.from_state_file:
        yield from device_lines(status, width, bars)
    else:
        yield cell(_runnable(_why_no_devices(status), status))
    ports = [BLANK, *port_lines(status)] if status.ports else []
    if not bars:
        yield from ports
    for lines in incidents:
        yield from (BLANK, *lines)
    yield BLANK
    yield from labelled(_node_rows(status), width)
    if bars:
        yield from ports


def _runnable(text: str, status: NodeStatus) -> str:
    """For the agent's own advice, and never for what a person or a site's command has written.

    An agent that does not answer, or an older one, cannot say which options reach it.
    """
    return runnable(for_agent(text, status))


def _repair_lines(status: NodeStatus, width: int) -> Iterator[Text]:
    if not (repair := status.repair):
        return
    label = layout.label("REPAIR", layout.STYLES["failed"] if repair.is_halted else "bold cyan")
    yield from paragraph(label, repair.summary, width, "bold")
    rows = [
        ("For", descriptions.repair_purpose(repair, status)),
        ("Since", time_and_age(repair.since, status.time)),
        ("Rung", repair.rung),
        ("Deadline", to_the_second(repair.deadline) if repair.deadline else ""),
        ("Next step", _runnable(repair.way_out, status)),
    ]
    yield from labelled(rows, width, GAP)
    yield BLANK


def _unread_lines(status: NodeStatus, width: int) -> Iterator[Text]:
    for unread in descriptions.unread_devices(status):
        lasted = "" if unread.seconds is None else f" for {age(unread.seconds)}"
        title = f"No readings from {unread.names}{lasted}: {unread.status}"
        label = layout.label("UNKNOWN", layout.STYLES["unknown"])
        yield from paragraph(label, title, width, "bold")
        yield from labelled([("Next step", _runnable(unread.next_step, status))], width, GAP)
        yield BLANK


def _why_no_devices(status: NodeStatus) -> str:
    if status.from_node:
        return "No agent answers, so there are no readings. This is what the Node records."
    if status.from_state_file:
        return "No agent answers, so there are no readings. This is what it last saved."
    if status.paused:
        return "No device has been read, since the agent is paused."
    return descriptions.NO_DEVICE if status.ready else "Starting."


def incident_lines(incident: Incident, status: NodeStatus, width: int) -> Iterator[Text]:
    devices, now = status.devices, status.time
    cause = descriptions.cause_of(incident)
    title = f"{descriptions.title_of(incident, devices)}: {descriptions.summary_of(incident)}"
    severity = layout.label(incident.severity.upper(), layout.STYLES.get(incident.severity, ""))
    if cause.silenced_severity:
        severity = layout.label("SILENCED", "cyan")
    yield from paragraph(severity, title, width, "bold")

    rows = [
        ("Since", time_and_age(incident.since, now)),
        descriptions.hardware_of(incident, devices),
        ("Workloads", ", ".join(descriptions.pods_hit(incident))),
        ("Evidence", cause.evidence),
    ]
    if cause.silenced_severity:
        rows.append(("Severity", f"{cause.silenced_severity}, {descriptions.ONLY_A_NOTICE}"))
    if incident.drill:
        remaining = age((cause.until or now) - now)
        rows.append(("Next step", f"Nothing: it ends by itself in {remaining}."))
    else:
        rows += [("Action", incident.action), ("Next step", _runnable(incident.way_out, status))]
    for position, symptom in enumerate(descriptions.symptoms_of(incident, devices)):
        rows.append(("" if position else "Symptoms", symptom))
    yield from labelled(rows, width, GAP)


def _as_of(status: NodeStatus) -> str:
    """When the status was true. Empty for a local agent, which has plainly just answered."""
    if not status.from_node:
        now = f"{to_the_second(status.time)} by the node's clock, when its agent answered"
        return now if node_name() else ""
    if status.recorded_at is None:
        return "unknown: the Node does not say when an agent last wrote to it"
    return f"{time_and_age(status.recorded_at, status.time)}, when its agent last changed the Node"


def _load_test_rows(status: NodeStatus) -> Iterator[tuple[str, str]]:
    """One row for all the devices that have the same result."""
    names: dict[str, list[str]] = {}
    for device in status.devices:
        if device.under_load_test:
            names.setdefault("running", []).append(device.name)
            continue
        for outcome in device.last_load_tests:
            text = f"{outcome.result}, {age(max(status.time - outcome.time, 0))} ago"
            name = device.name if outcome.uuid in (device.uuid, device.pci) else outcome.name
            names.setdefault(f"{text}: {outcome.detail}".removesuffix(": "), []).append(name)
    for text, devices in names.items():
        yield "Load test", f"{', '.join(devices)}: {text}"


def _node_rows(status: NodeStatus) -> Iterator[tuple[str, str]]:
    validation = status.validation
    yield "As of", _as_of(status)
    yield "Pool", status.pool or ""
    yield "Suspect", status.suspect.summary if status.suspect else ""
    yield from rule_rows(status)
    for silence in status.silences:
        yield "Silence", describe_silence(silence, status.time)
    without = NO_AGENT if status.from_state_file else descriptions.NO_CLUSTER
    yield "Quarantine", (status.quarantine_summary or without).removeprefix("quarantine ")
    progress = (validation.state, validation.check, validation.detail)
    yield "Validation", ": ".join(filter(None, progress))
    yield "Way out", _runnable(descriptions.validation_way_out(status), status)
    if untested := descriptions.device_names(validation.untested, status.devices):
        yield "Untested", f"{untested}: {descriptions.UNTESTED}"
    yield from _load_test_rows(status)
    if status.pause:
        way_out = _runnable("`gpuward resume` ends it.", status)
        yield "Paused", f"{describe_since(status.pause, status.time)}. {way_out}"
    elif status.paused:
        sentences = descriptions.pause_purpose(status), descriptions.pause_way_out(status)
        yield "Paused", _runnable(". ".join(filter(None, sentences)), status)
    details = {problem.text: problem for problem in status.problem_details}
    for text in status.problems:
        problem = details.get(text)
        if problem and problem.source == "settings":
            yield "Settings", text
        elif not (problem and problem.code == ProblemCode.RULE_UNKNOWN):  # Its rule's row has it.
            yield "Agent", _runnable(text, status)
    for note in dict.fromkeys(note for device in status.devices for note in device.notes):
        yield "Note", note
