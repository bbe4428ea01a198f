"""A wall clock that a test can make jump, for one process."""

import os
import subprocess
from pathlib import Path


class ShiftedClock:
    """A process that has `environment` sees the wall clock as `shift` has last set it."""

    def __init__(self, folder):
        library, source = folder / "clock.so", Path(__file__).with_name("clock_shift.c")
        compiler = os.environ.get("CC", "cc")
        subprocess.run([compiler, "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
        self._file = folder / "shift"
        self._file.write_bytes(bytes(8))
        self.environment = {"LD_PRELOAD": str(library), "CLOCK_SHIFT": str(self._file)}

    def shift(self, seconds):
        with self._file.open("r+b") as file:
            file.write(seconds.to_bytes(8, "little", signed=True))
