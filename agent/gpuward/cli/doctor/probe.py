"""One look at the devices where no agent runs, through the same sampler processes as its own."""

import asyncio
import time

import msgspec

from gpuward.cli.client.answers import DeviceStatus
from gpuward.config import Settings
from gpuward.daemon.status import describe
from gpuward.model.devices import Vendor
from gpuward.model.readings import Sample, SampleStatus
from gpuward.model.signals import Signal
from gpuward.sources.devices import Devices
from gpuward.sources.locators import locators_of
from gpuward.sources.sampler.supervisor import FIRST_READING_PATIENCE

INTERVAL = 0.2
# vDCUs show only when a card is described again, five cycles on.
PARTS_SECONDS = 7 * INTERVAL
STILL_OPENING = "has not answered since it was loaded"


class _Unheeding:
    def devices_changed(self) -> None:
        """The probe polls."""

    def signals_arrived(self, signals: list[Signal]) -> None:
        """Judging them is the agent's work."""


async def probe(settings: Settings, patience: float) -> tuple[list[DeviceStatus], str]:
    """The devices, and what went wrong with the libraries."""
    devices = Devices(
        locators_of(settings),
        _Unheeding(),
        root=settings.host.root,
        validations=settings.host.validations,
        sysfs=settings.host.sysfs,
        interval=INTERVAL,
        hang_timeout=settings.health.hang_timeout,
    )
    sampling = asyncio.create_task(devices.run())
    try:
        found = await _decided(devices, patience)
        if found and not devices.has_looked(time.monotonic()):  # The silent are not yet listed.
            found = await _decided(devices, FIRST_READING_PATIENCE + INTERVAL)
        elif any(one.device.vendor is Vendor.HYGON and one.up for one in found):
            await asyncio.sleep(PARTS_SECONDS)
            found = await _decided(devices, FIRST_READING_PATIENCE)
        described = msgspec.to_builtins(list(map(describe, found)))
        return msgspec.convert(described, list[DeviceStatus]), devices.problem or ""
    finally:
        sampling.cancel()
        await asyncio.wait([sampling])


async def _decided(devices: Devices, seconds: float) -> list[Sample]:
    """The agent soon calls a slow driver stalled, and looks again. There is no later look here."""
    deadline = time.monotonic() + seconds
    while True:
        found = devices.samples(now := time.monotonic())
        is_slow = any(one.status in (SampleStatus.STARTING, SampleStatus.STALLED) for one in found)
        is_opening = not devices.has_looked(now) or STILL_OPENING in (devices.problem or "")
        if now > deadline or not (is_slow or is_opening):
            return found
        await asyncio.sleep(0.05)
