"""All that health knows. Only a `Transition` changes any of it, and only its own copy."""

from collections.abc import Mapping
from math import nan
from typing import Any, NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from gpuward.health.catalogue import Catalogue
from gpuward.model.card_records import CardIncident, Condemnation, SharedRecord
from gpuward.model.cards import Clearing, KnownCard, NodeRecord, Repair
from gpuward.model.components import Component
from gpuward.model.devices import PciFunction
from gpuward.model.drivers import DriverReport
from gpuward.model.faults import Action, Fault, IncidentClass, Severity, Verdict
from gpuward.model.host import HostRecord, HostScan
from gpuward.model.interventions import Intervention, Part, Silence
from gpuward.model.load_test import LoadRecord
from gpuward.model.rdma import KnownPort, RdmaScan
from gpuward.model.readings import Sample
from gpuward.model.repair import OwnReset
from gpuward.model.rules import component_of_rule
from gpuward.model.signals import Kind, Signal
from gpuward.model.tripwires import Wires
from gpuward.model.vendors import Vendor
from gpuward.model.workloads import Tenancy, Workload


class Policy(Struct, frozen=True):
    """The settings that health goes by."""

    catalogue: Catalogue
    startup_grace: float = 600
    hang_timeout: float = 120
    expected_devices: int | None = None
    fabric: str = "auto"
    node: str = ""
    has_readings: bool = True  # False for a saved log, whose lines must be taken at their word.
    rdma_enabled: bool = True
    rdma_ports: tuple[str, ...] | None = None
    pool: str = ""
    # False until the Node's labels have shown its pool. Meanwhile no active fault is rated anew.
    is_settled: bool = True


class BusScan(NamedTuple):
    """The accelerators that were on the PCI bus at one uptime."""

    functions: tuple[PciFunction, ...]
    at: float


class Scene(NamedTuple):
    """What the sources see now, by `Device.key`. `bus` is None where it cannot be read."""

    samples: dict[str, Sample]
    bus: dict[str, PciFunction] | None
    scanned_at: float
    drivers: Mapping[Vendor, DriverReport]  # Of the vendors that are watched.
    is_steady: bool = False  # None of the tripwires of `HealthState.calm` has been tripped.
    # Each device's energy counter in the cycle before, if health may not have seen that cycle.
    energies: Mapping[str, float] = {}


class CardRecord(Struct, frozen=True, omit_defaults=True):
    """A card's record, which outlives reboots and follows it about. See `card_records`."""

    serial: str = ""
    model: str = ""
    failures: int = 0  # How many incidents it has caused in this node.
    repairs: tuple[Repair, ...] = ()
    # Its last few counts of pages retired for double-bit errors, as (Unix time, count).
    retired: tuple[tuple[float, float], ...] = ()
    incidents: tuple[CardIncident, ...] = ()  # The latest of `failures`.
    elsewhere: tuple[SharedRecord, ...] = ()  # Its failures in the nodes that it came from.
    condemnations: tuple[Condemnation, ...] = ()  # Those that stand.
    cleared: tuple[str, ...] = ()  # The ids of those that do not.
    shown_since: float | None = None  # The `since` of the active fault that stands for them.
    published: str = ""  # A digest of this node's record of it in the cluster, if there is one.
    load: LoadRecord | None = None


class Lookup(NamedTuple):
    """A card to look up in the cluster. One that turns up after its lookup needs another."""

    uuid: str
    is_here: bool


class Errands(Struct, frozen=True):
    """What health needs done with the cards' records in the cluster."""

    held: frozenset[str] = frozenset()  # The devices that cannot pass before their lookup.
    lookups: frozenset[Lookup] = frozenset()
    writes: dict[str, SharedRecord | None] = {}  # By UUID. None deletes the record.
    has_news: bool = False  # A record is to be written: now, or once its card is looked up.


