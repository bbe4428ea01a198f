"""The node's recent events, and the recordings that belong to them."""

from gpuward.model.events import TYPE_PREFIX, CloudEvent, EventType

# For notices and for faults each, so that applications' crashes cannot push a fault out.
MOST_EVENTS = 500
MOST_RECORDINGS = 32
NOTICE = TYPE_PREFIX + EventType.NOTICE


class History:
    def __init__(self, events: dict[int, CloudEvent], recordings: dict[int, bytes]) -> None:
        self.events, self.recordings = dict(events), dict(recordings)
        self._last = max(events, default=0)

    def add(self, event: CloudEvent) -> int:
        self._last += 1
        self.events[self._last] = event
        is_notice = event.type == NOTICE
        alike = [n for n, other in self.events.items() if (other.type == NOTICE) == is_notice]
        for number in alike[:-MOST_EVENTS]:
            del self.events[number]
            self.recordings.pop(number, None)
        return self._last

    def attach(self, number: int, recording: bytes) -> None:
        if number in self.events:
            self.recordings[number] = recording
        for oldest in sorted(self.recordings)[:-MOST_RECORDINGS]:
            del self.recordings[oldest]

    def recording_of(self, event_id: str) -> bytes | None:
        found = (data for n, data in self.recordings.items() if self.events[n].id == event_id)
        return next(found, None)
