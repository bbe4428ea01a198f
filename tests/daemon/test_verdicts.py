"""Verdicts that rest on what the sources make of a driver, in the running agent."""

import os
import re
import shlex
import signal
import sqlite3
import time
from contextlib import closing

import pytest

from gpuward.sim.state import ABSENT, Fault
from tests.support.commands import on_node
from tests.support.tools import eventually

SHORT_TIMEOUTS = (
    "health.hang_timeout=1s",
    "health.startup_grace=2s",
    "health.overrides={device-missing: {raise_after: 0, clear_after: 0},"
    " gpu-init-failed: {raise_after: 0, clear_after: 0}, fabric-failed: {raise_after: 0},"
    " nvlink-down: {raise_after: 0}, driver-unresponsive: {clear_after: 0}}",
)
FABRIC_SETTINGS = "usr/share/nvidia/nvswitch/fabricmanager.cfg"


def status(agent):
    return agent.json("/api/v1/status")


def incidents(agent):
    return [(one["reason"], one["subject"], one["action"]) for one in status(agent)["incidents"]]


def wait_for_incidents(agent, *expected):
    eventually(lambda: incidents(agent) == list(expected), f"the incidents {expected}")


def stays(agent, health, cycles=16):
    eventually(lambda: status(agent)["health"] == health)
    agent.let_pass(cycles=cycles)
    assert (status(agent)["health"], agent.events("fault.")) == (health, [])


def relist(driver, *order):
    """The driver lists these of its devices, in this order."""
    devices = [type(device).from_buffer_copy(device) for device in driver.devices]
    for index, old in enumerate(order):
        driver.state.devices[index] = devices[old]
    driver.state.device_count = len(order)


def printed_commands(agent, subject):
    (incident,) = (one for one in status(agent)["incidents"] if one["subject"] == subject)
    return [shlex.split(text) for text in re.findall("`(.*?)`", incident["way_out"])]


@pytest.mark.parametrize("order", [(1, 0), (2, 0, 1), (7, 6, 5, 4, 3, 2, 1, 0)])
def test_a_reload_in_another_order_lists_the_same_devices(node, start_agent, order):
    driver = node.add("a100", len(order))
    agent, uuids = start_agent(*SHORT_TIMEOUTS), [device.uuid.decode() for device in driver.devices]
    driver.state.driver_loaded = 0
    agent.until(lambda page: page.value("sampler_up") == 0)
    relist(driver, *order)
    driver.state.driver_loaded = 1
    stays(agent, "healthy", 12)
    found = [(one["gpu"], one["uuid"]) for one in status(agent)["devices"]]
    assert found == list(enumerate(uuids[old] for old in order))


def test_a_card_that_leaves_keeps_its_row_and_its_own_commands(node, start_agent):
    driver = node.add("a100", 3)
    agent, uuid = start_agent(*SHORT_TIMEOUTS), driver.devices[1].uuid.decode()
    node.xid(1, 119)
    agent.until(lambda page: page.faults())
    on_node(node, "pause")
    node.unplug(driver, 1)
    relist(driver, 0, 2)
    on_node(node, "resume")
    agent.until(lambda page: page.faults() == [("", "device-missing"), ("", "xid-119")])
    rows = [(one["gpu"], one["pci"][5:7], one["health"]) for one in status(agent)["devices"]]
    assert rows == [(0, "3b", "healthy"), (1, "3d", "healthy"), (-1, "3c", "failed")]
    assert "GPU (0000:3c:00.0)" in on_node(node, "status").stdout
    agent.stop()
    faults = status(start_agent(*SHORT_TIMEOUTS))["faults"]
    assert f"`nvidia-smi --gpu-reset -i {uuid}`" in faults[0]["way_out"]


def test_a_printed_clear_runs_as_printed_and_touches_only_its_card(node, start_agent):
    node.add("a100", 2)
    node.add("k100", 1).state.blocking_us = 0
    agent = start_agent()
    node.xid(0, 79)
    node.xid(1, 95)
    eventually(lambda: len(incidents(agent)) == 2)
    (command,) = printed_commands(agent, "0000:3b:00")
    assert on_node(node, *command[1:]).returncode == 0
    assert incidents(agent) == [("xid-95", "0000:3c:00", "reset")]


def test_a_later_releases_fault_can_be_cleared_by_its_reason(node, start_agent):
    node.add("a100", 1)
    agent = start_agent()
    node.xid(0, 95)
    agent.until(lambda page: page.faults())
    agent.stop()
    with closing(sqlite3.connect(node.folder / "state/state.db")) as database, database:
        for table in ("faults", "memory"):
            database.execute(f"UPDATE {table} SET json = replace(json, 'xid-95', 'newly-found')")
    agent = start_agent()
    agent.until(lambda page: page.faults() == [("0", "newly-found")])
    assert on_node(node, "clear", "newly-found").returncode == 0
    agent.until(lambda page: not page.faults())


