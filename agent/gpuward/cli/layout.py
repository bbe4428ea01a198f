"""Tables and wrapped text, for a terminal or a pipe.

Names and messages come from pods, processes and logs, and may hold escape codes. So all text goes
through `cell` or `paragraph`, which print those as harmless escapes.
"""

import io
import os
import re
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from rich.console import Console
from rich.text import Text

from gpuward.util.logs import printable

STYLES = {
    **dict.fromkeys(("healthy", "passed", "ok"), "green"),
    **dict.fromkeys(("degraded", "warning"), "yellow"),
    **dict.fromkeys(("failed", "problem"), "bold red"),
    **dict.fromkeys(("unknown", "skipped"), "magenta"),
}
GAP = "  "
LABEL_WIDTH = 12
PIPE_WIDTH = 80
BLANK = Text()
_COMMAND = re.compile(r"`[^`]*`")
_UNBREAKABLE_SPACE = "\0"  # It can stand in for a space, since printable text has none.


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
    """A word such as `healthy` or `failed`, in its colour."""
    return cell(word, STYLES.get(word, ""))


def label(text: str, style: str) -> Text:
    """Text that is padded to fill the column in front of a paragraph."""
    return cell(text.ljust(LABEL_WIDTH), style)


def paragraph(lead: Text, text: str, width: int, style: str = "") -> Iterator[Text]:
    """Wrap `text` to the right of `lead`. A long name or a `command` is never split."""
    # Not rich's wrapping, which folds or crops a long word: a command could then not be copied.
    room = max(width - lead.cell_len, 20)
    joined = _COMMAND.sub(lambda match: match[0].replace(" ", _UNBREAKABLE_SPACE), printable(text))
    lines = textwrap.wrap(joined, room, break_long_words=False, break_on_hyphens=False)
    for number, line in enumerate(lines):
        indent = " " * lead.cell_len if number else lead
        yield Text.assemble(indent, (line.replace(_UNBREAKABLE_SPACE, " "), style))


def labelled(rows: Iterable[tuple[str, str]], width: int, indent: str = "") -> Iterator[Text]:
    """A paragraph for each (label, text). A row with no text is left out."""
    for name, text in rows:
        yield from paragraph(label(indent + name, "dim"), text, width)


def table(
    titles: Sequence[str], rows: Sequence[Sequence[Text]], right_aligned: Sequence[str] = ()
) -> list[Text]:
    """One line for the titles and one for each row, however long, so that grep finds whole rows."""
    # Not rich's Table, which adds half a second for a fleet of 1,000 rows.
    all_rows = [[cell(title, "dim") for title in titles], *rows]
    widths = [max(text.cell_len for text in column) for column in zip(*all_rows, strict=True)]
    lines = []
    for row in all_rows:
        line = Text()
        for title, text, width in zip(titles, row, widths, strict=True):
            padding = " " * (width - text.cell_len)
            if title in right_aligned:
                line.append(padding).append(text).append(GAP)
            else:
                line.append(text).append(padding + GAP)
        line.rstrip()
        lines.append(line)
    return lines


def plain_table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> list[Text]:
    """A table without colours, in which an empty text shows as `-`."""
    return table(titles, [[cell(text or "-") for text in row] for row in rows])
