"""The Node dashboard's other parts: RDMA ports, PCIe paths, the host's memory and the rules."""

from grafana_foundation_sdk.models import units

from dashboards.board import Section
from dashboards.node_queries import NODE, RANKED_HEALTH, ranked
from dashboards.panels import graph, timeline
from dashboards.ports import PORT_LEGEND, per_port
from dashboards.tables import Column, listing

# An uncabled port is down by design, and must not look like trouble.
_PORT_STATES = {0: ("down", "red"), 1: ("up", "green"), 2: ("unused", "text")}


def _own(name: str) -> str:
    return f"gpuward_{name}{{{NODE}}}"


def _rate(name: str) -> str:
    return f"rate({_own(name)}[$__rate_interval])"


def _errors_a_minute(name: str, where: str) -> str:
    return f"max by ({where}, kind) ({_rate(name)}) * 60"


def _network() -> Section:
    up, expected = (per_port(_own(f"rdma_port_{name}")) for name in ("up", "expected"))
    state = f"({up} == 0 and {expected} == 0) + 2 or {up}"
    speed = f"{per_port(_own('rdma_rate_bytes_per_second'))} * 8"
    return Section(
        "Is its RDMA network healthy?",
        [
            listing(
                "RDMA ports",
                "A rail carries the accelerators' traffic. Only a port that is expected can have "
                "a fault. A dash is a reading that the port does not give.",
                "rdma_port, link_layer, pci, rail",
                [
                    Column(None, per_port(_own("rdma_port_info"), "link_layer", "pci", "rail")),
                    Column("Expected", expected, states={0: ("no", "text"), 1: ("yes", "text")}),
                    Column("State", state, states=_PORT_STATES),
                    Column("Rate", speed, units.BitsPerSecondSI),
                ],
                width=16,
                sort="Port",
            ),
            listing(
                "Which port serves which device",
                "They share a PCIe switch. Empty where the host hides its switches, as VMs may.",
                "vendor, gpu, rdma_port",
                [Column(None, per_port(_own("rdma_affinity_info"), "vendor", "gpu"))],
                width=8,
                sort="Index",
            ),
            timeline(
                "Port state",
                "A gap is a time in which it could not be read. A flap between two scrapes shows "
                "only as `link_downed` among the errors.",
                PORT_LEGEND,
                state,
                _PORT_STATES,
            ),
            graph(
                "Link rate",
                "The speed that each active link has trained to.",
                units.BitsPerSecondSI,
                {PORT_LEGEND: speed},
                width=12,
            ),
            graph(
                "RDMA traffic",
                "Only RDMA is counted, and not what else an Ethernet port carries.",
                units.BitsPerSecondSI,
                {
                    PORT_LEGEND + " {{direction}}": per_port(
                        f"{_rate('rdma_bytes_total')} * 8", "direction"
                    )
                },
                width=12,
            ),
            graph(
                "RDMA errors a minute",
                "The counters that rise. Symbol errors point to the cable; a peer or an "
                "application can cause retries and timeouts.",
                units.Short,
                {
                    PORT_LEGEND + " {{kind}}": per_port(
                        f"{_rate('rdma_errors_total')} * 60 > 0", "kind"
                    )
                },
                width=12,
            ),
        ],
    )


def _host() -> Section:
    faults = ranked(f'gpuward:fault{{{NODE}, component!="", %s}}', "severity", "degraded", "failed")
    return Section(
        "Is the rest of the host healthy?",
        [
            timeline(
                "Faults of other parts",
                "Those of ports, PCIe paths, memory, disks, Fabric Manager and the site's rules.",
                "{{component}}: {{reason}}",
                f"max by (component, reason) ({faults})",
                RANKED_HEALTH,
            ),
            listing(
                "Rules that run a command",
                "One that cannot tell neither raises nor clears its fault. `gpuward status` says "
                "why.",
                "reason",
                [
                    Column(
                        "Command",
                        f"max by (reason) ({_own('rule_up')})",
                        states={0: ("cannot tell", "purple"), 1: ("gives a result", "text")},
                    )
                ],
            ),
            graph(
                "PCIe path errors a minute",
                "At each function between an accelerator or a rail and its root port that has any. "
                "Errors that the firmware handles first are not counted.",
                units.Short,
                {"{{pci}} {{kind}}": f"{_errors_a_minute('pcie_path_errors_total', 'pci')} > 0"},
                width=12,
            ),
            graph(
                "Host memory errors a minute",
                "By memory controller. No data without EDAC, as in a VM.",
                units.Short,
                {
                    "{{controller}} {{kind}}": _errors_a_minute(
                        "host_memory_errors_total", "controller"
                    )
                },
                width=12,
            ),
        ],
    )


def sections() -> list[Section]:
    return [_network(), _host()]
