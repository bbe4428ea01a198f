"""What `gpuward replay` prints. Neither form keeps a log's signals in memory."""

import shutil
import tempfile
from collections.abc import Iterator
from typing import IO, Protocol

import msgspec
from msgspec import Struct

from gpuward.cli.replay.node import Node
from gpuward.cli.replay.run import LoggedSignal, Replay, TimelineEntry
from gpuward.model.events import EventType
from gpuward.model.faults import Fault, Severity
from gpuward.util.logs import printable


class Report(Protocol):
    """One form of the output. It is given each block's findings, and is written at the end."""

    def add(self, signals: list[LoggedSignal], timeline: list[TimelineEntry]) -> None: ...

    def write(self, replay: Replay, out: IO[bytes]) -> None: ...


class _SpooledReport:
    """A report that waits in a temporary file, so that an error leaves no half of it printed."""

    def __init__(self) -> None:
        self._spool = tempfile.SpooledTemporaryFile(max_size=1 << 22)  # noqa: SIM115

    def _copy_to(self, out: IO[bytes]) -> None:
        with self._spool:
            self._spool.seek(0)
            shutil.copyfileobj(self._spool, out)


class _SignalRow(Struct, omit_defaults=True, gc=False):
    """An item of `signals` in the JSON."""

    kind: str
    code: int | None
    pci: str | None
    line: int
    reason: str = ""
    host: str = ""


class _FaultRow(Struct, omit_defaults=True):
    """An item of `faults` in the JSON."""

    reason: str
    pci: str | None
    severity: str
    action: str
    host: str = ""


def _pci(subject: str) -> str | None:
    """None for the node, a disk, the host's memory or a rule."""
    address = subject.rpartition("@")[2]  # A component's subject may begin with its kind.
    return address if ":" in address else None


def _where(fault: Fault) -> str:
    return fault.component.title if fault.component else fault.subject


class JsonReport(_SpooledReport):
    """The output with --json: every signal, and then the faults."""

    def add(self, signals: list[LoggedSignal], timeline: list[TimelineEntry]) -> None:
        rows = [
            _SignalRow(signal.kind, signal.code, _pci(signal.subject), line, signal.reason, host)
            for line, host, signal in signals
        ]
        if not rows:
            return
        if self._spool.tell():
            self._spool.write(b",")
        self._spool.write(msgspec.json.encode(rows)[1:-1])  # Without the list's brackets.

    def write(self, replay: Replay, out: IO[bytes]) -> None:
        encode = msgspec.json.encode
        rest: dict[str, object] = {
            "faults": [
                _FaultRow(fault.reason, _pci(fault.subject), fault.severity, fault.action, host)
                for host, node in sorted(replay.nodes.items())
                for _, fault in node.raised.values()
            ]
        }
        if (passed := replay.passed_over).count:
            example = printable(passed.text)
            rest["passed_over"] = {"count": passed.count, "line": passed.line, "text": example}
        if replay.log.damage:
            rest["missing"] = {"after_line": replay.log.lines, "why": replay.log.damage}
        out.write(b'{"would_taint":%b,"signals":[' % encode(replay.would_taint))
        self._copy_to(out)
        out.write(b"],%b\n" % encode(rest)[1:])


class TextReport(_SpooledReport):
    """The output for people: a timeline, the totals, and the verdict."""

    def add(self, signals: list[LoggedSignal], timeline: list[TimelineEntry]) -> None:
        for line, host, when, event in timeline:
            if event is None:
                what = "-- the node rebooted --"
            elif event.type is EventType.CLEARED:
                what = f"cleared  {_where(event.fault)}  {event.fault.reason}: {event.note}"
            else:
                fault = event.fault
                what = f"{fault.severity:8} {_where(fault)}  {fault.reason}: {fault.summary}"
            stamp = f"  [at {when[:60]}]" if when else ""
            row = f"{f'line {line}':>12}  {_column(host)}{what}{stamp}"
            self._spool.write(f"{printable(row)}\n".encode())

    def write(self, replay: Replay, out: IO[bytes]) -> None:
        if replay.nodes:
            out.write(b"Timeline (repeats within a boot are shown once)\n")
        self._copy_to(out)
        for line in _summary(replay):
            out.write(f"{printable(line)}\n".encode())


def _column(host: str) -> str:
    return f"{host}  " if host else ""


def _summary(replay: Replay) -> Iterator[str]:
    nodes = sorted(replay.nodes.items())
    if nodes:
        yield from ("", "Totals")
        for host, node in nodes:
            for (subject, name), count in sorted(node.counts.items()):
                yield f"{count:12}  {_column(host)}{subject}  {name}"
        yield ""
    elif replay.is_complete:
        yield from (f"No GPU or DCU fault reports in {replay.log.lines} lines.", "")
    yield from _gaps(replay)
    if not replay.would_taint:
        which = "any node" if len(nodes) > 1 else "the node"
        verdict = "Would not taint" if replay.is_complete else "Cannot tell whether it would taint"
        yield f"{verdict} {which} as unhealthy."
    for host, node in nodes:
        yield from _taints(host, node)
    yield "A log shows no readings, so the polled checks were not run."


def _gaps(replay: Replay) -> Iterator[str]:
    if (passed := replay.passed_over).count:
        lines = "1 line that looks" if passed.count == 1 else f"{passed.count} lines that look"
        yield f"Passed over {lines} like a driver's report, first at line {passed.line}:"
        yield f"  {passed.text}"
        yield "Another program wrote it, or its form is unknown. If it is the kernel's, cut off"
        yield from ("what comes before the message, or give the output of `dmesg`.", "")
    if replay.log.damage:
        yield f"The rest of the log is missing after line {replay.log.lines}: {replay.log.damage}."
        yield ""


def _taints(host: str, node: Node) -> Iterator[str]:
    active = {(fault.subject, fault.reason) for fault in node.active_faults}
    on_host = f" on {host}" if host else ""
    for line, fault in node.raised.values():
        failed = fault.severity is Severity.FAILED
        taint = f"gpuward.io/{'unhealthy' if failed else 'degraded'}={fault.reason}"
        state = "still active" if (fault.subject, fault.reason) in active else "since cleared"
        yield f"Would taint: {taint}, for {_where(fault)} at line {line} ({state}){on_host}."
        yield f"  {fault.way_out}"
