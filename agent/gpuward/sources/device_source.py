"""Hands the devices' samples to health: once in each interval, and whenever a sampler has news."""

import asyncio
import time
from collections.abc import Iterable

from gpuward.config import Settings
from gpuward.health import machine
from gpuward.health.identity import locate_silent
from gpuward.health.observations import DeviceScan, DriverSignals
from gpuward.model.metrics import Measurement
from gpuward.model.problems import Problem
from gpuward.model.signals import Signal
from gpuward.sources.devices import Devices
from gpuward.sources.source import Source, SourceContext
from gpuward.util import clock


class DeviceSource(Source):
    """The source that polls every vendor's devices, and passes on their drivers' events."""

    def __init__(self, context: SourceContext) -> None:
        self._context = context
        self._is_closing = False
        self.devices = Devices(context.settings, self, context.settings.sampling.interval)

    @property
    def is_ready(self) -> bool:
        return self.devices.has_looked(time.monotonic())

    def problems(self) -> Iterable[Problem]:
        return self.devices.problems()

    def measurements(self) -> Iterable[Measurement]:
        return self.devices.measurements()

    def reconfigure(self, settings: Settings) -> None:
        self.devices.set_hang_timeout(settings.health.hang_timeout)

    async def run(self) -> None:
        """Cancelling it closes the vendors' libraries."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.devices.run())
            try:
                while True:
                    self.devices_changed()
                    await clock.next_cycle(self._context.settings.sampling.interval)
            finally:
                self._is_closing = True

    def devices_changed(self) -> None:
        if self._is_closing:  # The samplers are stopping, which must not make health unknown.
            return
        scan = self._scan()
        # A device that has never answered has no address. The bus and the known cards may give it.
        if located := locate_silent(self._context.memory(), scan.scene):
            for sample, address in located:
                self.devices.place(sample, address)
            scan = self._scan()
        self._context.report(scan)
        self.devices.forget_missing(but=self._context.memory().inventory)

    def signals_arrived(self, signals: list[Signal]) -> None:
        self._context.report(DriverSignals(signals))

    def _scan(self) -> DeviceScan:
        now = clock.now()
        samples = self.devices.poll(now.uptime)
        scene = machine.scene_of(samples, self.devices.bus, self.devices.drivers(), now)
        return DeviceScan(samples, scene, now)
