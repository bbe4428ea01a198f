"""What a log says about a line: who wrote it, on which host, and when."""

import contextlib
from collections.abc import Mapping
from datetime import UTC, datetime

from msgspec import Struct

LONGEST_NAME = 253

# As the journal, Loki, Fluent Bit, Vector and rsyslog call them, in lower case and without "_".
_WRITER_KEYS = (
    *("transport", "facility", "syslogfacility", "syslogidentifier", "ident", "appname"),
    *("programname", "syslogtag", "systemdunit", "unit"),
)
_KERNEL = ("kernel", "kernel:", "kern", "0")
_HOST_KEYS = ("hostname", "host", "nodename", "node", "instance", "instanceid")
_TIME_KEYS = ("timestamp", "@timestamp", "time")


class KernelLine(Struct, gc=False):
    """A message of the kernel's, and where it comes from."""

    message: str
    when: str = ""
    host: str = ""  # As the host called itself.
    label: str = ""  # As the tool that fetched the line called the host.
    file: str = ""  # As `grep -H` names it.
    boot_id: str = ""
    is_marked: bool = False  # It has the kernel's tag, facility or time.
    is_continuation: bool = False  # It is a further line of the message before it.


def described_by(fields: Mapping[str, object], line: KernelLine) -> KernelLine | None:
    """Fill in what a record's fields or a stream's labels say. None if a program wrote it."""
    if not fields:
        return line
    known = {
        key.lower().replace("_", ""): str(value)[:LONGEST_NAME]
        for key, value in fields.items()
        if value not in ("", None)
    }
    writers = [known[key] for key in _WRITER_KEYS if key in known]
    if any(writer not in _KERNEL for writer in writers):
        return None
    line.is_marked |= bool(writers)
    line.host = line.host or next((known[key] for key in _HOST_KEYS if key in known), "")
    line.when = line.when or next((known[key] for key in _TIME_KEYS if key in known), "")
    line.boot_id = known.get("bootid", line.boot_id)
    if microseconds := known.get("realtimetimestamp"):
        with contextlib.suppress(ValueError, OverflowError, OSError):
            line.when = f"{datetime.fromtimestamp(int(microseconds) / 1e6, UTC):%FT%TZ}"
    return line
