"""A node for the pure health machine: made-up samples, and a clock that the test turns."""

from array import array
from functools import cache
from math import nan

import msgspec
from msgspec.structs import replace

from gpuward.health import machine, node_step, validation
from gpuward.health.catalogue import Catalogue
from gpuward.health.observations import Findings
from gpuward.health.provisions import Surroundings
from gpuward.health.state import BusScan, Memory, Policy
from gpuward.health.validation.progress import with_record
from gpuward.model.devices import Device, PciFunction, pci_address
from gpuward.model.drivers import DriverReport, DriverState
from gpuward.model.events import EventType
from gpuward.model.faults import NODE
from gpuward.model.interventions import Intervention, Silence
from gpuward.model.metrics import SLOTS, slot
from gpuward.model.moments import Moment
from gpuward.model.readings import Sample, SampleStatus
from gpuward.model.signals import Kind, Signal
from gpuward.model.vendors import Vendor
from gpuward.sim.node import KERNEL_DRIVERS
from gpuward.sources.comparer import Comparer
from gpuward.sources.kernel_log.parser import Parser

LINKS = 4
COMMON = {
    "utilization_ratio": 0.9,
    "temperature_celsius gpu": 60,
    "clock_hertz sm": 1.9e9,
    "ecc_errors_total uncorrected": 0,
}
HEALTHY = {
    Vendor.HYGON: {**COMMON, "bad_pages pending": 0, "bad_pages unreservable": 0},
    Vendor.NVIDIA: {
        **COMMON,
        **dict.fromkeys(("row_remap_pending", "row_remap_failed", "recovery_action"), 0),
        "reset_required": 0,
        **dict.fromkeys(("ecc_sram_threshold_exceeded", "page_retirement_pending"), 0),
        **dict.fromkeys(("retired_pages corrected", "retired_pages uncorrected"), 0),
        **dict.fromkeys(("throttle_active hw_thermal", "throttle_active hw_power_brake"), 0),
        **dict.fromkeys(("pcie_replays_total", "mig_enabled", "fabric_status"), 0),
        **dict.fromkeys(("memory_unrepairable", "inforom_corrupt", "repair_pending tpc"), 0),
        **dict.fromkeys(("remapped_rows uncorrected", "throttle_active hw_slowdown"), 0),
        "pcie_link_width": 16,
        "pcie_link_max_width": 16,
        "pcie_link_max_generation": 4,
        "fabric_state": 3,
        "fabric_health": 1,
        **{f"nvlink_up {link}": 1 for link in range(LINKS)},
    },
}


@cache
def _slot_named(name):
    return slot(*name.split())


class Card:
    """One made-up accelerator. Set a reading with `card["name label"] = value`."""

    def __init__(self, vendor, index, model, serial):
        address = pci_address(0, (0x10 if vendor is Vendor.NVIDIA else 0x80) + index, 0)
        links = LINKS if vendor is Vendor.NVIDIA else 0
        self.device = Device(vendor, index, f"U-{serial}", model, address, serial, links=links)
        self.values = array("d", [nan]) * len(SLOTS)
        self.status, self.listed, self.bound_to = (
            SampleStatus.ANSWERING,
            True,
            KERNEL_DRIVERS[vendor],
        )
        self.on_bus = True
        self.sample = Sample(self.device, self.values)
        self.heal()

    @property
    def key(self):
        return self.device.key

    def heal(self):
        self.status = SampleStatus.ANSWERING
        for name, value in HEALTHY[self.device.vendor].items():
            self[name] = value

    def __setitem__(self, name, value):
        self.values[_slot_named(name)] = value

    def refuse(self, code):
        self.status, self.sample.code = SampleStatus.ERRORING, code

    def become(self, **changes):
        self.device = msgspec.structs.replace(self.device, **changes)

    def take_sample(self, now):
        sample = self.sample
        sample.streak = sample.streak + 1 if sample.status is self.status else 1
        sample.device, sample.status = self.device, self.status
        if sample.up:
            sample.read_at = now
        return sample


