"""Counts the lines that look like a driver's error report, but were not trusted or understood."""

import re

from gpuward.model.signals import Kind
from gpuward.sources.kernel_log.parser import LONGEST_MESSAGE, START, report_in

LONGEST_EXAMPLE = 300

# Looser than the parser, to catch a report that was mangled or has a new form. A process's name,
# which a user can choose, is too short to match.
_LIKE_A_REPORT = re.compile(
    r"(?:^NVRM:\s*Xid\b|^nvidia-nvswitch\d+: SXid\b)"
    r"|Xid\W{1,8}(?:PCI\W{1,8})?[0-9a-fA-F]{4,8}\W{1,2}[0-9a-fA-F]{2}\W{1,2}[0-9a-fA-F]{2}"
    r"|GPU has fallen off the bus|fallen off the bus and is not responding"
    r"|cu [0-9a-fA-F:.]{12,16}: .{0,80}\bXID\b"
)


class PassedOver:
    """A count of such lines, with the number and text of the first."""

    def __init__(self) -> None:
        self.count = 0
        self.line = 0
        self.text = ""

    def consider(self, text: str, number: int, whole_line: str) -> None:
        if _looks_like_a_report(text):
            self.count += 1
            if self.count == 1:
                self.line = number
                self.text = _excerpt(whole_line.strip())


def _looks_like_a_report(text: str) -> bool:
    if _LIKE_A_REPORT.search(text):
        return True
    found = (
        report_in(text[at.start() : at.start() + LONGEST_MESSAGE]) for at in START.finditer(text)
    )
    # Daemons such as rasdaemon repeat the kernel's lines about the host, and nothing is amiss.
    return any(signal and signal.kind is not Kind.HOST for signal in found)


def _excerpt(line: str) -> str:
    """A part of the line that has the report, and as much as fits of what comes before it."""
    report = _LIKE_A_REPORT.search(line) or START.search(line)
    begin = max(report.start() - LONGEST_EXAMPLE * 2 // 3, 0) if report else 0
    return line[begin : begin + LONGEST_EXAMPLE]
