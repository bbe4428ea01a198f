"""How a sink that pushes is faring."""

import logging
import time
from collections.abc import Iterator

from gpuward.model import metrics
from gpuward.model.metrics import Measurement
from gpuward.outputs.outbox import Outbox
from gpuward.util.logs import Complaint

log = logging.getLogger(__name__)

# Long enough for somebody who is paged about a loss to find its cause in the status.
LOSS_TOLD_SECONDS = 3600.0


class _Channel:
    """`failure` lasts until a retry works. What was refused is not retried, so `loss` lapses."""

    def __init__(self) -> None:
        self.failure, self.loss, self.remark = Complaint(log), Complaint(log), Complaint(log)
        self.lost_at, self.was_refused = 0.0, False


class SinkStatus:
    """A sink with several channels is up while the last attempt on each of them worked."""

    def __init__(self, sink: str, outbox: Outbox, *, sends_points: bool = False) -> None:
        self._labels, self._outbox = {"sink": sink}, outbox
        self._channels: dict[str, _Channel] = {}
        self._errors = 0
        self._sends_points, self.dropped_points = sends_points, 0

    @property
    def problem(self) -> str | None:
        texts = [told.text for one in self._current() for told in (one.failure, one.loss)]
        return "; ".join(filter(None, texts)) or None

    def measurements(self) -> Iterator[Measurement]:
        if channels := self._current():  # Before the first attempt, nothing is known.
            is_down = any(one.failure.text or one.was_refused for one in channels)
            yield metrics.SINK_UP, self._labels, not is_down
        yield metrics.SINK_ERRORS, self._labels, self._errors
        yield metrics.SINK_DROPPED, self._labels, self._outbox.dropped
        if self._sends_points:
            yield metrics.SINK_DROPPED_POINTS, self._labels, self.dropped_points

    def worked(self, channel: str) -> None:
        found = self._channel(channel)
        found.failure.withdraw(f"Sending {channel} works again")
        found.was_refused = False

    def failed(self, channel: str, cause: object) -> None:
        """It will be tried again."""
        self._errors += 1
        self._channel(channel).failure.make(f"Cannot send {channel}, still trying: {cause}")

    def refused(self, channel: str, cause: object) -> None:
        """It will not be tried again."""
        self._errors += 1
        found = self._channel(channel)
        found.failure.withdraw()
        found.loss.make(f"Some {channel} were refused, and are dropped: {cause}")
        found.lost_at, found.was_refused = time.monotonic(), True

    def remark(self, channel: str, text: str) -> None:
        """It worked, but the log should say how."""
        self._channel(channel).remark.make(f"Sending {channel}: {text}")

    def _channel(self, name: str) -> _Channel:
        if name not in self._channels:
            self._channels[name] = _Channel()
        return self._channels[name]

    def _current(self) -> list[_Channel]:
        for channel in self._channels.values():
            if time.monotonic() - channel.lost_at > LOSS_TOLD_SECONDS:
                channel.loss.withdraw()
                channel.was_refused = False
        return list(self._channels.values())
