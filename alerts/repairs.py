"""Alerts about repairs that cannot go on by themselves, and about load tests that cannot run.

A repair that is under way raises none: each of its steps has a deadline, at which the agent stops
it. Only an agent that is gone cannot do that, so for it the rules keep the time.
"""

from alerts.fragments import (
    IN_MAINTENANCE,
    NODE,
    QUARANTINE,
    REPAIR,
    device_name,
    listing,
    lookup,
    while_the_agent_is_away,
)
from alerts.incidents import FAILURE_STORIES
from alerts.rule import Alert, Record, Rule
from gpuward.model.repair import Phase
from gpuward.model.validation import LOAD_TEST_CHECK

_STOPPED = "gpuward:node:repair_stopped"
_TO_REPLACE = "gpuward:node:replacement_needed"
_WITH_A_LEASE = (Phase.EVICTING, Phase.RESETTING, Phase.REBOOTING, Phase.PROVING)
_HOLDERS = f'{REPAIR}{{phase=~"{"|".join(_WITH_A_LEASE)}"}}'
_QUEUED = f'group by (node) ({REPAIR}{{phase="{Phase.QUEUED}"}}) unless {IN_MAINTENANCE}'
_UNTESTED = 'gpuward_load_test_result{%sresult="could-not-test"} == 1'
_UNTESTED_DEVICES = listing(
    lookup(f"group by (vendor, gpu) ({_UNTESTED % 'node=%q, '})", "node"),
    "gpu",
    device_name().replace("$labels", ".Labels"),
)


def _remembered(name: str, labels: str, series: str) -> Record:
    """Record what an agent says of a real repair, and keep its last word while it is away."""
    return Record(
        name,
        f"""
        group by ({labels}) ({series} == 1 unless on (node) gpuward_repair_dry_run == 1)
        or {while_the_agent_is_away(name)}
        """,
    )


RECORDS: list[Rule] = [
    _remembered(REPAIR, "node, phase, rung", "gpuward_repair_phase"),
    _remembered(_STOPPED, "node, cause", "gpuward_repair_stopped"),
    _remembered(_TO_REPLACE, "node", "gpuward_repair_replacement_needed"),
]

RULES: list[Rule] = [
    Alert(
        name="GpuwardRepairStopped",
        severity="critical",
        needs_person=True,
        expr=_STOPPED,
        summary=NODE + ": its repair has stopped: {{ $labels.cause }}",
        description="`gpuward status` says what is in the way, and `gpuward repair` takes it up "
        f"again.{FAILURE_STORIES} {QUARANTINE}",
    ),
    Alert(
        name="GpuwardReplacementNeeded",
        severity="warning",
        expr=_TO_REPLACE,
        summary=f"{NODE} needs a new card or machine",
        description=f"Nothing on the node can mend it.{FAILURE_STORIES} {QUARANTINE}",
    ),
    # Only for a target. One that has gone may be a deleted Node, whose Lease went with it.
    Alert(
        name="GpuwardRepairLeaseHeld",
        severity="critical",
        needs_person=True,
        expr=f"group by (node) ({_HOLDERS}) and on (node) gpuward:agent:up == 0",
        after="45m",
        summary=f"{NODE} has not come back from its repair",
        description="It keeps its repair Lease, which other nodes' repairs may wait for, until it "
        "is back or its Node is deleted.",
    ),
    # The same trouble as the queue sees it: a node can go down before its repair has been scraped.
    Alert(
        name="GpuwardRepairsHalted",
        severity="critical",
        needs_person=True,
        expr=f"""
            count({_QUEUED})
            unless on () ({_HOLDERS} and on (node) gpuward_build_info)
            unless on () increase(gpuward_repair_outcomes_total[5m]) > 0
            """,
        after="50m",
        spares_maintenance=False,
        summary="{{ $value }} node(s) wait for a repair Lease, and none is being repaired",
        description="A node that has not come back may hold it. `gpuward fleet status` names the "
        "holder.",
    ),
    # With `validation.load_test: auto` validation goes on without the test, and nothing is awaited.
    Alert(
        name="GpuwardLoadTestCannotRun",
        severity="warning",
        expr=f"""
            group by (node) (gpuward_validation_awaited{{check="{LOAD_TEST_CHECK}", taint!=""}})
            and on (node) {_UNTESTED % ""}
            """,
        after="10m",
        summary=f"{NODE}: the load test is required, and cannot run on {_UNTESTED_DEVICES}",
        description="That is no fault of the card, but the node's taints stay until it has passed. "
        "`gpuward status` says why it cannot run.",
    ),
]
