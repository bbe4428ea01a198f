"""The ladder's steps."""

from typing import NamedTuple

from gpuward.health.repair.acts import Act
from gpuward.health.repair.facts import Facts, RepairPolicy
from gpuward.health.repair.reports import Plan, RepairEvent
from gpuward.health.repair.state import Ladder
from gpuward.model.moments import Moment
from gpuward.model.repair import Rung


class Step(NamedTuple):
    """The next ladder, the one thing to do now, and the events to publish."""

    ladder: Ladder
    act: Act | None
    events: list[RepairEvent]


class RefusedError(Exception):
    """A repair that a person has asked for cannot begin. The text says why."""


def advance(ladder: Ladder, facts: Facts, policy: RepairPolicy, now: Moment) -> Step:
    raise NotImplementedError


def ask(
    ladder: Ladder, facts: Facts, policy: RepairPolicy, now: Moment, up_to: Rung | None = None
) -> Step:
    """`gpuward repair`. Its step has no act, so `advance` is to follow. Raises RefusedError."""
    raise NotImplementedError


def plan(
    ladder: Ladder, facts: Facts, policy: RepairPolicy, now: Moment, up_to: Rung | None = None
) -> Plan:
    """`gpuward repair --dry-run`."""
    raise NotImplementedError
