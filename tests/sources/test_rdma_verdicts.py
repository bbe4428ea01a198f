"""From a NIC's files to the verdict, at the default times. What only looks broken stays quiet."""

import pytest

from gpuward.sim import files
from tests.support.reading_bench import refuse, training_overrides

HOUR, GRACE = 3600, 600
CABLED = pytest.mark.parametrize("kind", ["infiniband", "roce", "bond"])


def name_of(nic):
    """That of its last link."""
    return nic.links[-1].interface.name if nic.kind == "bond" else f"{nic.name}/1"


@pytest.fixture
def strict(watch):
    return lambda: watch(overrides=training_overrides())


@CABLED
def test_a_pulled_cable(node, gpus, watch, kind):
    nic, _ = node.add_rails(gpus, kind)
    bench = watch()
    nic.links[-1].set_down()
    assert bench.run(55).faults == []
    assert bench.run(15).found == [("rdma-port-down", name_of(nic), "degraded")]
    nic.links[-1].set_up()
    assert bench.run(280, step=20).faults == ["rdma-port-down"]
    assert bench.run(60, step=20).faults == []


@CABLED
def test_outages_that_only_a_counter_shows(node, gpus, watch, kind):
    nic, _ = node.add_rails(gpus, kind)
    bench = watch()
    nic.links[-1].flap(2)
    assert (bench.read_all().faults, bench.notices) == ([], ["rdma-flapping"])
    nic.links[-1].flap()
    assert bench.read_all().found == [("rdma-flapping", name_of(nic), "degraded")]
    assert bench.run(HOUR, step=600).faults == []


def test_outages_that_only_the_state_shows(node, gpus, watch):
    nic, _ = node.add_rails(gpus)
    nic.link.flap(255)
    bench = watch()
    for _ in range(3):
        assert bench.faults == []
        nic.link.set_down()
        bench.tick()
        nic.link.set_up()
        bench.read_all()
    assert bench.faults == ["rdma-flapping"]


def test_a_port_that_stays_down_does_not_hide_anothers_flapping(node, gpus, watch):
    down, flapping = node.add_rails(gpus)
    bench = watch()
    down.link.set_down()
    bench.run(70)
    flapping.link.flap(3)
    assert sorted(bench.read_all().faults) == ["rdma-flapping", "rdma-port-down"]


@pytest.mark.parametrize("unseen", ["a pod has it", "it cannot be read"])
def test_a_switchs_reboots_are_no_flapping_while_one_port_is_unseen(node, gpus, strict, unseen):
    nics, third = node.add_rails(gpus), node.add_nic()
    bench = strict()
    third.hide() if unseen == "a pod has it" else refuse(third.port / "state")
    for _ in range(3):
        for nic in nics:
            nic.link.flap()
        bench.read_all()
    assert bench.is_quiet


@CABLED
def test_a_link_that_comes_back_slower(node, gpus, watch, kind):
    nic, _ = node.add_rails(gpus, kind)
    bench = watch()
    nic.links[-1].set_rate(100)
    assert bench.run(70).found == [("rdma-rate", name_of(nic), "degraded")]
    nic.links[-1].set_rate(400)
    assert bench.run(10).faults == []


@pytest.mark.parametrize("kind", ["infiniband", "efa"])
def test_a_nic_that_leaves_the_bus(node, gpus, watch, kind):
    nic, _ = node.add_rails(gpus, kind)
    bench = watch()
    nic.unplug()
    assert bench.run(40).found == [("rdma-nic-lost", f"{nic.name}/1", "degraded")]
    assert bench.series("rdma_port_up", device=nic.name) == {"port=1": 0}
    assert bench.series("rdma_errors_total", device=nic.name) == {}
    nic.plug()
    assert bench.run(10).faults == []


def test_the_only_nic_leaves_while_the_agent_is_away(node, gpus, watch):
    nic = node.add_nic()
    bench = watch()
    nic.unplug()
    bench.restart()
    assert bench.run(40).faults == ["rdma-nic-lost"]


@pytest.mark.parametrize("trouble", ["the switch", "the subnet manager"])
def test_the_fabrics_trouble_fails_no_node(node, gpus, strict, trouble):
    nics = node.add_rails(gpus)
    bench = strict()
    for nic in nics:
        nic.link.set_down() if trouble == "the switch" else nic.link.await_subnet_manager()
    assert bench.run(70).found == [("rdma-fabric-down", "the RDMA fabric", "degraded")]
    for nic in nics:
        nic.link.set_up()
    assert bench.run(10).faults == []


def test_symbol_errors_in_three_minutes(node, gpus, watch):
    nic, _ = node.add_rails(gpus)
    bench = watch()
    for _ in range(3):
        assert bench.faults == []
        nic.count("symbol_error", 50)
        bench.run(80, step=20)
    assert bench.found == [("rdma-link-errors", "mlx5_0/1", "degraded")]
    assert bench.run(HOUR, step=600).faults == []


def test_symbol_errors_from_a_links_training_do_not_count(node, gpus, watch):
    nics = node.add_rails(gpus)
    bench = watch()
    for _ in range(4):
        for nic in nics:
            nic.link.set_down()
        bench.tick()
        for nic in nics:
            nic.count("symbol_error", 500)
            nic.link.set_up()
        bench.run(100, step=10)
    assert bench.is_quiet


