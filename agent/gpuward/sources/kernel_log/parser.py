"""Finds the drivers' error reports in the kernel's messages, and turns them into signals.

A report counts only if it begins the kernel's own message. Anything later in a line may be text
that a user chose, such as a process name.
"""

import re
from functools import lru_cache

from gpuward.health import patterns
from gpuward.model.faults import NODE
from gpuward.model.signals import Kind, Signal
from gpuward.sources.kernel_log.prefixes import OWN_PREFIX

LONGEST_MESSAGE = 1024

# Where a line is: a file's inode and the offset, or 0 and the sequence number in /dev/kmsg.
Place = tuple[int, int] | None

_PCI = r"(?:(?P<domain>[0-9a-fA-F]{4,8}):)?(?P<slot>[0-9a-fA-F]{2}:[0-9a-fA-F]{2})(?:\.[0-7])?"
_CODE = r"(?P<code>\d{1,6})(?=[,\s]|$)"
_MIG = r"(?: GPU-I:(?P<instance>\d{1,6})(?: GPU-CI:\d+)?)?"
_REPORTS = [
    (kind, re.compile(pattern, re.ASCII))
    for kind, pattern in (
        (Kind.XID, rf"NVRM: Xid \((?:PCI:)?{_PCI}{_MIG}\): {_CODE}"),
        (Kind.SXID, rf"nvidia-nvswitch\d+: SXid \(PCI:{_PCI}\): {_CODE}"),
        (Kind.OFF_BUS, rf"NVRM: GPU (?:at )?{_PCI}:? (?:GPU )?has fallen off the bus"),
        (Kind.DCU_XID, rf"hyd?cu {_PCI}: (?:hyd?cu: ?)?(?:\(serial:[^)]*\) ?)?XID: ?{_CODE}"),
    )
]
_ADDRESS = re.compile(_PCI)
# A GPU that is gone when the driver loads gets three lines, and no Xid.
_OFF_BUS_START = re.compile(rf"NVRM: The NVIDIA GPU {_PCI}", re.ASCII)
_OFF_BUS_END = "NVRM: fallen off the bus and is not responding"
_OFF_BUS_LINES = 2
# The minor version makes this longer than a process name can be, so a user cannot fake it.
BOOT_BANNER = re.compile(r"Linux version \d+\.\d")

# Every message that the parser knows starts with a match of START, and holds one of MARKERS.
MARKERS = patterns.MARKERS | {"NVRM", "Xid (", "cu ", "Linux version "}
START = re.compile(
    rf"NVRM: |nvidia-nvswitch\d+: |hyd?cu [0-9a-fA-F]+:|{BOOT_BANNER.pattern}|{patterns.START}"
)


@lru_cache(maxsize=256)
def _slot(domain: str | None, slot: str) -> str:
    return f"{int(domain or '0', 16):04x}:{slot.lower()}"


def _subject(match: re.Match[str] | None) -> str:
    return _slot(*match.group("domain", "slot")) if match else NODE


def report_in(text: str, historic: bool = False, place: Place = None) -> Signal | None:
    """The signal in a message, if the message is a whole report by itself."""
    for kind, pattern in _REPORTS:
        if match := pattern.match(text):
            code = None if kind is Kind.OFF_BUS else int(match["code"])
            instance = int(match["instance"]) if kind is Kind.XID and match["instance"] else None
            return Signal(kind, code, _subject(match), text, historic, "", instance, place)
    known = patterns.recognise(text)
    if known is None:
        return None
    subject = known.disk or _subject(_ADDRESS.match(known.address or ""))
    if known.kind is Kind.HOST and known.address:  # Each function of a NIC is a port of its own.
        subject += known.address[-2:]
    return Signal(
        known.kind, None, subject, text, historic, known.reason, None, place, known.is_mild
    )


class Parser:
    """A parser of one host's messages. Give them in order, since a report can span several."""

    def __init__(self) -> None:
        # The subject and the text so far of a three-line report that has begun.
        self._off_bus: tuple[str, str] | None = None
        self._lines_left = 0

    def parse_line(
        self, line: str, *, historic: bool = False, place: Place = None
    ) -> Signal | None:
        """Parse a line of a log file, which programs other than the kernel may write to."""
        start = START.search(line, 0, LONGEST_MESSAGE)
        if start is None:
            return None
        prefix, message = line[: start.start()], line[start.start() :]
        if prefix.isspace():
            return self.parse_continuation(message, historic=historic, place=place)
        if not OWN_PREFIX.fullmatch(prefix):
            return None
        if historic and BOOT_BANNER.match(message):
            return Signal(Kind.BOOT, None, NODE, _trimmed(message), historic, place=place)
        return self.parse_message(message, historic=historic, place=place)

    def parse_message(
        self, message: str, *, historic: bool = False, place: Place = None
    ) -> Signal | None:
        """Parse a message that is known to be the kernel's, without its prefix."""
        text = _trimmed(message)
        if signal := report_in(text, historic, place):
            return signal
        # /dev/kmsg and rsyslog keep the three lines in one, with its newlines escaped.
        first, _, rest = text.replace("\\x0a", "\n").replace("#012", "\n").partition("\n")
        if start := _OFF_BUS_START.fullmatch(first.rstrip()):
            self._off_bus = (_subject(start), first.rstrip())
            self._lines_left = _OFF_BUS_LINES
            text = rest
        return self.parse_continuation(text, historic=historic, place=place)

    def parse_continuation(
        self, text: str, *, historic: bool = False, place: Place = None
    ) -> Signal | None:
        """Parse a message's further lines. Anyone can write such lines, so they start no report."""
        for line in _trimmed(text).split("\n"):
            if self._off_bus is None or not line.lstrip().startswith("NVRM: "):
                break
            subject, so_far = self._off_bus
            so_far = f"{so_far} {line.strip()}"
            self._lines_left -= 1
            self._off_bus = (subject, so_far) if self._lines_left else None
            if line.lstrip().startswith(_OFF_BUS_END):
                self._off_bus = None
                return Signal(Kind.OFF_BUS, None, subject, so_far, historic, place=place)
        return None


def _trimmed(message: str) -> str:
    return message[:LONGEST_MESSAGE].rstrip()
