"""Sums for the dashboards, whose graphs then read as few series for 8,000 devices as for 8."""

from alerts.fragments import DEVICE, PAUSED, PORT, PORTS_DOWN, REPAIR
from alerts.rule import Record, Rule

_PROBLEMS = {
    "agent down": "gpuward:agent:up == 0",
    "no readings": "gpuward_device_up == 0",
    "unknown too long": "gpuward_unknown_overdue == 1",
    "paused": PAUSED,
    "kernel log unread": "gpuward_kernel_log_up == 0",
    "RDMA unread": "gpuward_rdma_readable == 0",
    "kubelet silent": "gpuward_kubelet_up == 0",
    "state not saved": "gpuward_state_up == 0",
    "rule unknown": "gpuward_rule_up == 0",
    "settings not in force": "gpuward_settings_up == 0",
    "corrupt state set aside": "gpuward_state_files_set_aside > 0",
}


def _fleet(name: str, operator: str, series: str, each: str, kept: tuple[str, ...]) -> Record:
    """Aggregate over the fleet, by the labels `kept`. Series equal in `each` count only once."""
    once_each = f"max by ({', '.join([each, *kept])}) ({series})"
    grouping = f" by ({', '.join(kept)}) " if kept else ""
    return Record(f"gpuward:fleet:{name}", f"{operator}{grouping}({once_each})")


def _devices(name: str, operator: str, series: str, *kept: str) -> Record:
    return _fleet(name, operator, series, "node, gpu, uuid", ("vendor", *kept))


def _nodes(name: str, operator: str, series: str, *kept: str) -> Record:
    return _fleet(name, operator, series, "node", kept)


def _namespaces(name: str, series: str) -> Record:
    return Record(f"gpuward:namespace:{name}", f"sum by (workload_namespace, vendor) ({series})")


RULES: list[Rule] = [
    _devices("devices", "sum", "gpuward_device_health", "state"),
    Record(
        "gpuward:fleet:devices_lost",
        f"""
        sum by (vendor) (max by ({DEVICE}) (
          gpuward_device_health{{state="failed"}}
          or gpuward_device_health and on (node) gpuward_quarantine_applied{{dry_run="false"}} == 1
        ))
        """,
    ),
    _devices("devices_silent", "sum", "1 - gpuward_device_up"),
    _devices("inventory", "sum", "gpuward_device_info", "model", "driver"),
    _devices("utilization_ratio", "avg", "gpuward_utilization_ratio"),
    _devices("power_watts", "sum", "gpuward_power_watts"),
    _devices("sample_age_seconds", "max", "gpuward_sample_age_seconds"),
    _devices("xids:rate5m", "sum", "rate(gpuward_xids_total[5m])"),
    _devices("read_errors:rate5m", "sum", "rate(gpuward_read_errors_total[5m])"),
    _devices("readings_dropped:rate5m", "sum", "rate(gpuward_readings_dropped_total[5m])"),
    Record("gpuward:fleet:faults", "count by (reason, drill) (gpuward:fault)"),
    Record(
        "gpuward:fleet:faults_by_kind",
        """
        count by (component_kind) (label_replace(
          gpuward:fault{drill=""}, "component_kind", "accelerator or node", "component_kind", ""
        ))
        """,
    ),
    _fleet("ports_down", "sum", PORTS_DOWN, PORT, ()),
    _fleet("rdma_bytes:rate5m", "sum", "rate(gpuward_rdma_bytes_total[5m])", PORT, ("direction",)),
    _nodes("fabric_managers_down", "sum", "1 - gpuward_fabric_manager_up"),
    _nodes("rules_unknown", "sum", "1 - gpuward_rule_up", "reason"),
    _nodes("settings_not_in_force", "sum", "1 - gpuward_settings_up"),
    _nodes("quarantined", "sum", "gpuward_quarantine_applied", "dry_run"),
    _nodes("withheld", "sum", "gpuward_quarantine_withheld", "dry_run", "cause"),
    _nodes("budget_nodes", "max", "gpuward_quarantine_budget_nodes"),
    _nodes("modes", "sum", "gpuward_quarantine_mode", "mode"),
    _nodes("repairs", "sum", REPAIR, "phase"),
    _nodes("repair_acts:increase1h", "sum", "increase(gpuward_repair_acts_total[1h])", "act"),
    _nodes("agents_down", "sum", "1 - gpuward:agent:up"),
    _nodes("versions", "sum", "gpuward_build_info", "version"),
    _nodes("sinks_down", "sum", "1 - gpuward_sink_up", "sink"),
    _nodes("sink_errors:rate5m", "sum", "rate(gpuward_sink_errors_total[5m])", "sink"),
    _nodes("sink_dropped:rate5m", "sum", "rate(gpuward_sink_dropped_total[5m])", "sink"),
    _nodes("sampler_crashes:rate5m", "sum", "rate(gpuward_sampler_crashes_total[5m])", "vendor"),
    _nodes("kernel_log_overruns:rate5m", "sum", "rate(gpuward_kernel_log_overruns_total[5m])"),
    _nodes("agent_cpu:max", "max", "rate(gpuward_agent_cpu_seconds_total[5m])"),
    _nodes("agent_cpu:avg", "avg", "rate(gpuward_agent_cpu_seconds_total[5m])"),
    _nodes("agent_memory_bytes:max", "max", "gpuward_agent_resident_memory_bytes"),
    _nodes("agent_memory_bytes:avg", "avg", "gpuward_agent_resident_memory_bytes"),
    Record(
        "gpuward:agent:problem",
        "\nor ".join(
            f'label_replace(group by (node) ({condition}), "problem", "{problem}", "", "")'
            for problem, condition in _PROBLEMS.items()
        )
        + "\nor group by (node, problem) "
        '(label_replace(gpuward_sink_up == 0, "problem", "$1 unreachable", "sink", "(.*)"))',
    ),
    _namespaces("held_devices", "gpuward:holder:held_devices"),
    _namespaces("busy_devices", "gpuward:holder:busy_devices"),
    # What `busy_devices` is a part of: use is unknown for some holders, as of an A100's MIG.
    _namespaces("measured_devices", "gpuward:holder:held_devices and gpuward:holder:busy_devices"),
    _namespaces("idle_devices", "gpuward:holder:idle_devices or 0 * gpuward:holder:busy_devices"),
    _namespaces("power_watts", "gpuward:holder:power_watts"),
]
