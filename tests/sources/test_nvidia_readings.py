"""What the agent reads of NVIDIA's GPUs, held against pynvml and nvidia-smi."""

import re

import pytest

from gpuward.model.vendors import Vendor
from gpuward.sim.node import SimulatedNode
from gpuward.sim.profiles import GIB, PROFILES, Part
from gpuward.sim.state import ABSENT
from tests.hardware.check import check, differences
from tests.support import references
from tests.support.references import only_readings
from tests.support.sampling import after_cycles
from tests.support.tools import eventually, outside_data

NVIDIA_PROFILES = [name for name, profile in PROFILES.items() if profile.vendor is Vendor.NVIDIA]
NVIDIA_PROFILES.remove("jetson")  # It has no readings.


def make_readings_distinct(gpu, salt):
    """Healthy devices are mostly zeros, which would hide two readings being swapped."""
    counters = "ecc_uncorrected lifetime_uncorrected remapped_uncorrected retired_uncorrected"
    for number, name in enumerate([*counters.split(), "pcie_replays", "jpeg"]):
        if getattr(gpu, name) != ABSENT:
            setattr(gpu, name, 20 + number + salt)
    for name, value in (("remap_pending", salt), ("remap_failed", 1 - salt), ("pstate", 2)):
        if getattr(gpu, name) != ABSENT:
            setattr(gpu, name, value)
    gpu.fan, gpu.recovery_action, gpu.pcie_width = 44, 3, min(gpu.pcie_width, 8)
    gpu.throttle_reasons = (0b101001101, 0b011100010)[salt]
    for number, link in enumerate(gpu.links):
        link.replays, link.recoveries = 100 + number, 200 + number
        link.crc_errors, link.symbol_errors = 300 + number, 400 + number
    gpu.memory_unrepairable, gpu.channel_repair_pending, gpu.inforom_corrupt = salt, salt, 1 - salt
    gpu.tpc_repair_pending, gpu.bank_repair_pending = 1 - salt, 1
    gpu.links[3].state, gpu.links[4].asleep = 0, 1
    gpu.persistence_mode, gpu.compute_mode, gpu.default_power_limit = salt, 2 + salt, 65_500
    gpu.ecc_mode, gpu.pending_ecc_mode = salt, 1 - salt
    gpu.auto_boost, gpu.virtualization_mode = 1 - salt, salt


@pytest.mark.parametrize("profile", NVIDIA_PROFILES)
def test_every_reading_agrees_with_pynvml(node, start_agent, tmp_path, profile):
    driver = node.add(profile, 2)
    for index, gpu in enumerate(driver.devices):
        make_readings_distinct(gpu, index)
    agent = start_agent(*references.turning_on_extras(tmp_path))
    for index, expected in enumerate(references.from_pynvml(driver.library, "--extras")):
        page = agent.until(lambda page, i=index, e=expected: e.keys() <= page.of_device(i).keys())
        assert len(expected) > 30
        assert only_readings(page.of_device(index)) == pytest.approx(expected, rel=1e-12)
    assert page.values("readings_dropped_total") == page.values("read_errors_total") == [0, 0]


@pytest.mark.parametrize("profile", ["t4", "a100", "h100", "gb200"])
def test_profiles_report_what_the_real_model_does(node, start_agent, profile):
    real = references.from_nvidia_smi(outside_data(f"nvidia-smi/qx-{profile}.xml").read_text())[0]
    node.add(profile, 1)
    ours = start_agent().until(lambda page: page.value("device_up")).of_device(0)
    shown = ours.keys() & references.NVIDIA_SMI.keys()
    if profile == "h100":  # NVML gives these too, but nvidia-smi shows only the margins.
        shown = {name for name in shown if not name.startswith("temperature_limit")}
    assert shown == real.keys()
    fixed = [name for name in real if "limit" in name or "max" in name or "total_bytes" in name]
    assert {name: ours[name] for name in fixed} == {name: real[name] for name in fixed}


