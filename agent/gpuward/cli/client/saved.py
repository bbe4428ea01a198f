"""Reads the state file, for when no agent is running."""

import contextlib
import shutil
import tempfile
from pathlib import Path

from gpuward.daemon.store.database import FILE_NAME, CorruptError, Database, Saved
from gpuward.util.errors import UserError


def read_saved(state_dir: Path) -> Saved | None:
    """None if there is no file. It reads a copy: opening it may roll it back or migrate it."""
    source = state_dir / FILE_NAME
    try:
        with tempfile.TemporaryDirectory(prefix="gpuward-") as folder:
            for name in (FILE_NAME, f"{FILE_NAME}-journal"):
                with contextlib.suppress(FileNotFoundError):
                    shutil.copyfile(state_dir / name, Path(folder, name))
            return Database(Path(folder)).load()
    except (OSError, CorruptError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"cannot read {source}: {cause}") from None
