"""The node's status, as the agent serves it, MQTT carries it and the tool reads it.

These types are the public JSON, so a field's name never changes. A field that an older agent does
not send has a default.
"""

from math import isnan
from typing import NamedTuple

from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import asdict, replace

from gpuward.model.card_records import CardIncident, Condemnation, Suspicion
from gpuward.model.cards import Repair
from gpuward.model.devices import NO_INDEX, Device, MigDevice
from gpuward.model.events import CloudEvent
from gpuward.model.faults import Fault, Health, Incident, Severity
from gpuward.model.interventions import Intervention, Silence
from gpuward.model.load_test import Outcome, latest_of
from gpuward.model.metrics import named_slots, slot
from gpuward.model.problems import Problem
from gpuward.model.quarantine import Quarantine
from gpuward.model.rdma import LinkState
from gpuward.model.readings import Sample, SampleStatus
from gpuward.model.repair import Phase, RepairStatus, Rung
from gpuward.model.validation import Stage, ValidationStatus
from gpuward.model.vendors import Vendor
from gpuward.model.workloads import Workload

# By a reading's key, (age in seconds, value) pairs, oldest first.
Trends = dict[str, list[tuple[float, float]]]
LEAVE_IT = (
    "Nothing: the agent is repairing it. To take over, run `gpuward maintenance start --why TEXT`."
)
_OLD_READING_SECONDS = 10
_REFUSING = (SampleStatus.LOST, SampleStatus.VANISHED, SampleStatus.ERRORING)


class Reading(NamedTuple):
    """One reading's key in `DeviceStatus.readings`, and its slot in `Sample.values`."""

    key: str
    slot: int

    @classmethod
    def of(cls, metric: str, *labels: str) -> "Reading":
        ((position, key),) = named_slots(Device(next(iter(Vendor)), 0), (slot(metric, *labels),))
        return cls(key, position)


UTILIZATION = Reading.of("utilization_ratio")
MEMORY_USED = Reading.of("memory_used_bytes")
TEMPERATURE = Reading.of("temperature_celsius", "gpu")
POWER = Reading.of("power_watts")
TREND_READINGS = (UTILIZATION, MEMORY_USED, TEMPERATURE, POWER)


class CardHistory(Struct, frozen=True):
    """How often a card has failed, in this node and those that it came from, and its repairs."""

    failures: int
    repairs: tuple[Repair, ...] = ()
    incidents: tuple[CardIncident, ...] = ()  # The latest, oldest first.
    condemnation: Condemnation | None = None
    load_tests: tuple[Outcome, ...] = ()  # In this node: the last with each result, oldest first.


class DeviceSummary(Struct, frozen=True, kw_only=True):
    """Which device it is, and its health."""

    gpu: int
    vendor: Vendor
    uuid: str
    pci: str
    serial: str
    model: str
    health: Health = Health.UNKNOWN

    @classmethod
    def of(cls, device: Device, health: Health) -> "DeviceSummary":
        return DeviceSummary(
            gpu=device.index,
            vendor=device.vendor,
            uuid=device.uuid,
            pci=device.pci,
            serial=device.serial,
            model=device.model,
            health=health,
        )

    @property
    def name(self) -> str:
        """A missing card's index may have gone to another card, so it goes by its address."""
        return self.full_name if self.gpu == NO_INDEX else Device(self.vendor, self.gpu).name

    @property
    def full_name(self) -> str:
        return Device(self.vendor, self.gpu, pci=self.pci).name


class DeviceStatus(DeviceSummary, frozen=True, kw_only=True):
    """A device with its readings and its users."""

    subject: str
    driver: str
    firmware: str = ""
    minor: int | None = None
    mig_devices: tuple[MigDevice, ...] = ()
    vdcus: tuple[int, ...] = ()
    up: bool
    status: str  # The name of a `SampleStatus`, in lower case.
    error_code: int | None = None
    notes: tuple[str, ...] = ()
    readings: dict[str, float] = {}
    sample_age_seconds: float | None = None
    reading_age_seconds: dict[str, float] = {}  # By a reading's name, without its labels.
    record: CardHistory | None = None
    workloads: tuple[Workload, ...] = ()
    trends: Trends | UnsetType = UNSET  # Only where they were asked for.
    under_load_test: bool = False

    @property
    def has_old_readings(self) -> bool:
        """Whether they are to be shown with their age."""
        return self.up and (self.sample_age_seconds or 0) >= _OLD_READING_SECONDS

    @property
    def last_load_tests(self) -> list[Outcome]:
        """Its own, or that of each of its MIG instances."""
        here = {mig.uuid for mig in self.mig_devices} or {self.uuid, self.pci}
        outcomes = latest_of(self.record.load_tests) if self.record else []
        return [outcome for outcome in outcomes if outcome.uuid in here]

    @classmethod
    def from_sample(cls, sample: Sample) -> "DeviceStatus":
        """All that the device says of itself, with no verdict."""
        device = sample.device
        return cls(
            **asdict(DeviceSummary.of(device, Health.UNKNOWN)),
            subject=device.key,
            driver=device.driver,
            firmware=device.firmware,
            minor=device.minor,
            mig_devices=device.mig_devices,
            vdcus=device.vdcus,
            up=sample.up,
            status=sample.status.name.lower(),
            error_code=sample.code if sample.status in _REFUSING else None,
            notes=_why_readings_are_absent(sample),
            readings={
                key: sample.values[position]
                for position, key in named_slots(device, sample.filled_slots)
                if not isnan(sample.values[position])
            },
        )


