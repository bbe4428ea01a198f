"""Picks the lines about the hardware out of the kernel's log. The rest may be private."""

import re
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from gpuward.model.events import timestamp
from gpuward.model.vendors import Vendor
from gpuward.sources.kernel_log.parser import LONGEST_MESSAGE
from gpuward.sources.kernel_log.prefixes import split_record
from gpuward.sources.kernel_log.readers import lines_so_far

KEYWORDS = ("NVRM", "nvswitch", "nouveau", "kfd", "AER", "Hardware Error")
# The NICs' drivers, the PCIe bridges', and the host's memory and disks.
OF_THE_HOST = ("mlx5_core", "mlx4_core", "efa 0", "pcieport", "EDAC", "Memory failure", "nvme nvme")
# Of a flood of errors the first lines are kept too, since they are the ones that tell the cause.
FIRST_LINES = 2000
LAST_LINES = 8000
# The kernel's clock is not the one that NTP corrects, so a new line may seem a little ahead.
MOST_DRIFT = 600.0
_DATE = re.compile(r"\d{4}-\S+Z (?=\d+,\d+,\d+)")

Wanted = Callable[[str], object]  # True for a line that is to be kept.


def about_devices(slots: Iterable[str]) -> Wanted:
    """Picks the lines that name a driver, a hardware error, or one of these PCI slots."""
    modules = [module for vendor in Vendor for module in vendor.spec.modules]
    return re.compile("|".join(map(re.escape, [*KEYWORDS, *OF_THE_HOST, *modules, *slots]))).search


def dated(line: str, booted: float | None) -> str:
    """A record of /dev/kmsg with its wall-clock time in front, where `replay` accepts one.

    Any other line stays as it is: it has a date of its own, or nothing tells which boot it is of.
    """
    if booted is None or split_record(line) is None:
        return line
    wall = booted + int(re.split("[,;]", line, maxsplit=3)[2][:20]) / 1e6
    return line if wall > time.time() + MOST_DRIFT else f"{timestamp(wall)} {line}"


def without_repeats(lines: Iterable[str]) -> Iterator[str]:
    """Recordings overlap, and their dates of one line may differ by a little."""
    seen = set()
    for line in lines:
        if (record := _DATE.sub("", line, count=1)) not in seen:
            seen.add(record)
            yield line


def read_lines(path: Path, wanted: Wanted) -> list[str]:
    """The wanted lines that the log has now, without those that a user wrote. Raises OSError."""
    first: list[str] = []
    last: deque[str] = deque(maxlen=LAST_LINES)
    count, booted = 0, time.time() - time.monotonic()
    for line in lines_so_far(path):
        record = split_record(line)
        is_kernels = record is None or record[1]
        if wanted(line) and is_kernels:
            kept = first if count < FIRST_LINES else last
            kept.append(dated(line[:LONGEST_MESSAGE], booted))
            count += 1
    if left_out := count - len(first) - len(last):
        first.append(f"({left_out} lines are left out here)")
    return [*first, *last]
