"""Readings that are impossible, placeholders, or particular to some drivers."""

import pytest

from gpuward.sim.profiles import GIB
from gpuward.sim.state import ABSENT
from tests.support.sampling import after_cycles, pages_until, watch_descriptions

FAST = "sampling.interval=50ms"
WATT = {"h100": 10**3, "k100": 10**6}
PCIE = "pcie_throughput_bytes_per_second"


@pytest.mark.parametrize("profile", WATT)
def test_power_far_above_the_limit_is_dropped_and_counted(node, start_agent, profile):
    impossible, peaking = node.add(profile, 2).devices
    impossible.power_limit = peaking.power_limit = 100 * WATT[profile]
    impossible.power, peaking.power = 590 * WATT[profile], 200 * WATT[profile]
    pages = pages_until(start_agent(), lambda page: len(page.values("power_limit_watts")) == 2)
    assert not any(page.values("power_watts", gpu=0) for page in pages)
    page = pages[-1]
    assert page.values("power_watts") == [200]
    assert page.values("power_peak_watts") == ([220] if profile == "h100" else [])
    assert [count > 0 for count in page.values("readings_dropped_total")] == [True, False]


@pytest.mark.parametrize("profile", WATT)
def test_a_limit_that_has_just_changed_drops_nothing(node, start_agent, profile):
    driver = node.add(profile, 2)
    driver.state.blocking_us, (lowered, raised), watt = 0, driver.devices, WATT[profile]
    lowered.power_limit, lowered.power = 700 * watt, 590 * watt
    raised.power_limit, raised.power = 100 * watt, 90 * watt
    agent = start_agent()
    lowered.power_limit, raised.power_limit, raised.power = 100 * watt, 700 * watt, 590 * watt
    page = agent.until(lambda page: page.values("power_limit_watts") == [100, 700])
    assert page.value("power_watts", gpu=0) == 590
    assert page.values("readings_dropped_total") == [0, 0]
    agent.until(lambda page: [found["gpu"] for found, _ in page.select("power_watts")] == ["1"])


def test_only_a_placeholder_pcie_link_is_left_out(node, start_agent):
    _placeholder, idle, riser, old_riser = node.add("unified", 4).devices
    for card in (idle, riser, old_riser):
        card.memory_total, card.memory_used, card.memory_reserved = 8 * GIB, GIB, 0
    idle.pcie_max_generation, idle.pcie_width = 4, 16
    riser.pcie_max_generation = 3
    page = start_agent().until(lambda page: page.values("device_up") == [1] * 4)
    assert not [name for name in page.of_device(0) if name.startswith("pcie_link")]
    assert page.values("pcie_link_width") == [16, 1, 1]
    assert page.values("pcie_link_max_generation") == [4, 3, 1]


@pytest.mark.parametrize(
    ("profile", "symbol", "from_gpm"),
    [
        ("a100", "nvmlGpmQueryDeviceSupport", False),
        ("h100", "nvmlGpmQueryDeviceSupport", True),
        ("h100", "nvmlGpmMetricsGet", False),
    ],
)
def test_pcie_throughput_without_a_gpm_symbol(node, start_agent, profile, symbol, from_gpm):
    node.add(profile, 1, without=[symbol])
    received = 191 * 0.87 * 2**20 if from_gpm else 123_456 * 1024
    agent = start_agent(FAST)
    agent.until(lambda page: page.value(PCIE, direction="receive") == pytest.approx(received))


def test_r565_has_no_pcie_throughput_in_an_unknown_unit(node, start_agent):
    driver = node.add("a100", 1)
    driver.state.driver_version = b"565.57.01"
    page = after_cycles(start_agent(FAST), driver.devices[0], 20)
    assert not page.values(PCIE)


@pytest.mark.parametrize("profile", ["t4", "k100"])
def test_the_first_256_of_2000_processes_are_listed(node, start_agent, profile):
    driver = node.add(profile, 2)
    for pid in range(1, 2000):
        driver.start_process(0, pid, GIB, 10)
    page = start_agent().until(lambda page: page.values("device_up") == [1, 1])
    share = "process_utilization_ratio" if profile == "t4" else "process_occupancy_ratio"
    assert [len(page.values("process_memory_used_bytes", gpu=n)) for n in (0, 1)] == [256, 1]
    assert page.value(share, pid=200) == 0.1


@pytest.mark.parametrize(
    ("release", "lacks_details", "long_records"),
    [("535.54.03", True, 1), ("535.183.01", False, 0), ("570.148.08", True, 0)],
)
def test_early_r535s_longer_process_records(
    node, start_agent, release, lacks_details, long_records
):
    missing = ["nvmlDeviceGetRunningProcessDetailList"] if lacks_details else []
    driver = node.add("t4", 1, without=missing)
    driver.state.driver_version, driver.state.long_process_records = release.encode(), long_records
    for pid in (11, 12):
        driver.start_process(0, pid, pid * GIB, 10)
    page = start_agent().until(lambda page: page.value("device_up"))
    found = {labels["pid"]: size for labels, size in page.select("process_memory_used_bytes")}
    assert found == {"40059": 2 * GIB, "11": 11 * GIB, "12": 12 * GIB}


