"""Runs blocking work off the event loop, in threads that cannot hold up the process's exit."""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")
Work = Callable[[], Coroutine[None, None, None]]

# Hold it to import in a thread: two threads that import one package can each find it half loaded.
IMPORTING = threading.Lock()


class DaemonThreads(ThreadPoolExecutor):
    """An executor that gives each call a daemon thread, so a stuck call cannot block the exit."""

    def submit(self, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> "Future[T]":
        result: Future[T] = Future()

        def run() -> None:
            if result.set_running_or_notify_cancel():
                try:
                    result.set_result(work(*args, **kwargs))
                except BaseException as error:
                    result.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        return result


in_background = DaemonThreads().submit


def run(main: Coroutine[None, None, T]) -> T:
    """As `asyncio.run`, but `asyncio.to_thread` then never waits for a thread that is stuck."""
    with asyncio.Runner() as runner:
        runner.get_loop().set_default_executor(DaemonThreads())
        return runner.run(main)


async def wait_for_event(event: asyncio.Event, seconds: float | None) -> None:
    """Return when the event is set or the time is up, leaving the event clear."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    event.clear()
