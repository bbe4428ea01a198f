"""ROCm SMI's start-up, discovery and events, and libhydmi's vDCUs. Runs in the sampler only."""

import ctypes
import os
import struct
from collections.abc import Mapping
from ctypes import byref, c_int, c_size_t, c_uint16, c_uint32, c_uint64

from msgspec.structs import replace

from gpuward._fast.step import Step
from gpuward.model.devices import MAX_LINKS, MAX_VDCUS, Device, pci_address
from gpuward.model.readings import Periods, SampleStatus
from gpuward.model.return_codes import Meaning, return_code
from gpuward.sources.dcu.plan import DcuPlanner
from gpuward.sources.sampler.backend import (
    EVENT_WAIT_MS,
    Backend,
    CardReader,
    ForeignDeviceError,
    Sampling,
    SilentDeviceError,
    Symbols,
    UnavailableError,
    load,
)
from gpuward.sources.sampler.protocol import Job

NOT_SUPPORTED = 2  # A return code.
ANY_VENDOR = 1  # A flag of rsmi_init.
DRIVER_COMPONENT = 0  # Whose version rsmi_version_str_get is to give.
WANTED_EVENTS = 0b1111  # VM fault, thermal throttle, before and after a reset.
VDCUS_PER_CARD = 4
PARENT_CARD_OFFSET = 288  # Of `device_id` in libhydmi's device info.
# Several times the size of any known struct, since other builds of the library may write more.
BUFFER_SIZE = 1024
INIT_PROBLEMS = {
    4: "no permission to use the driver",
    8: "the driver is not loaded, or has no cards",
}


class Functions:
    """A library, called through ctypes. A function that it lacks answers "not supported"."""

    def __init__(self, library: ctypes.CDLL | None, sampling: Sampling | None = None) -> None:
        self.library = library
        self.symbols = Symbols(library)
        self._sampling = sampling

    def call(self, name: str, *arguments: object) -> int:
        function = getattr(self.library, name, None)
        code = c_uint32(function(*arguments)).value if function else NOT_SUPPORTED
        if self._sampling:
            self._sampling.beat()
        return code

    def number(self, name: str, kind: type, *arguments: object) -> int | None:
        result = kind()
        return None if self.call(name, *arguments, byref(result)) else int(result.value)

    def text(self, name: str, first: int) -> str:
        buffer = ctypes.create_string_buffer(BUFFER_SIZE)
        failed = self.call(name, first, buffer, c_size_t(BUFFER_SIZE - 1))
        return "" if failed else buffer.value.decode(errors="replace").strip()


class DcuBackend(Backend):
    """An open ROCm SMI. It serves the job's vendor, and leaves out other vendors' cards."""

    def __init__(self, job: Job, models: Mapping[int, str]) -> None:
        """`models` names cards by their PCI device id, for libraries that do not."""
        self.job = job
        self.models = models
        self.smi = Functions(load(job.library.path))
        for needed in ("rsmi_init", "rsmi_num_monitor_devices"):
            if not self.smi.symbols[needed]:
                raise UnavailableError(f"it is not ROCm SMI: it has no {needed}")
        self.dmi = Functions(self._load_dmi(job.library.dmi_path))
        self.takes_every_card = job.library.trusted
        self.count = self._initialize()
        version = self.smi.text("rsmi_version_str_get", DRIVER_COMPONENT)
        # The library gives the kernel's release when it cannot find the module's version.
        self.driver = "" if version == os.uname().release else version
        self.vdcu_parents: dict[int, int] = {}  # The index of each vDCU's card.

    @staticmethod
    def _load_dmi(path: str | None) -> ctypes.CDLL | None:
        try:
            return load(path) if path else None
        except UnavailableError:  # It is optional.
            return None

    def _initialize(self) -> int:
        code, count = self._open(0)
        if count:
            return count
        # AMD's builds list Hygon's cards only on request, and then the BMC's display too.
        _, count = self._open(ANY_VENDOR)
        if count:
            self.takes_every_card = False
        elif code:
            problem = INIT_PROBLEMS.get(code, "it failed")
            raise UnavailableError(f"{problem} (rsmi status {code})", code)
        return count

    def _open(self, flags: int) -> tuple[int, int]:
        """(return code, number of cards). The library stays open only if it lists a card."""
        if code := self.smi.call("rsmi_init", c_uint64(flags)):
            return code, 0
        count = c_uint32()
        code = self.smi.call("rsmi_num_monitor_devices", byref(count))
        if code or not count.value:
            self.close()
            return code, 0
        return 0, count.value

    def card(self, index: int) -> "DcuCard":
        return DcuCard(self, index)

    def next_event(self) -> tuple[int, int, None] | None:
        # One at a time, since the struct's size depends on the generation.
        event = ctypes.create_string_buffer(BUFFER_SIZE)
        count = c_uint32(1)
        failed = self.smi.call("rsmi_event_notification_get", EVENT_WAIT_MS, byref(count), event)
        if failed or count.value != 1:
            return None
        index, kind = struct.unpack_from("II", event)
        return (index, kind, None) if index < self.count else None

    def survey(self) -> str | None:
        """vDCU ids are node-wide, so one thread finds out which card has which."""
        if not self.dmi.symbols["dmiGetVDeviceInfo"]:
            return None
        if self.dmi.number("dmiGetVDeviceCount", c_int) == 0:
            self.vdcu_parents.clear()
            return None
        for vdcu in range(VDCUS_PER_CARD * self.count):
            info = ctypes.create_string_buffer(BUFFER_SIZE)
            if self.dmi.call("dmiGetVDeviceInfo", vdcu, info) == 0:
                (self.vdcu_parents[vdcu],) = struct.unpack_from("i", info, PARENT_CARD_OFFSET)
            else:
                self.vdcu_parents.pop(vdcu, None)
        return None

    def close(self) -> None:
        self.smi.call("rsmi_shut_down")


