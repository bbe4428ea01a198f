"""A device whose calls are slow is not a hung one."""

import contextlib
import ctypes
import os
import threading
import time

import pytest

from gpuward._fast import nvml
from gpuward._fast.snapshot import Snapshot, new_memory
from gpuward.model.metrics import SLOTS
from gpuward.sim.state import Fault
from gpuward.sources.sampler.backend import Symbols
from gpuward.sources.sampler.device_task import make_sampler
from tests.support.references import only_readings
from tests.support.sampling import pages_until, statuses
from tests.support.tools import eventually

# Long enough for a first slow call to return in three of them, also on a busy machine.
INTERVAL = "sampling.interval=500ms"
MILLISECOND = 1000


@pytest.mark.parametrize("profile", ["t4", "k100-v2"])
def test_a_device_that_turns_slow_stays_up_and_shows_its_age(node, start_agent, profile):
    driver = node.add(profile, 1)
    driver.state.blocking_us, device = 0, driver.devices[0]
    agent = start_agent(INTERVAL)
    device.latency_us = 300 * MILLISECOND
    pages = []
    for used in (1001, 1002):
        device.memory_used = used
        pages += pages_until(agent, lambda page, u=used: page.value("memory_used_bytes") == u)
    assert all(page.value("device_up") and page.value("power_watts") for page in pages)
    # Seven calls or more were made after the cycle's first reading.
    assert pages[-1].value("sample_age_seconds") >= 7 * 0.3


def test_a_gpu_that_is_slow_from_the_start_is_never_stalled(node, start_agent):
    gpu = node.add("jetson", 1).devices[0]
    gpu.power, gpu.latency_us = 9_000, 300 * MILLISECOND
    agent, seen = start_agent(INTERVAL, ready=False), set()

    def answers():
        seen.update(status for status, _ in statuses(agent))
        return "answering" in seen

    eventually(answers)
    assert seen <= {"starting", "answering"}
    assert agent.scrape().value("power_watts") == 9


def test_calls_that_outlast_three_intervals_are_slow_once_one_has_returned(node, start_agent):
    gpu = node.add("t4", 1).devices[0]
    agent = start_agent("sampling.interval=100ms")
    gpu.latency_us, before = 1000 * MILLISECOND, gpu.calls
    eventually(lambda: gpu.calls >= before + 3)
    agent.until(lambda page: page.value("device_up"))
    before = gpu.calls
    pages = pages_until(agent, lambda _: gpu.calls >= before + 3)
    assert all(page.value("power_watts") == 58.51 for page in pages)


def test_a_slow_driver_gets_its_pauses(node, start_agent):
    gpu = node.add("t4", 1).devices[0]
    agent = start_agent("sampling.interval=100ms")
    gpu.latency_us = 50 * MILLISECOND
    first = gpu.cycles + 1
    eventually(lambda: gpu.cycles > first)
    began, calls, first = time.monotonic(), gpu.calls, gpu.cycles
    eventually(lambda: gpu.cycles >= first + 3)
    # A busy machine can only make the driver's share smaller.
    assert (gpu.calls - calls) * 0.05 < 0.7 * (time.monotonic() - began)
    assert agent.until(lambda page: page.value("device_up"))


def test_a_slow_gpu_that_hangs_is_stalled_and_shows_nothing_from_before(node, start_agent):
    driver = node.add("t4", 1)
    gpu, agent = driver.devices[0], start_agent()
    gpu.latency_us, cycles = 150 * MILLISECOND, gpu.cycles
    eventually(lambda: gpu.cycles > cycles + 1)  # A cycle has just read the utilisation.
    calls = gpu.calls
    eventually(lambda: gpu.calls > calls + 1)
    driver.set_fault(0, Fault.HANG)
    page = agent.until(lambda page: page.value("device_up") == 0)
    assert (statuses(agent)[0][0], only_readings(page.of_device(0))) == ("stalled", {})
    gpu.utilization, gpu.power_limit, gpu.latency_us = 11, 60_000, 20 * MILLISECOND
    driver.set_fault(0, Fault.NONE)
    page = agent.until(lambda page: page.value("device_up"))
    assert (page.value("utilization_ratio"), page.value("power_limit_watts")) == (0.11, 60)


def test_one_call_that_always_stalls_costs_only_its_own_reading(node, start_agent):
    gpu = node.add("t4", 1).devices[0]
    gpu.failing_call = b"nvmlDeviceGetPerformanceState"
    gpu.failing_call_latency_us = 3500 * MILLISECOND
    page = start_agent().until(lambda page: page.value("device_up"))
    assert (page.value("performance_state"), page.value("pcie_link_width")) == (None, 16)


def test_a_slow_inforom_check_holds_up_nothing(node, start_agent):
    gpu = node.add("h100", 1).devices[0]
    gpu.inforom_corrupt, gpu.failing_call = 1, b"nvmlDeviceValidateInforom"
    gpu.failing_call_latency_us = 4000 * MILLISECOND
    pages = pages_until(start_agent(INTERVAL), lambda page: page.value("inforom_corrupt"))
    assert all(page.value("device_up") for page in pages)


def test_a_stop_does_not_wait_for_the_end_of_a_slow_cycle(node):
    driver = node.add("h100", 1)
    gpu = driver.devices[0]
    library, handle = ctypes.CDLL(str(driver.library)), ctypes.c_void_p()
    assert library.nvmlInit_v2() == library.nvmlDeviceGetHandleByIndex_v2(0, ctypes.byref(handle))
    power = Symbols(library)["nvmlDeviceGetPowerUsage"]
    with contextlib.ExitStack() as stack:
        memory, stop, stopper = new_memory(), *os.pipe()
        for descriptor in (memory, stop, stopper):
            stack.callback(os.close, descriptor)
        sampler = make_sampler(Snapshot(memory, 1, len(SLOTS)), 0, 1, stop)
        steps = [nvml.Unsigned(power, handle.value, [number], vital=True) for number in range(50)]
        sampler.set_plan(steps, 1)
        gpu.latency_us, before = 200 * MILLISECOND, gpu.calls
        cycle = threading.Thread(target=sampler.run, args=(0,))
        cycle.start()
        eventually(lambda: gpu.calls > before)
        os.write(stopper, b"!")
        at_stop = gpu.calls
        cycle.join()
    assert gpu.calls <= at_stop + 1
