"""The real health machine and quarantine decision, with variables for a disk and a cluster."""

from functools import cache

import msgspec

from gpuward.cluster import capacity, node_view, taints
from gpuward.health import calm, handover, identity, node_step, quarantine, validation
from gpuward.health import machine as health
from gpuward.health.catalogue import Catalogue
from gpuward.health.load_tests import access
from gpuward.health.node_state import NodeState
from gpuward.health.quarantine import Answer, DraDevice, Fleet, Question, TaintOptions
from gpuward.health.state import Memory, Policy
from gpuward.model.interventions import Intervention, Silence
from gpuward.model.load_test import Result
from gpuward.model.moments import Moment
from gpuward.model.quarantine import Quarantine
from gpuward.model.readings import Process, SampleStatus
from gpuward.model.workloads import Tenancy, Workload
from gpuward.sources.comparer import Comparer
from gpuward.sources.kernel_log.parser import Parser
from tests.histories.host import SCRATCH
from tests.histories.host_oracle import STARRED
from tests.histories.repairs.executor import Executor
from tests.histories.repairs.load_tester import LoadTester
from tests.histories.repairs.site import SERVICE
from tests.histories.sources import HANG_TIMEOUT, Sources

GRACE = 600
# Far longer than the daemon's, so that a deadline which health fails to name is not covered up.
LONGEST_REST = 300
VALIDATION_POLICY = validation.ValidationPolicy(
    settle=30, timeout=GRACE, unseen_timeout=HANG_TIMEOUT
)


@cache
def _catalogue(*, is_for_training, has_rules):
    overrides = {reason: {"severity": "failed"} for reason in STARRED if is_for_training}
    return Catalogue(overrides, [SCRATCH] * has_rules)


class Disk:
    """The state file, and the space that is set aside for clearings."""

    def __init__(self):
        self.saved = (
            None  # Memory, validation, and how many of that boot's lines are read, and old.
        )
        self.reserve, self.is_full, self.is_behind = [], False, False
        self.ladder = None


