"""While health rests, the bus is scanned without waking the agent's loop."""

import asyncio
from types import SimpleNamespace

import pytest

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
        await devices.scan_bus()
        first = devices.bus
        running = asyncio.create_task(devices.run(lambda: looks.append(1) or is_resting))
        await asyncio.to_thread(eventually, lambda: len(looks) > 3)
        assert (devices.bus is first) == is_resting
        node.unplug(driver, 1)
        await asyncio.to_thread(eventually, lambda: devices.bus and len(devices.bus.functions) == 1)
        running.cancel()
        await asyncio.wait([running])

    tasks.run(watch())
