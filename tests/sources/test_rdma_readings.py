"""What is read of RDMA ports, and which of them are rails."""

import shutil
import threading

import pytest

from gpuward import config
from gpuward.sim import files
from gpuward.sources.host import files as host_files
from gpuward.sources.host.places import place_of
from gpuward.util.errors import InputError
from gpuward.util.tasks import MOST_SPARE_THREADS
from tests.support.reading_bench import blocking, refuse
from tests.support.tools import eventually

FIRST = {"device": "mlx5_0", "port": "1"}


@pytest.fixture
def impatient(monkeypatch):
    """Call it to wait less for reads from then on."""
    return lambda: monkeypatch.setattr(host_files, "PATIENCE", 0.1)


def test_state_rate_traffic_and_errors(node, gpus, watch):
    nic, _ = node.add_rails(gpus)
    nic.link.set_rate(2.5)
    for counter, amount in {
        "port_xmit_data": 10,
        "port_rcv_data": 2**40,
        "port_xmit_wait": 9,
    }.items():
        nic.count(counter, amount)
    for counter in ("symbol_error", "rnr_nak_retry_err", "lifespan", "rx_write_requests"):
        nic.count(counter, 7)
    bench = watch()
    assert bench.series("rdma_port_up", **FIRST) == {"": 1}
    assert bench.series("rdma_rate_bytes_per_second", **FIRST) == {"": 2.5e9 / 8}
    traffic = bench.series("rdma_bytes_total", **FIRST)
    assert traffic == {"direction=transmit": 40, "direction=receive": 2**42}
    assert bench.series("rdma_transmit_wait_ticks_total", **FIRST) == {"": 9}
    errors = bench.series("rdma_errors_total", **FIRST)
    assert {kind: count for kind, count in errors.items() if count} == {
        "kind=symbol_error": 7,
        "kind=rnr_nak_retry_err": 7,
    }
    assert bench.problems == []


def test_state_is_read_in_each_round_and_counters_in_every_fourth(node, gpus, watch):
    nic, _ = node.add_rails(gpus)
    bench = watch()
    nic.link.set_down()
    assert bench.tick().series("rdma_port_up", **FIRST) == {"": 0}
    assert bench.series("rdma_rate_bytes_per_second", **FIRST) == {}  # It shows a filler.
    outages = {**FIRST, "kind": "link_downed"}
    assert bench.tick().series("rdma_errors_total", **outages) == {"": 0}
    assert bench.tick().series("rdma_errors_total", **outages) == {"": 1}


@pytest.mark.parametrize(
    ("text", "state"),
    [("2: INIT", "init"), ("3: ARMED", "init"), ("5: ACTIVE_DEFER", "active"), ("0: NOP", None)],
)
def test_the_rarer_states(node, gpus, watch, text, state):
    files.write(node.add_nic().port, {"state": text})
    assert watch().ports["mlx5_0/1"].state == state


def test_a_stuck_counter_is_absent_until_it_is_reset(node, gpus, watch):
    nic, _ = node.add_rails(gpus)
    narrow = ("link_downed", "symbol_error", "local_link_integrity_errors")
    nic.count("port_rcv_errors", 255)  # It has 16 bits, and so is not stuck.
    nic.count("port_xmit_data", 2**32 - 1)
    for counter in narrow:
        nic.count(counter, 10**6)
    bench = watch()
    errors = bench.series("rdma_errors_total", **FIRST)
    assert errors["kind=port_rcv_errors"] == 255
    assert errors.keys().isdisjoint(f"kind={counter}" for counter in narrow)
    assert bench.series("rdma_bytes_total", **FIRST) == {"direction=receive": 0}
    files.write(nic.port / "counters", dict.fromkeys(narrow, 3))
    assert bench.read_all().series("rdma_errors_total", **FIRST)["kind=link_downed"] == 3
    assert bench.is_quiet


@pytest.mark.parametrize("text", ["N/A (no PMA)", "", "-1", "1.5", "18446744073709551615", None])
def test_a_counter_that_cannot_be_read_costs_only_itself(node, gpus, watch, text):
    nic, _ = node.add_rails(gpus)
    bench = watch()
    before = bench.series("rdma_errors_total")
    if text is None:
        (nic.port / "counters/symbol_error").unlink()
    else:
        files.write(nic.port / "counters", {"symbol_error": text})
    lost = before.keys() - bench.read_all().series("rdma_errors_total").keys()
    assert lost == {"device=mlx5_0,kind=symbol_error,port=1"}
    files.write(nic.port / "counters", {"symbol_error": 0})
    assert bench.read_all().series("rdma_errors_total") == before
    assert bench.is_quiet


