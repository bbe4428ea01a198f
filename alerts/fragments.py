"""Pieces of PromQL and of alert templates that several rules share."""

from alerts.job import JOB
from gpuward.health.catalogue import Catalogue, reasons
from gpuward.model import components
from gpuward.model.repair import Phase
from gpuward.model.vendors import Vendor

# Rules aggregate down to these labels, so that neither a new agent pod nor a second scrape of the
# same agent makes a new alert or breaks a join.
DEVICE = "node, vendor, gpu, uuid"
HOLDER = f"{DEVICE}, workload_namespace, workload_pod"
PORT = "node, device, port, member"  # In an RDMA port's series, `device` is its NIC's name.

UP = f"up{{{JOB}}}"
PAUSED = "gpuward_paused == 1"
FAILED = 'gpuward:fault{severity="failed", drill=""}'
IN_MAINTENANCE = "gpuward:node:maintenance"
REPAIR = "gpuward:node:repair"
# A repair closes the driver and takes the node down on purpose, and has deadlines of its own.
BEING_REPAIRED = f'{REPAIR}{{phase=~"{Phase.RESETTING}|{Phase.REBOOTING}|{Phase.PROVING}"}}'
TAINTED = 'gpuward_quarantine_applied{dry_run="false"} == 1'
# 1 for a port that is expected and down, and 0 for one that is expected and up.
PORTS_DOWN = f"(1 - gpuward_rdma_port_up and on ({PORT}) gpuward_rdma_port_expected == 1)"

# Matchers for the faults that a switch can cause, and for all others.
_FROM_OUTSIDE = "|".join(sorted(name for name in reasons() if Catalogue()[name].from_outside))
OF_THE_NETWORK, OF_THE_NODE = (f'reason{test}"{_FROM_OUTSIDE}"' for test in ("=~", "!~"))

# What goes before a component's name, where the name alone would not say what it is.
_NOUNS = {
    components.PORT: "RDMA port",
    components.NIC: "the NIC at",
    components.PCIE: "the PCIe port at",
    components.RULE: "the",  # A rule's component is called "node".
}


def with_slot(series: str) -> str:
    """Add the label `device`, the PCI slot, by which a failed device inhibits its other alerts."""
    return f"({series}) * on ({DEVICE}) group_left (device) gpuward:device:info"


def previous(record: str) -> str:
    """The recorded series at the previous evaluation, or at the last one before a gap."""
    return f"last_over_time({record}[15m] offset 1ms)"


def while_the_agent_is_away(record: str) -> str:
    """Losing an agent repairs nothing, so what a record has said of its node goes on holding.

    That is while the agent is still a target, and for 15 minutes if its pod is being replaced.
    """
    return f"""(
        ({record} unless on (node) gpuward_build_info)
        and on (node) (gpuward:agent:up or last_over_time(gpuward_build_info[15m]))
    )"""


def _accelerator(otherwise: str) -> str:
    other_nouns = "".join(
        f'if eq LABELS.vendor "{vendor}" }}}}{vendor.spec.noun}{{{{ else '
        for vendor in Vendor
        if vendor.spec.noun != "GPU"
    )
    return (
        "{{ if LABELS.gpu }}{{ " + other_nouns + "}}GPU{{ end }} "
        "{{ LABELS.gpu }}{{ else if LABELS.device }}the device at {{ LABELS.device }}"
        "{{ else }}" + otherwise + "{{ end }}"
    )


def device_name() -> str:
    """A template for a name such as `GPU 3`, or else the device's slot, or else "the node"."""
    return _accelerator("the node").replace("LABELS", "$labels")


def part_name() -> str:
    """The same for a fault that a template has looked up, which may be on a component."""
    nouns = "".join(
        f'{{{{ if eq LABELS.component_kind "{kind}" }}}}{noun} {{{{ end }}}}'
        for kind, noun in _NOUNS.items()
    )
    component = nouns + '{{ or LABELS.component "the node" }}'
    return _accelerator(component).replace("LABELS", ".Labels")


def lookup(expr: str, *labels: str) -> str:
    """A template's query, in which each `%q` is one of the alert's labels, quoted."""
    return f"query (printf `{expr}` {' '.join(f'$labels.{name}' for name in labels)})"


def listing(series: str, order: str, item: str) -> str:
    """A template that writes `item` for each series, sorted by the label `order`, with commas."""
    loop = f'range $n, $_ := {series} | sortByLabel "{order}"'
    return "{{ " + loop + " }}{{ if $n }}, {{ end }}" + item + "{{ end }}"


NODE = "{{ $labels.node }}"
REASON = '{{ if eq .Labels.component_kind "rule" }}the rule {{ end }}{{ .Labels.reason }}'
NODE_AND_DEVICE = f"{NODE}: {device_name()}"
QUARANTINE = (
    "{{ if " + lookup('gpuward_quarantine_applied{node=%q, dry_run="false"} == 1', "node") + " }}"
    "It is quarantined.{{ else }}No quarantine is reported, so new work may land on it.{{ end }}"
)
