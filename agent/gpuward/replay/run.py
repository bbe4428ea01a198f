"""Feeds a saved log's signals to the health machine."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from gpuward.health import machine
from gpuward.health.draft import Step
from gpuward.health.lines import is_follow_up
from gpuward.health.state import Moment, Policy
from gpuward.model.events import EventType, HealthEvent
from gpuward.model.faults import Fault, Severity
from gpuward.model.signals import Kind, Signal
from gpuward.replay.saved_log import SavedLog, unwrap
from gpuward.sources.kernel_log.parser import START, Parser
from gpuward.sources.kernel_log.prefixes import KERNEL_PREFIX

# A log's times come in too many forms to trust, so the clock stands still.
NO_TIME = Moment(0, 0)
_BOOT = re.compile(r"Linux version \d")
_JOURNAL_BOOT = re.compile(r"\s*-- (?:Boot [0-9a-f]{32}|Reboot) --")
_PREFIX = re.compile(rf"\s* (?:[^\s:;<]+:(?:\d+:)?)? \s* (?:MESSAGE=)? {KERNEL_PREFIX}", re.VERBOSE)


def message_of(line: str, start: re.Pattern[str] = START) -> str | None:
    found = start.search(line, 0, 1024)
    return line[found.start() :] if found and _PREFIX.fullmatch(line, 0, found.start()) else None


class Seen(NamedTuple):
    line: int
    signal: Signal


class Happened(NamedTuple):
    """`when` is what stood before the message in its line. With no event, it is a reboot."""

    line: int
    when: str
    event: HealthEvent | None


class Replay:
    def __init__(self, policy: Policy) -> None:
        self._policy, self._parser = policy, Parser()
        self._state = machine.start(None, "0", policy, NO_TIME).state
        self._boot_id: str | None = None
        self._is_quiet_boot = True
        self._judged: set[tuple[str, str]] = set()
        self.counts: dict[tuple[str, str], int] = {}
        self.raised: dict[tuple[str, str, Severity], tuple[int, Fault]] = {}

    @property
    def would_taint(self) -> bool:
        return any(severity is Severity.FAILED for _, _, severity in self.raised)

    @property
    def standing(self) -> tuple[Fault, ...]:
        return self._state.verdict.faults

    def run(self, log: SavedLog) -> Iterator[tuple[list[Seen], list[Happened]]]:
        for block in log.blocks():
            seen: list[Seen] = []
            happened: list[Happened] = []
            for number, raw in block:
                line, boot_id = unwrap(raw)
                message = message_of(line)
                if self._is_a_new_boot(line, boot_id):
                    happened += self._reboot(number)
                log.has_kernel_lines |= message is not None
                if message and (signal := self._parser.parse_message(message)):
                    seen.append(Seen(number, signal))
                    happened += self._take(signal, number, line[: -len(message)].strip())
            yield seen, happened

    def _is_a_new_boot(self, line: str, boot_id: str | None) -> bool:
        if boot_id is not None:
            before, self._boot_id = self._boot_id, boot_id
            return before not in (None, boot_id)
        return message_of(line, _BOOT) is not None or bool(_JOURNAL_BOOT.match(line))

    def _reboot(self, number: int) -> list[Happened]:
        if self._is_quiet_boot:
            return []
        self._is_quiet_boot = True
        self._judged.clear()
        self._state = machine.start(self._state.memory, str(number), self._policy, NO_TIME).state
        step = machine.assume_checks_pass(self._state, self._policy, NO_TIME)
        return [Happened(number, "", None), *self._adopt(step, number, "")]

    def _take(self, signal: Signal, number: int, when: str) -> list[Happened]:
        self._is_quiet_boot = False
        key = signal.subject, signal.name
        # A storm repeats one code, and unless its text matters a repeat decides nothing new.
        if key in self._judged:
            self.counts[key] += 1
            return []
        if not is_follow_up(signal):
            self.counts[key] = self.counts.get(key, 0) + 1
        if signal.kind is Kind.XID and not self._policy.catalogue[signal.name].by_line:
            self._judged.add(key)
        step = machine.on_signals(self._state, [signal], self._policy, NO_TIME)
        happened = self._adopt(step, number, when)
        if any(fault.was_reset for fault in self.standing):
            self._judged.clear()
            step = machine.assume_checks_pass(self._state, self._policy, NO_TIME)
            happened += self._adopt(step, number, when)
        return happened

    def _adopt(self, step: Step, number: int, when: str) -> list[Happened]:
        self._state = step.state
        for event in step.events:
            if event.type is EventType.RAISED:
                fault = event.fault
                self.raised.setdefault(
                    (fault.subject, fault.reason, fault.severity), (number, fault)
                )
        return [Happened(number, when, event) for event in step.events]
