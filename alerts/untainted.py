"""Alerts about failed nodes that still take work. These are the ones that need a person now."""

from alerts.faults import DEVICE_FAILED, FAILURE_WAVE
from alerts.fragments import (
    FAILED,
    IN_MAINTENANCE,
    NODE,
    OF_THE_NETWORK,
    listing,
    lookup,
    part_name,
    previous,
)
from alerts.incidents import FAILURE_STORIES, INCIDENT, many
from alerts.network import NETWORK_WAVE, OUTAGE
from alerts.rule import Alert, Record, Rule
from alerts.waves import WAVE_LABEL

_WITHHELD = 'gpuward_quarantine_withheld{dry_run="false", cause=~"%s"} == 1'
# In an outage most nodes are meant to go untainted, and the outage has its own alert.
_NEEDS_A_TAINT = f"({FAILED} unless (gpuward:fault{{{OF_THE_NETWORK}}} and on (node) {OUTAGE}))"
_AWAITING_BUDGET = (
    f"group by (node) ({_WITHHELD % 'budget'}) and on (node) {_NEEDS_A_TAINT} "
    f"unless on (node) {IN_MAINTENANCE}"
)
_WITH_ITS_WAVE = f"* on (node) group_left () ({FAILURE_WAVE} or {NETWORK_WAVE})"

_PART = "vendor, gpu, device, component, component_kind"
_FAILED_ON_NODE = lookup(
    f'group by ({_PART}) ({INCIDENT}{{node=%q, severity="failed"}} '
    'or on (node) gpuward:fault{node=%q, severity="failed", drill=""})',
    "node",
    "node",
)
_FAILED_PARTS = listing(f'{_FAILED_ON_NODE} | sortByLabel "component"', "device", part_name())
_SUMMARY = f"{NODE} is not tainted, though {_FAILED_PARTS} failed"
# An agent that has restarted, and cannot read its Node, says nothing of the quarantine.
_APPLIED = (
    "(gpuward_quarantine_applied or on (node) last_over_time(gpuward_quarantine_applied[1h]))"
)
_ENFORCES = "gpuward:node:enforces"
_ANY_OF_THE_WAVE = lookup(
    'ALERTS{alertname=~"GpuwardQuarantineWithheld|GpuwardTaintMissing", alertstate="firing", '
    "wave=%q}",
    "wave",
)

RULES: list[Rule] = [
    # 1 or 0. An agent that cannot read its Node gives no mode, so its last word holds meanwhile.
    Record(
        _ENFORCES,
        f"""
        max by (node) (
          gpuward_quarantine_mode{{mode="enforce"}} or on (node) 0 * gpuward_quarantine_mode
        )
        or ({previous(_ENFORCES)} and on (node) gpuward:agent:up)
        """,
    ),
    # A taint that is withheld by an override raises no alert: that is an admin's own decision.
    Alert(
        name="GpuwardQuarantineWithheld",
        severity="warning",
        needs_person=True,
        expr=f"""
            (group by (node, cause) ({_WITHHELD % "budget|unchecked"})
            and on (node) {_NEEDS_A_TAINT})
            {_WITH_ITS_WAVE}
            """,
        after="5m",
        labels=WAVE_LABEL,
        summary=_SUMMARY,
        description='The budget {{ if eq $labels.cause "budget" }}is used up{{ else }}could not '
        "be checked{{ end }}, so new work can still land there." + FAILURE_STORIES,
    ),
    Alert(
        name="GpuwardBudgetExhausted",
        severity="warning",
        needs_person=True,
        expr=f"count({_AWAITING_BUDGET})",
        after="3m",
        spares_maintenance=False,
        summary="The quarantine budget is used up, and {{ $value }} failed node(s) go untainted",
        description="Among them: "
        + listing(f"query `topk(10, {_AWAITING_BUDGET})`", "node", "{{ .Labels.node }}")
        + ".",
    ),
    # Not while the agent is away, as it is in the reboot that repairs the node.
    Alert(
        name="GpuwardTaintMissing",
        severity="warning",
        needs_person=True,
        expr=f"""
            (
              group by (node) {_NEEDS_A_TAINT}
              and on (node) gpuward_build_info
              unless on (node) gpuward_quarantine_withheld == 1
              unless on (node) {_APPLIED} == 1
              unless on (node) {_ENFORCES} == 0
            )
            {_WITH_ITS_WAVE}
            """,
        after="5m",
        labels=WAVE_LABEL,
        summary=_SUMMARY,
        description="The agent cannot write the taint, or is in no cluster, so new work can still "
        "land there." + FAILURE_STORIES,
    ),
    many(
        "GpuwardManyFailed",
        DEVICE_FAILED,
        "failed",
        needs_person="{{ if " + _ANY_OF_THE_WAVE + " }}true{{ else }}false{{ end }}",
    ),
]
