"""Alerts about what the agent has found and done: faults, quarantine and validation."""

from alerts.fragments import (
    DEVICE,
    FAILED,
    NODE,
    NODE_AND_DEVICE,
    PAUSED,
    device_name,
    listing,
    lookup,
    with_slot,
)
from alerts.rule import Alert, Record, Rule

_WITHHELD = 'gpuward_quarantine_withheld{dry_run="false", cause=~"%s"} == 1'
_DEVICE_NAME = device_name(".Labels")


def _faults(matchers: str) -> str:
    """A template's query for the matching faults of the alert's device."""
    return lookup(f"gpuward:fault{{node=%q, device=%q, {matchers}}}", "node", "device")


def _summary(matchers: str, verb: str) -> str:
    """Reasons go in the text and not in labels, so Xid 79 and the lost device are one alert."""
    name = "{{ with " + _faults(matchers) + " }}{{ with first . }}" + _DEVICE_NAME + "{{ end }}"
    reasons = listing(".", "reason", "{{ .Labels.reason }}")
    return f"{NODE}: {name} {verb}: {reasons}" + "{{ end }}"


def _next_steps(matchers: str) -> str:
    steps = listing(".", "reason", "{{ .Labels.action }} for {{ .Labels.reason }}")
    card = "{{ with (first .).Labels.uuid }} The card is {{ . }}.{{ end }}"
    return "{{ with " + _faults(matchers) + " }}Action: " + f"{steps}.{card}" + "{{ end }}"


_IS_FAILED, _IS_DEGRADED = 'severity="failed", drill=""', 'severity="degraded", drill=""'
_QUARANTINE = (
    "{{ if " + lookup('gpuward_quarantine_applied{node=%q, dry_run="false"} == 1', "node") + " }}"
    "It is quarantined.{{ else }}No quarantine is reported, so new work may land on it.{{ end }}"
)
_FAILED_ON_NODE = lookup(
    f"group by (vendor, gpu, device) (gpuward:fault{{node=%q, {_IS_FAILED}}})", "node"
)
_FAILED_DEVICES = listing(_FAILED_ON_NODE, "device", _DEVICE_NAME)
_AWAITING_BUDGET = f"group by (node) ({_WITHHELD % 'budget'}) and on (node) {FAILED}"

_UNMET_CHECKS = 'gpuward_validation_awaited{%staint!="", check!="faults"}'
_WHAT_TO_DO = (
    '{{ if eq .Labels.check "operator" }}'
    "Check its validator pod, or skip this check with `gpuward clear`."
    '{{ else if eq .Labels.check "capacity" }}'
    "Restart its device plugin or DRA driver, or skip this check with `gpuward clear`."
    "{{ else }}`gpuward status` on the node says what to do.{{ end }}"
)
_WHAT_THE_TAINT_WAITS_FOR = (
    "{{ range "
    + lookup(_UNMET_CHECKS % "node=%q, ", "node")
    + " }}The {{ .Labels.taint }} taint waits "
    "for {{ .Labels.what }} (check {{ .Labels.check }}). " + _WHAT_TO_DO + "{{ end }}"
)

_WAVE = "gpuward:node:failure_wave"

