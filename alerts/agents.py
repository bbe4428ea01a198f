"""Alerts about the agent itself: what it cannot read, save or deliver."""

from alerts.fragments import FAILED, NODE, PAUSED, UP
from alerts.rule import Alert

RULES = [
    Alert(
        name="GpuwardAgentDown",
        severity="warning",
        expr="gpuward:agent:up == 0",
        after="10m",
        summary=f"{NODE}: the agent cannot be scraped, so none of its devices is watched",
        description="Its taints, and its alerts for faults, stay as they were.",
    ),
    # It fires before GpuwardAgentDown, so that it can inhibit those alerts.
    Alert(
        name="GpuwardFleetUnwatched",
        severity="critical",
        expr="count(gpuward:agent:up == 0) >= 3 and avg(gpuward:agent:up) < 0.5",
        after="8m",
        summary="{{ $value }} agents, over half of the fleet, cannot be scraped",
        description="A device that fails on those nodes pages nobody.",
    ),
    Alert(
        name="GpuwardAgentsAbsent",
        severity="warning",
        expr=f"absent({UP})",
        after="15m",
        summary="Prometheus has no gpuward target on any node",
        description='The rules expect the agents to be scraped as job="gpuward".',
    ),
    # Not for a vendor with a failed device: its own alert already explains the missing readings.
    Alert(
        name="GpuwardAgentStale",
        severity="warning",
        expr=f"""
            max by (node, vendor) (gpuward_device_up) == 0
            unless on (node) {PAUSED}
            unless on (node, vendor) {FAILED}
            """,
        after="10m",
        summary=NODE + ": no {{ $labels.vendor }} device has given a reading for 10 minutes",
        description="The agent answers, but the driver hangs, is unloaded or refuses access.",
    ),
    Alert(
        name="GpuwardAgentPaused",
        severity="warning",
        expr=f"group by (node) ({PAUSED})",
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
        name="GpuwardStateNotSaved",
        severity="warning",
        expr="max by (node) (gpuward_state_up) == 0",
        after="10m",
        summary=f"{NODE}: the agent cannot save its state",
        description="Detection goes on, but a restart would lose history and the cards' records.",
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
