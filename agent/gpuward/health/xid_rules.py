"""Reads the severity of those Xids and SXids whose code alone does not tell it.

Each pattern is longer than the 15 characters of a process name, so that no name can supply one.
"""

import re
from collections.abc import Callable

from msgspec.structs import replace

from gpuward.health.catalogue import LOST, Catalogue, FaultSpec
from gpuward.model.faults import Action, Clears, Severity
from gpuward.model.signals import Kind, Signal

RECOVERY_REASONS = {
    1: "recovery-reset",
    2: "recovery-reboot",
    3: "recovery-drain-p2p",
    4: "recovery-drain-and-reset",
    5: "recovery-imex",
    6: "recovery-bus-reset",
    7: "recovery-system-reboot",
}
UNKNOWN_RECOVERY = "recovery-unknown"
ACTIONS_THAT_MEAN_A_RESET = (1, 4, 6)
RECOVERY_XID = 154
HARMLESS_NVLINK_BITS = 1 << 0 | 1 << 23 | 1 << 30
HARMLESS_LINK_EVENTS = (38, 40)

_HEX = r"0x[0-9a-fA-F]+"
_NVLINK5 = re.compile(rf" Fatal +XC[01] +i\d+ +Link +-?\d+ +\((?P<info>{_HEX})")
_REGISTERS = re.compile(rf"on link \d+ ?\((?P<first>{_HEX})(?:, 0x0+)+\)$")
_RECOVERY = re.compile(rf"recovery action changed from ({_HEX}) .*?to ({_HEX})")
_SXID = re.compile(r"[^(]*\([^)]*\): \d+, (?P<word>Fatal\b|Severity |Data \{)?")
_ASKS_FOR_RESET = re.compile(r"\bRST: (?:Yes, D-RST: (?:Yes|No)|No, D-RST: Yes)\b")
# One of the switch's two thermal shutdowns is logged under the code of a mere warning.
_SHUTDOWN = "OVERT Threshold reached. Shutting Down"


def recovery_change(signal: Signal) -> tuple[int, int] | None:
    """(from, to) of an Xid 154."""
    is_its_code = signal.kind is Kind.XID and signal.code == RECOVERY_XID
    found = _RECOVERY.search(signal.text) if is_its_code else None
    return (int(found[1], 16), int(found[2], 16)) if found else None


def is_follow_up(signal: Signal) -> bool:
    """An SXid's further lines repeat its code."""
    found = _SXID.match(signal.text) if signal.kind is Kind.SXID else None
    return found is not None and found["word"] not in (None, "Fatal")


def _nvlink5(entry: FaultSpec, signal: Signal, _catalogue: Catalogue) -> FaultSpec:
    found = _NVLINK5.search(signal.text)
    if found is None:
        return entry
    sub_code = int(found["info"], 16) >> 20 & 0x3F
    if signal.code == 149 and sub_code in HARMLESS_LINK_EVENTS:
        return entry
    return replace(entry, severity=Severity.FAILED)


def _nvlink_registers(entry: FaultSpec, signal: Signal, _catalogue: Catalogue) -> FaultSpec:
    found = _REGISTERS.search(signal.text)
    bits = int(found["first"], 16) if found else 0
    harmless = bits and not bits & ~HARMLESS_NVLINK_BITS
    return replace(entry, severity=Severity.NOTICE) if harmless else entry


def _recovery_action(entry: FaultSpec, signal: Signal, catalogue: Catalogue) -> FaultSpec:
    change = recovery_change(signal)
    if change is None or change[1] == 0:
        return entry
    like = catalogue[RECOVERY_REASONS.get(change[1], UNKNOWN_RECOVERY)]
    return replace(
        entry,
        meaning=like.meaning,
        severity=like.severity,
        action=like.action,
        scope=like.scope,
        origin=like.origin,
        clears=(Clears.REBOOT,) if like.action is Action.REBOOT else entry.clears,
    )


def _contained(entry: FaultSpec, signal: Signal, _catalogue: Catalogue) -> FaultSpec:
    if _ASKS_FOR_RESET.search(signal.text):
        return replace(entry, severity=Severity.FAILED, action=Action.RESET)
    return entry


def _sxid(entry: FaultSpec, signal: Signal, _catalogue: Catalogue) -> FaultSpec:
    found = _SXID.match(signal.text)
    is_fatal = (found and found["word"] == "Fatal") or _SHUTDOWN in signal.text
    return replace(entry, severity=Severity.FAILED) if is_fatal else entry


_RULES: dict[str, Callable[[FaultSpec, Signal, Catalogue], FaultSpec]] = {
    "contained": _contained,
    "nvlink5": _nvlink5,
    "nvlink-registers": _nvlink_registers,
    "recovery-action": _recovery_action,
    "sxid": _sxid,
}


def entry_for(signal: Signal, catalogue: Catalogue) -> FaultSpec:
    """The catalogue's entry with the severity that this signal's text gives it."""
    if signal.kind is Kind.OFF_BUS:
        # Once the kernel has said so, a driver that answers again proves nothing.
        return replace(catalogue[LOST], clears=(Clears.REBOOT,))
    entry = catalogue[signal.name]
    if entry.by_line is None:
        return entry
    return replace(_RULES[entry.by_line](entry, signal, catalogue), by_line=None)
