"""/page.json: all that the page shows, and nothing else, so that a refresh is small.

It is not an API: it changes with the scripts in static/. Times are Unix time by the node's clock.
Only `advice` may hold commands, so a user's text must never go there.
"""

import shlex
from collections.abc import Iterator
from datetime import datetime

from gpuward.model import descriptions
from gpuward.model.events import CloudEvent, EventType
from gpuward.model.faults import Incident, Severity
from gpuward.model.interventions import Intervention
from gpuward.model.problems import ProblemCode
from gpuward.model.quarantine import Cause, QuarantineState
from gpuward.model.rdma import rate_text
from gpuward.model.status import NodeStatus
from gpuward.model.workstation import for_agent
from gpuward.outputs.http.page.devices import Json, device_rows
from gpuward.outputs.view import NodeView

# Each has its own places, so that applications' crashes cannot push a fault out.
LAST_EVENTS = 8
LAST_NOTICES = 3


def content_of(view: NodeView, *, with_trends: bool) -> Json:
    status = view.status(with_trends=with_trends)
    incidents = (*status.incidents, *map(Incident.alone, status.notices))
    content: Json = {
        "node": status.node,
        "health": status.health,
        "version": status.version,
        "time": status.time,
        "in_maintenance": status.maintenance is not None,
        "drivers": list(dict.fromkeys(one.driver for one in status.devices if one.driver)),
        "banners": list(_banners(status)),
        "incidents": [_incident(incident, status) for incident in incidents],
        "devices": device_rows(status, view.holdings),
        "ports": list(_ports(status)),
        "rules": list(_rules(status)),
        "silences": [
            {"what": one.what, "until": one.until, "signature": one.signature, "uuid": one.uuid}
            for one in status.silences
        ],
        "notes": [note for note in _notes(status) if note.get("text") or note.get("advice")],
        "events": [_event(event) for event in _last_events(view.events("").events)],
    }
    for item in (*content["banners"], *content["incidents"], *content["notes"]):
        item["advice"] = for_agent(item.get("advice", ""), status)
    return content


def _banners(status: NodeStatus) -> Iterator[Json]:
    """What must be read first, besides the incidents."""
    if status.banner:
        yield {"state": "notice", "title": status.banner}
    if repair := status.repair:
        yield {
            "state": "failed" if repair.is_halted else "silenced",
            "title": f"Repair of {descriptions.repair_purpose(repair, status)}",
            "since": repair.since,
            "text": repair.summary,
            "advice": repair.way_out,
        }
    for unread in descriptions.unread_devices(status):
        yield {
            "state": "unknown",
            "title": f"No readings from {unread.names}: {unread.status}",
            "since": None if unread.seconds is None else status.time - unread.seconds,
            "advice": unread.next_step,
        }
    if status.maintenance:
        advice = "`gpuward maintenance end` ends it."
        yield _asked_for(status.maintenance, "silenced", "In maintenance", advice)
    if status.pause:
        yield _asked_for(status.pause, "unknown", "Paused", descriptions.pause_way_out(status))
    elif status.paused:
        title = f"Paused {descriptions.pause_purpose(status)}"
        yield {"state": "unknown", "title": title, "advice": descriptions.pause_way_out(status)}
    elif not status.devices:
        advice = descriptions.NO_DEVICE if status.ready else "The agent is still looking for them."
        yield {"state": "unknown", "title": "No devices", "advice": advice}
    yield from _quarantine(status)
    if status.suspect:
        yield {"state": "degraded", "title": "The node is suspect", "text": status.suspect.summary}
    for problem in status.problem_details:
        if problem.source == "settings":
            yield {"state": "degraded", "title": "Settings", "text": problem.text}


def _asked_for(intervention: Intervention, state: str, title: str, advice: str) -> Json:
    since, signature = intervention.since, intervention.signature
    return {
        "state": state,
        "title": title,
        "since": since,
        "signature": signature,
        "advice": advice,
    }


def _quarantine(status: NodeStatus) -> Iterator[Json]:
    quarantine = status.quarantine
    if not quarantine or quarantine.standing is QuarantineState.NONE:
        return
    title, _, why = quarantine.summary.partition(": ")
    is_applied = quarantine.standing is QuarantineState.APPLIED and not quarantine.dry_run
    advice = "The mode is observe, so nothing was done." if quarantine.dry_run else ""
    has_failed = any(one.severity is Severity.FAILED and not one.drill for one in status.faults)
    is_exposed = has_failed and not is_applied and quarantine.cause is not Cause.OVERRIDE
    if is_exposed and status.takes_requests:  # The demo has no Node to cordon.
        advice += (
            f" To keep new work off the node, run `kubectl cordon {shlex.quote(status.node)}`."
        )
    yield {
        "state": "silenced" if is_applied else "degraded",
        "title": title.capitalize(),
        "text": why,
        "advice": advice.lstrip(),
    }


