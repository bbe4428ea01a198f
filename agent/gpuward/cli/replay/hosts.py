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


class Attribution(NamedTuple):
    """The host that a line is taken to be from."""

    host: str  # Empty in a log that names none.
    # False for a nameless line among several hosts, any of which it may be from.
    is_certain: bool = True


class Hosts:
    """What the log has shown so far about the hosts in it."""

    def __init__(self) -> None:
        self._heading = ""  # The host that the latest heading names.
        self._heading_file = ""  # Or the file that it names, as `tail` writes.
        # By label, the hosts under it. Two are enough to know that there are several.
        self._named: dict[str, set[str]] = {}
        self._latest: dict[str, Attribution] = {}  # By label, the last line's host.
        self._searched: Block | None = None

    def take_heading(self, text: str) -> None:
        heading = wrappers.HEADING.match(text.encode())
        if heading and heading.lastgroup:
            name = heading[heading.lastgroup].decode()
            self._heading, self._heading_file = ("", name) if heading["tail"] else (name, "")

    def host_of(self, line: KernelLine, block: Block, *, is_boot: bool) -> Attribution:
        label = line.label or self._heading
        if line.is_continuation and label in self._latest:
            return self._latest[label]
        named = self._named.setdefault(label, set())
        if not _NAMELESS.fullmatch(line.host):
            attribution = Attribution(_name_under(label, line.host))
            if len(named) < 2:
                named.add(attribution.host)
        elif not label and (file := line.file or self._heading_file):
            attribution = Attribution(file)
        else:
            if not label and len(named) < 2 and (is_boot or not self._searched):
                self._find_host_names(block, named)
            sole = next(iter(named)) if len(named) == 1 else ""
            attribution = Attribution(sole or label or line.host, len(named) < 2)
        self._latest[label] = attribution
        return attribution

    def _find_host_names(self, block: Block, named: set[str]) -> None:
        """Add the hosts of the skipped lines to `named`: some hosts log nothing about GPUs."""
        if block is self._searched:
            return
        self._searched = block
        text = (block.before + block.text + block.after).decode(errors="replace")
        names = set(_JOURNAL_HOST.findall(text))
        for line in text.split("\n"):
            found = wrappers.kernel_line(line, _AFTER_THE_TAG) if "kernel" in line else None
            if found and not found.label:
                names.add(found.host)
        named.update(name for name in names if not _NAMELESS.fullmatch(name))


def _name_under(label: str, host: str) -> str:
    """A name from both: cloned hosts share a host name, and a log server's hosts share a label."""
    if not label:
        return host
    return label if label.partition(".")[0] == host.partition(".")[0] else f"{label}/{host}"
