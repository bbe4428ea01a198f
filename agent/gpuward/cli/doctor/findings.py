"""The results of doctor's checks."""

from collections.abc import Iterable
from enum import StrEnum

from msgspec import Struct

from gpuward.model.descriptions import first_few

MOST_NAMED = 8


class Outcome(StrEnum):
    """How a check came out, from the most to the least urgent."""

    PROBLEM = "problem"
    WARNING = "warning"
    SKIPPED = "skipped"  # It could not run, so nothing is known.
    OK = "ok"
    NOT_NEEDED = "not-needed"  # The node has nothing of the kind.


class Finding(Struct, frozen=True, kw_only=True):
    """One thing that a check has found. It is public, as `doctor --json`."""

    check: str = ""  # The check's name, which `examine` fills in.
    outcome: Outcome
    detail: str = ""
    fix: str = ""


class CannotRunError(Exception):
    """The error of a check that lacks something it needs. Its message says what."""


def problem(detail: str, fix: str) -> Finding:
    return Finding(outcome=Outcome.PROBLEM, detail=detail, fix=fix)


def warning(detail: str, fix: str) -> Finding:
    return Finding(outcome=Outcome.WARNING, detail=detail, fix=fix)


def skipped(detail: str) -> Finding:
    return Finding(outcome=Outcome.SKIPPED, detail=detail)


def ok(detail: str) -> Finding:
    return Finding(outcome=Outcome.OK, detail=detail)


def listed(things: Iterable[object]) -> str:
    """The distinct things, separated by commas, and cut short if there are many."""
    return first_few(list(dict.fromkeys(map(str, things))), MOST_NAMED)
