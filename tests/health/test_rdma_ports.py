"""Each verdict on an RDMA port is raised and cleared, and what only looks like one stays quiet."""

import pytest

from gpuward.model.rdma import LinkState
from tests.support.host_bench import NDR, HostBench, Nic

HOUR, GRACE = 3600, 600
STARRED = ("rdma-port-down", "rdma-nic-lost", "rdma-flapping")
TRAINING = {reason: {"severity": "failed"} for reason in STARRED}


@pytest.fixture
def bench():
    return HostBench().run(20)


def flap(bench, nic, seconds_down=10):
    nic.go_down()
    bench.run(seconds_down)
    nic.come_up()
    bench.run(200)


def test_a_port_is_down_after_a_minute_and_well_after_five(bench):
    bench.nics[1].go_down()
    assert bench.run(55).faults == []
    assert bench.run(15).found == [("rdma-port-down", "mlx5_1/1", "degraded")]
    assert (bench.verdict.node, set(bench.health)) == ("degraded", {"healthy"})
    bench.nics[1].come_up()
    assert bench.run(290).faults == ["rdma-port-down"]
    assert bench.run(20).verdict.node == "healthy"


def test_a_port_that_is_down_stays_so_through_a_restart_and_a_reboot(bench):
    bench.nics[1].go_down()
    bench.run(70).restart()
    assert bench.run(10).faults == ["rdma-port-down"]
    bench.reboot()
    assert bench.run(2 * GRACE).faults == ["rdma-port-down"]
    bench.nics[1].come_up()
    assert bench.run(320).faults == []


def test_a_port_that_goes_down_while_the_agent_is_away_is_found(bench):
    bench.nics[1].go_down()
    bench.restart()
    assert bench.run(70).faults == ["rdma-port-down"]


def test_a_port_that_is_cleared_while_down_is_no_longer_expected(bench):
    bench.nics[1].go_down()
    bench.run(70).clear()
    assert bench.run(HOUR, 30).faults == []


@pytest.mark.parametrize("overrides", [None, TRAINING])
def test_a_switch_that_reboots_fails_no_node(overrides):
    bench = HostBench(overrides=overrides).run(20)
    for _ in range(3):
        for nic in bench.nics:
            nic.go_down()
        assert bench.run(180).found == [("rdma-fabric-down", "the RDMA fabric", "degraded")]
        for nic in bench.nics:
            nic.state = LinkState.INIT
        bench.run(30)
        for nic in bench.nics:
            nic.come_up()
            bench.run(10)
        assert bench.run(20).faults == []
    assert set(bench.raised) == {"rdma-fabric-down"}


def test_a_port_that_waits_for_the_subnet_manager_is_the_fabrics_trouble(bench):
    bench.nics[2].state = LinkState.INIT
    assert bench.run(70).faults == ["rdma-fabric-down"]
    bench.nics[2].come_up()
    assert bench.run(15).faults == []


def test_a_reboot_does_not_mend_the_fabric(bench):
    for nic in bench.nics:
        nic.go_down()
    bench.run(70).reboot()
    assert bench.run(2 * GRACE).faults == ["rdma-fabric-down"]
    bench.clear()
    assert bench.run(2 * GRACE).faults == []


def test_a_rail_that_was_up_in_the_last_boot_is_only_a_notice(bench):
    bench.nics[3].become(model="another")
    bench.run(10).nics[3].state = LinkState.DOWN
    bench.reboot()
    assert bench.run(GRACE - 20).standing_notices == []
    assert bench.run(40).standing_notices == [("rdma-port-absent", "mlx5_3/1")]
    assert bench.verdict.node == "healthy"
    bench.nics[3].come_up()
    assert bench.run(15).standing_notices == []


@pytest.mark.parametrize("overrides", [None, TRAINING])
def test_twelve_fitted_and_eight_cabled_are_no_fault(overrides):
    bench = HostBench(8, overrides=overrides)
    bench.nics += [Nic(n) for n in range(8, 12)]
    for nic in bench.nics[8:]:
        nic.state = LinkState.DOWN
    assert bench.run(HOUR, 30).raised == []
    assert {reason for reason, _ in bench.standing_notices} == {"rdma-port-absent"}


def test_a_second_port_that_is_never_provisioned_is_not_even_a_notice():
    bench = HostBench(overrides=TRAINING)
    bench.nics.append(spare := Nic(9, address=bench.nics[0].port.nic.replace(".0", ".1")))
    spare.state = LinkState.DOWN
    for _ in range(2):
        bench.run(2 * GRACE, 30).reboot()
    assert bench.events == []