RULES: list[Rule] = [
    # A wave is a group of nodes that failed at about the same time. Pagers keep one incident for
    # each of Alertmanager's groups, and a large fleet always has some failed device. So if alerts
    # were grouped by name alone, no later failure would wake anybody. A node that fails joins the
    # wave of the last few minutes, or starts one, and stays in it until it recovers. The wave's
    # value is a rounded time, so that two Prometheus replicas arrive at the same one.
    Record(
        _WAVE,
        f"""
        (last_over_time({_WAVE}[1h]) and on (node) {FAILED})
        or on (node) group by (node) ({FAILED}) * on () group_left () (
          max({_WAVE} > time() - 900) or floor(vector(time() / 600)) * 600
        )
        """,
    ),
    # No `for`: the agent has already waited until it was sure. The node's `device-missing` is left
    # out when one of its devices has failed, because it is the same news.
    Alert(
        name="GpuwardDeviceFailed",
        severity="critical",
        expr=f"""
            group by (node, device) (
              {FAILED}
              unless (
                gpuward:fault{{device="", reason="device-missing"}}
                and on (node) gpuward:fault{{device!="", {_IS_FAILED}}}
              )
            ) * on (node) group_left () {_WAVE}
            """,
        labels={"wave": "{{ $value | humanizeTimestamp }}"},
        summary=_summary(_IS_FAILED, "has failed"),
        description=f"{_next_steps(_IS_FAILED)} {_QUARANTINE}",
    ),
    Alert(
        name="GpuwardDeviceDegraded",
        severity="warning",
        expr=f"group by (node, device) (gpuward:fault{{{_IS_DEGRADED}}})",
        after="2m",
        summary=_summary(_IS_DEGRADED, "is degraded"),
        description=_next_steps(_IS_DEGRADED),
    ),
    Alert(
        name="GpuwardDrill",
        severity="info",
        expr='group by (node, device, drill) (gpuward:fault{drill="true"})',
        summary=_summary('drill="true"', "is in a drill"),
        description="Someone ran `gpuward inject`. It ends by itself.",
    ),
    Alert(
        name="GpuwardDeviceUnknown",
        severity="warning",
        expr=f"""
            (
              (
                {with_slot(f'max by ({DEVICE}) (gpuward_device_health{{state="unknown"}}) == 1')}
                and on (node) gpuward_unknown_overdue == 1
              )
              or on (node) max by (node) (gpuward_unknown_overdue) == 1
            )
            unless on (node) {PAUSED}
            """,
        after="5m",
        summary=f"{NODE_AND_DEVICE} has had unknown health for longer than the start-up grace",
        description="It is neither healthy nor failed, and no taint is added or lifted for it.",
    ),
    # The next two do not page, since their fault already has. A taint that is withheld by an
    # override raises no alert: that is an admin's own decision.
    Alert(
        name="GpuwardQuarantineWithheld",
        severity="warning",
        expr=f"""
            group by (node, cause) ({_WITHHELD % "budget|unchecked"})
            and on (node) {FAILED}
            """,
        after="5m",
        summary=f"{NODE} is not tainted, though {_FAILED_DEVICES} failed",
        description='The budget {{ if eq $labels.cause "budget" }}is used up{{ else }}could not '
        "be checked{{ end }}, so new work can still land there.",
    ),
    Alert(
        name="GpuwardBudgetExhausted",
        severity="warning",
        expr=f"count({_AWAITING_BUDGET})",
        after="3m",
        summary="The quarantine budget is used up, and {{ $value }} failed node(s) go untainted",
        description="Among them: "
        + listing(f"query `topk(10, {_AWAITING_BUDGET})`", "node", "{{ .Labels.node }}")
        + ".",
    ),
    # Grouped by node alone, so that the 20 minutes run on when one unmet check follows another.
    Alert(
        name="GpuwardTaintHeld",
        severity="warning",
        expr=f"group by (node) ({_UNMET_CHECKS % ''}) unless on (node) {PAUSED}",
        after="20m",
        summary=f"{NODE} has no failed fault, and is still tainted",
        description=_WHAT_THE_TAINT_WAITS_FOR,
    ),
    # One alert for the fleet. It fires before any node is tainted, as by then an upgrade is stuck.
    Alert(
        name="GpuwardDriverUpgradeAtRisk",
        severity="warning",
        expr="""
            count by (daemon_set) (
              group by (node, daemon_set) (gpuward_driver_tolerates_taint == 0)
            )
            """,
        after="15m",
        summary="{{ $labels.daemon_set }} does not tolerate our taint, on {{ $value }} node(s)",
        description="While any of them is tainted, the GPU Operator upgrades the driver on none.",
    ),
    # Not for a node with a failed fault, even a drill: that has its own alert.
    Alert(
        name="GpuwardValidationFailed",
        severity="warning",
        expr=f"""
            max by (node) (gpuward_validation_state{{state="failed"}}) == 1
            unless on (node) gpuward:fault{{severity="failed"}}
            unless on (node) {PAUSED}
            """,
        after="10m",
        summary=f"{NODE}: its devices have failed validation",
        description="Its taints stay until it passes. `gpuward validate` names the check.",
    ),
    # Only for nodes with devices: one without stays pending for ever.
    Alert(
        name="GpuwardValidationStuck",
        severity="warning",
        expr=f"""
            max by (node) (gpuward_validation_state{{state="pending"}}) == 1
            and on (node) gpuward_device_up
            unless on (node) {PAUSED}
            """,
        after="1h",
        summary=f"{NODE}: its devices have awaited validation for an hour",
        description="Its taints stay until it passes. `gpuward validate` says what it waits for.",
    ),
]
