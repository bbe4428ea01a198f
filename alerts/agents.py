"""Alerts about the agent itself: what it cannot read, save or deliver."""

from alerts.fragments import BEING_REPAIRED, DEVICE, FAILED, IN_MAINTENANCE, NODE, PAUSED, UP
from alerts.rule import Alert
from alerts.silences import HUNG_DRIVER, WRITTEN_OFF

_IN_SERVICE = f"(gpuward:agent:up unless on (node) ({IN_MAINTENANCE} or {BEING_REPAIRED}))"

RULES = [
    Alert(
        name="GpuwardAgentDown",
        severity="warning",
        expr=f"gpuward:agent:up == 0 unless on (node) {BEING_REPAIRED}",
        after="10m",
        summary=f"{NODE}: the agent cannot be scraped, so none of its devices is watched",
        description="Its taints, and its alerts for faults, stay as they were.",
    ),
    # It fires before GpuwardAgentDown, so that it can inhibit those alerts.
    Alert(
        name="GpuwardFleetUnwatched",
        severity="critical",
        needs_person=True,
        expr=f"count({_IN_SERVICE} == 0) >= 3 and avg({_IN_SERVICE}) < 0.5",
        after="8m",
        spares_maintenance=False,
        summary="{{ $value }} agents, over half of the fleet, cannot be scraped",
        description="A device that fails on those nodes pages nobody.",
    ),
    Alert(
        name="GpuwardAgentsAbsent",
        severity="warning",
        expr=f"absent({UP})",
        after="15m",
        spares_maintenance=False,
        summary="Prometheus has no gpuward target on any node",
        description='The rules expect the agents to be scraped as job="gpuward".',
    ),
    # Not for a vendor with a failed device: its own alert already explains the missing readings.
    Alert(
        name="GpuwardAgentStale",
        severity="warning",
        expr=f"""
            max by (node, vendor) (
              gpuward_device_up unless on ({DEVICE}) {WRITTEN_OFF}
            ) == 0
            unless on (node) {HUNG_DRIVER}
            unless on (node) {PAUSED}
            unless on (node) {BEING_REPAIRED}
            unless on (node, vendor) {FAILED}
            """,
        after="10m",
        summary=NODE + ": no {{ $labels.vendor }} device has given a reading for 10 minutes",
        description="The agent answers, but the driver hangs, is unloaded or refuses access.",
    ),
    Alert(
        name="GpuwardAgentPaused",
        severity="warning",
        expr=f"group by (node) ({PAUSED}) unless on (node) {BEING_REPAIRED}",
        after="1h",
        summary=f"{NODE}: the agent has been paused for an hour, and reads no device",
        description="A `gpuward resume` was forgotten, or a driver upgrade or MIG change is stuck.",
    ),
    Alert(
        name="GpuwardKernelLogDown",
        severity="warning",
        expr="max by (node) (gpuward_kernel_log_up) == 0",
        after="10m",
        summary=f"{NODE}: the agent cannot read the kernel log",
        description="It misses the faults that only the kernel reports, such as SXids.",
    ),
    Alert(
        name="GpuwardRdmaUnreadable",
        severity="warning",
        expr="max by (node) (gpuward_rdma_readable) == 0",
        after="10m",
        summary=f"{NODE}: the agent cannot read an RDMA device",
        description="A fault of its ports may go unseen. `gpuward status` names the device.",
    ),
    Alert(
        name="GpuwardStateNotSaved",
        severity="warning",
        expr="max by (node) (gpuward_state_up) == 0",
        after="10m",
        summary=f"{NODE}: the agent cannot save its state",
        description="Detection goes on, but a restart would lose history and the cards' records.",
    ),
    Alert(
        name="GpuwardRuleUnknown",
        severity="warning",
        expr="""
            max by (node, reason) (gpuward_rule_up) == 0
            unless on (node, reason) gpuward_silence_active
            unless on (node) gpuward_silence_active{reason="", subject=""}
            """,
        after="15m",
        summary=NODE + ": the rule {{ $labels.reason }} has had no result for 15 minutes",
        description="Its command hangs, floods or cannot tell, so it neither raises nor clears its "
        "fault. `gpuward status` says why.",
    ),
    Alert(
        name="GpuwardSettingsNotInForce",
        severity="warning",
        expr="max by (node) (gpuward_settings_up) == 0",
        after="15m",
        summary=f"{NODE}: an edit of the agent's settings is not in force",
        description="It was refused, or needs a restart. The last good settings still apply, and "
        "`gpuward status` names the setting.",
    ),
    Alert(
        name="GpuwardSinkFailing",
        severity="warning",
        expr="max by (node, sink) (gpuward_sink_up) == 0",
        after="10m",
        summary=NODE + ": the agent cannot reach its {{ $labels.sink }} sink",
        description='{{ if eq $labels.sink "kubernetes" }}It can neither add nor lift a taint.'
        "{{ else }}Its other sinks, and its taints, are not affected.{{ end }}",
    ),
    Alert(
        name="GpuwardSinkDropping",
        severity="warning",
        expr="max by (node, sink) (increase(gpuward_sink_dropped_total[30m])) > 0",
        after="10m",
        summary=NODE + ": the {{ $labels.sink }} sink has dropped events",
        description="`gpuward events` on the node still has them.",
    ),
]
