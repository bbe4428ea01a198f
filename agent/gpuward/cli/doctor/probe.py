"""Reads the devices once where no agent runs. Like the agent, it does so in sampler processes."""

import asyncio
import time

from gpuward.cli.doctor.vendors import guide_for
from gpuward.config import Settings
from gpuward.model.problems import Problem, ProblemCode
from gpuward.model.readings import Sample, SampleStatus
from gpuward.model.signals import Signal
from gpuward.model.status import DeviceStatus
from gpuward.sources.devices import Devices
from gpuward.sources.sampler.supervisor import FIRST_READING_GRACE

INTERVAL = 0.2
# Parts such as vDCUs show only when a card is described again, five cycles later.
PARTS_SECONDS = 7 * INTERVAL
STILL_AWAITED = (SampleStatus.STARTING, SampleStatus.STALLED)


class _NullListener:
    """A listener of `Devices` that ignores it: the probe polls, and evaluates no error report."""

    def devices_changed(self) -> None:
        pass

    def end_rest(self) -> None:
        pass

    def signals_arrived(self, signals: list[Signal]) -> None:
        pass


async def probe(settings: Settings, seconds: float) -> tuple[list[DeviceStatus], list[Problem]]:
    """The devices, and what went wrong with the libraries, which get `seconds` to answer."""
    devices = Devices(settings, _NullListener(), INTERVAL)
    await devices.scan_bus()
    sampling = asyncio.create_task(devices.run())
    try:
        samples = await _wait_for_samples(devices, seconds)
        if samples and not devices.has_looked(time.monotonic()):
            # A device that has never answered is listed only once its first reading is overdue.
            samples = await _wait_for_samples(devices, FIRST_READING_GRACE + INTERVAL)
        elif any(_may_have_unlisted_parts(sample) for sample in samples):
            await asyncio.sleep(PARTS_SECONDS)
            samples = await _wait_for_samples(devices, FIRST_READING_GRACE)
        return list(map(DeviceStatus.from_sample, samples)), devices.problems()
    finally:
        sampling.cancel()
        await asyncio.wait([sampling])


def _may_have_unlisted_parts(sample: Sample) -> bool:
    return sample.up and guide_for(sample.device.vendor).lists_parts_late


async def _wait_for_samples(devices: Devices, seconds: float) -> list[Sample]:
    """Wait until every device has answered or failed, for that many seconds at most.

    A stalled device is waited for too. The agent can call it stalled early because it will look
    again, but the probe looks only once.
    """
    deadline = time.monotonic() + seconds
    while True:
        now = time.monotonic()
        samples = devices.poll(now)
        is_waiting = (
            any(sample.status in STILL_AWAITED for sample in samples)
            or any(problem.code == ProblemCode.DRIVER_SLOW for problem in devices.problems())
            or not devices.has_looked(now)
        )
        if now > deadline or not is_waiting:
            return samples
        await asyncio.sleep(0.05)
