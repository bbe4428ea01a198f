"""Keeping the C heap small."""

import ctypes

M_ARENA_MAX = -8

# musl has neither, and needs neither.
_mallopt, _malloc_trim = (getattr(ctypes.CDLL(None), n, None) for n in ("mallopt", "malloc_trim"))


def share_one_heap() -> None:
    """glibc would give threads heaps of their own, each as large as it ever had to be."""
    if _mallopt:
        _mallopt(M_ARENA_MAX, 1)


def give_back() -> None:
    """glibc keeps the holes that imports, discovery and large pages leave in its heap."""
    if _malloc_trim:
        _malloc_trim(0)
