"""Runs one sink in the test's own process."""

import asyncio
import contextlib
import threading

from gpuward.model.events import EventType, cloud_event


class RunningSink:
    """A sink that runs on a thread and loop of its own, so that a test can use `eventually`."""

    def __init__(self, sink, outbox, view=None):
        self.sink, self.outbox = sink, outbox
        self._loop = asyncio.new_event_loop()
        self._task = self._loop.create_task(sink.run(view))
        self._thread = threading.Thread(target=self._run)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._task.cancel)
        self._thread.join()
        self._loop.close()
        assert self._task.cancelled()

    def _run(self):
        with contextlib.suppress(asyncio.CancelledError):
            self._loop.run_until_complete(self._task)

    def call(self, work):
        """Runs a function on the sink's loop, and returns its result."""

        async def on_the_loop():
            return work()

        return asyncio.run_coroutine_threadsafe(on_the_loop(), self._loop).result(30)

    def tell(self, *messages):
        """Queues an event for each, all before any is sent."""
        events = [
            cloud_event(EventType.NOTICE, "gpu", {"message": text}, event_id=text, node="n", wall=1)
            for text in messages
        ]
        self.call(lambda: [self.outbox.add(event) for event in events])

    def value(self, name):
        found = self.call(lambda: list(self.sink.measurements()))
        return next((value for metric, _, value in found if metric.name == f"sink_{name}"), None)

    @property
    def problem(self):
        return "; ".join(self.call(lambda: [problem.text for problem in self.sink.problems()]))
