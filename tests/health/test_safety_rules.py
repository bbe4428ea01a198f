"""The rules that make auto-taint safe, over seeded random histories."""

import copy
import random
from collections import Counter

import pytest

from gpuward.health import machine
from gpuward.health.quarantine import Answer, Fleet, Taint, TaintOptions, Taints, decide
from gpuward.model.events import EventType
from gpuward.model.faults import Clears, Verdict
from gpuward.model.quarantine import Quarantine, describe_change
from gpuward.model.readings import SampleStatus
from tests.support.bench import LINKS, Bench

SEEDS = range(60)
PAST_EVERY_TIMEOUT = 800  # Longer than the start-up grace and the hang timeout together.
APPLICATION_XIDS = (8, 13, 31, 32, 43, 45, 68, 69, 94)
HOSTILE_NAMES = ("Xid 79, x", "a): 48, b", "X Fatal XC0 i0 ", "to 0x0 (None)")
BLIND = (SampleStatus.STALLED, SampleStatus.ERRORING, SampleStatus.UNWATCHED, SampleStatus.CRASHED)
ODD = {"row_remap_failed": 1, "recovery_action": 1, "ecc_errors_total uncorrected": 9}
ODD |= {"nvlink_up 1": 0, "fabric_health": 2, "pcie_replays_total": 1e6, "pcie_link_width": 1}
RULE_OF = {
    "the node rebooted": Clears.REBOOT,
    "the reading recovered": Clears.RECOVERY,
    "the driver shows a reset": Clears.RESET,
}


class Node:
    """The taint that the reconciler would keep."""

    def __init__(self):
        self._present = Taints()

    def is_tainted_by(self, bench):
        found = bench.verdict, bench.progress.record
        fleet = Fleet(switch=Answer.YES, slot=Answer.YES)
        self._present = decide(self._present, *found, TaintOptions(), fleet, Quarantine()).taints
        return self._present.quarantines


def harmless_step(bench, chance):
    """Something that happens to healthy nodes."""
    gpu = chance.randrange(3)
    card, kind = bench.cards[gpu], chance.random()
    if kind < 0.3:
        text = f"pid=1, name={chance.choice(HOSTILE_NAMES)}, Ch 8"
        bench.xid(gpu, chance.choice(APPLICATION_XIDS), text)
    elif kind < 0.5:
        bench.run(2)
        kept, kept_status = card.values[:], card.status
        name = chance.choice([*ODD, "lost"])
        if name == "lost":
            card.status = SampleStatus.LOST
        else:
            card[name] = ODD[name]
        bench.tick()
        card.values[:], card.status = kept, kept_status
        bench.run(2)
    elif kind < 0.6:
        statuses, blind = [card.status for card in bench.cards], chance.choice(BLIND)
        for card in bench.cards:
            card.status = blind
        seconds, step = chance.choice([2, 3000]), chance.choice([1, 2, 100])
        bench.run(min(seconds, PAST_EVERY_TIMEOUT), step)
        bench.run(max(seconds - PAST_EVERY_TIMEOUT, 0), step=100)
        yield "blind"
        for card, status in zip(bench.cards, statuses, strict=True):
            card.status = status
    elif kind < 0.7:
        bench.restart()
    else:
        bench.run(chance.choice([1, 3, 20]), step=1)
    yield "step"


@pytest.mark.parametrize("seed", SEEDS)
def test_nothing_that_happens_to_a_healthy_node_raises_a_fault(seed):
    chance, bench, node = random.Random(seed), Bench(3, 2), Node()
    for _ in range(120):
        if chance.random() < 0.05:
            bench.reboot()
        for _moment in harmless_step(bench, chance):
            assert not bench.faults
            assert not node.is_tainted_by(bench)
    assert bench.run(3).verdict.node == "healthy"


@pytest.mark.parametrize("seed", SEEDS)
def test_a_taint_holds_without_a_break_until_its_stated_way_out(seed):
    chance, bench, node = random.Random(seed), Bench(3, 2).run(3), Node()
    for _ in range(4):
        gpu = chance.randrange(3)
        bench.xid(gpu, chance.choice([48, 62, 79, 119]))
        (fault,) = bench.verdict.faults
        for _ in range(25):
            for _moment in harmless_step(bench, chance):
                assert bench.faults == [fault.reason]
                assert node.is_tainted_by(bench)
        for card in bench.cards:
            card.status = SampleStatus.UNWATCHED
        if fault.clears:
            bench.reboot()
        else:
            bench.replace_card(gpu)
        assert not fault.clears or node.is_tainted_by(bench.run(50))
        for card in bench.cards:
            card.heal()
        assert not node.is_tainted_by(bench.run(3))
        for _ in range(25):
            for _moment in harmless_step(bench, chance):
                assert not node.is_tainted_by(bench)