def test_status_tells_one_cause_once(node, start_agent):
    driver = node.add("h100", 4)
    agent = start_agent()
    node.xid(2, 79)
    driver.set_fault(2, Fault.LOST)
    for device in driver.devices:
        device.recovery_action = 2
    agent.until(lambda page: len(page.faults()) == 5)
    text = on_node(node, "status").stdout
    assert (text.count("FAILED "), text.count("Next step"), "has failed" in text) == (1, 1, False)
    assert "recovery-reboot on GPU" in text
    assert [device["record"]["failures"] for device in status(agent)["devices"]] == [0, 0, 1, 0]
    assert len({data["incident"] for _, data in agent.events("fault.raised")}) == 1


def test_a_restart_does_not_double_the_faults_of_lost_gpus(node, start_agent):
    driver = node.add("a100", 4)
    agent = start_agent()
    for index in (1, 3):
        driver.set_fault(index, Fault.LOST)
    lost = [("1", "device-lost"), ("3", "device-lost")]
    agent.until(lambda page: page.faults() == lost)
    agent.kill()
    agent = start_agent().let_pass(cycles=8)
    assert (agent.scrape().faults(), len(agent.events("fault.raised"))) == (lost, 2)


def test_error_999_from_one_gpu_at_a_first_start(node, start_agent):
    node.add("a100", 4).set_fault(2, Fault.ERROR)
    node.xid(2, 79, event=False)
    wait_for_incidents(start_agent(*SHORT_TIMEOUTS), ("xid-79", "0000:3d:00", "reboot"))


@pytest.mark.parametrize("member", ["error_code", "partial_error_code"])
def test_error_16(node, start_agent, member):
    gpu = node.add("a100", 1).devices[0]
    setattr(gpu, member, 16)
    agent = start_agent()
    wait_for_incidents(agent, ("recovery-reset", "0000:3b:00", "reset"))
    setattr(gpu, member, ABSENT)
    agent.until(lambda page: page.health() == ["healthy"])


@pytest.mark.parametrize("with_a_line", [True, False])
def test_the_only_gpu_fails_to_start(node, start_agent, with_a_line):
    driver = node.add("a100", 1)
    driver.state.device_count = 0
    node.log(*["NVRM: GPU 0000:3b:00.0: RmInitAdapter failed! (0x25:0x65:1457)"] * with_a_line)
    long_grace = ["health.startup_grace=1h"] if with_a_line else []
    agent = start_agent(*SHORT_TIMEOUTS, *long_grace)
    wait_for_incidents(agent, ("gpu-init-failed", "0000:3b:00", "reboot"))
    assert on_node(node, "validate").returncode == 1
    driver.state.device_count = 1
    agent.until(lambda page: page.health() == ["healthy"] and not page.faults())


@pytest.mark.parametrize("code", [4, 18, 999])
def test_a_library_that_cannot_get_at_the_driver_is_unknown_and_does_not_pass(
    node, start_agent, code
):
    driver = node.add("a100", 2)
    agent = start_agent()
    eventually(lambda: status(agent)["validation"]["state"] == "passed")
    agent.stop()
    driver.state.init_code = code
    stays(start_agent(*SHORT_TIMEOUTS), "unknown")
    assert on_node(node, "validate").returncode == 1


@pytest.mark.parametrize("where", ["devices", "init"])
def test_a_driver_that_hangs_fails_the_node(node, start_agent, where):
    driver = node.add("a100", 2)
    driver.state.init_fault = Fault.HANG if where == "init" else Fault.NONE
    agent = start_agent(*SHORT_TIMEOUTS, ready=where == "devices")
    for index in (0, 1):
        driver.set_fault(index, Fault.HANG)
    wait_for_incidents(agent, ("driver-unresponsive", "node", "reboot"))
    assert (on_node(node, "validate").returncode, len(agent.children()) <= 2) == (1, True)
    driver.state.init_fault = driver.devices[0].fault = driver.devices[1].fault = Fault.NONE
    eventually(lambda: status(agent)["health"] == "healthy")


def test_a_sampler_that_hangs_by_itself_is_replaced_and_fails_nothing(node, start_agent):
    node.add("a100", 2)
    agent = start_agent(*SHORT_TIMEOUTS)
    (sampler,) = agent.children()
    os.kill(sampler, signal.SIGSTOP)
    eventually(lambda: sampler not in agent.children())
    stays(agent, "healthy", 0)


@pytest.mark.parametrize("gpus", [1, 2])
def test_a_slow_gpu_is_not_hung(node, start_agent, gpus):
    node.add("t4", gpus).devices[0].latency_us = 150_000
    agent = start_agent(*SHORT_TIMEOUTS, "sampling.interval=1s")
    agent.until(lambda page: page.value("power_watts", gpu=0))
    stays(agent, "healthy", 4)


