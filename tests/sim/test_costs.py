"""What the simulated NVML charges and counts, and what its sample buffers hold."""

import ctypes
import time

import pynvml
import pytest

ENERGY = pynvml.NVML_FI_DEV_TOTAL_ENERGY_CONSUMPTION
REPLAYS = pynvml.NVML_FI_DEV_PCIE_REPLAY_COUNTER


def latencies_of(client, *ids):
    values = (pynvml.c_nvmlFieldValue_t * len(ids))(*((field,) for field in ids))
    assert client.call(0, "nvmlDeviceGetFieldValues", len(ids), values) == 0
    return [value.latencyUsec for value in values]


def sample_times(client, kind, since=0):
    samples, count = (pynvml.c_nvmlSample_t * 500)(), ctypes.c_uint(500)
    outputs = ctypes.byref(ctypes.c_uint()), ctypes.byref(count), samples
    assert client.call(0, "nvmlDeviceGetSamples", kind, ctypes.c_uint64(since), *outputs) == 0
    return [sample.timeStamp for sample in samples[: count.value]]


def test_a_call_burns_its_cost_in_the_calling_thread(driver, client):
    driver.set_cost("nvmlDeviceGetPowerUsage", 0.01)
    before = time.thread_time()
    client.read(0, "nvmlDeviceGetPowerUsage")
    assert time.thread_time() - before >= 0.01
    assert sum(driver.meters.seconds_charged().values()) == 0.01


def test_the_slow_batch_costs_what_its_slow_field_does(driver, client):
    assert latencies_of(client, ENERGY, REPLAYS) == [0, 0]
    driver.charge_real_costs()
    assert latencies_of(client, ENERGY, REPLAYS) == [5500, 0]
    driver.charge_real_costs(slow_field=REPLAYS)
    assert latencies_of(client, ENERGY, REPLAYS) == [0, 5500]


def test_calls_are_counted_by_device_and_in_every_version(driver, client):
    memory = pynvml.c_nvmlMemory_v2_t(pynvml.nvmlMemory_v2)
    assert client.call(1, "nvmlDeviceGetMemoryInfo_v2", ctypes.byref(memory)) == 0
    assert client.call(1, "nvmlDeviceGetMemoryInfo", ctypes.byref(memory)) == 0
    latencies_of(client, ENERGY)
    assert [driver.calls_of(index, "nvmlDeviceGetMemoryInfo_v2") for index in (0, 1)] == [0, 2]
    assert [driver.calls_of(0, field) for field in (ENERGY, REPLAYS)] == [1, 0]
    with pytest.raises(KeyError):
        driver.calls_of(0, "nvmlDeviceGetMisspelt")


@pytest.mark.parametrize(
    ("name", "kind", "length", "seconds"),
    [
        ("power samples", pynvml.NVML_TOTAL_POWER_SAMPLES, 119, 2.38),
        ("utilization samples", pynvml.NVML_GPU_UTILIZATION_SAMPLES, 71, 11.75),
    ],
)
def test_a_sample_buffer_loses_what_is_older(driver, client, name, kind, length, seconds):
    times = sample_times(client, kind)
    assert len(times) == len(sample_times(client, kind, times[0] - 10**8)) == length
    assert (times[-1] - times[0]) / 1e6 == pytest.approx(seconds, rel=0.01)
    assert min(sample_times(client, kind, times[-2])) > times[-2]
    assert driver.calls_of(0, name) == 3