class Bench:
    """A node with made-up cards, under the real health machine and validation."""

    has_a_node = False

    def __init__(self, gpus=3, dcus=0, model="H100", overrides=None, **policy):
        self.policy = Policy(Catalogue(overrides), **policy)
        self.cards = [Card(Vendor.NVIDIA, n, model, f"G{n}") for n in range(gpus)]
        self.cards += [Card(Vendor.HYGON, n, "K100", f"D{n}") for n in range(dcus)]
        self.now, self.boots, self.events = Moment(100, 1.7e9), 0, []
        self.drivers = dict.fromkeys(Vendor, DriverReport(DriverState.OPEN))
        self.bus_is_readable, self.progress = True, None
        self.validation_policy = validation.ValidationPolicy(settle=0, timeout=600)
        self.surroundings = Surroundings()
        self._start(None)

    def _start(self, memory):
        record, self._comparer = self.progress and self.progress.record, Comparer()
        self.progress = validation.start(record, f"boot-{self.boots}", self.now.uptime)
        start = memory, f"boot-{self.boots}", self.policy, self.now
        self._adopt(machine.start(*start, has_a_node=self.has_a_node))

    def _adopt(self, step):
        samples = [card.sample for card in self.cards if card.listed]
        self.state, self.progress, events = node_step.complete(
            step,
            self.progress,
            samples,
            self.surroundings,
            self.policy,
            self.validation_policy,
            self.now,
        )
        self.events += events

    def change(self, step, *given):
        """Take one of `machine`'s steps."""
        self._adopt(step(self.state, *given, self.policy, self.now))

    def reconfigure(self, overrides=None, rules=None, **changes):
        catalogue = Catalogue(overrides, rules)
        self.policy = msgspec.structs.replace(self.policy, catalogue=catalogue, **changes)
        self.change(machine.on_policy)

    def silence(self, reason="", index=None, seconds=3600, subject=""):
        about = self.state.memory.part_at(subject if index is None else self.cards[index].key)
        now = self.now.wall
        new = Silence(why="known", since=now, until=now + seconds, reason=reason, **about._asdict())
        self.change(machine.silence, new)
        return new

    def start_maintenance(self):
        self.change(machine.set_maintenance, Intervention(why="new fans", since=self.now.wall))

    def end_maintenance(self):
        self.change(machine.set_maintenance, None)

    def pass_with_a_command(self):
        """As if `validation.commands` had held one already when the node passed."""
        commands = frozenset({"burn"})
        self.validation_policy = replace(self.validation_policy, commands=commands)
        self.progress = with_record(self.progress, commands=commands)

    def end_commands(self, run, error=None):
        is_current = run == self.progress.runs.current
        self.progress = validation.commands_ended(self.progress, run, error, self.now.uptime)
        if error and is_current:
            self._adopt(machine.on_command_result(self.state, error, self.policy, self.now))
        self.tick()

    def restart(self):
        """Only what survives encoding survives."""
        self._start(msgspec.json.decode(msgspec.json.encode(self.state.memory), type=Memory))

    def report(self, state=DriverState.OPEN, vendor=Vendor.NVIDIA, **more):
        self.drivers = {**self.drivers, vendor: DriverReport(state, **more)}

    def reboot(self):
        self.boots += 1
        self.now = Moment(100, self.now.wall + 300)
        self.restart()

    def tick(self, seconds=1):
        self.now = Moment(self.now.uptime + seconds, self.now.wall + seconds)
        samples = [card.take_sample(self.now.uptime) for card in self.cards if card.listed]
        functions = tuple(
            PciFunction(card.device.vendor, card.device.pci, card.bound_to)
            for card in self.cards
            if card.on_bus
        )
        bus = BusScan(functions, self.now.uptime) if self.bus_is_readable else None
        self.scene = machine.scene_of(samples, bus, self.drivers, self.now)
        self.scene = self._comparer.compare(self.scene)
        self._adopt(machine.on_samples(self.state, self.scene, self.policy, self.now))
        self._comparer.arm(self.state.calm, self.scene)

    def run(self, seconds, step=1):
        for _ in range(round(seconds / step)):
            self.tick(step)
        return self

    def signal(self, *signals):
        self._adopt(machine.on_signals(self.state, signals, self.policy, self.now))

    def find(self, components, source="ports"):
        findings = Findings(source, components)
        self._adopt(machine.on_findings(self.state, findings, self.policy, self.now))

    def line(self, text, historic=False):
        self.signal(Parser().parse_line(text, historic=historic))

    def xid(self, index, code, text="text", historic=False):
        self.line(f"NVRM: Xid (PCI:{self.cards[index].key}): {code}, {text}", historic)

    def nvml_event(self, index, code):
        self.signal(Signal(Kind.XID, code, self.cards[index].key))

    def clear(self, reason=None, subject=None):
        step = machine.clear(self.state, reason, subject, self.policy, self.now)
        self.progress = validation.note_clear(self.progress, self.state, step.state)
        self._adopt(step)

    def inject(self, reason, index, seconds):
        key = NODE if index is None else self.cards[index].key
        self._adopt(machine.inject(self.state, reason, key, seconds, self.policy, self.now))

    def replace_card(self, index):
        old = self.cards[index].device
        self.cards[index] = Card(old.vendor, old.index, old.model, f"{old.serial}+")

    @property
    def verdict(self):
        return self.state.verdict

    @property
    def stage(self):
        return self.progress.record.stage

    @property
    def health(self):
        return [self.verdict.devices.get(card.key) for card in self.cards]

    @property
    def faults(self):
        return [fault.reason for fault in self.verdict.faults]

    @property
    def incidents(self):
        return [(incident.reason, incident.action) for incident in self.verdict.incidents]

    @property
    def failures(self):
        return [self.state.memory.cards[card.device.uuid].failures for card in self.cards]

    @property
    def raised(self):
        return [event.fault.reason for event in self.events if event.type is EventType.RAISED]

    @property
    def notices(self):
        return [event.fault.reason for event in self.events if event.type is EventType.NOTICE]

    def count(self, index, code):
        return self.state.memory.counts.get(f"{self.cards[index].key}/xid/{code}", 0)
