"""The current time, and when periodic work is next due."""

import asyncio
import time

from gpuward.model.moments import Moment
from gpuward.model.readings import reading_time


def now() -> Moment:
    return Moment(time.monotonic(), time.time())


def next_multiple(period: float) -> float:
    """The next monotonic time that is a multiple of `period`.

    Waking costs more than a small job does, and jobs that are due at such times share one wake.
    """
    return (time.monotonic() // period + 1) * period


async def next_cycle(interval: float) -> None:
    """Sleep until just after the samplers' next reading, which is on a multiple of `interval`."""
    await asyncio.sleep(interval - (time.monotonic() - reading_time(interval)) % interval)
