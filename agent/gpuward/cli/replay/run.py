"""Goes through a saved log, and evaluates each of its hosts separately."""

from collections.abc import Iterator
from typing import NamedTuple

from gpuward.cli.replay.fields import KernelLine
from gpuward.cli.replay.hosts import Hosts
from gpuward.cli.replay.node import Node
from gpuward.cli.replay.passed_over import PassedOver
from gpuward.cli.replay.records import all_lines_in, lines_in
from gpuward.cli.replay.saved_log import Block, SavedLog
from gpuward.cli.replay.wrappers import JOURNAL_BOOT
from gpuward.health.state import Policy
from gpuward.model.events import HealthEvent
from gpuward.model.signals import Signal
from gpuward.sources.kernel_log.log_rules import LogRules
from gpuward.sources.kernel_log.parser import BOOT_BANNER, Parser
from gpuward.util.errors import InputError

MOST_HOSTS = 20_000


class LoggedSignal(NamedTuple):
    """A driver's error report, and where in the log it is."""

    line: int
    host: str
    signal: Signal


class TimelineEntry(NamedTuple):
    """A change of a host's health, or a reboot."""

    line: int
    host: str
    when: str  # The time, as the line gives it.
    event: HealthEvent | None  # None for a reboot.


class Replay:
    """One run through a log, and what it has found so far."""

    def __init__(self, log: SavedLog, policy: Policy) -> None:
        self.log = log
        self._policy, self._rules = policy, LogRules(policy.catalogue.rules.values())
        self._hosts = Hosts()
        self._parsers: dict[str, Parser] = {}
        self._boot_ids: dict[str, str] = {}
        self._signals: list[LoggedSignal] = []
        self._timeline: list[TimelineEntry] = []
        self.nodes: dict[str, Node] = {}  # Only those that have reported something.
        self.passed_over = PassedOver()

    @property
    def would_taint(self) -> bool:
        return any(node.would_taint for node in self.nodes.values())

    @property
    def is_complete(self) -> bool:
        """Whether the whole log was understood. Only then does finding no fault prove anything."""
        return not self.passed_over.count and self.log.damage is None

    def run(self) -> Iterator[tuple[list[LoggedSignal], list[TimelineEntry]]]:
        """Yield what each block of the log holds, so that none of it has to be kept."""
        for block in self.log.blocks():
            self._signals, self._timeline = [], []
            for number, offset, text in block.candidates:
                if text.startswith("\n"):  # Only a heading does.
                    self._hosts.take_heading(text)
                    continue
                for found in lines_in(text, block, offset):
                    if isinstance(found, str):
                        self.passed_over.consider(found, number, text)
                    elif not self._evaluate(found, number, block):
                        self.passed_over.consider(found.message, number, text)
                if self._rules:
                    for line in all_lines_in(text, block, offset):
                        self._try_rules(line, number, block)
            yield self._signals, self._timeline

    def _evaluate(self, line: KernelLine, number: int, block: Block) -> bool:
        """Apply a kernel line to its host's health. Returns whether it was an error report."""
        host = self._follow_host(line, number, block)
        parser = self._parsers[host]
        parse = parser.parse_continuation if line.is_continuation else parser.parse_message
        signal = parse(line.message)
        if signal:
            self._apply(signal, host, line, number)
        return signal is not None

    def _try_rules(self, line: KernelLine, number: int, block: Block) -> None:
        for signal in self._rules.in_message(line.message):
            self._apply(signal, self._follow_host(line, number, block), line, number)

    def _follow_host(self, line: KernelLine, number: int, block: Block) -> str:
        """The line's host, which is rebooted if the line shows that."""
        message = line.message
        is_journals_mark = JOURNAL_BOOT.match(message) is not None
        is_boot = not line.is_continuation and bool(is_journals_mark or BOOT_BANNER.match(message))
        self.log.has_kernel_lines |= not is_journals_mark
        host, is_certain = self._hosts.host_of(line, block, is_boot=is_boot)
        if host not in self._parsers:
            self._add_host(host, number)
        if line.boot_id:
            is_boot |= self._boot_ids.setdefault(host, line.boot_id) != line.boot_id
            self._boot_ids[host] = line.boot_id
        node = self.nodes.get(host)
        if is_boot and is_certain and node and node.has_reported_in_this_boot:
            for event in (None, *node.reboot(number)):
                self._timeline.append(TimelineEntry(number, host, "", event))
        return host

    def _apply(self, signal: Signal, host: str, line: KernelLine, number: int) -> None:
        if host not in self.nodes:
            self.nodes[host] = Node(self._policy)
        self._signals.append(LoggedSignal(number, host, signal))
        for event in self.nodes[host].apply(signal, number):
            self._timeline.append(TimelineEntry(number, host, line.when, event))

    def _add_host(self, host: str, number: int) -> None:
        if len(self._parsers) >= MOST_HOSTS:
            raise InputError(
                f"line {number} brings the log to more than {MOST_HOSTS} hosts, which is the most "
                "that one replay can follow: split the log by host"
            )
        self._parsers[host] = Parser()
