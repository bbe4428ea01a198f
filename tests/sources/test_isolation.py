"""One device's trouble, or the driver's, must not become the agent's or the other devices'."""

import os
import shutil
import signal
from pathlib import Path

import pytest

from gpuward.sim.state import Fault
from tests.support.agent import thread_count
from tests.support.references import only_readings
from tests.support.tools import eventually

TROUBLES = [Fault.HANG, Fault.LOST, Fault.CRASH, Fault.ERROR, Fault.EXIT]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize("profile", ["a100", "k100"])
@pytest.mark.parametrize("from_the_start", [False, True], ids=["running", "at-start"])
@pytest.mark.parametrize("trouble", TROUBLES, ids=lambda fault: fault.name.lower())
def test_one_device_in_trouble(node, start_agent, profile, from_the_start, trouble):
    driver = node.add(profile, 3)
    driver.state.blocking_us = 0
    if from_the_start:
        driver.set_fault(1, trouble)
    agent = start_agent()
    driver.set_fault(1, trouble)
    page = agent.until(lambda page: page.values("device_up") == [1, 0, 1], "only device 1 down")
    assert not only_readings(page.of_device(1))
    assert agent.request("/healthz")[0] == 200
    if (profile, trouble) == ("a100", Fault.LOST):
        assert agent.json("/api/v1/status")["devices"][1]["error_code"] == 15

    driver.devices[2].memory_used = 12345
    agent.until(lambda page: page.value("memory_used_bytes", gpu=2) == 12345, "fresh readings")

    driver.set_fault(1, Fault.NONE)
    page = agent.until(lambda page: page.values("device_up") == [1, 1, 1], "device 1 back")
    agent.until(lambda page: page.select("device_info", serial=driver.devices[1].serial.decode()))
    assert page.value("power_limit_watts", gpu=1)


def test_a_lasting_crash_takes_the_sampler_down_once(node, start_agent):
    driver = node.add("a100", 4)
    agent = start_agent()
    driver.set_fault(2, Fault.CRASH)
    eventually(lambda: driver.state.inits >= 5, "three probes")
    page = agent.until(lambda page: page.values("device_up") == [1, 1, 0, 1])
    assert page.value("sampler_crashes_total") == 1
    assert page.health() == ["healthy", "healthy", "unknown", "healthy"]
    assert "while reading GPU 2 (0000:3d:00.0)" in agent.log


def test_a_hang_piles_up_no_threads_or_processes(node, start_agent):
    driver = node.add("a100", 4)
    agent = start_agent("sampling.interval=20ms")
    (sampler,) = agent.children()
    for index in range(4):
        driver.set_fault(index, Fault.HANG)
    agent.until(lambda page: page.health() == ["unknown"] * 4)
    page = agent.let_pass(cycles=100).scrape()
    assert agent.children() == [sampler]
    assert thread_count(sampler) <= 2 * 4 + 3  # An A100 has a second one, for PCIe.
    assert (page.health(), page.faults()) == (["unknown"] * 4, [])
    assert agent.stop() == 0
    assert driver.state.shutdowns == 1


def test_one_vendors_crash_leaves_the_other_alone(node, start_agent):
    gpus, dcus = node.add("a100", 1), node.add("k100", 1)
    gpus.state.init_fault = Fault.CRASH
    agent = start_agent()
    assert agent.until(lambda page: page.health() == ["healthy"]).value("device_up", vendor="hygon")
    assert "crashed while opening" in agent.log
    gpus.state.init_fault = Fault.NONE
    agent.until(lambda page: page.values("device_up") == [1, 1])
    assert dcus.state.inits == 1


def test_a_driver_that_hangs_in_init(node, start_agent):
    driver = node.add("a100", 1)
    driver.state.init_fault = Fault.HANG
    agent = start_agent(ready=False)
    assert agent.request("/healthz")[0] == 200
    agent.wait_until_ready()
    assert "has not answered" in agent.log
    assert len(agent.children()) == 1
    driver.state.init_fault = Fault.NONE
    agent.until(lambda page: page.value("device_up"))


def test_a_killed_sampler_is_replaced(node, start_agent):
    driver = node.add("a100", 2)
    agent = start_agent()
    os.kill(agent.children()[0], signal.SIGKILL)
    driver.devices[0].power = 111_000
    page = agent.until(lambda page: page.values("power_watts") == [111, 312.68])
    assert (page.value("sampler_crashes_total"), page.faults()) == (1, [])


