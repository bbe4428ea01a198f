"""Blocking readers of /dev/kmsg, log files and pipes.

`read` follows a log for ever, and `lines_so_far` reads one to its present end.
"""

import contextlib
import itertools
import os
import select
import stat
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from gpuward.model.signals import LogPosition, Signal
from gpuward.sources.kernel_log.log_rules import LogRules
from gpuward.sources.kernel_log.parser import LONGEST_MESSAGE, Parser
from gpuward.sources.kernel_log.prefixes import kernel_message, split_record

BATCH_RECORDS = 256
RECORD_BYTES = 8192
CHUNK_BYTES = 1 << 15
# inotify misses writes on some network file systems.
FILE_RECHECK = 30.0
# The limits of `lines_so_far`: bytes of a file, and records of a /dev/kmsg that keeps growing.
LONGEST_TAIL = 64 << 20
MOST_RECORDS = 1_000_000


class NoRecordsError(OSError):
    """The log is a device that ends, as /dev/null does and /dev/kmsg never does."""


class Batch(Struct):
    """What has arrived in the log since the last batch, and how far it has now been read."""

    position: LogPosition
    signals: list[Signal] = []
    lines: list[str] = []  # All of the kernel's lines, for the flight recorder.
    overruns: int = 0  # Records that the kernel overwrote before we read them.


def read(path: Path, start: LogPosition, rules: LogRules | None = None) -> Iterator[Batch]:
    """Follow the log until it is replaced. The first batch is empty, and says that it is open."""
    # A pipe opened for writing too never reports an end when its writers leave.
    is_pipe = path.is_fifo()
    fd = os.open(path, (os.O_RDWR if is_pipe else os.O_RDONLY) | os.O_NONBLOCK | os.O_CLOEXEC)
    try:
        if stat.S_ISCHR(os.fstat(fd).st_mode):
            yield from read_records(fd, start, rules)
        elif is_pipe:
            yield from _read_pipe(fd, rules)
        else:
            yield from _read_file(fd, path, start, rules)
    finally:
        os.close(fd)


def lines_so_far(path: Path) -> Iterator[str]:
    """The lines of /dev/kmsg or of a log file, up to its present end. Raises OSError."""
    if stat.S_ISFIFO(path.stat().st_mode):
        raise OSError("it is a pipe, whose lines are the agent's")
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as log:  # noqa: PTH123
        about = os.fstat(log.fileno())
        lines: Iterator[bytes] = log
        if stat.S_ISCHR(about.st_mode):
            lines = itertools.islice(waiting_records(log.fileno()), MOST_RECORDS)
        elif about.st_size > LONGEST_TAIL:
            log.seek(about.st_size - LONGEST_TAIL)
        with contextlib.suppress(NoRecordsError):
            for line in lines:
                # A record's further lines hold only its metadata.
                yield line.decode("utf-8-sig", errors="replace").partition("\n")[0].rstrip()


def waiting_records(fd: int) -> Iterator[bytes]:
    """The records that a non-blocking /dev/kmsg has now, oldest first. Each read gives one."""
    while True:
        try:
            record = os.read(fd, RECORD_BYTES)
        except BrokenPipeError:  # Some were overwritten. The next sequence number says how many.
            continue
        except BlockingIOError:
            return
        if not record:
            raise NoRecordsError("it is a device that gives no records")
        yield record


def _wait_for_input(fd: int) -> None:
    waiting = select.poll()
    waiting.register(fd, select.POLLIN)
    waiting.poll()


def read_records(fd: int, start: LogPosition, rules: LogRules | None = None) -> Iterator[Batch]:
    """Follow /dev/kmsg, from `start` or else from the oldest record that it still has."""
    parser = Parser()
    if start.inode:  # The last run read a file, so its position means nothing here.
        start = LogPosition()
    expected = start.next  # The next sequence number.
    caught_up = start.caught_up
    yield Batch(LogPosition(0, expected, caught_up))
    while True:
        batch = Batch(LogPosition())
        records = list(itertools.islice(waiting_records(fd), BATCH_RECORDS))
        for record in records:
            parts = split_record(record.decode(errors="replace"))
            if parts is None or parts[0] < expected:
                continue
            sequence, message = parts
            if expected:
                batch.overruns += sequence - expected
            expected = sequence + 1
            if message:
                batch.lines.append(message[:LONGEST_MESSAGE])
                signal = parser.parse_message(message, historic=not caught_up, place=(0, sequence))
                if signal:
                    batch.signals.append(signal)
                if rules:
                    batch.signals += rules.in_message(message, not caught_up, (0, sequence))
        drained = len(records) < BATCH_RECORDS
        caught_up |= drained
        batch.position = LogPosition(0, expected, caught_up)
        yield batch
        if drained:
            _wait_for_input(fd)


class _LineBuffer:
    """A parser of the whole lines in chunks of bytes. It holds back an unfinished line."""

    def __init__(self, inode: int = 0, offset: int = 0, rules: LogRules | None = None) -> None:
        self._parser = Parser()
        self._rules = rules
        self._next_record = 0
        self._inode = inode  # 0 for a pipe.
        self._line_start = offset
        # Only the start of a very long line is kept, so its length is counted apart.
        self._unfinished = b""
        self._unfinished_length = 0

    def feed(self, chunk: bytes, *, historic: bool = False, caught_up: bool = False) -> Batch:
        batch = Batch(LogPosition())
        *endings, rest = chunk.split(b"\n")
        for ending in endings:
            line = (self._unfinished + ending).decode(errors="replace").removeprefix("\ufeff")
            self._parse(line, batch, historic)
            self._line_start += self._unfinished_length + len(ending) + 1
            self._unfinished = b""
            self._unfinished_length = 0
        self._unfinished = (self._unfinished + rest)[:RECORD_BYTES]
        self._unfinished_length += len(rest)
        if self._inode:
            batch.position = LogPosition(self._inode, self._line_start, caught_up)
        return batch

    def _parse(self, line: str, batch: Batch, historic: bool) -> None:
        if record := split_record(line):  # A copy of /dev/kmsg shows its gaps too.
            if self._next_record:
                batch.overruns += max(record[0] - self._next_record, 0)
            self._next_record = record[0] + 1
        if record is None or record[1]:
            batch.lines.append(line[:LONGEST_MESSAGE])
        place = (self._inode, self._line_start) if self._inode else None
        if signal := self._parser.parse_line(line, historic=historic, place=place):
            batch.signals.append(signal)
        if self._rules and (message := kernel_message(line[: 2 * LONGEST_MESSAGE])):
            batch.signals += self._rules.in_message(message, historic, place)


def _read_pipe(fd: int, rules: LogRules | None) -> Iterator[Batch]:
    lines = _LineBuffer(rules=rules)
    yield Batch(LogPosition())
    while True:
        _wait_for_input(fd)
        with contextlib.suppress(BlockingIOError):
            yield lines.feed(os.read(fd, CHUNK_BYTES))


def _read_file(fd: int, path: Path, start: LogPosition, rules: LogRules | None) -> Iterator[Batch]:
    from gpuward.sources.kernel_log.inotify import FileWatch

    opened = os.fstat(fd)
    inode = opened.st_ino
    offset = start.next if start.inode == inode and start.next <= opened.st_size else 0
    lines = _LineBuffer(inode, offset, rules)
    # What a file holds when it is first read is historic, and may be from an earlier boot.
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
                offset = backlog_ends = 0
                lines = _LineBuffer(inode, 0, rules)
            elif path.exists() and path.stat().st_ino != inode:
                return
            else:
                watch.wait(FILE_RECHECK)
