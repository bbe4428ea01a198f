"""A real agent on a driver whose calls cost what an H100's do, or that locks as a whole."""

import time

import pynvml as nv
import pytest

from gpuward.model.metrics import READINGS
from gpuward.sim.meters import ENERGY_FIELD
from tests.support.kubelet import devices, message, pod
from tests.support.tools import eventually

QUICK = "sampling.interval=50ms"
MARGIN, MAX_CLOCK = "nvmlDeviceGetMarginTemperature", "nvmlDeviceGetMaxClockInfo"
LISTER = "nvmlDeviceGetComputeRunningProcesses"
EACH_CYCLE = "nvmlDeviceGetPowerUsage"
REMAP_FAILED = nv.NVML_FI_DEV_REMAPPED_FAILURE
HOT = "{reason: hot, reading: temperature_margin_celsius, below: -100}"


def calls_in_cycles(driver, cycles, *calls):
    """How often GPU 0 is asked for each, once the costs have been learnt. Nobody scrapes."""

    def counts_after(more):
        target = driver.calls_of(0, EACH_CYCLE) + more
        eventually(lambda: driver.calls_of(0, EACH_CYCLE) >= target)
        return [driver.calls_of(0, call) for call in calls]

    before = counts_after(20)
    return [now - then for now, then in zip(counts_after(cycles), before, strict=True)]


@pytest.fixture
def costly(node):
    driver = node.add("h100", 2)
    driver.charge_real_costs()
    return driver


def test_only_what_health_needs_keeps_its_period(costly, start_agent, tmp_path):
    (tmp_path / "rules.yaml").write_text(f"health: {{rules: [{HOT}]}}")
    start_agent(QUICK, env={"GPUWARD_CONFIG": str(tmp_path / "rules.yaml")})
    calls = REMAP_FAILED, MARGIN, ENERGY_FIELD, LISTER, MAX_CLOCK
    remap, margin, energy, lister, max_clock = calls_in_cycles(costly, 60, *calls)
    assert min(remap, margin) > 3 * max(energy, lister, 1)
    assert max_clock == 0


def test_a_slow_field_that_health_needs_is_not_put_off(costly, start_agent):
    costly.charge_real_costs(slow_field=REMAP_FAILED)
    start_agent(QUICK)
    remap, margin = calls_in_cycles(costly, 60, REMAP_FAILED, MARGIN)
    assert remap > 3 * max(margin, 1)


def test_the_fixed_pace_puts_nothing_off(costly, start_agent):
    start_agent(QUICK, "sampling.pace=fixed")
    remap, energy, max_clock = calls_in_cycles(costly, 40, REMAP_FAILED, ENERGY_FIELD, MAX_CLOCK)
    assert abs(energy - remap) <= 1
    assert max_clock > 0


def test_processes_keep_their_period_while_validation_waits(costly, start_agent):
    start_agent(QUICK, "validation.settle=1h")
    remap, lister = calls_in_cycles(costly, 30, REMAP_FAILED, LISTER)
    assert abs(lister - remap) <= 1


@pytest.mark.parametrize(("holders", "is_fresh"), [(1, False), (2, True)])
def test_processes_keep_their_period_while_workloads_share_a_device(
    costly, start_agent, kubelet_says, holders, is_fresh
):
    uuid = costly.devices[0].uuid.decode()
    pods = (pod(f"job-{n}", devices("nvidia.com/gpu", f"{uuid}::{n}")) for n in range(holders))
    agent = start_agent(QUICK, kubelet_says({"List": message(*pods)}))
    agent.until(lambda page: page.allocations())
    calls_in_cycles(costly, 60)  # Those scrapes are forgotten.
    remap, lister = calls_in_cycles(costly, 60, REMAP_FAILED, LISTER)
    assert (2 * lister > remap) == is_fresh


def test_a_held_mig_instances_activity_keeps_its_period(node, start_agent, kubelet_says):
    driver = node.add("h100-mig", 1)
    driver.charge_real_costs()
    instances = driver.devices[0].part_count
    job = pod("job", devices("nvidia.com/mig-1g.10gb", driver.devices[0].parts[0].uuid.decode()))
    agent = start_agent(QUICK, kubelet_says({"List": message(job)}))
    agent.until(lambda page: page.allocations())
    calls_in_cycles(driver, 60)
    energy, activity = calls_in_cycles(driver, 60, ENERGY_FIELD, "nvmlGpmMigSampleGet")
    assert activity / instances > 3 * max(energy, 1)


def test_every_reading_shows_and_has_an_age(costly, start_agent):
    agent = start_agent(QUICK)
    calls_in_cycles(costly, 1)
    page = agent.until(lambda page: page.values("device_up") == [1, 1])
    shown = {metric.name for metric in READINGS if page.values(metric.name)}
    constant = {"clock_max_hertz", "temperature_limit_celsius", "temperature_margin_limit_celsius"}
    counted = {"readings_dropped_total", "read_errors_total"}
    for series in ("reading_age_seconds", "reading_max_age_seconds"):
        aged = {labels["reading"] for labels, _ in page.select(series, vendor="nvidia")}
        assert aged - constant == (shown | {"processes"}) - constant - counted
    assert {"energy_joules_total", "activity_ratio", "clock_max_hertz"} <= shown


def test_the_status_says_how_old_each_reading_is(costly, start_agent):
    agent = start_agent(QUICK)
    calls_in_cycles(costly, 1)
    for device in agent.status_while_up()["devices"]:
        ages = device["reading_age_seconds"]
        assert ages["power_watts"] == device["sample_age_seconds"]
        assert min(ages["energy_joules_total"], ages["processes"]) >= ages["power_watts"]
        assert "fan_speed_ratio" not in ages  # It has no fan.


def test_a_fault_after_a_rest_has_every_second_before_it(costly, start_agent, node):
    agent, gpu = start_agent(), costly.devices[1]
    for heat in (50, 51, 52):
        gpu.temperature = heat
        time.sleep(1.5)
        agent.let_pass(cycles=1)
    gpu.remap_failed = 1
    eventually(lambda: agent.events("fault.raised"))
    event = agent.json("/api/v1/events")["recordings"][0]
    readings = agent.json(f"/api/v1/recording?event={event}")["readings"]
    assert {50, 51, 52} <= set(readings["temperature_celsius{sensor=gpu}"])
    assert readings["energy_joules_total"][-1] > 0


def test_a_held_lock_freezes_no_reading_and_gets_one_call_for_each_gpu(node, start_agent):
    driver = node.add("h100", 4)
    driver.lock_as_a_whole()
    agent = start_agent(QUICK)
    agent.until(lambda page: page.health() == ["healthy"] * 4)
    with driver.holding_the_lock():
        page = agent.until(lambda page: page.health() == ["unknown"] * 4)
        assert page.values("device_up") == [0] * 4
        assert not any(page.values(metric.name) for metric in READINGS)
        assert not page.values("reading_age_seconds")
        agent.let_pass(cycles=10)
    assert driver.lock.figures.longest_queue == 1 + 4
    page = agent.until(lambda page: page.health() == ["healthy"] * 4)
    assert (page.faults(), agent.events("fault")) == ([], [])


def test_gpm_stays_between_its_samples_at_the_shortest_interval(node, start_agent):
    node.add("h100", 1)
    agent = start_agent("sampling.interval=2ms")
    agent.until(lambda page: page.values("activity_ratio"))
    pages = [agent.let_pass(cycles=20).scrape() for _ in range(6)]
    shown = [bool(page.values("activity_ratio")) for page in pages if page.value("device_up")]
    assert shown.count(False) <= 1  # A stall on a busy machine starts the samples afresh.