class Agent:
    """One run of the agent, from its start to its end."""

    def __init__(self, world):
        self._world, self._cluster = world, world.cluster
        self.machine, self.disk = machine, disk = world.machine, world.disk
        self._reported, self._last_surroundings = Quarantine(), (None, None)
        self._comparer, self._rest_until, self._rested_on = Comparer(), 0, None
        self.sources, self._samples, self._asked = Sources(machine), [], None
        self.cycles, self._uuids, self.policy = 0, [], self._policy_in_force()
        # As in the daemon, the lines that a first run found stay old if it ends before their end.
        memory, record, self._read, self._backlog = disk.saved or (None, None, 0, len(machine.log))
        if memory:
            if memory.boot_id != machine.boot_id:
                self._read = self._backlog = 0
            memory = msgspec.json.decode(msgspec.json.encode(memory), type=Memory)
        self.progress = validation.start(record, machine.boot_id, machine.uptime)
        self.has_recalled, self._may_be_behind = False, disk.is_behind
        start = memory, machine.boot_id, self.policy, self.now, disk.reserve
        self.validation_policy = VALIDATION_POLICY
        if world.site:
            self.executor, self.load_tester = Executor(world, self), LoadTester(world, self)
            load_test = world.site.repairs.load_test
            self.validation_policy = msgspec.structs.replace(VALIDATION_POLICY, load_test=load_test)
        self.adopt(health.start(*start, has_a_node=True))

    def _policy_in_force(self):
        world = self._world
        catalogue = _catalogue(is_for_training=world.is_in_training_pool, has_rules=world.has_rules)
        return Policy(catalogue, GRACE, HANG_TIMEOUT, node=self.machine.node_name)

    @property
    def now(self):
        return Moment(self.machine.uptime, self.machine.wall)

    @property
    def verdict(self):
        return self.state.verdict

    @property
    def decisions(self):
        return self.verdict, self.progress.record, self.state.memory

    @property
    def node_state(self):
        devices = tuple(sample.device for sample in self._samples)
        return NodeState(
            self.state,
            self.progress.record,
            devices,
            quarantine=self._reported,
            is_ready=self.has_recalled and not self.state.is_opening,
            is_saved=not self.disk.is_full,
        )

    @property
    def load_scene(self):
        return access.LoadScene(self.state, self._samples, self._surroundings())

    @property
    def _hold(self):
        return self._world.site.hold if self._world.site else "none"

    def cycle(self):
        self.cycles += 1
        samples, bus, drivers = self.sources.look()
        scene = health.scene_of(samples, bus, drivers, self.now)
        if located := identity.locate_silent(self.state.memory, scene):
            for sample, address in located:
                self.sources.place(sample, address)
            placed = {(address, SampleStatus.UNWATCHED) for _, address in located}
            samples = [
                sample for sample in samples if (sample.device.pci, sample.status) not in placed
            ]
            scene = health.scene_of(samples, bus, drivers, self.now)
        self._samples, self._uuids = samples, [sample.device.uuid for sample in samples]
        if self._world.site:
            self.see_the_work()
        self._judge(scene)
        self.sources.forget_missing(samples, self.state.memory.inventory)
        self._read_log()
        if self.machine.design.rails:
            self.take(health.on_rdma, self.machine.host.rdma_scan())
            self.take(health.on_host, self.machine.host.host_scan())
        if self._world.has_rules:
            self.take(health.on_findings, self.machine.host.scratch_check())
        self.reconcile()

    def _judge(self, scene):
        if self._world.judges_every_cycle:
            self.adopt(health.on_samples(self.state, scene, self.policy, self.now))
            return
        scene = self._comparer.compare(scene)
        if self._sleeps_through(scene):
            self._world.cycles_slept += 1
            return
        self.adopt(health.on_samples(self.state, scene, self.policy, self.now))
        self._comparer.arm(self.state.calm, scene)

    def _sleeps_through(self, scene):
        """As the daemon does, where no timer, tripwire, sampler, bus scan or watch wakes it."""
        return (
            self.now.uptime < self._rest_until
            and scene.is_steady
            and self.state.calm.outline == calm.outline_of(scene)
            and self._rested_on == self._other_news()
        )

    def _other_news(self):
        processes = [sample.processes for sample in self._samples]
        booted = self.machine.wall - self.machine.uptime
        return self._surroundings(), processes, booted, self.progress, self.disk.is_full

    def see_the_work(self):
        """The kubelet knows of the pods, and the driver of the processes that compute."""
        site, holders = self._world.site, {}
        for pod in site.pods:
            if pod.card:
                holders[pod.card.slot] = (Workload("a", pod.name, "main"),)
        self.state = msgspec.structs.replace(self.state, tenancy=Tenancy(holders))
        busy = {card.slot for name, card in site.processes if name != SERVICE}
        for sample in self._samples:
            if sample.up and sample.device.key in busy:
                sample.processes = (Process(7, -1, 1, 1, 1),)

    def validate(self):
        self.progress = validation.retry_load_tests(self.progress, *Result)

    def take(self, step, *given):
        self.adopt(step(self.state, *given, self.policy, self.now))

    def reconfigure(self):
        self.policy = self._policy_in_force()
        self.take(health.on_policy)
        self.reconcile()

    def silence(self, subject, seconds):
        now, card = self.machine.wall, self.state.memory.inventory.get(subject)
        uuid = card.uuid if card else ""
        self.take(
            health.silence, Silence(since=now, until=now + seconds, subject=subject, uuid=uuid)
        )
        self.reconcile()

    def set_maintenance(self, is_on):
        self.take(health.set_maintenance, Intervention(since=self.machine.wall) if is_on else None)
        self.reconcile()

    def _read_log(self):
        log, signals = self.machine.log, []
        for number in range(self._read, len(log)):
            if signal := Parser().parse_message(log[number], historic=number < self._backlog):
                signals.append(msgspec.structs.replace(signal, place=(0, number)))
        self._read = len(log)
        if signals:
            self.adopt(health.on_signals(self.state, signals, self.policy, self.now))

    def clear(self, subject=None):
        step = health.clear(self.state, None, subject, self.policy, self.now)
        self.progress = validation.note_clear(self.progress, self.state, step.state)
        if subject is None:
            self._world.host_oracle.lose_evidence()
        self._world.load_oracle.excuse()
        self._world.taint_oracle.note_clear(had_no_fault=not self.verdict.failed)
        self.adopt(step)
        self.reconcile()

    def inject(self, reason, subject, seconds):
        if subject in self.verdict.devices:
            self.adopt(health.inject(self.state, reason, subject, seconds, self.policy, self.now))
            self.reconcile()

    def _surroundings(self):
        cluster = self._cluster
        if (inputs := (cluster.outline, self._uuids)) != self._last_surroundings[0]:
            self._last_surroundings = (
                inputs,
                cluster.surroundings([sample.device for sample in self._samples]),
            )
        return self._last_surroundings[1]

    def adopt(self, step):
        self.state, self.progress, events = node_step.complete(
            step,
            self.progress,
            self._samples,
            self._surroundings(),
            self.policy,
            self.validation_policy,
            self.now,
        )
        self._rest_until = node_step.rest_until(self.state, self.progress, self.now, LONGEST_REST)
        self._rested_on = self._other_news()
        self._world.trace += [(event.type, event.fault.key) for event in events]
        is_without_the_node = not (self.has_recalled or self.state.awaits_node)
        self._world.count_oracle.look(self.state, is_without_the_node, self._may_be_behind)
        self.disk.is_behind = self.disk.is_full
        if not self.disk.is_full:
            self.disk.saved = self.state.memory, self.progress.record, self._read, self._backlog
        if self.machine.design.has_reserve:
            clearings = list(self.state.memory.clearings.values())
            self.disk.reserve = clearings if self.disk.is_full else []
        # Lines that were read again are evaluated again, until the Node says what has been cleared.
        if events and (self.has_recalled or not self._may_be_behind):
            self._world.oracle.check_events(events)

    def reconcile(self):
        cluster, is_full = self._cluster, self.disk.is_full
        node = cluster.node
        if not self.has_recalled:
            self.has_recalled = True
            left = node_view.recorded_faults(node), node_view.record_on(node)
            self.adopt(health.recall(self.state, *left, self.policy, self.now, again=is_full))
        while result := self._world.records.run(self.state.errands, self.policy.node):
            self.take(health.on_card_records, result)
        checked = self.progress.record
        record = handover.record_for_node(self.state.memory, checked, unsaved=is_full)
        asked = self.verdict, checked, record, cluster.outline, cluster.fleet, self._hold
        if asked == self._asked:
            return
        self._asked = asked
        desired = node_view.Desired(*asked[:2], node_view.inventory_of(self._samples), True, record)
        desired = node_view.for_this_node(node, desired)
        found = desired.verdict, desired.validation
        at_once = Fleet(switch=Answer.YES, slot=Answer.YES)
        self._world.ideal = quarantine.decide(
            self._world.ideal, *found, TaintOptions(), at_once, Quarantine()
        ).taints
        decision = self._decide(*found)
        self._reported, cluster.rules = decision.report, taints.rules_for(node, decision.taints)
        changes = taints.for_node(node, cluster.keys, decision.taints)
        _apply(node, node_view.node_patch(node, desired, *changes))
        if (record := node_view.record_for(node, desired)) is not None:
            _apply(node, node_view.record_patch(node, record))
        cluster.slots &= {decision.slot}
        self._world.taint_oracle.check_change()

    def _decide(self, verdict, checked):
        cluster = self._cluster
        options = TaintOptions(
            keys=cluster.keys,
            dra_devices=tuple(
                DraDevice(offer.gpu, offer.driver, offer.name) for offer in cluster.offers
            ),
            has_device_plugin=bool(capacity.accelerators_of(cluster.node)),
            is_held=self._hold != "none",
            whole_node=self._hold == "whole-node",
        )
        mode, switch, slot = cluster.watched_switch, Answer.UNASKED, Answer.UNASKED
        while True:
            known = Fleet(mode, switch, slot, frozenset(cluster.slots))
            outcome = quarantine.decide(
                cluster.taints, verdict, checked, options, known, self._reported
            )
            if not isinstance(outcome, Question):
                return outcome
            if outcome is Question.SWITCH and cluster.answers:
                mode, switch = cluster.switch, Answer.YES
            elif outcome is Question.SWITCH:
                switch = Answer.FAILED
            else:
                slot = Answer.YES if mode in cluster.slots or cluster.has_room else Answer.NO
                if slot is Answer.YES:
                    cluster.slots.add(mode)

    @property
    def is_tainted(self):
        """As it would be if neither the switch nor the budget ever held a taint back."""
        return self._world.ideal.quarantines


def _apply(target, patch):
    for name, value in (patch or {}).items():
        if isinstance(value, dict):
            _apply(target.setdefault(name, {}), value)
        elif value is None:
            target.pop(name, None)
        else:
            target[name] = value
