"""Reads dcgm-exporter's counters file, a CSV of FIELD, TYPE, HELP, however it was saved."""

import csv
import re
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from gpuward.outputs.dcgm.fields import BY_NAME, PREFIX, DcgmField, other_names
from gpuward.outputs.prometheus.exposition import ForeignMetric
from gpuward.util.errors import InputError
from gpuward.util.text import read_text

LABEL = "label"
# The Prometheus type for each TYPE. dcgm-exporter accepts `histogram` and `summary`, though no
# field has buckets or quantiles.
TYPES = {
    **{name: name for name in ("gauge", "counter", LABEL)},
    **dict.fromkeys(("histogram", "summary"), "untyped"),
}
PADDING = " \t,;"
_DELIMITER = re.compile(r"[,;\t]")
# A row that is typed by hand need not be CSV: it may have only spaces between its words, several
# kinds of delimiter, or single quotes. The chart, which has no CSV reader, uses this pattern.
_WORD = r"""["']?\s*([^\s,;"']*)\s*["']?"""
LOOSE_ROW = re.compile(rf"{_WORD}[{PADDING}]*{_WORD}[{PADDING}]*(.*)")
# Above the first row, a line with neither a field nor a type in it is a title or a header.
_FIELD_OR_TYPE = re.compile(
    rf"dcgm_(fi|exp)_|[,;\t]\W*({'|'.join(TYPES)})\W*([,;\t]|$)", re.IGNORECASE
)


class CounterRow(NamedTuple):
    """One row of the counters file. Despite dcgm-exporter's name for it, it may be a gauge."""

    metric: ForeignMetric
    field: DcgmField | None  # None for a field that DCGM has, and gpuward does not.

    @property
    def is_served(self) -> bool:
        """A field that has several series cannot be a label."""
        return self.field is not None and (self.metric.kind != LABEL or bool(self.field.read))


def read_counters(file: Path | None) -> list[CounterRow]:
    """With no file, gives dcgm-exporter's default list."""
    if file:
        return parse_counters(read_text(file, "the counters file"), str(file))
    return parse_counters(files(__package__).joinpath("default-counters.csv").read_text(), "")


def parse_counters(text: str, origin: str) -> list[CounterRow]:
    """`origin` names the text in errors. Of two rows for one name, the first counts."""
    found: dict[str, CounterRow] = {}
    for number, line in enumerate(re.split(r"\r\n?|\n", text), start=1):
        line = line.replace("\ufeff", "").strip().strip(PADDING)
        if _is_blank_or_comment(line):
            continue
        if not found and not _looks_like_a_row(line):
            continue
        try:
            counter = _parse_row(line)
        except ValueError as error:
            raise InputError(f"{origin}, line {number}: {error}") from None
        found.setdefault(counter.metric.name, counter)
    if all(counter.metric.kind == LABEL for counter in found.values()):
        raise InputError(f"{origin} lists no metric: write rows of FIELD, TYPE, HELP")
    return list(found.values())


def _is_blank_or_comment(line: str) -> bool:
    """A spreadsheet quotes a comment, and a list that is copied from Markdown has fences."""
    bare = line.lstrip(PADDING + "\"'")
    return not bare or bare.startswith(("#", "```"))


def _looks_like_a_row(line: str) -> bool:
    return bool(_FIELD_OR_TYPE.search(line)) or re.split(r"\W", line.lower())[0] in BY_NAME


def _csv_cells(text: str, delimiter: str) -> list[str]:
    return next(csv.reader([text[: csv.field_size_limit()]], delimiter=delimiter))


def _split_row(line: str) -> tuple[str, str, str]:
    """The field, the type and the help. The help may hold the delimiter without being quoted."""
    first_delimiter = _DELIMITER.search(line)
    delimiter = first_delimiter[0] if first_delimiter else ","
    cells = _csv_cells(line, delimiter)
    words = [cell.strip() for cell in cells[:2]]
    if len(words) == 2 and all(word.isidentifier() for word in words):
        field, kind = words
        meaning = delimiter.join(cells[2:]).lstrip(PADDING)
    else:
        loose_row = LOOSE_ROW.fullmatch(line)
        assert loose_row
        field, kind, meaning = loose_row.groups()
    if meaning.startswith('"') and meaning.endswith('"'):  # After a space, CSV keeps the quotes.
        meaning = delimiter.join(_csv_cells(meaning, delimiter))
    return field, kind, meaning.strip()


def _parse_row(line: str) -> CounterRow:
    written, kind, meaning = _split_row(line)
    name = _known_name(written)
    if kind.lower() not in TYPES:
        wrong = f"{kind[:40]!r} is no type" if kind else f"{name} has no type"
        raise ValueError(f"{wrong}; write gauge, counter or label after the field")
    return CounterRow(ForeignMetric(name, TYPES[kind.lower()], meaning), BY_NAME.get(name))


def _known_name(written: str) -> str:
    """The name in DCGM's own letter case. For an unknown name, the error suggests the nearest."""
    spellings = written, written.upper(), written.lower()
    for name in spellings:
        if name in BY_NAME:
            return name
    for name in spellings:
        if "#" not in name and {name, re.sub(r"[0-9]+", "#", name)} & other_names():
            return name
    raise ValueError(
        f"unknown field {written[:100]!r}; did you mean {_nearest_name(written)}? "
        "Rows are FIELD, TYPE, HELP"
    )


def _nearest_name(written: str) -> str:
    import difflib

    names = {name.upper(): name for name in (*sorted(other_names()), *BY_NAME) if "#" not in name}
    wanted = written[:100].upper()
    wanted = wanted if wanted.startswith("DCGM") else PREFIX + wanted
    return names[difflib.get_close_matches(wanted, names, n=1, cutoff=0)[0]]
