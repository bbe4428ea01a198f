"""Reads a file again when it changes, while the agent runs."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Generic, TypeVar

from gpuward.model.problems import Problem, ProblemCode
from gpuward.util.errors import InputError
from gpuward.util.service import ProblemLog, Service
from gpuward.util.tasks import wait_for_change
from gpuward.util.text import read_text

log = logging.getLogger(__name__)

T = TypeVar("T")

POLL_SECONDS = 2.0
QUIET_SECONDS = 0.25


def _stamp(file: Path) -> object:
    """Something that differs whenever the file is edited or replaced."""
    try:
        found = file.stat()
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns


def refuse_if_empty(file: Path) -> None:
    if not read_text(file, "the settings file").strip():
        raise InputError(f"{file} is empty, as after a failed write; for no settings write {{}}")


class Reloaded(Service, Generic[T]):
    """A value read from a file, and kept up to date.

    After a bad edit a problem is reported, and the last good value stays in use.
    """

    def __init__(
        self,
        file: Path,
        read: Callable[[Path], T],
        names: Callable[[T], Iterable[Path]] = lambda _: (),
        *,
        may_be_emptied: bool = True,
        stand_in: Callable[[], T | None] = lambda: None,
    ) -> None:
        """`names` gives the other files that a value depends on, which are watched too.

        `stand_in` may give a value to start with, if the file is bad from the start.
        """
        self._file = file
        self._read = read
        self._may_be_emptied = may_be_emptied
        self._other_files = names
        self._problems = ProblemLog(log)
        try:
            self.value = read(file)
            self._stamps = self._stamp_all()
        except InputError:
            if (value := stand_in()) is None:
                raise
            self.value, self._stamps = value, []  # So the first poll reports the file.

    def problems(self) -> tuple[Problem, ...]:
        return self._problems.current

    async def run(self, adopt: Callable[[T], None]) -> None:
        """Poll for ever, and pass each new value to `adopt`, which may raise an InputError."""
        while True:
            # A bad file is read again at every poll, since what it lacks may be in another file.
            known = [] if self.problems() else self._stamps
            stamps = await wait_for_change(self._stamp_all, known, POLL_SECONDS)
            # A file that is half written may be valid, and say far less than is meant.
            await asyncio.sleep(QUIET_SECONDS)
            if stamps != await asyncio.to_thread(self._stamp_all):
                continue
            try:
                value = await asyncio.to_thread(self._read_again)
                adopt(value)
            except InputError as error:
                text = f"Keeping what {self._file} said before: {error}"
                self._problems.report(Problem("settings", ProblemCode.BAD_EDIT, text))
            else:
                self.value, self._stamps = value, stamps
                self._problems.resolve()
                log.info("Reloaded %s", self._file)

    def _read_again(self) -> T:
        if not self._may_be_emptied:
            refuse_if_empty(self._file)
        return self._read(self._file)

    def _stamp_all(self) -> list[object]:
        return [_stamp(file) for file in (self._file, *self._other_files(self.value))]
