"""The panels about repairs and load tests. A node that has neither turned on shows in none."""

from grafana_foundation_sdk.models import units

from alerts.fragments import REPAIR
from dashboards.board import Section
from dashboards.node_queries import LEGEND, NODE, gauge, per_device, selected
from dashboards.panels import States, graph, number, timeline
from dashboards.tables import Column, listing
from gpuward.model.load_test import Result
from gpuward.model.repair import Phase

_PHASE_COLOURS = {
    Phase.WAITING: "text",
    Phase.QUEUED: "purple",
    Phase.EVICTING: "yellow",
    Phase.RESETTING: "light-blue",
    Phase.REBOOTING: "blue",
    Phase.PROVING: "green",
    Phase.HANDED_OVER: "orange",
    Phase.STOPPED: "red",
}
_RESULT_COLOURS = {
    Result.PASSED: "green",
    Result.COULD_NOT_TEST: "purple",
    Result.SLOW: "orange",
    Result.FAILED: "red",
}
_PHASES: States = {
    n: (str(name), colour) for n, (name, colour) in enumerate(_PHASE_COLOURS.items())
}
_RESULTS: States = {
    n: (str(name), colour) for n, (name, colour) in enumerate(_RESULT_COLOURS.items())
}


def _numbered(series: str, label: str, states: States) -> str:
    """A query whose value is the number of the present state. `series` has `%s` for a matcher."""
    return " or ".join(
        f"""({series % f'{label}="{name}"'} == 1) * {n}""" for n, (name, _) in states.items()
    )


def _repairs(matchers: str = "") -> list[Column]:
    """A row for each repair: what it is at, what holds it up, and for how long it has gone on."""
    own = f"{{{matchers}}}" if matchers else ""
    phases = f"group by (node, phase, rung) (gpuward_repair_phase{own} or {REPAIR}{own})"
    causes = f"group by (node, cause) (gpuward_repair_stopped{own} or gpuward_repair_waiting{own})"
    return [
        Column(None, f"{phases} * on (node) group_left (cause) {causes} or on (node) {phases}"),
        Column(
            "Open for",
            f"time() - max by (node) (gpuward_repair_start_timestamp_seconds{own})",
            units.Seconds,
        ),
        Column(
            "Acts",
            f"max by (node) (gpuward_repair_dry_run{own} and on (node) gpuward_repair_phase{own}) "
            f"or group by (node) ({REPAIR}{own} unless on (node) gpuward_build_info{own}) * 2",
            states={0: ("for real", "blue"), 1: ("dry run", "text"), 2: ("agent away", "purple")},
        ),
    ]


def _last(name: str) -> str:
    """A figure of each device's last load test. A GPU in MIG mode has one for each instance."""
    return gauge(f"load_test_{name}", "mig_uuid")


def of_the_fleet() -> Section:
    results = _numbered("gpuward_load_test_result{%s}", "result", _RESULTS)
    return Section(
        "What is being repaired, and what needs a person?",
        [
            listing(
                "Repairs",
                "One that has stopped needs a person, and one that is handed over a new card or "
                "machine. `gpuward status` on the node says more.",
                "node, phase, rung, cause",
                _repairs(),
                width=14,
                sort="-Open for",
            ),
            listing(
                "Devices that have not passed their load test",
                "By each one's last test. One that could not be tested has no fault.",
                "node, vendor, gpu",
                [Column("Result", f"max by (node, vendor, gpu) ({results}) > 0", states=_RESULTS)],
                width=10,
                sort="-Result",
            ),
            graph(
                "Nodes in repair",
                "Without dry runs. A queue that only grows waits for `repair.max_nodes`.",
                units.Short,
                {"{{phase}}": "gpuward:fleet:repairs"},
                width=12,
                stacked=True,
                colours={str(phase): colour for phase, colour in _PHASE_COLOURS.items()},
            ),
            graph(
                "Evictions, resets and reboots an hour",
                "What repairs have done in the hour before.",
                units.Short,
                {"{{act}}": "gpuward:fleet:repair_acts:increase1h"},
                width=12,
            ),
        ],
    )


def of_a_node() -> Section:
    phases = _numbered(f"{REPAIR}{{{NODE}, %s}}", "phase", _PHASES)
    results = _numbered(selected("gpuward_load_test_result", "%s"), "result", _RESULTS)
    return Section(
        "Is it being repaired, and have its cards been proved?",
        [
            listing(
                "Repair",
                "The cause is that of its wait or its stop. `gpuward status` says more.",
                "node, phase, rung, cause",
                _repairs(NODE),
                width=18,
                height=4,
            ),
            number(
                "Replacement",
                "Needed once nothing on the node can mend it. No data while repairs are off.",
                f"max(gpuward_repair_replacement_needed{{{NODE}}})",
                states={0: ("not needed", "green"), 1: ("needed", "red")},
                width=6,
            ),
            timeline(
                "Repair steps",
                "Without dry runs. A step between two scrapes is in `gpuward events` only.",
                "{{rung}}",
                f"max by (rung) ({phases})",
                _PHASES,
            ),
            timeline(
                "Load tests running",
                "That load is the agent's own, and no workload's.",
                LEGEND,
                gauge("load_test_running"),
                {0: ("no", "transparent"), 1: ("running", "blue")},
            ),
            listing(
                "Last load tests",
                "A pass holds only for what was covered. `gpuward events` has each part.",
                "vendor, gpu, mig_uuid",
                [
                    Column("Result", per_device(results, "mig_uuid"), states=_RESULTS),
                    Column("Age", f"time() - {_last('timestamp_seconds')}", units.Seconds),
                    Column("Wrong results", _last("wrong_results")),
                    Column("Memory", _last("memory_covered_bytes"), units.BytesIEC),
                    Column("SMs", _last("sms_covered")),
                ],
                width=24,
            ),
        ],
    )
