"""What the agent reads of Hygon's DCUs, through either generation of ROCm SMI."""

import sys

import pytest

from gpuward.sim.profiles import GIB, Part
from gpuward.sim.state import ABSENT
from tests.support import references, tools
from tests.support.agent import GPUWARD
from tests.support.made_up_sysfs import MadeUpSysfs, write
from tests.support.references import only_readings

HYGON, AMD = "0x1d94", "0x1002"

SIMULATED = {
    "utilization_ratio": 0.76,
    "memory_utilization_ratio": 0.38,
    "memory_used_bytes": 41 * GIB,
    "memory_total_bytes": 64 * GIB,
    "temperature_celsius{sensor=gpu}": 58,
    "temperature_celsius{sensor=hotspot}": 66.5,
    "temperature_celsius{sensor=memory}": 62,
    "temperature_limit_celsius{limit=critical,sensor=memory}": 95,
    "temperature_limit_celsius{limit=shutdown,sensor=gpu}": 105,
    "power_watts": 243,
    "power_limit_watts": 350,
    "energy_joules_total": 1_440_000,
    "clock_hertz{clock=sm}": 1.27e9,
    "clock_hertz{clock=graphics}": 1.27e9,
    "clock_hertz{clock=memory}": 875e6,
    "clock_max_hertz{clock=sm}": 1.4e9,
    "ecc_errors_total{type=corrected}": 3,
    "ecc_block_errors_total{block=umc,type=corrected}": 3,
    "ecc_block_errors_total{block=gfx,type=corrected}": 0,
    "bad_pages{status=reserved}": 3,
    "bad_pages{status=pending}": 2,
    "bad_pages{status=unreservable}": 1,
    "pcie_link_generation": 4,
    "pcie_link_max_generation": 5,
    "pcie_link_width": 8,
    "pcie_link_max_width": 16,
    "pcie_replays_total": 0,
    "pcie_throughput_bytes_per_second{direction=receive}": 90_000 * 256,
    "hylink_error_status": 0,
    "compute_units": 120,
    "unassigned_memory_bytes": 64 * GIB,
    "process_memory_used_bytes{pid=40162}": 2 * GIB,
    "process_occupancy_ratio{pid=40162}": 0.7,
}

ON_MADE_UP_SYSFS = {
    "utilization_ratio": 0.37,
    "memory_utilization_ratio": 0.12,
    "memory_used_bytes": 5 * GIB,
    "memory_total_bytes": 64 * GIB,
    "temperature_celsius{sensor=gpu}": 48.5,
    "temperature_celsius{sensor=hotspot}": 55,
    "temperature_celsius{sensor=memory}": 51,
    "temperature_limit_celsius{limit=critical,sensor=gpu}": 100,
    "power_watts": 123,
    "power_limit_watts": 350,
    **{f"clock_hertz{{clock={clock}}}": 1.27e9 for clock in ("sm", "graphics")},
    **{f"clock_max_hertz{{clock={clock}}}": 1.4e9 for clock in ("sm", "graphics")},
    "clock_hertz{clock=memory}": 875e6,
    "clock_max_hertz{clock=memory}": 875e6,
    "ecc_errors_total{type=corrected}": 8,
    "ecc_errors_total{type=uncorrected}": 0,
    "ecc_block_errors_total{block=umc,type=corrected}": 7,
    "ecc_block_errors_total{block=umc,type=uncorrected}": 0,
    "ecc_block_errors_total{block=gfx,type=corrected}": 1,
    "ecc_block_errors_total{block=gfx,type=uncorrected}": 0,
    "bad_pages{status=reserved}": 2,
    "bad_pages{status=pending}": 0,
    "bad_pages{status=unreservable}": 0,
    "pcie_link_generation": 4,
    "pcie_link_max_generation": 4,
    "pcie_link_width": 16,
    "pcie_link_max_width": 16,
    "pcie_replays_total": 4,
    "pcie_throughput_bytes_per_second{direction=transmit}": 100 * 256,
    "pcie_throughput_bytes_per_second{direction=receive}": 200 * 256,
    "hylink_error_status": 0,
}


@pytest.fixture
def real_library():
    return tools.require_debian_file("usr/lib/**/librocm_smi64.so.1")


@pytest.mark.parametrize(("profile", "links"), [("k100", 3), ("k100-v2", 0)])
def test_both_generations_give_the_same_readings(node, start_agent, profile, links):
    card = node.add(profile, 2).devices[1]
    card.retired_uncorrected, card.retired_pending, card.unreservable_pages = 3, 2, 1
    card.pcie_width = 8
    page = start_agent().until(lambda page: SIMULATED.keys() <= page.of_device(1).keys())
    readings = page.of_device(1)
    assert {name: readings[name] for name in SIMULATED} == SIMULATED
    assert page.values("hylink_state", gpu=1) == [1] * links
    assert page.select("device_info", gpu=1, uuid="DCU-SIM0000000162", pci="0000:a2:00.0")


def test_hylink_errors_add_up_though_reading_clears_them(node, start_agent):
    driver = node.add("k100", 1)
    card = driver.devices[0]
    card.link_error_clears, card.link_error = 1, 1
    agent = start_agent("sampling.interval=50ms")
    agent.until(lambda page: page.value("hylink_errors_total") == 1)
    driver.slice(0, [Part(0, "", 8 * GIB, 15)])  # This brings a new plan.
    agent.until(lambda page: page.values("vdcu_compute_units"))
    card.link_error = 2
    agent.until(
        lambda page: (
            page.values("hylink_errors_total") + page.values("hylink_error_status") == [3, 0]
        )
    )


