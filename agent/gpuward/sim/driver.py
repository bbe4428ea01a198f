"""One vendor's simulated driver: its libraries in a folder, and the state that they map."""

import mmap
import uuid
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from ctypes import c_int64, sizeof
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import Any, NamedTuple

from gpuward.model.devices import MAX_DEVICES, pci_address
from gpuward.sim.load import LoadTroubles
from gpuward.sim.lock import DriverLock
from gpuward.sim.meters import ENERGY_FIELD, Meters
from gpuward.sim.profiles import Part, Profile
from gpuward.sim.state import ABSENT, Event, Fault, NodeState


class Platform(NamedTuple):
    """What goes with one simulated library: its files, and how its cards show on the PCI bus."""

    file_name: str
    first_bus: int
    pci_class: str
    runtime: tuple[str, str]  # The library that load tests use: its name here, and its file's.
    companions: tuple[str, ...] = ()  # Further libraries that are installed beside it.
    part_ids_per_card: int = 0  # Set if the ids of parts are node-wide, as those of vDCUs are.


_ROCM_SMI = Platform(
    "librocm_smi64.so",
    0xA1,
    "0x0b4000",
    ("hip", "libgalaxyhip.so"),
    ("hydmi",),
    part_ids_per_card=4,
)
# By `Profile.library`.
PLATFORMS = {
    "nvml": Platform("libnvidia-ml.so.1", 0x3B, "0x030200", ("cuda", "libcuda.so.1")),
    "rsmi_v2": _ROCM_SMI,
    "rsmi_v7": _ROCM_SMI,
}


def _install(name: str, target: Path, without: Iterable[str] = ()) -> None:
    """Copy a built library. Symbols in `without` are renamed, as if it were too old for them."""
    built = (Path(__file__).with_name(f"lib{name}{suffix}") for suffix in EXTENSION_SUFFIXES)
    content = next(path for path in built if path.exists()).read_bytes()
    for symbol in without:
        content = content.replace(f"\0{symbol}\0".encode(), f"\0_{symbol[1:]}\0".encode())
    target.write_bytes(content)


def _identifier(*parts: object) -> uuid.UUID:
    return uuid.uuid5(uuid.NAMESPACE_OID, " ".join(map(str, parts)))


