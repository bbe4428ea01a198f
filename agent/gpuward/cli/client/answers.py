"""The agent's JSON, typed. Fields that the commands do not use are left out."""

from pathlib import Path

from msgspec import Struct

from gpuward.model.devices import NO_INDEX, Device, MigDevice, Vendor
from gpuward.model.events import CloudEvent
from gpuward.model.faults import Fault, Health, Incident
from gpuward.model.validation import Stage
from gpuward.model.workloads import Workload


class Record(Struct, frozen=True):
    """How often the card has failed in this node."""

    failures: int


class DeviceStatus(Struct, frozen=True, kw_only=True):
    """`trends` has (age, value) pairs, oldest first."""

    vendor: Vendor
    gpu: int
    subject: str
    uuid: str
    pci: str
    serial: str
    model: str
    driver: str
    firmware: str = ""
    minor: int | None = None
    mig_devices: tuple[MigDevice, ...] = ()
    vdcus: tuple[int, ...] = ()
    up: bool
    status: str
    health: Health = Health.UNKNOWN
    record: Record | None = None
    workloads: tuple[Workload, ...] = ()
    notes: tuple[str, ...] = ()
    readings: dict[str, float] = {}
    trends: dict[str, list[tuple[float, float]]] = {}

    @property
    def name(self) -> str:
        """A missing card's index may have gone to another."""
        return self.full_name if self.gpu == NO_INDEX else Device(self.vendor, self.gpu).name

    @property
    def full_name(self) -> str:
        return Device(self.vendor, self.gpu, pci=self.pci).name


class ValidationStatus(Struct, frozen=True):
    state: Stage
    check: str
    detail: str
    way_out: str = ""


class NodeStatus(Struct, frozen=True, kw_only=True):
    node: str
    version: str
    time: float
    boot_id: str
    ready: bool
    paused: bool
    health: Health
    devices: list[DeviceStatus]
    faults: list[Fault]
    incidents: list[Incident] = []
    notices: list[Fault]
    validation: ValidationStatus
    quarantine_summary: str | None
    problems: list[str]

    @property
    def is_well(self) -> bool:
        return self.health is Health.HEALTHY and self.validation.state is not Stage.FAILED

    @property
    def every_incident(self) -> list[Incident]:
        """An older agent has only faults."""
        return self.incidents or list(map(Incident.alone, self.faults))

    def is_of(self, procfs: Path) -> bool:
        """Does the agent run on the machine that has this /proc?"""
        try:
            return (procfs / "sys/kernel/random/boot_id").read_text().strip() == self.boot_id
        except OSError:
            return False


class Events(Struct, frozen=True):
    """`recordings` are the ids of the events that have one."""

    events: list[CloudEvent]
    recordings: list[str]
