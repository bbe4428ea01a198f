"""Blocking readers of /dev/kmsg and of files. Each yields what has arrived, a batch at a time."""

import contextlib
import os
import select
import stat
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from gpuward.model.signals import Signal
from gpuward.sources.kernel_log.parser import Parser, split_record

BATCH_RECORDS = 256
RECORD_BYTES = 8192
CHUNK_BYTES = 1 << 15
# inotify misses writes on some network file systems.
FILE_RECHECK = 30.0


class Position(Struct, frozen=True):
    """Where reading goes on: a sequence number in /dev/kmsg (file 0), or an offset in a file."""

    file: int
    next: int


class Batch(Struct):
    signals: list[Signal]
    position: Position
    overruns: int = 0


def read(path: Path, start: Position | None, *, backlog_is_news: bool) -> Iterator[Batch]:
    """The first batch is empty, and says that the log is open. Ends if the log is replaced."""
    # A pipe opened for writing too never reports an end when its writers leave.
    is_pipe = path.is_fifo()
    fd = os.open(path, (os.O_RDWR if is_pipe else os.O_RDONLY) | os.O_NONBLOCK | os.O_CLOEXEC)
    try:
        if stat.S_ISCHR(os.fstat(fd).st_mode):
            yield from read_records(fd, start, backlog_is_news)
        elif is_pipe:
            yield from _read_pipe(fd)
        else:
            yield from _read_file(fd, path, start, backlog_is_news)
    finally:
        os.close(fd)


def _wait_for_input(fd: int) -> None:
    waiting = select.poll()
    waiting.register(fd, select.POLLIN)
    waiting.poll()


def read_records(fd: int, start: Position | None, backlog_is_news: bool) -> Iterator[Batch]:
    """Every read of /dev/kmsg gives one record, starting with the oldest that it still has."""
    parser = Parser()
    expected = start.next if start and start.file == 0 else None
    historic = not backlog_is_news
    yield Batch([], Position(0, expected or 0))
    while True:
        signals, overruns, drained = [], 0, False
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
            if parts is None or (expected is not None and parts[0] < expected):
                continue
            sequence, message = parts
            overruns += sequence - expected if expected else 0
            expected = sequence + 1
            if message and (signal := parser.parse_message(message, historic=historic)):
                signals.append(signal)
        if signals or overruns or (drained and historic):
            yield Batch(signals, Position(0, expected or 0), overruns)
        if drained:
            historic = False
            _wait_for_input(fd)


class _Lines:
    """Parses whole lines out of chunks, and holds back the unfinished one."""

    def __init__(self) -> None:
        self._parser = Parser()
        self.unfinished = b""

    def feed(self, chunk: bytes, historic: bool) -> list[Signal]:
        whole, _, rest = (self.unfinished + chunk).rpartition(b"\n")
        self.unfinished = rest[:RECORD_BYTES]
        lines = whole.decode("utf-8-sig", errors="replace").split("\n")
        found = (self._parser.parse_line(line, historic=historic) for line in lines)
        return [signal for signal in found if signal]


def _read_pipe(fd: int) -> Iterator[Batch]:
    lines, nowhere = _Lines(), Position(0, 0)
    yield Batch([], nowhere)
    while True:
        _wait_for_input(fd)
        with contextlib.suppress(BlockingIOError):
            yield Batch(lines.feed(os.read(fd, CHUNK_BYTES), historic=False), nowhere)


def _read_file(
    fd: int, path: Path, start: Position | None, backlog_is_news: bool
) -> Iterator[Batch]:
    from gpuward.sources.kernel_log.inotify import FileWatch

    opened, lines = os.fstat(fd), _Lines()
    resumes = start and start.file == opened.st_ino and start.next <= opened.st_size
    offset = start.next if start and resumes else 0
    backlog_ends = 0 if backlog_is_news else opened.st_size
    with contextlib.closing(FileWatch(path)) as watch:
        os.pread(fd, 1, 0)  # A folder opens, but cannot be read.
        yield Batch([], Position(opened.st_ino, offset))
        while True:
            historic = offset < backlog_ends
            size = min(CHUNK_BYTES, backlog_ends - offset) if historic else CHUNK_BYTES
            if chunk := os.pread(fd, size, offset):
                offset += len(chunk)
                signals = lines.feed(chunk, historic)
                if signals or offset == backlog_ends:
                    yield Batch(signals, Position(opened.st_ino, offset - len(lines.unfinished)))
            elif os.fstat(fd).st_size < offset:  # Truncated in place.
                offset, backlog_ends, lines = 0, 0, _Lines()
            elif path.exists() and path.stat().st_ino != opened.st_ino:
                return
            else:
                watch.wait(FILE_RECHECK)
