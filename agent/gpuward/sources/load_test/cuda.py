"""A GPU or a MIG instance, opened through libcuda. All work is on the default stream, in order."""

import contextlib
import ctypes
import uuid
from collections.abc import Iterator
from ctypes import POINTER, c_char_p, c_float, c_int, c_size_t, c_ubyte, c_uint, c_uint64, c_void_p
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

from gpuward.model.load_test import Target
from gpuward.sources.load_test.device import Calls, Device
from gpuward.sources.load_test.errors import (
    PEER_ACCESS_ALREADY_ENABLED,
    UNEXPLAINED,
    WRONG_LIBRARY,
    CallError,
    InapplicableError,
    UntestableError,
    WrongLibraryError,
)
from gpuward.sources.load_test.formats import MEMORY_MODULE, THREADS, Format
from gpuward.sources.load_test.reference import WORD, Ballot, Pattern, Report

_Handle, _Address, _Uuid = c_void_p, c_uint64, c_ubyte * 16
# Where a name has no `_v2` though cuda.h now gives it one, older drivers have only this one.
SIGNATURES: dict[str, tuple[Any, ...]] = {
    "cuInit": (c_uint,),
    "cuDeviceGetCount": (POINTER(c_int),),
    "cuDeviceGet": (POINTER(c_int), c_int),
    "cuDeviceGetUuid": (POINTER(_Uuid), c_int),
    "cuDeviceGetUuid_v2": (POINTER(_Uuid), c_int),
    "cuDeviceGetAttribute": (POINTER(c_int), c_int, c_int),
    "cuDeviceCanAccessPeer": (POINTER(c_int), c_int, c_int),
    "cuDevicePrimaryCtxRetain": (POINTER(_Handle), c_int),
    "cuDevicePrimaryCtxRelease_v2": (c_int,),
    "cuCtxSetCurrent": (_Handle,),
    "cuCtxEnablePeerAccess": (_Handle, c_uint),
    "cuModuleLoadData": (POINTER(_Handle), c_char_p),
    "cuModuleGetFunction": (POINTER(_Handle), _Handle, c_char_p),
    "cuOccupancyMaxActiveBlocksPerMultiprocessor": (POINTER(c_int), _Handle, c_int, c_size_t),
    "cuLaunchKernel": (_Handle, *[c_uint] * 7, _Handle, POINTER(c_void_p), POINTER(c_void_p)),
    "cuEventCreate": (POINTER(_Handle), c_uint),
    "cuEventRecord": (_Handle, _Handle),
    "cuEventSynchronize": (_Handle,),
    "cuEventElapsedTime": (POINTER(c_float), _Handle, _Handle),
    "cuMemGetInfo_v2": (POINTER(c_size_t), POINTER(c_size_t)),
    "cuMemAlloc_v2": (POINTER(_Address), c_size_t),
    "cuMemFree_v2": (_Address,),
    "cuMemAllocHost_v2": (POINTER(c_void_p), c_size_t),
    "cuMemsetD8_v2": (_Address, c_ubyte, c_size_t),
    "cuMemcpyDtoH_v2": (c_void_p, _Address, c_size_t),
    "cuMemcpyHtoDAsync_v2": (_Address, c_void_p, c_size_t, _Handle),
    "cuMemcpyDtoHAsync_v2": (c_void_p, _Address, c_size_t, _Handle),
    "cuMemcpyPeer": (_Address, _Handle, _Address, _Handle, c_size_t),
}
CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16
CU_DEVICE_ATTRIBUTE_INTEGRATED = 18
CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75
CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76
CU_EVENT_BLOCKING_SYNC = 1  # Else each wait would spin on a CPU.
MOST_BLOCKS_PER_SM = 32


class Kernel(NamedTuple):
    """A function that the driver has compiled."""

    function: int
    blocks: int  # As many as fill every SM, so that none is left out.


def open_device(library: str, target: Target) -> "CudaDevice":
    calls = Calls(library, SIGNATURES)
    try:
        calls("cuInit", 0)
    except CallError as error:
        if error.code in WRONG_LIBRARY:
            raise WrongLibraryError(str(error)) from None
        # Even an ECC error is no evidence here: it may be a peer's.
        lacks_uvm = error.code in UNEXPLAINED and not Path("/dev/nvidia-uvm").exists()
        hint = " (CUDA needs /dev/nvidia-uvm)" if lacks_uvm else ""
        raise UntestableError(f"{error}{hint}") from None
    return CudaDevice(calls, _find(calls, target))


def _find(calls: Calls, target: Target) -> int:
    """CUDA's handle for it. The UUID is checked, so that no other device is ever loaded."""
    # Only the newer call tells a MIG instance from its GPU. Before it, both were named by the GPU.
    get_uuid = "cuDeviceGetUuid_v2" if calls.has("cuDeviceGetUuid_v2") else "cuDeviceGetUuid"
    wanted = target.uuid.removeprefix("MIG-").removeprefix("GPU-").partition("/")[0].lower()
    for ordinal in range(calls.get("cuDeviceGetCount")):
        handle, found = calls.get("cuDeviceGet", ordinal), _Uuid()
        calls(get_uuid, found, handle)
        if str(uuid.UUID(bytes=bytes(found))) == wanted:
            return int(handle)
    raise UntestableError(f"CUDA does not list {target.uuid}")


