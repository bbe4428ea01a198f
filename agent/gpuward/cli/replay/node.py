"""Feeds one host's signals to the health machine."""

from msgspec.structs import replace

from gpuward.health import machine
from gpuward.health.machine import Step
from gpuward.health.state import Policy
from gpuward.health.xid_rules import is_follow_up
from gpuward.model.events import EventType, HealthEvent
from gpuward.model.faults import Fault, Severity
from gpuward.model.moments import Moment
from gpuward.model.signals import Kind, Signal

# A log's times come in too many forms to trust, so the clock stands still.
NO_TIME = Moment(0, 0)
# Some rules count the repeats of a report that has no code, but no built-in one needs more.
MOST_REPEATS = 10


class Node:
    """The health of one host of the log."""

    def __init__(self, policy: Policy) -> None:
        self._policy = replace(policy, has_readings=False)
        self._state = machine.start(None, "0", policy, NO_TIME).state
        # A flood repeats one report. Once repeats can change nothing, they are only counted.
        self._repeats_left: dict[tuple[str, str, bool], int] = {}
        self.has_reported_in_this_boot = False
        self.counts: dict[tuple[str, str], int] = {}  # By a signal's subject and name.
        # By subject, reason and severity: the line that first raised it, and the fault.
        self.raised: dict[tuple[str, str, Severity], tuple[int, Fault]] = {}

    @property
    def would_taint(self) -> bool:
        return any(severity is Severity.FAILED for _, _, severity in self.raised)

    @property
    def active_faults(self) -> tuple[Fault, ...]:
        return self._state.verdict.faults

    def reboot(self, line: int) -> list[HealthEvent]:
        self.has_reported_in_this_boot = False
        step = machine.start(self._state.memory, str(line), self._policy, NO_TIME)
        return self._adopt(step, line) + self._assume_repaired(line)

    def apply(self, signal: Signal, line: int) -> list[HealthEvent]:
        self.has_reported_in_this_boot = True
        key = signal.subject, signal.name
        flood = *key, signal.is_mild
        if self._repeats_left.get(flood) == 0:
            self.counts[key] += 1
            return []
        if not is_follow_up(signal):
            self.counts[key] = self.counts.get(key, 0) + 1
        if signal.kind in (Kind.REPORT, Kind.HOST, Kind.RULE):
            most = max(MOST_REPEATS, self._policy.catalogue[signal.name].repeats)
            self._repeats_left[flood] = self._repeats_left.get(flood, most) - 1
        elif signal.kind is Kind.XID and not self._policy.catalogue[signal.name].by_line:
            self._repeats_left[flood] = 0
        events = self._adopt(machine.on_signals(self._state, [signal], self._policy, NO_TIME), line)
        if any(fault.was_reset for fault in self.active_faults):
            events += self._assume_repaired(line)
        return events

    def _assume_repaired(self, line: int) -> list[HealthEvent]:
        """A log has no readings to confirm that a reset or a reboot worked, so assume it did."""
        self._repeats_left.clear()
        return self._adopt(machine.assume_checks_pass(self._state, self._policy, NO_TIME), line)

    def _adopt(self, step: Step, line: int) -> list[HealthEvent]:
        self._state = step.state
        for event in step.events:
            if event.type is EventType.RAISED:
                fault = event.fault
                self.raised.setdefault((fault.subject, fault.reason, fault.severity), (line, fault))
        return list(step.events)
