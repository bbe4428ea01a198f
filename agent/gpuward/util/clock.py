"""The agent's clocks."""

import asyncio
import time

from gpuward.model.moments import Moment

LONGEST_LAG = 0.2


def now() -> Moment:
    return Moment(time.monotonic(), time.time())


async def next_cycle(interval: float) -> None:
    """Samplers read on multiples of the interval. This returns just after their next reading."""
    lag = min(interval / 5, LONGEST_LAG)
    await asyncio.sleep(interval - (time.monotonic() - lag) % interval)
