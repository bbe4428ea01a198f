"""Decides when one rule's command runs, and reports each result to health.

Health acts once two results in a row agree, and have lasted for `raise_after` or `clear_after`.
With `every: 1h` that would take hours, so a result that would change something is repeated early.
"""

import asyncio
import logging
import time
from dataclasses import dataclass

from gpuward.health.catalogue import FaultSpec
from gpuward.health.debounce import Evidence, Finding
from gpuward.health.observations import Findings
from gpuward.model.faults import fault_key
from gpuward.model.problems import unknown_rule
from gpuward.model.rules import Rule, component_of_rule
from gpuward.sources.command_rules.execution import Command, UnknownError
from gpuward.sources.source import SourceContext
from gpuward.util.service import ProblemLog

log = logging.getLogger(__name__)

CONFIRM_SECONDS = 5.0
RETRY_SECONDS = 60.0  # After a run that could not tell.
SHORTEST_PAUSE = 0.05
# How often it looks whether its fault has gone, and whether one has come.
LOOK_WITH_FAULT, LOOK_WITHOUT = 1.0, 20.0


@dataclass
class Streak:
    """Results in a row that agree. The times are those at which they were reported."""

    is_bad: bool
    first: float
    latest: float
    # It follows a result of the other kind, so health has already judged the rule as it is now.
    is_a_turn: bool = False


def pause_after(streak: Streak | None, entry: FaultSpec, *, has_fault: bool) -> float:
    """How soon the next run is needed, whatever `every` says. None is a run that could not tell."""
    if streak is None:
        return RETRY_SECONDS
    # At the start, a standing fault may be from another boot or of another severity.
    changes_nothing = streak.is_bad == has_fault and (streak.is_a_turn or not streak.is_bad)
    lasted = streak.latest - streak.first
    # The margin is for health's clock, which is read a moment before ours.
    needed = (entry.raise_after if streak.is_bad else entry.clear_after) + SHORTEST_PAUSE
    if changes_nothing or lasted >= needed:
        return float("inf")
    return max(CONFIRM_SECONDS, needed - lasted)


class Watcher:
    """The runs of the rule with one reason, through all changes of that rule."""

    def __init__(self, context: SourceContext) -> None:
        self._report, self._memory = context.report, context.memory
        self._task: asyncio.Task[None] | None = None
        self._entry: FaultSpec | None = None
        self.rule: Rule | None = None  # None once it has been removed.
        self.command = Command()
        self.problems = ProblemLog(log)
        self.has_run = False

    @property
    def is_busy(self) -> bool:
        return self.command.has_processes

    def use(self, rule: Rule, entry: FaultSpec) -> None:
        """A rule that has changed runs at once. One that has not keeps its pace."""
        if (rule, entry) != (self.rule, self._entry):
            self.cancel()
            self.rule, self._entry = rule, entry

    def retire(self) -> None:
        self.cancel()
        self.rule, self.has_run = None, False
        self.problems.resolve()

    def keep_running(self, group: asyncio.TaskGroup) -> None:
        if self.rule and self._entry and self._task is None:
            self._task = group.create_task(self._watch(self.rule, self._entry))

    def cancel(self) -> None:
        """The next `keep_running` starts a run at once."""
        if self._task:
            self._task.cancel()
            self._task = None

    async def _watch(self, rule: Rule, entry: FaultSpec) -> None:
        component = component_of_rule(rule.reason)
        key = fault_key(component.subject, rule.reason)
        streak: Streak | None = None
        while True:
            began = time.monotonic()
            finding = await self._run(rule)
            self._report(Findings(rule.reason, {component: {rule.reason: finding}}))
            now = time.monotonic()
            if finding is None:
                streak = None
            elif streak and streak.is_bad == bool(finding):
                streak.latest = now
            else:
                streak = Streak(bool(finding), now, now, is_a_turn=streak is not None)
            has_fault = key in self._memory().faults
            due = min(began + rule.every, now + pause_after(streak, entry, has_fault=has_fault))
            await asyncio.sleep(SHORTEST_PAUSE)
            if await self._changes_before(due, key, has_fault=has_fault):
                streak = None

    async def _changes_before(self, due: float, key: str, *, has_fault: bool) -> bool:
        """An operator may clear its fault, or the Node bring one back. A run must then decide."""
        while (key in self._memory().faults) == has_fault:
            if (left := due - time.monotonic()) <= 0:
                return False
            await asyncio.sleep(min(left, LOOK_WITH_FAULT if has_fault else LOOK_WITHOUT))
        return True

    async def _run(self, rule: Rule) -> Finding:
        finding: Finding = None
        try:
            evidence = await self.command.run(rule.command, rule.timeout)
        except UnknownError as error:
            # Its output may differ at every run, and is then not worth a warning each time.
            self.problems.report(
                unknown_rule(rule.reason, str(error)),
                level=logging.DEBUG if self.problems.current else logging.WARNING,
            )
        else:
            self.problems.resolve(f"The rule {rule.reason} can tell again")
            finding = False if evidence is None else Evidence(evidence)
        self.has_run = True
        return finding