def test_identity_and_labels(node, start_agent):
    gpu = node.add("a100", 1).devices[0]
    gpu.name = b'A "quoted" \\ name\nwith a break'
    page = start_agent().until(lambda page: page.value("device_up"))
    ((labels, _),) = page.select("device_info")
    assert labels == {
        "node": "test-node",
        "vendor": "nvidia",
        "gpu": "0",
        "uuid": gpu.uuid.decode(),
        "model": gpu.name.decode(),
        "pci": "0000:3b:00.0",
        "serial": gpu.serial.decode(),
        "driver": "570.148.08",
    }
    assert all(labels["node"] == "test-node" for _, labels, _ in page.series)
    assert page.value("xids_total") == 0


def test_unified_memory_is_absent_and_the_rest_survives(node, start_agent):
    node.add("unified", 1)
    page = start_agent().until(lambda page: page.health() == ["healthy"])
    assert "gpuward_memory_total_bytes" not in page.text
    assert page.value("power_watts") == 41.25


def test_an_impossible_value_is_dropped_and_counted(node, start_agent):
    gpu = node.add("a100", 1).devices[0]
    agent = start_agent()
    gpu.temperature = 82505
    page = agent.until(lambda page: page.value("readings_dropped_total"))
    assert page.value("temperature_celsius", sensor="gpu") is None
    assert (page.value("power_watts"), page.health()) == (312.68, ["healthy"])
    gpu.temperature = 55
    agent.until(lambda page: page.value("temperature_celsius", sensor="gpu") == 55)


def test_a_reading_that_stops_is_absent_and_returns(node, start_agent):
    gpu = node.add("h100", 1).devices[0]
    agent = start_agent()
    agent.until(lambda page: page.values("activity_ratio"))
    gpu.has_gpm, gpu.memory_temperature = 0, ABSENT
    page = agent.until(lambda page: not page.values("activity_ratio"))
    assert page.value("temperature_celsius", sensor="memory") is None
    after_cycles(agent, gpu, 4)  # Enough refusals to give up on a reading that never worked.
    gpu.has_gpm, gpu.memory_temperature = 1, 70
    agent.until(
        lambda page: page.values("activity_ratio") and 70 in page.values("temperature_celsius")
    )


def test_older_calls_stand_in_for_missing_ones(node, start_agent):
    newer = "FieldValues MemoryInfo_v2 CurrentClocksEventReasons GpuFabricInfoV Temperature"
    newer += " ComputeRunningProcesses_v3 EnforcedPowerLimit"
    without = [f"nvmlDeviceGet{name}" for name in newer.split()]
    node.add("h100", 1, without=[*without, "nvmlInitWithFlags", "nvmlGpmSampleGet"])
    page = start_agent().until(lambda page: page.value("device_up"))
    readings = page.of_device(0)
    expected = {
        "memory_used_bytes": (64000 + 480) * 2**20,
        "energy_joules_total": 7200500.25,
        "ecc_errors_total{type=corrected}": 2,
        "remapped_rows{type=corrected}": 1,
        "throttle_active{reason=hw_thermal}": 0,
        "temperature_celsius{sensor=gpu}": 61,
        "power_limit_watts": 700,
        "fabric_state": 3,
        "process_memory_used_bytes{pid=40059}": 2 * GIB,
    }
    assert {name: readings.get(name) for name in expected} == expected
    for name in ("memory_reserved_bytes", "recovery_action", "activity_ratio"):
        assert not page.values(name)


def test_a_library_with_almost_no_symbols(node, start_agent):
    whole = SimulatedNode(node.folder / "whole").add("a100", 1).library.read_bytes()
    kept = "nvmlInit_v2 nvmlDeviceGetCount_v2 nvmlDeviceGetHandleByIndex_v2 nvmlDeviceGetPowerUsage"
    symbols = {name.decode() for name in re.findall(rb"(?<=\0)nvml[A-Z]\w+(?=\0)", whole)}
    node.add("a100", 2, without=sorted(symbols - set(kept.split())))
    agent = start_agent()
    page = agent.until(lambda page: page.health() == ["healthy"] * 2)
    assert only_readings(page.of_device(1)) == {"power_watts": 312.68}
    assert agent.stop() == 0


def test_peaks_come_from_the_sample_buffer_and_outlast_the_load(node, start_agent):
    gpu = node.add("a100", 1).devices[0]
    gpu.power, gpu.utilization = 300_000, 80
    agent = start_agent()
    agent.until(lambda page: page.value("power_watts") == 300)
    gpu.power, gpu.utilization = 60_000, 0
    page = agent.until(lambda page: page.value("power_watts") == 60)
    assert (page.value("power_peak_watts"), page.value("utilization_peak_ratio")) == (330, 0.88)


