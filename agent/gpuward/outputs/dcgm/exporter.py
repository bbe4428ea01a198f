"""Keeps dcgm-exporter's series in step with the cycles, the counters file and the job files."""

import asyncio
import math
import time
from collections.abc import Iterable
from pathlib import Path

from gpuward.config import Settings
from gpuward.model.problems import Problem
from gpuward.model.readings import Periods
from gpuward.outputs.dcgm.counters import Counter, read_counters
from gpuward.outputs.dcgm.history import Spans
from gpuward.outputs.dcgm.labels import read_jobs
from gpuward.outputs.dcgm.renderer import DcgmView
from gpuward.outputs.view import NodeView
from gpuward.util import clock
from gpuward.util.reload import POLL_SECONDS, Reloaded


class DcgmSeries:
    """The part of /metrics that `compat.dcgm` asks for."""

    def __init__(self, settings: Settings, counters: list[Counter] | None) -> None:
        """`counters` stand in for the default list."""
        self._node, self._options = settings.node, settings.compat.dcgm
        self._interval = settings.sampling.interval
        path = self._options.counters
        self._file = Reloaded(path, read_counters) if path else None
        self._counters = self._file.value if self._file else counters or read_counters(None)

    def problems(self) -> Iterable[Problem]:
        return self._file.problems() if self._file else ()

    def attach(self, view: NodeView) -> DcgmView:
        interval, options = self._interval, self._options
        cycles_between_link_readings = math.ceil(Periods.at(interval).slow / interval - 1e-6)
        # Half a cycle short, so that jitter never makes it skip a reading.
        link_span = (cycles_between_link_readings - 0.5) * interval
        spans = Spans(options.xid_window, options.clock_events_window, link_span)
        series = DcgmView(self._node, view, self._counters, options, spans)
        view.read_also(series.extras)
        return series

    async def keep_current(self, series: DcgmView, view: NodeView) -> None:
        def use_edited(counters: list[Counter]) -> None:
            series.use(counters)
            view.read_also(series.extras)

        async with asyncio.TaskGroup() as tasks:
            if self._file:
                tasks.create_task(self._file.run(use_edited))
            if folder := self._options.hpc_job_mapping_dir:
                tasks.create_task(_follow_jobs(series, folder))
            while True:
                if view.state.is_ready:
                    series.observe(time.monotonic())
                await clock.next_cycle(self._interval)


async def _follow_jobs(series: DcgmView, folder: Path) -> None:
    while True:
        series.jobs = await asyncio.to_thread(read_jobs, folder)
        await asyncio.sleep(POLL_SECONDS)
