"""Runs blocking work off the event loop, in threads that cannot hold up the process's exit."""

import asyncio
import contextlib
import os
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")
Work = Callable[[], Coroutine[None, None, None]]

# Hold it to import in a thread: two threads that import one package can each find it half loaded.
IMPORTING = threading.Lock()

# Threads that have ended their work and wait for more, since starting one costs more than most
# calls do. Each is known by the queue that it reads.
MOST_SPARE_THREADS = 2
_spare_threads: list[SimpleQueue[Callable[[], None]]] = []
os.register_at_fork(after_in_child=_spare_threads.clear)


class DaemonThreads(ThreadPoolExecutor):
    """An executor in which no call waits for another, and a stuck call cannot block the exit."""

    def submit(self, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> "Future[T]":
        result: Future[T] = Future()

        def run() -> None:
            if result.set_running_or_notify_cancel():
                try:
                    result.set_result(work(*args, **kwargs))
                except BaseException as error:
                    result.set_exception(error)

        try:
            calls = _spare_threads.pop()
        except IndexError:
            calls = SimpleQueue()
            threading.Thread(target=_make_calls, args=(calls,), daemon=True).start()
        calls.put(run)
        return result


def _make_calls(calls: SimpleQueue[Callable[[], None]]) -> None:
    while True:
        calls.get()()
        if len(_spare_threads) >= MOST_SPARE_THREADS:
            return
        _spare_threads.append(calls)


in_background = DaemonThreads().submit


def run(main: Coroutine[None, None, T]) -> T:
    """As `asyncio.run`, but `asyncio.to_thread` then never waits for a thread that is stuck."""
    with asyncio.Runner() as runner:
        runner.get_loop().set_default_executor(DaemonThreads())
        return runner.run(main)


async def wait_for_change(read: Callable[[], T], known: T, period: float) -> T:
    """Call `read` once in each period, and return its first result that is not `known`.

    It polls on one thread, which costs a fraction of waking the event loop each time.
    """
    is_wanted = True

    def poll() -> T:
        found = known
        while is_wanted and found == known:
            time.sleep(period)
            found = read()
        return found

    try:
        return await asyncio.to_thread(poll)
    finally:
        is_wanted = False


async def wait_for_event(event: asyncio.Event, seconds: float | None) -> None:
    """Return when the event is set or the time is up, leaving the event clear."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    event.clear()
