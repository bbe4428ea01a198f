"""The rules of each rule file, by the file's name. Each file is one Prometheus group."""

from alerts import (
    agents,
    faults,
    identity,
    maintenance,
    network,
    readings,
    rollups,
    silences,
    workloads,
)
from alerts.rule import Rule

GROUPS: dict[str, list[Rule]] = {
    "gpuward-health": [
        *identity.AGENTS,
        *maintenance.RULES,
        *identity.FAULTS,
        *silences.RULES,
        *network.RULES,
        *faults.RULES,
        *agents.RULES,
    ],
    "gpuward-readings": readings.RULES,
    "gpuward-workloads": workloads.RULES,
    "gpuward-rollups": rollups.RULES,
}
