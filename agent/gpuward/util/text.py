"""Text files as people save them."""

import codecs
from pathlib import Path

from gpuward.util.errors import InputError

LARGEST_FILE = 256 * 1024


def encoding_of(start: bytes) -> str:
    """By the byte order mark, or by the zeros that ASCII has in UTF-16. The mark is dropped."""
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    even, odd = start[0:512:2], start[1:512:2]
    for zeros, letters, name in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if zeros.count(0) > 0.7 * len(zeros) and letters.count(0) < 0.1 * len(letters):
            return name
    return "utf-8-sig"


def read_text(file: Path, what: str) -> str:
    """`what` is as in "the settings file"."""
    try:
        with file.open("rb") as stream:
            content = stream.read(LARGEST_FILE + 1)
    except OSError as error:
        raise InputError(f"cannot read {what} {file}: {error.strerror}; check its path") from None
    if len(content) > LARGEST_FILE:
        raise InputError(f"{file}: {what} may be at most {LARGEST_FILE // 1024} KiB")
    try:
        text = content.decode(encoding_of(content))
    except UnicodeDecodeError:
        text = content.decode("cp1252", errors="replace")
    # Copying from a web page brings no-break spaces, and old editors end with Ctrl-Z.
    return text.replace("\u00a0", " ").rstrip("\x1a\0")
