"""Says on standard error what a slow report is doing."""

import sys
import time

import click

QUIET_SECONDS = 1.0  # A report that is this quick shows nothing.


class Progress:
    """One line that changes, on a terminal. Elsewhere, a line for each stage."""

    def __init__(self, stages: int) -> None:
        self._stages, self._stage, self._title = stages, 0, ""
        self._done = self._expected = 0
        self._began, self._shown = time.monotonic(), ""

    def begin(self, title: str) -> None:
        self._stage, self._title = self._stage + 1, title
        self._done = self._expected = 0
        self._show()

    def expect(self, queries: int) -> None:
        self._expected += queries

    def advance(self) -> None:
        self._done += 1
        self._show()

    def end(self) -> None:
        if self._shown and sys.stderr.isatty():
            click.echo(f"\r{' ' * len(self._shown)}\r", err=True, nl=False)

    def _show(self) -> None:
        if not self._stage or time.monotonic() - self._began < QUIET_SECONDS:
            return
        line = f"[{self._stage}/{self._stages}] Reading {self._title}"
        if sys.stderr.isatty():
            if self._expected:
                line += f": {self._done} of {self._expected} queries"
            click.echo(f"\r{line.ljust(len(self._shown))}", err=True, nl=False)
        elif line != self._shown:
            click.echo(line, err=True)
        self._shown = line
