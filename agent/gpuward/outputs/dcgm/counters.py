"""The counters CSV, as editors and spreadsheets save it."""

import re
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from gpuward.outputs.dcgm.fields import BY_NAME, PREFIX, Field, other_names
from gpuward.outputs.prometheus.exposition import ForeignMetric
from gpuward.util.errors import InputError
from gpuward.util.text import read_text

LABEL = "label"
# dcgm-exporter accepts the last two, though no field has buckets or quantiles.
TYPES = {
    **{name: name for name in ("gauge", "counter", LABEL)},
    **dict.fromkeys(("histogram", "summary"), "untyped"),
}
PADDING = " \t,;"
_CELL = r"""["']?\s*([^\s,;"']*)\s*["']?"""
_ROW = re.compile(rf"{_CELL}[{PADDING}]*{_CELL}[{PADDING}]*(.*)")
# Above the first row, a line with none of these words is a title or a header.
_OF_A_ROW = re.compile(rf"dcgm_(fi|exp)_|[,;\t]\W*({'|'.join(TYPES)})\W*([,;\t]|$)", re.IGNORECASE)


class Counter(NamedTuple):
    """With no `field`, DCGM knows it and we cannot give it."""

    metric: ForeignMetric
    field: Field | None

    @property
    def is_served(self) -> bool:
        """A field that has several series cannot be a label."""
        return self.field is not None and (self.metric.kind != LABEL or bool(self.field.read))


def read_counters(file: Path | None) -> list[Counter]:
    """With no file, dcgm-exporter's default list."""
    if file:
        return parse_counters(read_text(file, "the counters file"), str(file))
    return parse_counters(files(__package__).joinpath("default-counters.csv").read_text(), "")


def parse_counters(text: str, origin: str) -> list[Counter]:
    """Of two rows for one name, the first counts."""
    found: dict[str, Counter] = {}
    for number, line in enumerate(re.split(r"\r\n?|\n", text), start=1):
        line = line.replace("\ufeff", "").strip().strip(PADDING)
        bare = line.lstrip(PADDING + "\"'")
        if not bare or bare.startswith(("#", "```")) or not (found or _is_row(line)):
            continue
        try:
            counter = _parse_row(line)
        except ValueError as error:
            raise InputError(f"{origin}, line {number}: {error}") from None
        found.setdefault(counter.metric.name, counter)
    if all(counter.metric.kind == LABEL for counter in found.values()):
        raise InputError(f"{origin} lists no metric: write rows of FIELD, TYPE, HELP")
    return list(found.values())


def _is_row(line: str) -> bool:
    return bool(_OF_A_ROW.search(line)) or re.split(r"\W", line.lower())[0] in BY_NAME


def _parse_row(line: str) -> Counter:
    row = _ROW.fullmatch(line)
    assert row
    written, kind, meaning = row.groups()
    name = _known_name(written)
    if kind.lower() not in TYPES:
        wrong = f"{kind[:40]!r} is no type" if kind else f"{name} has no type"
        raise ValueError(f"{wrong}; write gauge, counter or label after the field")
    if len(meaning) > 1 and meaning[0] == meaning[-1] == '"':
        meaning = meaning[1:-1].replace('""', '"').strip()
    return Counter(ForeignMetric(name, TYPES[kind.lower()], meaning), BY_NAME.get(name))


def _known_name(written: str) -> str:
    spellings = written, written.upper(), written.lower()
    for name in spellings:
        if name in BY_NAME:
            return name
    for name in spellings:
        if "#" not in name and {name, re.sub(r"[0-9]+", "#", name)} & other_names():
            return name
    import difflib

    names = {name.upper(): name for name in (*sorted(other_names()), *BY_NAME) if "#" not in name}
    wanted = written[:100].upper()
    wanted = wanted if wanted.startswith("DCGM") else PREFIX + wanted
    nearest = names[difflib.get_close_matches(wanted, names, 1, 0)[0]]
    raise ValueError(
        f"unknown field {written[:100]!r}; did you mean {nearest}? Rows are FIELD, TYPE, HELP"
    )
