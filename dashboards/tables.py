"""Builds tables of current values, in which nodes and namespaces link to their dashboards."""

from collections.abc import Sequence
from string import ascii_uppercase
from typing import NamedTuple

from grafana_foundation_sdk.builders import common, table
from grafana_foundation_sdk.builders.dashboard import FieldColor
from grafana_foundation_sdk.models import units
from grafana_foundation_sdk.models.dashboard import DataTransformerConfig as Transformation
from grafana_foundation_sdk.models.dashboard import DynamicConfigValue as Property
from grafana_foundation_sdk.models.dashboard import FieldColorModeId
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from dashboards.board import url
from dashboards.panels import COLOURS, States, describe, mappings, query

_HEADINGS = {
    "gpu": "Index",
    "device": "Slot",
    "uuid": "UUID",
    "pci": "PCI",
    "rdma_port": "Port",
    "vdcu": "vDCU",
    "gpu_instance": "MIG instance",
    "mig_uuid": "MIG UUID",
    "workload_namespace": "Namespace",
    "workload_pod": "Pod",
    "workload_container": "Container",
}
_LINKS = {"node": ("Node", "node"), "workload_namespace": ("Workloads", "namespace")}
_COLOURED = Property("custom.cellOptions", {"type": "color-text"})
_ACTIONS = {
    "none": "Nothing",
    "inspect": "Inspect: gpuward explain says what",
    "reset": "Drain and reset the device",
    "reboot": "Drain and reboot the node",
    "replace": "Replace the card",
}
_WORDS = {
    "action": {action: {"text": text} for action, text in _ACTIONS.items()},
    "severity": {state: {"color": colour} for state, colour in COLOURS.items()},
}


class Column(NamedTuple):
    """One query of a table."""

    heading: str | None  # If None, only the query's labels are shown, and not its value.
    expr: str
    unit: str = units.Short
    states: States | None = None


def _heading(label: str) -> str:
    return _HEADINGS.get(label, label.replace("_", " ").capitalize())


def _label_style(label: str) -> list[Property]:
    if label in _LINKS:
        name, variable = _LINKS[label]
        target = f"{url(name)}&${{__url_time_range}}&var-{variable}=${{__value.raw:percentencode}}"
        return [Property("links", [{"title": f"Open in {name}", "url": target}])]
    if label in _WORDS:
        return [Property("mappings", [{"type": "value", "options": _WORDS[label]}]), _COLOURED]
    return []


def listing(
    title: str,
    description: str,
    labels: str,
    columns: Sequence[Column],
    *,
    width: int = 12,
    height: int = 8,
    sort: str | None = None,
) -> table.Panel:
    """A table, joined on the labels that all columns have. `sort` is a heading; `-` reverses it."""
    panel = describe(table.Panel(), title, description, width, height).unit(units.NoUnit)
    panel.filterable(True).color_scheme(
        FieldColor().mode(FieldColorModeId.FIXED).fixed_color("text")
    )
    # The first is for an empty table, and the second for an empty cell.
    panel.no_value("None reported").override_by_regexp(".*", [Property("noValue", "-")])
    headings = {label: _heading(label) for label in labels.split(", ")}
    for label, heading in headings.items():
        # As strings, or Grafana would round a serial number.
        panel.override_by_name(heading, [Property("unit", units.String), *_label_style(label)])
    for position, column in enumerate(columns):
        panel.with_target(query(position, column.expr).instant().format(PromQueryFormat.TABLE))
        if column.heading:
            field = f"Value #{ascii_uppercase[position]}" if len(columns) > 1 else "Value"
            headings[field] = column.heading
            style = [Property("unit", column.unit)]
            if column.states:
                style += [Property("mappings", mappings(column.states)), _COLOURED]
            panel.override_by_name(column.heading, style)
    if sort:
        order = common.TableSortByFieldState().display_name(sort.removeprefix("-"))
        panel.sort_by([order.desc(sort.startswith("-"))])
    layout = {"indexByName": {name: n for n, name in enumerate(headings)}, "renameByName": headings}
    return panel.transformations(
        [
            Transformation("merge", options={}),
            Transformation("filterFieldsByName", options={"include": {"names": list(headings)}}),
            Transformation("organize", options=layout),
        ]
    )


def silences(labels: str, matchers: str = "", *, height: int = 8) -> table.Panel:
    """The silences that are in force, with the first to end on top."""
    left = f"max by ({labels}) (gpuward_silence_end_timestamp_seconds{matchers}) - time()"
    description = "One with no reason covers every fault, and one with no subject every part."
    columns = [Column("Ends in", left, units.Seconds)]
    return listing(
        "Silences", description, labels, columns, width=10, height=height, sort="Ends in"
    )
