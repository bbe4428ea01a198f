"""The panels that look back over the dashboard's range: incidents, and Xids by their code."""

from grafana_foundation_sdk.builders import table
from grafana_foundation_sdk.models import units

from dashboards.board import Section
from dashboards.tables import Column, listing

_LABELS = "severity, reason, action, gpu, component, serial, incident"


def _begun(matchers: str) -> str:
    """One series for each incident that began in the range, with the labels that it had longest.

    One that has failed shows as that, however long it was only degraded before.
    """

    def of(selector: str) -> str:
        series = f"gpuward_incident_info{selector}[$__range]"
        return (
            f"last_over_time({series}) > time() - $__range_s "
            f"and topk by (node, incident) (1, count_over_time({series}))"
        )

    failed = ", ".join(filter(None, (matchers[1:-1], 'severity="failed"')))
    return f"({of(f'{{{failed}}}')}) or on (node, incident) ({of(matchers)})"


def incidents(matchers: str = "") -> table.Panel:
    labels = _LABELS if matchers else f"node, {_LABELS}"
    return listing(
        "Incidents",
        "One row for each cause, however many faults it showed as, and across reboots.",
        labels,
        [Column("Began", f"max by ({labels}) ({_begun(matchers)}) * 1000", units.DatetimeISO)],
        width=16,
        sort="-Began",
    )


def xids(matchers: str = "", *, width: int = 8) -> table.Panel:
    new = f"sum_over_time(gpuward:node:xids:new{matchers}[$__range])"
    return listing(
        "Xids by code",
        "All that came in this range, across reboots. `gpuward explain CODE` says what to check.",
        "vendor, xid",
        [Column("Count", f"sum by (vendor, xid) ({new})")],
        width=width,
        sort="-Count",
    )


def of_the_fleet() -> Section:
    by_cause = listing(
        "Incidents by cause",
        "Those that began in this range. `gpuward fleet report` adds what they cost.",
        "class, reason, severity",
        [Column("Incidents", f"count by (class, reason, severity) ({_begun('')})")],
        width=8,
        sort="-Incidents",
    )
    return Section("What has happened in this range?", [incidents(), by_cause, xids(width=24)])
