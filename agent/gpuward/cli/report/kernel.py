"""Picks the lines about the hardware out of the kernel's log. The rest may be private."""

import re
from collections import deque
from collections.abc import Iterable
from pathlib import Path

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


def about_devices(slots: Iterable[str]) -> re.Pattern[str]:
    """A pattern for the lines that name a driver, a hardware error, or one of these PCI slots."""
    modules = [module for vendor in Vendor for module in vendor.spec.modules]
    return re.compile("|".join(map(re.escape, [*KEYWORDS, *OF_THE_HOST, *modules, *slots])))


def read_lines(path: Path, wanted: re.Pattern[str]) -> list[str]:
    """The wanted lines that the log has now, without those that a user wrote. Raises OSError."""
    first: list[str] = []
    last: deque[str] = deque(maxlen=LAST_LINES)
    count = 0
    for line in lines_so_far(path):
        record = split_record(line)
        is_kernels = record is None or record[1]
        if wanted.search(line) and is_kernels:
            kept = first if count < FIRST_LINES else last
            kept.append(line[:LONGEST_MESSAGE])
            count += 1
    if left_out := count - len(first) - len(last):
        first.append(f"({left_out} lines are left out here)")
    return [*first, *last]
