"""Recognises the kernel's lines that carry no code, by the patterns of kernel_lines.toml."""

import re
import tomllib
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct

from gpuward.model.signals import Kind

_ADDRESS = re.compile(r"[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}\.[0-7]")
_DISK = r"[\w.!-]{1,32}"
# What follows one of these words may be a name that a user chose.
_NAMES_A_PROCESS = re.compile(r"\b(?:process|comm|name|task|thread)\b", re.IGNORECASE)


class Recognised(NamedTuple):
    """What a kernel line was found to say."""

    reason: str
    kind: Kind
    address: str | None
    disk: str | None
    is_mild: bool


class _Writer(Struct, forbid_unknown_fields=True):
    """A part of the kernel, and how its messages begin. kernel_lines.toml explains the fields."""

    markers: list[str]
    starts: list[str]
    ignore_case: bool = False
    kind: Kind = Kind.REPORT


class _Line(Struct, forbid_unknown_fields=True):
    reason: str
    writer: str
    patterns: list[str]
    is_mild: bool = False


class _Table(Struct, forbid_unknown_fields=True):
    writers: dict[str, _Writer]
    lines: list[_Line]


def _any_of(patterns: Iterable[str], disk: str = _DISK) -> str:
    return "|".join(patterns).replace("{pci}", _ADDRESS.pattern).replace("{disk}", disk)


_TABLE = msgspec.convert(
    tomllib.loads(Path(__file__).with_name("kernel_lines.toml").read_text("utf-8")), _Table
)

MARKERS = frozenset(marker for writer in _TABLE.writers.values() for marker in writer.markers)
# A regular expression for how any of these messages starts.
START = _any_of(dict.fromkeys(one for writer in _TABLE.writers.values() for one in writer.starts))
_START = re.compile(START)


@cache
def _patterns() -> list[tuple[_Line, Kind, re.Pattern[str]]]:
    """Each line's whole pattern. Its only groups are the names of disks."""
    found = []
    for line in _TABLE.lines:
        writer = _TABLE.writers[line.writer]
        start, flags = _any_of(writer.starts, f"({_DISK})"), "i" if writer.ignore_case else ""
        pattern = re.compile(f"(?:{start})(?{flags}:{_any_of(line.patterns)})")
        found.append((line, writer.kind, pattern))
    return found


def recognise(message: str) -> Recognised | None:
    if not _START.match(message):
        return None
    for line, kind, pattern in _patterns():
        match = pattern.match(message)
        if match and not _NAMES_A_PROCESS.search(match[0]):
            address = _ADDRESS.search(match[0])
            disk = match[match.lastindex] if match.lastindex else None
            return Recognised(
                line.reason, kind, address[0] if address else None, disk, line.is_mild
            )
    return None
