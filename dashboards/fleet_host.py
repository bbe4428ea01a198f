"""The Fleet dashboard's rows on the network and the hosts, and on what operators have set."""

from grafana_foundation_sdk.builders import table
from grafana_foundation_sdk.models import units

from alerts.fragments import IN_MAINTENANCE, PORTS_DOWN, TAINTED
from dashboards.board import Section
from dashboards.panels import graph
from dashboards.ports import per_port
from dashboards.tables import Column, listing, silences

# The counters that point to the link itself, and not to a peer or an application.
_LINK_ERRORS = 'kind=~"symbol_error|link_downed|link_error_recovery|port_rcv_errors"'
_POOLS = "group by (node, pool) (gpuward_pool_info)"


def _a_minute(counter: str) -> str:
    return f"rate({counter}[$__rate_interval]) * 60 > 0"


def _most_errors(title: str, what: str, labels: str, errors: str) -> table.Panel:
    description = f"The 20 {what} whose counters rise fastest now."
    column = Column("A minute", f"topk(20, {errors})")
    return listing(title, description, labels, [column], sort="-A minute")


def network_and_hosts() -> Section:
    return Section(
        "Are the network and the hosts healthy?",
        [
            graph(
                "Faults by kind of part",
                "Active faults, without drills. A step in `rdma-port` points to a switch.",
                units.Short,
                {"{{component_kind}}": "gpuward:fleet:faults_by_kind"},
                stacked=True,
            ),
            graph(
                "Ports and Fabric Managers down",
                "RDMA ports that are expected to be up, and nodes that need Fabric Manager.",
                units.Short,
                {
                    "ports": "gpuward:fleet:ports_down",
                    "Fabric Managers": "gpuward:fleet:fabric_managers_down",
                },
            ),
            graph(
                "RDMA traffic",
                "The sum of all ports.",
                units.BitsPerSecondSI,
                {"{{direction}}": "gpuward:fleet:rdma_bytes:rate5m * 8"},
            ),
        ],
    )


def ports_and_parts() -> Section:
    """It starts closed, as its tables read every port in the fleet."""
    path, memory = "node, pci, kind", "node, controller, kind"
    return Section(
        "Which ports are down, and which parts have errors?",
        [
            listing(
                "Expected ports that are down",
                "The same port on many nodes points to that rail's switch.",
                "node, rdma_port",
                [Column(None, per_port(f"{PORTS_DOWN} == 1", "node"))],
                sort="Port",
            ),
            _most_errors(
                "Most RDMA link errors",
                "ports",
                "node, rdma_port, kind",
                per_port(_a_minute(f"gpuward_rdma_errors_total{{{_LINK_ERRORS}}}"), "node", "kind"),
            ),
            _most_errors(
                "Most PCIe path errors",
                "PCIe functions",
                path,
                f"max by ({path}) ({_a_minute('gpuward_pcie_path_errors_total')})",
            ),
            _most_errors(
                "Most host memory errors",
                "memory controllers",
                memory,
                f"max by ({memory}) ({_a_minute('gpuward_host_memory_errors_total')})",
            ),
        ],
        collapsed=True,
    )


def operators_settings() -> Section:
    return Section(
        "What is kept quiet, and which pools are there?",
        [
            listing(
                "Nodes in maintenance",
                "They raise no alert, until the validation at the end has a result.",
                "node",
                [
                    Column(
                        "State",
                        f"max by (node) (gpuward_maintenance) and {IN_MAINTENANCE} "
                        f"or {IN_MAINTENANCE} * 2",
                        states={
                            0: ("being validated", "text"),
                            1: ("in maintenance", "blue"),
                            2: ("agent away", "purple"),
                        },
                    )
                ],
                width=7,
            ),
            silences("node, reason, subject"),
            listing(
                "Pools",
                "The entries of `pools` that are in force. Nodes in none are left out.",
                "pool",
                [
                    Column("Nodes", f"count by (pool) ({_POOLS})"),
                    Column(
                        "Quarantined",
                        f"sum by (pool) ({_POOLS} and on (node) {TAINTED} or {_POOLS} * 0)",
                    ),
                ],
                width=7,
            ),
        ],
    )
