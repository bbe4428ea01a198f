"""The real health core and taint plan, with a disk and a Node that are only variables."""

import msgspec

from gpuward.cluster import containment, names, node_view
from gpuward.health import handover, identity, validation
from gpuward.health import machine as health
from gpuward.health.catalogue import Catalogue
from gpuward.health.state import Memory, Moment, Policy
from gpuward.model.readings import Status
from gpuward.sources.kernel_log.parser import Parser
from tests.histories.sources import HANG_TIMEOUT, Sources

GRACE = 600
CATALOGUE = Catalogue()
TERMS = validation.Terms(settle=30, patience=GRACE, blind_patience=HANG_TIMEOUT)


def new_node():
    return {"metadata": {"resourceVersion": "1", "labels": {}, "annotations": {}}, "spec": {}}


class Disk:
    def __init__(self):
        self.saved = None  # Memory, validation, and how many of that boot's lines have been read.
        self.reserve, self.is_full, self.is_behind = [], False, False


class Agent:
    """One run of it."""

    def __init__(self, machine, disk, node, on_events, *, takes_shortcuts=True):
        self.machine, self.disk, self.node, self._on_events = machine, disk, node, on_events
        self._takes_shortcuts = takes_shortcuts
        self.sources, self._samples, self._asked = Sources(machine), [], None
        self._policy = Policy(CATALOGUE, GRACE, HANG_TIMEOUT, node=machine.node_name)
        memory, record, self._read = disk.saved or (None, None, 0)
        self._backlog = 0 if memory else len(machine.log)
        if memory:
            self._read *= memory.boot_id == machine.boot_id
            memory = msgspec.json.decode(msgspec.json.encode(memory), type=Memory)
        self.progress = validation.start(record, machine.boot_id, machine.uptime)
        self._has_recalled, self._may_be_behind = False, disk.is_behind
        self._adopt(health.start(memory, machine.boot_id, self._policy, self._now, disk.reserve))

    @property
    def _now(self):
        return Moment(self.machine.uptime, self.machine.wall)

    @property
    def verdict(self):
        return self.state.verdict

    def cycle(self):
        samples, bus, drivers = self.sources.look()
        scene = health.scene_of(samples, bus, drivers, self._now)
        if located := identity.locate_silent(self.state.memory, scene):
            for sample, address in located:
                self.sources.place(sample, address)
            placed = {(address, Status.UNWATCHED) for _, address in located}
            samples = [one for one in samples if (one.device.pci, one.status) not in placed]
            scene = health.scene_of(samples, bus, drivers, self._now)
        self._samples = samples
        if not self._takes_shortcuts:
            self.state = msgspec.structs.replace(self.state, calm=None)
        self._adopt(health.on_samples(self.state, scene, self._policy, self._now))
        self.sources.forget_missing(samples, self.state.memory.inventory)
        self._read_log()
        self._reconcile()

    def _read_log(self):
        log, signals = self.machine.log, []
        for number in range(self._read, len(log)):
            if signal := Parser().parse_message(log[number], historic=number < self._backlog):
                signals.append(msgspec.structs.replace(signal, place=(0, number)))
        self._read = len(log)
        if signals:
            self._adopt(health.on_signals(self.state, signals, self._policy, self._now))

    def clear(self, subject=None):
        self._adopt(health.clear(self.state, None, subject, self._policy, self._now))
        self._reconcile()

    def _adopt(self, step):
        self.state, now = step.state, self.machine.uptime
        self.progress = validation.advance(
            self.progress, self.state, step.events, self._samples, list, TERMS, now
        )
        self.disk.is_behind = self.disk.is_full
        if not self.disk.is_full:
            self.disk.saved = self.state.memory, self.progress.record, self._read
        if self.machine.design.has_reserve:
            self.disk.reserve = list(self.state.memory.clearings.values()) * self.disk.is_full
        # Lines that were read again are judged again, until the Node says what has been cleared.
        if step.events and (self._has_recalled or not self._may_be_behind):
            self._on_events(step.events)

    def _reconcile(self):
        node, is_full = self.node, self.disk.is_full
        if not self._has_recalled:
            self._has_recalled = True
            left = node_view.recorded_faults(node), node_view.record_on(node)
            self._adopt(health.recall(self.state, *left, self._policy, self._now, again=is_full))
        record = handover.record_for_node(self.state.memory, unsaved=is_full)
        asked = self.verdict, self.progress.record, record
        if asked == self._asked:
            return
        self._asked = asked
        desired = containment.Desired(*asked[:2], node_view.inventory_of(self._samples))
        desired = node_view.without_strangers(node, desired)
        present = containment.Containment(containment.find_taint(node, names.UNHEALTHY_TAINT))
        wanted = containment.plan(node, present, desired, [], "NoSchedule")
        taints = node_view.wanted_taints(node, desired, wanted.taint, enforce=True)
        _apply(node, node_view.node_patch(node, desired, taints))
        _apply(node, record and node_view.record_patch(node, record))

    @property
    def is_tainted(self):
        return containment.find_taint(self.node, names.UNHEALTHY_TAINT) is not None


def _apply(target, patch):
    for name, value in (patch or {}).items():
        if isinstance(value, dict):
            _apply(target.setdefault(name, {}), value)
        elif value is None:
            target.pop(name, None)
        else:
            target[name] = value