def test_the_manuals_override_fails_the_three_starred_faults(node, gpus, strict):
    down, lost = node.add_rails(gpus)
    flapping, slow = node.add_nic(), node.add_nic()
    bench = strict()
    down.link.set_down()
    lost.unplug()
    flapping.link.flap(3)
    slow.link.set_rate(100)
    assert {reason: severity for reason, _, severity in bench.run(70).found} == {
        "rdma-port-down": "failed",
        "rdma-nic-lost": "failed",
        "rdma-flapping": "failed",
        "rdma-rate": "degraded",
    }


def test_ports_that_were_never_cabled_are_at_most_a_notice(node, gpus, strict):
    node.add_rails(gpus)
    dormant = node.add_nic()
    dormant.link.set_down()
    bench = strict().run(2 * GRACE, step=100)
    assert (bench.faults, bench.standing_notices) == ([], [("rdma-port-absent", "mlx5_2/1")])
    assert bench.series("rdma_port_expected", device="mlx5_2") == {"port=1": 0}
    dormant.link.set_up()
    assert bench.run(10).standing_notices == []


def test_a_second_port_that_is_never_provisioned(node, gpus, strict):
    nic, _ = node.add_rails(gpus)
    spare = {"state": "1: DOWN", "rate": "10 Gb/sec (4X SDR)", "link_layer": "InfiniBand"}
    files.write(nic.folder / "ports/2", spare)
    bench = strict().run(2 * GRACE, step=100)
    assert bench.series("rdma_port_up", device="mlx5_0") == {"port=1": 1, "port=2": 0}
    assert bench.is_quiet  # And the node has no /dev/infiniband/issm*, which nothing asks for.


def test_a_management_nic_that_flaps_and_takes_its_route_along(node, gpus, strict):
    management, rail = node.add_rails(gpus, "roce")
    node.host.route_through(management.interface, rail.interface)
    bench = strict()
    routes = node.folder / "proc/1/net/route"
    header, _, fallback = routes.read_text().splitlines()
    files.write(routes.parent, {"route": f"{header}\n{fallback}"})
    for _ in range(4):
        management.link.set_down()
        bench.run(100, step=25)
        management.link.set_up()
        bench.run(100, step=25)
    assert bench.rails == ["mlx5_1/1"]
    assert bench.is_quiet


def test_a_renamed_device_keeps_its_fault_only_while_it_is_down(node, gpus, watch):
    nic, _ = node.add_rails(gpus)
    bench = watch()
    nic.link.set_down()
    bench.run(70)
    nic.rename("ibp26s0")
    assert bench.run(60).raised == bench.faults == ["rdma-port-down"]
    assert bench.series("rdma_port_up", device="mlx5_0") == {}
    nic.link.set_up()
    assert bench.run(360, step=60).faults == []


@pytest.mark.parametrize("unreadable", ["the state", "its ports", "the list", "a pod has it"])
def test_a_nic_that_cannot_be_seen_has_not_vanished(node, gpus, strict, unreadable):
    nic, _ = node.add_rails(gpus)
    bench = strict()
    folder = {"its ports": nic.folder / "ports", "the list": node.folder / "sys/class/infiniband"}
    if unreadable == "the state":
        refuse(nic.port / "state")
    elif unreadable == "a pod has it":
        nic.hide()
    else:
        folder[unreadable].rename(node.folder / "away")
        folder[unreadable].touch()
    bench.run(2 * GRACE, step=100)
    assert bench.series("rdma_port_up", device="mlx5_0") == {}
    assert bool(bench.problems) == (unreadable != "a pod has it")
    if unreadable in folder:
        folder[unreadable].unlink()
        (node.folder / "away").rename(folder[unreadable])
    nic.plug()
    nic.link.set_up()
    assert bench.read_all().series("rdma_port_up", device="mlx5_0") == {"port=1": 1}
    assert bench.is_quiet
    assert bench.problems == []


@pytest.mark.parametrize("kind", ["roce", "bond"])
def test_an_interface_that_an_admin_takes_down(node, gpus, strict, kind):
    nic, _ = node.add_rails(gpus, kind)
    bench = strict()
    nic.links[-1].disable()
    for file in ("carrier", "speed"):
        refuse(nic.links[-1].interface / file)
    assert bench.run(2 * GRACE, step=100).ports[name_of(nic)].state == "disabled"
    nic.links[-1].set_up()
    assert bench.read_all().ports[name_of(nic)].rate == 50e9
    assert bench.is_quiet


def test_an_interface_that_a_pod_takes_and_gives_back_down(node, gpus, strict):
    nic, _ = node.add_rails(gpus, "roce")
    bench = strict()
    for _ in range(3):
        nic.link.set_up()
        bench.read_all()
        nic.link.flap(3)
        nic.link.interface.rename(node.folder / "pod")
        assert bench.run(30).ports["mlx5_0/1"].state == "active"
        (node.folder / "pod").rename(nic.link.interface)
        nic.link.disable()
        assert bench.run(70).ports["mlx5_0/1"].state == "disabled"
    assert bench.raised == []


def test_the_transports_counters_are_only_metrics(node, gpus, strict):
    nic, _ = node.add_rails(gpus)
    efa = node.add_nic("efa")
    bench = strict()
    for _ in range(5):
        for counter in ("rnr_nak_retry_err", "local_ack_timeout_err", "port_xmit_discards"):
            nic.count(counter, 10_000)
        efa.count("rx_drops", 10_000)
        bench.run(80, step=20)
    assert bench.is_quiet
