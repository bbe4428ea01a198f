"""Picks the lines about accelerators out of the kernel's log. The rest may be private."""

import contextlib
import os
import re
import stat
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from gpuward.model.vendors import Vendor
from gpuward.sources.kernel_log.parser import LONGEST_MESSAGE
from gpuward.sources.kernel_log.prefixes import split_record
from gpuward.sources.kernel_log.readers import NoRecordsError, waiting_records

KEYWORDS = ("NVRM", "nvswitch", "nouveau", "kfd", "AER", "Hardware Error")
# Of a flood of errors the first lines are kept too, since they are the ones that tell the cause.
FIRST_LINES = 2000
LAST_LINES = 8000
LONGEST_TAIL = 64 << 20
MOST_RECORDS = 1_000_000


def about_devices(slots: Iterable[str]) -> re.Pattern[str]:
    """A pattern for the lines that name a driver, a hardware error, or one of these PCI slots."""
    modules = [module for vendor in Vendor for module in vendor.spec.modules]
    return re.compile("|".join(map(re.escape, [*KEYWORDS, *modules, *slots])))


def read_lines(path: Path, wanted: re.Pattern[str]) -> list[str]:
    """The wanted lines that the log has now, without those that a user wrote. Raises OSError."""
    first: list[str] = []
    last: deque[str] = deque(maxlen=LAST_LINES)
    count = 0
    for line in _lines_of(path):
        record = split_record(line)
        is_kernels = record is None or record[1]
        if wanted.search(line) and is_kernels:
            kept = first if count < FIRST_LINES else last
            kept.append(line[:LONGEST_MESSAGE])
            count += 1
    if left_out := count - len(first) - len(last):
        first.append(f"({left_out} lines are left out here)")
    return [*first, *last]


def _lines_of(path: Path) -> Iterator[str]:
    if stat.S_ISFIFO(path.stat().st_mode):
        raise OSError("it is a pipe, and reading it would take lines from the agent")
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as log:  # noqa: PTH123
        about = os.fstat(log.fileno())
        if about.st_size > LONGEST_TAIL:
            log.seek(about.st_size - LONGEST_TAIL)
        lines = records_of(log.fileno()) if stat.S_ISCHR(about.st_mode) else log
        for line in lines:
            yield line.decode("utf-8-sig", errors="replace").partition("\n")[0].rstrip()


def records_of(fd: int) -> Iterator[bytes]:
    """What /dev/kmsg has now. A device with no records, such as /dev/null, is an empty log."""
    with contextlib.suppress(NoRecordsError):
        yield from islice(waiting_records(fd), MOST_RECORDS)
