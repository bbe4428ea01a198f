"""What a sampler needs from each vendor: a `Backend`, and a `CardReader` for each device."""

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Protocol

from gpuward._fast.step import Step
from gpuward.model.devices import Device
from gpuward.model.metrics import slot
from gpuward.model.problems import ProblemCode
from gpuward.model.readings import SampleStatus

# The longest that one wait for events lasts, and so the longest that it delays a stop.
EVENT_WAIT_MS = 1000
SMALLEST_CONTEXT = 64 * 2**20  # Bytes. A process that computes on a device holds more than this.


class UnavailableError(Exception):
    """The library cannot be used, for now."""

    def __init__(
        self,
        message: str,
        code: int | None = None,
        problem: ProblemCode = ProblemCode.DRIVER_UNUSABLE,
    ) -> None:
        super().__init__(message)
        self.code = code  # The library's return code, if it gave one.
        self.problem = problem


class SilentDeviceError(Exception):
    """The device does not answer even the calls that identify it."""

    def __init__(self, code: int, status: SampleStatus) -> None:
        self.code = code
        self.status = status


class ForeignDeviceError(Exception):
    """The device is another vendor's, although this vendor's library lists it."""


class Sampling(Protocol):
    """The loop that runs a device's plan, as that device's reader sees it."""

    def beat(self) -> None:
        """Call this after every call to the library, or a slow device is taken for a hung one."""

    def reading(self, slot: int) -> float:
        """A value of the latest cycle, or NaN."""


class CardReader(ABC):
    """The reader of one device. Its methods run on that device's thread, and may block for ever."""

    def attach(self, sampling: Sampling) -> None:  # noqa: B027
        """Called first. A reader that makes many calls from Python keeps `sampling`, to beat."""

    @abstractmethod
    def identify(self) -> Device:
        """Raises SilentDeviceError or ForeignDeviceError."""

    @property
    def must_identify_again(self) -> bool:
        """Whether a call that these methods made asked for a reset. It is repeated every cycle."""
        return False

    def find_parts(self, device: Device) -> Device:
        """`device` with its present parts and links. It is called again every few cycles."""
        return device

    @abstractmethod
    def plan(self, device: Device) -> list[Step]:
        """The calls that give its readings: see `gpuward._fast.engine`.

        At least one step must be vital, and the vital ones come first. A library that has no
        compiled steps is read through `gpuward._fast.derived.PythonCall`.
        """

    def subscribe(self) -> None:  # noqa: B027
        """Ask the library for this device's events."""


class Backend(ABC):
    """A vendor's open library. The defaults are for a library that has no such feature."""

    count: int  # How many devices it lists.

    @abstractmethod
    def card(self, index: int) -> CardReader: ...

    def next_event(self) -> tuple[int, int, int | None] | None:
        """(device index, code, MIG GPU instance), or None if none comes within EVENT_WAIT_MS."""
        return None

    def survey(self) -> str | None:
        """Read what belongs to no single card, every few seconds. Returns any reason to reopen."""
        return None

    def peer_statuses(self, indexes: list[int]) -> dict[int, dict[int, int]]:
        """The status of peer-to-peer access between each two of these devices."""
        return {}

    @abstractmethod
    def close(self) -> None: ...


class Symbols:
    """The addresses of a library's functions, by name. 0 for a function that it lacks."""

    def __init__(self, library: ctypes.CDLL | None) -> None:
        self._library = library

    def __getitem__(self, name: str) -> int:
        function = getattr(self._library, name, 0)
        return ctypes.cast(function, ctypes.c_void_p).value or 0


def load(path: str) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(path)
    except OSError as error:
        raise UnavailableError(
            f"it does not load: {error}", problem=ProblemCode.LIBRARY_BROKEN
        ) from None


def present(steps: Iterable[Step | None]) -> list[Step]:
    """The steps, without the Nones that stand for functions that the library lacks."""
    return [step for step in steps if step is not None]


def constants(*steps: Step | None) -> list[Step]:
    """Mark steps whose readings never change."""
    return [step.as_constant() for step in present(steps)]


def guided_by_memory(lister: Step | None) -> Step | None:
    """A costly list of processes may wait while the used memory shows that none came or went."""
    return lister and lister.guided_by(slot("memory_used_bytes"), SMALLEST_CONTEXT)
