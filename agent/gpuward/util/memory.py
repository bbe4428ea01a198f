"""Keeping the process small."""

import contextlib
import ctypes
import re
from itertools import takewhile

M_ARENA_MAX = -8  # From malloc.h.
MADV_DONTNEED = 4

# These are glibc's. musl has neither function, and needs neither.
_libc = ctypes.CDLL(None)
_mallopt = getattr(_libc, "mallopt", None)
_malloc_trim = getattr(_libc, "malloc_trim", None)

_seldom_used: list[tuple[int, int]] = []  # The address and length of each piece of such code.


def share_one_heap() -> None:
    """Stop glibc from giving each thread its own heap, which stays as large as it ever was."""
    if _mallopt:
        _mallopt(M_ARENA_MAX, 1)


def give_back() -> None:
    """Return to the system the free heap that imports, discovery and large scrapes leave."""
    if _malloc_trim:
        _malloc_trim(0)
    unmap_seldom_used()


def unmap_seldom_used() -> None:
    for address, length in _seldom_used:
        _libc.madvise(ctypes.c_void_p(address), ctypes.c_size_t(length), MADV_DONTNEED)


def mark_as_seldom_used(library: str) -> None:
    """Have `give_back` unmap a loaded library's code too. `library` is how its file's name begins.

    Loading one maps megabytes that never run again. The kernel maps a page anew if it is needed.
    """
    # The sampler imports this module, and does without pathlib.
    with contextlib.suppress(OSError), open("/proc/self/smaps", errors="replace") as smaps:  # noqa: PTH123
        parts = re.findall(
            rf"(?m)^(\w+)-(\w+) (\S+) .*/{re.escape(library)}[^/\n]*\n"
            r"(?:[A-Z].*\n)*?Anonymous: +(\d+)",
            smaps.read(),
        )
        # The last part before the writable one holds relocations, which the file does not have.
        as_in_the_file = list(takewhile(lambda part: "w" not in part[2], parts))[:-1]
        for start, end, _, changed in as_in_the_file:
            if changed == "0":
                _seldom_used.append((int(start, 16), int(end, 16) - int(start, 16)))
