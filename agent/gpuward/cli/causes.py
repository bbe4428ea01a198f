"""What to check for each fault and each alert. The words are in causes.toml."""

import difflib
import re
import tomllib
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

import msgspec
from msgspec import Struct

from gpuward.health.catalogue import FaultSpec

_PREFIX = "gpuward"


class AlertEntry(Struct, frozen=True, forbid_unknown_fields=True):
    """What one of the shipped alerts means."""

    meaning: str
    check: list[str]


class _FaultsEntry(Struct, frozen=True, forbid_unknown_fields=True):
    """The causes that the faults with these patterns share."""

    reasons: list[str]
    check: list[str]


class _Causes(Struct, frozen=True, forbid_unknown_fields=True):
    """The whole file."""

    faults: list[_FaultsEntry]
    classes: dict[str, list[str]]
    alerts: dict[str, AlertEntry]


@cache
def _causes() -> _Causes:
    text = Path(__file__).with_name("causes.toml").read_text("utf-8")
    return msgspec.convert(tomllib.loads(text), _Causes)


def of_fault(entry: FaultSpec) -> list[str]:
    causes = _causes()
    for known in causes.faults:
        if not entry.by_rule and any(fnmatchcase(entry.reason, one) for one in known.reasons):
            return known.check
    kind = "application" if entry.blame == "application" else entry.incident_class
    return causes.classes.get(kind, causes.classes["other"])


def alerts() -> dict[str, AlertEntry]:
    return _causes().alerts


def alert_named(text: str) -> str | None:
    """In any case, and with or without `Gpuward`. Raises ValueError for a misspelt one."""
    letters = re.sub(r"[\s_-]+", "", text).lower()
    by_letters = {name.lower(): name for name in alerts()}
    if found := by_letters.get(letters) or by_letters.get(_PREFIX + letters):
        return found
    if not letters.startswith(_PREFIX):
        return None
    (nearest,) = difflib.get_close_matches(letters, by_letters, 1, 0)
    raise ValueError(f"there is no alert called {text!r}; did you mean {by_letters[nearest]}?")
