"""A scrape gets fresh samples of its own, and changes nothing that health holds."""

import math
import os
import time

import pytest
from msgspec.structs import asdict

from gpuward._fast.derived import PythonCall
from gpuward._fast.snapshot import Snapshot, new_memory
from gpuward.model.devices import NO_INDEX, Device
from gpuward.model.metrics import SLOTS, slot
from gpuward.model.readings import SampleStatus
from gpuward.model.vendors import Vendor
from gpuward.sources.sampler.device_task import make_sampler
from gpuward.sources.sampler.roster import Roster

POWER = slot("power_watts")
HOUR = 3600


class OneGpu:
    """A roster of one GPU, whose sampler runs on the test's own thread."""

    def __init__(self, memory, stop_fd):
        self.snapshot = Snapshot(memory, 1, len(SLOTS))
        self.sampler = make_sampler(self.snapshot, 0, HOUR, stop_fd)
        self.roster = Roster(Vendor.NVIDIA, grace=3)
        self.roster.opened(1, self.snapshot, time.monotonic())
        self.roster.describe(Device(Vendor.NVIDIA, 0, "GPU-a", pci="0000:3b:00.0"), 1)

    def cycle(self, read_power):
        self.sampler.set_plan([PythonCall(read_power, [POWER], vital=True)], 1)
        self.sampler.run(0)

    def poll(self):
        return self.roster.poll(time.monotonic())[0]

    def scrape(self, after=0):
        return self.roster.samples(time.monotonic() + after)[0]


@pytest.fixture
def gpu():
    descriptors = new_memory(), *os.pipe()
    yield OneGpu(*descriptors[:2])
    for descriptor in descriptors:
        os.close(descriptor)


def contents(sample):
    return {**asdict(sample), "values": sample.values.tobytes()}


def test_a_scrape_is_fresh_and_leaves_healths_sample_alone(gpu):
    gpu.cycle(lambda: [100])
    held = gpu.poll()
    before = contents(held)
    gpu.cycle(lambda: [200])
    assert gpu.scrape().values[POWER] == 200
    assert contents(held) == before
    assert gpu.poll() is held
    assert held.values[POWER] == 200


def test_a_hung_device_goes_absent_at_its_deadline_with_no_poll(gpu):
    gpu.cycle(lambda: [100])
    held = gpu.poll()
    before = contents(held)
    assert gpu.scrape(after=2 * HOUR).up
    hung = gpu.scrape(after=4 * HOUR)
    assert hung.status is SampleStatus.STALLED
    assert math.isnan(hung.values[POWER])
    assert contents(held) == before


def test_readers_keep_their_objects_across_polls_and_restarts(gpu):
    gpu.cycle(lambda: [100])
    sample = gpu.scrape()
    values = sample.values
    gpu.poll()
    gpu.roster.closed(for_long=True)
    gpu.roster.opened(1, gpu.snapshot, time.monotonic())
    gpu.roster.describe(sample.device, 1)
    gpu.cycle(lambda: [300])
    assert gpu.scrape() is sample
    assert sample.values is values
    assert values[POWER] == 300


def test_a_first_scrape_during_a_restart_has_the_last_readings(gpu):
    gpu.cycle(lambda: [100])
    gpu.poll()
    gpu.roster.closed(for_long=False)
    assert (gpu.scrape().up, gpu.scrape().values[POWER]) == (True, 100)


def test_a_paused_device_is_as_old_as_its_last_cycle_though_nobody_saw_that(gpu):
    gpu.cycle(lambda: [100])
    seen_at = gpu.poll().read_at
    gpu.cycle(lambda: [200])
    gpu.roster.closed(for_long=True)
    assert gpu.scrape().status is SampleStatus.UNWATCHED
    assert gpu.scrape().read_at > seen_at
    assert math.isnan(gpu.scrape().values[POWER])


def test_only_a_poll_moves_the_roster(gpu):
    gpu.cycle(lambda: [100])
    assert gpu.scrape().up
    assert not gpu.roster.is_settled(time.monotonic())
    held = gpu.poll()
    assert gpu.roster.is_settled(time.monotonic())

    gpu.roster.describe(Device(Vendor.NVIDIA, 0, "GPU-b", pci="0000:3c:00.0"), 2)
    before = contents(held)
    assert gpu.roster.samples(time.monotonic())[-1].status is SampleStatus.MISSING
    gpu.roster.forget_missing(lambda _key: True)  # Health has not yet seen that it is missing.
    assert contents(held) == before
    assert gpu.roster.poll(time.monotonic())[-1] is held
    assert (held.status, held.device.index) == (SampleStatus.MISSING, NO_INDEX)


@pytest.mark.parametrize(
    ("read_power", "status"),
    [(lambda: None, SampleStatus.VANISHED), (lambda: [1 / 0], SampleStatus.ERRORING)],
    ids=["no reading", "an exception"],
)
def test_a_python_call_that_gives_nothing_takes_its_device_down(gpu, read_power, status):
    gpu.cycle(read_power)
    assert gpu.scrape().status is status
