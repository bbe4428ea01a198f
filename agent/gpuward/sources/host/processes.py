"""The host's processes, and the device files that each has open. Everything here blocks.

Paths are plain text, since a Path interns its parts, and Python 3.12 would keep every pid.
"""
# ruff: noqa: PTH115, PTH123, PTH208

import contextlib
import os
import re
from pathlib import Path
from typing import NamedTuple

from gpuward.sources.host.files import names_in, text_or_empty

_DEVICE_FILE = re.compile(r".*/dev/((?:dri/|nvidia-caps/)?[\w-]+)(?: \(deleted\))?")
_SAMPLER_MEMORY = "/memfd:gpuward"  # An open file by which an agent's sampler can be told.


class OpenDevices(NamedTuple):
    """A process that has files of /dev open."""

    pid: int
    files: frozenset[str]  # By their paths under /dev.
    is_sampler: bool


def open_devices(procfs: Path) -> tuple[list[OpenDevices], int]:
    """Those processes, and the number of processes whose open files we may not read."""
    found, unreadable = [], 0
    for pid in sorted(map(int, filter(str.isdecimal, os.listdir(procfs)))):
        try:
            targets = _open_files(f"{procfs}/{pid}")
        except (FileNotFoundError, ProcessLookupError):  # It has ended.
            continue
        except OSError:
            unreadable += 1
            continue
        if files := frozenset(match[1] for match in map(_DEVICE_FILE.fullmatch, targets) if match):
            is_sampler = any(target.startswith(_SAMPLER_MEMORY) for target in targets)
            found.append(OpenDevices(pid, files, is_sampler))
    return found, unreadable


def _open_files(process: str) -> list[str]:
    if targets := _links_in(f"{process}/fd"):
        return targets
    # Once the first thread has ended, the files show only under the threads that are left.
    with contextlib.suppress(FileNotFoundError):
        for thread in os.listdir(f"{process}/task"):
            with contextlib.suppress(FileNotFoundError):
                targets += _links_in(f"{process}/task/{thread}/fd")
    return targets


def _links_in(folder: str) -> list[str]:
    targets = []
    for name in os.listdir(folder):
        with contextlib.suppress(FileNotFoundError):
            targets.append(os.readlink(f"{folder}/{name}"))
    return targets


def command_of(process: Path | str) -> str:
    """Its name. Its command line may hold secrets, and blocks while it is stuck in the driver."""
    try:
        with open(f"{process}/comm", errors="replace") as file:
            return file.read().removesuffix("\n")
    except OSError:
        return "?"


def executable_of(process: str) -> str:
    """The name of its program's file, which it cannot choose as it can its own. "" if unknown."""
    try:
        return os.readlink(f"{process}/exe").removesuffix(" (deleted)").rpartition("/")[2]
    except OSError:
        return ""


def _stat(process: str) -> list[str]:
    """The fields that follow its name: its state, its parent, and so on."""
    return text_or_empty(f"{process}/stat").rpartition(") ")[2].split()


def is_running(process: str) -> bool:
    return bool(names_in(process)) and _stat(process)[:1] != ["Z"]


def parent_of(process: str) -> int | None:
    fields = _stat(process)
    return int(fields[1]) if len(fields) > 1 and fields[1].isdecimal() else None


def own_pid(procfs: Path) -> int | None:
    """Our pid as that procfs has it. In a container, `os.getpid` gives another number."""
    try:
        return int((procfs / "self").readlink().name)
    except (OSError, ValueError):
        return None


def shows_the_kernel(procfs: Path) -> bool:
    """On a host, process 2 is always kthreadd. A container's procfs has none, nor has `hidepid`."""
    return command_of(f"{procfs}/2") == "kthreadd"
