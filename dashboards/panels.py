"""Builders of the number, graph and timeline panels, so that all have the same style."""

from collections.abc import Mapping
from string import ascii_uppercase
from typing import TypeVar

from grafana_foundation_sdk.builders import (
    common,
    prometheus,
    stat,
    statetimeline,
    table,
    timeseries,
)
from grafana_foundation_sdk.builders.dashboard import FieldColor, ThresholdsConfig
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as models
from grafana_foundation_sdk.models import units

from alerts.job import from_agents
from dashboards.board import DATASOURCE

# What a value means: its text and its colour.
States = Mapping[int, tuple[str, str]]
AnyPanel = TypeVar("AnyPanel", stat.Panel, statetimeline.Panel, table.Panel, timeseries.Panel)

COLOURS = {"healthy": "green", "unknown": "purple", "degraded": "orange", "failed": "red"}


def query(position: int, expr: str) -> prometheus.Dataquery:
    built = prometheus.Dataquery().datasource(DATASOURCE).ref_id(ascii_uppercase[position])
    return built.expr(from_agents(expr))


def describe(panel: AnyPanel, title: str, description: str, width: int, height: int) -> AnyPanel:
    panel.title(title).description(description).datasource(DATASOURCE)
    return panel.span(width).height(height)


def mappings(states: States) -> list[models.ValueMapping]:
    results = {
        str(value): models.ValueMappingResult(text=text, color=colour, index=position)
        for position, (value, (text, colour)) in enumerate(states.items())
    }
    return [models.ValueMap(options=results)]


def _thresholds(*steps: tuple[float | None, str]) -> ThresholdsConfig:
    built = ThresholdsConfig().mode(models.ThresholdsMode.ABSOLUTE)
    return built.steps([models.Threshold(value, colour) for value, colour in steps])


def number(
    title: str,
    description: str,
    expr: str,
    *,
    unit: str = units.Short,
    alarm: str | None = None,
    states: States | None = None,
    label: str | None = None,
    width: int = 4,
) -> stat.Panel:
    """A panel of one number, which has the colour `alarm` when it is above 0.

    With `label`, it shows that label's value in place of the number. The query is an instant one,
    so that a series that has ended shows no old value.
    """
    # No data takes the base colour, and must not look like good news.
    steps = [(0, "green"), (1e-9, alarm)] if alarm else []
    target = query(0, expr).instant()
    panel = (
        describe(stat.Panel(), title, description, width, 4)
        .unit(unit)
        .no_value("No data")
        .graph_mode(options.BigValueGraphMode.NONE)
        .reduce_options(common.ReduceDataOptions().calcs(["last"]))
        .thresholds(_thresholds((None, "text"), *steps))
    )
    if label:
        target.legend_format("{{" + label + "}}")
        panel.text_mode(options.BigValueTextMode.NAME)
    if states:
        panel.mappings(mappings(states))
    return panel.with_target(target)


def graph(
    title: str,
    description: str,
    unit: str,
    series: Mapping[str, str],
    *,
    width: int = 8,
    stacked: bool = False,
    from_zero: bool = True,
    colours: Mapping[str, str] | None = None,
) -> timeseries.Panel:
    """A graph over time. `series` has queries by legend, and `colours` colours by legend ending."""
    legend = common.VizLegendOptions().show_legend(True).placement(options.LegendPlacement.BOTTOM)
    tooltip = common.VizTooltipOptions().mode(options.TooltipDisplayMode.MULTI)
    panel = (
        describe(timeseries.Panel(), title, description, width, 8)
        .unit(unit)
        .span_nulls(False)
        .color_scheme(FieldColor().mode(models.FieldColorModeId.PALETTE_CLASSIC))
        .legend(legend.display_mode(options.LegendDisplayMode.LIST))
        .tooltip(tooltip.sort(options.SortOrder.DESCENDING))
    )
    for position, (name, expr) in enumerate(series.items()):
        panel.with_target(query(position, expr).range().legend_format(name))
    if from_zero:
        panel.min(0)
    if unit == units.PercentUnit:
        panel.axis_soft_max(1)
    if stacked:
        panel.stacking(common.StackingConfig().mode(options.StackingMode.NORMAL)).fill_opacity(30)
    for ending, colour in (colours or {}).items():
        fixed = models.DynamicConfigValue("color", {"mode": "fixed", "fixedColor": colour})
        panel.override_by_regexp(f".*{ending}", [fixed])
    return panel


def timeline(
    title: str, description: str, legend: str, expr: str, states: States, *, width: int = 12
) -> statetimeline.Panel:
    """A panel with a coloured bar for each series, which shows its state over time."""
    return (
        describe(statetimeline.Panel(), title, description, width, 8)
        .unit(units.NoUnit)
        .no_value("None reported")
        .mappings(mappings(states))
        # Colouring by thresholds would replace the mapped states.
        .color_scheme(FieldColor().mode(models.FieldColorModeId.FIXED).fixed_color("transparent"))
        .merge_values(True)
        .legend(common.VizLegendOptions().show_legend(False))
        .with_target(query(0, expr).range().legend_format(legend))
    )
