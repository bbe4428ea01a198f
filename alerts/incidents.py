"""Records the active incidents, and has what their alerts share: the selection and the story.

An agent of an older release exports faults and no incidents. Nor does any agent list an incident
while it is in doubt whose machine the fault is from. Such faults alert by their device instead.
"""

from alerts.fragments import REASON, listing, lookup, part_name, while_the_agent_is_away
from alerts.rule import Alert, Record, Rule

INCIDENT = "gpuward:incident"
MANY_NODES = 10  # Fewer are each worth a notification of their own.
MOST_PODS = 5

_ONE = "node, incident"
_CAUSE = "class, reason, vendor, gpu, uuid, serial, device, component, component_kind, common"


def _once(series: str, labels: str) -> str:
    """One series for each incident, even while two pods of its agent are being scraped."""
    return f"topk by ({_ONE}) (1, group by ({_ONE}, {labels}) ({series}))"


RULES: list[Rule] = [
    Record(
        INCIDENT,
        f"""
        {_once("gpuward_incident_active", "severity, action")}
        * on ({_ONE}) group_left ({_CAUSE})
          {_once("gpuward_incident_info", _CAUSE)}
        * on ({_ONE}) group_left (summary, evidence)
          {_once("gpuward_incident_evidence_info", "summary, evidence")}
        or {while_the_agent_is_away(INCIDENT)}
        """,
    )
]


def without_an_incident(faults: str, severities: str) -> str:
    """Leave out the nodes that have such an incident. Looking back bridges a scrape's timing."""
    return f"""(
        {faults}
        unless on (node) last_over_time({INCIDENT}{{severity=~"{severities}"}}[2m])
        unless on (node) max_over_time(gpuward_incidents_pending[2m]) > 0
    )"""


_ITS_OWN = lookup(f"{INCIDENT}{{node=%q, incident=%q}}", "node", "incident")
_PODS = (
    f"query (printf `topk({MOST_PODS}, group by (workload_namespace, workload_pod) "
    "(last_over_time(gpuward_incident_workload_info{node=%q, incident=%q}[1d])))` "
    ".Labels.node .Labels.incident)"
)
_POD = "{{ .Labels.workload_namespace }}/{{ .Labels.workload_pod }}"
# A template for all that a person needs to know of an incident that has been looked up.
STORY = (
    "{{ .Labels.summary }}. Action: {{ .Labels.action }}."
    "{{ if .Labels.common }} Several cards fell together, so suspect their board."
    "{{ else if .Labels.serial }} Card: serial {{ .Labels.serial }}"
    "{{ with .Labels.uuid }}, {{ . }}{{ end }}."
    "{{ else if .Labels.uuid }} Card: {{ .Labels.uuid }}.{{ end }}"
    "{{ with " + _PODS + " }} Job: " + listing(".", "workload_pod", _POD) + ".{{ end }}"
    "{{ with .Labels.evidence }} Evidence: [{{ . }}].{{ end }}"
)
_FAILURES = lookup(f'{INCIDENT}{{node=%q, severity="failed"}}', "node")
# The same for each failure of the alert's node, with a space before each.
FAILURE_STORIES = "{{ range " + _FAILURES + ' | sortByLabel "incident" }} ' + STORY + "{{ end }}"


def of_its_incident(template: str, otherwise: str) -> str:
    """A template that has the alert's incident as `.`, and another for an alert without one."""
    found = "{{ with " + _ITS_OWN + " }}{{ with first . }}" + template + "{{ end }}"
    return found + "{{ else }}" + otherwise + "{{ end }}"


def headline(verb: str) -> str:
    return f"{part_name()} {verb}: {REASON}"


def many(name: str, of: Alert, verb: str, needs_person: bool | str = False) -> Alert:
    """One alert that stands for a wave of the alert `of`, which the routing then inhibits."""
    members = f'ALERTS{{alertname="{of.name}"%s}}'
    some = lookup(f"topk(10, group by (node) ({members % ', wave=%q, class=%q'}))", "wave", "class")
    return Alert(
        name=name,
        severity=of.severity,
        needs_person=needs_person,
        expr=f"count by (wave, class) (group by (node, wave, class) ({members % ''})) "
        f">= {MANY_NODES}",
        after=of.after,
        spares_maintenance=False,
        summary="{{ $value }} nodes " + verb + " at about the same time"
        "{{ with $labels.class }}, with trouble of the class {{ . }}{{ end }}",
        description="Suspect a rollout, power or cooling before the cards. Among them: "
        + listing(some, "node", "{{ .Labels.node }}")
        + ".",
    )
