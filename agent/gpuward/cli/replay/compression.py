"""A saved log's bytes, decompressed, up to where the file is cut short or damaged.

`gzip.open` and its siblings drop what they had decoded when they meet damage, and two of them
take a damaged second stream for the end of the file. So this drives the decompressors itself.
"""

import bz2
import contextlib
import io
import lzma
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, Protocol

from gpuward.util.errors import InputError

CHUNK_BYTES = 1 << 19
_STEP_BYTES = 1 << 15
DAMAGE = (OSError, EOFError, lzma.LZMAError, zlib.error)


class _Decompressor(Protocol):
    """What the decompressors of zlib, bz2 and lzma have in common."""

    @property
    def eof(self) -> bool: ...

    @property
    def unused_data(self) -> bytes: ...

    def decompress(self, data: bytes, max_length: int, /) -> bytes: ...


_DECOMPRESSORS: dict[bytes, Callable[[], _Decompressor]] = {
    b"\x1f\x8b": partial(zlib.decompressobj, wbits=31),
    b"BZh": bz2.BZ2Decompressor,
    b"\xfd7zXZ": lzma.LZMADecompressor,
}
_ARCHIVES = {
    b"PK\x03\x04": "a zip archive",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"LPKSHHRH": "a binary journal",
}


def chunks_of(stream: "io.BufferedReader", name: str) -> Iterator[bytes]:
    """Yield the log's bytes. At damage it raises one of DAMAGE, after all that comes before it."""
    start = stream.peek(8)
    for magic, kind in _ARCHIVES.items():
        if start.startswith(magic):
            raise InputError(f"{name} is {kind}: turn it into text first, or pipe that to `-`")
    for magic, new in _DECOMPRESSORS.items():
        if start.startswith(magic):
            yield from _in_chunks(_salvaged(stream, new))
            return
    while chunk := stream.read(CHUNK_BYTES):
        yield chunk


def _in_chunks(pieces: Iterator[bytes]) -> Iterator[bytes]:
    chunk = bytearray()
    try:
        for piece in pieces:
            chunk += piece
            if len(chunk) >= CHUNK_BYTES:
                yield bytes(chunk)
                chunk.clear()
    except DAMAGE:
        yield bytes(chunk)
        raise
    yield bytes(chunk)


def _salvaged(stream: IO[bytes], new: Callable[[], _Decompressor]) -> Iterator[bytes]:
    """Decompress. The step that meets damage loses its output, so it is redone byte by byte."""
    with contextlib.ExitStack() as stack:
        if not stream.seekable():
            copy = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(stream, copy)
            copy.seek(0)
            stream = copy
        beginning = stream.tell()
        given = 0
        try:
            for piece in _decompressed(stream, new):
                given += len(piece)
                yield piece
        except (OSError, lzma.LZMAError, zlib.error):
            stream.seek(beginning)
            yield from _decompressed(stream, new, bytewise_after=given)
            raise


def _decompressed(
    stream: IO[bytes], new: Callable[[], _Decompressor], bytewise_after: int | None = None
) -> Iterator[bytes]:
    """With `bytewise_after`, skip that many bytes of output, and yield the rest one at a time."""
    decompressor = new()
    data = b""
    to_skip = bytewise_after or 0
    step = _STEP_BYTES if bytewise_after is None else 1
    while data := data or stream.read(_STEP_BYTES):
        if decompressor.eof:  # Another stream may follow, after padding.
            data = data.lstrip(b"\0")
            if not data:
                continue
            decompressor = new()
        while not decompressor.eof and (
            piece := decompressor.decompress(data, min(to_skip, _STEP_BYTES) or step)
        ):
            if to_skip:
                to_skip -= len(piece)
            else:
                yield piece
            data = getattr(decompressor, "unconsumed_tail", b"")  # Only zlib hands input back.
        data = decompressor.unused_data if decompressor.eof else b""
    if not decompressor.eof:
        raise EOFError