def test_a_reload_between_two_samples_is_noticed(node, start_agent):
    driver = node.add("a100", 2)
    agent = start_agent("sampling.interval=7s", "health.overrides.nvlink-down.raise_after=0")
    eventually(lambda: driver.devices[0].cycles >= 3)
    cycles = driver.devices[0].cycles
    eventually(lambda: driver.devices[0].cycles > cycles)
    driver.state.driver_loaded = 0
    for device in driver.devices:
        device.links[0].state = 0
    time.sleep(5.5)  # The length of the reload: most of an interval, and less than a whole one.
    driver.state.driver_loaded = 1
    eventually(lambda: driver.devices[0].cycles > cycles + 4)
    assert (status(agent)["health"], agent.events("fault.")) == ("unknown", [])


@pytest.mark.parametrize(
    ("root", "mode", "health"),
    [("", 1, "healthy"), ("run/nvidia/driver", 1, "healthy"), ("", 0, "failed")],
)
def test_fabric_managers_mode(node, start_agent, root, mode, health):
    for device in node.add("h100", 2).devices:
        device.fabric_state = 2
    (path := node.folder / root / FABRIC_SETTINGS).parent.mkdir(parents=True)
    path.write_text(f"#FABRIC_MODE=1\r\nLOG_LEVEL=4\r\nFABRIC_MODE = {mode}\r\n")
    agent = start_agent(*SHORT_TIMEOUTS, f"host.root={node.folder}")
    if health == "healthy":
        stays(agent, health, 12)
    else:
        eventually(lambda: [one[0] for one in incidents(agent)] == ["fabric-failed"])


def test_a_fabric_that_has_only_a_health_mask(node, start_agent):
    gpu = node.add("gb200", 1).devices[0]
    gpu.fabric_revision, gpu.fabric_health_mask = 2, 1 << 4  # Its route is unhealthy.
    wait_for_incidents(start_agent(*SHORT_TIMEOUTS), ("fabric-failed", "0000:3b:00", "inspect"))


@pytest.mark.parametrize("profile", ["jetson", "unified"])
def test_a_gpu_with_little_to_say_passes(node, start_agent, profile):
    node.add(profile, 1)
    agent = start_agent(*SHORT_TIMEOUTS, "health.overrides.pcie-width-limited.raise_after=0")
    stays(agent, "healthy", 12)
    assert (status(agent)["validation"]["state"], status(agent)["notices"]) == ("passed", [])


def test_a_vgpu_that_loses_its_licence_is_degraded(node, start_agent):
    gpu = node.add("t4", 1).devices[0]
    gpu.vgpu_licence = 1
    agent = start_agent()
    agent.until(lambda page: page.health() == ["healthy"])
    gpu.vgpu_licence = 0
    agent.until(lambda page: page.faults() == [("0", "vgpu-unlicensed")])


def test_validation_says_that_confidential_computing_is_not_ready(node, start_agent):
    state = node.add("h100", 1).state
    state.confidential_compute, state.confidential_compute_ready = 1, 0
    start_agent()
    result = on_node(node, "validate", "--wait", "2s")
    assert (result.returncode, "pending: confidential-computing" in result.stdout) == (1, True)
    state.confidential_compute_ready = 1
    assert on_node(node, "validate", "--wait", "50s").returncode == 0


@pytest.mark.parametrize("profile", ["a100", "k100"])
def test_cards_with_one_identity_between_them(node, start_agent, profile):
    driver = node.add(profile, 3)
    driver.state.blocking_us = 0
    for device in driver.devices:
        device.uuid, device.serial = b"GPU-all-the-same", b"0000000000"
    agent = start_agent()
    agent.until(lambda page: page.values("ecc_errors_total", type="uncorrected") == [0] * 3)
    agent.let_pass(cycles=4)
    driver.devices[0].ecc_uncorrected = 1
    agent.until(lambda page: page.faults())
    agent.let_pass(cycles=4)
    assert [one[1] for one in incidents(agent)] == [driver.address(0)[:-2]]
    assert len(agent.events("fault.")) == 1


def test_two_devices_in_one_slot_are_two_cards(node, start_agent):
    driver = node.add("t4", 2)
    node.unplug(driver, 1)
    driver.devices[1].pci_bus, driver.devices[1].pci_function = driver.devices[0].pci_bus, 1
    node.plug(driver, 1)
    agent = start_agent(*SHORT_TIMEOUTS)
    stays(agent, "healthy", 12)
    driver.devices[1].recovery_action = 1
    wait_for_incidents(agent, ("recovery-reset", "0000:3b:00.1", "reset"))
    assert agent.scrape().health() == ["healthy", "failed"]


def test_a_mig_instances_xid_is_shown_on_that_instance_alone(node, start_agent):
    node.add("h100-mig", 1)
    agent = start_agent("compat.dcgm.enabled=true")

    def last_xids(page):
        return [value for _, value in page.select("DCGM_FI_DEV_XID_ERRORS")]

    node.xid(0, 31, instance=8)
    agent.until(lambda page: last_xids(page) == [0, 31, 0, 0, 0, 0, 0])
    node.xid(0, 62)
    agent.until(lambda page: last_xids(page) == [62] * 7)
