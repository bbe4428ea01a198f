"""One device's place in a round of load tests."""

import asyncio

from gpuward.health.load_tests.access import Obstacle, Unit
from gpuward.health.load_tests.judging import Trial
from gpuward.model.faults import Fault
from gpuward.model.load_test import Measured


class Member:
    """A device in a round, which is tested or else only copied to."""

    def __init__(self, unit: Unit, *, is_tested: bool) -> None:
        self.unit, self.is_tested = unit, is_tested
        self.measured = Measured(target=unit.target())
        self.obstacle: Obstacle | None = None
        self.faults: dict[str, Fault] = {}  # Those raised during the round.
        self.was_opened = False
        self.is_done = False  # Its own test has run to its end, so nothing can call that off.
        self.charge_at: float | None = None  # When its wrong bits are to become a fault.
        self.tasks: set[asyncio.Task[Measured]] = set()  # Those that have it open.

    def call_off(self, obstacle: Obstacle) -> None:
        self.obstacle = self.obstacle or obstacle
        for task in self.tasks:
            if not task.cancelling():  # A second cancel would cut short the end of its process.
                task.cancel()

    @property
    def is_under_load(self) -> bool:
        """A device that is only a peer counts from the first copy to it."""
        return bool(self.tasks) or (not self.obstacle and (self.is_tested or self.was_opened))

    @property
    def trial(self) -> Trial:
        obstacle = None if self.is_done else self.obstacle
        return Trial(self.unit, self.measured, obstacle, tuple(self.faults.values()))
