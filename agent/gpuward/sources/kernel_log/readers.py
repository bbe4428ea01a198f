"""Blocking readers of /dev/kmsg and of files. Each yields what has arrived, a batch at a time."""

import contextlib
import os
import select
import stat
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from gpuward.model.signals import LogPosition, Signal
from gpuward.sources.kernel_log.parser import LONGEST_MESSAGE, Parser, split_record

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
                if signal := parser.parse_message(message, historic=not caught_up):
                    signals.append(signal)
        caught_up |= drained
        yield Batch(LogPosition(0, expected, caught_up), signals, lines, overruns)
        if drained:
            _wait_for_input(fd)


class _Lines:
    """Parses whole lines out of chunks, and holds back the unfinished one."""

    def __init__(self) -> None:
        self._parser = Parser()
        self._next_record = 0
        self.unfinished = b""

    def feed(self, chunk: bytes, position: LogPosition, historic: bool) -> Batch:
        """`position` is the chunk's end."""
        whole, _, rest = (self.unfinished + chunk).rpartition(b"\n")
        self.unfinished = rest[:RECORD_BYTES]
        batch = Batch(replace(position, next=max(position.next - len(rest), 0)))
        for line in whole.decode("utf-8-sig", errors="replace").split("\n") if whole else ():
            if record := split_record(line):  # A copy of /dev/kmsg shows its gaps too.
                batch.overruns += max(record[0] - self._next_record, 0) if self._next_record else 0
                self._next_record = record[0] + 1
            if record is None or record[1]:
                batch.lines.append(line[:LONGEST_MESSAGE])
            if signal := self._parser.parse_line(line, historic=historic):
                batch.signals.append(signal)
        return batch


def _read_pipe(fd: int) -> Iterator[Batch]:
    lines, nowhere = _Lines(), LogPosition()
    yield Batch(nowhere)
    while True:
        _wait_for_input(fd)
        with contextlib.suppress(BlockingIOError):
            yield lines.feed(os.read(fd, CHUNK_BYTES), nowhere, historic=False)


def _read_file(fd: int, path: Path, start: LogPosition) -> Iterator[Batch]:
    from gpuward.sources.kernel_log.inotify import FileWatch

    opened, lines = os.fstat(fd), _Lines()
    inode = opened.st_ino
    offset = start.next if start.inode == inode and start.next <= opened.st_size else 0
    backlog_ends = 0 if start.caught_up and start.inode else opened.st_size
    with contextlib.closing(FileWatch(path)) as watch:
        os.pread(fd, 1, 0)  # A folder opens, but cannot be read.
        yield Batch(LogPosition(inode, offset, offset >= backlog_ends))
        while True:
            historic = offset < backlog_ends
            size = min(CHUNK_BYTES, backlog_ends - offset) if historic else CHUNK_BYTES
            if chunk := os.pread(fd, size, offset):
                offset += len(chunk)
                yield lines.feed(
                    chunk, LogPosition(inode, offset, offset >= backlog_ends), historic
                )
            elif os.fstat(fd).st_size < offset:  # Truncated in place.
                offset, backlog_ends, lines = 0, 0, _Lines()
            elif path.exists() and path.stat().st_ino != inode:
                return
            else:
                watch.wait(FILE_RECHECK)