def test_a_management_nic_is_never_judged():
    bench = HostBench(overrides=TRAINING)
    bench.nics.append(management := Nic(9, is_rail=False, link_layer="Ethernet"))
    bench.run(20)
    for _ in range(4):
        flap(bench, management, 90)
    bench.host_line("rdma-nic-lost", management.port.nic)
    management.is_on_the_bus = False
    assert bench.run(GRACE).events == []


def test_a_device_that_is_renamed_keeps_no_fault_for_ever(bench):
    nic = bench.nics[0]
    nic.go_down()
    bench.run(70)
    nic.become(device="mlx5_ib0")
    nic.come_up()
    assert bench.run(320).faults == []
    assert bench.raised == ["rdma-port-down"]


def test_a_port_that_cannot_be_read_is_neither_lost_nor_mended(bench):
    bench.nics[0].state = None
    bench.nics[1].go_down()
    assert bench.run(70).found == [("rdma-port-down", "mlx5_1/1", "degraded")]
    bench.nics[1].state = None
    assert bench.run(HOUR, 30).found == [("rdma-port-down", "mlx5_1/1", "degraded")]


def test_a_device_that_a_pod_has_taken_is_not_lost(bench):
    bench.nics[0].is_listed = False
    assert bench.run(HOUR, 30).events == []


def test_a_port_that_an_admin_takes_down_is_no_fault(bench):
    for _ in range(4):
        bench.nics[0].go_down()
        bench.nics[0].state = LinkState.DISABLED
        bench.run(200).nics[0].come_up()
        bench.run(200)
    assert bench.events == []


def test_a_nic_that_leaves_the_bus_is_lost_until_it_is_back(bench):
    bench.nics[2].is_on_the_bus = False
    assert bench.run(25).faults == []
    assert bench.run(15).found == [("rdma-nic-lost", "mlx5_2/1", "degraded")]
    bench.nics[2].is_on_the_bus = True
    assert bench.run(15).faults == []


def test_a_nic_that_is_still_gone_after_a_reboot_becomes_a_notice(bench):
    bench.nics[2].is_on_the_bus = False
    bench.run(40).reboot()
    assert bench.run(GRACE + 30).faults == []
    assert bench.standing_notices == [("rdma-port-absent", "mlx5_2/1")]


@pytest.mark.parametrize("way_out", ["recovery", "reboot", "a new driver"])
def test_a_nic_that_its_driver_gives_up_is_lost_though_it_reads_as_active(bench, way_out):
    address = bench.nics[2].port.nic
    bench.host_line("rdma-nic-lost", address)
    assert bench.found == [("rdma-nic-lost", "mlx5_2/1", "degraded")]
    assert bench.run(GRACE).found == [("rdma-nic-lost", "mlx5_2/1", "degraded")]
    if way_out == "reboot":
        bench.reboot()
    elif way_out == "recovery":
        bench.host_line("rdma-nic-recovered", address)
    else:
        bench.nics[2].is_listed = False
        assert bench.run(15).faults
        bench.nics[2].is_listed = True
    assert bench.run(15).faults == []


def test_an_old_failure_of_a_nic_that_is_active_now_is_only_a_notice():
    bench = HostBench()
    bench.host_line("rdma-nic-lost", bench.nics[2].port.nic, historic=True)
    assert (bench.run(GRACE).raised, bench.notices) == ([], ["rdma-nic-lost"])


@pytest.mark.parametrize("reason", ["rdma-nic-firmware", "rdma-module"])
def test_the_drivers_other_lines_are_notices(bench, reason):
    bench.host_line(reason, bench.nics[0].port.nic)
    assert (bench.run(20).faults, bench.notices) == ([], [reason])


@pytest.mark.parametrize("seconds_down", [0, 10], ids=["only in the counter", "in both"])
@pytest.mark.parametrize("before", [0, 200])
def test_three_outages_in_an_hour_flap_until_an_hour_without(seconds_down, before):
    bench = HostBench()
    nic = bench.nics[1]
    nic.outages = before
    bench.run(20)
    for _ in range(2):
        flap(bench, nic, seconds_down)
    assert (bench.faults, bench.notices) == ([], ["rdma-flapping"] * 2)
    flap(bench, nic, seconds_down)
    assert bench.found == [("rdma-flapping", "mlx5_1/1", "degraded")]
    bench.restart()
    assert bench.run(HOUR - 300, 30).faults == ["rdma-flapping"]
    assert bench.run(120, 30).faults == []


def test_outages_are_counted_from_the_state_where_the_counter_is_stuck(bench):
    bench.nics[1].outages = None
    for _ in range(3):
        assert bench.faults == []
        flap(bench, bench.nics[1])
    assert bench.faults == ["rdma-flapping"]


def test_an_outage_that_the_counter_shows_later_is_still_one(bench):
    nic = bench.nics[1]
    for _ in range(2):
        nic.state = LinkState.DOWN
        bench.run(10)
        nic.come_up()
        bench.run(20)
        nic.outages += 1
        bench.run(10)
    assert bench.faults == []