class Baseline(Struct, frozen=True):
    """What is normal for a card in its present slot, as learnt from its readings."""

    # These outlive a reboot, so that damage is never taken for normal.
    links: int = 0  # A bit for each link that has been up.
    widest: float = 0  # The most PCIe lanes that it has had.
    accepted_width: float = 0  # A narrow PCIe link that an operator has called normal.
    # These last for one boot.
    links_this_boot: int = 0
    uncorrected: float | None = None  # ECC errors that are already reported. None until known.
    recovery_action: float = 0
    reports_recovery: bool = False  # Its driver has a recovery action, and so can show a reset.
    repair_pending: bool = False
    rates_fabric: bool = False  # Its driver gives the fabric's health.
    licensed: bool = False
    busy_clock: float = 0  # Its best clock under load.

    def after_reboot(self) -> "Baseline":
        return Baseline(self.links, self.widest, self.accepted_width)


class Case(Struct, frozen=True):
    """What is stored of an incident. It stays open until its card has passed the checks."""

    cause: Fault
    since: float
    boot_id: str
    latest: float  # The uptime, in that boot, at which its last fault was raised.
    charged: str = ""  # The `KnownCard.id` whose record counts it.
    is_common: bool = False  # So many cards fell at once that their board or switch is to blame.
    only_cleared: bool = False  # An operator cleared it, and the card cannot have been reset.
    mended: bool = False  # Its failure is over, and only lesser faults are left.
    is_inherited: bool = False  # It began in a run whose state is lost, and was counted then.
    is_from_another_node: bool = False  # It came with the state file, as on a cloned disk.


class Tallied(Struct, frozen=True):
    """An incident as the metrics show it, while it stands and for a while after. See `tally`."""

    cause: Fault
    since: float
    severity: Severity  # The gravest that it has had, as is the action.
    action: Action
    kind: IncidentClass
    workloads: tuple[Workload, ...] = ()
    is_common: bool = False
    is_listed: bool = False
    is_counted: bool = False
    ended: float | None = None


class Unpaired(Struct, frozen=True):
    """Xids that have come as a driver's event or as a kernel line, and not yet as the other."""

    from_driver: bool
    count: int
    at: float
    named_instance: bool = False


class Occurrences(Struct, frozen=True):
    """An unbroken run of the lines, or of the rises of a counter, that raise one fault."""

    reason: str
    first: float
    latest: float
    count: int


