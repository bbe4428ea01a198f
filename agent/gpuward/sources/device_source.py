"""Hands the devices' samples to health: in each cycle that needs it, and when a sampler has news.

While health rests, the lookout takes the cycles in its place, on a thread, and no Python runs.
"""

import asyncio
import time
from collections.abc import Callable, Iterable
from typing import Protocol

from gpuward._fast.lookout import Lookout
from gpuward._fast.tape import Tape
from gpuward.config import Settings
from gpuward.health import machine
from gpuward.health.identity import locate_silent
from gpuward.health.observations import DeviceScan, DriverSignals
from gpuward.health.state import Calm
from gpuward.model.metrics import Measurement
from gpuward.model.problems import Problem
from gpuward.model.readings import reading_time
from gpuward.model.signals import Signal
from gpuward.sources.comparer import Comparer
from gpuward.sources.devices import Devices
from gpuward.sources.source import Source, SourceContext
from gpuward.util import clock


class Judge(Protocol):
    """The health loop, as far as the lookout stands in for it."""

    rest_until: float  # Before this uptime it needs only the cycles that trip a wire.

    @property
    def calm(self) -> Calm | None: ...


class DeviceSource(Source):
    """The source that polls every vendor's devices, and passes on their drivers' events."""

    def __init__(
        self, context: SourceContext, judge: Judge, tape_of: Callable[[str], Tape]
    ) -> None:
        """`tape_of` gives the flight recorder's tape of a device that answers."""
        self._context, self._judge, self._tape_of = context, judge, tape_of
        self._interval = context.settings.sampling.interval
        self._comparer = Comparer()
        self._lookout: Lookout | None = None
        self._cycles = 0
        self._is_closing = False
        self.devices = Devices(context.settings, self, self._interval)

    @property
    def is_ready(self) -> bool:
        return self.devices.has_looked(time.monotonic())

    @property
    def cycles(self) -> int:
        """How many have been judged, or found to need no judging."""
        return self._cycles + (self._lookout.quiet_cycles if self._lookout else 0)

    def problems(self) -> Iterable[Problem]:
        return self.devices.problems()

    def measurements(self) -> Iterable[Measurement]:
        return self.devices.measurements()

    def reconfigure(self, settings: Settings) -> None:
        self.devices.set_hang_timeout(settings.health.hang_timeout)

    async def run(self) -> None:
        """Cancelling it closes the vendors' libraries."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.devices.run(is_resting=lambda: self._lookout is not None))
            try:
                while True:
                    self.devices_changed()
                    await self._next_cycle_to_judge()
            finally:
                self._is_closing = True
                self.end_rest()

    def end_rest(self) -> None:
        if self._lookout:
            self._lookout.until = 0

    def devices_changed(self) -> None:
        if self._is_closing:  # The samplers are stopping, which must not make health unknown.
            return
        self.end_rest()  # The lookout writes to the samples that health is about to read.
        scan = self._scan()
        # A device that has never answered has no address. The bus and the known cards may give it.
        if located := locate_silent(self._context.memory(), scan.scene):
            for sample, address in located:
                self.devices.place(sample, address)
            scan = self._scan()
        self._cycles += 1
        self._context.report(DeviceScan(scan.samples, self._comparer.compare(scan.scene), scan.at))
        self._comparer.arm(self._judge.calm, scan.scene)
        self.devices.forget_missing(but=self._context.memory().inventory)

    def signals_arrived(self, signals: list[Signal]) -> None:
        self._context.report(DriverSignals(signals))

    def _scan(self) -> DeviceScan:
        now = clock.now()
        samples = self.devices.poll(now.uptime)
        scene = machine.scene_of(samples, self.devices.bus, self.devices.drivers(), now)
        return DeviceScan(samples, scene, now)

    async def _next_cycle_to_judge(self) -> None:
        self._cycles, self._lookout = self.cycles, self._new_lookout()
        if self._lookout:
            await asyncio.to_thread(self._lookout.watch)
        else:
            await clock.next_cycle(self._interval)

    def _new_lookout(self) -> Lookout | None:
        until, keys, tripwires = (
            self._judge.rest_until,
            self._comparer.keys,
            self._comparer.tripwires,
        )
        if tripwires is None or until < time.monotonic() + self._interval:
            return None
        posts = self.devices.posts()
        if posts is None or posts.keys() != set(keys):
            return None
        return Lookout(
            [(*posts[key], self._tape_of(key)) for key in keys],
            tripwires,
            interval=self._interval,
            lag=reading_time(self._interval),
            until=until,
        )
