"""The folders that a system's dynamic loader is set up to search, read from outside that system."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePath

from gpuward.sources.libraries import folder_under, resolve_under

# Talos runs on musl, and has glibc under a prefix of its own.
SETTINGS_FOLDERS = ("etc", "usr/local/glibc/etc")


def loader_folders(root: Path, names: Sequence[str]) -> list[str]:
    """The folders where the loader's cache has one of `names`, then all that ld.so.conf lists.

    Both are needed, since the cache can be out of date.
    """
    found: list[str] = []
    for settings in SETTINGS_FOLDERS:
        cache = _read(resolve_under(root, f"{settings}/ld.so.cache"))
        for name in names:
            found += _cached(cache, name)
        found += _listed(root, PurePath(settings, "ld.so.conf"), set())
    return list(dict.fromkeys(found))


def _read(file: Path | None) -> bytes:
    with contextlib.suppress(OSError):
        if file:
            return file.read_bytes()
    return b""


def _cached(cache: bytes, name: str) -> Iterator[str]:
    """The folders of `name` in ld.so.cache. Each of its formats holds whole paths as C strings."""
    for before in cache.split(f"/{name}\0".encode())[:-1]:
        yield os.fsdecode(before.rpartition(b"\0")[2])


def _listed(root: Path, file: PurePath, seen: set[Path]) -> Iterator[str]:
    """The folders in an ld.so.conf, and in the files that it includes."""
    path = resolve_under(root, str(file))
    if path is None or path in seen:
        return
    seen.add(path)
    for line in os.fsdecode(_read(path)).splitlines():
        entry = line.partition("#")[0].strip()
        if entry.startswith("/"):
            yield entry
        elif entry.split()[:1] == ["include"]:
            for pattern in entry.split()[1:]:
                for included in _matching(root, file.parent / pattern):
                    yield from _listed(root, included, seen)


def _matching(root: Path, pattern: PurePath) -> list[PurePath]:
    """The files that match. Path.glob would follow an absolute symlink out of `root`."""
    with contextlib.suppress(OSError):
        if folder := folder_under(root, str(pattern.parent)):
            names = sorted(entry.name for entry in folder.iterdir())
            return [pattern.parent / name for name in names if fnmatchcase(name, pattern.name)]
    return []
