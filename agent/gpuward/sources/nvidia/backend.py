"""NVML's start-up, discovery and events, through pynvml. Runs in the sampler only."""

import ctypes
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import pynvml
from msgspec.structs import replace

from gpuward._fast.engine import Step
from gpuward.model.devices import MAX_LINKS, Device, MigDevice, Vendor, pci_address
from gpuward.model.readings import Periods
from gpuward.sources.nvidia.plan import Planner
from gpuward.sources.sampler.backend import (
    EVENT_WAIT_MS,
    SilentDeviceError,
    Symbols,
    UnavailableError,
    load,
)
from gpuward.sources.sampler.protocol import Job

T = TypeVar("T")
Handle = Any

LINKS_IF_UNSAID = 18
MAX_MIG_DEVICES = 64
NO_INSTANCE = 0xFFFFFFFF
DEVICE_FOLDER = Path("/dev")
NOT_OFFERED = (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)
BRANDS = {
    pynvml.NVML_BRAND_QUADRO: "Quadro",
    pynvml.NVML_BRAND_TESLA: "Tesla",
    pynvml.NVML_BRAND_NVS: "NVS",
    pynvml.NVML_BRAND_GRID: "Grid",
    pynvml.NVML_BRAND_GEFORCE: "GeForce",
    pynvml.NVML_BRAND_TITAN: "Titan",
    pynvml.NVML_BRAND_QUADRO_RTX: "Quadro RTX",
    pynvml.NVML_BRAND_NVIDIA_RTX: "NVIDIA RTX",
    pynvml.NVML_BRAND_NVIDIA: "NVIDIA",
}


def address_of(handle: Handle) -> int:
    return ctypes.cast(handle, ctypes.c_void_p).value or 0


def optional(query: Callable[..., T], *arguments: object, default: T) -> T:
    """The query's answer, or `default` unless the reason is that the GPU is lost."""
    try:
        return query(*arguments)
    except UnicodeDecodeError:
        return default
    except pynvml.NVMLError as error:
        if error.value == pynvml.NVML_ERROR_GPU_IS_LOST:
            raise SilentDeviceError(error.value, lost=True) from None
        return default


def describe_error(error: Any) -> str:
    try:
        return f"{error} (NVML error {error.value})"
    except pynvml.NVMLError:  # Even the call that explains errors may be missing.
        return f"NVML error {error.value}"


def lacks_access(folder: Path) -> bool:
    """NVML leaves out a GPU whose device file it may not open, just as it does a broken one."""
    files = list(folder.glob("nvidia[0-9]*"))
    return bool(files) and not any(os.access(file, os.R_OK | os.W_OK) for file in files)


class NvidiaBackend:
    def __init__(self, job: Job) -> None:
        # pynvml has no argument for a path; it uses this in place of its own search.
        library = pynvml.nvmlLib = load(job.library.path)
        self.job, self.symbols = job, Symbols(library)
        try:
            self._initialize(library)
            self.count: int = pynvml.nvmlDeviceGetCount()
        except pynvml.NVMLError as error:
            if error.value == pynvml.NVML_ERROR_FUNCTION_NOT_FOUND:
                raise UnavailableError("it is not NVML: it cannot count devices") from None
            raise UnavailableError(describe_error(error), error.value) from None
        if self.count == 0 and lacks_access(DEVICE_FOLDER):
            self.close()
            raise UnavailableError(f"no permission to use {DEVICE_FOLDER}/nvidia*")
        self.driver: str = optional(pynvml.nvmlSystemGetDriverVersion, default="")
        self.events: Handle = optional(pynvml.nvmlEventSetCreate, default=None)
        self.indexes: dict[int, int] = {}
        self._cards: list[NvidiaCard] = []
        self._has_recounted = False

    def _initialize(self, library: ctypes.CDLL) -> None:
        if self.symbols["nvmlInitWithFlags"]:
            pynvml.nvmlInit()
        elif not self.symbols["nvmlInit_v2"]:
            raise UnavailableError("it is not NVML: it has no nvmlInit_v2")
        elif code := library.nvmlInit_v2():
            raise pynvml.NVMLError(code)

    def card(self, index: int) -> "NvidiaCard":
        self._cards.append(NvidiaCard(self, index))
        return self._cards[-1]

    def next_event(self) -> tuple[int, int, int | None] | None:
        if self.events is None:
            raise UnavailableError("it has no events")
        try:
            event = pynvml.nvmlEventSetWait_v2(self.events, EVENT_WAIT_MS)
        except pynvml.NVMLError:
            return None
        index = self.indexes.get(address_of(event.device))
        if index is None or event.eventType != pynvml.nvmlEventTypeXidCriticalError:
            return None
        instance = None if event.gpuInstanceId == NO_INSTANCE else event.gpuInstanceId
        return index, event.eventData, instance

    def survey(self) -> str | None:
        try:
            count = pynvml.nvmlDeviceGetCount()
        except pynvml.NVMLError as error:
            # Reopening would not mend a library that has never counted a second time.
            if not self._has_recounted or self._has_lost_gpu(error.value):
                return None
            return f"the driver has stopped counting its devices: {describe_error(error)}"
        self._has_recounted = True
        return None if count == self.count else f"the driver now lists {count} devices"

    def _has_lost_gpu(self, code: int) -> bool:
        """A library that is opened afresh may not list a lost GPU, nor open at all."""
        return code == pynvml.NVML_ERROR_GPU_IS_LOST or any(card.is_lost() for card in self._cards)

    def close(self) -> None:
        optional(pynvml.nvmlShutdown, default=None)


