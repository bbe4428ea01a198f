"""Blocking readers of /dev/kmsg and of files. Each yields what has arrived, a batch at a time."""

import contextlib
import os
import select
import stat
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from gpuward.model.signals import LogPosition, Signal
from gpuward.sources.kernel_log.parser import LONGEST_MESSAGE, Parser
from gpuward.sources.kernel_log.prefixes import split_record

BATCH_RECORDS = 256
RECORD_BYTES = 8192
CHUNK_BYTES = 1 << 15
# inotify misses writes on some network file systems.
FILE_RECHECK = 30.0


class Batch(Struct):
    """`lines` are all that were read, for the flight recorder."""

    position: LogPosition
    signals: list[Signal] = []
    lines: list[str] = []
    overruns: int = 0


def read(path: Path, start: LogPosition) -> Iterator[Batch]:
    """The first batch is empty, and says that the log is open. Ends if the log is replaced."""
    # A pipe opened for writing too never reports an end when its writers leave.
    is_pipe = path.is_fifo()
    fd = os.open(path, (os.O_RDWR if is_pipe else os.O_RDONLY) | os.O_NONBLOCK | os.O_CLOEXEC)
    try:
        if stat.S_ISCHR(os.fstat(fd).st_mode):
            yield from read_records(fd, start)
        elif is_pipe:
            yield from _read_pipe(fd)
        else:
            yield from _read_file(fd, path, start)
    finally:
        os.close(fd)


def _wait_for_input(fd: int) -> None:
    waiting = select.poll()
    waiting.register(fd, select.POLLIN)
    waiting.poll()


def read_records(fd: int, start: LogPosition) -> Iterator[Batch]:
    """Every read of /dev/kmsg gives one record, starting with the oldest that it still has."""
    parser = Parser()
    expected, caught_up = (0, False) if start.inode else (start.next, start.caught_up)
    yield Batch(LogPosition(0, expected, caught_up))
    while True:
        signals, lines, overruns, drained = [], [], 0, False
        for _ in range(BATCH_RECORDS):
            try:
                record = os.read(fd, RECORD_BYTES)
            except BrokenPipeError:  # Overrun. The next sequence number says by how much.
                continue
            except BlockingIOError:
                drained = True
                break
            if not record:
                raise OSError("it is a device that gives no records")
            parts = split_record(record.decode(errors="replace"))
            if parts is None or parts[0] < expected:
                continue
            sequence, message = parts
            overruns += sequence - expected if expected else 0
            expected = sequence + 1
            if message:
                lines.append(message[:LONGEST_MESSAGE])
                signal = parser.parse_message(message, historic=not caught_up, place=(0, sequence))
                if signal:
                    signals.append(signal)
        caught_up |= drained
        yield Batch(LogPosition(0, expected, caught_up), signals, lines, overruns)
        if drained:
            _wait_for_input(fd)


class _Lines:
    """Parses whole lines out of chunks, and holds back the unfinished one. A pipe has no inode."""

    def __init__(self, inode: int = 0, offset: int = 0) -> None:
        self._parser = Parser()
        self._next_record = 0
        self._inode, self._line_start = inode, offset
        # Only the start of a very long line is kept, so its length is counted apart.
        self._unfinished, self._unfinished_length = b"", 0

    def feed(self, chunk: bytes, *, historic: bool = False, caught_up: bool = False) -> Batch:
        batch = Batch(LogPosition())
        *endings, rest = chunk.split(b"\n")
        for ending in endings:
            line = (self._unfinished + ending).decode(errors="replace").removeprefix("\ufeff")
            self._parse(line, batch, historic)
            self._line_start += self._unfinished_length + len(ending) + 1
            self._unfinished, self._unfinished_length = b"", 0
        self._unfinished = (self._unfinished + rest)[:RECORD_BYTES]
        self._unfinished_length += len(rest)
        if self._inode:
            batch.position = LogPosition(self._inode, self._line_start, caught_up)
        return batch

    def _parse(self, line: str, batch: Batch, historic: bool) -> None:
        if record := split_record(line):  # A copy of /dev/kmsg shows its gaps too.
            batch.overruns += max(record[0] - self._next_record, 0) if self._next_record else 0
            self._next_record = record[0] + 1
        if record is None or record[1]:
            batch.lines.append(line[:LONGEST_MESSAGE])
        place = (self._inode, self._line_start) if self._inode else None
        if signal := self._parser.parse_line(line, historic=historic, place=place):
            batch.signals.append(signal)


def _read_pipe(fd: int) -> Iterator[Batch]:
    lines = _Lines()
    yield Batch(LogPosition())
    while True:
        _wait_for_input(fd)
        with contextlib.suppress(BlockingIOError):
            yield lines.feed(os.read(fd, CHUNK_BYTES))


def _read_file(fd: int, path: Path, start: LogPosition) -> Iterator[Batch]:
    from gpuward.sources.kernel_log.inotify import FileWatch

    opened = os.fstat(fd)
    inode = opened.st_ino
    offset = start.next if start.inode == inode and start.next <= opened.st_size else 0
    lines = _Lines(inode, offset)
    backlog_ends = 0 if start.caught_up and start.inode else opened.st_size
    with contextlib.closing(FileWatch(path)) as watch:
        os.pread(fd, 1, 0)  # A folder opens, but cannot be read.
        yield Batch(LogPosition(inode, offset, offset >= backlog_ends))
        while True:
            historic = offset < backlog_ends
            size = min(CHUNK_BYTES, backlog_ends - offset) if historic else CHUNK_BYTES
            if chunk := os.pread(fd, size, offset):
                offset += len(chunk)
                yield lines.feed(chunk, historic=historic, caught_up=offset >= backlog_ends)
            elif os.fstat(fd).st_size < offset:  # Truncated in place.
                offset, backlog_ends, lines = 0, 0, _Lines(inode)
            elif path.exists() and path.stat().st_ino != inode:
                return
            else:
                watch.wait(FILE_RECHECK)
