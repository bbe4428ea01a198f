"""What a scan of the PCI bus leads to, and that it does not wake the loop while health rests."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from gpuward.cli.doctor.probe import probe
from gpuward.config import load
from gpuward.sources import devices as module
from gpuward.sources.devices import Devices
from gpuward.util import tasks
from tests.support.tools import eventually


@pytest.mark.parametrize("is_resting", [True, False])
def test_a_resting_health_hears_only_of_a_changed_bus(node, monkeypatch, is_resting):
    monkeypatch.setattr(module, "SCAN_SECONDS", 0.01)
    monkeypatch.setattr(module, "LONGEST_UNREPORTED", 1e9)
    driver, looks = node.add("h100", 2), []
    listener = SimpleNamespace(devices_changed=lambda: None, end_rest=lambda: None)
    devices = Devices(load(None, node.assignments(), {}), listener, 1)

    async def watch():
        def rests():
            """Once the run is cancelled, only this can end the thread that scans."""
            looks.append(1)
            return is_resting and not running.done()

        await devices.scan_bus()
        first = devices.bus
        running = asyncio.create_task(devices.run(rests))
        await asyncio.to_thread(eventually, lambda: len(looks) > 3)
        assert (devices.bus is first) == is_resting
        node.unplug(driver, 1)
        await asyncio.to_thread(eventually, lambda: devices.bus and len(devices.bus.functions) == 1)
        running.cancel()
        await asyncio.wait([running])

    tasks.run(watch())


def test_a_card_that_arrives_while_the_bus_cannot_be_read_is_found(node):
    driver = node.add("k100", 1)
    driver.state.blocking_us = 0
    listener = SimpleNamespace(devices_changed=lambda: None, end_rest=lambda: None)
    devices = Devices(load(None, node.assignments(), {}), listener, 1)
    half_added = node.folder / "sys/bus/pci/devices/0000:ff:00.0"

    async def until_there_are(count):
        async with asyncio.timeout(30):
            while len(devices.samples(time.monotonic())) != count:  # noqa: ASYNC110
                await asyncio.sleep(0.02)

    async def watch():
        await devices.scan_bus()
        running = asyncio.create_task(devices.run())
        await until_there_are(1)
        half_added.mkdir()
        await devices.scan_bus()
        assert devices.bus is None
        node.plug(driver, driver.add_device())
        half_added.rmdir()
        await devices.scan_bus()
        await until_there_are(2)
        running.cancel()
        await asyncio.wait([running])

    tasks.run(watch())


def test_the_doctor_takes_no_card_for_new_and_so_starts_one_sampler(node, monkeypatch):
    monkeypatch.setattr(module, "SCAN_SECONDS", 0.01)
    jobs, sample = [], module.Supervisor._sample
    monkeypatch.setattr(
        module.Supervisor, "_sample", lambda self, job: jobs.append(job) or sample(self, job)
    )
    node.add("h100", 2)
    found, _ = tasks.run(probe(load(None, node.assignments(), {}), 30))
    assert (len(found), len(jobs)) == (2, 1)
