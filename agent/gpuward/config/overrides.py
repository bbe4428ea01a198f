"""Reads `health.overrides`: the user's changes to the fault catalogue, by reason.

The catalogue checks the types again, but only when a fault is first looked up. Reading the text
here lets a mistake stop the agent at its start, with the line and the fix.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from gpuward.config import values
from gpuward.health.catalogue import reason_named
from gpuward.model.faults import Action, Clears, Scope, Severity


def _clearing_rules(text: str) -> list[str]:
    return [values.choice(*Clears)(rule) for rule in text.replace(",", " ").split()]


# The fields that a user may change, each with its reader.
FIELDS: dict[str, Callable[[str], object]] = {
    "severity": values.choice(*Severity),
    "action": values.choice(*Action),
    "scope": values.choice(*Scope),
    "blame": values.choice("application", "hardware"),
    "meaning": values.text,
    "clears": _clearing_rules,
    "raise_after": values.duration(),
    "clear_after": values.duration(),
}


def read_overrides(given: object, rules: Iterable[str] = ()) -> dict[str, dict[str, Any]]:
    """`rules` are the reasons of `health.rules`, which can be overridden too."""
    if not isinstance(given, dict):
        raise ValueError("write a mapping, such as {xid-63: {severity: notice}}")
    overrides: dict[str, dict[str, Any]] = {}
    for name, change in given.items():
        with values.within(name):
            overrides.setdefault(reason_named(name, rules), {}).update(_read_change(name, change))
    return overrides


def _read_change(reason: str, change: object) -> Iterator[tuple[str, object]]:
    """A change is a mapping of fields, or a single word, which is the severity."""
    fields = {values.BARE: change} if isinstance(change, str) else change
    if not isinstance(fields, dict):
        raise ValueError(f"give {reason} a severity, or a mapping of {', '.join(FIELDS)}")
    for name, value in fields.items():
        field = "severity" if name == values.BARE else name
        with values.within(name):
            yield field, read_field(reason, field, value)


def read_field(reason: str, field: str, value: object) -> object:
    if field not in FIELDS:
        raise ValueError(f"{reason} has no field {field!r}; there are {', '.join(FIELDS)}")
    if field == "clears" and isinstance(value, list):
        value = " ".join(map(str, value))
    try:
        return FIELDS[field](values.single(value))
    except ValueError as error:
        raise ValueError(f"{reason}.{field}: {error}") from None
