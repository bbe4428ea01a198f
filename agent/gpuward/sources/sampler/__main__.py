"""A sampler process: `python -m gpuward.sources.sampler SOCKET_FD SNAPSHOT_FD JOB`.

The main thread never calls the vendor's library, so it can always stop.
"""

import contextlib
import itertools
import os
import resource
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import NoReturn

import msgspec

from gpuward._fast.snapshot import Snapshot, record_crashes
from gpuward.model.devices import MAX_DEVICES
from gpuward.model.metrics import SLOTS
from gpuward.model.readings import PEERS, Periods
from gpuward.model.vendors import Vendor
from gpuward.sources.sampler import protocol
from gpuward.sources.sampler.backend import EVENT_WAIT_MS, Backend, UnavailableError
from gpuward.sources.sampler.device_task import DeviceTask
from gpuward.util import memory

# Together well inside the 5 s that a stop may take.
THREADS_GRACE = 2.0
CLOSE_GRACE = 1.5
# With every device in error, the driver may have been reloaded or our access to it cut.
REOPEN_AFTER_SILENCE = 5.0
SUBSCRIPTION_WAIT = 2.0
SURVEYS_PER_TRIM = 60
PEER_STATUS_PERIODS = 3
PROBE_INTERVAL = 0.15
PROBE_SECONDS = 0.5


def open_backend(job: protocol.Job) -> Backend:
    if job.vendor is Vendor.NVIDIA:
        from gpuward.sources.nvidia.backend import NvidiaBackend

        return NvidiaBackend(job)
    from gpuward.sources.dcu.backend import DcuBackend

    return DcuBackend(job)


class Sampler:
    def __init__(self, job: protocol.Job, channel: socket.socket, snapshot: Snapshot) -> None:
        self._job, self._channel, self._snapshot = job, channel, snapshot
        self._sending = threading.Lock()
        self._stopping = threading.Event()
        self._stop_fd, self._stop_writer = os.pipe()
        self._threads: list[threading.Thread] = []
        self._tasks: dict[int, DeviceTask] = {}
        self._backend: Backend | None = None
        self._opened = threading.Event()

    def serve(self) -> NoReturn:
        """Work until the agent closes the channel, or dies."""
        signal.signal(signal.SIGTERM, lambda *_: self._finish())
        threading.excepthook = self._fail
        self._start(None, self._open)
        with contextlib.suppress(OSError):
            for line in self._channel.makefile("rb"):
                self._opened.wait()
                self._admit(msgspec.json.decode(line, type=protocol.Admit).row)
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
            for index in range(count):
                is_sound = self._job.probe == protocol.EVERY_DEVICE and index not in self._job.skip
                if is_sound or self._job.probe == index:
                    seconds = PROBE_SECONDS if self._job.probe == index else 0
                    self._task(self._backend, index, PROBE_INTERVAL).probe(seconds)
            self._finish(protocol.Survived())
        else:
            self._send(protocol.Opened(count))
            rows = [*range(count), protocol.EVENTS_ROW, protocol.SURVEY_ROW]
            if PEERS in self._job.extras:
                rows.append(protocol.PEERS_ROW)
            for row in rows:
                if row not in self._job.skip:
                    self._admit(row)
            self._opened.set()

    def _admit(self, row: int) -> None:
        backend = self._backend
        assert backend is not None
        if row == protocol.EVENTS_ROW:
            self._start(row, partial(self._forward_events, backend))
        elif row == protocol.SURVEY_ROW:
            self._start(row, partial(self._survey, backend))
        elif row == protocol.PEERS_ROW:
            self._start(row, self._ask_about_peers)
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
            send=self._send,
        )

    def _wait_for_devices(self) -> None:
        deadline = time.monotonic() + SUBSCRIPTION_WAIT
        for task in list(self._tasks.values()):
            task.settled.wait(max(deadline - time.monotonic(), 0))

    def _forward_events(self, backend: Backend) -> None:
        # A wait may hold a lock that subscribing needs, so the devices go first.
        self._wait_for_devices()
        while not self._stopping.is_set():
            began = time.monotonic()
            event = None
            with contextlib.suppress(UnavailableError):
                event = backend.next_event()
            if event is not None:
                self._send(protocol.DriverEvent(*event))
            elif time.monotonic() - began < 0.1:  # It failed, or does not block: don't spin.
                self._stopping.wait(EVENT_WAIT_MS / 1000)

    def _ask_about_peers(self) -> None:
        """Each call waits on two GPUs. On a GPU's own thread, a hung peer would silence it too."""
        from gpuward.sources.nvidia import peers

        period = Periods.at(self._job.interval).rare
        self._wait_for_devices()
        while not self._stopping.is_set():
            answering = [index for index, task in list(self._tasks.items()) if task.is_answering]
            statuses = peers.statuses_among(answering)
            self._send(protocol.PeerStatuses(statuses, PEER_STATUS_PERIODS * period))
            self._stopping.wait(period)

    def _survey(self, backend: Backend) -> None:
        for number in itertools.count():
            reason = backend.survey() or self._reason_in_silence()
            if reason:
                self._finish(protocol.Outdated(reason))
            elif self._lists_only_foreign_cards(backend):
                self._finish(protocol.Unavailable("it lists only other vendors' cards"))
            if self._stopping.wait(min(Periods.at(self._job.interval).slow, 5)):
                return
            if number % SURVEYS_PER_TRIM == 0:
                memory.give_back()

    def _lists_only_foreign_cards(self, backend: Backend) -> bool:
        return sum(task.foreign for task in list(self._tasks.values())) == backend.count

    def _reason_in_silence(self) -> str | None:
        limit = time.monotonic() - REOPEN_AFTER_SILENCE
        tasks = [task for task in list(self._tasks.values()) if not task.foreign]
        silent = all(
            task.silent_since is not None and task.silent_since < limit and not task.lost
            for task in tasks
        )
        return "no device answers" if tasks and silent else None

    def _start(self, row: int | None, work: Callable[[], None]) -> None:
        def run() -> None:
            if row is not None:
                self._snapshot.claim(row)
            work()

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        self._threads.append(thread)

    def _send(self, message: protocol.Report) -> None:
        with self._sending, contextlib.suppress(OSError):
            if not self._stopping.is_set():
                self._channel.sendall(msgspec.json.encode(message) + b"\n")

    def _fail(self, failure: threading.ExceptHookArgs) -> None:
        self._finish(protocol.Unavailable(f"the sampler failed: {failure.exc_value!r}"))

    def _finish(self, last_words: protocol.Report | None = None) -> None:
        """Wake the main thread, from any other or from a signal."""
        if last_words is not None:
            self._send(last_words)
        self._channel.shutdown(socket.SHUT_RD)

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
    channel, snapshot_fd = socket.socket(fileno=int(sys.argv[1])), int(sys.argv[2])
    job = msgspec.json.decode(sys.argv[3], type=protocol.Job)
    if job.probe is not None:  # It is expected to crash, every few seconds.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    record_crashes()
    Sampler(job, channel, Snapshot(snapshot_fd, protocol.ROWS, len(SLOTS))).serve()


if __name__ == "__main__":
    main()
