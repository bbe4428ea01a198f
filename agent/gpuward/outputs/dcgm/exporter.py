"""Runs the stand-in for dcgm-exporter: follows its files, and feeds its renderer in every cycle."""

import asyncio
import math
import time
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from gpuward.config import Settings
from gpuward.model.problems import Problem
from gpuward.model.readings import Periods, Sample
from gpuward.outputs.dcgm.counters import CounterRow, read_counters
from gpuward.outputs.dcgm.history import Spans
from gpuward.outputs.dcgm.labels import read_jobs
from gpuward.outputs.dcgm.renderer import DcgmRenderer
from gpuward.outputs.view import NodeView
from gpuward.util import clock
from gpuward.util.reload import POLL_SECONDS, Reloaded
from gpuward.util.service import Service
from gpuward.util.tasks import wait_for_change


class DcgmExporter(Service):
    """The part of /metrics that `compat.dcgm` turns on. It keeps a `DcgmRenderer` up to date."""

    def __init__(self, settings: Settings, counters: list[CounterRow] | None) -> None:
        """`counters` replace the default list. A counters file in the settings wins over both."""
        self._options = options = settings.compat.dcgm
        self._interval = settings.sampling.interval
        self._file: Reloaded[list[CounterRow]] | None = None
        if options.counters:
            self._file = Reloaded(options.counters, read_counters)
            counters = self._file.value
        spans = Spans(options.xid_window, options.clock_events_window, _link_span(self._interval))
        self._renderer = DcgmRenderer(
            settings.node, counters or read_counters(None), options, spans
        )

    def problems(self) -> Iterable[Problem]:
        return self._file.problems() if self._file else ()

    def request_readings(self, view: NodeView) -> None:
        """Has the sampler take the extra readings that the list needs."""
        view.read_also(self._renderer.extras)

    def render(self, view: NodeView, samples: list[Sample]) -> bytes:
        """`samples` are the page's own. Asking the view again could bring a later cycle."""
        return self._renderer.render(view, samples)

    async def run(self, view: NodeView) -> None:
        def use_edited_list(counters: list[CounterRow]) -> None:
            self._renderer.use(counters)
            self.request_readings(view)

        async with asyncio.TaskGroup() as tasks:
            if self._file:
                tasks.create_task(self._file.run(use_edited_list))
            if folder := self._options.hpc_job_mapping_dir:
                tasks.create_task(self._follow_jobs(folder))
            while True:
                if view.state.is_ready:
                    self._renderer.observe(view, time.monotonic())
                await clock.next_cycle(self._interval)

    async def _follow_jobs(self, folder: Path) -> None:
        renderer, read = self._renderer, partial(read_jobs, folder)
        renderer.jobs = await asyncio.to_thread(read)
        while True:
            renderer.jobs = await wait_for_change(read, renderer.jobs, POLL_SECONDS)


def _link_span(interval: float) -> float:
    """The time between two readings of the NVLink counters, less half a cycle for jitter."""
    cycles = math.ceil(Periods.at(interval).slow / interval - 1e-6)
    return (cycles - 0.5) * interval
