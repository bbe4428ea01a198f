"""Alerts about what the agent has found and done: incidents and validation."""

from alerts.fragments import (
    BEING_REPAIRED,
    DEVICE,
    IN_MAINTENANCE,
    NODE,
    NODE_AND_DEVICE,
    OF_THE_NODE,
    PAUSED,
    QUARANTINE,
    REASON,
    listing,
    lookup,
    part_name,
    with_slot,
)
from alerts.incidents import INCIDENT, STORY, headline, many, of_its_incident, without_an_incident
from alerts.rule import Alert, Rule
from alerts.silences import (
    HUNG_DRIVER,
    LACKS_A_CARD,
    VALIDATION_EXPLAINED,
    WRITTEN_OFF,
    unless_silenced,
)
from alerts.waves import WAVE_LABEL, wave

# What a fault is on: a slot, a component, or with neither the whole node.
_PART_LABELS = ("node", "device", "component", "component_kind")
_PART = ", ".join(_PART_LABELS)


def _faults(matchers: str) -> str:
    """A template's query for the matching faults of the alert's part."""
    its_own = ", ".join(f"{label}=%q" for label in _PART_LABELS)
    return lookup(f"gpuward:fault{{{its_own}, {matchers}}}", *_PART_LABELS)


def _summary(matchers: str, verb: str) -> str:
    """Reasons go in the text and not in labels, so Xid 79 and the lost device are one alert."""
    name = "{{ with " + _faults(matchers) + " }}{{ with first . }}" + part_name() + "{{ end }}"
    return f"{NODE}: {name} {verb}: {listing('.', 'reason', REASON)}" + "{{ end }}"


def _summary_of_incident(matchers: str, verb: str) -> str:
    otherwise = _summary(matchers, verb).removeprefix(f"{NODE}: ")
    return f"{NODE}: {of_its_incident(headline(verb), otherwise)}"


def _next_steps(matchers: str) -> str:
    steps = listing(".", "reason", "{{ .Labels.action }} for {{ .Labels.reason }}")
    card = "{{ with (first .).Labels.uuid }} The card is {{ . }}.{{ end }}"
    return "{{ with " + _faults(matchers) + " }}Action: " + f"{steps}.{card}" + "{{ end }}"


# The network's faults have alerts of their own.
_IS_FAILED, _IS_DEGRADED = (
    f'severity="{severity}", drill="", {OF_THE_NODE}' for severity in ("failed", "degraded")
)
_UNKNOWN_DEVICES = with_slot(f'max by ({DEVICE}) (gpuward_device_health{{state="unknown"}}) == 1')
_UNKNOWN_TOO_LONG = f"""
    (
      {_UNKNOWN_DEVICES}
      unless on ({DEVICE}) {WRITTEN_OFF}
      and on (node) gpuward_unknown_overdue == 1
    )
    or on (node) (max by (node) (gpuward_unknown_overdue) == 1 unless on (node) {LACKS_A_CARD})
    """.strip()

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

FAILURE_WAVE, _DEGRADED_WAVE = "gpuward:node:failure_wave", "gpuward:node:degraded_wave"


def _incidents(severity: str) -> str:
    return f'{INCIDENT}{{severity="{severity}", {OF_THE_NODE}}}'


def _one_for_each_incident(severity: str, faults: str, wave_record: str) -> str:
    """Faults with no incident are given one for each part, so that each has its own group too."""
    parts = f"group by ({_PART}) {without_an_incident(faults, f'{severity}|failed')}"
    return f"""
        (
          group by ({_PART}, incident, class) ({_incidents(severity)})
          or label_replace(
            label_join({parts}, "incident", "/", "node", "device", "component"),
            "incident", "$1/$2$3", "incident", "(.*?)/(.*?)/(.*)"
          )
        ) * on (node) group_left () {wave_record}
        """


