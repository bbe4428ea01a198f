"""Which machine this is, and what it remembers, on a real API server."""

import json
import shutil

import pytest

from gpuward.daemon.admin.protocol import Clear, send
from tests.support.agent import GPUWARD
from tests.support.cluster import THEIR_TAINT, XID_79, let_it_reconcile, wait_for, wait_for_label
from tests.support.disk import SmallDisk
from tests.support.tools import eventually

SHORT_GRACE = "health.startup_grace=1s", "health.overrides.device-missing.raise_after=0"


def annotation(cluster, name, key):
    text = cluster.node(name)["metadata"].get("annotations", {}).get(f"gpuward.io/{key}")
    return text and json.loads(text)


def keep_first(node, driver, count):
    for index in range(count, driver.state.device_count):
        node.unplug(driver, index)
    driver.state.device_count = count


@pytest.mark.parametrize("keeps_its_disk", [True, False])
def test_a_resized_vm_is_another_machine(node, cluster, name, join, keeps_its_disk):
    driver = node.add("a100", 8)
    agent = join(*SHORT_GRACE)
    eventually(lambda: len((annotation(cluster, name, "record") or {}).get("cards", ())) == 8)
    agent.stop()
    keep_first(node, driver, 4)
    for index in range(4):
        driver.replace_card(index)
    node.reboot()
    if not keeps_its_disk:
        shutil.rmtree(node.folder / "state")
    agent = join(*SHORT_GRACE)
    let_it_reconcile(agent, cluster, name, cycles=28)  # The grace, and then a scan of the bus.
    assert (agent.events("fault."), cluster.taints(name)) == ([], [THEIR_TAINT])
    assert len(annotation(cluster, name, "record")["cards"]) == 4


def test_a_cloned_disks_fault_does_not_taint(node, cluster, name, join, start_agent):
    driver = node.add("a100", 2)
    driver.devices[1].remap_failed = 1
    original = start_agent()
    original.until(lambda page: page.faults())
    original.stop()
    driver.state.driver_loaded = driver.devices[1].remap_failed = 0
    for index in range(2):
        driver.replace_card(index)
    node.reboot()
    agent = join(*SHORT_GRACE, "quarantine.effect=NoExecute", condition="Unknown")
    let_it_reconcile(agent, cluster, name, cycles=8)
    assert (cluster.taints(name), annotation(cluster, name, "faults")) == ([THEIR_TAINT], None)
    driver.state.driver_loaded = 1
    wait_for(cluster, name, [THEIR_TAINT], "False")
    assert agent.events("quarantine.") == []


def test_an_empty_slot_stays_failed_when_the_state_is_lost(node, cluster, name, join):
    driver = node.add("a100", 4)
    agent = join(*SHORT_GRACE)
    node.xid(3, 79)
    wait_for(cluster, name, [THEIR_TAINT, XID_79], "True")
    agent.stop()
    keep_first(node, driver, 3)
    node.reboot()
    shutil.rmtree(node.folder / "state")
    agent = join(*SHORT_GRACE, condition="True")
    page = agent.until(lambda page: len(page.faults()) == 2)
    assert page.select(
        "fault_active", reason="device-missing", uuid=driver.state.devices[3].uuid.decode()
    )
    assert cluster.taints(name) == [THEIR_TAINT, XID_79]
    send(node.folder / "state", Clear(device=driver.state.devices[3].serial.decode()))
    wait_for(cluster, name, [THEIR_TAINT], "False")


@pytest.mark.parametrize("fills", ["before the fault", "after the fault"])
@pytest.mark.parametrize("remembered_by", ["the disk's reserve", "the Node"])
def test_a_fault_that_is_cleared_on_a_full_disk_stays_cleared(
    node, cluster, name, in_cluster, start_agent, tmp_path, fills, remembered_by
):
    node.add("a100", 2)
    with SmallDisk(tmp_path / "disk") as disk:

        def start():
            settings = [f"state_dir={disk.folder}/state"]
            if remembered_by == "the Node":
                settings += in_cluster
            return start_agent(*settings, command=(*disk.enter, *GPUWARD, "run"))

        agent = start()
        eventually(lambda: agent.events("validation.passed"))
        agent.let_pass(cycles=8)  # For the saves that follow a start.
        if remembered_by == "the Node":
            (reserve := disk.path / "state/cleared.json").unlink()
            reserve.mkdir()
        if fills == "before the fault":
            disk.fill()
        node.xid(0, 79, event=False)
        agent.until(lambda page: page.faults())
        if fills == "after the fault":
            disk.fill()
        send(disk.path / "state", Clear())
        agent.until(lambda page: page.value("state_up") == 0 and page.health() == ["healthy"] * 2)
        if remembered_by == "the Node":
            eventually(lambda: annotation(cluster, name, "record").get("clearings"))
            wait_for_label(cluster, name, "validation", "passed")
        agent.kill()
        agent = start()
        agent.let_pass(cycles=12)
        if remembered_by == "the Node":
            let_it_reconcile(agent, cluster, name, cycles=0)
        assert (agent.scrape().faults(), cluster.taints(name)) == ([], [THEIR_TAINT])
        node.xid(0, 79, event=False)
        agent.until(lambda page: page.faults() == [("0", "xid-79")])
        agent.stop()
