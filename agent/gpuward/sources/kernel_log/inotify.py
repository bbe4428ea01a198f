"""Waiting for a log file to change."""

from pathlib import Path

from inotify_simple import INotify, flags


class FileWatch:
    """A watch that wakes when the file is written to, or when another file takes its name."""

    def __init__(self, path: Path) -> None:
        self._inotify = INotify()
        try:
            self._inotify.add_watch(path, flags.MODIFY | flags.ATTRIB)
            self._inotify.add_watch(path.parent, flags.CREATE | flags.MOVED_TO)
        except OSError:
            self.close()
            raise

    def wait(self, seconds: float) -> None:
        self._inotify.read(timeout=round(seconds * 1000))

    def close(self) -> None:
        self._inotify.close()
