"""What becomes of each way in which a driver can refuse a call."""

import shutil

import pytest

from gpuward.sim.state import ABSENT, Fault
from tests.support.references import only_readings
from tests.support.sampling import after_cycles, statuses
from tests.support.tools import eventually

ANSWERING = ("answering", None)
FAST = "sampling.interval=50ms"
RECOVERY_ACTION_FIELD, REMAP_PENDING_FIELD = 230, 144


@pytest.mark.parametrize("from_the_start", [False, True], ids=["running", "at-start"])
@pytest.mark.parametrize(
    ("profile", "codes"),
    [
        ("a100", {15: "lost", **dict.fromkeys([16, 4, 17, 77, 999], "erroring")}),
        ("k100", {2: "vanished", **dict.fromkeys([4, 3, 77, 0xFFFFFFFF], "erroring")}),
    ],
)
def test_a_code_from_every_call(node, start_agent, profile, codes, from_the_start):
    driver = node.add(profile, len(codes) + 1)
    driver.state.blocking_us = 0
    agent = None if from_the_start else start_agent()
    for device, code in zip(driver.devices, codes, strict=False):
        device.error_code = code
    agent = agent or start_agent()

    def as_expected():
        found = statuses(agent)
        named = [status for status, _ in found] == [*codes.values(), "answering"]
        return named and all(
            shown == code or status == "vanished"
            for (status, shown), code in zip(found, codes, strict=False)
        )

    eventually(as_expected)
    for device in driver.devices:
        device.error_code = 0
    eventually(lambda: set(statuses(agent)) == {ANSWERING})


@pytest.mark.parametrize(
    ("one_call", "the_rest", "shown"), [(16, 999, 16), (4, 3, 4), (27, 77, 77)]
)
def test_a_cycle_has_its_most_telling_code(node, start_agent, one_call, the_rest, shown):
    gpu = node.add("unified", 1).devices[0]  # It has no memory to answer for.
    agent = start_agent()
    gpu.failing_call, gpu.error_code = b"nvmlDeviceGetPowerUsage", one_call
    gpu.partial_error_code = the_rest
    eventually(lambda: statuses(agent) == [("erroring", shown)])


def test_no_permission_for_one_call_is_quiet(node, start_agent):
    denied, failing = node.add("h100", 2).devices
    for gpu, code in ((denied, 4), (failing, 999)):
        gpu.failing_call, gpu.error_code = b"nvmlDeviceGetSamples", code
    agent = start_agent(FAST)
    agent.until(lambda page: (page.value("read_errors_total", gpu=1) or 0) > 5)
    denied.error_code = failing.error_code = 0
    agent.until(lambda page: page.value("power_peak_watts", gpu=1))
    page = after_cycles(agent, denied, 10)
    assert page.value("read_errors_total", gpu=0) == 0
    assert page.value("power_peak_watts", gpu=0) is None  # It is not asked again so soon.


@pytest.mark.parametrize(
    "refusal",
    [
        {"partial_error_code": 16},
        {"failing_call": b"nvmlDeviceGetTemperature", "error_code": 16},
        {"failing_field": RECOVERY_ACTION_FIELD, "error_code": 16},
        {"failing_field": REMAP_PENDING_FIELD, "error_code": 16},
    ],
    ids=["most calls", "a call with a fallback", "a field", "a slow field"],
)
def test_reset_required_while_the_gpu_otherwise_answers(node, start_agent, refusal):
    gpu, _ = node.add("a100", 2).devices
    agent = start_agent(FAST)
    agent.until(lambda page: page.values("reset_required") == [0, 0])
    for member, value in refusal.items():
        setattr(gpu, member, value)
    agent.until(lambda page: page.values("reset_required") == [1, 0])
    eventually(lambda: statuses(agent) == [ANSWERING] * 2)
    gpu.error_code = gpu.partial_error_code = 0
    agent.until(lambda page: page.values("reset_required") == [0, 0])


@pytest.mark.parametrize(
    "call",
    ["nvmlDeviceGetMaxClockInfo", "nvmlDeviceValidateInforom", "nvmlDeviceGetSerial"],
    ids=["rare", "on the side thread", "in discovery"],
)
def test_a_call_that_asked_for_a_reset_is_made_in_every_cycle(node, start_agent, call):
    gpu = node.add("h100", 1).devices[0]
    gpu.failing_call, gpu.error_code = call.encode(), 16
    agent = start_agent()
    agent.until(lambda page: page.value("reset_required"))
    assert all(after_cycles(agent, gpu, 1).value("reset_required") for _ in range(4))
    gpu.error_code = 0
    page = after_cycles(agent, gpu, 4)
    assert page.value("reset_required") == 0
    assert page.select("device_info", serial=gpu.serial.decode())


@pytest.mark.parametrize("symbols", ["refuse", "are missing"])
def test_an_integrated_gpu_answers_with_no_readings(node, start_agent, symbols):
    getters = "UtilizationRates MemoryInfo MemoryInfo_v2 Temperature TemperatureV PowerUsage"
    getters += " ClockInfo CurrentClocksEventReasons CurrentClocksThrottleReasons FieldValues"
    getters += " TotalEccErrors PciInfo_v3"
    missing = [f"nvmlDeviceGet{name}" for name in getters.split()]
    driver = node.add("jetson", 1, without=missing if symbols == "are missing" else ())
    agent = start_agent(FAST)
    agent.until(lambda page: page.value("device_up"))
    calls = driver.devices[0].calls
    eventually(lambda: driver.devices[0].calls > calls + 60)
    page = agent.until(lambda page: page.value("device_up"))
    assert page.select("device_info", model="Orin (nvgpu)")
    assert (only_readings(page.of_device(0)), page.value("read_errors_total")) == ({}, 0)
    driver.set_fault(0, Fault.ERROR)
    eventually(lambda: statuses(agent) == [("erroring", 999)])


def test_a_name_does_not_keep_alive_a_gpu_whose_readings_have_gone(node, start_agent):
    gpu = node.add("a100", 1).devices[0]
    agent = start_agent()
    gpu.memory_total, gpu.partial_error_code = ABSENT, 3
    eventually(lambda: statuses(agent)[0][0] == "vanished")


def test_a_dcu_that_is_gone_stays_vanished_where_its_vendor_is_checked(node, start_agent, tmp_path):
    driver = node.add("k100", 2)
    driver.set_fault(0, Fault.LOST)
    shutil.copytree(driver.library.parent, tmp_path / "host/opt/hyhal/lib")
    agent = start_agent("dcu.library=auto", f"host.root={tmp_path / 'host'}")
    eventually(lambda: [status for status, _ in statuses(agent)] == ["vanished", "answering"])
