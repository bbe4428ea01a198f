"""Runs rounds of load tests as the daemon does. What they measure is the truth about each card."""

from gpuward.health import machine as health
from gpuward.health.load_tests import access, judging
from gpuward.health.validation import load_tests
from gpuward.model.load_test import Measured, Part

SECONDS, MEMORY, SMS = 20, 1 << 30, 8
SLOW = 0.3


class LoadTester:
    """One run's. A round lasts from one cycle to a later one, with a look in each between."""

    def __init__(self, world, agent):
        self._world, self._agent, self._oracle = world, agent, world.load_oracle
        self._cards, self._obstacles = {}, {}  # By unit.
        self._ends_at = self._number = self._last_run = None
        self._can_run = True

    def cycle(self):
        wanted = self._agent.progress.load_run
        if self._ends_at is not None:
            self._guard(has_begun=True)
            if self._world.elapsed >= self._ends_at or not self._loaded:
                self._end()
        elif wanted.subjects and wanted.number != self._last_run:
            self._last_run = wanted.number
            self.begin(wanted.subjects, wanted.number)

    @property
    def _loaded(self):
        return [unit for unit in self._cards if unit not in self._obstacles]

    def begin(self, subjects, number=None):
        """With no `number`, it is a person's `gpuward loadtest`."""
        if self._ends_at is not None:
            return
        self._agent.see_the_work()  # The daemon waits for a new answer.
        at = {card.slot: card for card in self._world.machine.cards}
        units = access.units_of(self._agent.node_state.devices)
        self._cards = {unit: at.get(unit.subject) for unit in units if unit.subject in subjects}
        self._obstacles, self._number, self._ends_at = {}, number, self._world.elapsed + SECONDS
        self._can_run = self._world.site.can_load_test
        self._guard(has_begun=False)

    def _guard(self, *, has_begun):
        agent, wanted = self._agent, self._agent.progress.load_run
        for unit in self._loaded:
            is_wanted = wanted.number == self._number and unit.subject in wanted.subjects
            found = access.obstacle(unit, agent.load_scene, has_begun=has_begun)
            if self._number is not None and not is_wanted:
                found = access.STOPPED
            elif has_begun and not found:  # The daemon sees these for itself.
                sample = agent.load_scene.sample_of(unit)
                found = access.BUSY if sample.processes else None if sample.up else access.SILENT
            if found:
                self._obstacles[unit] = found
            elif self._cards[unit]:
                self._oracle.check_load(self._cards[unit], has_begun=has_begun)
        subjects = frozenset(unit.subject for unit in self._loaded)
        if subjects != agent.state.under_load:
            agent.adopt(health.set_load(agent.state, subjects))

    def _end(self):
        agent, self._ends_at = self._agent, None
        trials = [
            judging.Trial(unit, self._measure(unit), self._obstacles.get(unit))
            for unit in self._cards
        ]
        self._world.may_kill("at the end of a load test")
        judged = judging.judge(trials, agent.load_scene, agent.policy, agent.now.wall)
        for trial, one in zip(trials, judged, strict=True):
            has_run = bool(trial.measured.parts)
            self._oracle.check_result(self._cards[trial.unit], one.outcome, has_run=has_run)
        if self._number is not None:
            given = self._number, judged, agent.validation_policy, agent.now.uptime
            agent.progress = load_tests.ended(agent.progress, *given)
        present = frozenset(unit.uuid for unit in access.units_of(agent.node_state.devices))
        agent.take(health.on_load_tests, judged, present)
        agent.reconcile()

    def _measure(self, unit):
        card, target = self._cards[unit], unit.target()
        if unit in self._obstacles:
            return Measured(target=target)
        if not (self._can_run and card):
            return Measured(target=target, error="libcuda cannot be loaded")
        speed, wrong = 1e9 * (SLOW if card.flaw == "slow" else 1), int(card.flaw == "wrong bits")
        parts = [
            Part(name="memory", bytes_covered=MEMORY, speed=speed, wrong=wrong),
            Part(name="fp32", sms_covered=SMS, speed=speed),
            Part(name="host-link", bytes_covered=1 << 20, speed=1e9),
        ]
        for peer in self._loaded:
            if access.can_be_peers(unit, peer) and (other := self._cards[peer]):
                is_wrong = "wrong bits" in (card.flaw, other.flaw)
                parts.append(Part(name="peer", peer=peer.uuid, wrong=int(is_wrong), speed=1e9))
        return Measured(target=target, parts=tuple(parts), memory_bytes=MEMORY, sms=SMS)
