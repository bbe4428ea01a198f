"""The flight recorder: each device's last minute, and the kernel's last lines."""

import zlib
from array import array
from collections import deque
from math import isnan
from operator import itemgetter
from typing import NamedTuple

import msgspec
from msgspec import Struct

from gpuward.health.state import Moment
from gpuward.model.devices import Device
from gpuward.model.faults import Fault
from gpuward.model.metrics import named_slots
from gpuward.model.readings import Sample

SECONDS = 60
SHORTEST_GAP = 0.9  # A frame a second at the most, however short the interval.
LINES_EACH_SIDE = 50
SECONDS_AFTER = 10.0


class Frame(NamedTuple):
    read_at: float
    device: Device
    slots: tuple[int, ...]
    values: "array[float]"


class Recording(Struct):
    """Each list of `readings` has a value, or null, for each of `times`, which are Unix time."""

    times: list[float]
    readings: dict[str, list[float | None]]
    kernel_lines: list[str]

    def pack(self) -> bytes:
        return zlib.compress(msgspec.json.encode(self))

    @classmethod
    def unpack(cls, packed: bytes) -> "Recording":
        return msgspec.json.decode(zlib.decompress(packed), type=cls)


class _Open(Struct):
    """A recording that still takes the kernel lines that follow its fault."""

    recording: Recording
    room: int
    closes: float


class Recorder:
    def __init__(self) -> None:
        self._frames: dict[str, deque[Frame]] = {}
        self._lines: list[str] = []
        self._open: dict[int, _Open] = {}

    def see_samples(self, samples: list[Sample]) -> None:
        for sample in samples:
            if not sample.up or sample.read_at is None or not sample.filled_slots:
                continue
            frames = self._frames.setdefault(sample.device.key, deque())
            if frames and sample.read_at - frames[-1].read_at < SHORTEST_GAP:
                continue
            values = array("d", itemgetter(*sample.filled_slots)(sample.values))
            frames.append(Frame(sample.read_at, sample.device, sample.filled_slots, values))
            # Counted back from the last frame, so that a hung device keeps its last minute.
            while frames[0].read_at < sample.read_at - SECONDS:
                frames.popleft()

    def see_lines(self, lines: list[str], now: Moment) -> dict[int, bytes]:
        """Returns the recordings that have grown."""
        self._lines = self._lines[-LINES_EACH_SIDE:] + lines
        self._close_finished(now)
        for still in self._open.values():
            still.recording.kernel_lines += lines[: still.room]
            still.room = max(still.room - len(lines), 0)
        return {number: still.recording.pack() for number, still in self._open.items() if lines}

    def record(self, number: int, fault: Fault, now: Moment) -> bytes:
        frames = self._frames.get(fault.subject, deque())
        readings: dict[str, list[float | None]] = {}
        layout = None
        names: dict[int, str] = {}
        for position, frame in enumerate(frames):
            if layout != (frame.device, frame.slots):
                layout = frame.device, frame.slots
                names = dict(named_slots(frame.device, frame.slots))
            for slot, value in zip(frame.slots, frame.values, strict=True):
                if slot in names and not isnan(value):
                    readings.setdefault(names[slot], [None] * len(frames))[position] = value
        cause = next(
            (n + 1 for n, line in enumerate(self._lines) if fault.evidence in line),
            len(self._lines),
        )
        lines = self._lines[max(cause - 1 - LINES_EACH_SIDE, 0) : cause + LINES_EACH_SIDE]
        times = [round(now.wall - (now.uptime - frame.read_at), 3) for frame in frames]
        recording = Recording(times, readings, lines)
        room = max(LINES_EACH_SIDE - (len(self._lines) - cause), 0)
        self._close_finished(now)
        self._open[number] = _Open(recording, room, now.uptime + SECONDS_AFTER)
        return recording.pack()

    def _close_finished(self, now: Moment) -> None:
        self._open = {
            number: still
            for number, still in self._open.items()
            if still.room and now.uptime < still.closes
        }