def _incident(incident: Incident, status: NodeStatus) -> Json:
    cause = descriptions.cause_of(incident)
    severity = cause.silenced_severity
    return {
        "id": incident.id or cause.key,
        "state": "silenced" if severity else incident.severity,
        "title": descriptions.title_of(incident, status.devices),
        "summary": descriptions.summary_of(incident),
        "severity": f"{severity}, {descriptions.ONLY_A_NOTICE}" if severity else "",
        "action": "" if incident.drill else incident.action,
        "advice": "" if incident.drill else incident.way_out,
        "since": incident.since,
        "until": cause.until if incident.drill else None,
        "hardware": descriptions.hardware_of(incident, status.devices),
        "pods": descriptions.pods_hit(incident),
        "evidence": "" if incident.drill else cause.evidence,
        "symptoms": list(descriptions.symptoms_of(incident, status.devices)),
    }


def _ports(status: NodeStatus) -> Iterator[Json]:
    silenced = status.silenced_subjects
    for port in status.ports:
        rate = port.rate_bytes_per_second
        yield {
            "name": port.name,
            "link_layer": port.link_layer,
            "health": port.health,
            "silenced": port.subject in silenced,
            "state": port.state,
            "rate": "" if rate is None else rate_text(rate),
            "same_switch": descriptions.device_names(port.accelerators, status.devices),
        }


def _rules(status: NodeStatus) -> Iterator[Json]:
    for rule in status.rules:
        health = descriptions.standing_of(rule, status)
        yield {"reason": rule.reason, "kind": rule.kind, "health": health, "detail": rule.detail}


def _notes(status: NodeStatus) -> Iterator[Json]:
    validation = status.validation
    quarantine = status.quarantine_summary or descriptions.NO_CLUSTER
    progress = (validation.state, validation.check, validation.detail)
    yield {"label": "Pool", "text": status.pool}
    yield {"label": "Quarantine", "text": quarantine.removeprefix("quarantine ")}
    yield {"label": "Validation", "text": ": ".join(filter(None, progress))}
    yield {"label": "Way out", "advice": descriptions.validation_way_out(status)}
    if untested := descriptions.device_names(validation.untested, status.devices):
        yield {"label": "Untested", "text": f"{untested}: {descriptions.UNTESTED}"}
    for problem in status.problem_details:
        # Those have a banner, or their rule's row.
        if problem.source != "settings" and problem.code != ProblemCode.RULE_UNKNOWN:
            yield {"label": "Agent", "advice": problem.text}
    for note in dict.fromkeys(note for device in status.devices for note in device.notes):
        yield {"label": "Note", "text": note}


def _last_events(events: list[CloudEvent]) -> list[CloudEvent]:
    """The newest first."""
    notices = [event.id for event in events if event.kind == EventType.NOTICE]
    others = [event.id for event in events if event.kind != EventType.NOTICE]
    shown = {*notices[-LAST_NOTICES:], *others[-LAST_EVENTS:]}
    return [event for event in reversed(events) if event.id in shown]


def _event(event: CloudEvent) -> Json:
    """`quote` is what a process, a log or an operator has said."""
    text, quote, data = event.message, "", event.data
    if event.kind == EventType.RAISED:
        # Without the advice of that moment, which a later fault or a repair may have made wrong.
        text = text.partition(" [")[0].replace(": Drill: ", ": ")
        quote = "" if data.get("drill") else data.get("evidence", "")
        pods = dict.fromkeys(
            f"{one['namespace']}/{one['pod']}" for one in data.get("workloads", ())
        )
        if pods:
            quote += f" Workloads: {', '.join(pods)}."
    elif event.kind in (EventType.NOTICE, EventType.CLEARED):
        text, _, quote = text.partition(": ")
    elif data.get("why") and text.endswith(f": {data['why']}"):
        text, quote = text.removesuffix(f": {data['why']}"), data["why"]
    time = datetime.fromisoformat(event.time).timestamp()
    return {"id": event.id[:8], "time": time, "text": text, "quote": quote}
