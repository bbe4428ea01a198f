"""The report as one HTML file, which has no script and loads nothing.

It is built as a tree, so that no name can become markup. The charts are boxes sized in percent:
unlike a drawing, they keep their text readable at any width.
"""

import time
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

from gpuward.cli.fleet.report import sections, words
from gpuward.cli.fleet.report.model import Incident, Period, Report, State
from gpuward.cli.fleet.spans import DAY, Span
from gpuward.cli.phrases import counted
from gpuward.util.logs import printable

POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
SHORT_TEXT = 16  # A date or a name this short stays on one line.
OPEN_ROWS = 15  # A table's further rows are folded away.
MOST_BARS, MOST_LANES, MOST_LABELS = 12, 12, 8
LONGER_NAMES = {"Between": "Between failures", "To repair": "Time to repair"}


def _add(parent: Element, tag: str, text: str = "", kind: str = "", **attributes: str) -> Element:
    """`kind` is its class."""
    given = {name.replace("_", "-"): value for name, value in attributes.items()} | {"class": kind}
    child = SubElement(parent, tag, {name: printable(one) for name, one in given.items() if one})
    child.text = printable(text)
    return child


def _percent(part: float, whole: float) -> str:
    return f"{100 * part / (whole or 1):.2f}%"


def page_of(report: Report) -> str:
    html = Element("html", lang="en")
    head, body = _add(html, "head"), _add(html, "body")
    _add(head, "meta", charset="utf-8")
    _add(head, "meta", http_equiv="Content-Security-Policy", content=POLICY)
    _add(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    _add(head, "link", rel="icon", href="data:,")
    _add(head, "title", f"Fleet report, {sections.window_of(report)}")
    _add(head, "style").text = Path(__file__).with_name("page.css").read_text("utf-8")

    header, main = _add(body, "header"), _add(body, "main")
    _add(header, "h1", "Fleet report")
    _add(header, "p", sections.window_of(report))
    _add(header, "p", sections.fleet_of(report))
    _headlines(main, report)
    _gaps(main, report)
    charts = _add(main, "div", kind="charts")
    _over_time(charts, report.periods)
    _by_node(charts, report)
    causes = report.causes or ()
    _bars(charts, "Failures by cause", [(one.reason, one.failures) for one in causes])
    _bars(
        charts,
        "Device-hours lost by cause",
        [(one.reason, one.device_hours_lost) for one in causes],
    )
    for section in sections.sections(report):
        _table_section(main, section)
    _add(body, "footer", "Made by gpuward fleet report. Times are UTC.")
    return f"<!doctype html>\n{tostring(html, encoding='unicode', method='html')}\n"


def _section(parent: Element, title: str, kind: str = "") -> Element:
    section = _add(parent, "section", kind=kind)
    _add(section, "h2", title)
    return section


def _headlines(parent: Element, report: Report) -> None:
    tiles = _add(parent, "dl", kind="tiles")
    for name, figure, detail in sections.headlines(report):
        tile = _add(tiles, "div")
        _add(tile, "dt", LONGER_NAMES.get(name, name))
        number = figure.removesuffix(" device-hours")
        _add(_add(tile, "dd", f"{number} ", "figure"), "small", figure.removeprefix(number))
        _add(tile, "dd", detail)


def _gaps(parent: Element, report: Report) -> None:
    if report.gaps:
        items = _add(_section(parent, "What this report could not see", "gaps"), "ul")
        for gap in report.gaps:
            _add(items, "li", gap.message)


def _legend(parent: Element, **names: str) -> None:
    legend = _add(parent, "p", kind="legend")
    for kind, name in names.items():
        _add(_add(legend, "span"), "i", kind=kind).tail = name


def _over_time(parent: Element, periods: Sequence[Period]) -> None:
    if not periods:
        return
    section = _section(parent, "Incidents over time")
    chart = _add(section, "div", kind="columns")
    heights = [max(one.incidents or 0, one.failures or 0) for one in periods]
    is_daily = max(one.end - one.start for one in periods) >= DAY
    is_long = periods[-1].end - periods[0].start > DAY
    form = "%b %d" if is_daily else "%a %H:%M" if is_long else "%H:%M"
    every = -(-len(periods) // MOST_LABELS)
    for number, (period, height) in enumerate(zip(periods, heights, strict=True)):
        said = f"{words.moment(period.start)}: {words.UNKNOWN}"
        if period.failures is not None:
            counts = f"{counted(height, 'incident')}, {counted(period.failures, 'failure')}"
            said = f"{words.moment(period.start)}: {counts}"
        column = _add(chart, "div", role="img", aria_label=said, title=said)
        plot = _add(column, "div", kind="plot" if period.is_complete else "plot unseen")
        # A 0 would claim too much where a part of the time was not seen.
        _add(plot, "b", str(height) if height or period.is_complete else "?")
        failures = period.failures or 0
        for kind, count in (("degraded", height - failures), ("failed", failures)):
            _add(plot, "i", kind=kind, style=f"height:{_percent(0.85 * count, max(heights))}")
        _add(
            column, "span", "" if number % every else time.strftime(form, time.gmtime(period.start))
        )
    _legend(section, failed="failures", degraded="degraded", unseen="has a gap")


def _bars(parent: Element, title: str, values: Sequence[tuple[str, float | None]]) -> None:
    ranked = sorted(((name, value) for name, value in values if value), key=lambda pair: -pair[1])
    if not ranked:
        return
    shown = ranked[:MOST_BARS]
    if rest := ranked[MOST_BARS:]:
        shown.append((f"{len(rest)} more", sum(value for _, value in rest)))
    chart, longest = _add(_section(parent, title), "div", kind="bars"), max(one for _, one in shown)
    for name, value in shown:
        _add(chart, "span", name)
        _add(_add(chart, "div"), "i", style=f"width:{_percent(value, longest)}")
        _add(chart, "b", words.amount(value))


def _by_node(parent: Element, report: Report) -> None:
    """A lane for each of the nodes that lost most, with its incidents along the window."""
    lanes: dict[str, list[Incident]] = {}
    for incident in report.incidents or ():
        lanes.setdefault(incident.node, []).append(incident)
    if not lanes:
        return
    lost = {node: sum(one.device_hours_lost or 0 for one in lanes[node]) for node in lanes}
    title = (
        "Incidents by node"
        if len(lanes) <= MOST_LANES
        else f"The {MOST_LANES} nodes that lost most"
    )
    section, window = _section(parent, title), Span(report.start, report.end)
    chart = _add(section, "div", kind="lanes")
    for node in sorted(lanes, key=lambda node: (-lost[node], node))[:MOST_LANES]:
        _add(chart, "span", node)
        lane = _add(chart, "div")
        for one in sorted(lanes[node], key=lambda one: one.severity):  # Failures are drawn on top.
            unended = window.end if one.state is State.OPEN else one.last_seen
            span = Span(one.start, one.end or unended).within(window)
            left = _percent(span.start - window.start, window.seconds)
            style = f"left:min({left},100% - 3px);width:{_percent(span.seconds, window.seconds)}"
            said = f"{one.reason}, {words.moment(one.start)}, {sections.lasted(one)}"
            _add(lane, "i", kind=one.severity, style=style, role="img", aria_label=said, title=said)
    axis = _add(chart, "p", kind="axis")
    for edge in window:
        _add(axis, "span", words.moment(edge)[len("2000-") :])
    _legend(section, failed="failed", degraded="degraded")


def _table_section(parent: Element, content: sections.Section) -> None:
    section = _section(parent, content.title)
    if not content.rows:
        _add(section, "p", f"{content.instead.capitalize()}.", "quiet")
        return
    _table(section, content.columns, content.rows[:OPEN_ROWS])
    if rest := content.rows[OPEN_ROWS:]:
        folded = _add(section, "details")
        _add(folded, "summary", f"{len(rest):,} more")
        _table(folded, content.columns, rest)


def _table(parent: Element, columns: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    table = _add(parent, "table")
    titles, body = _add(_add(table, "thead"), "tr"), _add(table, "tbody")
    kinds = ["number" if column in sections.NUMBERS else "" for column in columns]
    for column, kind in zip(columns, kinds, strict=True):
        _add(titles, "th", column, kind, scope="col")
    for cells in rows:
        row = _add(body, "tr")
        for column, kind, text in zip(columns, kinds, cells, strict=True):
            shape = f"{kind} short".strip() if len(text) <= SHORT_TEXT else kind
            _add(row, "td", text, shape, data_column=column)  # A phone shows it above the text.
