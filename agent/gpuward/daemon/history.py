"""The node's recent events, and the recordings that belong to them."""

from gpuward.model.events import CloudEvent, EventType
from gpuward.model.status import EventList

# For notices and for faults each, so that applications' crashes cannot push a fault out.
MOST_EVENTS = 500
MOST_RECORDINGS = 32


class History:
    """Events and their packed recordings, both by a number that only grows."""

    def __init__(self, events: dict[int, CloudEvent], recordings: dict[int, bytes]) -> None:
        self.events, self.recordings = dict(events), dict(recordings)
        self._last = max(events, default=0)

    def add(self, event: CloudEvent) -> int:
        self._last += 1
        self.events[self._last] = event
        is_notice = event.kind == EventType.NOTICE
        alike = [n for n, one in self.events.items() if (one.kind == EventType.NOTICE) == is_notice]
        for number in alike[:-MOST_EVENTS]:
            del self.events[number]
            self.recordings.pop(number, None)
        return self._last

    def attach(self, number: int, recording: bytes) -> None:
        if number in self.events:
            self.recordings[number] = recording
        for oldest in sorted(self.recordings)[:-MOST_RECORDINGS]:
            del self.recordings[oldest]

    def after(self, event_id: str) -> EventList:
        """All of them, if no event has that id."""
        start = next((number for number, one in self.events.items() if one.id == event_id), 0)
        return EventList(
            [event for number, event in self.events.items() if number > start],
            [self.events[number].id for number in self.recordings if number > start],
        )

    def recording_of(self, event_id: str) -> bytes | None:
        found = (data for n, data in self.recordings.items() if self.events[n].id == event_id)
        return next(found, None)
