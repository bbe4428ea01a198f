"""Blocking work on threads."""

import asyncio
import threading
import time
from itertools import count

from gpuward.util import tasks
from tests.support.tools import eventually


def test_calls_that_are_stuck_hold_up_no_other():
    release = threading.Event()
    stuck = [tasks.in_background(release.wait) for _ in range(tasks.MOST_SPARE_THREADS + 2)]
    assert tasks.in_background(sum, [1, 2]).result(30) == 3
    release.set()
    assert all(call.result(30) for call in stuck)


def test_calls_in_a_row_share_threads():
    threads = {tasks.in_background(threading.current_thread).result(30) for _ in range(50)}
    assert len(threads) < 25


def test_a_poll_ends_with_the_first_change():
    readings = iter(["same", "same", "other", "later"])
    assert tasks.run(tasks.wait_for_change(readings.__next__, "same", 0)) == "other"


def test_a_poll_that_is_cancelled_stops_reading():
    reads = count()

    async def cancel():
        polling = asyncio.create_task(tasks.wait_for_change(lambda: next(reads) < 0, False, 0))
        await asyncio.sleep(0.01)
        polling.cancel()

    tasks.run(cancel())

    def has_stopped():
        before = next(reads)
        time.sleep(0.05)
        return next(reads) == before + 1

    eventually(has_stopped)
