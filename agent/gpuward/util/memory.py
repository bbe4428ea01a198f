"""Keeping the C heap small."""

import ctypes

M_ARENA_MAX = -8  # From malloc.h.

# These are glibc's. musl has neither function, and needs neither.
_libc = ctypes.CDLL(None)
_mallopt = getattr(_libc, "mallopt", None)
_malloc_trim = getattr(_libc, "malloc_trim", None)


def share_one_heap() -> None:
    """Stop glibc from giving each thread its own heap, which stays as large as it ever was."""
    if _mallopt:
        _mallopt(M_ARENA_MAX, 1)


def give_back() -> None:
    """Return to the system the free heap that imports, discovery and large scrapes leave."""
    if _malloc_trim:
        _malloc_trim(0)
