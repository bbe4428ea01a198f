"""The little of inotify that following a file needs."""

import contextlib
import ctypes
import os
import select
from pathlib import Path

MODIFY, ATTRIB, MOVED_TO, CREATE = 0x2, 0x4, 0x80, 0x100


class FileWatch:
    """Wakes when the file is written to, or when another takes its name."""

    def __init__(self, path: Path) -> None:
        libc = ctypes.CDLL(None, use_errno=True)
        self._fd = libc.inotify_init1(os.O_CLOEXEC | os.O_NONBLOCK)
        for target, events in ((path, MODIFY | ATTRIB), (path.parent, CREATE | MOVED_TO)):
            if self._fd < 0 or libc.inotify_add_watch(self._fd, bytes(target), events) < 0:
                number = ctypes.get_errno()
                self.close()
                raise OSError(number, f"inotify: {os.strerror(number)}")
        self._poll = select.poll()
        self._poll.register(self._fd, select.POLLIN)

    def wait(self, seconds: float) -> None:
        if self._poll.poll(seconds * 1000):
            with contextlib.suppress(BlockingIOError):
                os.read(self._fd, 65536)

    def close(self) -> None:
        if self._fd >= 0:
            os.close(self._fd)