# The node's `device-missing` is left out when one of its devices has failed: it is the same news.
_FAILED_PARTS = f"""
    gpuward:fault{{{_IS_FAILED}}}
    unless (
      gpuward:fault{{device="", reason="device-missing"}}
      and on (node) gpuward:fault{{device!="", severity="failed", drill=""}}
    )
    """.strip()

# No `for`: the agent has already waited until it was sure. It needs no person by itself, since
# the taint follows within seconds. If that does not come, an alert in `untainted` says so.
DEVICE_FAILED = Alert(
    name="GpuwardDeviceFailed",
    severity="critical",
    expr=_one_for_each_incident("failed", _FAILED_PARTS, FAILURE_WAVE),
    labels=WAVE_LABEL,
    summary=_summary_of_incident(_IS_FAILED, "has failed"),
    description=f"{of_its_incident(STORY, _next_steps(_IS_FAILED))} {QUARANTINE}",
)
_DEVICE_DEGRADED = Alert(
    name="GpuwardDeviceDegraded",
    severity="warning",
    expr=_one_for_each_incident("degraded", f"gpuward:fault{{{_IS_DEGRADED}}}", _DEGRADED_WAVE),
    after="2m",
    labels=WAVE_LABEL,
    summary=_summary_of_incident(_IS_DEGRADED, "is degraded"),
    description=of_its_incident(STORY, _next_steps(_IS_DEGRADED)),
)

RULES: list[Rule] = [
    wave(FAILURE_WAVE, f"gpuward:fault{{{_IS_FAILED}}} or {_incidents('failed')}"),
    wave(_DEGRADED_WAVE, f"gpuward:fault{{{_IS_DEGRADED}}} or {_incidents('degraded')}"),
    DEVICE_FAILED,
    _DEVICE_DEGRADED,
    many("GpuwardManyDegraded", _DEVICE_DEGRADED, "became degraded"),
    Alert(
        name="GpuwardDrill",
        severity="info",
        expr=f'group by ({_PART}, drill) (gpuward:fault{{drill="true"}})',
        summary=_summary('drill="true"', "is in a drill"),
        description="Someone ran `gpuward inject`. It ends by itself.",
    ),
    Alert(
        name="GpuwardDeviceUnknown",
        severity="warning",
        expr=f"""
            {unless_silenced(_UNKNOWN_TOO_LONG)}
            unless on (node) {HUNG_DRIVER}
            unless on (node) {PAUSED}
            unless on (node) {BEING_REPAIRED}
            """,
        after="5m",
        summary=f"{NODE_AND_DEVICE} has had unknown health for longer than the start-up grace",
        description="It is neither healthy nor failed, and no taint is added or lifted for it.",
    ),
    # Grouped by node alone, so that the 20 minutes run on when one unmet check follows another.
    Alert(
        name="GpuwardTaintHeld",
        severity="warning",
        expr=f"""
            group by (node) ({_UNMET_CHECKS % ""})
            unless on (node) {PAUSED}
            unless on (node) {BEING_REPAIRED}
            unless on (node) {VALIDATION_EXPLAINED}
            """,
        after="20m",
        summary=f"{NODE} has no failed fault, and is still tainted",
        description=_WHAT_THE_TAINT_WAITS_FOR,
    ),
    # One alert for the fleet. It fires before any node is tainted, as by then an upgrade is stuck.
    Alert(
        name="GpuwardDriverUpgradeAtRisk",
        severity="warning",
        expr=f"""
            count by (daemon_set) (
              group by (node, daemon_set) (gpuward_driver_tolerates_taint == 0)
              unless on (node) {IN_MAINTENANCE}
            )
            """,
        after="15m",
        spares_maintenance=False,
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
            unless on (node) {BEING_REPAIRED}
            unless on (node) {VALIDATION_EXPLAINED}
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
            unless on (node) {BEING_REPAIRED}
            unless on (node) {VALIDATION_EXPLAINED}
            """,
        after="1h",
        summary=f"{NODE}: its devices have awaited validation for an hour",
        description="Its taints stay until it passes. `gpuward validate` says what it waits for.",
    ),
]
