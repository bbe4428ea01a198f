"""Writes the simulator's sysfs and procfs so that a reader never sees half of a change."""

import os
from collections.abc import Mapping
from pathlib import Path


def write(folder: Path, files: Mapping[str, object]) -> None:
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{path.name}")
        draft.write_text(f"{content}\n")
        draft.replace(path)


def add_to(path: Path, amount: int, *, most: int = 2**64 - 1) -> None:
    """Raise a counter, which sticks at `most`."""
    write(path.parent, {path.name: min(int(path.read_text()) + amount, most)})


def link(path: Path, target: Path) -> None:
    """A relative link, as all of those in sysfs are."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))
