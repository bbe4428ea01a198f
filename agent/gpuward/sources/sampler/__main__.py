"""A sampler process: `python -m gpuward.sources.sampler SOCKET_FD SNAPSHOT_FD JOB`.

The main thread never calls the vendor's library, so it can always stop.
"""

import itertools
import os
import resource
import signal
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import NoReturn

from gpuward._fast.snapshot import Snapshot, record_crashes
from gpuward.model.devices import MAX_DEVICES
from gpuward.model.metrics import SLOTS
from gpuward.model.readings import PEERS, Periods
from gpuward.sources.child_channel import ParentChannel
from gpuward.sources.sampler import protocol
from gpuward.sources.sampler.backend import EVENT_WAIT_MS, Backend, UnavailableError
from gpuward.sources.sampler.device_task import DeviceTask, DriverTurns
from gpuward.sources.vendors import open_backend
from gpuward.util import memory

# For the threads to end, and for the library to close. The agent kills a sampler after 4 s.
THREADS_GRACE = 2.0
CLOSE_GRACE = 1.5
# With every device in error, the driver may have been reloaded or our access to it cut.
REOPEN_AFTER_SILENCE = 5.0
FIRST_ATTEMPT_WAIT = 2.0  # How long the shared threads wait for the devices' threads to start.
SURVEYS_PER_TRIM = 60  # How often freed memory is given back to the system.
PEER_STATUS_PERIODS = 3  # A status expires if it is not renewed in this many periods.
PROBE_INTERVAL = 0.15
PROBE_SECONDS = 0.5


AgentChannel = ParentChannel[protocol.Admit, protocol.SamplerMessage]


