"""The Agent dashboard: whether readings are fresh and events are delivered."""

from grafana_foundation_sdk.builders import timeseries
from grafana_foundation_sdk.builders.dashboard import Dashboard
from grafana_foundation_sdk.models import units

from dashboards.board import Section, board
from dashboards.panels import graph, number
from dashboards.tables import Column, listing


def _per_minute(title: str, description: str, counter: str, legend: str) -> timeseries.Panel:
    rate = f"gpuward:fleet:{counter}:rate5m * 60"
    return graph(f"{title} a minute", description, units.Short, {legend: rate})


def _trust() -> Section:
    return Section(
        "Can I believe what the agents say?",
        [
            number(
                "Agents down",
                "Targets that Prometheus cannot scrape.",
                "gpuward:fleet:agents_down",
                alarm="red",
                width=6,
            ),
            number(
                "Devices with no readings",
                "Devices that give no readings, although their agent is up.",
                "sum(gpuward:fleet:devices_silent)",
                alarm="red",
                width=6,
            ),
            number(
                "Sinks unreachable",
                "Counted once for each node and sink. No data where the agents have no sink.",
                "sum(gpuward:fleet:sinks_down)",
                alarm="orange",
                width=6,
            ),
            number(
                "Events dropped",
                "Events that any sink dropped in the last 5 minutes.",
                "ceil(sum(gpuward:fleet:sink_dropped:rate5m) * 300)",
                alarm="orange",
                width=6,
            ),
            listing(
                "Agents with a problem",
                "`gpuward doctor` on the node names the cause.",
                "node, problem",
                [Column(None, "gpuward:agent:problem")],
                sort="Problem",
            ),
            listing(
                "Stalest devices",
                "The 20 devices with the oldest readings. About one interval is normal.",
                "node, vendor, gpu",
                [
                    Column(
                        "Age",
                        "topk(20, max by (node, vendor, gpu) (gpuward_sample_age_seconds))",
                        units.Seconds,
                    )
                ],
                sort="-Age",
            ),
        ],
    )


def _sources() -> Section:
    return Section(
        "Are readings coming in?",
        [
            graph(
                "Oldest reading",
                "The age of the oldest reading of any device in the fleet.",
                units.Seconds,
                {"{{vendor}}": "gpuward:fleet:sample_age_seconds"},
            ),
            graph(
                "Silent agents and devices",
                "Agents that cannot be scraped, and devices that give no readings.",
                units.Short,
                {
                    "agents": "gpuward:fleet:agents_down",
                    "{{vendor}} devices": "gpuward:fleet:devices_silent",
                },
            ),
            _per_minute(
                "Sampler crashes",
                "A vendor's library crashed the process that reads it.",
                "sampler_crashes",
                "{{vendor}}",
            ),
            _per_minute(
                "Failed driver calls",
                "Calls that failed, except those that a device does not support.",
                "read_errors",
                "{{vendor}}",
            ),
            _per_minute(
                "Impossible readings",
                "Readings that are out of range, and so are dropped.",
                "readings_dropped",
                "{{vendor}}",
            ),
            _per_minute(
                "Kernel records lost",
                "Overwritten before they were read. An Xid may have been among them.",
                "kernel_log_overruns",
                "records",
            ),
        ],
    )


def _settings() -> Section:
    return Section(
        "Do the site's settings and rules work?",
        [
            graph(
                "Agents with an edit that is not in force",
                "It was refused, or waits for a restart. The last good settings still apply.",
                units.Short,
                {"agents": "gpuward:fleet:settings_not_in_force"},
                width=12,
            ),
            graph(
                "Rules that cannot tell",
                "Nodes on which a rule's command hangs, floods or gives no result.",
                units.Short,
                {"{{reason}}": "gpuward:fleet:rules_unknown"},
                width=12,
            ),
        ],
    )


def _sinks() -> Section:
    return Section(
        "Are events getting out?",
        [
            graph(
                "Nodes that cannot reach a sink",
                "Without `kubernetes`, a node can neither add nor lift a taint.",
                units.Short,
                {"{{sink}}": "gpuward:fleet:sinks_down"},
            ),
            _per_minute("Sink errors", "Failed attempts to deliver.", "sink_errors", "{{sink}}"),
            _per_minute(
                "Events dropped",
                "Events that a sink gave up on delivering.",
                "sink_dropped",
                "{{sink}}",
            ),
        ],
    )


def _cost() -> Section:
    def spread(record: str) -> dict[str, str]:
        return {"most": f"gpuward:fleet:{record}:max", "mean": f"gpuward:fleet:{record}:avg"}

    return Section(
        "What do the agents cost?",
        [
            graph(
                "CPU",
                "Cores that one agent uses, without its samplers.",
                units.Short,
                spread("agent_cpu"),
            ),
            graph(
                "Memory",
                "Resident memory of one agent, without its samplers.",
                units.BytesIEC,
                spread("agent_memory_bytes"),
            ),
            graph(
                "Versions",
                "Agents by version, to follow a rollout.",
                units.Short,
                {"{{version}}": "gpuward:fleet:versions"},
                stacked=True,
            ),
        ],
    )


def dashboard() -> Dashboard:
    description = "The agents themselves: staleness, sinks, drops and cost."
    return board("Agent", description, [_trust(), _sources(), _settings(), _sinks(), _cost()])
