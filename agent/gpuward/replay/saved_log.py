"""Picks the few lines that matter out of a saved log of any size, in whatever form it was kept."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Iterator
from typing import IO, Any, cast

import msgspec

from gpuward.runtime.errors import InputError
from gpuward.runtime.text import encoding_of
from gpuward.sources.kernel_log.parser import MARKERS

CHUNK_BYTES = 1 << 19
LONGEST_LINE = 1 << 16
BOOT_MARKERS = ("Linux version ", "-- Boot ", "-- Reboot --")
_NEEDLES = [marker.encode() for marker in (*MARKERS, *BOOT_MARKERS)]
_DECOMPRESSORS: dict[bytes, Any] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_ARCHIVES = {
    b"PK\x03\x04": "a zip archive",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"LPKSHHRH": "a binary journal",
}
_COLOURS = re.compile(rb"\x1b\[[0-9;?]*[A-Za-z]")
# A line that begins as dmesg's do, in each of its time formats, or as /dev/kmsg's.
_KERNEL_START = re.compile(
    rb"\n[\s>]{0,8}(?:[^\s:]{1,200}:(?:\d+:)?)?(?:<[0-7]>|kern +:\w+ *: )?"
    rb"(?:\[ *\+?\d+\.\d{6}[\] ]|\[\S+ \S+ +\S+ \d\d:\d\d:\d\d \d{4}\] "
    rb"|[0-7],\d+,\d+,|\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d,\d{6})"
)
_KERNEL_WORDS = (
    *(b" kernel: ", b"\nkernel: ", b'"_TRANSPORT":"kernel"', b'"_TRANSPORT": "kernel"'),
    *(b'"_TRANSPORT" : "kernel"', b"_TRANSPORT=kernel", b"\npci 0000:", b"\nACPI: "),
)


class SavedLog:
    def __init__(self, stream: "io.BufferedReader", name: str) -> None:
        self._name = name
        start = stream.peek(8)
        opener = next(
            (how for magic, how in _DECOMPRESSORS.items() if start.startswith(magic)), None
        )
        for magic, kind in _ARCHIVES.items():
            if start.startswith(magic):
                raise InputError(f"{name} is {kind}: turn it into text first, or pipe that to `-`")
        self._stream = cast(IO[bytes], opener(stream)) if opener else stream
        self.has_kernel_lines = False
        self.lines = 0

    def blocks(self) -> Iterator[list[tuple[int, str]]]:
        """For each chunk, the numbered lines that may be a driver's report or mark a boot."""
        for block in self._whole_lines():
            if not self.has_kernel_lines:
                marked = b"\n" + block
                self.has_kernel_lines = any(word in marked for word in _KERNEL_WORDS) or bool(
                    _KERNEL_START.search(marked)
                )
            yield self._candidates(block)

    def _candidates(self, block: bytes) -> list[tuple[int, str]]:
        spans = set()
        for needle in _NEEDLES:
            found = block.find(needle)
            while found >= 0:
                end = block.find(b"\n", found)
                spans.add((block.rfind(b"\n", 0, found) + 1, end))
                found = block.find(needle, end)
        lines, counted = [], 0
        for start, end in sorted(spans):
            self.lines += block.count(b"\n", counted, start)
            counted = start
            lines.append((self.lines + 1, block[start:end].decode(errors="replace")))
        self.lines += block.count(b"\n", counted)
        return lines

    def _whole_lines(self) -> Iterator[bytes]:
        rest = b""
        for chunk in self._as_utf8():
            text = rest + chunk.replace(b"\0", b"")
            if b"\n" not in text.rstrip(b"\n"):  # Old Macs end lines with a bare CR.
                text = re.sub(rb"\r(?=[^\n])", b"\n", text)
            cut = text.rfind(b"\n") + 1
            block, rest = text[:cut], text[cut : cut + LONGEST_LINE]
            yield _as_typed(block)
        if rest:
            yield _as_typed(rest) + b"\n"

    def _as_utf8(self) -> Iterator[bytes]:
        chunk = self._read()
        encoding = encoding_of(chunk)
        decoder = codecs.getincrementaldecoder(encoding)(errors="replace")
        while chunk:
            yield chunk if encoding == "utf-8-sig" else decoder.decode(chunk).encode()
            chunk = self._read()

    def _read(self) -> bytes:
        try:
            return self._stream.read(CHUNK_BYTES)
        except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
            raise InputError(
                f"{self._name} cannot be read past line {self.lines}: {error}"
            ) from None


def _as_typed(text: bytes) -> bytes:
    """Without what a terminal or a web page added."""
    text = text.replace("\u00a0".encode(), b" ") if b"\xa0" in text else text
    return _COLOURS.sub(b"", text) if b"\x1b" in text else text


def unwrap(line: str) -> tuple[str, str | None]:
    """The log line inside a pasted or JSON line, and its boot id if it has one."""
    line = line.lstrip("\ufeff\ufffd").removeprefix("> ")
    bare = line.lstrip(" \t\x1e")
    if bare.startswith('"MESSAGE"'):  # journalctl -o json-pretty
        bare = f'{{"_TRANSPORT":"kernel",{bare.rstrip().rstrip(",")}}}'
    if not bare.startswith('{"') and not bare.startswith('{ "'):
        return line, None
    try:
        entry = msgspec.json.decode(bare)
    except msgspec.DecodeError:
        return "", None
    message = entry.get("MESSAGE")
    transport, facility = entry.get("_TRANSPORT", "kernel"), entry.get("SYSLOG_FACILITY", "0")
    if not isinstance(message, str) or transport != "kernel" or str(facility) != "0":
        return "", None
    boot = entry.get("_BOOT_ID")
    return message, boot if isinstance(boot, str) else None
