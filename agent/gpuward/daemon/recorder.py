"""The flight recorder: each device's last minute, and the kernel's last lines."""

import zlib
from array import array
from collections import deque
from itertools import compress
from math import isnan
from operator import itemgetter, ne
from typing import NamedTuple

import msgspec
from msgspec import Struct

from gpuward.model.devices import Device
from gpuward.model.faults import Fault
from gpuward.model.metrics import named_slots
from gpuward.model.moments import Moment
from gpuward.model.readings import Sample
from gpuward.model.status import TREND_READINGS, Recording, Trends

KEPT_SECONDS = 60
SHORTEST_GAP = 0.9  # A frame a second at the most, however short the interval.
LINES_EACH_SIDE = 50
SECONDS_AFTER = 10.0  # How long after a fault kernel lines are still added to its recording.


class Frame(NamedTuple):
    """One device's readings at one time. `values` has one entry for each of `slots`."""

    read_at: float
    device: Device
    slots: tuple[int, ...]
    values: "array[float]"


class _Difference(NamedTuple):
    """A frame, as the values in which it differs from the next. Most readings do not change."""

    read_at: float
    places: "array[int]"
    values: "array[float]"


class _DeviceFrames:
    """One device's last minute. Only the latest frame is kept whole, to save memory."""

    def __init__(self, frame: Frame) -> None:
        self.latest = frame
        self._older: deque[Frame | _Difference] = deque()

    def add(self, frame: Frame) -> None:
        old, self.latest = self.latest, frame
        if old.device is frame.device and old.slots is frame.slots:
            differs = list(map(ne, old.values, frame.values))
            places = array("H", compress(range(len(differs)), differs))
            self._older.append(
                _Difference(old.read_at, places, array("d", compress(old.values, differs)))
            )
        else:
            self._older.append(old)
        # Counted back from the last frame, so that a hung device keeps its last minute.
        while self._older and self._older[0].read_at < frame.read_at - KEPT_SECONDS:
            self._older.popleft()

    def frames(self) -> list[Frame]:
        found = [self.latest]
        for older in reversed(self._older):
            if isinstance(older, _Difference):
                values = found[-1].values[:]
                for place, value in zip(older.places, older.values, strict=True):
                    values[place] = value
                older = found[-1]._replace(read_at=older.read_at, values=values)
            found.append(older)
        return found[::-1]


def pack(recording: Recording) -> bytes:
    return zlib.compress(msgspec.json.encode(recording))


def unpack(packed: bytes) -> Recording:
    return msgspec.json.decode(zlib.decompress(packed), type=Recording)


class _OpenRecording(Struct):
    """A recording that still takes the kernel lines that follow its fault."""

    recording: Recording
    lines: list[str]  # Its `kernel_lines`.
    room: int  # How many more lines it takes.
    closes: float  # The uptime at which it takes no more.


class Recorder:
    """Keeps the recent past at all times, so that a fault can be recorded with what led to it."""

    def __init__(self) -> None:
        self._devices: dict[str, _DeviceFrames] = {}
        self._lines: list[str] = []
        self._open: dict[int, _OpenRecording] = {}

    def see_samples(self, samples: list[Sample]) -> None:
        for sample in samples:
            if not sample.up or sample.read_at is None or not sample.filled_slots:
                continue
            kept = self._devices.get(key := sample.device.key)
            if kept and sample.read_at - kept.latest.read_at < SHORTEST_GAP:
                continue
            values = array("d", itemgetter(*sample.filled_slots)(sample.values))
            frame = Frame(sample.read_at, sample.device, sample.filled_slots, values)
            if kept:
                kept.add(frame)
            else:
                self._devices[key] = _DeviceFrames(frame)

    def see_lines(self, lines: list[str], now: Moment) -> dict[int, Recording]:
        """Returns the recordings that have grown."""
        self._lines = self._lines[-LINES_EACH_SIDE:] + lines
        self._close_finished(now)
        for recent in self._open.values():
            recent.lines += lines[: recent.room]
            recent.room = max(recent.room - len(lines), 0)
        return {number: recent.recording for number, recent in self._open.items() if lines}

    def trends(self, subject: str, uptime: float) -> Trends:
        """A few readings over the minute up to now."""
        found: Trends = {}
        for frame in self._frames(subject):
            age = round(max(uptime - frame.read_at, 0), 1)
            if age > KEPT_SECONDS:
                continue
            for key, position in TREND_READINGS:
                if position in frame.slots:
                    value = frame.values[frame.slots.index(position)]
                    if not isnan(value):
                        found.setdefault(key, []).append((age, value))
        return found

    def record(self, number: int, fault: Fault, now: Moment) -> bytes:
        """The packed recording for the fault whose event has this number."""
        frames = self._frames(fault.subject)
        # How many of the lines go up to and include the one that raised the fault.
        cause = next(
            (n + 1 for n, line in enumerate(self._lines) if fault.evidence in line),
            len(self._lines),
        )
        lines = self._lines[max(cause - 1 - LINES_EACH_SIDE, 0) : cause + LINES_EACH_SIDE]
        times = [round(now.wall - (now.uptime - frame.read_at), 3) for frame in frames]
        booted = round(now.wall - now.uptime, 3)
        recording = Recording(times, _readings_by_name(frames), lines, booted)
        room = max(LINES_EACH_SIDE - (len(self._lines) - cause), 0)
        self._close_finished(now)
        self._open[number] = _OpenRecording(recording, lines, room, now.uptime + SECONDS_AFTER)
        return pack(recording)

    def _frames(self, subject: str) -> list[Frame]:
        return self._devices[subject].frames() if subject in self._devices else []

    def _close_finished(self, now: Moment) -> None:
        self._open = {
            number: recent
            for number, recent in self._open.items()
            if recent.room and now.uptime < recent.closes
        }


def _readings_by_name(frames: list[Frame]) -> dict[str, list[float | None]]:
    readings: dict[str, list[float | None]] = {}
    layout = None
    names: dict[int, str] = {}
    for position, frame in enumerate(frames):
        if layout != (frame.device, frame.slots):
            layout = frame.device, frame.slots
            names = dict(named_slots(frame.device, frame.slots))
        for place, value in zip(frame.slots, frame.values, strict=True):
            if place in names and not isnan(value):
                readings.setdefault(names[place], [None] * len(frames))[position] = value
    return readings