def test_a_frozen_sampler_shows_no_frozen_numbers(node, start_agent):
    node.add("a100", 2)
    agent = start_agent()
    (sampler,) = agent.children()
    os.kill(sampler, signal.SIGSTOP)
    try:
        page = agent.until(lambda page: page.values("device_up") == [0, 0])
    finally:
        os.kill(sampler, signal.SIGCONT)
    assert not only_readings(page.of_device(0))
    assert page.value("sample_age_seconds", gpu=0) >= 0.75


@pytest.mark.parametrize("absent", ["library", "driver", "devices"])
def test_devices_are_found_when_they_appear(node, start_agent, absent):
    driver = node.add("a100", 2)
    aside = driver.library.with_suffix(".aside")
    if absent == "library":
        driver.library.rename(aside)
    driver.state.driver_loaded = absent != "driver"
    driver.state.device_count = 0 if absent == "devices" else 2
    agent = start_agent()
    agent.let_pass(cycles=6)
    if absent == "devices":  # Only here does the simulator count the attempts.
        eventually(lambda: driver.state.inits >= 2, "a second attempt")
    assert not agent.scrape().values("device_up")
    if absent == "library":
        aside.rename(driver.library)
    driver.state.driver_loaded, driver.state.device_count = 1, 2
    agent.until(lambda page: page.health() == ["healthy"] * 2)
    assert agent.log.count("No nvidia devices for now") == 1


@pytest.mark.parametrize("profile", ["a100", "k100"])
def test_a_device_added_later_is_found(node, start_agent, profile):
    driver = node.add(profile, 1)
    agent = start_agent()
    node.plug(driver, driver.add_device())
    agent.until(lambda page: page.values("device_up") == [1, 1])


def test_losing_access_to_every_device_is_unknown_and_heals(node, start_agent):
    driver = node.add("a100", 2)
    agent = start_agent()
    driver.state.driver_loaded = 0
    page = agent.until(lambda page: page.value("sampler_up") == 0)
    assert (page.health(), page.faults()) == (["unknown"] * 2, [])
    driver.state.driver_version, driver.state.driver_loaded = b"999.1", 1
    agent.until(lambda page: len(page.values("device_info", driver="999.1")) == 2)
    agent.until(lambda page: page.health() == ["healthy"] * 2)


def test_a_file_that_is_no_library_is_explained(node, start_agent, tmp_path):
    (tmp_path / "empty.so").write_text("not a library")
    dcu = node.add("k100", 1).library
    agent = start_agent(f"dcu.library={tmp_path / 'empty.so'}", f"nvidia.library={dcu}")
    assert "does not load" in agent.log
    assert "it is not NVML" in agent.log


@pytest.mark.parametrize(
    ("profile", "setting", "folder"),
    [
        ("a100", "nvidia.library", "usr/lib64"),
        ("a100", "nvidia.library", "run/nvidia/driver/usr/lib64"),
        ("a100", "nvidia.library", "home/kubernetes/bin/nvidia/lib64"),
        ("k100-vdcu", "dcu.library", "opt/hyhal/lib"),
    ],
)
def test_auto_finds_the_library(node, start_agent, tmp_path, profile, setting, folder):
    driver = node.add(profile, 3)
    driver.devices[0].pci_vendor = 0x1002 if setting == "dcu.library" else 0x10DE
    shutil.copytree(driver.library.parent, tmp_path / "host" / folder)
    agent = start_agent(f"{setting}=auto", f"host.root={tmp_path / 'host'}")
    found = [labels["gpu"] for labels, _ in agent.scrape().select("device_info")]
    assert found == (["1", "2"] if setting == "dcu.library" else ["0", "1", "2"])
    if setting == "dcu.library":
        agent.until(lambda page: page.values("vdcu_compute_units"))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_closes_the_libraries(node, start_agent, number):
    drivers = [node.add("h100", 2), node.add("k100", 2)]
    agent = start_agent()
    samplers = agent.children()
    assert "libnvidia-ml" not in Path(f"/proc/{agent.process.pid}/maps").read_text()
    agent.process.send_signal(number)
    assert agent.process.wait(60) == 0
    assert [(driver.state.inits, driver.state.shutdowns) for driver in drivers] == [(1, 1)] * 2
    assert not any(map(is_running, samplers))


def test_samplers_do_not_outlive_a_killed_agent(node, start_agent):
    driver = node.add("a100", 1)
    agent = start_agent()
    (sampler,) = agent.children()
    agent.kill()
    eventually(lambda: not is_running(sampler))
    assert driver.state.shutdowns == 1
