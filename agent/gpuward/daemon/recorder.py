"""The flight recorder: each device's last minute, and the kernel's last lines."""

import zlib
from typing import NamedTuple

import msgspec
from msgspec import Struct

from gpuward._fast.tape import Tape
from gpuward.model.devices import Device
from gpuward.model.faults import Fault
from gpuward.model.metrics import SLOTS, named_slots
from gpuward.model.moments import Moment
from gpuward.model.readings import Sample
from gpuward.model.status import TREND_READINGS, Recording, Trends

KEPT_SECONDS = 60
# About a frame a second, however short the interval. A cycle may wait over 0.1 s for its turn.
SHORTEST_GAP = 0.85
LINES_EACH_SIDE = 50
SECONDS_AFTER = 10.0  # How long after a fault kernel lines are still added to its recording.


class _Reel(NamedTuple):
    """A device's frames while it had the same MIG instances or vDCUs, which name its readings."""

    sample: Sample
    device: Device
    tape: Tape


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
        self._devices: dict[str, list[_Reel]] = {}  # Oldest first.
        self._lines: list[str] = []
        self._open: dict[int, _OpenRecording] = {}

    def see_samples(self, samples: list[Sample]) -> None:
        for sample in samples:
            if not sample.up or sample.read_at is None:
                continue
            reels = self._devices.setdefault(sample.device.key, [])
            while reels and reels[0].tape.read_at < sample.read_at - KEPT_SECONDS:
                del reels[0]
            if (
                not reels
                or reels[-1].sample is not sample
                or reels[-1].device.parts != sample.device.parts
            ):
                tape = Tape(len(SLOTS), KEPT_SECONDS, SHORTEST_GAP)
                reels.append(_Reel(sample, sample.device, tape))
            reels[-1].tape.add(sample.read_at, sample.values)

    def tape_of(self, subject: str) -> Tape:
        """For whoever adds the frames of cycles that `see_samples` does not see."""
        return self._devices[subject][-1].tape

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
        slots = dict(TREND_READINGS)
        for reel in self._devices.get(subject, ()):
            ages = [round(max(uptime - read_at, 0), 1) for read_at in reel.tape.times()]
            for key, column in zip(slots, reel.tape.columns(slots.values()), strict=True):
                for age, value in zip(ages, column, strict=True):
                    if age <= KEPT_SECONDS and value is not None:
                        found.setdefault(key, []).append((age, value))
        return found

    def record(self, number: int, fault: Fault, now: Moment) -> bytes:
        """The packed recording for the fault whose event has this number."""
        reels = self._devices.get(fault.subject, [])
        # How many of the lines go up to and include the one that raised the fault.
        cause = next(
            (n + 1 for n, line in enumerate(self._lines) if fault.evidence in line),
            len(self._lines),
        )
        lines = self._lines[max(cause - 1 - LINES_EACH_SIDE, 0) : cause + LINES_EACH_SIDE]
        booted = now.wall - now.uptime
        times = [round(booted + read_at, 3) for reel in reels for read_at in reel.tape.times()]
        recording = Recording(times, _readings_by_name(reels), lines, round(booted, 3))
        room = max(LINES_EACH_SIDE - (len(self._lines) - cause), 0)
        self._close_finished(now)
        self._open[number] = _OpenRecording(recording, lines, room, now.uptime + SECONDS_AFTER)
        return pack(recording)

    def _close_finished(self, now: Moment) -> None:
        self._open = {
            number: recent
            for number, recent in self._open.items()
            if recent.room and now.uptime < recent.closes
        }


def _readings_by_name(reels: list[_Reel]) -> dict[str, list[float | None]]:
    """Each reading's value in every frame of all the reels."""
    readings: dict[str, list[float | None]] = {}
    frames, start = sum(len(reel.tape.times()) for reel in reels), 0
    for reel in reels:
        names = dict(named_slots(reel.device, reel.sample.filled_slots))
        for name, column in zip(names.values(), reel.tape.columns(names), strict=True):
            if column.count(None) < len(column):
                readings.setdefault(name, [None] * frames)[start : start + len(column)] = column
        start += len(reel.tape.times())
    return readings