def test_pcie_traffic_is_added_up_only_where_gpm_measures_all_of_it(node, start_agent):
    without_gpm, gpu = node.add("h100", 2).devices
    without_gpm.has_gpm, gpu.utilization = 0, 0
    agent = start_agent()
    page = agent.until(lambda page: len(page.values("pcie_throughput_bytes_per_second")) == 4)
    assert page.values("pcie_bytes_total") == page.values("pcie_bytes_total", gpu=1) == [0, 0]
    gpu.utilization = 100
    page = agent.until(lambda page: page.value("pcie_bytes_total", direction="receive") > 6e8)
    sent, received = page.values("pcie_bytes_total")
    assert received == pytest.approx(2 * sent)


def test_mig_instances_follow_a_new_layout(node, start_agent):
    driver = node.add("h100-mig", 1)
    agent = start_agent()
    page = agent.until(lambda page: len(page.values("mig_activity_ratio", unit="sm")) == 7)
    assert page.value("utilization_ratio") is None
    halves = [Part(2, "1c.3g.40gb", 40 * GIB, compute_id=number) for number in (0, 1)]
    driver.slice(0, [Part(1, "4g.40gb", 39 * GIB), *halves])
    page = agent.until(lambda page: page.values("mig_memory_total_bytes") == [39 * GIB, 40 * GIB])
    assert [
        (labels["gpu_instance"], labels["compute_instance"], labels["profile"])
        for labels, _ in page.select("mig_info")
    ] == [("1", "0", "4g.40gb"), ("2", "0", "1c.3g.40gb"), ("2", "1", "1c.3g.40gb")]
    driver.slice(0, [])
    driver.devices[0].mig_mode = 0
    page = agent.until(lambda page: page.value("utilization_ratio") == 0.87)
    agent.until(lambda page: "gpuward_mig_info" not in page.text and "mig_memory" not in page.text)


def test_processes_come_and_go(node, start_agent):
    driver = node.add("t4", 1)
    agent = start_agent()
    driver.start_process(0, 77, ABSENT, 0)
    page = agent.until(lambda page: page.value("process_utilization_ratio", pid=77) == 0)
    assert page.value("process_memory_used_bytes", pid=77) is None
    driver.devices[0].process_count = 0
    agent.until(lambda page: "gpuward_process_" not in page.text)


def test_processes_can_be_left_out(node, start_agent):
    node.add("t4", 1)
    page = start_agent("sampling.processes=false").until(lambda page: page.value("device_up"))
    assert "gpuward_process_" not in page.text


def test_scrapes_make_no_driver_calls(node, start_agent):
    gpu = node.add("a100", 1).devices[0]
    agent = start_agent("sampling.interval=1h")

    def calls_during_20_scrapes():
        before = gpu.calls
        assert all(agent.scrape().value("device_up") for _ in range(20))
        return gpu.calls - before

    # The first cycles may still be running. If scrapes made calls, no round would be free of them.
    eventually(lambda: calls_during_20_scrapes() == 0, "20 scrapes without a driver call")


def test_64_devices_with_slow_calls(node, start_agent):
    node.add("a100", 64).state.latency_us = 2000
    page = start_agent("sampling.interval=1s").until(lambda page: page.health() == ["healthy"] * 64)
    assert len({labels["uuid"] for labels, _ in page.select("power_watts")}) == 64


def test_the_hardware_check_runs_on_the_simulator(node, capsys, monkeypatch):
    monkeypatch.setenv("PATH", "")  # A real nvidia-smi would describe other devices.
    assert check("nvidia", str(node.add("h100", 1).library), settle=2) == []
    report = capsys.readouterr().out
    assert "Utilization: utilization_ratio" in report
    assert "MiB PSS" in report


def test_the_hardware_check_sees_differences():
    theirs = {"power_watts": 300, "row_remap_failed": 0, "fabric_state": 3}
    ours = {"power_watts": 0.3, "row_remap_failed": 0, "fan_speed_ratio": 0}
    found = [text.split(":")[0] for text in differences(ours, theirs, theirs, complete=True)]
    assert found == ["fabric_state", "fan_speed_ratio", "power_watts"]
