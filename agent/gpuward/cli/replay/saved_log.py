"""Picks the few lines that matter out of a saved log of any size, in whatever form it was kept."""

import codecs
import io
import re
from collections.abc import Iterator
from itertools import chain, pairwise
from typing import NamedTuple

from gpuward.cli.replay.compression import CHUNK_BYTES, DAMAGE, chunks_of
from gpuward.cli.replay.wrappers import HEADING
from gpuward.sources.kernel_log.parser import LONGEST_MESSAGE, MARKERS
from gpuward.util.text import encoding_of

# The last two are journalctl's marks of a boot.
_NEEDLES = [marker.encode() for marker in (*MARKERS, "-- Boot ", "-- Reboot --")]
# journalctl's JSON gives a message that is not all printable as a list of bytes.
_BYTE_LIST = b'"MESSAGE":['
_CUT = "\N{HORIZONTAL ELLIPSIS}".encode()
# The drivers write more after a code. These could be the first digits of a longer one.
_ENDS_INSIDE_A_CODE = re.compile(rb"(?:(?:Xid \([^)]*\):|XID:) ?1?\d|SXid \S+ \d{1,4})\Z")
_COLOURS = re.compile(rb"\x1b\[[0-9;?]*[A-Za-z]")
# Each begins with plain text, which keeps the search of a large file quick.
_SIGNS_OF_THE_KERNEL = [
    re.compile(sign)
    for sign in (
        rb"kernel(?<![^\s>]kernel)(?:\[0\])?(?:: | - )",
        rb"\[ *\+?\d+\.\d{6}[\] ]",
        rb"\[\S{1,12} \S{1,12} +\S{1,12} \d\d:\d\d:\d\d \d{4}\] (?!\[[a-z])",
        rb",[-c+](?:,caller=\w+)?;",
        rb"T\d\d:\d\d:\d\d,\d{6}",
        rb"kern(?<!\wkern) *: *\w+ *: ",
        rb'_TRANSPORT(?:=|" ?: ?")kernel',
        rb"\npci 0000:",
        rb"\nACPI: ",
    )
]


class Block(NamedTuple):
    """A run of whole lines, with the runs on each side of it."""

    before: bytes
    text: bytes
    after: bytes
    # The number, offset and text of each line that may be a report, a boot or a heading.
    candidates: list[tuple[int, int, str]]

    def around(self, offset: int, reach: int) -> tuple[str, str]:
        """Up to `reach` bytes before the offset, and as many from it on."""
        earlier = self.before[-reach:] + self.text[max(offset - reach, 0) : offset]
        later = self.text[offset : offset + reach] + self.after[:reach]
        return earlier[-reach:].decode(errors="replace"), later[:reach].decode(errors="replace")


class SavedLog:
    def __init__(self, stream: "io.BufferedReader", name: str) -> None:
        self._chunks = chunks_of(stream, name)
        self._has_headings = False
        self.has_kernel_lines = False
        self.lines = 0
        self.damage: str | None = None  # Why the rest of the log is missing.

    def blocks(self) -> Iterator[Block]:
        before = b""
        for text, after in pairwise(chain(self._whole_lines(), [b""])):
            if not before:  # A log that has headings has one near its top.
                self._has_headings = HEADING.search(b"\n" + text) is not None
            if not self.has_kernel_lines:
                marked = b"\n" + text
                self.has_kernel_lines = any(sign.search(marked) for sign in _SIGNS_OF_THE_KERNEL)
            yield Block(before, text, after, self._candidates(before, text))
            before = text

    def _candidates(self, before: bytes, text: bytes) -> list[tuple[int, int, str]]:
        ends: dict[int, int] = {}
        for needle in [*_NEEDLES, _BYTE_LIST] if text.startswith(b"{") else _NEEDLES:
            found = text.find(needle)
            while found >= 0:
                end = text.find(b"\n", found) % (len(text) + 1)
                ends[text.rfind(b"\n", 0, found) + 1] = end
                found = text.find(needle, end)
        lines = [(start, text[start:end]) for start, end in ends.items()]
        if self._has_headings:
            lines += _headings(before, text)
        candidates, counted = [], 0
        for start, line in sorted(lines):
            self.lines += text.count(b"\n", counted, start)
            counted = start
            candidates.append((self.lines + 1, start, line.decode(errors="replace")))
        self.lines += text.count(b"\n", counted)
        return candidates

    def _whole_lines(self) -> Iterator[bytes]:
        rest = b""
        for chunk in self._as_utf8():
            text = rest + chunk.replace(b"\0", b"")
            if b"\n" not in text.rstrip(b"\n"):  # Old Macs end lines with a bare CR.
                text = re.sub(rb"\r(?=[^\n])", b"\n", text)
            cut = text.rfind(b"\n") + 1
            if cut:
                rest = text[cut:]
                yield _as_typed(text[:cut])
            elif len(text) > CHUNK_BYTES:
                # An endless line goes in pieces that overlap, none of which passes for its start.
                rest = _CUT + text[-LONGEST_MESSAGE:]
                yield _as_typed(text)
            else:
                rest = text
        if rest:  # The mark keeps an Xid 119 that is cut short from being read as Xid 11.
            is_cut = self.damage or _ENDS_INSIDE_A_CODE.search(rest[-LONGEST_MESSAGE:])
            yield _as_typed(rest) + (_CUT if is_cut else b"") + b"\n"

    def _as_utf8(self) -> Iterator[bytes]:
        try:
            first = next(self._chunks, b"")
            encoding = encoding_of(first)
            decoder = codecs.getincrementaldecoder(encoding)(errors="replace")
            for chunk in chain([first], self._chunks):
                if encoding == "utf-8-sig":
                    yield chunk.removeprefix(codecs.BOM_UTF8)
                else:
                    yield decoder.decode(chunk).encode()
        except EOFError:
            self.damage = "the file is cut short"
        except DAMAGE as error:
            self.damage = f"the file is damaged ({error})"


def _headings(before: bytes, text: bytes) -> list[tuple[int, bytes]]:
    """A heading of several lines may have begun in the text before."""
    lead = before[-LONGEST_MESSAGE:] or b"\n"
    return [
        (max(found.start() + 1 - len(lead), 0), found[0])
        for found in HEADING.finditer(lead + text)
        if found.end() > len(lead)
    ]


def _as_typed(text: bytes) -> bytes:
    """Without what a terminal or a web page added."""
    text = text.replace("\u00a0".encode(), b" ") if b"\xa0" in text else text
    return _COLOURS.sub(b"", text) if b"\x1b" in text else text
