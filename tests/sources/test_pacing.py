"""Which calls the engine puts off, and that no reading outlives the age that is stated for it."""

import os
import time
from array import array
from math import inf, isnan

import pytest

from gpuward._fast.derived import PythonCall
from gpuward._fast.snapshot import RowCopy, Snapshot, new_memory, oldest_readings
from gpuward.model.demand import FAMILIES, FAMILY_NUMBERS, Demand, Schedule
from gpuward.model.metrics import SLOTS, slot
from gpuward.sources.sampler.device_task import make_sampler

INTERVAL = 0.02
HOUR = 3600
UNCOLLECTED = Demand(longest_gap=HOUR, slack=0, fixed_until=-inf)


class Reading:
    """A step that counts its calls."""

    def __init__(self, name, *labels, cost=0.0, **options):
        self.calls, self.value, self.cost = 0, 1, cost
        self.slot, self.family = slot(name, *labels), FAMILIES[name]
        self.step = PythonCall(self._read, [self.slot], **options)

    def _read(self):
        self.calls += 1
        if self.cost:
            time.sleep(self.cost)
        return [float(self.value)]


class Rig:
    """One device, whose cycles run on the test's own thread."""

    def __init__(self, memory, stop_fd):
        self.snapshot, self.row = Snapshot(memory, 1, len(SLOTS)), RowCopy(len(SLOTS))
        self.sampler = make_sampler(self.snapshot, 0, INTERVAL, stop_fd)
        self.memory = Reading("memory_used_bytes", vital=True)
        self.link = Reading("nvlink_up", 0, vital=True)
        self.energy = Reading("energy_joules_total", cost=0.001)

    def start(self, demand, *more):
        if demand:
            self.snapshot.set_demand(demand)
        self.sampler.set_plan([one.step for one in (self.memory, self.link, self.energy, *more)], 1)
        self.run(4)
        return self

    def run(self, cycles):
        """Returns how often the costly reading was taken."""
        before = self.energy.calls
        for _ in range(cycles):
            assert self.sampler.run(0)
            self.row.pull(self.snapshot, 0, 1)
        return self.energy.calls - before

    def ages(self, reading):
        """Its age at the start of the latest cycle, and its greatest."""
        ages = array("d", [0]) * (2 * FAMILY_NUMBERS)
        oldest_readings([self.row.freshness], self.row.taken_at, ages)
        return ages[2 * reading.family : 2 * reading.family + 2]


@pytest.fixture
def rig():
    descriptors = new_memory(), *os.pipe()
    yield Rig(*descriptors[:2])
    for descriptor in descriptors:
        os.close(descriptor)


def test_a_costly_reading_that_nobody_collects_waits_and_says_how_old_it_is(rig):
    assert rig.start(UNCOLLECTED).run(10) == 0
    assert rig.row.values[rig.energy.slot] == 1
    age, greatest = rig.ages(rig.energy)
    assert 9 * INTERVAL < age < greatest == pytest.approx(HOUR, abs=2)
    assert rig.ages(rig.memory)[0] == 0


@pytest.mark.parametrize(
    "demand",
    [
        None,
        UNCOLLECTED._replace(fixed_until=inf),
        UNCOLLECTED._replace(judged=frozenset([FAMILIES["energy_joules_total"]])),
    ],
    ids=["the fixed pace", "a collector of unknown pace", "health needs it"],
)
def test_what_keeps_a_costly_reading_at_its_period(rig, demand):
    assert rig.start(demand).run(5) == 5


def test_a_reading_that_turns_cheap_is_no_longer_paced(rig):
    rig.start(UNCOLLECTED)
    rig.energy.cost = 0
    rig.snapshot.set_demand(UNCOLLECTED._replace(fixed_until=inf))
    rig.run(1)
    while rig.energy.step.cost > 1e-4:  # On a busy machine, even this call can be preempted.
        rig.run(1)
    rig.snapshot.set_demand(UNCOLLECTED)
    assert rig.run(1) == 1


def test_it_is_taken_once_for_each_collection(rig):
    rig.start(UNCOLLECTED)
    wanted = time.monotonic() + 5 * INTERVAL
    rig.snapshot.set_demand(UNCOLLECTED._replace(schedules=(Schedule(wanted, HOUR, inf),)))
    calls = 0
    while rig.row.taken_at < wanted + 5 * INTERVAL:
        calls += rig.run(1)
    assert calls == 1


def test_no_reading_gets_older_than_is_stated_while_the_demand_changes(rig):
    rig.start(UNCOLLECTED)
    for gap in (HOUR, 3 * INTERVAL, 6 * INTERVAL, 0):
        rig.snapshot.set_demand(UNCOLLECTED._replace(longest_gap=gap))
        for _ in range(10):
            rig.run(1)
            age, greatest = rig.ages(rig.energy)
            assert age < greatest


def test_a_period_halfway_between_two_cycles_keeps_to_its_stated_age(rig):
    fan = Reading("fan_speed_ratio", period=2.5 * INTERVAL - 1e-9)  # As 5 s is at 2 s.
    rig.start(None, fan)
    for _ in range(40):
        rig.run(1)
        age, greatest = rig.ages(fan)
        # It stays until the end of the next cycle, which may also start a little late.
        assert age + 1.25 * INTERVAL < greatest


def test_a_change_that_health_watches_has_it_read_in_the_same_cycle(rig):
    rig.start(UNCOLLECTED)
    rig.link.value = rig.energy.value = 0
    rig.run(1)
    assert rig.row.values[rig.energy.slot] == 0


def test_a_fall_of_the_energy_comes_with_no_reading_from_before_it(rig):
    fabric, limit = Reading("fabric_state", period=HOUR), Reading("clock_max_hertz", "sm")
    limit.step.as_constant()
    rig.start(UNCOLLECTED._replace(fixed_until=inf), fabric, limit)
    fabric.value = limit.value = 2
    rig.run(1)
    assert [rig.row.values[one.slot] for one in (fabric, limit)] == [1, 1]
    rig.energy.value = 0
    rig.run(1)
    assert [rig.row.values[one.slot] for one in (fabric, limit)] == [2, 2]
    calls = fabric.calls
    rig.run(3)
    assert fabric.calls == calls + 1  # Health confirms the change with a second reading.


def test_a_guided_reading_follows_its_guide(rig):
    rig.energy.step.guided_by(rig.memory.slot, 100)
    rig.start(UNCOLLECTED)
    for used, calls in ((50, 0), (150, 1), (2**60, 3)):  # The last is impossible, and so absent.
        rig.memory.value = used
        assert rig.run(3) == calls


@pytest.mark.parametrize("bad", [-1, "an error"])
def test_a_constant_is_read_until_it_is_known(rig, bad):
    limit = Reading("clock_max_hertz", "sm")
    limit.step.as_constant()
    limit.value = bad
    rig.start(UNCOLLECTED, limit)
    assert (limit.calls, isnan(rig.row.values[limit.slot])) == (4, True)
    limit.value = 2e9
    rig.run(4)
    assert (limit.calls, rig.row.values[limit.slot]) == (5, 2e9)
    assert all(map(isnan, rig.ages(limit)))


def test_the_fixed_pace_reads_a_constant_again(rig):
    limit = Reading("clock_max_hertz", "sm")
    limit.step.as_constant()
    rig.start(None, limit)
    assert limit.calls == 4
