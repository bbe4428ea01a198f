"""The simulated driver that locks as a whole."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from gpuward.sim.state import Fault
from tests.support.tools import eventually

POWER = "nvmlDeviceGetPowerUsage"
OPEN_FIRST_GPU = """
import ctypes, sys
library = ctypes.CDLL(sys.argv[1])
library.nvmlInit_v2()
library.nvmlDeviceGetHandleByIndex_v2(0, ctypes.byref(ctypes.c_void_p()))
"""


def test_calls_on_every_device_queue_behind_the_holder(driver, client):
    driver.lock_as_a_whole()
    driver.set_cost(POWER, 0.002)
    with ThreadPoolExecutor() as pool:
        with driver.holding_the_lock():
            answers = [pool.submit(client.read, index, POWER) for index in range(3)]
            eventually(lambda: driver.lock.figures.longest_queue == 4)
            assert not any(answer.done() for answer in answers)
        assert [answer.result() for answer in answers] == [driver.devices[0].power] * 3
    assert driver.lock.figures.waits == 3
    assert driver.lock.figures.seconds_held >= 0.006


def test_calls_in_turn_never_wait(driver, client):
    driver.lock_as_a_whole()
    for index in range(3):
        client.read(index, POWER)
    assert driver.lock.figures[:2] == (1, 0)


def test_a_killed_holder_passes_the_lock_on_and_leaves_the_queue(driver, client):
    driver.lock_as_a_whole()
    driver.set_fault(0, Fault.HANG)
    calls = driver.devices[0].calls
    command = [sys.executable, "-c", OPEN_FIRST_GPU, driver.library]
    with ThreadPoolExecutor() as pool, subprocess.Popen(command) as holder:
        try:
            eventually(lambda: driver.devices[0].calls > calls)
            answer = pool.submit(client.read, 1, POWER)
            eventually(lambda: driver.lock.figures.longest_queue == 2)
        finally:
            holder.kill()
            holder.wait()
        assert answer.result() == driver.devices[1].power
        driver.lock.reset_figures()
        with driver.holding_the_lock():
            pool.submit(client.read, 1, POWER)
            assert eventually(lambda: driver.lock.figures.longest_queue) == 2
