"""The report for a terminal. The totals and the gaps come last, so that they stay on the screen."""

from collections.abc import Iterator

from rich.text import Text

from gpuward.cli import layout
from gpuward.cli.fleet.report import sections
from gpuward.cli.fleet.report.model import Report
from gpuward.cli.layout import BLANK, cell

MOST_ROWS = 20
MOST_GAPS = 20


def report_lines(report: Report, width: int) -> Iterator[Text]:
    for section in sections.sections(report):
        if not section.rows:
            yield cell(section.title, "bold") + cell(f": {section.instead}")
        else:
            yield cell(section.title, "bold")
            rows = [list(map(cell, row)) for row in section.rows[:MOST_ROWS]]
            titles = [column.upper() for column in section.columns]
            yield from layout.table(titles, rows, [name.upper() for name in sections.NUMBERS])
            yield from _the_rest(len(section.rows) - MOST_ROWS)
        yield BLANK
    lines = [("Window", sections.window_of(report)), ("Fleet", sections.fleet_of(report))]
    lines += [
        (name, f"{figure} ({detail})" if detail else figure)
        for name, figure, detail in sections.headlines(report)
    ]
    lines += [("Gap", gap.message) for gap in report.gaps[:MOST_GAPS]]
    yield from layout.labelled(lines, width)
    yield from _the_rest(len(report.gaps) - MOST_GAPS)


def _the_rest(count: int) -> Iterator[Text]:
    if count > 0:
        yield cell(f"and {count:,} more, which --html and --json have", "dim")