def test_a_counter_that_gave_einval_is_never_read_again(node, gpus, watch):
    nic, _ = node.add_rails(gpus)
    refuse(nic.port / "counters/port_xmit_data")
    bench = watch()
    files.write(nic.port / "counters", {"port_xmit_data": 5})
    assert bench.run(300).series("rdma_bytes_total", **FIRST) == {"direction=receive": 0}


def test_a_rate_that_gave_einval_is_read_again_only_in_another_state(node, gpus, watch):
    nic, _ = node.add_rails(gpus)
    nic.link.set_down()
    refuse(nic.port / "rate")
    bench = watch()
    nic.link.set_up()
    assert bench.run(10).ports["mlx5_0/1"].rate == 50e9
    refuse(nic.port / "rate")
    bench.tick()
    nic.link.set_up()
    assert bench.run(30).ports["mlx5_0/1"].rate is None


def test_another_namespaces_sysfs_has_no_counters_and_that_is_said(node, gpus, watch):
    for nic in node.add_rails(gpus):
        shutil.rmtree(nic.port / "counters")
        shutil.rmtree(nic.port / "hw_counters")
    bench = watch()
    assert list(bench.series("rdma_port_up").values()) == [1, 1]
    assert bench.series("rdma_errors_total") == bench.series("rdma_bytes_total") == {}
    (problem,) = bench.problems
    assert "host.sysfs" in problem


def test_efa_counts_bytes_and_has_no_rate(node, gpus, watch):
    nic, _ = node.add_rails(gpus, "efa")
    nic.rename("rdmap16s27")
    nic.count("tx_bytes", 1001)
    nic.count("rx_drops", 5)
    bench = watch()
    assert bench.rails == ["efa_1/1", "rdmap16s27/1"]
    assert (
        bench.series("rdma_bytes_total", device="rdmap16s27")["direction=transmit,port=1"] == 1001
    )
    assert bench.series("rdma_errors_total", device="rdmap16s27")["kind=rx_drops,port=1"] == 5
    assert bench.series("rdma_rate_bytes_per_second") == {}


def test_a_bond_is_read_by_its_members(node, gpus, watch):
    bond, _ = node.add_rails(gpus, "bond")
    bond.rename("rocep1s0")
    bond.count("port_rcv_data", 1)
    bond.links[0].set_rate(200)
    bond.links[1].set_down()
    bench, own = watch(), {"device": "rocep1s0", "port": "1"}
    assert bench.series("rdma_port_up", **own) == {"member=eth0p0": 1, "member=eth0p1": 0}
    assert bench.series("rdma_rate_bytes_per_second", **own) == {"member=eth0p0": 25e9}
    assert bench.series("rdma_bytes_total", **own)["direction=receive"] == 4
    losses = bench.series("rdma_errors_total", **own, kind="carrier_down_count")
    assert losses == {"member=eth0p0": 0, "member=eth0p1": 1}


def test_a_virtual_function_is_skipped(node, gpus, watch):
    nic, virtual = node.add_rails(gpus)
    files.link(virtual.function.folder / "physfn", nic.function.folder)
    assert list(watch().ports) == ["mlx5_0/1"]


def test_the_nvswitches_management_function_is_never_opened(node, gpus, watch):
    nic = node.add_nic("switch-management")
    threads = threading.active_count()
    with blocking(*nic.port.glob("*counters/*"), nic.port / "state"):
        bench = watch().read_all()
        assert (bench.ports, bench.problems) == ({}, [])
        eventually(lambda: threading.active_count() <= threads + MOST_SPARE_THREADS)


def test_no_counter_is_opened_until_the_product_data_has_come(node, gpus, watch, impatient):
    nic = node.add_nic("switch-management")
    with blocking(nic.functions[1].folder / "vpd"):
        impatient()
        bench = watch()
        eventually(lambda: any("product data" in problem for problem in bench.tick().problems))
        assert bench.ports == {}
    eventually(lambda: not bench.tick().problems)
    assert bench.ports == {}


def test_a_capture_with_no_device_links(node, gpus, watch):
    nics = [node.add_nic(), node.add_nic(), node.add_nic("roce")]
    for nic in nics:
        (nic.folder / "device").unlink()
    bench = watch()
    assert bench.rails == ["mlx5_0/1", "mlx5_1/1"]
    assert list(bench.series("rdma_port_up").values()) == [1, 1, 1]
    nics[0].link.set_down()
    assert bench.run(70).faults == ["rdma-port-down"]
    nics[0].rename("ibp1s0")
    nics[0].link.set_up()
    assert bench.run(10).faults == []


