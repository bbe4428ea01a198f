"""What the parts of the test need from a device, whichever runtime has opened it."""

import contextlib
import ctypes
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, Self

from gpuward.model.load_test import Target
from gpuward.sources.load_test import reference
from gpuward.sources.load_test.errors import CallError, UntestableError, WrongLibraryError
from gpuward.sources.load_test.reference import WORD, Pattern, Report

PAGE = 4096
MOST_PINNED = 32 * 2**20  # It counts against the agent's memory limit.


def whole_pages(size: float) -> int:
    return max(int(size) // PAGE, 1) * PAGE


class Calls:
    """A runtime's functions, each of which returns an error code."""

    def __init__(self, path: str, signatures: Mapping[str, tuple[Any, ...]]) -> None:
        self._signatures = signatures
        try:
            self._library = ctypes.CDLL(path)
        except OSError as error:
            raise WrongLibraryError(f"the runtime does not load: {error}") from None

    def has(self, name: str) -> bool:
        return hasattr(self._library, name)

    def __call__(self, name: str, *arguments: object, accept: int = 0) -> None:
        """Raises CallError unless it returns success or `accept`."""
        if not self.has(name):
            raise UntestableError(f"the runtime has no function {name}")
        function = getattr(self._library, name)
        function.argtypes = self._signatures[name]
        if (code := function(*arguments)) not in (0, accept):
            raise CallError(name, code)

    def get(self, name: str, *arguments: object) -> Any:
        """The value that a function writes to its first argument."""
        value = self._signatures[name][0]._type_()
        self(name, value, *arguments)
        return value.value


class Device(ABC):
    """An open device. Its methods return when the work is done, most with the seconds it took."""

    memory_bytes: int
    sms = 0
    shares_host_memory = False

    @abstractmethod
    def free_bytes(self) -> int: ...

    @abstractmethod
    def allocate(self, size: int) -> int: ...

    @abstractmethod
    def free(self, address: int) -> None: ...

    @abstractmethod
    def allocate_pinned(self, size: int) -> int: ...

    @abstractmethod
    def upload(self, address: int, size: int) -> float:
        """Copy from the start of `pinned`."""

    @abstractmethod
    def download(self, address: int, size: int) -> float:
        """Copy to the start of `pinned`."""

    @abstractmethod
    def open_peer(self, target: Target) -> contextlib.AbstractContextManager[Self]:
        """Raises InapplicableError if the two cannot reach each other directly."""

    @abstractmethod
    def copy(self, to: tuple[Self, int], source: tuple[Self, int], size: int) -> float:
        """Copy between this device and a peer. Each end is a device and an address on it."""

    @property
    def pinned_size(self) -> int:
        return whole_pages(min(MOST_PINNED, self.memory_bytes / 8))

    @cached_property
    def pinned(self) -> int:
        """The address of a buffer in the host's memory."""
        return self.allocate_pinned(self.pinned_size)

    @contextlib.contextmanager
    def buffer(self, size: int) -> Iterator[int]:
        address = self.allocate(size)
        try:
            yield address
        finally:
            with contextlib.suppress(CallError):  # It would hide the error that broke the context.
                self.free(address)

    def fill(self, address: int, size: int, pattern: Pattern) -> float:
        """With no kernels the CPU does the work, which tells nothing of speed, so it returns 0."""
        for offset, length in self._pieces(size):
            reference.fill(self.pinned, length, pattern.at(offset))
            self.upload(address + offset, length)
        return 0

    def check(self, address: int, size: int, pattern: Pattern) -> tuple[Report, float]:
        total = Report()
        for offset, length in self._pieces(size):
            report, _ = self.check_on_host(address + offset, length, pattern.at(offset))
            if report.wrong and not total.wrong:
                total.index, total.found = report.index + offset // WORD, report.found
            total.wrong += report.wrong
        return total, 0

    def check_on_host(self, address: int, size: int, pattern: Pattern) -> tuple[Report, float]:
        """Download at most `pinned_size` and have the CPU check it. The time is the copy's."""
        ctypes.memset(self.pinned, 0, size)  # The pattern may still be there from an upload.
        seconds = self.download(address, size)
        return reference.check(self.pinned, size, pattern), seconds

    def _pieces(self, size: int) -> Iterator[tuple[int, int]]:
        for offset in range(0, size, self.pinned_size):
            yield offset, min(self.pinned_size, size - offset)
