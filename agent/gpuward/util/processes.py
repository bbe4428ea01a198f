"""Starts a user's command, and ends it together with all that it has started."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import IO, TypeAlias

Process: TypeAlias = "subprocess.Popen[bytes]"

SHORTEST_PAUSE, LONGEST_PAUSE = 0.05, 2.0

if sys.version_info < (3, 11, 5):
    # These hold the GIL through a vfork, so a program on a hung mount would freeze every thread.
    subprocess._USE_VFORK = False  # type: ignore[misc]


def start(words: Sequence[str], output: IO[bytes] | int) -> Process:
    """With no shell, in a session of its own. It blocks while the program's file cannot be read."""
    return subprocess.Popen(
        words, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
    )


def end(starting: "Future[Process]", grace: float) -> None:
    """SIGTERM, and SIGKILL after `grace` seconds, to whatever is left of the command's session.

    It returns once nothing is left, which is never if a process is stuck in a driver or a mount.
    """
    if starting.exception():
        return
    process = starting.result()
    deadline, pause = time.monotonic() + grace, SHORTEST_PAUSE
    _signal(_groups_left(process), signal.SIGTERM)
    while groups := _groups_left(process):
        if time.monotonic() >= deadline:
            _signal(groups, signal.SIGKILL)
            pause = min(pause * 1.5, LONGEST_PAUSE)
        time.sleep(pause)
    process.wait()


def _signal(groups: set[int], number: int) -> None:
    for group in groups:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(group, number)


def _groups_left(process: Process) -> set[int]:
    """The process groups of its session that still run. A shell or `timeout` makes further ones."""
    groups = {process.pid} if process.poll() is None else set()
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):  # noqa: PTH208
        try:
            if pid == process.pid or os.getsid(pid) != process.pid:
                continue
            state = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[0]
            if state == b"Z":
                os.waitpid(pid, os.WNOHANG)  # Orphans are ours to reap where we are PID 1.
            else:
                groups.add(os.getpgid(pid))
        except OSError:
            continue
    return groups
