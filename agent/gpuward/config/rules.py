"""Reads `health.rules`: the site's own patterns, limits and commands."""

import re
from collections.abc import Callable
from math import isfinite
from typing import Any

from gpuward.config import overrides, values
from gpuward.health.catalogue import CODED_REASON, reasons
from gpuward.model.metrics import READINGS
from gpuward.model.rules import Rule, RuleKind

MOST_RULES = 200
DURATION_LIMITS = {"every": ("100ms", "1d"), "timeout": ("100ms", "1h")}
# In instructions of the engine, of which a usual pattern has 50. It bounds the time for one line.
LARGEST_PATTERNS = 20_000
# It becomes a taint's value, with `drill-` before it in a drill.
REASON = r"[a-z](?:[-a-z0-9]{0,55}[a-z0-9])?"
_READING_KEY = re.compile(r"(?:gpuward_)?(\w+)\s*(?:\{(.*)\})?")
_IDS = ("gpu_instance", "vdcu")  # Labels whose values are the driver's own numbers.
# A pattern that matches all of these tells nothing apart.
_UNLIKE_LINES = ("usb 1-1: new device", "Freeing SMP alternatives memory: 40K", "ACPI: Added _OSI")
# Health files a command's results under its reason, beside those of its own sources.
_TAKEN = ("occasional", "pcie", "rdma", "services")


def _reason(value: str) -> str:
    if not re.fullmatch(REASON, value) or value.startswith("drill-"):
        raise ValueError("write at most 57 lower-case letters, digits and hyphens, as in hbm-hot")
    if value in reasons() or CODED_REASON.fullmatch(value):
        raise ValueError("a built-in fault has that name; change that one in health.overrides")
    if value in _TAKEN:
        raise ValueError(f"the agent uses that name itself; write one such as {value}-problem")
    return value


def _patterns(given: object) -> tuple[str, ...]:
    patterns: list[Any] = given if isinstance(given, list) else [given]
    if not (patterns and all(isinstance(pattern, str) and pattern for pattern in patterns)):
        raise ValueError("write a regular expression, or a list of them")
    for position, pattern in enumerate(patterns):
        with values.within(str(position)):
            _check_pattern(pattern)
    return tuple(patterns)


def _check_pattern(pattern: str) -> None:
    from gpuward.util import linear_regex

    if "\n" in pattern:
        raise ValueError("a pattern is one line; in YAML write `>-` or quotes, and not `|` or `>`")
    if all(map(linear_regex.compiled(pattern).search, _UNLIKE_LINES)):
        raise ValueError("it matches every line; write some of the message's own words")


def _size(rule: Rule) -> int:
    if not rule.log:
        return 0
    from gpuward.util import linear_regex

    return sum(map(linear_regex.size_of, rule.log))


def _reading(value: str) -> str:
    """The key as the status writes it, whatever the order and the quotes of its labels."""
    match = _READING_KEY.fullmatch(value)
    metrics = {metric.name: metric for metric in READINGS}
    if match is None or match[1] not in metrics:
        from difflib import get_close_matches

        nearest = get_close_matches(value.partition("{")[0], metrics, 1)
        hint = f"did you mean {nearest[0]}?" if nearest else "`gpuward status --json` shows them"
        raise ValueError(f"there is no such reading; {hint}")
    metric = metrics[match[1]]
    pairs = (pair.partition("=") for pair in (match[2] or "").split(",") if pair.strip())
    given = {name.strip(): text.strip().strip("\"'") for name, _, text in pairs}
    if given.keys() != metric.labels.keys():
        example = ",".join(f"{name}={options[0]}" for name, options in metric.labels.items())
        raise ValueError(f"write {metric.name}{{{example}}}" if example else "it has no labels")
    for name, options in metric.labels.items():
        if given[name] not in options and not (name in _IDS and given[name].isdigit()):
            raise ValueError(f"its {name} is one of {', '.join(options)}")
    inner = ",".join(f"{name}={given[name]}" for name in metric.labels)
    return f"{metric.name}{{{inner}}}" if inner else metric.name


