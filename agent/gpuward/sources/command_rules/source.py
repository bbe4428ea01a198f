"""The source for command rules. With no such rule, it imports and starts nothing."""

import asyncio
from collections.abc import Iterator
from typing import TYPE_CHECKING

from gpuward.config import Settings
from gpuward.model.metrics import RULE_UP, Measurement
from gpuward.model.problems import Problem
from gpuward.sources.source import Source, SourceContext
from gpuward.util.tasks import wait_for_event

if TYPE_CHECKING:
    from gpuward.sources.command_rules.watcher import Watcher


class CommandRules(Source):
    """Keeps a watcher running for each command rule that is in force."""

    def __init__(self, context: SourceContext) -> None:
        self._context = context
        self._watchers: dict[str, Watcher] = {}  # By reason.
        self._changed = asyncio.Event()
        self.reconfigure(context.settings)

    def reconfigure(self, settings: Settings) -> None:
        catalogue = settings.health.policy().catalogue
        wanted = {reason: rule for reason, rule in catalogue.rules.items() if rule.command}
        for reason in self._watchers.keys() - wanted.keys():
            self._watchers[reason].retire()
        for reason, rule in wanted.items():
            from gpuward.sources.command_rules.watcher import Watcher

            if reason not in self._watchers:
                self._watchers[reason] = Watcher(self._context)
            self._watchers[reason].use(rule, catalogue[reason])
        # One whose process is stuck is kept, so that bringing its rule back starts no second.
        self._watchers = {
            reason: one for reason, one in self._watchers.items() if one.rule or one.is_busy
        }
        self._changed.set()

    def look_again(self) -> None:
        for watcher in self._watchers.values():
            watcher.cancel()
        self._changed.set()

    def problems(self) -> Iterator[Problem]:
        for watcher in self._watchers.values():
            yield from watcher.problems.current

    def measurements(self) -> Iterator[Measurement]:
        for reason, watcher in self._watchers.items():
            if watcher.has_run:
                yield RULE_UP, {"reason": reason}, not watcher.problems.current

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                while True:
                    await wait_for_event(self._changed, None)
                    for watcher in self._watchers.values():
                        watcher.keep_running(group)
        finally:
            await asyncio.gather(*(one.command.ended() for one in self._watchers.values()))
