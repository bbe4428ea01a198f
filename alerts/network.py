"""Alerts about the RDMA network, where one switch can strike hundreds of nodes at once.

These faults have waves of their own. So a switch's reboot is one notification, and a GPU that
fails in the same minutes is not lost in it.
"""

from alerts.fragments import NODE, OF_THE_NETWORK, QUARANTINE, listing, lookup, part_name
from alerts.incidents import INCIDENT, STORY, of_its_incident, without_an_incident
from alerts.rule import Alert, Record, Rule
from alerts.waves import WAVE_LABEL, wave

OUTAGE = "gpuward:node:network_outage"
FEWEST_NODES = 3  # Fewer may be a coincidence of bad cables.

NETWORK_WAVE = "gpuward:node:network_wave"
_FAULTS = f'gpuward:fault{{{OF_THE_NETWORK}, drill=""%s}}'
_FAILED, _DEGRADED = (_FAULTS % f', severity="{word}"' for word in ("failed", "degraded"))
_MEMBERS = f'count_values by (node) ("wave", {NETWORK_WAVE})'


def _ports(severity: str) -> str:
    faults = lookup(_FAULTS % f', severity="{severity}", node=%q', "node")
    one = "{{ .Labels.reason }} on " + part_name()
    return of_its_incident(one, listing(faults, "component", one))


def _outside_an_outage(severity: str, faults: str) -> str:
    return f"""(
        group by (node, incident) ({INCIDENT}{{{OF_THE_NETWORK}, severity="{severity}"}})
        or group by (node) {without_an_incident(faults, f"{severity}|failed")}
    ) unless on (node) {OUTAGE}"""


_STORY = of_its_incident(STORY + " ", "")

_WHERE_TO_LOOK = (
    "{{ with "
    + lookup(f"count({OUTAGE} and on (wave) {OUTAGE}{{node=%q}})", "node")
    + " }}{{ . | first | value }} nodes had such faults together, so look at their switch first."
    "{{ else }}Check the cable, and the port at the switch.{{ end }}"
)
_SOME_NODES = listing(
    lookup(f"topk(10, {OUTAGE}{{wave=%q}})", "wave"), "node", "{{ .Labels.node }}"
)

RULES: list[Rule] = [
    wave(NETWORK_WAVE, f"{_FAULTS % ''} or {INCIDENT}{{{OF_THE_NETWORK}}}"),
    Record(OUTAGE, f"{_MEMBERS} and on (wave) count by (wave) ({_MEMBERS}) >= {FEWEST_NODES}"),
    # Only where an override has made these faults `failed`. In an outage the alerts name no
    # incident, so that Alertmanager groups them by their wave.
    Alert(
        name="GpuwardNetworkFailed",
        severity="critical",
        expr=f"""
            (
              {_outside_an_outage("failed", _FAILED)}
              or (group by (node) ({_FAILED}) and on (node) {OUTAGE})
            ) * on (node) group_left () {NETWORK_WAVE}
            """,
        labels=WAVE_LABEL,
        summary=f"{NODE}: its network has failed: {_ports('failed')}",
        description=f"{_STORY}{_WHERE_TO_LOOK} {QUARANTINE}",
    ),
    # It waits, so that the first nodes to go in an outage, and the last to return, stay quiet.
    Alert(
        name="GpuwardNetworkDegraded",
        severity="warning",
        expr=_outside_an_outage("degraded", _DEGRADED),
        after="3m",
        summary=f"{NODE}: its network is degraded: {_ports('degraded')}",
        description=f"{_STORY}Check the cable, and the port at the switch.",
    ),
    # Not for a wave that has paged.
    Alert(
        name="GpuwardNetworkOutage",
        severity="warning",
        expr=f"count by (wave) ({OUTAGE}) unless on (wave) ({OUTAGE} and on (node) {_FAILED})",
        after="2m",
        spares_maintenance=False,
        labels={"wave": "{{ $labels.wave | humanizeTimestamp }}"},
        summary="{{ $value }} nodes have had RDMA faults at about the same time",
        description=f"Look at their switch and the subnet manager. Among them: {_SOME_NODES}.",
    ),
]
