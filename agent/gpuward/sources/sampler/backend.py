"""What a sampler needs from each vendor's library."""

import ctypes
from collections.abc import Iterable
from typing import Protocol

from gpuward._fast.engine import Step
from gpuward.model.devices import Device
from gpuward.model.problems import ProblemCode
from gpuward.model.readings import SampleStatus

# The longest that one wait for events lasts, and so the longest that it delays a stop.
EVENT_WAIT_MS = 1000


class UnavailableError(Exception):
    """The library cannot be used, for now.

    `code` is the vendor's return code, where starting the library or counting its devices gave one.
    """

    def __init__(
        self,
        message: str,
        code: int | None = None,
        problem: ProblemCode = ProblemCode.DRIVER_UNUSABLE,
    ) -> None:
        super().__init__(message)
        self.code, self.problem = code, problem


class SilentDeviceError(Exception):
    """The device cannot even be identified."""

    def __init__(self, code: int, status: SampleStatus) -> None:
        self.code, self.status = code, status


class ForeignDeviceError(Exception):
    """Another vendor's card."""


class Sampling(Protocol):
    """What a card may ask of the sampler that runs its plan."""

    def beat(self) -> None:
        """Due after every call to the library, or a slow device would be taken for a hung one."""

    def reading(self, slot: int) -> float:
        """A value of the latest cycle, or NaN."""


class Card(Protocol):
    """One device. Its methods run on that device's thread, and may block for ever."""

    def attach(self, sampling: Sampling) -> None: ...

    def identify(self) -> Device: ...

    @property
    def must_identify_again(self) -> bool:
        """One of these methods' calls asked for a reset, so every cycle needs a new answer."""

    def find_parts(self, device: Device) -> Device:
        """`device` with its present MIG devices or vDCUs."""

    def plan(self, device: Device) -> list[Step]:
        """The steps that prove the device alive come first."""

    def subscribe(self) -> None:
        """Ask for its events."""


class Backend(Protocol):
    count: int

    def card(self, index: int) -> Card: ...

    def next_event(self) -> tuple[int, int, int | None] | None:
        """(index, code, MIG GPU instance), or None after EVENT_WAIT_MS.

        Raises UnavailableError if the library has no events.
        """

    def survey(self) -> str | None:
        """Look at what belongs to no single card. Returns a reason to reopen the library."""

    def close(self) -> None: ...


class Symbols:
    """A library's functions as addresses, 0 where it lacks one."""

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
    return [step for step in steps if step is not None]