class Memory(Struct):
    """The stored part of the state. A new field needs a default, and a changed one a migration."""

    boot_id: str
    node: str = ""
    faults: dict[str, Fault] = {}
    cases: dict[str, Case] = {}
    tallied: dict[str, Tallied] = {}  # By the incident's id, as are the cases.
    totals: dict[str, int] = {}  # How many incidents there have been, by `IncidentClass`.
    clearings: dict[str, Clearing] = {}
    cards: dict[str, CardRecord] = {}  # By `KnownCard.id`.
    inventory: dict[str, KnownCard] = {}  # By subject, as are the baselines.
    baselines: dict[str, Baseline] = {}
    shared_uuids: frozenset[str] = frozenset()
    unlinked: frozenset[str] = frozenset()  # Cards in MIG mode, or handed to a virtual machine.
    # From formats 1 and 2, which only counted cards. An entry goes once that many are known.
    most_devices: dict[Vendor, int] = {}
    recalled: bool = False  # Whether what is on the Node has been taken up.
    ports: dict[str, KnownPort] = {}  # By `Port.id`.
    host: HostRecord = HostRecord()
    silences: tuple[Silence, ...] = ()
    maintenance: Intervention | None = None
    left_by_maintenance: frozenset[str] = frozenset()  # Faults that await a fresh look.
    pool: str | None = None  # As last known, with "" for none, so that a restart begins with it.
    changes: dict[str, dict[str, Any]] | None = None  # `Catalogue.changes`, as last applied.
    # These last for one boot.
    pause: Intervention | None = None
    own_reset: OwnReset | None = None  # The agent's last reset of a card. See `own_resets`.
    before_reset: frozenset[str] = frozenset()  # The keys of the faults that it is to mend.
    reset_aftermath: float = 0  # Until this uptime, link errors may be its doing.
    reset_lines: frozenset[str] = frozenset()  # Such lines, by their key in `unconfirmed`.
    gone_on_without: frozenset[str] = frozenset()  # The UUIDs whose lookup has failed.
    occurrences: dict[str, Occurrences] = {}  # By fault key.
    identified: bool = False  # Whether the cards that answered showed which machine this is.
    counts: dict[str, int] = {}
    instance_counts: dict[str, int] = {}  # The part of `counts` that named a MIG instance.
    repeats: dict[str, tuple[int, float]] = {}  # How many lines, and the uptime of the last.
    unpaired: dict[str, Unpaired] = {}
    # Lines that a live reading may yet confirm.
    unconfirmed: dict[str, Signal] = field(default_factory=dict, name="hearsay")
    without_line: frozenset[str] = frozenset()  # Faults raised on a driver's event alone, by key.
    deferred: dict[str, tuple[Signal, float]] = {}  # Waiting for their line, or their card's name.

    def after_reboot(self, boot_id: str) -> "Memory":
        return Memory(
            boot_id,
            node=self.node,
            faults=self.faults,
            cases=self.cases,
            tallied=self.tallied,
            totals=self.totals,
            clearings=self.clearings,
            cards=self.cards,
            inventory={key: replace(card, is_new=False) for key, card in self.inventory.items()},
            baselines={key: past.after_reboot() for key, past in self.baselines.items()},
            shared_uuids=self.shared_uuids,
            unlinked=self.unlinked,
            most_devices=self.most_devices,
            recalled=self.recalled,
            ports={key: known.after_reboot() for key, known in self.ports.items()},
            host=self.host.after_reboot(),
            silences=self.silences,
            maintenance=self.maintenance,
            left_by_maintenance=self.left_by_maintenance,
            pool=self.pool,
            changes=self.changes,
        )

    def part_at(self, subject: str) -> Part:
        if card := self.inventory.get(subject):
            return Part(subject, card.uuid, "" if card.uuid else card.serial)
        known = self.ports.get(subject)
        return Part(subject, serial=known.port.guid if known else "")

    def part_of(self, fault: Fault) -> Part:
        """A fault that names no card yet is taken for that of the card last seen in its slot."""
        return Part(fault.subject, fault.uuid) if fault.uuid else self.part_at(fault.subject)

    def silence_of(self, fault: Fault) -> Silence | None:
        covering = (one for one in self.silences if one.covers(fault.reason, self.part_of(fault)))
        return next(covering, None)


def count_key(signal: Signal) -> str:
    return f"{signal.subject}/{signal.kind}/{signal.code}"


def split_count_key(key: str) -> tuple[str, Kind, int]:
    subject, kind, code = key.split("/")
    return subject, Kind(kind), int(code)


class RateWindow(NamedTuple):
    """A counter's rise since `began`, and its rate a minute in the window before."""

    began: float
    first: float
    previous_rate: float


class LinkErrors(NamedTuple):
    """The sums of a GPU's NVLink error counters. `raw` tells whether they need adding up again."""

    raw: bytes = b""
    counters: int = 0
    serious: float = nan
    crc: float = nan


class Watch(Struct, frozen=True):
    """What is kept of a device while it goes on answering, mostly its last cycle's readings."""

    since: float
    cycles: int = 0
    read_at: float | None = None
    energy: float = nan
    uncorrected: float = nan
    links: int = 0
    width: float = nan
    busy_clock: float = nan
    recovery_action: float = nan
    repair_pending: float = nan
    retired: float = nan
    replays: float = nan
    replay_window: RateWindow | None = None
    link_errors: LinkErrors = LinkErrors()
    link_error_window: RateWindow | None = None
    crc_error_window: RateWindow | None = None
    links_trained: int = 0  # A bit for each link that has been up since `since`.
    fabric_joined: bool = False  # It has joined since then.


class Track(Struct, frozen=True):
    """A check's unbroken run of the same result, which has not raised or cleared its fault yet."""

    subject: str
    bad: bool
    since: float
    cycle: float  # `Timing.cycle` of its first result.
    makes_suspect: bool = False  # It keeps its subject from counting as healthy meanwhile.
    repeated: bool = False  # A second cycle has agreed.


def suspects_in(tracks: dict[str, Track]) -> set[str]:
    """The subjects with a check that looks bad, but has not done so for long enough yet."""
    return {track.subject for track in tracks.values() if track.makes_suspect}


