"""The repair ladder on the bench's real health machine, with a cluster that the test sets."""

import msgspec
from msgspec.structs import replace

from gpuward.health import machine, quarantine, repair
from gpuward.health.node_state import NodeState
from gpuward.health.repair import ClusterFacts, Facts, Holder, Ladder, RepairPolicy, acts
from gpuward.health.repair.acts import Outcome, Pod, Result
from gpuward.model.quarantine import Quarantine, QuarantineState
from gpuward.model.repair import Rung
from tests.support.bench import Bench

DISTURBING = (acts.Evict, acts.PauseOperands, acts.Reset, acts.Reboot)
LONGEST_RUN_OF_ACTS = 40


def stored(ladder):
    return ladder and msgspec.json.decode(msgspec.json.encode(ladder), type=Ladder)


class RepairBench(Bench):
    """`results` says how each kind of act goes, and `during` what happens while it is made."""

    def __init__(self, up_to="reboot", gpus=3, dcus=0, model="H100", overrides=None, **settings):
        super().__init__(gpus, dcus, model, overrides, node="n1")
        self.settings = RepairPolicy(
            **{"up_to": Rung(up_to), "has_reboot_command": True} | settings
        )
        self.cluster = ClusterFacts(has_slot=True, is_node_tainted=True)
        self.holders, self.persistent, self.is_reachable = (), frozenset(), True
        self.results, self.during, self.files = {}, {}, set()
        self.acts, self.reports = [], []
        self.ladder, self.on_node = repair.merge(None, None, "n1"), None
        self.run(3)

    def set(self, **changes):
        self.cluster = replace(self.cluster, **changes)

    def allow(self, **changes):
        self.settings = replace(self.settings, **changes)

    def add_pod(self, name, card=None, **traits):
        pod = Pod("team", name, f"uid-{name}", **traits)
        self.set(pods=(*self.cluster.pods, pod))
        if card is not None:
            self.hold(card, pod=pod.key)

    def hold(self, card, **traits):
        self.holders = (*self.holders, Holder(self.cards[card].key, **traits))

    def end_pods(self, *names):
        keys = {f"team/{name}" for name in names}
        self.set(pods=tuple(pod for pod in self.cluster.pods if pod.key not in keys))
        self.holders = tuple(holder for holder in self.holders if holder.pod not in keys)

    def facts(self, outcome=None):
        record = self.progress.record
        is_fit = quarantine.is_fit(self.verdict, record)
        tainted = Quarantine() if is_fit else Quarantine(QuarantineState.APPLIED)
        devices = tuple(card.device for card in self.cards if card.listed)
        state = NodeState(self.state, record, devices, quarantine=tainted, is_ready=True)
        return Facts(
            health=repair.health_facts(state),
            cluster=self.cluster if self.is_reachable else None,
            holders=self.holders,
            persistent=self.persistent,
            outcome=outcome,
        )

    def tick(self, seconds=1):
        super().tick(seconds)
        self.drive()

    def drive(self):
        outcome = None
        for _ in range(LONGEST_RUN_OF_ACTS):
            step = repair.advance(self.ladder, self.facts(outcome), self.settings, self.now)
            self._keep(step)
            if step.act is None:
                return
            self.acts.append(step.act)
            try:
                outcome = self._perform(step.act)
            except KilledError:
                self.restart()
                return
        raise AssertionError(f"it never rests: {self.acts[-8:]}")

    def _keep(self, step):
        if step.ladder.revision != self.ladder.revision:
            self.on_disk = stored(step.ladder)
            if self.is_reachable and acts.Save not in self.results:
                self.on_node = stored(repair.for_node(step.ladder))
        self.ladder = step.ladder
        self.reports += step.events

    def _perform(self, act):
        if happening := self.during.pop(type(act), None):
            happening()
        if result := self.results.get(type(act)):
            return Outcome(act, result, "it was refused")
        match act:
            case acts.TakeLease() | acts.GiveBackLease():
                self.set(has_lease=isinstance(act, acts.TakeLease))
            case acts.Evict(pods):
                self.end_pods(*(pod.name for pod in pods))
            case acts.PauseOperands(operands):
                self.set(paused_operands=frozenset(operands))
                self.holders = tuple(one for one in self.holders if one.operand not in operands)
            case acts.RestoreOperands():
                self.set(paused_operands=frozenset())
            case acts.NoteReset(reset):
                self.change(machine.note_reset, reset)
            case acts.Reboot(file) if file:
                self.files.add(file)
            case acts.RemoveRebootFile(file):
                self.files.discard(file)
        return Outcome(act, Result.DONE)

    def restart(self, *, loses_ladder=False):
        super().restart()
        on_disk = None if loses_ladder else getattr(self, "on_disk", None)
        self.ladder = repair.merge(on_disk, self.on_node, "n1")

    def ask(self, up_to=None):
        given = self.ladder, self.facts(), self.settings, self.now, up_to and Rung(up_to)
        self._keep(repair.ask(*given))
        self.drive()

    def plan(self, up_to=None):
        given = self.ladder, self.facts(), self.settings, self.now, up_to and Rung(up_to)
        return repair.plan(*given)

    @property
    def made(self):
        """The acts that disturb the node, by name."""
        return [type(act).__name__ for act in self.acts if isinstance(act, DISTURBING)]

    @property
    def status(self):
        return repair.status(self.ladder, self.now)

    @property
    def standing(self):
        return self.status and (self.status.phase, self.status.cause)

    @property
    def told(self):
        return [event.outcome or event.type.removeprefix("repair.") for event in self.reports]

    @property
    def is_tidy(self):
        held = self.cluster.has_lease or self.cluster.paused_operands or self.files
        is_acting = any(attempt.is_pending for attempt in self.ladder.attempts)
        return not (held or self.ladder.needs_whole_node or is_acting)


class KilledError(Exception):
    """The agent is killed in the middle of an act."""


def kill():
    raise KilledError
