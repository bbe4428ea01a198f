"""What a Node should say about a verdict, as the patches that would make it so. No I/O."""

from typing import Any

import msgspec

from gpuward.model.events import timestamp
from gpuward.model.faults import Fault, Health, Severity, Verdict

Json = dict[str, Any]

UNHEALTHY_TAINT = "gpuward.io/unhealthy"
DEGRADED_TAINT = "gpuward.io/degraded"
CONDITION = "GPUUnhealthy"
HEALTH_LABEL = "gpuward.io/health"
FAULTS_ANNOTATION = "gpuward.io/faults"
OVERRIDE_ANNOTATION = "gpuward.io/override"
# A Node's annotations hold 256 KiB between them.
MOST_ANNOTATED_FAULTS = 32


class Quarantine(msgspec.Struct, frozen=True):
    enforce: bool
    effect: str


def _annotation(node: Json, name: str) -> str | None:
    value: str | None = (node["metadata"].get("annotations") or {}).get(name)
    return value


def recorded_faults(node: Json) -> list[Fault]:
    try:
        return msgspec.json.decode(_annotation(node, FAULTS_ANNOTATION) or "[]", type=list[Fault])
    except msgspec.DecodeError:
        return []


def our_taints(node: Json) -> dict[str, Json]:
    taints = node["spec"].get("taints") or []
    return {
        taint["key"]: taint for taint in taints if taint["key"] in (UNHEALTHY_TAINT, DEGRADED_TAINT)
    }


def wanted_taints(node: Json, verdict: Verdict, quarantine: Quarantine) -> list[Json]:
    """Everyone else's taints stay as they are, in their order."""
    present = our_taints(node)
    overridden = (_annotation(node, OVERRIDE_ANNOTATION) or "").lower() == "true"
    wanted: dict[str, Json] = {}
    for key, severity, effect in (
        (UNHEALTHY_TAINT, Severity.FAILED, quarantine.effect),
        (DEGRADED_TAINT, Severity.DEGRADED, "PreferNoSchedule"),
    ):
        faults = [fault for fault in verdict.faults if fault.severity is severity]
        reasons = [fault.reason for fault in faults if not fault.drill]
        if not reasons:
            reasons = [f"drill-{fault.reason}" for fault in faults]
            effect = "NoSchedule" if effect == "NoExecute" else effect  # A drill evicts nobody.
        old = present.get(key)
        if reasons and quarantine.enforce:
            fits = old and old.get("value") in reasons and old["effect"] == effect
            wanted[key] = (
                old if old and fits else {"key": key, "value": reasons[0], "effect": effect}
            )
        # Observing adds nothing, and not seeing lifts nothing.
        elif old and (reasons or (severity is Severity.FAILED and not verdict.sees_everything)):
            wanted[key] = old
    if overridden:
        wanted = {}
    taints = []
    for taint in node["spec"].get("taints") or []:
        if taint["key"] not in present:
            taints.append(taint)
        elif taint["key"] in wanted:
            taints.append(wanted.pop(taint["key"]))
    return [*taints, *wanted.values()]


def node_patch(node: Json, verdict: Verdict, quarantine: Quarantine) -> Json | None:
    """A merge patch replaces the whole list of taints, so it names the version that it saw."""
    worst_first = sorted(verdict.faults, key=lambda fault: fault.severity is not Severity.FAILED)
    faults = (
        msgspec.json.encode(worst_first[:MOST_ANNOTATED_FAULTS]).decode() if worst_first else None
    )
    taints = wanted_taints(node, verdict, quarantine)
    if (
        taints == (node["spec"].get("taints") or [])
        and (node["metadata"].get("labels") or {}).get(HEALTH_LABEL) == verdict.node
        and _annotation(node, FAULTS_ANNOTATION) == faults
    ):
        return None
    return {
        "metadata": {
            "resourceVersion": node["metadata"]["resourceVersion"],
            "labels": {HEALTH_LABEL: verdict.node.value},
            "annotations": {FAULTS_ANNOTATION: faults},
        },
        "spec": {"taints": taints},
    }


def _condition(verdict: Verdict) -> Json:
    failed = [fault for fault in verdict.faults if fault.severity is Severity.FAILED]
    if failed:
        named = (f"{fault.subject}: {fault.reason}, {fault.summary}" for fault in failed[:8])
        reason = "Drill" if all(fault.drill for fault in failed) else "DeviceFailed"
        return {"status": "True", "reason": reason, "message": "; ".join(named)}
    if verdict.sees_everything:
        return {"status": "False", "reason": "NoDeviceFailed", "message": "No device has failed"}
    unseen = [key for key, health in verdict.devices.items() if health is Health.UNKNOWN]
    message = f"Cannot see {', '.join(unseen) or 'every device'}"
    return {"status": "Unknown", "reason": "DevicesUnseen", "message": message}


def status_patch(node: Json, verdict: Verdict, now: float) -> Json | None:
    """A strategic patch merges conditions by type, and so leaves the others alone."""
    wanted = _condition(verdict)
    conditions = node.get("status", {}).get("conditions") or []
    old: Json = next((found for found in conditions if found["type"] == CONDITION), {})
    if all(old.get(name) == value for name, value in wanted.items()):
        return None
    wanted |= {"type": CONDITION, "lastHeartbeatTime": timestamp(now)}
    if old.get("status") != wanted["status"]:
        wanted["lastTransitionTime"] = timestamp(now)
    return {"status": {"conditions": [wanted]}}
