"""How a sink that pushes is faring."""

import logging
import time
from collections.abc import Iterator

from gpuward.model import metrics
from gpuward.model.metrics import Measurement
from gpuward.model.problems import Problem, ProblemCode
from gpuward.outputs.outbox import Outbox
from gpuward.util.service import ProblemLog

log = logging.getLogger(__name__)

# Long enough for somebody who is paged about a loss to find its cause in the status.
LOSS_TOLD_SECONDS = 3600.0


class _Channel:
    """`failure` lasts until a retry works. What was refused is not retried, so `loss` lapses."""

    def __init__(self) -> None:
        self.failure, self.loss, self.remark = ProblemLog(log), ProblemLog(log), ProblemLog(log)
        self.lost_at, self.was_refused = 0.0, False


class SinkStatus:
    """A sink with several channels is up while the last attempt on each of them worked."""

    def __init__(self, sink: str, outbox: Outbox, *, sends_points: bool = False) -> None:
        self._sink = sink
        self._labels, self._outbox = {"sink": sink}, outbox
        self._channels: dict[str, _Channel] = {}
        self._errors = 0
        self._sends_points, self.dropped_points = sends_points, 0

    def problems(self) -> Iterator[Problem]:
        for channel in self._current():
            yield from channel.failure.current
            yield from channel.loss.current

    def measurements(self) -> Iterator[Measurement]:
        if channels := self._current():  # Before the first attempt, nothing is known.
            is_down = any(one.failure.current or one.was_refused for one in channels)
            yield metrics.SINK_UP, self._labels, not is_down
        yield metrics.SINK_ERRORS, self._labels, self._errors
        yield metrics.SINK_DROPPED, self._labels, self._outbox.dropped
        if self._sends_points:
            yield metrics.SINK_DROPPED_POINTS, self._labels, self.dropped_points

    def worked(self, channel: str) -> None:
        found = self._channel(channel)
        found.failure.resolve(f"Sending {channel} works again")
        found.was_refused = False

    def failed(self, channel: str, cause: object) -> None:
        """It will be tried again."""
        self._errors += 1
        told = f"Cannot send {channel}, still trying: {cause}"
        self._channel(channel).failure.report(Problem(self._sink, ProblemCode.OUTPUT_FAILING, told))

    def refused(self, channel: str, cause: object) -> None:
        """It will not be tried again."""
        self._errors += 1
        found = self._channel(channel)
        found.failure.resolve()
        told = f"Some {channel} were refused, and are dropped: {cause}"
        found.loss.report(Problem(self._sink, ProblemCode.OUTPUT_REFUSED, told))
        found.lost_at, found.was_refused = time.monotonic(), True

    def remark(self, channel: str, text: str) -> None:
        """It worked, but the log should say how."""
        told = f"Sending {channel}: {text}"
        self._channel(channel).remark.report(Problem(self._sink, ProblemCode.OUTPUT_LIMITED, told))

    def _channel(self, name: str) -> _Channel:
        if name not in self._channels:
            self._channels[name] = _Channel()
        return self._channels[name]

    def _current(self) -> list[_Channel]:
        for channel in self._channels.values():
            if time.monotonic() - channel.lost_at > LOSS_TOLD_SECONDS:
                channel.loss.resolve()
                channel.was_refused = False
        return list(self._channels.values())
