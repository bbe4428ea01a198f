"""What pods do with their devices, and the alerts that go to their owners."""

from alerts.fragments import DEVICE, HOLDER, NODE_AND_DEVICE, listing, lookup, with_slot
from alerts.rule import Alert, Record, Rule
from gpuward.health.catalogue import Catalogue, reasons

_TO_OWNER = {"namespace": "{{ $labels.workload_namespace }}"}
_POD = "{{ $labels.workload_namespace }}/{{ $labels.workload_pod }}"
_XIDS, _NEW_XIDS = "gpuward:device:application_xids", "gpuward:device:application_xids:new"


def _application_xids(vendor: str, prefix: str) -> str:
    catalogue = Catalogue()
    codes = "|".join(
        reason.removeprefix(prefix)
        for reason in reasons()
        if reason.startswith(prefix) and catalogue[reason].stops_one_application
    )
    return f'gpuward_xid_errors_total{{vendor="{vendor}", xid=~"{codes}"}}'


def _previous(record: str) -> str:
    """As of the evaluation before this one, or of the last before a gap."""
    return f"last_over_time({record}[15m] offset 1ms)"


def _per_pod(counter: str) -> str:
    containers = f"max by ({HOLDER}, workload_container) (rate({counter}[5m]))"
    return f"sum by ({HOLDER}) (\n          {containers}\n        )"


_RECENT_CODES = lookup(
    f"last_over_time({_NEW_XIDS}{{node=%q, vendor=%q, gpu=%q}}[15m])", "node", "vendor", "gpu"
)

RULES: list[Rule] = [
    Record("gpuward:holder:info", f"group by ({HOLDER}) (gpuward_allocation_info)"),
    Record("gpuward:holder:held_devices", _per_pod("gpuward_workload_allocated_seconds_total")),
    # These two counters stand still while their reading is absent, which must not read as idle.
    Record(
        "gpuward:holder:busy_devices",
        f"""
        {_per_pod("gpuward_workload_busy_seconds_total")}
        unless on ({HOLDER}) (
          gpuward:holder:info unless on ({HOLDER}) gpuward_workload_utilization_ratio
        )
        """,
    ),
    Record(
        "gpuward:holder:power_watts",
        f"""
        {_per_pod("gpuward_workload_energy_joules_total")}
        unless on ({DEVICE}) gpuward_device_up == 0
        """,
    ),
    Record(
        "gpuward:holder:idle_devices",
        """
        gpuward:holder:held_devices
        and gpuward:holder:busy_devices / gpuward:holder:held_devices < 0.01
        and gpuward:holder:info
        """,
    ),
    Alert(
        name="GpuwardDeviceIdle",
        severity="info",
        expr=with_slot("gpuward:holder:idle_devices"),
        after="1h",
        labels=_TO_OWNER,
        summary=f"{NODE_AND_DEVICE} has been held but idle for an hour, by {_POD}",
        description="The pod uses under 1% of what it holds.",
    ),
    # A code's series first appears at 1, where increase() sees nothing. So each evaluation is
    # compared with the one before, which also says who held the device at that moment. What was
    # counted before Prometheus first saw the device is old, and a reboot takes a count back to 0.
    Record("gpuward:device:xids", f"max by ({DEVICE}) (gpuward_xids_total)"),
    Record(
        _XIDS,
        f"""
        max by ({DEVICE}, xid) (
          {_application_xids("nvidia", "xid-")}
          or {_application_xids("hygon", "dcu-xid-")}
        )
        or (0 * {_previous(_XIDS)} and on ({DEVICE}) gpuward_xids_total)
        """,
    ),
    Record(
        _NEW_XIDS,
        f"""
        ({_XIDS} unless {_XIDS} <= {_previous(_XIDS)})
        and on ({DEVICE}) {_previous("gpuward:device:xids")}
        """,
    ),
    Record(
        "gpuward:holder:application_xid",
        f"""
        ((gpuward:holder:info or gpuward:holder:info offset 1ms) and on ({DEVICE}) {_NEW_XIDS})
        or on ({DEVICE}) group by ({DEVICE}) ({_NEW_XIDS})
        """,
    ),
    Alert(
        name="GpuwardApplicationXid",
        severity="warning",
        expr=with_slot("last_over_time(gpuward:holder:application_xid[15m])"),
        labels=_TO_OWNER,
        summary=f"{NODE_AND_DEVICE} had Xid {listing(_RECENT_CODES, 'xid', '{{ .Labels.xid }}')}"
        + "{{ if $labels.workload_pod }} while "
        + _POD
        + " held it{{ end }}",
        description="This code is usually an application's doing, and taints nothing. "
        "Every pod that held the device is told.",
    ),
]
