"""The Node dashboard: is it fit for work, and if not, which device is at fault and since when."""

from grafana_foundation_sdk.builders.dashboard import Dashboard
from grafana_foundation_sdk.models import units

from dashboards import incidents, node_host, node_readings, repairs
from dashboards.board import Section, board, variable
from dashboards.node_queries import (
    LEGEND,
    NODE,
    RANKED_HEALTH,
    gauge,
    per_device,
    per_minute,
    ranked,
    selected,
)
from dashboards.panels import COLOURS, graph, number, timeline
from dashboards.ports import per_port
from dashboards.tables import Column, listing, silences

_DEVICE_HEALTH = per_device(ranked(selected("gpuward_device_health", "%s"), "state", *COLOURS))
_FAULTS = ranked(selected("gpuward:fault", 'component=""', "%s"), "severity", "degraded", "failed")
# Some faults, such as an NVSwitch's, belong to no device.
_NODE_HEALTH = "max({} or {})".format(
    ranked(f"gpuward_device_health{{{NODE}, %s}}", "state", *COLOURS),
    ranked(f"gpuward_fault_active{{{NODE}, %s}}", "severity", "degraded", "failed"),
)
_SILENCED = "vendor, gpu, pci, component, severity, reason"
_PORTS_UP = per_port(f"gpuward_rdma_port_up{{{NODE}}}")
_PORTS_EXPECTED = per_port(f"gpuward_rdma_port_expected{{{NODE}}}")


def _overview() -> Section:
    applied = f"gpuward_quarantine_applied{{{NODE}"
    return Section(
        "Is this node fit for work?",
        [
            number(
                "Health",
                "The state of its worst device or fault.",
                _NODE_HEALTH,
                states=RANKED_HEALTH,
                width=5,
            ),
            number(
                "Quarantine",
                "Whether the node, or under DRA a device, is tainted. No data outside Kubernetes.",
                f"max((gpuward_quarantine_withheld{{{NODE}}} == 1) * 3 "
                f'or {applied}, dry_run="false"}} * 2 or {applied}, dry_run="true"}})',
                states={
                    0: ("none", "green"),
                    1: ("only observed", "orange"),
                    2: ("tainted", "blue"),
                    3: ("withheld", "red"),
                },
                width=5,
            ),
            number(
                "Validation",
                "Taints lift when it has passed. `gpuward validate` names the check that has not.",
                f"group by (state) (gpuward_validation_state{{{NODE}}} == 1)",
                label="state",
                width=5,
            ),
            number(
                "Mode",
                "The agent's quarantine mode or the fleet's, whichever is more cautious.",
                f"group by (mode) (gpuward_quarantine_mode{{{NODE}}})",
                label="mode",
                width=5,
            ),
            number(
                "Agent",
                "Whether Prometheus can scrape it.",
                f"gpuward:agent:up{{{NODE}}}",
                states={0: ("down", "red"), 1: ("up", "green")},
            ),
            number(
                "Maintenance",
                "In maintenance it raises no alert, until the validation at the end has a result.",
                f"max(gpuward:node:maintenance{{{NODE}}} or gpuward_maintenance{{{NODE}}})",
                states={0: ("no", "green"), 1: ("in maintenance", "blue")},
                width=5,
            ),
            number(
                "Pool",
                "The entry of `pools` that is in force. No data for a node that is in none.",
                f"group by (pool) (gpuward_pool_info{{{NODE}}})",
                label="pool",
                width=5,
            ),
            number(
                "Settings",
                "Whether the last edit is in force. `gpuward status` says why it is not.",
                f"min(gpuward_settings_up{{{NODE}}})",
                states={0: ("edit not in force", "orange"), 1: ("in force", "green")},
                width=5,
            ),
            number(
                "RDMA ports down",
                "Of those that are expected to be up. No data for a node that has none.",
                f"sum(1 - {_PORTS_UP} and {_PORTS_EXPECTED} == 1)",
                alarm="orange",
                width=5,
            ),
            number(
                "Fabric Manager",
                "No data for a node that needs none.",
                f"max(gpuward_fabric_manager_up{{{NODE}}})",
                states={0: ("down", "red"), 1: ("running", "green")},
            ),
            listing(
                "Active faults",
                "`gpuward status` on the node has the evidence. While the agent is down, its last "
                "faults stay here.",
                "vendor, gpu, device, component, severity, reason, action, drill",
                [Column(None, f"gpuward:fault{{{NODE}}}")],
                width=24,
                height=5,
                sort="-Severity",
            ),
            listing(
                "Silenced faults",
                "They hold, but a silence or maintenance keeps them from tainting and alerting.",
                _SILENCED,
                [Column(None, f"group by ({_SILENCED}) (gpuward_fault_silenced{{{NODE}}})")],
                width=14,
                height=5,
            ),
            silences("reason, subject", f"{{{NODE}}}", height=5),
            listing(
                "Devices",
                "A dash is a reading that the device does not give.",
                "vendor, gpu, model, pci, serial, uuid, driver",
                [
                    Column(None, gauge("device_info", "model", "pci", "serial", "uuid", "driver")),
                    Column("Health", _DEVICE_HEALTH, states=RANKED_HEALTH),
                    Column("Load", gauge("utilization_ratio"), units.PercentUnit),
                    Column("Memory", gauge("memory_used_bytes"), units.BytesIEC),
                    Column(
                        "Heat", gauge("temperature_celsius", where='sensor="gpu"'), units.Celsius
                    ),
                    Column("Power", gauge("power_watts"), units.Watt),
                ],
                width=24,
                height=10,
            ),
        ],
    )