def test_no_active_clock_level_is_no_reading(node, start_agent):
    node.add("k100", 1).devices[0].core_clock = ABSENT
    page = start_agent().until(lambda page: page.value("device_up"))
    assert [labels["clock"] for labels, _ in page.select("clock_hertz")] == ["memory"]


def test_without_libhydmi_the_blocking_call_gives_utilisation(node, start_agent):
    card = node.add("k100-vdcu", 1).devices[0]
    agent = start_agent("dcu.dmi_library=none")
    assert not agent.until(lambda page: page.value("utilization_ratio")).values(
        "vdcu_compute_units"
    )
    card.utilization = 11
    agent.until(lambda page: page.value("utilization_ratio") == 0.11)


def test_vdcus_come_and_go(node, start_agent):
    driver = node.add("k100-vdcu", 2)
    agent = start_agent()
    page = agent.until(lambda page: page.values("vdcu_compute_units") == [30, 60, 30, 60])
    assert page.value("vdcu_memory_used_bytes", gpu=1, vdcu=4) == 8 * GIB
    assert page.value("vdcu_utilization_ratio", gpu=1, vdcu=5) == 0.8
    driver.slice(1, [Part(3, "", 8 * GIB, 15)])
    page = agent.until(lambda page: page.values("vdcu_compute_units") == [30, 60, 15])
    assert page.value("vdcu_memory_total_bytes", gpu=1, vdcu=7) == 8 * GIB


def test_a_process_on_two_cards_is_not_counted_twice(node, start_agent):
    driver = node.add("k100-v2", 2, without=["rsmi_compute_process_info_by_device_get"])
    for index in (0, 1):
        driver.start_process(index, 9, GIB, 10)
    page = start_agent().until(lambda page: len(page.values("process_memory_used_bytes")) >= 2)
    assert not page.values("process_memory_used_bytes", pid=9)


@pytest.mark.parametrize("profile", ["k100", "k100-v2"])
def test_driver_notifications_are_counted(node, start_agent, profile):
    driver = node.add(profile, 2)
    agent = start_agent()

    def counted(page):
        driver.send_event(1, 2)
        return page.value("dcu_events_total", gpu=1, event="thermal_throttle")

    assert not agent.until(counted).faults()


def test_debians_library_on_a_made_up_sysfs(tmp_path, start_agent, real_library):
    sysfs = MadeUpSysfs(tmp_path / "sys", [HYGON, HYGON])
    sysfs.start_process(4242, card=1, memory=3 * GIB)
    agent = start_agent(f"dcu.library={real_library}", command=sysfs.wrap(*GPUWARD, "run"))
    page = agent.until(lambda page: ON_MADE_UP_SYSFS.keys() <= page.of_device(0).keys())
    assert only_readings(page.of_device(0)) == ON_MADE_UP_SYSFS
    assert page.select("device_info", gpu=1, vendor="hygon", serial="TS1", pci="0000:44:00.0")
    agent.until(lambda page: page.value("process_memory_used_bytes", gpu=1, pid=4242) == 3 * GIB)

    write(sysfs.cards[0], {"hwmon/hwmon0/temp1_input": 61000, "pp_dpm_sclk": "0: 600Mhz"})
    agent.until(lambda page: page.value("temperature_celsius", gpu=0, sensor="gpu") == 61)
    agent.until(lambda page: page.value("clock_hertz", gpu=0, clock="sm") is None)

    sysfs.cards[1].rename(tmp_path / "pulled")
    page = agent.until(lambda page: page.values("device_up") == [1, 0])
    assert not only_readings(page.of_device(1))
    assert page.select("device_up", uuid="DCU-TS1")
    (tmp_path / "pulled").rename(sysfs.cards[1])
    agent.until(lambda page: ON_MADE_UP_SYSFS.keys() <= page.of_device(1).keys())


@pytest.mark.parametrize(("setting", "cards"), [("auto", 0), ("path", 1)])
def test_another_vendors_card_is_taken_only_from_a_named_library(
    tmp_path, start_agent, real_library, setting, cards
):
    sysfs = MadeUpSysfs(tmp_path / "sys", [AMD])
    (tmp_path / "host/opt/hyhal/lib").mkdir(parents=True)
    (tmp_path / "host/opt/hyhal/lib/librocm_smi64.so").write_bytes(real_library.read_bytes())
    library = real_library if setting == "path" else setting
    settings = f"dcu.library={library}", f"host.root={tmp_path / 'host'}"
    agent = start_agent(*settings, command=sysfs.wrap(*GPUWARD, "run"))
    if not cards:
        tools.eventually(lambda: "only other vendors' cards" in agent.log)
    assert agent.scrape().values("device_up") == [1] * cards


def test_the_hardware_check_reads_rocm_smis_output(tmp_path, real_library, monkeypatch):
    sysfs = MadeUpSysfs(tmp_path / "sys", [AMD])
    write(sysfs.root, {"module/amdgpu/initstate": "live"})
    monkeypatch.setenv("LD_LIBRARY_PATH", str(real_library.parent))
    program = tools.require_debian_file("usr/**/rocm_smi.py")
    (shown,) = references.from_hy_smi(*sysfs.wrap(sys.executable, program))
    assert shown == {name: ON_MADE_UP_SYSFS[name] for name in references.HY_SMI}