class CudaDevice(Device):
    """One device and its primary context."""

    def __init__(self, calls: Calls, handle: int) -> None:
        self._calls, self._handle = calls, handle
        self._modules: dict[int, int] = {}
        self._kernels: dict[str, Kernel] = {}
        self.sms = self._attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)
        self.shares_host_memory = bool(self._attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED))
        major = self._attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
        self.capability = 10 * major + self._attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)
        self._context = calls.get("cuDevicePrimaryCtxRetain", handle)
        self.memory_bytes = self._memory()[1]
        self._events = [self._here.get("cuEventCreate", CU_EVENT_BLOCKING_SYNC) for _ in range(2)]

    @property
    def _here(self) -> Calls:
        """The calls, with this device's context made the current one."""
        self._calls("cuCtxSetCurrent", self._context)
        return self._calls

    def _attribute(self, attribute: int) -> int:
        return int(self._calls.get("cuDeviceGetAttribute", attribute, self._handle))

    def _memory(self) -> tuple[int, int]:
        free, total = c_size_t(), c_size_t()
        self._here("cuMemGetInfo_v2", free, total)
        return free.value, total.value

    def _timed(self, name: str, *arguments: object) -> float:
        """Make one call and wait for its work. The time is by the GPU's own clock."""
        calls, (start, end) = self._here, self._events
        calls("cuEventRecord", start, None)
        calls(name, *arguments)
        calls("cuEventRecord", end, None)
        calls("cuEventSynchronize", end)
        return float(calls.get("cuEventElapsedTime", start, end)) / 1000

    def free_bytes(self) -> int:
        return self._memory()[0]

    def allocate(self, size: int) -> int:
        return int(self._here.get("cuMemAlloc_v2", size))

    def free(self, address: int) -> None:
        self._here("cuMemFree_v2", address)

    def allocate_pinned(self, size: int) -> int:
        return int(self._here.get("cuMemAllocHost_v2", size))

    def upload(self, address: int, size: int) -> float:
        return self._timed("cuMemcpyHtoDAsync_v2", address, self.pinned, size, None)

    def download(self, address: int, size: int) -> float:
        return self._timed("cuMemcpyDtoHAsync_v2", self.pinned, address, size, None)

    @contextlib.contextmanager
    def open_peer(self, target: Target) -> Iterator[Self]:
        calls = self._calls
        handle = _find(calls, target)
        if not calls.get("cuDeviceCanAccessPeer", self._handle, handle):
            raise InapplicableError("the two have no direct path")
        try:
            peer = type(self)(calls, handle)
            for one, other in ((self, peer), (peer, self)):
                one._here(
                    "cuCtxEnablePeerAccess", other._context, 0, accept=PEER_ACCESS_ALREADY_ENABLED
                )
            yield peer
        finally:
            with contextlib.suppress(CallError):
                self._here("cuDevicePrimaryCtxRelease_v2", handle)

    def copy(self, to: tuple[Self, int], source: tuple[Self, int], size: int) -> float:
        ends = (to[1], to[0]._context, source[1], source[0]._context)
        return self._timed("cuMemcpyPeer", *ends, size)

    def fill(self, address: int, size: int, pattern: Pattern) -> float:
        arguments = map(c_uint64, (address, size // WORD, *pattern))
        return self._launch(self._kernel(MEMORY_MODULE, "fill"), *arguments)

    def check(self, address: int, size: int, pattern: Pattern) -> tuple[Report, float]:
        kernel, report = self._kernel(MEMORY_MODULE, "check"), Report()
        arguments = map(c_uint64, (address, size // WORD, *pattern, self._results))
        seconds = self._launch_for(report, kernel, *arguments)
        if not report.wrong and report.blocks != kernel.blocks:
            raise UntestableError(f"{report.blocks} of the {kernel.blocks} blocks of a check ran")
        return report, seconds

    def compute(self, kind: Format, seed: int, steps: int) -> tuple[list[Ballot], float]:
        """Have every SM do the same work. Returns each block's ballot, and the seconds."""
        kernel = self._kernel(kind.module, kind.kernel)
        ballots = (Ballot * kernel.blocks)()
        arguments = (c_uint64(self._results), c_uint64(seed), c_uint(steps))
        seconds = self._launch_for(ballots, kernel, *arguments)
        return list(ballots), seconds

    @cached_property
    def _results(self) -> int:
        """Where on the device kernels write their report or their ballots."""
        return self.allocate(self.sms * MOST_BLOCKS_PER_SM * ctypes.sizeof(Ballot))

    def _kernel(self, module: int, name: str) -> Kernel:
        if name not in self._kernels:
            if self.capability < module:
                raise UntestableError(f"it needs compute capability {module / 10}")
            calls = self._here
            if module not in self._modules:
                text = Path(__file__).with_name(f"sm_{module}.ptx").read_bytes()
                self._modules[module] = calls.get("cuModuleLoadData", text)
            function = calls.get("cuModuleGetFunction", self._modules[module], name.encode())
            room = calls.get("cuOccupancyMaxActiveBlocksPerMultiprocessor", function, THREADS, 0)
            blocks = self.sms * min(max(room, 1), MOST_BLOCKS_PER_SM)
            self._kernels[name] = Kernel(function, blocks)
        return self._kernels[name]

    def _launch(self, kernel: Kernel, *arguments: Any) -> float:
        function, blocks = kernel
        pointers = (c_void_p * len(arguments))(*map(ctypes.addressof, arguments))
        shape = (blocks, 1, 1, THREADS, 1, 1)
        return self._timed("cuLaunchKernel", function, *shape, 0, None, pointers, None)

    def _launch_for(self, results: Any, kernel: Kernel, *arguments: Any) -> float:
        """Launch a kernel that adds to `_results`, and read that into `results`."""
        size = ctypes.sizeof(results)
        self._here("cuMemsetD8_v2", self._results, 0, size)
        seconds = self._launch(kernel, *arguments)
        self._here("cuMemcpyDtoH_v2", ctypes.addressof(results), self._results, size)
        return seconds
