"""One GPU: its identity, its parts, and the plan that fits it."""

from collections.abc import Callable
from math import isnan
from typing import TypeVar

import pynvml as nv
from msgspec.structs import replace

from gpuward._fast.step import Step
from gpuward.model.devices import MAX_LINKS, Device, MigDevice, Versions, slot_of
from gpuward.model.metrics import slot
from gpuward.model.readings import VERSIONS, SampleStatus
from gpuward.model.return_codes import Meaning
from gpuward.model.vendors import Vendor
from gpuward.sources.nvidia.driver import OpenDriver
from gpuward.sources.nvidia.identity import BRANDS, address_in, is_vgpu_guest
from gpuward.sources.nvidia.plan import GpuPlanner, Traits
from gpuward.sources.nvidia.queries import Handle, Queries, address_of, meaning_of
from gpuward.sources.sampler.backend import CardReader, Sampling, SilentDeviceError

T = TypeVar("T")

# How many to ask about if the driver does not say.
DEFAULT_LINKS = 18
DEFAULT_MIG_DEVICES = 7
MAX_MIG_DEVICES = 64


class NvidiaCard(CardReader):
    """The reader of one GPU. It discovers through pynvml, and leaves readings to its plan."""

    def __init__(self, driver: OpenDriver, index: int) -> None:
        self._driver = driver
        self._index = index
        self._queries = Queries()
        self._handle: Handle = None
        self._mig_handles: dict[int, int] = {}  # Of one MIG device in each GPU instance.
        self._may_have_mig = True
        self._has_licences = False
        self._links = DEFAULT_LINKS
        self._link_ends: dict[int, str] = {}
        self._link_states_asked: set[tuple[int, float]] = set()
        self._has_gpm: bool | None = None
        self._has_placeholder_pcie = False
        self._subscribed = 0  # The address of the handle whose events were asked for.
        self._planner: GpuPlanner | None = None

    def attach(self, sampling: Sampling) -> None:
        self._queries.sampling = sampling

    @property
    def must_identify_again(self) -> bool:
        return self._queries.reset_step.asked_in_discovery

    def _get(self, query: Callable[..., T], *arguments: object) -> T | None:
        return self._queries.ask(query, self._handle, *arguments)

    def identify(self) -> Device:
        self._queries.reset_step.asked_in_discovery = False
        handle = self._queries.ask(nv.nvmlDeviceGetHandleByIndex, self._index)
        if handle is None:
            raise SilentDeviceError(self._queries.code, SampleStatus.ERRORING)
        self._handle = handle
        self._driver.indexes[address_of(handle)] = self._index
        model = self._get(nv.nvmlDeviceGetName) or ""
        licensed = self._read_licence()
        device = Device(
            Vendor.NVIDIA,
            self._index,
            uuid=self._get(nv.nvmlDeviceGetUUID) or "",
            model=model,
            pci=address_in(self._get(nv.nvmlDeviceGetPciInfo)),
            serial=self._get(nv.nvmlDeviceGetSerial) or "",
            driver=self._driver.release,
            minor=self._get(nv.nvmlDeviceGetMinorNumber),
            brand=BRANDS.get(self._get(nv.nvmlDeviceGetBrand), ""),
            firmware=self._get(nv.nvmlDeviceGetVbiosVersion) or "",
            vgpu_licensed=licensed,
            needs_licence=self._has_licences
            and is_vgpu_guest(self._get(nv.nvmlDeviceGetVirtualizationMode), model),
            versions=self._read_versions() if VERSIONS in self._driver.extras else Versions(),
        )
        if (support := self._get(nv.nvmlGpmQueryDeviceSupport)) is not None:
            self._has_gpm = bool(support.isSupportedDevice)
        self._has_placeholder_pcie = self._has_placeholder_pcie or self._finds_placeholder_pcie()
        return device

    def _read_versions(self) -> Versions:
        return Versions(
            nvml=self._queries.ask(nv.nvmlSystemGetNVMLVersion) or "",
            cuda=self._queries.ask(nv.nvmlSystemGetCudaDriverVersion_v2),
            compute_capability=self._get(nv.nvmlDeviceGetCudaComputeCapability),
            inforom_image=self._get(nv.nvmlDeviceGetInforomImageVersion) or "",
            inforom_oem=self._get(nv.nvmlDeviceGetInforomVersion, nv.NVML_INFOROM_OEM) or "",
            inforom_ecc=self._get(nv.nvmlDeviceGetInforomVersion, nv.NVML_INFOROM_ECC) or "",
            inforom_power=self._get(nv.nvmlDeviceGetInforomVersion, nv.NVML_INFOROM_POWER) or "",
        )

    def _finds_placeholder_pcie(self) -> bool:
        """Whether the GPU has no real PCIe link, and reports generation 1 x1 in its place.

        A GPU in the CPU's package does that, as a GB10. A real card in an old x1 slot reports the
        same, but it has memory of its own.
        """
        if self._get(nv.nvmlDeviceGetMaxPcieLinkGeneration) != 1:
            return False
        if self._get(nv.nvmlDeviceGetCurrPcieLinkWidth) != 1:
            return False
        memory = self._get(nv.nvmlDeviceGetMemoryInfo)
        return not memory.total if memory else self._queries.meaning is Meaning.UNSUPPORTED

    def is_lost(self) -> bool:
        """Ask the driver now. Unlike the other methods, this one is safe on any thread."""
        try:
            nv.nvmlDeviceGetPowerUsage(self._handle or nv.nvmlDeviceGetHandleByIndex(self._index))
        except nv.NVMLError as error:
            return meaning_of(error.value) is Meaning.LOST
        return False

    def _read_licence(self) -> bool | None:
        found = self._get(nv.nvmlDeviceGetGridLicensableFeatures)
        if found is None:
            return None
        self._has_licences = bool(found.isGridLicenseSupported)
        features = found.gridLicensableFeatures[: found.licensableFeaturesCount]
        return self._has_licences and any(feature.featureState for feature in features)

    def find_parts(self, device: Device) -> Device:
        if self._has_licences:
            device = replace(device, vgpu_licensed=self._read_licence())
        # Asked again while there are none, in case links are counted only once they have trained.
        links = device.links or self._count_links()
        return replace(
            device,
            mig_devices=self._find_mig_devices(),
            links=links,
            link_ends=tuple(map(self._far_end, range(links))),
        )

    def _find_mig_devices(self) -> tuple[MigDevice, ...]:
        ask = self._queries.ask
        self._mig_handles = {}
        found = []
        for handle in self._list_mig_handles():
            gpu_instance = ask(nv.nvmlDeviceGetGpuInstanceId, handle)
            if gpu_instance is None:  # Destroyed just now.
                continue
            self._mig_handles.setdefault(gpu_instance, address_of(handle))
            mig = MigDevice(
                gpu_instance,
                ask(nv.nvmlDeviceGetComputeInstanceId, handle) or 0,
                (ask(nv.nvmlDeviceGetName, handle) or "").partition(" MIG ")[2],
                ask(nv.nvmlDeviceGetUUID, handle) or "",
            )
            found.append(mig)
        return tuple(found)

    def _list_mig_handles(self) -> list[Handle]:
        if not self._may_have_mig:
            return []
        modes = self._get(nv.nvmlDeviceGetMigMode)
        self._may_have_mig = self._queries.meaning is not Meaning.UNSUPPORTED
        if not modes or not modes[0]:
            return []
        most = self._get(nv.nvmlDeviceGetMaxMigDeviceCount) or DEFAULT_MIG_DEVICES
        handles = (
            self._get(nv.nvmlDeviceGetMigDeviceHandleByIndex, index)
            for index in range(min(most, MAX_MIG_DEVICES))
        )
        return [handle for handle in handles if handle]

    def _count_links(self) -> int:
        if answers := self._get(nv.nvmlDeviceGetFieldValues, [nv.NVML_FI_DEV_NVLINK_LINK_COUNT]):
            self._queries.note_code(answers[0].nvmlReturn)
            if self._queries.meaning is Meaning.SUCCESS:
                self._links = min(int(answers[0].value.uiVal), MAX_LINKS)
        return self._links

    def _far_end(self, link: int) -> str:
        """The PCI slot that a link leads to. It is asked once while down and once while up.

        A link that is down may not know it.
        """
        known, sampling = self._link_ends.get(link, ""), self._queries.sampling
        if known or sampling is None:
            return known
        state = sampling.reading(slot("nvlink_up", link))
        if isnan(state) or (link, state) in self._link_states_asked:
            return ""
        remote = self._get(nv.nvmlDeviceGetNvLinkRemotePciInfo, link)
        if self._queries.meaning is not Meaning.RESET_REQUIRED:
            self._link_states_asked.add((link, state))
        self._link_ends[link] = slot_of(address_in(remote))
        return self._link_ends[link]

    def plan(self, device: Device) -> list[Step]:
        handle = address_of(self._handle)
        traits = Traits(handle, device.links, self._has_gpm, self._has_placeholder_pcie)
        if self._planner is None or self._planner.traits != traits:
            self._planner = GpuPlanner(self._driver, traits)
        steps = self._planner.steps({id_: self._mig_handles[id_] for id_ in device.gpu_instances})
        return [*steps, self._queries.reset_step]

    def subscribe(self) -> None:
        events, handle = self._driver.events, address_of(self._handle)
        if events is not None and self._subscribed != handle:
            self._get(nv.nvmlDeviceRegisterEvents, nv.nvmlEventTypeXidCriticalError, events)
            if self._queries.meaning is Meaning.SUCCESS:
                self._subscribed = handle