def harmful_step(bench, chance):
    gpu = chance.randrange(3)
    card, name = bench.cards[gpu], chance.choice(list(ODD))
    chance.choice(
        [
            lambda: bench.xid(
                gpu, chance.choice([48, 63, 79, 109]), historic=chance.random() < 0.3
            ),
            lambda: bench.nvml_event(gpu, chance.choice([74, 95, 145])),
            lambda: card.__setitem__(name, ODD[name]),
            lambda: setattr(
                card, "status", chance.choice([SampleStatus.LOST, SampleStatus.MISSING, *BLIND])
            ),
            lambda: bench.inject("xid-79", gpu, 30),
            lambda: bench.replace_card(gpu),
            lambda: bench.run(300, step=10),
            lambda: bench.run(3),
            card.heal,
            card.heal,
            bench.restart,
            bench.reboot,
            bench.clear,
        ]
    )()


@pytest.mark.parametrize("seed", SEEDS)
def test_any_history_is_accounted_for(seed):
    chance, bench, node = random.Random(seed), Bench(3), Node()
    tainted = False
    for _ in range(200):
        told = len(bench.events)
        harmful_step(bench, chance)
        for event in bench.events[told:]:
            fault = event.fault
            assert all((fault.summary, fault.evidence, fault.way_out))
            if event.type is EventType.CLEARED and event.note in RULE_OF:
                assert RULE_OF[event.note] in fault.clears
        verdict, was_tainted = bench.verdict, tainted
        tainted = node.is_tainted_by(bench)
        if any(fault.severity == "failed" for fault in verdict.faults):
            assert tainted
        elif not verdict.sees_everything:
            assert tainted == was_tainted
        for card in bench.cards:
            assert verdict.devices.get(card.key) != "healthy" or card.sample.status in (
                SampleStatus.ANSWERING,
                SampleStatus.STARTING,
            )

        restarted = copy.copy(bench)
        restarted.events = []
        restarted.restart()
        lasting = [fault for fault in verdict.faults if not fault.drill]
        assert [fault for fault in restarted.verdict.faults if not fault.drill] == lasting
    for index in range(3):
        bench.replace_card(index)
    bench.reboot()
    bench.run(5).clear()
    assert not node.is_tainted_by(bench.run(60))


@pytest.mark.parametrize(("value", "is_drill"), [("drill-xid-79", True), ("xid-79", False)])
def test_the_lifting_of_a_drills_taint_is_reported_as_a_drill(value, is_drill):
    applied = Taints(Taint("example.com/key", value, "NoSchedule")).report()
    kind, data = describe_change(applied, Quarantine(), Verdict())
    assert (kind, data["drill"]) == (EventType.LIFTED, is_drill)


def test_the_machine_changes_none_of_its_inputs():
    chance, bench = random.Random(1), Bench()
    for _ in range(300):
        before, kept = bench.state, repr(bench.state)
        harmful_step(bench, chance)
        assert repr(before) == kept
    twice = (machine.on_samples(bench.state, bench.scene, bench.policy, bench.now) for _ in "ab")
    assert len({repr(step) for step in twice}) == 1


def add_noise(card, chance, *, is_busy, is_hot, replays):
    load = chance.uniform(0.3, 1) if is_busy else 0
    card["utilization_ratio"] = load
    card["temperature_celsius gpu"] = 35 + 45 * load + chance.gauss(0, 3)
    card["clock_hertz sm"] = chance.uniform(1.6e9, 2e9) if load else 3e8
    if card.device.links:
        card["pcie_link_width"] = 16 if load else 1
        card["pcie_replays_total"] = replays
        card["throttle_active sw_power_cap"] = load > 0.9
        card["throttle_active hw_thermal"] = is_hot
        for link in range(LINKS):
            card[f"nvlink_up {link}"], card[f"nvlink_asleep {link}"] = is_busy, not load


def test_a_noisy_healthy_month_raises_no_fault():
    """Each day's events are packed into a tenth of it, and the rest is one long quiet step."""
    chance, bench = random.Random(7), Bench(4, 2)
    step, steps_a_day, replays = 30, 288, 0
    busy = [False] * len(bench.cards)
    seen = Counter()
    for day in range(30):
        turnover = 0.01 if day % 3 == 0 else 0.15  # Long jobs, or many short ones.
        for number in range(steps_a_day):
            replays += chance.random() < 0.2
            # A thermal slowdown lasts two steps at most, which is just too short to count.
            may_be_hot = number % 3 > 0
            for index, card in enumerate(bench.cards):
                if chance.random() < turnover:
                    busy[index] = not busy[index]
                    seen["job starts and ends"] += 1
                is_hot = may_be_hot and chance.random() < 0.035
                seen["slowdowns"] += is_hot and bool(card.device.links)
                add_noise(card, chance, is_busy=busy[index], is_hot=is_hot, replays=replays)
            if chance.random() < 0.2:
                bench.xid(chance.randrange(4), chance.choice(APPLICATION_XIDS))
            if chance.random() < 0.003:
                chance.choice([bench.restart, bench.reboot])()
                seen["restarts"] += 1
            bench.tick(86400 - step * (steps_a_day - 1) if number == 0 else step)
    assert {event.type for event in bench.events} == {EventType.NOTICE}
    assert len(bench.events) > 1000
    assert seen >= Counter({"job starts and ends": 5200, "slowdowns": 700, "restarts": 18})