class NvidiaCard:
    def __init__(self, backend: NvidiaBackend, index: int) -> None:
        self._backend, self._index = backend, index
        self._handle: Handle = None
        self._mig_handles: dict[int, int] = {}
        self._may_have_mig, self._needs_licence = True, False
        self._subscribed = 0
        self._planner: Planner | None = None

    def identify(self) -> Device:
        try:
            self._handle = pynvml.nvmlDeviceGetHandleByIndex(self._index)
        except pynvml.NVMLError as error:
            lost = error.value == pynvml.NVML_ERROR_GPU_IS_LOST
            raise SilentDeviceError(error.value, lost=lost) from None
        self._backend.indexes[address_of(self._handle)] = self._index
        pci = optional(pynvml.nvmlDeviceGetPciInfo, self._handle, default=None)
        return Device(
            Vendor.NVIDIA,
            self._index,
            uuid=optional(pynvml.nvmlDeviceGetUUID, self._handle, default=""),
            model=optional(pynvml.nvmlDeviceGetName, self._handle, default=""),
            pci=_pci_of(pci) if pci else "",
            serial=optional(pynvml.nvmlDeviceGetSerial, self._handle, default=""),
            driver=self._backend.driver,
            minor=optional(pynvml.nvmlDeviceGetMinorNumber, self._handle, default=None),
            brand=BRANDS.get(optional(pynvml.nvmlDeviceGetBrand, self._handle, default=0), ""),
            firmware=optional(pynvml.nvmlDeviceGetVbiosVersion, self._handle, default=""),
            vgpu_licensed=self._read_licence(),
        )

    def is_lost(self) -> bool:
        """Ask the driver now. Unlike the other methods, this one is safe on any thread."""
        try:
            pynvml.nvmlDeviceGetPowerUsage(
                self._handle or pynvml.nvmlDeviceGetHandleByIndex(self._index)
            )
        except pynvml.NVMLError as error:
            return bool(error.value == pynvml.NVML_ERROR_GPU_IS_LOST)
        return False

    def _read_licence(self) -> bool | None:
        found = optional(pynvml.nvmlDeviceGetGridLicensableFeatures, self._handle, default=None)
        self._needs_licence = bool(found and found.isGridLicenseSupported)
        if found is None:
            return None
        features = found.gridLicensableFeatures[: found.licensableFeaturesCount]
        return self._needs_licence and any(feature.featureState for feature in features)

    def find_parts(self, device: Device) -> Device:
        if self._needs_licence:
            device = replace(device, vgpu_licensed=self._read_licence())
        self._mig_handles = {}
        found = []
        for handle in self._list_mig_handles():
            gpu_instance = optional(pynvml.nvmlDeviceGetGpuInstanceId, handle, default=None)
            if gpu_instance is None:  # Destroyed just now.
                continue
            self._mig_handles.setdefault(gpu_instance, address_of(handle))
            mig = MigDevice(
                gpu_instance,
                optional(pynvml.nvmlDeviceGetComputeInstanceId, handle, default=0),
                optional(pynvml.nvmlDeviceGetName, handle, default="").partition(" MIG ")[2],
                optional(pynvml.nvmlDeviceGetUUID, handle, default=""),
            )
            found.append(mig)
        # Asked again while there are none, in case links are counted only once they have trained.
        return replace(device, links=device.links or self._count_links(), mig_devices=tuple(found))

    def _list_mig_handles(self) -> list[Handle]:
        if not self._may_have_mig:
            return []
        try:
            enabled, _pending = pynvml.nvmlDeviceGetMigMode(self._handle)
        except pynvml.NVMLError as error:
            self._may_have_mig = error.value not in NOT_OFFERED
            return []
        if not enabled:
            return []
        most = optional(pynvml.nvmlDeviceGetMaxMigDeviceCount, self._handle, default=7)
        handles = (
            optional(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, self._handle, index, default=None)
            for index in range(min(most, MAX_MIG_DEVICES))
        )
        return [handle for handle in handles if handle]

    def plan(self, device: Device) -> list[Step]:
        backend, handle = self._backend, address_of(self._handle)
        if self._planner is None or self._planner.fits != (handle, device.links):
            gpm = optional(pynvml.nvmlGpmQueryDeviceSupport, self._handle, default=None)
            self._planner = Planner(
                backend.symbols,
                handle,
                Periods.at(backend.job.interval),
                driver=backend.driver,
                links=device.links,
                gpm=gpm is None or bool(gpm.isSupportedDevice),
            )
        return self._planner.steps({id_: self._mig_handles[id_] for id_ in device.gpu_instances})

    def _count_links(self) -> int:
        fields = [pynvml.NVML_FI_DEV_NVLINK_LINK_COUNT]
        answer = optional(pynvml.nvmlDeviceGetFieldValues, self._handle, fields, default=None)
        if answer is None or answer[0].nvmlReturn != pynvml.NVML_SUCCESS:
            return LINKS_IF_UNSAID
        return min(int(answer[0].value.uiVal), MAX_LINKS)

    def subscribe(self) -> None:
        events, handle = self._backend.events, address_of(self._handle)
        if events is not None and self._subscribed != handle:
            arguments = self._handle, pynvml.nvmlEventTypeXidCriticalError, events
            if optional(pynvml.nvmlDeviceRegisterEvents, *arguments, default=False) is not False:
                self._subscribed = handle


def _pci_of(pci: Any) -> str:
    function = str(pci.busId).rpartition(".")[2][:1]
    return pci_address(pci.domain, pci.bus, pci.device, int(function) if function.isdigit() else 0)