def _why_readings_are_absent(sample: Sample) -> tuple[str, ...]:
    def lacks(name: str, *labels: str | int) -> bool:
        return sample.up and isnan(sample.values[slot(name, *labels)])

    notes = []
    if sample.device.mig_devices and lacks("mig_activity_ratio", 0, "sm"):
        notes.append("Under MIG, NVML gives utilisation only through GPM, on Hopper and newer.")
    if sample.device.mig_devices and lacks("row_remap_failed"):
        notes.append("With MIG instances, the driver does not show whether a row remap has failed.")
    if lacks("memory_total_bytes"):
        notes.append("The driver reports no device memory, as where the host's is shared.")
    return tuple(notes)


class PortStatus(Struct, frozen=True, kw_only=True):
    """An RDMA port. One that is not `expected` is not judged, and has no `health`."""

    name: str
    subject: str
    device: str
    port: int
    pci: str
    link_layer: str
    state: LinkState | None  # None while it cannot be read.
    rate_bytes_per_second: float | None
    accelerators: tuple[str, ...]  # The subjects of those that share its PCIe switch.
    expected: bool
    health: Health | None


class RuleStatus(Struct, frozen=True):
    """One of `health.rules`. If it is `unknown`, `detail` says why."""

    reason: str
    kind: str
    health: Health
    detail: str = ""


class NodeVerdict(Struct, frozen=True, kw_only=True):
    """What the agent has decided about its node. `quarantine` is None outside a cluster."""

    node: str
    health: Health
    faults: tuple[Fault, ...]
    incidents: tuple[Incident, ...] = ()
    validation: ValidationStatus
    quarantine: Quarantine | None = None
    silences: tuple[Silence, ...] = ()
    maintenance: Intervention | None = None
    pool: str | None = None  # The entry of `pools` that is in force.
    repair: RepairStatus | None = None


def with_repair_advice(verdict: NodeVerdict) -> NodeVerdict:
    """Nobody is told to reset a card, or to reboot a node, that the agent is repairing."""
    repair = verdict.repair
    if repair is None or repair.dry_run or repair.phase is Phase.STOPPED:
        return verdict
    advice = repair.way_out if repair.is_halted else LEAVE_IT

    def is_its(one: Fault | Incident) -> bool:
        is_real_failure = one.severity is Severity.FAILED and not one.drill
        return is_real_failure and (one.subject in repair.subjects or repair.rung is not Rung.RESET)

    def advised(faults: tuple[Fault, ...]) -> tuple[Fault, ...]:
        return tuple(replace(one, way_out=advice) if is_its(one) else one for one in faults)

    incidents = tuple(
        replace(one, way_out=advice, faults=advised(one.faults)) if is_its(one) else one
        for one in verdict.incidents
    )
    validation = verdict.validation
    if validation.way_out and not repair.is_halted:
        validation = replace(validation, way_out="")
    faults = advised(verdict.faults)
    return replace(verdict, faults=faults, incidents=incidents, validation=validation)


class NodeSummary(NodeVerdict, frozen=True, kw_only=True):
    """MQTT's `state`. It has no readings, so it changes only when a verdict does."""

    devices: list[DeviceSummary]


class NodeStatus(NodeVerdict, frozen=True, kw_only=True):
    """`/api/v1/status`."""

    version: str
    time: float
    boot_id: str
    ready: bool
    paused: bool
    devices: list[DeviceStatus]
    notices: tuple[Fault, ...]
    quarantine_summary: str | None
    problems: list[str]  # The `text` of each of `problem_details`.
    problem_details: list[Problem] = []
    cycles: int = 0  # How often health has looked at the devices, since the start.
    reconciles: int = 0  # How often the Node has been compared with the verdict.
    paused_for: tuple[str, ...] = ()  # Each `PauseCause` that holds.
    pause: Intervention | None = None  # Set if an operator has asked for it.
    ports: list[PortStatus] = []
    rules: list[RuleStatus] = []
    takes_requests: bool = False  # `--node` reaches this agent, so its commands carry that.
    command_options: str = ""  # What else a command needs to find this agent, such as the demo's.
    suspect: Suspicion | None = None  # Set while different cards keep failing in this node.
    banner: str = ""  # To be shown above all else. The demo has one.
    from_state_file: bool = False  # No agent has answered, and the tool has read what it saved.
    from_node: bool = False  # No agent has answered, and the tool has read its Node.
    recorded_at: float | None = None  # With `from_node`, when the agent last changed the Node.

    @property
    def is_well(self) -> bool:
        return self.health is Health.HEALTHY and self.validation.state is not Stage.FAILED

    @property
    def silenced_subjects(self) -> set[str]:
        """Those with a fault that a silence or maintenance has made a notice."""
        return {notice.subject for notice in self.notices if notice.silenced_severity}

    @property
    def every_incident(self) -> tuple[Incident, ...]:
        """An older agent has only faults."""
        return self.incidents or tuple(map(Incident.alone, self.faults))


class EventList(Struct, frozen=True):
    """`/api/v1/events`. `recordings` are the ids of the events that have one."""

    events: list[CloudEvent]
    recordings: list[str]


class Recording(Struct):
    """`/api/v1/recording`: a device's last minute before a fault, and the kernel's lines around it.

    Each list of `readings` has a value, or null, for each of `times`, which are Unix time.
    `kernel_lines` is None for a caller who may not read the kernel's log.
    """

    times: list[float]
    readings: dict[str, list[float | None]]
    kernel_lines: list[str] | None
    booted: float | None = None  # The Unix time from which those lines count their microseconds.
