"""Gives each of NPD's rules a severity and a name, and merges those that are one rule here."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import count
from typing import Any

from msgspec import Struct

from gpuward.cli.compat.npd import logs, plugins
from gpuward.cli.compat.npd.drafts import Draft
from gpuward.cli.compat.npd.monitors import Monitor, MonitorFile, NpdRule
from gpuward.config import rules
from gpuward.config.values import PartError
from gpuward.model.faults import Severity, rank

_WORD = re.compile(
    r"PCIe|NVMe|NVLink|NVSwitch|RoCE|InfiniBand|IPv\d|IPoIB"
    r"|[A-Z]+[B-HJ-Z]s(?![a-z])"  # As `GPUs`, but not the `NTPIs` of `NTPIsDown`.
    r"|[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+\d*|\d+"
)
_LONGEST_STEM = 49  # It leaves room for `npd-` and a number.
_STATS = "it only exports the host's metrics, as node_exporter does, and has no rules"
_NOT_A_MONITOR = "it is neither a log monitor nor a custom plugin monitor"


class Origin(Struct, frozen=True):
    """One of NPD's rules."""

    file: str
    reason: str  # Empty for a whole file.
    condition: str = ""


class LeftOut(Origin, frozen=True, kw_only=True):
    """A rule or a file that cannot be carried over."""

    why: str


class Converted(Struct):
    """One of our rules, and those of NPD's that it stands for."""

    check: dict[str, Any]
    severity: Severity
    meaning: str
    origins: list[Origin]
    notes: list[str]
    reason: str = "unnamed"

    @property
    def written(self) -> dict[str, Any]:
        """Its entry in `health.rules`."""
        fields = {"severity": self.severity.value, "meaning": self.meaning}
        return {"reason": self.reason, **self.check, **fields}


class Conversion(Struct):
    """All that was made of the files."""

    rules: list[Converted] = []
    left_out: list[LeftOut] = []

    def leave_out(self, origin: Origin, why: object) -> None:
        self.left_out.append(LeftOut(origin.file, origin.reason, origin.condition, why=str(why)))


def convert(files: list[MonitorFile], permanent: Severity | None) -> Conversion:
    """`permanent` is the severity for every permanent problem, if the user has chosen one."""
    conversion = Conversion()
    for name, monitor, is_system_stats in files:
        if monitor is None:
            conversion.leave_out(Origin(name, ""), _STATS if is_system_stats else _NOT_A_MONITOR)
            continue
        for position, rule in enumerate(monitor.rules, 1):
            origin = Origin(name, rule.reason or f"rule {position}", rule.condition)
            try:
                new = _convert_one(monitor, rule, origin, permanent)
            except ValueError as error:
                conversion.leave_out(origin, str(error).removeprefix("unnamed."))
                continue
            if not any(_merge(old, new) for old in conversion.rules):
                conversion.rules.append(new)
    _give_names(conversion.rules)
    _keep_within_limits(conversion)
    return conversion


def _convert_one(
    monitor: Monitor, rule: NpdRule, origin: Origin, permanent: Severity | None
) -> Converted:
    draft = (plugins if monitor.plugin == "custom" else logs).draft_of(monitor, rule)
    severity, notes = _severity(monitor, rule, draft, permanent)
    meaning = f"{origin.reason}, from {monitor.source or 'node-problem-detector'}"
    if advice := rule.pattern_generated_message_suffix:
        meaning += f"; {advice}"
    meaning = " ".join("".join(c if c.isprintable() else " " for c in meaning).split())
    converted = Converted(draft.check, severity, meaning, [origin], draft.notes + notes)
    rules.read_rules([converted.written])
    return converted


def _severity(
    monitor: Monitor, rule: NpdRule, draft: Draft, permanent: Severity | None
) -> tuple[Severity, list[str]]:
    """NPD taints nothing. So only what set a condition there degrades, and nothing fails."""
    if rule.type == "temporary":
        return Severity.NOTICE, []
    if not any(rule.condition == condition.type for condition in monitor.conditions):
        cause = "NPD never reported it: it is not `temporary`, and its condition is not declared"
        return Severity.NOTICE, [f"It is only a notice. {cause}."]
    if not draft.risks or permanent is Severity.NOTICE:
        return permanent or Severity.DEGRADED, []
    risks = ", and ".join(draft.risks)
    if permanent:
        return permanent, [f"It may taint a healthy node: {risks}."]
    return Severity.NOTICE, [f"It is only a notice, or it might taint a healthy node: {risks}."]


def _merge(old: Converted, new: Converted) -> bool:
    """Make `old` stand for `new` too, if it can."""
    if old.origins[0].reason != new.origins[0].reason:
        return False
    if old.check == new.check:  # NPD needs two rules for an event and a condition.
        old.severity = max(old.severity, new.severity, key=rank)
    elif old.check.keys() == new.check.keys() == {"log"} and old.severity is new.severity:
        old.check["log"] = list(dict.fromkeys(old.check["log"] + new.check["log"]))
    else:
        return False
    old.origins += new.origins
    old.notes = list(dict.fromkeys(old.notes + new.notes))
    return True


def _give_names(converted: list[Converted]) -> None:
    # Every rule gets its first choice, where that is free, before any gets its second.
    taken: set[str] = set()
    others = []
    for rule in converted:
        rule.reason = _stem(rule.origins[0].reason)
        if rule.reason not in taken and _is_allowed(rule.reason):
            taken.add(rule.reason)
        else:
            others.append(rule)
    for rule in others:
        first = rule.reason
        free = (name for name in _other_names(rule) if name not in taken and _is_allowed(name))
        rule.reason = next(free)
        taken.add(rule.reason)
        if first:
            whose = "another rule's name" if first in taken else "not a name that a rule may have"
            rule.notes.append(f"It is called {rule.reason}, since {first} is {whose}.")


def _other_names(rule: Converted) -> Iterator[str]:
    stem = rule.reason
    if _is_allowed(stem):
        yield _stem(rule.origins[0].condition)
    else:
        stem = f"npd-{stem or 'rule'}"
        yield stem
    yield from (f"{stem}-{number}" for number in count(2))


def _stem(name: str) -> str:
    """`OOMKilling` is `oom-killing`."""
    unaccented = re.sub("[\\u0300-\\u036f]", "", unicodedata.normalize("NFKD", name))
    return "-".join(_WORD.findall(unaccented)).lower()[:_LONGEST_STEM].rstrip("-")


def _is_allowed(reason: str) -> bool:
    try:
        rules.SINGLE_KEYS["reason"](reason)
    except ValueError:
        return False
    return True


def _keep_within_limits(conversion: Conversion) -> None:
    fitting, why = rules.MOST_RULES, f"there may be at most {rules.MOST_RULES} rules"
    try:
        rules.read_rules([rule.written for rule in conversion.rules[:fitting]])
    except PartError as error:
        fitting, why = int(error.names[0]), str(error)
    for rule in conversion.rules[fitting:]:
        for origin in rule.origins:
            conversion.leave_out(origin, why)
    del conversion.rules[fitting:]
