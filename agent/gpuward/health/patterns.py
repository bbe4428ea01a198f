"""Recognises the kernel's lines that carry no code, by the patterns of kernel_lines.toml."""

import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct

from gpuward.model.signals import Kind

_ADDRESS = re.compile(r"[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}\.[0-7]")
# What follows one of these words may be a name that a user chose.
_NAMES_A_PROCESS = re.compile(r"\b(?:process|comm|name|task|thread)\b", re.IGNORECASE)


class Recognised(NamedTuple):
    """What a kernel line was found to say."""

    reason: str
    kind: Kind
    address: str | None


class _Writer(Struct, forbid_unknown_fields=True):
    """A part of the kernel, and how its messages begin. kernel_lines.toml explains the fields."""

    markers: list[str]
    starts: list[str]
    ignore_case: bool = False
    kind: Kind = Kind.REPORT


class _Reason(Struct, forbid_unknown_fields=True):
    writer: str
    patterns: list[str]


class _Table(Struct, forbid_unknown_fields=True):
    writers: dict[str, _Writer]
    reasons: dict[str, _Reason]


def _any_of(patterns: Iterable[str]) -> str:
    return "|".join(patterns).replace("{pci}", _ADDRESS.pattern)


def _compile(writer: _Writer, reason: _Reason) -> re.Pattern[str]:
    flags = "i" if writer.ignore_case else ""
    return re.compile(f"(?:{_any_of(writer.starts)})(?{flags}:{_any_of(reason.patterns)})")


_TABLE = msgspec.convert(
    tomllib.loads(Path(__file__).with_name("kernel_lines.toml").read_text("utf-8")), _Table
)
_PATTERNS = [
    (name, _TABLE.writers[reason.writer].kind, _compile(_TABLE.writers[reason.writer], reason))
    for name, reason in _TABLE.reasons.items()
]

REASONS = tuple(_TABLE.reasons)
MARKERS = frozenset(marker for writer in _TABLE.writers.values() for marker in writer.markers)
# A regular expression for how any of these messages starts.
START = _any_of(start for writer in _TABLE.writers.values() for start in writer.starts)


def recognise(message: str) -> Recognised | None:
    for reason, kind, pattern in _PATTERNS:
        match = pattern.match(message)
        if match and not _NAMES_A_PROCESS.search(match[0]):
            address = _ADDRESS.search(match[0])
            return Recognised(reason, kind, address[0] if address else None)
    return None