def _number(value: str) -> float:
    is_number = re.fullmatch(rf"[-+]?{values.NUMBER}(?:[eE][-+]?\d+)?", value)
    if not (is_number and isfinite(float(value))):
        raise ValueError("write a plain number, in the reading's own unit")
    return float(value)


def _repeats(value: str) -> int:
    if not values.count(value):
        raise ValueError("write 1 or more")
    return int(value)


# The keys that take one value, each with its reader.
SINGLE_KEYS: dict[str, Callable[[str], object]] = {
    "reason": _reason,
    "reading": _reading,
    "above": _number,
    "below": _number,
    "every": values.duration(*DURATION_LIMITS["every"]),
    "timeout": values.duration(*DURATION_LIMITS["timeout"]),
    "repeats": _repeats,
}
KEYS_OF_KIND = {
    RuleKind.LOG: ("log", "repeats"),
    RuleKind.READING: ("reading", "above", "below"),
    RuleKind.COMMAND: ("command", "every", "timeout"),
}


def read_rules(given: object) -> list[Rule]:
    if not isinstance(given, list):
        raise ValueError('write a list, such as [{reason: lustre-evicted, log: "was evicted"}]')
    if len(given) > MOST_RULES:
        raise ValueError(f"there may be at most {MOST_RULES} rules")
    rules: dict[str, Rule] = {}
    size = 0
    for position, item in enumerate(given):
        with values.within(str(position)):
            rule = _read_rule(item)
            if rule.reason in rules:
                raise ValueError(f"{rule.reason} has a rule already; `log` takes a list")
            size += _size(rule)
            if size > LARGEST_PATTERNS:
                raise ValueError(f"with {rule.reason}, the patterns together are too large")
            rules[rule.reason] = rule
    return list(rules.values())


def _read_rule(given: object) -> Rule:
    if not isinstance(given, dict) or "reason" not in given:
        raise ValueError("write each rule as a mapping with a `reason`")
    kinds = [kind for kind in RuleKind if kind in given]
    reason = str(given["reason"])[:64]
    fields = {}
    for name, value in given.items():
        with values.within(name):
            fields[name] = _read_key(reason, name, value, kinds)
    if len(kinds) != 1:
        raise ValueError(f"give {reason} one of log, reading and command")
    if kinds == [RuleKind.READING]:
        _check_limits(reason, fields.get("above"), fields.get("below"))
    fault = {name: fields.pop(name) for name in (*overrides.FIELDS, "repeats") if name in fields}
    return Rule(**fields, fault=fault)


def _read_key(reason: str, name: str, value: object, kinds: list[RuleKind]) -> Any:
    if name in overrides.FIELDS:
        return overrides.read_field(reason, name, value)
    own = [key for kind in kinds or RuleKind for key in KEYS_OF_KIND[kind]]
    if name not in ("reason", *own):
        there_are = ", ".join(["reason", *own, *overrides.FIELDS])
        raise ValueError(f"{reason} has no key {name!r}; there are {there_are}")
    try:
        if name == "log":
            return _patterns(value)
        if name == "command":
            return tuple(values.command(value))
        return SINGLE_KEYS[name](values.single(value))
    except ValueError as error:
        part = error.names if isinstance(error, values.PartError) else ()
        raise values.PartError(part, f"{reason}.{name}: {error}") from None


def _check_limits(reason: str, above: float | None, below: float | None) -> None:
    if above is None and below is None:
        raise ValueError(f"give {reason} a limit: above, below or both")
    if above is not None and below is not None and below > above:
        raise ValueError(f"every value of {reason} would be above {above:g} or below {below:g}")


def written(rule: Rule) -> dict[str, object]:
    """The rule as a user would write it."""
    own: dict[str, object] = {name: getattr(rule, name, None) for name in KEYS_OF_KIND[rule.kind]}
    fields = {"reason": rule.reason, **own, **rule.fault}
    return {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in fields.items()
        if value is not None
    }
