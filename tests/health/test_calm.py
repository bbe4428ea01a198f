"""Skipping the cycles that trip no wire changes nothing, however the readings move."""

import random
from array import array
from math import nan

import pytest
from msgspec.structs import replace

from gpuward._fast.lookout import Tripwires
from gpuward.health import baselines, machine, node_step, stragglers
from gpuward.health.catalogue import Catalogue
from gpuward.health.state import Baseline
from gpuward.model.readings import SampleStatus
from gpuward.model.rules import Rule
from gpuward.model.tripwires import DeviceWires, Wires
from gpuward.model.vendors import Vendor
from tests.support.bench import Bench, Card

HOT = Rule("hbm-hot", reading="temperature_celsius{sensor=memory}", above=90)
# The values that each reading jumps between. They lie on both sides of every limit, and on it.
MOVES = {
    "utilization_ratio": (0, 0.49, 0.5, 0.69, 0.7, 0.85, 0.9, 1, nan),
    "activity_ratio graphics": (0, 0.5, 0.9, nan),
    "clock_hertz sm": (0, 1.2e9, 1.6e9, 1.7e9, 1.9e9, 2.1e9, nan),
    "temperature_celsius gpu": (40, 60, 75, 76, 85, 86, 90, nan),
    "temperature_celsius memory": (60, 90, 91, nan),
    "throttle_active sw_power_cap": (0, 1),
    "pcie_link_width": (8, 16, nan),
    "row_remap_pending": (0, 1),
    "nvlink_up 1": (0, 1),
    "confidential_compute_ready": (0, 1, nan),
}
ONLY_NVIDIA = ("row_remap_pending", "nvlink_up 1", "confidential_compute_ready")


class InFull(Bench):
    def tick(self, seconds=1):
        self.state = replace(self.state, calm=None)
        super().tick(seconds)


def may_rest(bench):
    return node_step.rest_until(bench.state, bench.progress, bench.now) > bench.now.uptime


@pytest.mark.parametrize("seed", range(24))
def test_moving_readings_give_the_verdicts_of_judging_every_cycle(seed):
    chance = random.Random(seed)
    cards = chance.choice([(1, 0), (2, 0), (4, 0), (0, 2), (3, 1)])
    benches = Bench(*cards), InFull(*cards)
    for bench in benches:
        bench.policy = replace(bench.policy, catalogue=Catalogue(None, [HOT]))
    energy, skipped = 0, 0
    for _ in range(25):
        index = chance.randrange(sum(cards))
        name = chance.choice([one for one in MOVES if index < cards[0] or one not in ONLY_NVIDIA])
        value, is_mended = chance.choice(MOVES[name]), chance.random() < 0.4
        energy = 0 if chance.random() < 0.1 else energy  # The driver has been loaded again.
        for bench in benches:
            for card in bench.cards if is_mended else ():
                card.heal()
            bench.cards[index][name] = value
        for _ in range(chance.choice([1, 2, 5, 40])):
            energy, before = energy + 1, benches[0].state
            for bench in benches:
                for card in bench.cards:
                    card["energy_joules_total"] = energy
                bench.tick(2)
            skipped += benches[0].state is before
            rested, judged = (
                (one.verdict, one.state.memory, one.progress.record, len(one.events))
                for one in benches
            )
            assert rested == judged
    assert skipped


def test_a_reload_is_seen_though_the_energy_is_above_what_health_last_saw():
    bench = Bench(1)
    for energy in (1, 2, 3, 4, 500, 1000, 100):
        bench.cards[0]["energy_joules_total"] = energy
        bench.tick()
    assert bench.state.watches[bench.cards[0].key].since == bench.now.uptime


@pytest.mark.parametrize("kind", [Bench, InFull])
def test_link_errors_from_a_peers_going_are_forgotten_while_it_is_away(kind):
    bench = kind()
    for card in bench.cards:  # They are linked to each other, with no switch.
        card["nvlink_errors_total 0 replay"], card["fabric_state"] = 0, nan
    bench.run(400).cards[1].status = SampleStatus.CRASHED
    bench.run(3).cards[0]["nvlink_errors_total 0 replay"] = 50
    bench.run(300).cards[1].status = SampleStatus.ANSWERING
    assert bench.run(100).raised == []
    assert may_rest(bench) or kind is InFull


def test_the_fast_path_finds_just_the_stragglers_that_health_does():
    chance, found = random.Random(0), 0
    for _ in range(3000):
        models = chance.choices(["H100", "H100", "H100", "A100"], k=chance.randint(1, 8))
        cards = [Card(Vendor.NVIDIA, n, model, f"G{n}") for n, model in enumerate(models)]
        for _ in range(chance.randint(0, 6)):
            name = chance.choice(list(MOVES)[:6])
            chance.choice(cards)[name] = chance.choice(MOVES[name])
        best = 2.1e9
        wires = tuple(DeviceWires(one.key, one.device.model, array("H"), (), best) for one in cards)
        values = [card.values for card in cards]
        tripwires = Tripwires(Wires(wires, stragglers.LIMITS, baselines.ENERGY), values)
        pasts = {card.key: Baseline(busy_clock=best) for card in cards}
        expected = bool(stragglers.find([card.sample for card in cards], pasts))
        assert tripwires.are_tripped(values) == expected
        found += expected
    assert 300 < found < 2700


@pytest.mark.parametrize("dcus", [0, 4])
def test_a_jobs_ups_and_downs_wake_nobody(dcus):
    bench, chance = Bench(4 - dcus, dcus).run(5), random.Random(0)
    before = bench.state
    for _ in range(200):
        for card in bench.cards:
            card["utilization_ratio"], card["power_watts"] = chance.random(), chance.random() * 700
            card["temperature_celsius gpu"] = chance.uniform(55, 69)
            card["clock_hertz sm"] = chance.uniform(1.7e9, 1.9e9)
        bench.tick()
    assert bench.state is before
    assert may_rest(bench)


def test_a_device_under_our_own_load_hides_no_straggler():
    bench = Bench(3)
    for card in bench.cards:
        card["utilization_ratio"], card["clock_hertz sm"] = 1, 1.9e9
    bench.run(70)
    bench.state = machine.set_load(bench.state, frozenset({bench.cards[2].device.key})).state
    bench.run(5)
    for card in bench.cards:
        card["clock_hertz sm"] = 1.2e9
    assert ["straggler-clock" in key for key in bench.run(1).state.tracks] == [True] * 2


def test_health_does_not_rest_while_a_timer_runs():
    bench = Bench().run(5)
    bench.silence("xid-79", seconds=55)
    assert may_rest(bench.run(5))
    assert not may_rest(bench.run(25))
    assert bench.run(26).verdict.silences == ()
    bench.validation_policy = replace(bench.validation_policy, settle=30)
    bench.reboot()
    assert not may_rest(bench.run(20))
    assert may_rest(bench.run(20))
