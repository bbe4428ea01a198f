"""Decides which host a line is from.

A host is known by the name that it logs under, by the label of the tool that fetched its lines,
or by both. In early boot it may be "localhost", and dmesg gives no name at all. Such a nameless
line belongs to the log's one named host, and to no named host if there are several.
"""

import re
from typing import NamedTuple

from gpuward.cli.replay import wrappers
from gpuward.cli.replay.fields import KernelLine
from gpuward.cli.replay.saved_log import Block

_NAMELESS = re.compile(r"localhost(?:\..*)?|\(none\)|127\.0\.0\.1|-|", re.IGNORECASE)
_AFTER_THE_TAG = re.compile(r"(?<=kernel: )|(?<=kernel - - - )")
_JOURNAL_HOST = re.compile(r'_HOSTNAME(?:=|" ?: ?")([^"\s]+)')


class Whose(NamedTuple):
    host: str  # Empty in a log that names none.
    # False for a nameless line among several hosts, any of which it may be from.
    is_certain: bool = True


class Hosts:
    def __init__(self) -> None:
        self._heading, self._heading_file = "", ""
        # For each label, the hosts under it and the latest. Two hosts stand for any more.
        self._named: dict[str, set[str]] = {}
        self._latest: dict[str, Whose] = {}
        self._surveyed: Block | None = None

    def take_heading(self, text: str) -> None:
        heading = wrappers.HEADING.match(text.encode())
        if heading and heading.lastgroup:
            name = heading[heading.lastgroup].decode()
            self._heading, self._heading_file = ("", name) if heading["tail"] else (name, "")

    def whose(self, line: KernelLine, block: Block, *, is_boot: bool) -> Whose:
        label = line.label or self._heading
        if line.is_continuation and label in self._latest:
            return self._latest[label]
        named = self._named.setdefault(label, set())
        if not _NAMELESS.fullmatch(line.host):
            whose = Whose(_name_under(label, line.host))
            if len(named) < 2:
                named.add(whose.host)
        elif not label and (file := line.file or self._heading_file):
            whose = Whose(file)
        else:
            if not label and len(named) < 2 and (is_boot or not self._surveyed):
                self._survey(block, named)
            sole = next(iter(named)) if len(named) == 1 else ""
            whose = Whose(sole or label or line.host, len(named) < 2)
        self._latest[label] = whose
        return whose

    def _survey(self, block: Block, named: set[str]) -> None:
        """A host that logs nothing about its GPUs shows only in the lines that were skipped."""
        if block is self._surveyed:
            return
        self._surveyed = block
        text = (block.before + block.text + block.after).decode(errors="replace")
        names = set(_JOURNAL_HOST.findall(text))
        for line in text.split("\n"):
            found = wrappers.kernel_line(line, _AFTER_THE_TAG) if "kernel" in line else None
            if found and not found.label:
                names.add(found.host)
        named.update(name for name in names if not _NAMELESS.fullmatch(name))


def _name_under(label: str, host: str) -> str:
    """Clones can share a name, and a log server has many, so neither alone is enough."""
    if not label:
        return host
    return label if label.partition(".")[0] == host.partition(".")[0] else f"{label}/{host}"
