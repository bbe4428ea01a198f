"""What `gpuward replay` prints. Neither form keeps a log's signals in memory."""

import shutil
import tempfile
from typing import IO, Protocol

import msgspec

from gpuward.model.events import EventType
from gpuward.model.faults import Severity
from gpuward.replay.run import Happened, Replay, Seen
from gpuward.runtime.logs import printable


class Report(Protocol):
    def add(self, seen: list[Seen], happened: list[Happened]) -> None: ...

    def write(self, replay: Replay, lines: int, out: IO[bytes]) -> None: ...


class _Spooled:
    """Nothing is printed until the whole log has been read, so an error leaves no half report."""

    def __init__(self) -> None:
        self._spool = tempfile.SpooledTemporaryFile(max_size=1 << 22)  # noqa: SIM115

    def _copy_to(self, out: IO[bytes]) -> None:
        with self._spool:
            self._spool.seek(0)
            shutil.copyfileobj(self._spool, out)


class JsonReport(_Spooled):
    def add(self, seen: list[Seen], happened: list[Happened]) -> None:
        rows = [
            {"kind": signal.kind, "code": signal.code, "pci": signal.subject, "line": line}
            for line, signal in seen
        ]
        if rows:
            self._spool.write(b"," * bool(self._spool.tell()) + msgspec.json.encode(rows)[1:-1])

    def write(self, replay: Replay, lines: int, out: IO[bytes]) -> None:
        encode = msgspec.json.encode
        faults = [
            {
                "reason": fault.reason,
                "pci": fault.subject,
                "severity": fault.severity,
                "action": fault.action,
            }
            for _, fault in replay.raised.values()
        ]
        out.write(b'{"would_taint":%b,"signals":[' % encode(replay.would_taint))
        self._copy_to(out)
        out.write(b'],"faults":%b}\n' % encode(faults))


class TextReport(_Spooled):
    def add(self, seen: list[Seen], happened: list[Happened]) -> None:
        for line, when, event in happened:
            if event is None:
                what = "-- the node rebooted --"
            elif event.type is EventType.CLEARED:
                what = f"cleared  {event.fault.subject}  {event.fault.reason}: {event.note}"
            else:
                fault = event.fault
                what = f"{fault.severity:8} {fault.subject}  {fault.reason}: {fault.summary}"
            stamp = f"  [at {when.strip('[] ')[:60]}]" if when else ""
            self._spool.write(f"{f'line {line}':>12}  {printable(what + stamp)}\n".encode())

    def write(self, replay: Replay, lines: int, out: IO[bytes]) -> None:
        if replay.counts:
            out.write(b"Timeline (repeats within a boot are shown once)\n")
        self._copy_to(out)
        text = (
            ["", "Totals"] if replay.counts else [f"No GPU or DCU fault reports in {lines} lines."]
        )
        text += [
            f"{count:12}  {subject}  {name}"
            for (subject, name), count in sorted(replay.counts.items())
        ]
        text += ["", *_conclusion(replay)]
        out.write("".join(f"{line}\n" for line in text).encode())


def _conclusion(replay: Replay) -> list[str]:
    standing = {(fault.subject, fault.reason) for fault in replay.standing}
    text = [] if replay.would_taint else ["Would not taint the node as unhealthy."]
    for line, fault in replay.raised.values():
        failed = fault.severity is Severity.FAILED
        taint = f"gpuward.io/{'unhealthy' if failed else 'degraded'}={fault.reason}"
        state = "still standing" if (fault.subject, fault.reason) in standing else "since cleared"
        text.append(f"Would taint: {taint}, for {fault.subject} at line {line} ({state}).")
        text.append(f"  {fault.way_out}")
    return [*text, "A log shows no readings, so the polled checks were not run."]