class Sampler:
    """The threads of a sampler: one for each device, and some that serve all devices."""

    def __init__(self, job: protocol.Job, channel: AgentChannel, snapshot: Snapshot) -> None:
        self._job = job
        self._channel = channel
        self._snapshot = snapshot
        self._stopping = threading.Event()
        # The compiled loops cannot wait on an Event, so they wait on this pipe.
        self._stop_fd, self._stop_writer = os.pipe()
        self._turns = DriverTurns.at(job.interval)
        self._threads: list[threading.Thread] = []
        self._tasks: dict[int, DeviceTask] = {}
        self._backend: Backend | None = None
        self._opened = threading.Event()

    def serve(self) -> NoReturn:
        """Work until the agent closes the channel, or dies."""
        signal.signal(signal.SIGTERM, lambda *_: self._finish())
        threading.excepthook = self._fail
        self._start(None, self._open)
        for message in self._channel.messages():
            self._opened.wait()
            self._start_row(message.row)
        self._stop()

    def _open(self) -> None:
        try:
            self._backend = open_backend(self._job)
        except UnavailableError as error:
            self._finish(protocol.Unavailable(str(error), error.code, error.problem))
            return
        count = min(self._backend.count, MAX_DEVICES)
        if count == 0:
            self._finish(protocol.Unavailable("the driver lists no devices", code=0))
        elif self._job.probe is not None:
            self._probe(self._backend, count)
        else:
            self._start_sampling(count)

    def _probe(self, backend: Backend, count: int) -> None:
        for index in range(count):
            if self._job.probe == index:
                self._task(backend, index, PROBE_INTERVAL).probe(PROBE_SECONDS)
            elif self._job.probe == protocol.EVERY_DEVICE and index not in self._job.skip:
                self._task(backend, index, PROBE_INTERVAL).probe(0)
        self._finish(protocol.Survived())

    def _start_sampling(self, count: int) -> None:
        self._send(protocol.Opened(count))
        rows = [*range(count), protocol.EVENTS_ROW, protocol.SURVEY_ROW]
        if PEERS in self._job.extras:
            rows.append(protocol.PEERS_ROW)
        for row in rows:
            if row not in self._job.skip:
                self._start_row(row)
        self._opened.set()

    def _start_row(self, row: int) -> None:
        backend = self._backend
        assert backend is not None
        if row == protocol.EVENTS_ROW:
            self._start(row, partial(self._forward_events, backend))
        elif row == protocol.SURVEY_ROW:
            self._start(row, partial(self._survey, backend))
        elif row == protocol.PEERS_ROW:
            self._start(row, partial(self._ask_about_peers, backend))
        elif row < backend.count:
            self._tasks[row] = self._task(backend, row, self._job.interval)
            self._start(row, partial(self._tasks[row].run, self._stopping))

    def _task(self, backend: Backend, index: int, interval: float) -> DeviceTask:
        return DeviceTask(
            index,
            backend.card(index),
            self._snapshot,
            interval=interval,
            stop_fd=self._stop_fd,
            turns=self._turns,
            send=self._send,
        )

    def _wait_for_devices(self) -> None:
        deadline = time.monotonic() + FIRST_ATTEMPT_WAIT
        for task in list(self._tasks.values()):
            task.has_been_tried.wait(max(deadline - time.monotonic(), 0))

    def _forward_events(self, backend: Backend) -> None:
        # Waiting for an event may hold a lock that subscribing needs, so the devices go first.
        self._wait_for_devices()
        while not self._stopping.is_set():
            began = time.monotonic()
            event = backend.next_event()
            if event is not None:
                self._send(protocol.DriverEvent(*event))
            elif time.monotonic() - began < 0.1:  # It failed, or does not block: don't spin.
                self._stopping.wait(EVENT_WAIT_MS / 1000)

    def _ask_about_peers(self, backend: Backend) -> None:
        """This has its own thread: on a GPU's thread, a hung peer would stall that GPU too."""
        period = Periods.at(self._job.interval).rare
        self._wait_for_devices()
        while not self._stopping.is_set():
            answering = [index for index, task in list(self._tasks.items()) if task.is_answering]
            statuses = backend.peer_statuses(answering)
            self._send(protocol.PeerStatuses(statuses, PEER_STATUS_PERIODS * period))
            self._stopping.wait(period)

    def _survey(self, backend: Backend) -> None:
        for number in itertools.count():
            reason = backend.survey() or self._reason_if_all_are_silent()
            if reason:
                self._finish(protocol.Outdated(reason))
            elif self._lists_only_foreign_cards(backend):
                self._finish(protocol.Unavailable("it lists only other vendors' cards"))
            if self._stopping.wait(min(Periods.at(self._job.interval).slow, 5)):
                return
            if number % SURVEYS_PER_TRIM == 0:
                memory.give_back()

    def _lists_only_foreign_cards(self, backend: Backend) -> bool:
        return sum(task.is_foreign for task in list(self._tasks.values())) == backend.count

    def _reason_if_all_are_silent(self) -> str | None:
        limit = time.monotonic() - REOPEN_AFTER_SILENCE
        tasks = [task for task in list(self._tasks.values()) if not task.is_foreign]
        silent = all(
            task.silent_since is not None and task.silent_since < limit and not task.is_lost
            for task in tasks
        )
        return "no device answers" if tasks and silent else None

    def _start(self, row: int | None, work: Callable[[], None]) -> None:
        """Run `work` on a new thread, whose crash would be recorded in `row`."""

        def run() -> None:
            if row is not None:
                self._snapshot.claim(row)
            work()

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        self._threads.append(thread)

    def _send(self, message: protocol.SamplerMessage) -> None:
        if not self._stopping.is_set():
            self._channel.send(message)

    def _fail(self, failure: threading.ExceptHookArgs) -> None:
        self._finish(protocol.Unavailable(f"the sampler failed: {failure.exc_value!r}"))

    def _finish(self, last_message: protocol.SamplerMessage | None = None) -> None:
        """Have the main thread stop the sampler. Safe on any thread, and on SIGTERM."""
        if last_message is not None:
            self._send(last_message)
        self._channel.stop_receiving()

    def _stop(self) -> NoReturn:
        self._stopping.set()
        os.write(self._stop_writer, b"!")
        deadline = time.monotonic() + THREADS_GRACE
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))
        if self._backend is not None:
            closing = threading.Thread(target=self._backend.close, daemon=True)
            closing.start()
            closing.join(CLOSE_GRACE)
        # Exit handlers would call into a library that may be hung.
        os._exit(0)


def main() -> NoReturn:
    channel = AgentChannel(receives=protocol.Admit)
    job = channel.job(protocol.Job)
    (snapshot_fd,) = channel.descriptors
    if job.probe is not None:  # A probe may crash every few seconds, so it leaves no core dump.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    record_crashes()
    Sampler(job, channel, Snapshot(snapshot_fd, protocol.ROWS, len(SLOTS))).serve()


if __name__ == "__main__":
    main()
