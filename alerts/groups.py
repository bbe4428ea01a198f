"""The rules of each rule file, by the file's name. Each file is one Prometheus group."""

from alerts import (
    agents,
    faults,
    identity,
    incidents,
    maintenance,
    network,
    readings,
    repairs,
    rollups,
    silences,
    untainted,
    workloads,
    xids,
)
from alerts.rule import Rule

GROUPS: dict[str, list[Rule]] = {
    "gpuward-health": [
        *identity.AGENTS,
        *maintenance.RULES,
        *identity.FAULTS,
        *incidents.RULES,
        *silences.RULES,
        *repairs.RECORDS,
        *network.RULES,
        *faults.RULES,
        *untainted.RULES,
        *repairs.RULES,
        *agents.RULES,
    ],
    "gpuward-readings": readings.RULES,
    "gpuward-workloads": [*workloads.RULES, *xids.RULES],
    "gpuward-rollups": rollups.RULES,
}
