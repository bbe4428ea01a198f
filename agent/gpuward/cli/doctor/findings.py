"""What a check says."""

from collections.abc import Iterable
from enum import StrEnum

from msgspec import Struct

MOST_NAMED = 8


class Outcome(StrEnum):
    """From the most to the least pressing."""

    PROBLEM = "problem"
    WARNING = "warning"
    SKIPPED = "skipped"  # It could not run, so nothing is known.
    OK = "ok"
    NOT_NEEDED = "not-needed"  # The node has nothing of the kind.


class Finding(Struct, frozen=True, kw_only=True):
    check: str = ""
    outcome: Outcome
    detail: str = ""
    fix: str = ""


class CannotRunError(Exception):
    """Its message says what the check lacks."""


def problem(detail: str, fix: str) -> Finding:
    return Finding(outcome=Outcome.PROBLEM, detail=detail, fix=fix)


def warning(detail: str, fix: str) -> Finding:
    return Finding(outcome=Outcome.WARNING, detail=detail, fix=fix)


def skipped(detail: str) -> Finding:
    return Finding(outcome=Outcome.SKIPPED, detail=detail)


def ok(detail: str) -> Finding:
    return Finding(outcome=Outcome.OK, detail=detail)


def listed(things: Iterable[object]) -> str:
    texts = list(dict.fromkeys(map(str, things)))
    rest = len(texts) - MOST_NAMED
    return ", ".join(texts[:MOST_NAMED]) + (f" and {rest} more" if rest > 0 else "")
