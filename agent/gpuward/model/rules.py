"""The site's own rules, from `health.rules`."""

from enum import StrEnum
from typing import Any

from msgspec import Struct

from gpuward.model.components import RULE, Component
from gpuward.model.faults import NODE


class RuleKind(StrEnum):
    """What a rule watches."""

    LOG = "log"
    READING = "reading"
    COMMAND = "command"


class Rule(Struct, frozen=True, omit_defaults=True):
    """One rule. It has just one of `log`, `reading` and `command`."""

    reason: str
    log: tuple[str, ...] = ()  # Regular expressions, any of which may match a kernel message.
    reading: str = ""  # A key of a device's readings.
    above: float | None = None
    below: float | None = None
    command: tuple[str, ...] = ()
    every: float = 60
    timeout: float = 30
    fault: dict[str, Any] = {}  # Its fields in the fault catalogue, as an override gives them.

    @property
    def kind(self) -> RuleKind:
        if self.log:
            return RuleKind.LOG
        return RuleKind.READING if self.reading else RuleKind.COMMAND


def component_of_rule(reason: str) -> Component:
    """What a pattern's or a command's fault is on. Each has its own, and so its own incidents."""
    return Component(RULE, f"rule.{reason}", name=NODE)
