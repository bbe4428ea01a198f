"""Verdicts on PCIe paths, the host's memory, disks and Fabric Manager."""

import pytest
from msgspec.structs import replace

from gpuward.model.drivers import DriverState
from gpuward.model.faults import NODE
from tests.support.host_bench import HostBench

GRACE = 600


@pytest.fixture
def bench():
    return HostBench().run(20)


def count_corrected(bench, address, a_minute, minutes):
    for _ in range(minutes * 2):
        bench.set_hop(address, corrected=bench.hops[address].corrected + a_minute // 2)
        bench.tick(30)


def test_many_corrected_errors_on_a_path_are_a_notice_on_what_is_below(bench):
    count_corrected(bench, bench.root_port(1), 100, minutes=10)
    count_corrected(bench, bench.root_port(1), 120, minutes=4)
    assert bench.events == []
    count_corrected(bench, bench.root_port(1), 120, minutes=2)
    below = [bench.cards[1].key, "mlx5_1/1"]
    assert bench.standing_notices == [("pcie-corrected", where) for where in below]
    assert bench.verdict.node == "healthy"
    assert bench.run(80).standing_notices == []


def test_errors_from_before_the_first_reading_do_not_count():
    bench = HostBench()
    list(bench._paths())
    bench.set_hop(bench.switch(0), corrected=10**6, nonfatal=4, fatal=1)
    bench.memory = replace(bench.memory, corrected=900, uncorrected=2)
    assert bench.run(GRACE).events == []


def test_one_nonfatal_error_is_a_notice(bench):
    bench.set_hop(bench.cards[0].device.pci, nonfatal=1)
    assert (bench.run(20).faults, bench.notices) == ([], ["pcie-nonfatal"])


@pytest.mark.parametrize("shown_by", ["a counter", "a line", "both"])
def test_a_fatal_error_on_a_switch_is_one_incident_until_a_reboot(bench, shown_by):
    if shown_by != "a line":
        bench.set_hop(bench.switch(2), fatal=1)
    if shown_by != "a counter":
        bench.host_line("pcie-fatal", bench.switch(2))
    below = [bench.cards[2].key, "mlx5_2/1"]
    assert bench.run(GRACE).found == [("pcie-fatal", where, "degraded") for where in below]
    assert len(bench.incidents) == 1
    bench.reboot()
    bench.set_hop(bench.switch(2), fatal=0)
    assert bench.run(20).faults == []


def test_an_error_that_is_counted_while_the_agent_is_away_is_found(bench):
    bench.set_hop(bench.nics[0].port.nic, fatal=1)
    bench.memory = replace(bench.memory, uncorrected=1)
    bench.restart()
    assert sorted(bench.run(10).faults) == ["host-memory-uncorrected", "pcie-fatal"]
    bench.clear()
    bench.restart()
    assert bench.run(20).faults == []


@pytest.mark.parametrize("reason", ["pcie-fatal", "pcie-nonfatal"])
def test_a_line_about_a_device_on_no_path_is_ignored(bench, reason):
    bench.host_line(reason, "0000:e0:01.1")
    assert bench.run(20).events == []


def test_a_fatal_error_and_the_card_that_it_takes_are_one_incident(bench):
    bench.host_line("pcie-fatal", bench.root_port(1))
    bench.xid(1, 79, "GPU has fallen off the bus.")
    bench.nics[1].is_on_the_bus = False
    assert [reason for reason, _ in bench.run(45).incidents] == ["xid-79"]


@pytest.mark.parametrize("link", ["nic", "uplink"])
def test_a_link_that_has_been_wider_is_narrow_even_after_a_reboot(bench, link):
    address = bench.nics[1].port.nic if link == "nic" else bench.switch(1)
    bench.set_hop(address, width=8)
    below = ["mlx5_1/1"] if link == "nic" else [bench.cards[1].key, "mlx5_1/1"]
    assert bench.run(15).found == [("pcie-path-width", where, "degraded") for where in below]
    assert len(bench.incidents) == 1
    bench.reboot()
    assert len(bench.run(2 * GRACE).faults) == len(below)
    bench.set_hop(address, width=16)
    assert bench.run(15).faults == []


@pytest.mark.parametrize(("narrow", "faults"), [(1, 1), (2, 0), (4, 0)])
def test_a_link_that_was_always_narrow_is_a_fault_only_as_the_odd_one_out(narrow, faults):
    bench = HostBench()
    list(bench._paths())
    for nic in bench.nics[:narrow]:
        bench.set_hop(nic.port.nic, width=8)
    assert bench.run(30).faults == ["pcie-path-width"] * faults
    bench.clear()
    bench.reboot()
    assert bench.run(2 * GRACE).faults == []


def test_corrected_memory_errors_are_notices(bench):
    bench.memory = replace(bench.memory, corrected=5000)
    assert (bench.run(20).faults, bench.notices) == ([], ["host-memory-corrected"])


def test_an_uncorrected_memory_error_degrades_until_a_reboot(bench):
    bench.memory = replace(bench.memory, uncorrected=1)
    found = [("host-memory-uncorrected", "the host's memory", "degraded")]
    assert bench.run(10).found == found
    bench.memory = replace(bench.memory, uncorrected=0)  # As `reset_counters` does.
    assert bench.run(2 * GRACE).found == found
    bench.reboot()
    assert bench.run(20).faults == []


@pytest.mark.parametrize("reason", ["host-memory-uncorrected", "disk-failed"])
def test_a_poisoned_page_or_a_file_system_that_stops_is_a_notice(reason):
    bench = HostBench(overrides={reason: {"severity": "failed"}}).run(20)
    bench.host_line(reason, NODE, is_mild=True)
    assert (bench.run(20).faults, bench.notices) == ([], [reason])


@pytest.mark.parametrize("historic", [False, True])
def test_a_disabled_disk_degrades_until_a_reboot(historic):
    bench = HostBench()
    bench.host_line("disk-failed", "nvme2", historic=historic)
    assert bench.run(2 * GRACE).found == [("disk-failed", "nvme2", "degraded")]
    bench.reboot()
    assert bench.run(20).faults == []


def test_fabric_manager_is_down_after_five_minutes_until_it_runs(bench):
    bench.expects_fabric_manager = True
    assert bench.run(290).faults == []
    assert bench.run(20).found == [("fabric-manager-down", "Fabric Manager", "degraded")]
    bench.fabric_manager_runs = True
    assert bench.run(15).faults == []


@pytest.mark.parametrize("case", ["no switches", "processes are hidden", "a driver upgrade"])
def test_fabric_manager_is_not_missed_without_cause(bench, case):
    bench.expects_fabric_manager = case != "no switches"
    if case == "processes are hidden":
        bench.fabric_manager_runs = None
    if case == "a driver upgrade":
        bench.report(DriverState.PAUSED)
        for card in bench.cards:
            card.listed = False
    assert bench.run(2 * GRACE).raised == []


def test_another_machines_links_are_not_held_to_this_ones_best():
    bench = HostBench().run(20)
    for index, nic in enumerate(bench.nics):
        bench.replace_card(index)
        nic.rate /= 2
        bench.set_hop(nic.port.nic, width=8)
    bench.reboot()
    assert bench.run(120).raised == []