def _history() -> Section:
    holder = ("workload_namespace", "workload_pod", "workload_container", "gpu_instance", "vdcu")
    return Section(
        "What happened, and to whom?",
        [
            timeline(
                "Device health",
                "A gap is a time in which the agent could not be scraped.",
                LEGEND,
                _DEVICE_HEALTH,
                RANKED_HEALTH,
            ),
            timeline(
                "Faults",
                "When each was raised and cleared. One that ends in `true` is a drill.",
                LEGEND + " {{reason}} {{drill}}",
                per_device(_FAULTS, "reason", "drill"),
                RANKED_HEALTH,
            ),
            graph(
                "Xids a minute",
                "Xids of every code, including those that applications cause.",
                units.Short,
                {LEGEND: per_minute("xids_total")},
                width=6,
            ),
            listing(
                "Xids in this boot",
                "`gpuward explain CODE` says what causes each. An SXid comes from an NVSwitch.",
                "vendor, gpu, pci, xid, sxid",
                [
                    Column(
                        "Count",
                        per_device(
                            f"{selected('gpuward_xid_errors_total')} "
                            f"or gpuward_sxid_errors_total{{{NODE}}}",
                            "pci",
                            "xid",
                            "sxid",
                        ),
                    )
                ],
                width=8,
            ),
            listing(
                "Workloads",
                "Who holds each device now.",
                ", ".join(["vendor", "gpu", *holder]),
                [Column(None, gauge("allocation_info", *holder))],
                width=10,
            ),
            incidents.incidents(f"{{{NODE}}}"),
            incidents.xids(f"{{{NODE}}}"),
        ],
    )


def dashboard() -> Dashboard:
    return board(
        "Node",
        "One node's devices, with their fault timeline, load, throttling, memory and links; "
        "its RDMA ports and its host.",
        [
            _overview(),
            _history(),
            repairs.of_a_node(),
            *node_readings.sections(),
            *node_host.sections(),
        ],
        [
            variable("node", "Node", "label_values(gpuward:agent:up, node)"),
            variable("gpu", "Index", f"label_values(gpuward_device_up{{{NODE}}}, gpu)", many=True),
        ],
    )
