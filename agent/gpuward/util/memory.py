"""Keeping the process small."""

import contextlib
import ctypes
import re
import sys
from collections.abc import Iterator
from itertools import groupby, takewhile

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8  # From malloc.h.
MADV_DONTNEED = 4
LARGE_BLOCK = 2**20
# The interpreter, its extension modules and what they link to. Nothing unloads these, whereas a
# vendor's library may unload another, whose addresses could then hold anybody's data.
_PYTHONS_OWN = (
    r"python3|lib(?:python3|[cm]\.so|ssl|crypto|sqlite3|stdc\+\+)|.*\.(?:cpython-3|abi3\.)"
)
# From smaps: a mapping's start, end, permissions and file, and how much of it was written to.
_MAPPING = r"(?m)^(\w+)-(\w+) (\S+) [^/\n]*(/.*)\n(?:[A-Z].*\n)*?Anonymous: +(\d+)"

# These are glibc's. musl has neither function, and needs neither.
_libc = ctypes.CDLL(None)
_mallopt = getattr(_libc, "mallopt", None)
_malloc_trim = getattr(_libc, "malloc_trim", None)

Span = tuple[int, int]  # An address and a length.
_seldom_used: list[Span] = []
_modules_seen = 0


def share_one_heap() -> None:
    """Stop glibc from giving each thread its own heap, which stays as large as it ever was.

    A large block, such as a page of 64 devices, stays out of that heap, and goes once it is freed.
    """
    if _mallopt:
        _mallopt(M_ARENA_MAX, 1)
        _mallopt(M_MMAP_THRESHOLD, LARGE_BLOCK)
        _mallopt(M_TRIM_THRESHOLD, LARGE_BLOCK)


def give_back() -> None:
    """Return to the system what imports, discovery and large scrapes leave behind.

    That is free heap, and code: loading a library maps megabytes that never run again. So after
    any import the libraries' code is unmapped, and the kernel maps anew the pages that are needed.
    """
    global _modules_seen
    loaded = list(_code_of(_PYTHONS_OWN)) if len(sys.modules) != _modules_seen else []
    _modules_seen = len(sys.modules)
    if _malloc_trim:
        _malloc_trim(0)
    _unmap(loaded + _seldom_used)


def mark_as_seldom_used(library: str) -> None:
    """Have every `give_back` unmap a loaded library's code. `library` begins its file's name."""
    _seldom_used.extend(_code_of(re.escape(library)))


def unmap_seldom_used() -> None:
    _unmap(_seldom_used)


def _unmap(spans: list[Span]) -> None:
    for address, length in spans:
        _libc.madvise(ctypes.c_void_p(address), ctypes.c_size_t(length), MADV_DONTNEED)


def _code_of(pattern: str) -> Iterator[Span]:
    """The parts that are just as in the file, of the libraries whose names match the pattern."""
    # The sampler imports this module, and does without pathlib.
    with contextlib.suppress(OSError), open("/proc/self/smaps", errors="replace") as smaps:  # noqa: PTH123
        for file, parts in groupby(re.findall(_MAPPING, smaps.read()), lambda part: part[3]):
            if not re.match(pattern, file.rpartition("/")[2]):
                continue
            # The last part before the writable one holds relocations, which the file does not have.
            for start, end, _, _, changed in list(takewhile(_is_read_only, parts))[:-1]:
                if changed == "0":
                    yield int(start, 16), int(end, 16) - int(start, 16)


def _is_read_only(part: tuple[str, ...]) -> bool:
    return "w" not in part[2]
