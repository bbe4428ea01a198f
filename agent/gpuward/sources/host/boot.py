"""Which boot of the machine this is."""

import contextlib
from pathlib import Path


def read_boot_id(procfs: Path) -> str:
    return (procfs / "sys/kernel/random/boot_id").read_text().strip()


def is_this_boot(boot_id: str, procfs: Path) -> bool:
    """Whether an agent that reports this id runs on this machine, not behind a forwarded port."""
    with contextlib.suppress(OSError):
        return read_boot_id(procfs) == boot_id
    return False
