"""The Fleet dashboard: what is broken, where, and what to do."""

from grafana_foundation_sdk.builders import stat
from grafana_foundation_sdk.builders.dashboard import Dashboard
from grafana_foundation_sdk.models import units

from alerts.fragments import IN_MAINTENANCE, TAINTED
from dashboards import fleet_host, incidents, repairs
from dashboards.board import Section, board
from dashboards.panels import COLOURS, graph, number
from dashboards.tables import Column, listing


def _in_state(state: str, description: str) -> stat.Panel:
    devices = f'sum(gpuward:fleet:devices{{state="{state}"}})'
    return number(f"{state.capitalize()} devices", description, devices, alarm=COLOURS[state])


def _broken() -> Section:
    return Section(
        "What is broken, and what should I do?",
        [
            _in_state("failed", "Devices with a failed fault, drills included."),
            _in_state("degraded", "Devices that work, but have a fault."),
            _in_state(
                "unknown", "Devices that their agent cannot see: neither healthy nor broken."
            ),
            number(
                "Agents down",
                "Agents that cannot be scraped. No other number here counts their devices.",
                "gpuward:fleet:agents_down",
                alarm="red",
            ),
            number(
                "Capacity lost",
                "Devices that have failed or are on a quarantined node, of all that are watched. "
                "Under DRA it is an upper bound, as only the failed device is tainted.",
                "sum(gpuward:fleet:devices_lost) / sum(gpuward:fleet:devices)",
                unit=units.PercentUnit,
                alarm="orange",
            ),
            number(
                "Taints withheld",
                "Failed nodes that still take work, because of the budget or an override.",
                'sum(gpuward:fleet:withheld{dry_run="false"})',
                alarm="red",
            ),
            listing(
                "Active faults",
                "`gpuward explain REASON` says more. A fault of the whole node has neither slot "
                "nor component. While an agent is down, its last faults stay here.",
                "node, vendor, gpu, device, component, severity, reason, action, drill",
                [
                    Column(
                        "Quarantine",
                        f"(gpuward:fault * 3 and on (node) {IN_MAINTENANCE}) "
                        "or (gpuward:fault * 2 unless on (node) gpuward_build_info) "
                        f"or (gpuward:fault * 1 and on (node) {TAINTED}) or gpuward:fault * 0",
                        states={
                            0: ("Not quarantined", "orange"),
                            1: ("Quarantined", "blue"),
                            2: ("Agent down", "purple"),
                            3: ("In maintenance", "blue"),
                        },
                    )
                ],
                width=24,
                height=10,
                sort="-Severity",
            ),
        ],
    )


def _quarantine() -> Section:
    return Section(
        "How much is out of service, and is there budget left?",
        [
            graph(
                "Devices lost",
                "Devices that have failed, or are on a quarantined node.",
                units.Short,
                {"{{vendor}}": "gpuward:fleet:devices_lost"},
                stacked=True,
            ),
            graph(
                "Budget used",
                "Nodes against the cap, which is known only while a node needs a slot. With "
                "`pool_label` the cap is for each pool, and the nodes are of all pools.",
                units.Short,
                {
                    "quarantined": 'gpuward:fleet:quarantined{dry_run="false"}',
                    "only observed": 'gpuward:fleet:quarantined{dry_run="true"}',
                    "waiting": 'sum(gpuward:fleet:withheld{cause!="override"})',
                    "cap": "gpuward:fleet:budget_nodes",
                },
                colours={"quarantined": "blue", "waiting": "red", "cap": "text"},
            ),
            graph(
                "Nodes by mode",
                "Only nodes in `enforce` mode are tainted.",
                units.Short,
                {"{{mode}}": "gpuward:fleet:modes"},
                stacked=True,
            ),
            listing(
                "Quarantined and withheld nodes",
                "A cause says why a failed node is not tainted. A dry run is what `observe` mode "
                "would have tainted.",
                "node, cause, dry_run",
                [
                    Column(
                        None,
                        "group by (node, cause, dry_run) "
                        "(gpuward_quarantine_applied == 1 or gpuward_quarantine_withheld == 1)",
                    )
                ],
            ),
            listing(
                "Nodes that have not passed validation",
                "A node's taints stay until it passes. `gpuward validate` names the check.",
                "node, state",
                [
                    Column(
                        None,
                        'group by (node, state) (gpuward_validation_state{state!="passed"} == 1) '
                        "and on (node) gpuward:device:info",
                    )
                ],
            ),
        ],
    )


def _trends() -> Section:
    return Section(
        "Is it spreading, and what may break next?",
        [
            graph(
                "Devices that are not healthy",
                "A step across many nodes at once points to a rollout, and not to hardware.",
                units.Short,
                {"{{vendor}} {{state}}": 'gpuward:fleet:devices{state!="healthy"}'},
                stacked=True,
                colours=COLOURS,
            ),
            graph(
                "Faults by reason",
                "Active faults, without drills.",
                units.Short,
                {"{{reason}}": 'gpuward:fleet:faults{drill=""}'},
                stacked=True,
            ),
            graph(
                "Xids a minute",
                "Xids of every code, including those that applications cause.",
                units.Short,
                {"{{vendor}}": "gpuward:fleet:xids:rate5m * 60"},
            ),
            listing(
                "Closest to a thermal limit",
                "The 20 devices with the fewest degrees left, on any sensor.",
                "node, vendor, gpu",
                [
                    Column(
                        "Headroom",
                        "bottomk(20, gpuward:device:thermal_headroom_celsius)",
                        units.Celsius,
                    )
                ],
                sort="Headroom",
            ),
            listing(
                "Most corrected ECC errors",
                "The 20 devices that corrected the most in the last hour.",
                "node, vendor, gpu",
                [Column("Errors", "topk(20, round(gpuward:device:ecc_corrected:increase1h) > 0)")],
                sort="-Errors",
            ),
        ],
    )


def _load() -> Section:
    return Section(
        "How is the fleet used?",
        [
            graph(
                "Utilisation",
                "The mean of the devices that report it, which those in MIG mode do not.",
                units.PercentUnit,
                {"{{vendor}}": "gpuward:fleet:utilization_ratio"},
            ),
            graph(
                "Power",
                "The sum of the devices that report it.",
                units.Watt,
                {"{{vendor}}": "gpuward:fleet:power_watts"},
                stacked=True,
            ),
            listing(
                "Inventory",
                "Devices by model and driver.",
                "vendor, model, driver",
                [Column("Devices", "gpuward:fleet:inventory")],
                width=8,
                sort="-Devices",
            ),
        ],
    )


def dashboard() -> Dashboard:
    description = "What is broken, where, and what to do; capacity lost; budget used."
    sections = [
        _broken(),
        _quarantine(),
        repairs.of_the_fleet(),
        fleet_host.operators_settings(),
        incidents.of_the_fleet(),
        _trends(),
        fleet_host.network_and_hosts(),
        fleet_host.ports_and_parts(),
        _load(),
    ]
    return board("Fleet", description, sections)
