"""A small file, written in place, that can note cleared faults even when the disk is full."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

import msgspec

from gpuward.model.cards import Clearing
from gpuward.model.tolerant import salvage

FILE_NAME = "cleared.json"
SIZE = 16384


class Reserve:
    """The faults that have cleared since the state file was last saved.

    Every method blocks. None raises, since the Node's annotation keeps the same list.
    """

    def __init__(self, folder: Path) -> None:
        self._path = folder / FILE_NAME
        self._written: Sequence[Clearing] | None = None

    def read(self) -> list[Clearing]:
        try:
            return salvage(msgspec.json.decode(self._path.read_bytes()), list[Clearing])
        except (OSError, ValueError):
            return []

    def write(self, clearings: Sequence[Clearing]) -> None:
        """Padded to its full size, so that it never needs another block."""
        if clearings == self._written:
            return
        newest = list(clearings)
        while len(text := msgspec.json.encode(newest)) > SIZE:
            del newest[0]
        with contextlib.suppress(OSError):
            descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_DSYNC, 0o600)
            with os.fdopen(descriptor, "wb") as file:
                file.write(text.ljust(SIZE))
            self._written = clearings