@pytest.mark.parametrize("profile", ["h100", "k100"])
def test_each_port_is_tied_to_the_accelerators_on_its_switch(node, watch, profile):
    driver = node.add(profile, 3)
    node.add_nic("roce", node.add_switch(driver, 0, 1))
    node.add_nic("infiniband", node.add_switch(driver, 2))
    node.add_nic("infiniband")
    node.add_nic("roce")  # For storage.
    node.add_nic("roce", node.add_switch(driver))
    node.add_nic("infiniband").function.set_numa_node(1)
    bench = watch()
    keys = [card.key for card in bench.cards]
    mates = [list(reading.port.accelerators) for reading in bench.ports.values()]
    assert mates == [keys[:2], keys[2:], [], [], [], []]
    assert bench.rails == ["mlx5_0/1", "mlx5_1/1", "mlx5_2/1"]
    assert len(bench.series("rdma_affinity_info", device="mlx5_0")) == 2


def test_a_rail_stays_one_when_its_accelerator_falls_off_the_bus(node, gpus, watch):
    node.add_rails(gpus, "roce")
    bench = watch()
    node.unplug(gpus, 0)
    bench.cards[0].on_bus = False
    for _ in ("before a restart", "and after"):
        assert bench.read_all().rails == ["mlx5_0/1", "mlx5_1/1"]
        assert bench.ports["mlx5_0/1"].port.accelerators == (bench.cards[0].key,)
        bench.restart()


def ipv6_default(interface, metric=0x400, flags=0x3):
    nothing = "0" * 32
    numbers = f"{metric:08x} 00000001 00000000 {flags:08x}"
    return f"{nothing} 00 {nothing} 00 {nothing} {numbers} {interface}"


@pytest.mark.parametrize("way", ["ipv4", "ipv6", "a vlan", "the lower metric", "ipv4 first"])
@pytest.mark.parametrize("kind", ["roce", "bond"])
def test_the_default_routes_nic_is_no_rail(node, gpus, watch, kind, way):
    management, rail = node.add_rails(gpus, kind)
    interfaces, tables = node.folder / "sys/class/net", node.folder / "proc/1/net"
    if way == "ipv6":
        routes = ipv6_default("lo", 0, 0x200200), ipv6_default(management.interface)
        files.write(tables, {"ipv6_route": "\n".join(routes)})
    elif way == "a vlan":
        name = management.interface
        files.link(interfaces / f"vlan7/lower_{name}", interfaces / name)
        node.host.route_through("vlan7")
    else:
        node.host.route_through(management.interface)
    if way == "the lower metric":
        node.host.route_through(management.interface, rail.interface)
    if way == "ipv4 first":
        files.write(tables, {"ipv6_route": ipv6_default(rail.interface, 1)})
    assert {one.port.device for one in watch().ports.values() if one.port.is_rail} == {rail.name}


def test_a_nic_that_appears_later_is_read_in_full_at_once(node, gpus, watch):
    bench = watch()
    node.add_nic().count("port_xmit_data", 1)
    assert bench.tick().series("rdma_bytes_total", **FIRST)["direction=transmit"] == 4
    node.add_nic().count("port_xmit_data", 2)
    assert (
        bench.tick().series("rdma_bytes_total", device="mlx5_1")["direction=transmit,port=1"] == 8
    )
    assert bench.rails == ["mlx5_0/1", "mlx5_1/1"]


def test_a_nic_whose_files_are_still_appearing_is_looked_at_again(node, gpus, watch):
    bench = watch()
    counters = node.add_nic().port / "counters"
    counters.rename(node.folder / "not yet")
    assert bench.tick().series("rdma_bytes_total") == {}
    (node.folder / "not yet").rename(counters)
    assert len(bench.tick().series("rdma_bytes_total")) == 2


def test_old_counters_are_not_shown_when_rdma_is_turned_on_again(node, gpus, watch):
    nic = node.add_nic()
    bench = watch()
    for enabled in ("false", "true"):
        nic.count("port_rcv_data", 1)
        bench.watcher.reconfigure(config.load(None, [f"rdma.enabled={enabled}"], {}))
        bench.tick()
    assert bench.series("rdma_bytes_total", **FIRST)["direction=receive"] == 8


