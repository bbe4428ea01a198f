"""Packs a report's files into one .tar.gz, and saves it."""

import contextlib
import io
import os
import tarfile
from pathlib import Path

from gpuward.util.errors import InputError, UserError


def pack(folder: str, files: dict[str, str], made: float) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in files.items():
            content = text.encode()
            entry = tarfile.TarInfo(f"{folder}/{name}")
            entry.size = len(content)
            entry.mtime = int(made)
            archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()


def save(target: Path, content: bytes) -> None:
    """Write a new file that only its owner can read. If that fails, leave no part of it."""
    try:
        fd = os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except OSError as error:
        raise InputError(
            f"cannot create {target}: {error.strerror}; give another --output, or - for stdout"
        ) from None
    try:
        with os.fdopen(fd, "wb") as file:
            file.write(content)
    except OSError as error:
        with contextlib.suppress(OSError):
            target.unlink()
        raise UserError(f"cannot write {target}: {error.strerror}") from None
