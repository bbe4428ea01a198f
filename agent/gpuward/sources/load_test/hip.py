"""A DCU, opened through the HIP runtime, for copies only.

Hygon's structs and attribute numbers differ from ROCm's, so no call here takes either.
"""

import contextlib
from collections.abc import Iterator
from ctypes import POINTER, c_char_p, c_float, c_int, c_size_t, c_uint, c_void_p
from typing import Any, Self

from gpuward.model.load_test import Target
from gpuward.sources.load_test.device import Calls, Device
from gpuward.sources.load_test.errors import (
    PEER_ACCESS_ALREADY_ENABLED,
    CallError,
    InapplicableError,
    UntestableError,
    WrongLibraryError,
)

SIGNATURES: dict[str, tuple[Any, ...]] = {
    "hipInit": (c_uint,),
    "hipDeviceGetByPCIBusId": (POINTER(c_int), c_char_p),
    "hipSetDevice": (c_int,),
    "hipDeviceSynchronize": (),
    "hipDeviceCanAccessPeer": (POINTER(c_int), c_int, c_int),
    "hipDeviceEnablePeerAccess": (c_int, c_uint),
    "hipEventCreate": (POINTER(c_void_p),),
    "hipEventRecord": (c_void_p, c_void_p),
    "hipEventSynchronize": (c_void_p,),
    "hipEventElapsedTime": (POINTER(c_float), c_void_p, c_void_p),
    "hipMemGetInfo": (POINTER(c_size_t), POINTER(c_size_t)),
    "hipMalloc": (POINTER(c_void_p), c_size_t),
    "hipFree": (c_void_p,),
    "hipHostMalloc": (POINTER(c_void_p), c_size_t, c_uint),
    "hipMemcpy": (c_void_p, c_void_p, c_size_t, c_int),
    "hipMemcpyPeer": (c_void_p, c_int, c_void_p, c_int, c_size_t),
}
HOST_TO_DEVICE, DEVICE_TO_HOST = 1, 2


def open_device(library: str, target: Target) -> "HipDevice":
    calls = Calls(library, SIGNATURES)
    try:
        calls("hipInit", 0)
    except CallError as error:  # Stock ROCm's runtime, for one, sees no DCU.
        raise WrongLibraryError(str(error)) from None
    return HipDevice(calls, _find(calls, target))


def _find(calls: Calls, target: Target) -> int:
    if not target.pci:
        raise UntestableError("its PCI address is not known")
    try:
        return int(calls.get("hipDeviceGetByPCIBusId", target.pci.encode()))
    except CallError as error:
        raise UntestableError(f"HIP does not list {target.pci}: {error}") from None


class HipDevice(Device):
    """One DCU, by HIP's number for it."""

    def __init__(self, calls: Calls, number: int) -> None:
        self._calls, self._number = calls, number
        self.memory_bytes = self._memory()[1]
        self._events = [self._here.get("hipEventCreate") for _ in range(2)]

    @property
    def _here(self) -> Calls:
        """The calls, with this device made the current one."""
        self._calls("hipSetDevice", self._number)
        return self._calls

    def _memory(self) -> tuple[int, int]:
        free, total = c_size_t(), c_size_t()
        self._here("hipMemGetInfo", free, total)
        return free.value, total.value

    def _timed(self, name: str, *arguments: object) -> float:
        calls, (start, end) = self._here, self._events
        calls("hipEventRecord", start, None)
        calls(name, *arguments)
        calls("hipEventRecord", end, None)
        calls("hipEventSynchronize", end)
        return float(calls.get("hipEventElapsedTime", start, end)) / 1000

    def free_bytes(self) -> int:
        return self._memory()[0]

    def allocate(self, size: int) -> int:
        return int(self._here.get("hipMalloc", size))

    def free(self, address: int) -> None:
        self._here("hipFree", address)

    def allocate_pinned(self, size: int) -> int:
        return int(self._here.get("hipHostMalloc", size, 0))

    def upload(self, address: int, size: int) -> float:
        return self._timed("hipMemcpy", address, self.pinned, size, HOST_TO_DEVICE)

    def download(self, address: int, size: int) -> float:
        return self._timed("hipMemcpy", self.pinned, address, size, DEVICE_TO_HOST)

    @contextlib.contextmanager
    def open_peer(self, target: Target) -> Iterator[Self]:
        number = _find(self._calls, target)
        if not self._calls.get("hipDeviceCanAccessPeer", self._number, number):
            raise InapplicableError("the two have no direct path")
        peer = type(self)(self._calls, number)
        for one, other in ((self, peer), (peer, self)):
            one._here(
                "hipDeviceEnablePeerAccess", other._number, 0, accept=PEER_ACCESS_ALREADY_ENABLED
            )
        yield peer

    def copy(self, to: tuple[Self, int], source: tuple[Self, int], size: int) -> float:
        seconds = self._timed(
            "hipMemcpyPeer", to[1], to[0]._number, source[1], source[0]._number, size
        )
        for device, _ in (to, source):  # Either may have done the copying.
            device._here("hipDeviceSynchronize")
        return seconds
