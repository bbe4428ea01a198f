"""From lines of a kernel log to signals.

A report counts only where it begins the kernel's own message. Anything later in a line may be
text that a user chose, such as a process name.
"""

import re
from functools import lru_cache

from gpuward.health.catalogue import phrases
from gpuward.model.signals import Kind, Signal

LONGEST_MESSAGE = 1024

_PCI = r"(?:(?P<domain>[0-9a-fA-F]{4,8}):)?(?P<slot>[0-9a-fA-F]{2}:[0-9a-fA-F]{2})(?:\.[0-7])?"
_CODE = r"(?P<code>\d{1,6})(?=[,\s]|$)"
_REPORTS = [
    (kind, re.compile(pattern, re.ASCII))
    for kind, pattern in (
        (Kind.XID, rf"NVRM: Xid \((?:PCI:)?{_PCI}(?: GPU-I:\d+(?: GPU-CI:\d+)?)?\): {_CODE}"),
        (Kind.SXID, rf"nvidia-nvswitch\d+: SXid \(PCI:{_PCI}\): {_CODE}"),
        (Kind.OFF_BUS, rf"NVRM: GPU (?:at )?{_PCI}:? (?:GPU )?has fallen off the bus"),
        (Kind.DCU_XID, rf"hyd?cu {_PCI}: (?:hyd?cu: ?)?(?:\(serial:[^)]*\) ?)?XID: ?{_CODE}"),
    )
]
_DCU_LINE = re.compile(rf"hyd?cu {_PCI}: ", re.ASCII)
_NAMES_A_PROCESS = re.compile(r"\b(?:process|comm|name|task|thread)\b", re.IGNORECASE)
# A GPU that is gone when the driver loads gets three lines, and no Xid.
_OFF_BUS_START = re.compile(rf"NVRM: The NVIDIA GPU {_PCI}", re.ASCII)
_OFF_BUS_END = "NVRM: fallen off the bus and is not responding"
_OFF_BUS_LINES = 2

MARKERS = ("NVRM: ", "nvidia-nvswitch", "hycu ", "hydcu ")
_MARKER = re.compile("|".join(MARKERS))
_RECORD = re.compile(r"(?P<priority>\d{1,4}),(?P<sequence>\d{1,20}),\d+(?:,[^;]*)?;", re.ASCII)
# All that may stand before the kernel's message in a saved log. The kernel's facility is 0,
# so its priorities are the single digits 0 to 7.
_PREFIX = re.compile(
    r"""
    \s* (?: [^\s:;<]+ : (?:\d+:)? )?                # grep's file name and line number
    (?: [0-7],\d+,\d+ (?:,[^;]*)? ;                 # /dev/kmsg
      | (?: MESSAGE=                                # journalctl -o export
          | \s+ (?:MESSAGE=)?                       # -o verbose, or an indented next line
          | <[0-7]>1\ \S+\ \S+\ kernel(?:\ -){2,3}\ +  # RFC 5424
          | (?!<(?:[89]|\d\d))                      # syslog: no other program's tag comes first
            (?: [^\s;]*[^\s:;]\ + ){0,8} kernel(?:\[0\])?:\ +
          | <[0-7]>                                 # dmesg -r
          | kern\ *:\w+\ *:\ +                      # dmesg -x
        )?
        (?: \d{4}-\d\d-\d\dT[\d:,.]+(?:Z|[+-][\d:]+)?\ + )?
        (?: \[[^\[\]]{0,64}\]\ * ){0,3}             # times in any format, and the caller
    )
    """,
    re.VERBOSE | re.ASCII,
)


@lru_cache(maxsize=256)
def _slot(domain: str | None, slot: str) -> str:
    return f"{int(domain or '0', 16):04x}:{slot.lower()}"


def _subject(match: re.Match[str]) -> str:
    return _slot(*match.group("domain", "slot"))


def split_record(record: str) -> tuple[int, str | None] | None:
    """A /dev/kmsg record's sequence number and, if the kernel wrote it, its message."""
    if (header := _RECORD.match(record)) is None:
        return None
    from_kernel = int(header["priority"]) < 8
    message = record[header.end() :].partition("\n")[0]
    return int(header["sequence"]), message if from_kernel else None


def message_of(line: str, start: re.Pattern[str] = _MARKER) -> str | None:
    """The kernel's message in a line of a saved log, if it may be one of the drivers'."""
    marker = start.search(line, 0, LONGEST_MESSAGE)
    if marker and _PREFIX.fullmatch(line, 0, marker.start()):
        return line[marker.start() :]
    return None


class Parser:
    def __init__(self) -> None:
        self._off_bus: tuple[str, str] | None = None
        self._lines_left = 0

    def parse_line(self, line: str, *, historic: bool = False) -> Signal | None:
        message = message_of(line)
        return None if message is None else self.parse_message(message, historic=historic)

    def parse_message(self, message: str, *, historic: bool = False) -> Signal | None:
        text = message[:LONGEST_MESSAGE].rstrip()
        for kind, pattern in _REPORTS:
            if match := pattern.match(text):
                code = None if kind is Kind.OFF_BUS else int(match["code"])
                return Signal(kind, code, _subject(match), text, historic)
        if match := _DCU_LINE.match(text):
            own_words = _NAMES_A_PROCESS.split(text, maxsplit=1)[0]
            for reason, phrase in phrases().items():
                if re.search(phrase, own_words, re.IGNORECASE):
                    return Signal(Kind.DCU_XID, None, _subject(match), text, historic, reason)
        return self._continue_off_bus(text, historic)

    def _continue_off_bus(self, text: str, historic: bool) -> Signal | None:
        # /dev/kmsg and rsyslog keep the three lines in one, with its newlines escaped.
        lines = text.replace("\\x0a", "\n").replace("#012", "\n").split("\n")
        if start := _OFF_BUS_START.fullmatch(lines[0].rstrip()):
            self._off_bus, self._lines_left = (_subject(start), lines.pop(0)), _OFF_BUS_LINES
        for line in lines:
            if self._off_bus is None or not line.lstrip().startswith("NVRM: "):
                break
            subject, so_far = self._off_bus
            so_far = f"{so_far} {line.strip()}"
            self._lines_left -= 1
            self._off_bus = (subject, so_far) if self._lines_left else None
            if line.lstrip().startswith(_OFF_BUS_END):
                self._off_bus = None
                return Signal(Kind.OFF_BUS, None, subject, so_far, historic)
        return None
