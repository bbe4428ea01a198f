"""The kernels of ext/kernels/, compiled for the CPU, and the layout of what they write."""

import ctypes
import random
from ctypes import c_uint32, c_uint64, c_void_p
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import NamedTuple, Self

from gpuward.sources.load_test.errors import UntestableError

WORD = 8  # Bytes.
ALL_BITS = 2**64 - 1


class Report(ctypes.Structure):
    """What the kernel `check` found."""

    _fields_ = tuple((name, c_uint64) for name in ("wrong", "blocks", "index", "found"))


class Ballot(ctypes.Structure):
    """One block's result of an arithmetic kernel."""

    _fields_ = tuple((name, c_uint32) for name in ("hash", "threads", "sm"))


class Pattern(NamedTuple):
    """The contents of a buffer: each word is a hash of the key plus its index, or the inverse."""

    key: int
    invert: int = 0

    @classmethod
    def fresh(cls) -> Self:
        return cls(random.getrandbits(64))

    def inverse(self) -> "Pattern":
        return Pattern(self.key, self.invert ^ ALL_BITS)

    def at(self, offset: int) -> "Pattern":
        """The same pattern, for a buffer that starts this many bytes further on."""
        return Pattern((self.key + offset // WORD) & ALL_BITS, self.invert)

    def word(self, index: int) -> int:
        word = c_uint64()
        fill(ctypes.addressof(word), WORD, self.at(index * WORD))
        return word.value


@cache
def _library() -> ctypes.CDLL:
    built = (Path(__file__).with_name(f"libkernels{suffix}") for suffix in EXTENSION_SUFFIXES)
    if not (path := next(filter(Path.exists, built), None)):
        raise UntestableError("this installation lacks the CPU's copy of the kernels")
    library = ctypes.CDLL(str(path))
    library.fill.argtypes = (c_void_p, c_uint64, c_uint64, c_uint64)
    library.check.argtypes = (*library.fill.argtypes, c_void_p)
    library.expected_hash.argtypes = (c_void_p, c_uint64, c_uint32, c_uint32)
    library.expected_hash.restype = c_uint32
    return library


def fill(address: int, size: int, pattern: Pattern) -> None:
    _library().fill(address, size // WORD, *pattern)


def check(address: int, size: int, pattern: Pattern) -> Report:
    report = Report()
    _library().check(address, size // WORD, *pattern, ctypes.byref(report))
    return report


def expected_hash(kernel: str, seed: int, steps: int, threads: int) -> int:
    return int(_library().expected_hash(_library()[kernel], seed, steps, threads))
