"""What one of NPD's rules would become, before it has a name and a severity."""

from typing import Any

from msgspec import Struct


class CannotCarryError(ValueError):
    """The error for a rule that has no equal here. Its message says why."""


class Draft(Struct):
    """A rule's check, and what its user should know about it."""

    check: dict[str, Any]  # Its keys in `health.rules`, such as `log`.
    notes: list[str] = []  # How it differs from NPD's rule.
    # Why it may be raised on a node that is healthy, or where NPD's rule was not.
    risks: list[str] = []
