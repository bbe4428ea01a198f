"""Takes the kernel's lines out of one line of a saved log: plain, JSON, or a journal's field."""

import contextlib
import re
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from gpuward.cli.replay import wrappers
from gpuward.cli.replay.fields import KernelLine, described_by
from gpuward.cli.replay.saved_log import Block
from gpuward.sources.kernel_log.prefixes import is_bare

# JSON members that hold a command's raw output, from Docker, logcli, ansible and EC2's console.
_OUTPUT_KEYS = ("log", "line", "stdout", "Output", "output")
# Any program's JSON log has these, so something else must say that it is the kernel's.
_MESSAGE_KEYS = ("message", "msg")
_NESTED_KEYS = ("labels", "kubernetes", "host")

# journalctl's export, verbose and json-pretty forms give each field a line.
_JOURNAL_MESSAGE = re.compile(r'\s*(?:MESSAGE=|"MESSAGE" ?:)')
_JOURNAL_FIELD = re.compile(r'^[ \t]*"?([A-Z_]+)(?:=|" ?: ?")([^"\r\n]*)', re.MULTILINE)
_BETWEEN_ENTRIES = re.compile(r"\n(?:(?=\r?\n)|[ \t]*[{}]|[^\n\[]{0,64}\[s=)")
_ENTRY_BYTES = 8192
_STRAY = "\ufeff\ufffd\x1e\r"
_JSON_STRING = re.compile(r'\s*(?P<key>"\w+" ?: ?)?(?P<value>".*"),?\s*')

# A line that is not the kernel's is given as a plain string.
Found = list[KernelLine | str]
# It reads one line of a record's text. None is a line of no interest.
_Reader = Callable[[str], KernelLine | str | None]


def lines_in(line: str, block: Block, offset: int) -> Found:
    """The messages that the parser may know.

    `offset` is where the line is in the block, whose other lines may have its journal fields.
    """
    line = line.lstrip(_STRAY)
    if plain := wrappers.kernel_line(line):
        return [plain]
    return _unpacked(line, block, offset, _known_line) or [line]


def all_lines_in(line: str, block: Block, offset: int) -> list[KernelLine]:
    """As `lines_in`, but every message of the kernel's, for the site's rules."""
    line = line.lstrip(_STRAY)
    marked = wrappers.marked_line(line)
    found = [marked] if marked else _unpacked(line, block, offset, _any_line) or [_any_line(line)]
    return [one for one in found if isinstance(one, KernelLine)]


def _known_line(text: str) -> KernelLine | str | None:
    return (wrappers.kernel_line(text) or text) if wrappers.START.search(text) else None


def _any_line(text: str) -> KernelLine | str:
    return wrappers.marked_line(text) or (KernelLine(text) if is_bare(text) else text)


def _unpacked(line: str, block: Block, offset: int, read: _Reader) -> Found:
    """What a record holds. Empty if the line is none."""
    if _JOURNAL_MESSAGE.match(line):
        return _in_record(_journal_entry(line, *block.surroundings(offset, _ENTRY_BYTES)), read)
    if tools := wrappers.before_json(line):
        return [
            found if isinstance(found, str) else wrappers.wrapped_in(tools, found) or line
            for found in _in_record(_decoded(line[tools.end() :].rstrip().rstrip(",")), read)
        ] or [line]
    if string := _JSON_STRING.fullmatch(line):  # A member or an item of indented JSON.
        key = string["key"] or '"message":'
        return _in_record(_decoded(f"{{{key}{string['value']}}}"), read)
    if heading := wrappers.ANSIBLE_ONE_LINE.match(line):
        return _in_record({"stdout": line[heading.end() :].replace("\\n", "\n")}, read)
    return []


def _decoded(text: str) -> dict[str, Any]:
    try:
        return msgspec.json.decode(text, type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError):
        return {}


def _journal_entry(line: str, earlier: str, later: str) -> dict[str, Any]:
    entry = _BETWEEN_ENTRIES.split(earlier)[-1] + _BETWEEN_ENTRIES.split(later, maxsplit=1)[0]
    fields: dict[str, Any] = dict(_JOURNAL_FIELD.findall(entry))
    field = line.strip()
    if field.startswith("MESSAGE="):
        return fields | {"MESSAGE": field.removeprefix("MESSAGE=")}
    return fields | _decoded(f"{{{field.rstrip(',')}}}")


def _in_record(record: Mapping[str, Any], read: _Reader) -> Found:
    key = next((key for key in ("MESSAGE", *_OUTPUT_KEYS, *_MESSAGE_KEYS) if key in record), "")
    text = record.get(key)
    if isinstance(text, list):
        with contextlib.suppress(TypeError, ValueError):
            text = bytes(text).decode(errors="replace")
    if not isinstance(text, str):
        return []
    fields = {name: value for name, value in record.items() if not isinstance(value, dict)}
    for name in _NESTED_KEYS:
        if isinstance(nested := record.get(name), dict):
            fields |= {name: nested.get("name"), **nested}
    found: Found = []
    for part in text.split("\n") if key in _OUTPUT_KEYS else [text]:
        line = read(part)
        if isinstance(line, KernelLine):
            line = described_by(fields, line)
            found.append(line if line and (line.is_marked or key not in _MESSAGE_KEYS) else part)
        elif line is not None:
            found.append(part)
    return found