def _address_of(bdf: int) -> str:
    """ROCm SMI packs the PCI domain, bus, device and function into one number."""
    return pci_address(bdf >> 32, bdf >> 8 & 255, bdf >> 3 & 31, bdf & 7)


class DcuCard(CardReader):
    """The reader of one card. It discovers through ctypes, and leaves readings to its plan."""

    def __init__(self, backend: DcuBackend, index: int) -> None:
        self._backend = backend
        self._vendor = backend.job.vendor
        self._smi = backend.smi
        self._index = index
        self._subscribed = False
        periods = Periods.at(backend.job.interval)
        self._planner = DcuPlanner(backend.smi.symbols, backend.dmi.symbols, index, periods)

    def attach(self, sampling: Sampling) -> None:
        self._smi = Functions(self._smi.library, sampling)

    def identify(self) -> Device:
        smi, index = self._smi, self._index
        if not self._backend.takes_every_card:
            self._require_own_vendor()
        serial = smi.text("rsmi_dev_serial_number_get", index)
        unique = smi.number("rsmi_dev_unique_id_get", c_uint64, index)
        name = smi.text("rsmi_dev_name_get", index)
        brand = self._backend.models.get(smi.number("rsmi_dev_id_get", c_uint16, index) or 0, "")
        if not name or name.startswith("0x"):
            name = brand or name
        bdf = smi.number("rsmi_dev_pci_id_get", c_uint64, index)
        return Device(
            self._vendor,
            index,
            uuid=self._uuid(serial, unique),
            model=name,
            pci="" if bdf is None else _address_of(bdf),
            serial=serial,
            driver=self._backend.driver,
            brand=brand,
        )

    def _uuid(self, serial: str, unique_id: int | None) -> str:
        """ROCm SMI gives no UUID. Hygon's device plugins make one of the serial in this way."""
        noun = self._vendor.spec.noun
        if serial:
            return f"{noun}-{serial}"
        return f"{noun}-{unique_id:016x}" if unique_id else ""

    def _require_own_vendor(self) -> None:
        vendor = c_uint16()
        if code := self._smi.call("rsmi_dev_vendor_id_get", self._index, byref(vendor)):
            gone = return_code(self._vendor, code).meaning is Meaning.UNSUPPORTED
            raise SilentDeviceError(code, SampleStatus.VANISHED if gone else SampleStatus.ERRORING)
        if vendor.value != self._vendor.spec.pci_id:
            raise ForeignDeviceError

    def find_parts(self, device: Device) -> Device:
        parents = self._backend.vdcu_parents.copy()
        ours = sorted(vdcu for vdcu, parent in parents.items() if parent == self._index)
        links = device.links or self._smi.number(
            "rsmi_dev_xhcl_link_number_get", c_uint32, self._index
        )
        return replace(device, links=min(links or 0, MAX_LINKS), vdcus=tuple(ours[:MAX_VDCUS]))

    def plan(self, device: Device) -> list[Step]:
        return self._planner.steps(links=device.links, vdcus=device.vdcus)

    def subscribe(self) -> None:
        if (
            not self._subscribed
            and self._smi.call("rsmi_event_notification_init", self._index) == 0
        ):
            self._subscribed = True
            self._smi.call("rsmi_event_notification_mask_set", self._index, c_uint64(WANTED_EVENTS))
