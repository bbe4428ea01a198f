"""The fault catalogue: faults.toml, with the user's overrides and rules."""

import re
import tomllib
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from gpuward.model.faults import Action, Clears, IncidentClass, Origin, Scope, Severity
from gpuward.model.rules import Rule, RuleKind

# The faults that the code itself has to know.
LOST = "device-lost"
MISSING = "device-missing"
CONDEMNED = "card-condemned"
INIT_FAILED = "gpu-init-failed"
COMMAND_FAILED = "validation-command-failed"
LOAD_TEST_FAILED, LOAD_TEST_SLOW = "load-test-failed", "load-test-slow"
MOST_CACHED_ENTRIES = 2000  # A kernel line can carry any code.

CODED_REASON = re.compile(r"(xid|sxid|dcu-xid)-(0|[1-9]\d{0,5})")
_UNKNOWN: dict[str, dict[str, Any]] = {
    "xid": {"meaning": "An Xid that the catalogue does not know", "blame": "unknown"},
    "dcu-xid": {
        "meaning": "A DCU XID that the catalogue does not know",
        "blame": "unknown",
        "clears": ["reboot"],
    },
    "sxid": {
        "meaning": "An NVSwitch error",
        "rule": "failed if the line says Fatal",
        "action": "reboot",
        "origin": "shared",
        "clears": ["reboot"],
        "by_line": "sxid",
    },
}
# A later release may have left it in the state file or on the Node, or a source may make it up.
_FROM_A_LATER_RELEASE = {"meaning": "A fault that this release does not know", "blame": "unknown"}


class FaultSpec(Struct, frozen=True, forbid_unknown_fields=True):
    """One kind of fault. faults.toml explains the fields."""

    reason: str
    meaning: str
    blame: Literal["application", "hardware", "unknown"] = "hardware"
    severity: Severity = Severity.NOTICE
    action: Action = Action.NONE
    scope: Scope = Scope.DEVICE
    origin: Origin = Origin.CARD
    clears: tuple[Clears, ...] = (Clears.RESET, Clears.REBOOT)
    raise_after: float = 0
    clear_after: float = 0
    by_line: str | None = None
    rule: str = ""
    repeats: int = 1
    confirmed_by: tuple[str, ...] = ()
    symptom: bool = False
    like: str = ""
    remedy: str = ""
    of_component: bool = False
    momentary: bool = False
    from_outside: bool = False
    incident_class: IncidentClass = IncidentClass.OTHER
    by_rule: bool = False  # It comes from `health.rules`.
    is_pinned: bool = False  # The user has set its severity, which then beats all evidence.

    @property
    def is_fall_off_the_bus(self) -> bool:
        """Whether it is one of the ways in which a card that has dropped off PCIe shows."""
        return LOST in (self.reason, self.like)

    @property
    def stops_one_application(self) -> bool:
        """Whoever is to blame, its owner should hear of it."""
        return self.blame == "application" or self.by_line == "contained"

    @property
    def description(self) -> str:
        return f"{self.meaning}; {self.rule}" if self.rule and not self.is_pinned else self.meaning


@cache
def _file() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("faults.toml").read_text("utf-8"))


@cache
def _shipped() -> dict[str, dict[str, Any]]:
    return {
        reason: {**group, "meaning": meaning}
        for group in _file().pop("group")
        for reason, meaning in group.pop("faults").items()
    }


def listed_class(reason: str) -> str | None:
    """The class that faults.toml gives this reason, if any."""
    classes: dict[str, list[str]] = _file()["classes"]
    fitting = (name for name in classes if any(fnmatchcase(reason, one) for one in classes[name]))
    return next(fitting, None)


def reasons() -> list[str]:
    return list(_shipped())


def reason_named(text: str, rules: Iterable[str] = ()) -> str:
    """`79`, `Xid 79` and `XID_79` are all `xid-79`. Raises ValueError if there is no such fault.

    `rules` are the reasons of the site's own.
    """
    rules = list(rules)
    if text.strip() in rules:
        return text.strip()
    reason = re.sub(r"[\s_:]+", "-", text.strip().lower())
    reason = re.sub(r"xid(?=\d)", "xid-", reason)
    if reason.isascii() and reason.isdigit():
        # NVIDIA's Xids have at most three digits, and its SXids five.
        reason = f"{'xid' if len(reason) < 5 else 'sxid'}-{reason.lstrip('0') or 0}"
    if reason in _shipped() or reason in rules or CODED_REASON.fullmatch(reason):
        return reason
    import difflib

    nearest = difflib.get_close_matches(reason, reasons() + rules, 1, 0.5)
    hint = f"did you mean {nearest[0]}?" if nearest else "`gpuward explain` lists them all"
    raise ValueError(f"there is no fault called {text!r}; {hint}")


def _fields_of(rule: Rule) -> dict[str, Any]:
    """A pattern cannot see that its trouble is over, so by default only a reboot clears it."""
    is_log = rule.kind is RuleKind.LOG
    clears = [Clears.RECOVERY]
    if is_log:
        clears = (
            [Clears.RECOVERY, Clears.REBOOT] if "clear_after" in rule.fault else [Clears.REBOOT]
        )
    watched = {
        RuleKind.LOG: "A kernel line has matched the site's pattern",
        RuleKind.READING: f"{rule.reading} has passed the site's limit",
        RuleKind.COMMAND: "The site's command has found something wrong",
    }
    is_of_node = rule.kind is not RuleKind.READING
    return {
        "meaning": watched[rule.kind],
        "blame": "unknown",
        "severity": Severity.DEGRADED,
        "action": Action.INSPECT,
        "clears": clears,
        "momentary": is_log,
        "by_rule": True,
        **({"of_component": True, "scope": Scope.NODE} if is_of_node else {}),
        **rule.fault,
    }


class Catalogue:
    """Every kind of fault, by its reason. A reason that it does not know gets a notice's entry."""

    def __init__(
        self,
        overrides: Mapping[str, Mapping[str, Any]] | None = None,
        rules: Iterable[Rule] | None = None,
    ) -> None:
        self.overrides = overrides or {}
        self.rules = {rule.reason: rule for rule in rules or ()}
        self.thresholds = [rule for rule in self.rules.values() if rule.reading]
        self._entries: dict[str, FaultSpec] = {}

    @property
    def changes(self) -> dict[str, dict[str, Any]]:
        """By reason, all that the settings say of a fault, as plain JSON."""
        found = {reason: _fields_of(rule) for reason, rule in self.rules.items()}
        for reason, override in self.overrides.items():
            found[reason] = {**found.get(reason, {}), **override}
        plain: dict[str, dict[str, Any]] = msgspec.to_builtins(found)
        return plain

    def __getitem__(self, reason: str) -> FaultSpec:
        entry = self._entries.get(reason)
        if entry is None:
            entry = self._build(reason)
            if len(self._entries) < MOST_CACHED_ENTRIES:
                self._entries[reason] = entry
        return entry

    def _build(self, reason: str) -> FaultSpec:
        override = self.overrides.get(reason, {})
        unknown = _UNKNOWN.get(reason.rpartition("-")[0], _FROM_A_LATER_RELEASE)
        rule = self.rules.get(reason)
        base = _fields_of(rule) if rule else _shipped().get(reason, unknown)
        fields = {**base, **override, "reason": reason}
        if kind := IncidentClass.SITE if rule else listed_class(reason):
            fields["incident_class"] = kind
        if "severity" in override:
            fields |= {"by_line": None, "is_pinned": True}
        if fields.get("action") == Action.REBOOT:
            fields.setdefault("scope", Scope.NODE)
        return msgspec.convert(fields, FaultSpec)
