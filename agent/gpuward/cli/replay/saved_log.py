"""Picks the few lines that matter out of a saved log of any size, in whatever form it was kept."""

import codecs
import io
import math
import re
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

import charset_normalizer

from gpuward.cli.replay.compression import CHUNK_BYTES, DAMAGE, chunks_of
from gpuward.cli.replay.wrappers import HEADING
from gpuward.sources.kernel_log.parser import LONGEST_MESSAGE, MARKERS

# Only Unicode: a log with a few stray bytes is still UTF-8, and not some legacy code page.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_SAMPLE_BYTES = 4096
_ASCII_WORD = re.compile(r"[!-~]{3}")
# A line is looked at only if it has one of these. The last two are journalctl's marks of a boot.
_NEEDLES = [marker.encode() for marker in (*MARKERS, "-- Boot ", "-- Reboot --")]
# journalctl's JSON gives a message that is not all printable as a list of bytes.
_BYTE_LIST = b'"MESSAGE":['
_CUT = "\N{HORIZONTAL ELLIPSIS}".encode()  # It marks where a line was cut.
# The drivers write more after a code. These could be the first digits of a longer one.
_ENDS_INSIDE_A_CODE = re.compile(rb"(?:(?:Xid \([^)]*\):|XID:) ?1?\d|SXid \S+ \d{1,4})\Z")
_COLOURS = re.compile(rb"\x1b\[[0-9;?]*[A-Za-z]")
# Signs that a log is the kernel's. Each begins with plain text, which keeps the search quick.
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

    def surroundings(self, offset: int, reach: int) -> tuple[str, str]:
        """Up to `reach` bytes before the offset, and as many from it on."""
        earlier = self.before[-reach:] + self.text[max(offset - reach, 0) : offset]
        later = self.text[offset : offset + reach] + self.after[:reach]
        return earlier[-reach:].decode(errors="replace"), later[:reach].decode(errors="replace")


class SavedLog:
    """A log file, read one block at a time. It is searched as bytes, which is fastest."""

    def __init__(
        self, stream: "io.BufferedReader", name: str, patterns: Sequence[str] = ()
    ) -> None:
        """`patterns` are those of the site's rules."""
        self._chunks = chunks_of(stream, name)
        self._finder = None
        if patterns:
            from gpuward.util.linear_regex import LineFinder

            # JSON's escapes may hide a match, so a line that has one is looked at anyway.
            self._finder = LineFinder([*patterns, r"\\"])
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
        ends = dict(self._finder.lines(text) if self._finder else ())  # By where a line starts.
        needles = [*_NEEDLES, _BYTE_LIST] if text.startswith(b"{") else _NEEDLES
        for needle in needles:
            found = text.find(needle)
            while found >= 0:
                end = text.find(b"\n", found)
                if end < 0:
                    end = len(text)
                ends[text.rfind(b"\n", 0, found) + 1] = end
                found = text.find(needle, end)
        lines = [(start, text[start:end]) for start, end in ends.items()]
        if self._has_headings:
            lines += _headings(before, text)
        candidates = []
        counted = 0
        for start, line in sorted(lines):
            self.lines += text.count(b"\n", counted, start)
            counted = start
            candidates.append((self.lines + 1, start, line.decode(errors="replace")))
        self.lines += text.count(b"\n", counted)
        return candidates

    def _whole_lines(self) -> Iterator[bytes]:
        """Yield runs of whole lines, as UTF-8."""
        # Not TextIOWrapper(newline=None), which ends a line at every CR. It would miscount a serial
        # console's lines (CR CR LF), and take a program's text after a CR for the kernel's.
        rest = b""
        for chunk in self._as_utf8():
            text = rest + chunk.replace(b"\0", b"")
            if b"\n" not in text.rstrip(b"\n"):  # Old Macs end lines with a bare CR.
                text = re.sub(rb"\r(?=[^\n])", b"\n", text)
            cut = text.rfind(b"\n") + 1
            if cut:
                rest = text[cut:]
                yield _cleaned(text[:cut])
            elif len(text) > CHUNK_BYTES:
                # A huge line goes in pieces that overlap. The mark keeps a piece from being taken
                # for the start of a line.
                rest = _CUT + text[-LONGEST_MESSAGE:]
                yield _cleaned(text)
            else:
                rest = text
        if rest:  # The mark keeps an Xid 119 that is cut short from being read as Xid 11.
            is_cut = self.damage or _ENDS_INSIDE_A_CODE.search(rest[-LONGEST_MESSAGE:])
            yield _cleaned(rest) + (_CUT if is_cut else b"") + b"\n"

    def _as_utf8(self) -> Iterator[bytes]:
        try:
            first = next(self._chunks, b"")
            encoding = _encoding_of(first[:_SAMPLE_BYTES])
            decoder = codecs.getincrementaldecoder(encoding)(errors="replace")
            for chunk in chain([first], self._chunks):
                if encoding == "utf_8":
                    yield chunk.removeprefix(codecs.BOM_UTF8)
                else:
                    yield decoder.decode(chunk).encode()
        except EOFError:
            self.damage = "the file is cut short"
        except DAMAGE as error:
            self.damage = f"the file is damaged ({error})"


def _encoding_of(start: bytes) -> str:
    # Colour codes count as a mess, hence no limit on that. UTF-8 with a stray byte may then pass
    # for UTF-16 too, but read that way it has no ASCII word, which every log has.
    guesses = charset_normalizer.from_bytes(start, cp_isolation=_ENCODINGS, threshold=math.inf)
    return next((guess.encoding for guess in guesses if _ASCII_WORD.search(str(guess))), "utf_8")


def _headings(before: bytes, text: bytes) -> list[tuple[int, bytes]]:
    """The offset and text of each heading. One of several lines may begin in the block before."""
    lead = before[-LONGEST_MESSAGE:] or b"\n"
    return [
        (max(found.start() + 1 - len(lead), 0), found[0])
        for found in HEADING.finditer(lead + text)
        if found.end() > len(lead)
    ]


def _cleaned(text: bytes) -> bytes:
    """The text without a terminal's colours or a web page's no-break spaces."""
    text = text.replace("\u00a0".encode(), b" ") if b"\xa0" in text else text
    return _COLOURS.sub(b"", text) if b"\x1b" in text else text
