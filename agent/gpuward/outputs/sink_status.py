"""Turns a sink's successes and failures into problems and the `sink_*` series."""

import logging
import time
from collections.abc import Iterator
from typing import Any

from gpuward.model import metrics
from gpuward.model.metrics import Measurement
from gpuward.model.problems import Problem, ProblemCode
from gpuward.outputs.outbox import Outbox
from gpuward.util.service import ProblemLog

log = logging.getLogger(__name__)

# How long a loss stays in the status: enough for somebody who is paged to find its cause there.
LOSS_SHOWN_SECONDS = 3600.0


class _Channel:
    """One kind of data that a sink sends, such as its events, and how sending it goes."""

    def __init__(self) -> None:
        self.failure = ProblemLog(log)  # It lasts until a retry works.
        self.loss = ProblemLog(log)  # Refused data is not retried, so this ends with time.
        self.warning = ProblemLog(log)
        self.lost_at = 0.0
        self.was_refused = False  # At the last attempt.


class SinkStatus:
    """The status of one sink. It is up while the last attempt on each of its channels worked.

    A channel's name is worded to fit "Cannot send ...", as in "events to the MQTT broker".
    """

    def __init__(self, sink: str, outbox: Outbox[Any], *, sends_points: bool = False) -> None:
        self._sink = sink
        self._labels = {"sink": sink}
        self._outbox = outbox
        self._channels: dict[str, _Channel] = {}
        self._errors = 0
        self._sends_points = sends_points
        self.dropped_points = 0

    def problems(self) -> Iterator[Problem]:
        for channel in self._current():
            yield from channel.failure.current
            yield from channel.loss.current

    def measurements(self) -> Iterator[Measurement]:
        if channels := self._current():  # Before the first attempt, nothing is known.
            is_down = any(channel.failure.current or channel.was_refused for channel in channels)
            yield metrics.SINK_UP, self._labels, not is_down
        yield metrics.SINK_ERRORS, self._labels, self._errors
        yield metrics.SINK_DROPPED, self._labels, self._outbox.dropped
        if self._sends_points:
            yield metrics.SINK_DROPPED_POINTS, self._labels, self.dropped_points

    def worked(self, channel: str) -> None:
        state = self._channel(channel)
        state.failure.resolve(f"Sending {channel} works again")
        state.was_refused = False

    def failed(self, channel: str, cause: object) -> None:
        """An attempt failed, and will be repeated."""
        self._errors += 1
        text = f"Cannot send {channel}, still trying: {cause}"
        self._channel(channel).failure.report(Problem(self._sink, ProblemCode.OUTPUT_FAILING, text))

    def refused(self, channel: str, cause: object) -> None:
        """The receiver refused the data for good, so it is lost."""
        self._errors += 1
        state = self._channel(channel)
        state.failure.resolve()
        text = f"Some {channel} were refused, and are dropped: {cause}"
        state.loss.report(Problem(self._sink, ProblemCode.OUTPUT_REFUSED, text))
        state.lost_at, state.was_refused = time.monotonic(), True

    def warn(self, channel: str, warning: str) -> None:
        """Sending works, but with a limit that belongs in the log."""
        text = f"Sending {channel}: {warning}"
        self._channel(channel).warning.report(Problem(self._sink, ProblemCode.OUTPUT_LIMITED, text))

    def _channel(self, name: str) -> _Channel:
        if name not in self._channels:
            self._channels[name] = _Channel()
        return self._channels[name]

    def _current(self) -> list[_Channel]:
        """The channels, after ending the losses that have been shown for long enough."""
        for channel in self._channels.values():
            if time.monotonic() - channel.lost_at > LOSS_SHOWN_SECONDS:
                channel.loss.resolve()
                channel.was_refused = False
        return list(self._channels.values())
