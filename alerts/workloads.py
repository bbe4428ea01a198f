"""What pods do with their devices, and the alerts for their owners.

A holder is a pod together with one device that it has been given.
"""

import re

from alerts.fragments import (
    DEVICE,
    HOLDER,
    IN_MAINTENANCE,
    NODE_AND_DEVICE,
    listing,
    lookup,
    previous,
    with_slot,
)
from alerts.rule import Alert, Record, Rule
from alerts.silences import unless_its_reason_is_silenced
from gpuward.health.catalogue import Catalogue, reasons
from gpuward.model.vendors import Vendor

_TO_OWNER = {"namespace": "{{ $labels.workload_namespace }}"}
_POD = "{{ $labels.workload_namespace }}/{{ $labels.workload_pod }}"
_XIDS = "gpuward:device:application_xids"
_NEW_XIDS = f"{_XIDS}:new"
_UNSILENCED = f"{_XIDS}:unsilenced"
_TO_TELL = "gpuward:holder:application_xid:unsilenced"


def _application_xids() -> str:
    """A query for the counts of every vendor's Xids that stop only one application."""
    catalogue = Catalogue()
    selectors = []
    for vendor in Vendor:
        codes = [
            match[1]
            for reason in reasons()
            if Vendor.of_reason(reason) is vendor
            and catalogue[reason].stops_one_application
            and (match := re.search(r"\bxid-(\d+)$", reason))
        ]
        if codes:
            matchers = f'vendor="{vendor}", xid=~"{"|".join(codes)}"'
            selectors.append(f"gpuward_xid_errors_total{{{matchers}}}")
    return "\n          or ".join(selectors)


def _with_reason(xids: str) -> str:
    """Add the label `reason`, which is what a silence knows an Xid by."""
    return f"""
        label_replace({xids}{{vendor="{Vendor.HYGON}"}}, "reason", "dcu-xid-$1", "xid", "(.+)")
        or ignoring (reason) label_replace({xids}, "reason", "xid-$1", "xid", "(.+)")
        """


def _per_pod(counter: str) -> str:
    containers = f"max by ({HOLDER}, workload_container) (rate({counter}[5m]))"
    return f"sum by ({HOLDER}) (\n          {containers}\n        )"


_RECENT_CODES = lookup(
    f"last_over_time({_UNSILENCED}{{node=%q, vendor=%q, gpu=%q}}[15m])", "node", "vendor", "gpu"
)

# A job that loses one device logs Xids on its others. They alert for 15 minutes, so this is longer.
_HIT_BY_A_FAILURE = """(
    gpuward_incident_workload_info
    and on (node, incident) gpuward_incident_info{severity="failed"} > time() - 1200
)"""

RULES: list[Rule] = [
    Record("gpuward:holder:info", f"group by ({HOLDER}) (gpuward_allocation_info)"),
    Record("gpuward:holder:held_devices", _per_pod("gpuward_workload_allocated_seconds_total")),
    # These two counters stop while their reading is absent, which must not look like idleness.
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
          {_application_xids()}
        )
        or (0 * {previous(_XIDS)} and on ({DEVICE}) gpuward_xids_total)
        """,
    ),
    Record(
        _NEW_XIDS,
        f"""
        ({_XIDS} unless {_XIDS} <= {previous(_XIDS)})
        and on ({DEVICE}) {previous("gpuward:device:xids")}
        """,
    ),
    Record(
        "gpuward:holder:application_xid",
        f"""
        ((gpuward:holder:info or gpuward:holder:info offset 1ms) and on ({DEVICE}) {_NEW_XIDS})
        or on ({DEVICE}) group by ({DEVICE}) ({_NEW_XIDS})
        """,
    ),
    # Decided as the Xid comes, or its alert would fire when a silence or maintenance ends.
    Record(
        _UNSILENCED,
        f"""
        {unless_its_reason_is_silenced(with_slot(_with_reason(_NEW_XIDS)))}
        unless on (node) {IN_MAINTENANCE}
        """,
    ),
    Record(_TO_TELL, f"gpuward:holder:application_xid and on ({DEVICE}) {_UNSILENCED}"),
    Alert(
        name="GpuwardApplicationXid",
        severity="warning",
        expr=f"""
            {with_slot(f"last_over_time({_TO_TELL}[15m])")}
            unless on (node, workload_namespace, workload_pod) {_HIT_BY_A_FAILURE}
            """,
        labels=_TO_OWNER,
        summary=f"{NODE_AND_DEVICE} had Xid {listing(_RECENT_CODES, 'xid', '{{ .Labels.xid }}')}"
        + "{{ if $labels.workload_pod }} while "
        + _POD
        + " held it{{ end }}",
        description="The code can cause this, and so can a failure on another node of the job: "
        "`gpuward fleet job NAMESPACE/POD` tells which. It taints nothing, and every pod that "
        "held the device is told.",
    ),
]
