"""What must hold of the agent's verdicts, given what is really wrong."""

from collections import Counter

from gpuward.health.card_records import history
from gpuward.model.events import EventType

# Each stage of a verdict needs a cycle of its own, however far apart they are.
SPARE_CYCLES = 3


class WrongVerdictError(AssertionError):
    def __init__(self, rule, detail):
        super().__init__(f"{rule}: {detail}")
        self.rule = rule


class Oracle:
    """Knows what is really wrong, and raises `WrongVerdictError` where the agent disagrees."""

    def __init__(self, world):
        self._world, self.causes = world, []
        self.needs_clear = False  # Something has happened that only an operator can close.
        self.records_are_whole, self.has_drilled = True, False
        self.drills_until = 0  # A drill on a silenced card taints if the silence ends before it.
        self._was_tainted, self._cycles = False, Counter()
        self._has_older_faults = False
        self.silences = {}  # By card, when its silence ends.
        self._silenced_in = {}  # By card, the boot in which that began.

    @property
    def unmended(self):
        return [cause for cause in self.causes if not cause.is_mended]

    @property
    def recent(self):
        return [cause for cause in self.causes if not cause.is_over]

    def add(self, cause):
        for other in self.recent:
            if not (cause.charged and other.charged):
                cause.is_tangled = other.is_tangled = True
        self.causes.append(cause)

    def mended(self, how, card=None):
        for cause in self.unmended:
            if how in cause.mended_by and card in (None, cause.card):
                cause.is_mended = True

    def note_silence(self, card, seconds):
        machine = self._world.machine
        self.silences[card], self._silenced_in[card] = machine.wall + seconds, machine.boot_id

    def note_clock_jump(self, seconds):
        """In its own boot a silence keeps its length. In a later one it may end at any time."""
        for card in self.silences:
            if self._silenced_in[card] == self._world.machine.boot_id:
                self.silences[card] += seconds
            else:
                self._silenced_in[card] = None

    def agent_started(self):
        self.restart_deadlines()
        if self._world.disk.is_full:
            self.records_are_whole = False

    def restart_deadlines(self):
        for cause in self.causes:
            cause.visible_since = None

    def check_events(self, events):
        """A machine with nothing broken is never failed, and a card only for its own damage."""
        for event in events:
            fault = event.fault
            if event.type is not EventType.RAISED or fault.drill:
                continue
            self._check_not_hushed(fault)
            if fault.component:
                self._world.host_oracle.check_raised(fault)
            if fault.component or fault.severity != "failed":
                continue
            own = [cause for cause in self.recent if self._is_about(fault, cause)]
            if not self.recent:
                raise WrongVerdictError("a healthy machine was failed", fault)
            if fault.origin == "card" and ":" in fault.subject and not own:
                raise WrongVerdictError("a healthy card was failed", fault)
            causes = own if fault.origin == "card" else self.recent
            if len(causes) == 1:
                causes[0].incidents.add(fault.incident)
                card, machine = causes[0].card, self._world.machine
                # A missing card is named from memory, which is too little to charge it on.
                is_sure = bool(card) and fault.reason != "device-missing"
                causes[0].was_named |= is_sure and fault.uuid == machine.uuid_of(card)

    def _check_not_hushed(self, fault):
        machine = self._world.machine
        # With the state lost, only the Node knows of a maintenance, and it is yet to be read.
        can_know = self.records_are_whole or self._world.agent.has_recalled
        if self._world.is_in_maintenance and can_know and not self._has_older_faults:
            raise WrongVerdictError("a fault was raised during maintenance", fault)
        for card, until in self.silences.items():
            is_its_own = card in machine.cards and fault.uuid == machine.uuid_of(card)
            is_told = machine.design.identity == "unique" and self.records_are_whole
            if is_its_own and is_told and self._silenced_in[card] and machine.wall < until:
                raise WrongVerdictError("a silenced card's fault was raised", fault)

    def note_maintenance(self):
        """A fault from before it stands, and may yet be raised again or grow graver."""
        self._has_older_faults = bool(self._world.agent.verdict.faults)

    def _is_about(self, fault, cause):
        card, machine = cause.card, self._world.machine
        if card is None:
            return False
        if fault.uuid and machine.design.identity == "unique":
            is_silent = card.cannot_start or card.fell or card.hung or card.wants_reset
            is_presumed = fault.subject == card.slot and is_silent
            return fault.uuid == machine.uuid_of(card) or bool(is_presumed)
        return fault.subject == card.slot

    def check(self):
        agent = self._world.agent
        has_reason = self.recent or self.needs_clear or self.has_drilled
        has_reason = has_reason or self._world.elapsed < self.drills_until
        has_reason = has_reason or self._world.host_oracle.may_fail
        if agent.is_tainted and not self._was_tainted and not has_reason:
            raise WrongVerdictError("a healthy node was tainted", agent.verdict.faults)
        self._was_tainted, self.has_drilled = agent.is_tainted, False
        wall = self._world.machine.wall
        self.silences = {card: until for card, until in self.silences.items() if wall < until}
        for cause in self.unmended:
            self._check_failed(cause)
        if agent.verdict.node == "healthy" and agent.progress.record.stage == "passed":
            for cause in self.causes:
                cause.is_over |= cause.is_mended

    def _check_failed(self, cause):
        """A broken card is failed within its time, and stays so until it is mended."""
        world, agent = self._world, self._world.agent
        failed = [fault for fault in agent.verdict.failed if not fault.drill]
        if cause.card and cause.charged:
            failed = [fault for fault in failed if self._is_about(fault, cause)]
        if self._is_silenced(cause):
            cause.was_caught, cause.visible_since = False, None
        elif failed and agent.is_tainted:
            cause.was_caught = True
        elif cause.was_caught and not (cause.is_tangled or agent.is_tainted):
            raise WrongVerdictError("a broken card's taint was lifted", cause)
        elif not self._can_be_seen(cause):
            cause.visible_since = None
        elif cause.visible_since is None:
            cause.visible_since, self._cycles[cause] = world.elapsed, 0
        elif self._cycles[cause] < SPARE_CYCLES:  # The agent is still finding its devices.
            cause.visible_since = world.elapsed
            self._cycles[cause] += 1
        elif world.elapsed - cause.visible_since > cause.deadline:
            self._cycles[cause] += 1
            if self._cycles[cause] > 2 * SPARE_CYCLES:
                raise WrongVerdictError("a broken card was not failed in time", cause)

    def _is_silenced(self, cause):
        """A link's fault may be on its other end, and a card with no UUID is known by its slot."""
        is_told = self._world.machine.design.identity == "unique" and cause.charged
        return cause.card in self.silences if is_told else bool(self.silences)

    def is_surely_silenced(self, cause):
        is_timed = self._silenced_in.get(cause.card) and cause.charged
        return bool(is_timed) and self._world.machine.wall < self.silences.get(cause.card, 0)

    def _can_be_seen(self, cause):
        machine = self._world.machine
        if self._world.is_in_maintenance:
            return False
        sources = self._world.agent.sources
        if sources.is_paused or sources.is_closed or machine.driver in ("unloaded", "denied"):
            return False
        # One cause can hide another, and the node has then failed for the first.
        return not (len(self.recent) > 1 and self._world.agent.is_tainted)

    def check_back_at_work(self):
        """For a node whose only broken card has long been silenced."""
        agent = self._world.agent
        is_held = agent.progress.record.check == "load-test"
        if agent.is_tainted and not (agent.verdict.failed or is_held):
            raise WrongVerdictError("a silenced card kept its taint", agent.progress.record)

    def check_returned(self):
        agent = self._world.agent
        if agent.is_tainted or agent.verdict.node != "healthy":
            raise WrongVerdictError(
                "a mended node did not return", (agent.verdict.faults, agent.progress.record)
            )

    def check_incidents(self):
        """Each cause is one incident, charged to its own card."""
        machine, records = self._world.machine, self._world.agent.state.memory.cards
        if not self.records_are_whole:
            return
        for cause in self.causes:
            if len(cause.incidents) > 1 and not (cause.is_tangled or cause.may_be_split):
                raise WrongVerdictError("one cause was several incidents", cause)
        if machine.design.identity != "unique" or any(cause.is_tangled for cause in self.causes):
            return
        for card in machine.cards:
            its = [cause for cause in self.causes if cause.card is card]
            # A card that has never said who it is has no record yet.
            sure = [cause.incidents for cause in its if cause.charged and cause.was_named]
            least = len(set().union(*sure))
            record = records.get(machine.uuid_of(card))
            failures = history.summary(record).failures if record else 0
            if not least <= failures <= len(its):
                raise WrongVerdictError("a card's record is wrong", (card, failures, its))

    def may_be_condemned(self):
        cards = [cause.card for cause in self.causes if cause.card]
        # A card with no identity cannot be told from the one that was in its slot before.
        is_told = self._world.machine.design.identity == "unique"
        counts = Counter(cards if is_told else [card.slot for card in cards])
        return any(count >= 3 for count in counts.values())