def test_a_counter_that_blocks_costs_only_itself(node, gpus, watch, impatient):
    nic, _ = node.add_rails(gpus)
    bench = watch()
    before = bench.series("rdma_errors_total")
    impatient()
    with blocking(nic.port / "counters/link_downed"):
        lost = {"device=mlx5_0,kind=link_downed,port=1"}
        eventually(
            lambda: before.keys() - bench.read_all().series("rdma_errors_total").keys() == lost
        )
        assert bench.problems == [
            "Cannot read the counters of the RDMA device mlx5_0 (a read does not return)"
        ]
    eventually(lambda: bench.read_all().series("rdma_errors_total") == before)
    assert bench.problems == []


def test_a_stuck_nic_is_unknown_and_gets_no_more_threads(node, gpus, watch, impatient):
    stuck, other = node.add_rails(gpus)
    bench, threads = watch(), threading.active_count()
    impatient()
    with blocking(stuck.port / "state", stuck.port / "rate", *stuck.port.glob("*counters/*")):
        other.count("port_rcv_data", 1)
        bench.run(120)
        stuck.rename("ibp1s0")
        expected = {
            "device=mlx5_1,direction=receive,port=1": 4,
            "device=mlx5_1,direction=transmit,port=1": 0,
        }
        eventually(lambda: bench.read_all().series("rdma_bytes_total") == expected)
        assert bench.series("rdma_port_up") == {"device=mlx5_1,port=1": 1}
        most = threads + 2 * host_files.MOST_STUCK + MOST_SPARE_THREADS
        eventually(lambda: threading.active_count() <= most)
        files.write(stuck.port, {"state": "1: DOWN"})
    # The reads that end now still say that it is active.
    eventually(lambda: bench.tick().ports["ibp1s0/1"].state is not None)
    assert bench.ports["ibp1s0/1"].state == "down"
    assert bench.raised == []


def test_a_number_that_no_counter_can_hold_is_absent(node, gpus, watch):
    nic, _ = node.add_rails(gpus)
    files.write(nic.port, {"counters/port_xmit_data": "9" * 400, "rate": "9" * 400 + " Gb/sec"})
    bench = watch()
    assert bench.series("rdma_bytes_total", **FIRST) == {"direction=receive": 0}
    assert bench.series("rdma_rate_bytes_per_second", **FIRST) == {}


def test_a_route_through_one_port_leaves_the_other_a_rail(node, gpus, watch):
    nic = node.add_nic()
    files.write(nic.folder / "ports/2", {"state": "4: ACTIVE", "link_layer": "Ethernet"})
    files.write(nic.function.folder / "net/eno2", {"dev_port": 1, "flags": "0x1003"})
    node.host.route_through("eno2")
    assert watch().rails == ["mlx5_0/1"]


def test_a_device_that_turns_out_to_be_a_virtual_function_is_dropped(node, gpus, watch):
    first, late = node.add_rails(gpus)
    bench = watch()
    files.link(late.function.folder / "physfn", first.function.folder)
    assert list(bench.run(130).ports) == ["mlx5_0/1"]


@pytest.mark.parametrize(
    ("one", "other", "shared"),
    [
        ("00:01.0/10:00.0/11:00.0/12:00.0", "00:01.0/10:00.0/11:01.0/13:00.0", 2),
        ("00:01.0/11:00.0/12:00.0", "00:01.0/11:01.0/13:00.0", 1),  # A switch with no root port.
        ("00:01.0/10:01.0", "00:01.0/10:02.0", 0),  # A plain bridge, as in a virtual machine.
        ("00:01.0/10:00.0", "00:02.0/11:00.0", 0),
        ("00:01.0", "00:02.0", 0),
    ],
)
def test_which_functions_share_a_switch(tmp_path, one, other, shared):
    def place(path):
        folder = tmp_path.joinpath("pci0000:00", *(f"0000:{part}" for part in path.split("/")))
        folder.mkdir(parents=True)
        return place_of(str(folder))

    assert place(one).closeness(place(other)) == shared


def test_a_copy_of_sysfs_whose_device_links_have_become_folders(node, gpus, watch):
    port = {"ports/1/state": "4: ACTIVE", "ports/1/link_layer": "InfiniBand"}
    for name, own in {
        "mlx5_0": {"device/uevent": "DRIVER=mlx5_core\nPCI_SLOT_NAME=0000:5e:00.0"},
        "mlx5_1": {"device/physfn/vendor": "0x15b3"},
        "mlx5_2": {"device/vpd": "SMDL=SW_MNG"},
    }.items():
        files.write(node.folder / "sys/class/infiniband" / name, port | own)
    assert [one.port.id for one in watch().ports.values()] == ["0000:5e:00.0/1"]


def test_a_number_of_ports_is_refused():
    with pytest.raises(InputError, match="write a list of devices"):
        config.load(None, ["rdma.ports=8"], {})
