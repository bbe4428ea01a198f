"""`make docs`: the reference pages that derive from the code. With --check, only compare."""

import re
import sys
from collections.abc import Iterable
from pathlib import Path

from gpuward.config.schema import KEYS
from gpuward.health.catalogue import Catalogue, reasons
from gpuward.health.coverage import JUDGED_BY, NOT_JUDGED
from gpuward.model import metrics
from gpuward.outputs.dcgm.fields import FIELDS, PREFIX
from gpuward.outputs.otlp.names import ATTRIBUTES, CONVENTIONS, Convention

DOCS = Path(__file__).resolve().parent.parent / "docs"
MARK = "<!-- `make docs` writes everything below this line. -->\n"


def table(heading: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    lines = [list(heading), ["---"] * len(list(heading)), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def labels_of(metric: metrics.Metric) -> str:
    return "; ".join(
        f"`{name}`" + (f": {', '.join(values)}" if values and not values[0].isdigit() else "")
        for name, values in metric.labels.items()
    )


def metric_tables() -> str:
    groups = {
        "Devices": metrics.DEVICE_METRICS,
        "Readings": [one for one in metrics.READINGS if one not in metrics.EXTRA_READINGS],
        "Readings that only a [list of DCGM fields](dcgm-exporter.md#read-on-request) turns on": (
            metrics.EXTRA_READINGS
        ),
        "Processes": metrics.PROCESS_METRICS,
        "Health": metrics.HEALTH_METRICS,
        "Workloads": metrics.WORKLOAD_METRICS,
        "The node": metrics.NODE_METRICS,
        "The agent": metrics.AGENT_METRICS,
    }
    return (
        "".join(
            f"\n## {title}\n\n"
            + table(
                ("After `gpuward_`", "Vendors", "Further labels", "Meaning"),
                ((f"`{one.name}`", one.vendors, labels_of(one), one.help) for one in group),
            )
            for title, group in groups.items()
        )
        + judgement_table()
        + otlp_table()
    )


def judgement_table() -> str:
    rows = (
        (
            f"`{one.name}`",
            " ".join(f"`{reason}`" for reason in JUDGED_BY.get(one.name, ()))
            or f"None. {NOT_JUDGED[one.name]}",
        )
        for one in metrics.READINGS
    )
    return f"\n## What judges each reading\n\n{table(('Reading', '[Faults](faults.md)'), rows)}"


def otlp_table() -> str:
    def attributes(one: Convention) -> str:
        renamed = ", ".join(dict.fromkeys(one.values.values()))
        fixed = [f"`{name}`: {value}" for name, value in one.fixed.items()]
        return "; ".join([*fixed, *[f"`{one.attribute}`: {renamed}"] * bool(one.label)])

    rows = (
        (f"`{ours}`", f"`{one.name}`", one.unit, one.kind, attributes(one))
        for ours, one in CONVENTIONS.items()
    )
    labels = ", ".join(f"`{ours}` is `{theirs}`" for ours, theirs in ATTRIBUTES.items())
    heading = ("After `gpuward_`", "Over OTLP", "Unit", "Kind", "Attributes")
    return f"\n## OpenTelemetry names\n\n{table(heading, rows)}\nAmong labels, {labels}.\n"


def dcgm_table() -> str:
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
    catalogue = Catalogue()
    alike: dict[tuple[str, ...], list[str]] = {}
    for entry in map(catalogue.__getitem__, reasons()):
        matters = entry.by_line or entry.severity != "notice"
        waits = f" ({entry.raise_after:g} s / {entry.clear_after:g} s)" if entry.clear_after else ""
        cells = (
            entry.description,
            entry.blame,
            "by the line" if entry.by_line else entry.severity + waits,
            entry.action,
            entry.scope,
            (", ".join(entry.clears) or "a new card") if matters else "",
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