class SourceState(Struct, frozen=True):
    """What is kept of one source's `Findings`. No other source's step changes it."""

    components: dict[str, Component] = {}  # Those of its last report, by subject.
    tracks: dict[str, Track] = {}  # By fault key.
    judged_at: float = 0
    policy: Policy | None = None  # The one that it was judged by.


class Visibility(Struct, frozen=True):
    """The present period in which a vendor's driver has been answering."""

    since: float
    answered: frozenset[str] = frozenset()  # The devices that have answered in it.
    blind_since: float | None = None  # Set while none does. If that lasts, a new period begins.


class Calm(NamedTuple):
    """Permission to skip full passes until an uptime, while the scene stays as it is."""

    outline: object  # All of the scene but its readings.
    wires: Wires | None  # For the readings. None if health waits for something, and skips nothing.
    until: float


class HealthState(Struct):
    """The health machine's state. Only `memory` survives a restart. Times are uptimes."""

    memory: Memory
    started: float
    watches: dict[str, Watch] = {}
    tracks: dict[str, Track] = {}  # Of the accelerators and the node, by fault key.
    sources: dict[str, SourceState] = {}  # By `Findings.source`.
    visibility: dict[Vendor, Visibility] = {}
    openings: dict[Vendor, int] = {}  # `DriverReport.openings`, as last seen.
    stuck_since: dict[Vendor, float] = {}  # Its driver is there, and no card answers.
    relinking_until: float = 0  # Until then links come and go, since a card has left the fabric.
    noticed: dict[str, float] = {}  # When each kind of notice was last reported.
    raised: dict[str, tuple[int, int] | None] = {}  # In this run, each with its last line's place.
    dismissed: dict[str, tuple[int, int]] = {}  # Lines up to here were cleared in an earlier run.
    unordered: frozenset[str] = frozenset()  # Faults whose line came while their card was unread.
    answering: dict[str, bool] = {}  # Every device that a source knows, and whether it answers.
    vendors: dict[str, Vendor] = {}  # Of every device that is listed or on the bus.
    absent: frozenset[str] = frozenset()  # Known cards that are neither listed nor on the bus.
    missing: frozenset[str] = frozenset()  # Those of them that are certain to be gone.
    starting: frozenset[Vendor] = frozenset()  # Its driver lists devices that are yet to answer.
    is_paused: bool = False
    is_opening: bool = True  # A vendor's library is being opened, and has not hung.
    settled: bool = False  # Whether every listed device has had its chance to say who it is.
    awaits_node: bool = False  # It is in a cluster, and has not read its Node yet.
    totals_at_start: dict[str, int] = {}  # The part of `Memory.totals` that earlier runs counted.
    keeps_records: bool = False  # It is in a cluster, which has the cards' records.
    looked_up: frozenset[Lookup] = frozenset()
    errands: Errands = Errands()
    node_is_new: bool = False  # The Node shows no sign of ever having had cards.
    departed: frozenset[str] = frozenset()  # Cards that this run has found replaced, by UUID.
    on_the_node: NodeRecord = NodeRecord()  # As it was last recalled.
    awaited_rules: frozenset[str] = frozenset()  # Validation waits for their commands' first run.
    checked: frozenset[str] = frozenset()  # Devices that have had a cycle with no suspect check.
    counted: bool = False  # Every card that should be here is accounted for.
    calm: Calm | None = None
    rdma: RdmaScan | None = None  # The latest scans.
    host: HostScan | None = None
    is_reading_backlog: bool = False  # The kernel log has more lines from before the agent watched.
    tenancy: Tenancy = Tenancy()
    under_load: frozenset[str] = frozenset()  # The devices that a load test works on, or copies to.
    verdict: Verdict = Verdict()

    @property
    def components(self) -> list[Component]:
        return [one for source in self.sources.values() for one in source.components.values()]

    @property
    def suspect_components(self) -> set[str]:
        suspects = (key for source in self.sources.values() for key in suspects_in(source.tracks))
        unheard = self.awaited_rules.difference(self.sources)
        return {*suspects, *(component_of_rule(reason).subject for reason in unheard)}
