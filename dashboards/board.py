"""What the dashboards have in common: the data source, variables, links and rows."""

import json
from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

from grafana_foundation_sdk.builders import dashboard as builders
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import dashboard as models
from grafana_foundation_sdk.models.common import DataSourceRef

from alerts.job import from_agents

DATASOURCE = DataSourceRef(type_val="prometheus", uid="${datasource}")
NAMES = ("Fleet", "Node", "Workloads", "Agent")


class Section(NamedTuple):
    """A row of panels on a dashboard."""

    title: str
    panels: Sequence[Builder[models.Panel]]
    collapsed: bool = False  # If true, Grafana runs its queries only when it is opened.


def uid(name: str) -> str:
    return f"gpuward-{name.lower()}"


def url(name: str) -> str:
    return f"/d/{uid(name)}?${{datasource:queryparam}}"


def variable(name: str, label: str, query: str, *, many: bool = False) -> builders.QueryVariable:
    """A drop-down at the top of a dashboard. With `many`, it starts with All chosen."""
    built = (
        builders.QueryVariable(name)
        .label(label)
        .datasource(DATASOURCE)
        .query(from_agents(query))
        .refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(models.VariableSort.NATURAL_ASC)
    )
    if many:
        everything = models.VariableOption(selected=True, text="All", value="$__all")
        built.multi(True).include_all(True).all_value(".*").current(everything)
    return built


def board(
    name: str,
    description: str,
    sections: Sequence[Section],
    variables: Sequence[builders.QueryVariable] = (),
) -> builders.Dashboard:
    built = (
        builders.Dashboard(f"gpuward / {name}")
        .uid(uid(name))
        .description(description)
        .tags(["gpuward"])
        .readonly()
        .tooltip(models.DashboardCursorSync.CROSSHAIR)
        .time("now-6h", "now")
        .refresh("1m")
        .variables(
            [
                builders.DatasourceVariable("datasource").label("Data source").type("prometheus"),
                *variables,
            ]
        )
        .links([_link(other) for other in NAMES if other != name])
    )
    ids = count(1)
    for section in sections:
        row = builders.Row(section.title).id(next(ids)).collapsed(section.collapsed)
        for panel in section.panels:
            panel.build().id_val = next(ids)
        # Grafana keeps the panels of a collapsed row inside it, and those of an open row after it.
        if section.collapsed:
            for panel in section.panels:
                row.with_panel(panel)
            built.with_row(row)
        else:
            built.with_row(row)
            for panel in section.panels:
                built.with_panel(panel)
    return built


def _link(name: str) -> builders.DashboardLink:
    link = builders.DashboardLink(name).type(models.DashboardLinkType.LINK)
    link.icon("dashboard").url(url(name)).keep_time(True)
    # The SDK tucks every link into a menu. With no placement, it is shown above the panels.
    link.build().placement = None  # type: ignore[assignment]
    return link


def as_json(dashboard: models.Dashboard) -> str:
    return json.dumps(dashboard, cls=JSONEncoder, indent=2, sort_keys=True) + "\n"