class Driver:
    """One vendor's simulated driver. Changes to `state` and `devices` show in the next call."""

    def __init__(self, folder: Path, profile: Profile, without: Sequence[str]) -> None:
        self.profile = profile
        self.platform = PLATFORMS[profile.library]
        self.library = folder / self.platform.file_name
        self.runtime = folder / self.platform.runtime[1]
        self._events = folder / f"{profile.vendor}.events"
        self._events.touch()
        with (folder / f"{profile.vendor}.state").open("w+b") as file:
            file.truncate(sizeof(NodeState))
            self.state: Any = NodeState.from_buffer(mmap.mmap(file.fileno(), 0))
        self.state.driver_version = profile.driver.encode()
        self.state.cuda_version = profile.cuda_version
        self.state.driver_loaded = 1
        self.state.blocking_us = 1_000_000
        _install(profile.library, self.library, without)
        _install(self.platform.runtime[0], self.runtime, without)
        for name in self.platform.companions:
            _install(name, folder / f"lib{name}.so", without)
        self.meters = Meters(self.state, self.library.read_bytes())
        self.lock = DriverLock(self.state.lock)

    @property
    def devices(self) -> list[Any]:
        return list(self.state.devices[: self.state.device_count])

    def address(self, index: int) -> str:
        device = self.state.devices[index]
        return pci_address(0, device.pci_bus, 0, max(device.pci_function, 0))

    def add_device(self) -> int:
        index: int = self.state.device_count
        if index >= MAX_DEVICES:
            raise ValueError(f"a simulated node has at most {MAX_DEVICES} devices of a vendor")
        profile = self.profile
        device = self.state.devices[index]
        for member, kind in device._fields_:
            if kind is c_int64:
                setattr(device, member, profile.readings.get(member, ABSENT))
        device.fault = device.calls = device.cycles = device.part_count = device.process_count = 0
        device.launches = 0
        device.name = profile.name.encode()
        device.pci_bus = self.platform.first_bus + index
        self.replace_card(index, generation=0)
        for counter in range(len(device.throttled_ns)):
            counted = counter < profile.throttle_counters
            device.throttled_ns[counter] = 250_000_000 * counter + index if counted else ABSENT
        for number, link in enumerate(device.links[: device.link_count]):
            link.state = 1
            link.sent_kib = 5000 + number
            link.received_kib = 7000 + number
        if profile.parts:
            self.slice(index, profile.parts)
        if device.memory_used != ABSENT:
            instance = device.parts[0].id if device.mig_mode == 1 else -1
            self.start_process(index, 40_000 + device.pci_bus, 2**31, 70, instance)
        self.state.device_count = index + 1
        return index

    def replace_card(self, index: int, generation: int = 1) -> None:
        """Give the device a new UUID and serial number, as another card in that slot would have."""
        device = self.state.devices[index]
        device.uuid = f"GPU-{_identifier(self.profile.name, index, generation)}".encode()
        device.serial = f"SIM{generation:02}{device.pci_bus:08}".encode()

    def slice(self, index: int, parts: Sequence[Part]) -> None:
        """Give a device these MIG instances or vDCUs."""
        device = self.state.devices[index]
        device.part_count = 0
        for position, (part, target) in enumerate(zip(parts, device.parts, strict=False)):
            target.id = part.id + index * self.platform.part_ids_per_card
            target.uuid = f"MIG-{_identifier(index, *part)}".encode()
            target.profile = part.profile.encode()
            target.compute_id = part.compute_id
            target.compute_units = part.compute_units
            target.memory_total = part.memory
            target.memory_used = part.memory // (position + 2)
            target.utilization = 90 - 10 * position
        device.part_count = len(parts)

    def start_process(
        self, index: int, pid: int, memory: int, utilization: int, instance: int = -1
    ) -> None:
        device = self.state.devices[index]
        process = device.processes[device.process_count]
        process.pid = pid
        process.memory = memory
        process.utilization = utilization
        process.instance = instance
        process.is_mps_client = 0
        device.process_count += 1

    def start_mps_client(self, index: int, pid: int, memory: int) -> None:
        """Start an MPS client. NVML lists it apart, and counts its work as the MPS server's."""
        self.start_process(index, pid, memory, 0)
        device = self.state.devices[index]
        device.processes[device.process_count - 1].is_mps_client = 1

    def set_fault(self, index: int, fault: Fault) -> None:
        self.state.devices[index].fault = fault

    def charge_real_costs(self, *, slow_field: int = ENERGY_FIELD) -> None:
        """From now on each call of NVML costs its caller the CPU time that it did on an H100."""
        self.meters.charge_real_costs(slow_field)

    def set_cost(self, call: str | int, seconds: float) -> None:
        """Set the CPU time of one of NVML's functions, or of one field id."""
        self.meters.set_cost(call, seconds)

    def calls_of(self, index: int, call: str | int) -> int:
        """How often the device has been asked for one of NVML's functions, or for one field id."""
        return self.meters.calls_of(index, call)

    def lock_as_a_whole(self) -> None:
        """From now on NVML serves one call at a time. `lock.figures` says how that went."""
        self.lock.use()

    def holding_the_lock(self) -> AbstractContextManager[None]:
        """Block every call on every device, as a large pinned allocation does."""
        return self.lock.held()

    def under_load(self, index: int) -> LoadTroubles:
        """The ways to make this device misbehave in a load test."""
        return LoadTroubles(self.state.devices[index])

    def send_event(self, index: int, kind: int, data: int = 0, instance: int | None = None) -> None:
        with self._events.open("ab") as events:
            events.write(Event(index, kind, data, -1 if instance is None else instance))
