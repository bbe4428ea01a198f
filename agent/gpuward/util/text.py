"""Reads small text files, in whichever encoding a person's editor saved them."""

import math
import string
from pathlib import Path

from gpuward.util.errors import InputError

LARGEST_FILE = 256 * 1024
# In order of preference. cp1256 is like cp1252 but has a character for every byte, so a comment in
# any other code page is harmless.
_ENCODINGS = [
    "ascii",
    "utf_8",
    "utf_16",
    "utf_32",
    "cp1252",
    "cp1256",
    "utf_16_le",
    "utf_16_be",
    "utf_32_le",
    "utf_32_be",
]


def read_text(file: Path, what: str) -> str:
    """Read a file that people edit. `what` names it in errors, as in "the settings file"."""
    # Copying from a web page brings no-break spaces, and old editors end a file with Ctrl-Z.
    return _read(file, what).replace("\u00a0", " ").rstrip("\x1a\0")


def read_secret(file: Path, what: str) -> str:
    """Read a password or token. It loses a byte order mark and final line ends, nothing else."""
    return _read(file, what).rstrip("\r\n")


def _read(file: Path, what: str) -> str:
    # Imported late, so that an agent that is given no file does not pay for it.
    import charset_normalizer

    try:
        with file.open("rb") as stream:
            content = stream.read(LARGEST_FILE + 1)
    except OSError as error:
        raise InputError(f"cannot read {what} {file}: {error.strerror}; check its path") from None
    if len(content) > LARGEST_FILE:
        raise InputError(f"{file}: {what} may be at most {LARGEST_FILE // 1024} KiB")
    matches = charset_normalizer.from_bytes(
        content,
        cp_isolation=_ENCODINGS,
        # Settings and passwords are not prose, and would score as a mess: any that decodes fits.
        threshold=math.inf,
        # The score is of no other use, so take it from only two bytes.
        steps=1,
        chunk_size=2,
        preemptive_behaviour=False,  # A comment that names an encoding decides nothing.
    )
    if not matches:
        raise InputError(f"{file}: {what} is not text; save it as UTF-8")
    # Its own favourite will not do: it reads a short line with one accent as Chinese in UTF-16.
    fits = [fit for match in matches for fit in (match, *match.submatch)]
    return str(max(fits, key=lambda fit: (_ascii_share(str(fit)), -_ENCODINGS.index(fit.encoding))))


def _ascii_share(text: str) -> float:
    return sum(character in string.printable for character in text) / max(len(text), 1)