def test_three_outages_between_two_readings_flap(bench):
    bench.nics[1].outages += 3
    assert bench.run(5).faults == ["rdma-flapping"]


def test_outages_from_days_when_nobody_looked_are_not_an_hours(bench):
    bench.nics[1].outages += 3
    bench.restart()
    assert bench.run(20).faults == []


def test_a_restart_after_a_reboot_does_not_prolong_flapping(bench):
    bench.nics[1].outages += 3
    bench.run(5).reboot()
    assert bench.run(HOUR - 300, 60).faults == ["rdma-flapping"]
    bench.restart()
    assert bench.run(420, 60).faults == []


def test_outages_that_are_far_apart_or_a_zeroed_counter_do_not_flap(bench):
    for _ in range(4):
        flap(bench, bench.nics[1])
        bench.run(HOUR / 2, 60)
    bench.nics[1].outages = 0
    assert bench.run(20).raised == []


def test_a_port_that_has_been_faster_is_slow_even_after_a_reboot(bench):
    bench.nics[0].rate = NDR / 2
    assert bench.run(55).faults == []
    assert bench.run(15).found == [("rdma-rate", "mlx5_0/1", "degraded")]
    bench.reboot()
    assert bench.run(2 * GRACE).faults == ["rdma-rate"]
    bench.nics[0].rate = NDR
    assert bench.run(15).faults == []


def test_a_port_that_is_only_slower_than_like_cards_is_a_notice():
    bench = HostBench(overrides={"rdma-rate": {"severity": "failed"}})
    bench.nics[0].rate = NDR / 2
    bench.nics[1].become(model="CX6")
    bench.nics[1].rate = NDR / 2
    assert bench.run(GRACE).raised == []
    assert bench.standing_notices == [("rdma-rate", "mlx5_0/1")]


def test_a_slower_rate_is_normal_once_cleared_or_on_a_new_nic():
    bench = HostBench()
    bench.nics[1].become(guid="old")
    bench.run(20).nics[0].rate = NDR / 2
    bench.run(70).clear()
    bench.nics[1].become(guid="new")
    bench.nics[1].rate = NDR / 2
    assert bench.run(GRACE).raised == ["rdma-rate"]
    assert bench.faults == []


def test_symbol_errors_in_three_minutes_degrade_until_an_hour_without(bench):
    for _ in range(3):
        assert bench.faults == []
        bench.nics[3].symbol_errors += 41
        bench.run(300)
    assert bench.found == [("rdma-link-errors", "mlx5_3/1", "degraded")]
    assert bench.run(HOUR - 400, 20).faults == ["rdma-link-errors"]
    assert bench.run(200, 20).faults == []


@pytest.mark.parametrize("errors", [(5000, 0, 0), (40, 40, 40), (5000, -5000, 0)])
def test_one_burst_a_trickle_or_old_symbol_errors_are_no_fault(errors):
    bench = HostBench()
    bench.nics[3].symbol_errors = 60_000
    bench.run(20)
    for more in errors:
        bench.nics[3].symbol_errors += more
        bench.run(300)
    assert bench.events == []


def test_named_ports_must_be_up_and_no_others():
    bench = HostBench(rdma_ports=("mlx5_0", "mlx5_1/1", "mlx5_9"))
    bench.nics[1].state = LinkState.DOWN
    bench.run(20).nics[2].go_down()
    assert bench.run(GRACE - 60).faults == []
    assert [where for _, where, _ in bench.run(120).found] == ["mlx5_1/1", "mlx5_9"]
    bench.reconfigure(rdma_ports=("mlx5_0",))
    assert bench.run(320).faults == []


def test_turning_rdma_off_clears_its_faults(bench):
    bench.nics[1].go_down()
    bench.run(70).reconfigure(rdma_enabled=False)
    assert bench.faults == bench.run(GRACE).faults == []


def test_the_override_fails_the_starred_faults_and_the_node_returns():
    bench = HostBench(overrides=TRAINING).run(20)
    assert bench.stage == "passed"
    bench.nics[0].go_down()
    bench.nics[1].go_down()
    assert {severity for *_, severity in bench.run(70).found} == {"failed"}
    assert (len(bench.incidents), bench.stage) == (1, "failed")
    assert bench.verdict.has_failed_only_from_outside
    bench.nics[2].is_on_the_bus = False
    assert not bench.run(40).verdict.has_failed_only_from_outside
    for nic in bench.nics:
        nic.is_on_the_bus = True
        nic.come_up()
    assert (bench.run(330).verdict.node, bench.stage) == ("healthy", "passed")
    assert bench.failures == [0] * 4
