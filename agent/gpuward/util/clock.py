"""The current time, and waiting for the next sampling cycle."""

import asyncio
import time

from gpuward.model.moments import Moment

LONGEST_LAG = 0.2  # Seconds that the samplers get to finish a reading.


def now() -> Moment:
    return Moment(time.monotonic(), time.time())


async def next_cycle(interval: float) -> None:
    """Sleep until just after the samplers' next reading, which is on a multiple of `interval`."""
    lag = min(interval / 5, LONGEST_LAG)
    await asyncio.sleep(interval - (time.monotonic() - lag) % interval)
