"""Pieces of PromQL and of alert templates that several rules share."""

from alerts.job import JOB
from gpuward.model.vendors import Vendor

# Rules aggregate down to these labels, so that neither a new agent pod nor a second scrape of the
# same agent makes a new alert or breaks a join.
DEVICE = "node, vendor, gpu, uuid"
HOLDER = f"{DEVICE}, workload_namespace, workload_pod"

UP = f"up{{{JOB}}}"
PAUSED = "gpuward_paused == 1"
FAILED = 'gpuward:fault{severity="failed", drill=""}'


def with_slot(series: str) -> str:
    """Add the label `device`, the PCI slot, by which a failed device inhibits its other alerts."""
    return f"({series}) * on ({DEVICE}) group_left (device) gpuward:device:info"


def device_name(labels: str = "$labels") -> str:
    """A template for a name such as `GPU 3`, or else the device's slot, or else "the node"."""
    other_nouns = "".join(
        f'if eq LABELS.vendor "{vendor}" }}}}{vendor.spec.noun}{{{{ else '
        for vendor in Vendor
        if vendor.spec.noun != "GPU"
    )
    return (
        "{{ if LABELS.gpu }}{{ " + other_nouns + "}}GPU{{ end }} "
        "{{ LABELS.gpu }}{{ else if LABELS.device }}the device at {{ LABELS.device }}"
        "{{ else }}the node{{ end }}"
    ).replace("LABELS", labels)


def lookup(expr: str, *labels: str) -> str:
    """A template's query, in which each `%q` is one of the alert's labels, quoted."""
    return f"query (printf `{expr}` {' '.join(f'$labels.{name}' for name in labels)})"


def listing(series: str, order: str, item: str) -> str:
    """A template that writes `item` for each series, sorted by the label `order`, with commas."""
    loop = f'range $n, $_ := {series} | sortByLabel "{order}"'
    return "{{ " + loop + " }}{{ if $n }}, {{ end }}" + item + "{{ end }}"


NODE = "{{ $labels.node }}"
NODE_AND_DEVICE = f"{NODE}: {device_name()}"
