"""Pieces of PromQL and of alert templates that several rules share."""

from alerts.job import JOB

# Rules aggregate down to these, so that neither a new agent pod nor a second scrape of the same
# agent makes a new alert or breaks a join.
DEVICE = "node, vendor, gpu, uuid"
HOLDER = f"{DEVICE}, workload_namespace, workload_pod"

UP = f"up{{{JOB}}}"
PAUSED = "gpuward_paused == 1"
FAILED = 'gpuward:fault{severity="failed", drill=""}'


def with_slot(series: str) -> str:
    """Adds `device`, by which a failed device inhibits its lesser alerts."""
    return f"({series}) * on ({DEVICE}) group_left (device) gpuward:device:info"


def device_name(labels: str = "$labels") -> str:
    """As in `GPU 3`. The kernel names some devices only by slot, and some faults name none."""
    return (
        '{{ if LABELS.gpu }}{{ if eq LABELS.vendor "hygon" }}DCU{{ else }}GPU{{ end }} '
        "{{ LABELS.gpu }}{{ else if LABELS.device }}the device at {{ LABELS.device }}"
        "{{ else }}the node{{ end }}"
    ).replace("LABELS", labels)


def lookup(expr: str, *labels: str) -> str:
    """A template's query, in which each `%q` is one of the alert's labels, quoted."""
    return f"query (printf `{expr}` {' '.join(f'$labels.{name}' for name in labels)})"


def listing(series: str, order: str, item: str) -> str:
    loop = f'range $n, $_ := {series} | sortByLabel "{order}"'
    return "{{ " + loop + " }}{{ if $n }}, {{ end }}" + item + "{{ end }}"


NODE = "{{ $labels.node }}"
NODE_AND_DEVICE = f"{NODE}: {device_name()}"
