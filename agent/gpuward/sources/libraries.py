"""Finding a vendor's shared library without loading it."""

import contextlib
import os
import platform
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from stat import S_ISLNK

from gpuward.sources.sampler.protocol import Library

# Returns the files to try, best first, or raises NotFoundError.
Locator = Callable[[], list[Library]]

MAX_SYMLINKS = 40
_MULTIARCH = f"lib/{platform.machine()}-linux-gnu"
SYSTEM_FOLDERS = ("usr/lib64", f"usr/{_MULTIARCH}", "lib64", _MULTIARCH, "usr/lib", "lib")
_ELF_32_BIT = b"\x7fELF\x01"


class NotFoundError(Exception):
    """A vendor's library is not on this node."""

    def __init__(self, message: str, *, was_named: bool = False) -> None:
        super().__init__(message)
        self.was_named = was_named  # A setting gave its path, so it was expected to be there.


def named(path: str) -> str:
    """The absolute path of a library that a setting names. Raises NotFoundError."""
    if not Path(path).is_file():
        raise NotFoundError(f"{path} does not exist", was_named=True)
    return str(Path(path).absolute())


def resolve_under(root: Path, relative: str) -> Path | None:
    """The file at `relative`, as a process whose / is `root` would find it through symlinks."""
    return _follow(root, relative, Path.is_file)


def folder_under(root: Path, relative: str) -> Path | None:
    """As `resolve_under`, for a folder."""
    return _follow(root, relative, Path.is_dir)


def _follow(root: Path, relative: str, is_wanted: Callable[[Path], bool]) -> Path | None:
    """None if it is not there, is not wanted, or a folder on the way cannot be read."""
    with contextlib.suppress(OSError, ValueError):  # The second is for a NUL in a name.
        if (found := _walk(root, relative)) and is_wanted(found):
            return found
    return None


def _walk(root: Path, relative: str) -> Path | None:
    """Raises OSError where the way ends. It works on text, since each scan of the bus calls it."""
    below: list[str] = []
    parts = relative.split("/")
    links = 0
    while parts and links <= MAX_SYMLINKS:
        part = parts.pop(0)
        if part == "..":
            del below[-1:]
        elif part not in ("", "."):
            path = "/".join((str(root).rstrip("/"), *below, part))
            if S_ISLNK(os.lstat(path).st_mode):
                target = os.readlink(path)  # noqa: PTH115
                below = [] if target.startswith("/") else below
                parts[:0] = target.split("/")
                links += 1
            else:
                below.append(part)
    return None if parts else root.joinpath(*below)


def _is_32_bit(path: Path) -> bool:
    """Drivers install 32-bit copies too. An unreadable file is kept, so that loading says why."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        return file.read(len(_ELF_32_BIT)) == _ELF_32_BIT
    return False


def search(places: Iterable[tuple[Path, str]], names: Sequence[str]) -> list[str]:
    """Each distinct file with one of `names` in one of `places`, which are (root, folder)."""
    found: dict[str, None] = {}
    for root, folder in places:
        for name in names:
            path = resolve_under(root, f"{folder}/{name}")
            if path and not _is_32_bit(path):
                found[str(path)] = None
    return list(found)


def loader_places() -> list[tuple[Path, str]]:
    """Where our own loader looks, which is where a container runtime injects libraries."""
    folders = [
        str(Path(folder).absolute())
        for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":")
        if folder
    ]
    return [(Path("/"), folder) for folder in (*folders, *SYSTEM_FOLDERS)]


def in_loader_cache(name: str) -> bool:
    try:
        return f"/{name}\0".encode() in Path("/etc/ld.so.cache").read_bytes()
    except OSError:
        return False
