"""Lines for a terminal or a pipe. All text goes through `cell`, which disarms escape codes."""

import io
import os
import re
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from rich.console import Console
from rich.text import Text

from gpuward.model.workloads import Workload
from gpuward.util.logs import printable

STYLES = {
    **dict.fromkeys(("healthy", "passed", "ok"), "green"),
    **dict.fromkeys(("degraded", "warning"), "yellow"),
    **dict.fromkeys(("failed", "problem"), "bold red"),
    **dict.fromkeys(("unknown", "skipped"), "magenta"),
}
GAP = "  "
PIPE_WIDTH = 80
BLANK = Text()
_COMMAND = re.compile(r"`[^`]*`")
_GLUE = "\0"  # Printable text has none.


def open_console() -> Console:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    return Console(
        color_system=None if os.environ.get("NO_COLOR") else "auto",
        width=None if sys.stdout.isatty() else PIPE_WIDTH,
    )


def show(console: Console, lines: Iterable[Text]) -> None:
    console.print(Text("\n").join(lines), soft_wrap=True)


def cell(text: str, style: str = "") -> Text:
    return Text.assemble((printable(text), style))


def state(word: str) -> Text:
    return cell(word, STYLES.get(word, ""))


def paragraph(lead: Text, text: str, width: int, style: str = "") -> Iterator[Text]:
    """`text` wraps, and stays to the right of `lead`. A name or a `command` is never split."""
    room = max(width - lead.cell_len, 20)
    glued = _COMMAND.sub(lambda command: command[0].replace(" ", _GLUE), printable(text))
    lines = textwrap.wrap(glued, room, break_long_words=False, break_on_hyphens=False)
    for number, line in enumerate(lines):
        indent = " " * lead.cell_len if number else lead
        yield Text.assemble(indent, (line.replace(_GLUE, " "), style))


def facts(rows: Iterable[tuple[str, str]], width: int, indent: str = "") -> Iterator[Text]:
    for name, text in rows:
        yield from paragraph(cell(f"{indent}{name}".ljust(12), "dim"), text, width)


def table(
    titles: Sequence[str], rows: Sequence[Sequence[Text]], right: Sequence[str] = ()
) -> list[Text]:
    """One line for the titles and one for each row. The columns in `right` are aligned so."""
    everything = [[cell(title, "dim") for title in titles], *rows]
    widths = [max(text.cell_len for text in column) for column in zip(*everything, strict=True)]
    lines = []
    for row in everything:
        parts: list[Text | str] = []
        for title, text, width in zip(titles, row, widths, strict=True):
            padding = " " * (width - text.cell_len)
            parts += (padding, text, GAP) if title in right else (text, padding + GAP)
        lines.append(line := Text.assemble(*parts))
        line.rstrip()
    return lines


def age(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f}{unit}"
    return f"{max(seconds, 0):.0f}s"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def pod_names(workloads: Iterable[Workload]) -> list[str]:
    return list(dict.fromkeys(f"{one.namespace}/{one.pod}" for one in workloads))
