"""What one part of the test has found so far. The agent hears of it as the part goes on."""

import time
from collections.abc import Callable, Iterator

from gpuward.model.load_test import Part
from gpuward.sources.load_test.protocol import UNFINISHED
from gpuward.sources.load_test.reference import WORD, Pattern, Report

HEARTBEAT = 0.1  # Seconds.
LEAST_TRIES = 2
MOST_FLIPPED_BITS = 8  # Two random words are this close only once in three billion times.
MOST_WRONG = 2**53  # A count read from broken memory can be anything.


def is_mostly_wrong(report: Report, size: int) -> bool:
    return bool(report.wrong > 0.9 * size / WORD)


def is_other_data(report: Report, size: int, pattern: Pattern) -> bool:
    """Whether software may be the cause: nearly all words differ, and not by a few flipped bits."""
    flipped = report.found ^ pattern.word(report.index)
    return is_mostly_wrong(report, size) and not 0 < flipped.bit_count() <= MOST_FLIPPED_BITS


class Findings:
    """A `Part` in the making, and the time that is left for it."""

    def __init__(self, name: str, peer: str, seconds: float, send: Callable[[Part], None]) -> None:
        self._name, self._peer, self._send = name, peer, send
        self.seconds = seconds
        self._until = time.monotonic() + seconds
        self._next_heartbeat = 0.0
        self.wrong = self.bytes_covered = 0
        self.evidence = ""
        self.sms: set[int] = set()
        self.bad_sms: set[int] = set()
        self._speeds: dict[str, tuple[int, float]] = {}  # The tries and the best, by direction.

    def rounds(self, least: int) -> Iterator[int]:
        """At least so many rounds, then more for as long as another is likely to fit."""
        number, last = 0, 0.0
        while number < least or time.monotonic() + last < self._until:
            began = time.monotonic()
            yield number
            number, last = number + 1, time.monotonic() - began
            self.heartbeat()

    def heartbeat(self) -> None:
        if time.monotonic() >= self._next_heartbeat:
            self._next_heartbeat = time.monotonic() + HEARTBEAT
            self.send(UNFINISHED)

    def add_wrong(self, count: int, evidence: str) -> None:
        """The agent is told at once, since the next call may hang."""
        self.wrong = min(self.wrong + count, MOST_WRONG)
        self.evidence = self.evidence or evidence
        self.send(UNFINISHED)

    def add_report(self, report: Report, pattern: Pattern, where: str, offset: int = 0) -> None:
        if report.wrong:
            place = f"the word at byte {offset + report.index * WORD:#x} {where}"
            values = f"{report.found:#018x}, not {pattern.word(report.index):#018x}"
            self.add_wrong(report.wrong, f"{place} was {values}")

    def add_speed(self, amount: float, seconds: float, direction: str = "") -> None:
        if seconds > 0:
            tries, best = self._speeds.get(direction, (0, 0))
            self._speeds[direction] = tries + 1, max(best, amount / seconds)

    @property
    def speed(self) -> float | None:
        """The best try, in the slower direction."""
        if any(tries < LEAST_TRIES for tries, _ in self._speeds.values()):
            return None
        return min((best for _, best in self._speeds.values()), default=None)

    def send(self, skipped: str = "", *, is_inapplicable: bool = False) -> None:
        part = Part(
            name=self._name,
            peer=self._peer,
            skipped=skipped,
            is_inapplicable=is_inapplicable and not self.wrong,
            wrong=self.wrong,
            evidence=self.evidence,
            bad_sms=tuple(sorted(self.bad_sms)),
            bytes_covered=self.bytes_covered,
            sms_covered=len(self.sms),
            speed=None if skipped else self.speed,
        )
        self._send(part)
