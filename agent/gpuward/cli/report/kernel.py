"""The kernel's lines about accelerators. The rest of its log is nobody else's business."""

import os
import re
import stat
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

from gpuward.sources.kernel_log.parser import LONGEST_MESSAGE
from gpuward.sources.kernel_log.prefixes import split_record
from gpuward.sources.kernel_log.readers import RECORD_BYTES

DRIVERS = ("NVRM", "nvidia", "nvswitch", "nouveau", "hyd?cu", "kfd", "AER", "Hardware Error")
# A storm pushes out its own first lines, which are those that tell the cause.
FIRST_LINES, LAST_LINES = 2000, 8000
LONGEST_TAIL = 64 << 20
MOST_RECORDS = 1_000_000


def about_devices(slots: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join([*DRIVERS, *map(re.escape, slots)]))


def read_lines(path: Path, wanted: re.Pattern[str]) -> list[str]:
    """Raises OSError. It never waits for more."""
    first: list[str] = []
    last: deque[str] = deque(maxlen=LAST_LINES)
    count = 0
    for line in _lines_of(path):
        record = split_record(line)
        if wanted.search(line) and (record is None or record[1]):
            (first if count < FIRST_LINES else last).append(line[:LONGEST_MESSAGE])
            count += 1
    left_out = count - len(first) - len(last)
    return [*first, *([f"({left_out} lines are left out here)"] * bool(left_out)), *last]


def _lines_of(path: Path) -> Iterator[str]:
    if stat.S_ISFIFO(path.stat().st_mode):
        raise OSError("it is a pipe, whose lines are the agent's")
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as log:  # noqa: PTH123
        about = os.fstat(log.fileno())
        if about.st_size > LONGEST_TAIL:
            log.seek(about.st_size - LONGEST_TAIL)
        for line in records_of(log.fileno()) if stat.S_ISCHR(about.st_mode) else log:
            yield line.decode("utf-8-sig", errors="replace").partition("\n")[0].rstrip()


def records_of(fd: int) -> Iterator[bytes]:
    """Every read of /dev/kmsg gives one."""
    for _ in range(MOST_RECORDS):
        try:
            record = os.read(fd, RECORD_BYTES)
        except BrokenPipeError:  # Overwritten while we read.
            continue
        except BlockingIOError:
            return
        if not record:
            return
        yield record
