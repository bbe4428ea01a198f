"""Reads small files of sysfs and procfs, any of which may block or fail.

On mlx5 a port's `state`, its `rate` and each counter is a command to the NIC's firmware, which can
take a minute to time out. A thread that waits for one cannot be interrupted.
"""

import asyncio
import os
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TypeVar

from gpuward.util.tasks import in_background

T = TypeVar("T")
Batch = TypeVar("Batch", bound=Hashable)
# By path, its text or why it has none. A path whose read has not returned is left out.
Texts = Mapping[str, str | OSError]

PAGE = 4096  # No attribute in sysfs is longer.
PATIENCE, WAITS = 0.5, 5  # Seconds until further threads help, and how many such waits there are.
MOST_STUCK = 2  # Reads of one batch. With that many, its other files would only block too.


def read_text(path: str) -> str:
    """At a quarter of the cost of `Path.read_text`, since each round reads hundreds of files."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, PAGE).decode(errors="replace").strip()
    finally:
        os.close(descriptor)


def text_or_empty(path: str) -> str:
    try:
        return read_text(path)
    except OSError:
        return ""


def names_in(folder: str) -> list[str]:
    """In order. A folder that cannot be listed has none."""
    try:
        return sorted(os.listdir(folder))  # noqa: PTH208
    except OSError:
        return []


def count_in(text: str | OSError | None) -> int | None:
    """None unless it is a count of 64 bits, and so for `N/A (no PMA)` and the -1 of unknown."""
    count = int(text) if isinstance(text, str) and text.isdecimal() else None
    return count if count is not None and count < 2**64 else None


class Reads:
    """Runs reads away from the event loop, and waits only so long for them.

    One thread does a whole round, which is cheapest. If it is held up, each batch that is left gets
    a thread of its own. A path is not read again while an earlier read of it is stuck, and what
    that read returns in the end is dropped, since it is old by then.
    """

    def __init__(self) -> None:
        self._running: dict[str, Hashable] = {}  # Each path that is being read, with its batch.

    async def run(
        self, read: Callable[[str], T], batches: Mapping[Batch, Iterable[str]]
    ) -> dict[str, T | OSError]:
        """A batch is the paths that are likely to block together, such as one NIC's counters."""
        results: dict[str, T | OSError] = {}
        queues = {batch: queue for batch, paths in batches.items() if (queue := deque(paths))}

        def work_through(some: Iterable[Batch]) -> None:
            for batch in some:
                while path := self._take(batch, queues[batch]):
                    try:
                        results[path] = read(path)
                    except OSError as error:
                        results[path] = error.with_traceback(None)
                    finally:
                        self._running.pop(path, None)

        threads: set[asyncio.Future[None]] = set()
        shares = [list(queues)] if queues else []
        try:
            for _ in range(WAITS):
                threads.update(asyncio.wrap_future(in_background(work_through, s)) for s in shares)
                if not threads:
                    break
                ended, threads = await asyncio.wait(threads, timeout=PATIENCE)
                for thread in ended:
                    thread.result()
                shares = [[batch] for batch, queue in queues.items() if queue and threads]
            return dict(results)
        finally:
            for queue in queues.values():
                queue.clear()
            for thread in threads:
                thread.cancel()

    def _take(self, batch: Hashable, queue: deque[str]) -> str | None:
        running = self._running
        while not running or list(running.values()).count(batch) < MOST_STUCK:
            try:
                path = queue.popleft()
            except IndexError:  # Another thread may have taken the last.
                return None
            if path not in running:
                running[path] = batch
                return path
        return None
