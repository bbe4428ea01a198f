"""One look at the devices where no agent runs, through the same sampler processes as its own."""

import asyncio
import time

from gpuward.config import Settings
from gpuward.model.problems import Problem, ProblemCode
from gpuward.model.readings import Sample, SampleStatus
from gpuward.model.signals import Signal
from gpuward.model.status import DeviceStatus
from gpuward.model.vendors import Vendor
from gpuward.sources.devices import Devices
from gpuward.sources.sampler.supervisor import FIRST_READING_PATIENCE

INTERVAL = 0.2
# vDCUs show only when a card is described again, five cycles on.
PARTS_SECONDS = 7 * INTERVAL


class _Unheeding:
    def devices_changed(self) -> None:
        """The probe polls."""

    def signals_arrived(self, signals: list[Signal]) -> None:
        """Judging them is the agent's work."""


async def probe(settings: Settings, patience: float) -> tuple[list[DeviceStatus], list[Problem]]:
    """The devices, and what went wrong with the libraries."""
    devices = Devices(settings, _Unheeding(), INTERVAL)
    sampling = asyncio.create_task(devices.run())
    try:
        found = await _decided(devices, patience)
        if found and not devices.has_looked(time.monotonic()):  # The silent are not yet listed.
            found = await _decided(devices, FIRST_READING_PATIENCE + INTERVAL)
        elif any(one.device.vendor is Vendor.HYGON and one.up for one in found):
            await asyncio.sleep(PARTS_SECONDS)
            found = await _decided(devices, FIRST_READING_PATIENCE)
        return list(map(DeviceStatus.from_sample, found)), devices.problems()
    finally:
        sampling.cancel()
        await asyncio.wait([sampling])


async def _decided(devices: Devices, seconds: float) -> list[Sample]:
    """The agent soon calls a slow driver stalled, and looks again. There is no later look here."""
    deadline = time.monotonic() + seconds
    while True:
        found = devices.samples(now := time.monotonic())
        is_slow = any(one.status in (SampleStatus.STARTING, SampleStatus.STALLED) for one in found)
        is_awaited = any(one.code == ProblemCode.DRIVER_SLOW for one in devices.problems())
        is_opening = is_awaited or not devices.has_looked(now)
        if now > deadline or not (is_slow or is_opening):
            return found
        await asyncio.sleep(0.05)
