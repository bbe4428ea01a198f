"""`make docs`: the reference pages that derive from the code. With --check, only compare."""

import re
import sys
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

from gpuward.config.schema import KEYS
from gpuward.health.catalogue import Catalogue, reasons
from gpuward.health.coverage import CHECKED_BY, NOT_CHECKED
from gpuward.model import metrics
from gpuward.model.metric_types import Convention, Metric
from gpuward.outputs.dcgm.fields import FIELDS, PREFIX
from gpuward.outputs.otlp.names import ATTRIBUTES

DOCS = Path(__file__).resolve().parent.parent / "docs"
MARK = "<!-- `make docs` writes everything below this line. -->\n"


def table(heading: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    lines = [list(heading), ["---"] * len(list(heading)), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def labels_of(metric: Metric) -> str:
    """Each label, with its values unless they are just numbers."""
    labels = []
    for name, values in metric.labels.items():
        if values and not values[0].isdigit():
            labels.append(f"`{name}`: {', '.join(values)}")
        else:
            labels.append(f"`{name}`")
    return "; ".join(labels)


METRIC_GROUPS = {
    "Devices": metrics.DEVICE_METRICS,
    "Readings": [metric for metric in metrics.READINGS if metric not in metrics.EXTRA_READINGS],
    "Readings that only a [list of DCGM fields](dcgm-exporter.md#read-on-request) turns on": (
        metrics.EXTRA_READINGS
    ),
    "Processes": metrics.PROCESS_METRICS,
    "Health": metrics.HEALTH_METRICS,
    "Incidents": metrics.INCIDENT_METRICS,
    "[Load tests](load-test.md)": metrics.LOAD_TEST_METRICS,
    "Workloads": metrics.WORKLOAD_METRICS,
    "The node": metrics.NODE_METRICS,
    "RDMA and the host": metrics.HOST_METRICS,
    "The agent": metrics.AGENT_METRICS,
}


def metric_tables() -> str:
    heading = ("After `gpuward_`", "Vendors", "Further labels", "Meaning")
    sections = []
    for title, group in METRIC_GROUPS.items():
        rows = (
            (f"`{metric.name}`", ", ".join(metric.vendors) or "any", labels_of(metric), metric.help)
            for metric in group
        )
        sections.append(f"\n## {title}\n\n{table(heading, rows)}")
    return "".join(sections) + coverage_table() + otlp_table()


def coverage_table() -> str:
    """Which faults each reading can raise, or why it raises none."""
    rows = []
    for metric in metrics.READINGS:
        faults = " ".join(f"`{reason}`" for reason in CHECKED_BY.get(metric.name, ()))
        rows.append((f"`{metric.name}`", faults or f"None. {NOT_CHECKED[metric.name]}"))
    return f"\n## What checks each reading\n\n{table(('Reading', '[Faults](faults.md)'), rows)}"


def attributes_of(convention: Convention) -> str:
    attributes = [f"`{name}`: {value}" for name, value in convention.fixed.items()]
    if convention.label:
        values = ", ".join(dict.fromkeys(convention.values.values()))
        attributes.append(f"`{convention.attribute}`: {values}")
    return "; ".join(attributes)


def otlp_table() -> str:
    rows = []
    for metric in chain(*METRIC_GROUPS.values()):
        if convention := metric.otlp:
            names = f"`{metric.name}`", f"`{convention.name}`"
            unit = convention.unit or metric.unit.symbol
            rows.append((*names, unit, convention.kind, attributes_of(convention)))
    labels = ", ".join(f"`{ours}` is `{theirs}`" for ours, theirs in ATTRIBUTES.items())
    heading = ("After `gpuward_`", "Over OTLP", "Unit", "Kind", "Attributes")
    return f"\n## OpenTelemetry names\n\n{table(heading, rows)}\nAmong labels, {labels}.\n"


def dcgm_table() -> str:
    """The fields that exist for each NVLink are listed for link 0 only."""
    names = (
        [f"`{name.removeprefix(PREFIX)}`" for name in field.names]
        for field in FIELDS
        if not re.search(r"BANDWIDTH_L[1-9]", field.names[0])
    )
    return "\n" + table(("Field", "Also"), ((first, " ".join(rest)) for first, *rest in names))


def setting_tables() -> str:
    rows = (
        (f"`{name}`", f"`{key.default}`" if key.default else "", key.help)
        for name, key in KEYS.items()
    )
    return f"\n## Keys\n\n{table(('Key', 'Default', 'Meaning'), rows)}"


def fault_table() -> str:
    """Faults whose cells are all the same share a row."""
    catalogue = Catalogue()
    alike: dict[tuple[str, ...], list[str]] = {}
    for entry in map(catalogue.__getitem__, reasons()):
        timing = ""
        if entry.clear_after:
            timing = f" ({entry.raise_after:g} s / {entry.clear_after:g} s)"
        clears_on = ""
        if entry.by_line or entry.severity != "notice":
            clears_on = ", ".join(entry.clears) or "a new card"
        cells = (
            entry.description,
            entry.blame,
            "by the line" if entry.by_line else entry.severity + timing,
            entry.action,
            entry.scope,
            clears_on,
        )
        alike.setdefault(cells, []).append(f"`{entry.reason}`")
    heading = ("Reason", "Meaning", "Blame", "Severity", "Action", "Scope", "Clears on")
    return "\n" + table(heading, ((" ".join(names), *cells) for cells, names in alike.items()))


PAGES = {
    "dcgm-exporter.md": dcgm_table,
    "faults.md": fault_table,
    "metrics.md": metric_tables,
    "settings.md": setting_tables,
}


def main() -> None:
    for name, generate in PAGES.items():
        present = (DOCS / name).read_text()
        wanted = present.partition(MARK)[0] + MARK + generate()
        if "--check" not in sys.argv:
            (DOCS / name).write_text(wanted)
        elif wanted != present:
            sys.exit(f"docs/{name} is out of date: run `make docs`")


if __name__ == "__main__":
    main()