@pytest.mark.parametrize(("release", "at_rest"), [("595.91.07", None), ("615.20", 0)])
def test_newer_clock_reasons(node, start_agent, tmp_path, release, at_rest):
    driver, mask = node.add("t4", 1), "DCGM_FI_DEV_CLOCKS_EVENT_REASONS"
    driver.state.driver_version = release.encode()
    (tmp_path / "counters.csv").write_text(f"{mask}, gauge, Reasons.\n")
    agent = start_agent("compat.dcgm.enabled=true", f"compat.dcgm.counters={tmp_path}/counters.csv")

    def reasons(page):
        return [page.value("throttle_active", reason=n) for n in ("board_limit", "reliability")]

    assert reasons(agent.until(lambda page: page.value("device_up"))) == [at_rest] * 2
    driver.devices[0].throttle_reasons = 0x1604
    agent.until(lambda page: page.value(mask) == 0x1604 and reasons(page) == [1, 1])
    driver.devices[0].throttle_reasons = 0x400
    agent.until(lambda page: reasons(page) == [0, 1])


@pytest.mark.parametrize("revision", [2, 3])
def test_fabric_health_comes_from_the_mask_where_there_is_no_summary(node, start_agent, revision):
    well = 0x1AA
    health_by_mask = {
        0: None,
        well: 1,
        well ^ 0x03: 3,  # Degraded bandwidth.
        well ^ 0x0C: 3,  # Route recovery.
        well ^ 0x33: 2,  # An unhealthy route, which outweighs degraded bandwidth.
        well ^ 0xC0: 2,  # Access timeout recovery.
        0x5AA: 2,  # Too few NVLinks.
    }
    gpus = node.add("h100", len(health_by_mask)).devices
    for gpu, mask in zip(gpus, health_by_mask, strict=True):
        gpu.fabric_revision, gpu.fabric_health_mask = revision, mask
    page = start_agent().until(lambda page: len(page.values("fabric_state")) == len(gpus))
    shown = [page.value("fabric_health", gpu=index) for index in range(len(gpus))]
    assert shown == list(health_by_mask.values())


def test_values_that_no_header_has_yet_are_passed_on(node, start_agent):
    first, second = node.add("gb200", 2).devices
    first.fabric_state, first.recovery_action = 40, 99
    second.fabric_health, second.fabric_health_mask, second.fabric_status = 77, 0x1AA, 1234
    page = start_agent().until(lambda page: page.values("device_up") == [1, 1])
    names = ("fabric_state", "recovery_action", "fabric_health", "fabric_status")
    assert [page.values(name) for name in names] == [[40, 3], [99, 0], [77], [1234]]


def test_a_corrupt_inforom_is_an_answer(node, start_agent):
    gpu = node.add("h100", 1).devices[0]
    gpu.inforom_corrupt = 0
    agent = start_agent("sampling.interval=10ms")
    agent.until(lambda page: page.value("inforom_corrupt") == 0)
    gpu.inforom_corrupt = 1
    page = agent.until(lambda page: page.value("inforom_corrupt") == 1)
    assert page.value("read_errors_total") == 0


def test_readiness_exists_only_while_confidential_computing_is_on(node, start_agent):
    state = node.add("h100", 1).state
    agent, name = start_agent(FAST), "confidential_compute_ready"
    assert agent.until(lambda page: page.value("device_up")).value(name) is None
    for state.confidential_compute, state.confidential_compute_ready in ((1, 0), (1, 1)):
        agent.until(lambda page: page.value(name) == state.confidential_compute_ready)


def test_not_ready_means_nothing_where_the_mode_cannot_be_read(node, start_agent):
    node.add("h100", 1, without=["nvmlSystemGetConfComputeState"])
    page = start_agent().until(lambda page: page.value("device_up"))
    assert not page.values("confidential_compute_ready")


@pytest.mark.parametrize(
    ("licence", "mode", "model", "needs"),
    [
        (0, 2, "GRID T4-4C", True),
        (0, 0, "Tesla T4", False),
        (0, 1, "Tesla T4", False),
        (ABSENT, 2, "GRID T4-4C", False),
        (0, None, "GRID T4-4C", True),
        (0, None, "Tesla T4", False),
    ],
)
def test_only_a_vgpu_guest_needs_a_licence(node, licence, mode, model, needs):
    driver = node.add("t4", 1, without=["nvmlDeviceGetVirtualizationMode"] if mode is None else [])
    gpu = driver.devices[0]
    gpu.vgpu_licence, gpu.virtualization_mode, gpu.name = licence, mode or 0, model.encode()
    gpu.brand = 9

    def script():
        device = yield lambda device: device.model
        assert (device.needs_licence, device.vgpu_licensed) == (needs, False)
        assert device.brand == "NVIDIA Virtual Compute Server"
        if needs:
            gpu.vgpu_licence = 1
            yield lambda device: device.vgpu_licensed and device.needs_licence

    watch_descriptions(driver, script())


def test_the_far_ends_of_links_are_learnt_and_kept(node):
    driver = node.add("a100", 1)
    gpu = driver.devices[0]
    early, late = gpu.links[:2]
    early.remote_bus, late.remote_bus, late.state = 0x3C, 0x3D, 0

    def script():
        device = yield lambda device: any(device.link_ends)
        assert device.link_ends == ("0000:3c:00", *[""] * 11)
        early.state, late.state = 0, 1
        device = yield lambda device: device.link_ends[1]
        assert device.link_ends[:3] == ("0000:3c:00", "0000:3d:00", "")

    watch_descriptions(driver, script())


def test_far_ends_that_the_driver_does_not_give_are_not_asked_for_again(node, start_agent):
    gpu = node.add("a100", 1).devices[0]
    agent = start_agent(FAST)
    after_cycles(agent, gpu, 10)
    # Were the call made, it would show as a request for a reset.
    gpu.failing_call, gpu.error_code = b"nvmlDeviceGetNvLinkRemotePciInfo_v2", 16
    assert after_cycles(agent, gpu, 20).value("reset_required") == 0
