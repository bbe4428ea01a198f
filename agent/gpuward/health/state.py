"""All that health knows. None of it is ever changed in place."""

from math import nan
from typing import NamedTuple

from msgspec import Struct

from gpuward.health.catalogue import Catalogue
from gpuward.model.devices import PciFunction, Vendor
from gpuward.model.faults import Fault, Verdict
from gpuward.model.signals import Kind, Signal
from gpuward.model.workloads import Tenancy


class Policy(Struct, frozen=True):
    catalogue: Catalogue
    startup_grace: float = 600
    hang_timeout: float = 120
    expected_devices: int | None = None


class Moment(NamedTuple):
    """Durations are measured in uptime, which never jumps. Unix time dates things."""

    uptime: float
    wall: float


class BusScan(NamedTuple):
    functions: tuple[PciFunction, ...]
    at: float


class Repair(Struct, frozen=True):
    reason: str
    at: float


class Card(Struct, frozen=True):
    """A card's record, which outlives reboots and follows it from slot to slot.

    `retired` is its last few counts of pages retired for double-bit errors, each with its date.
    """

    serial: str = ""
    model: str = ""
    failures: int = 0
    repairs: tuple[Repair, ...] = ()
    retired: tuple[tuple[float, float], ...] = ()


class Baseline(Struct, frozen=True):
    """What a slot's device has shown in this boot."""

    vendor: Vendor
    uuid: str = ""
    on_bus: bool = False
    uncorrected: float | None = None
    links: int = 0  # A bit for each NVLink that has been up.
    widest: float = 0
    recovery_action: float = 0
    rates_fabric: bool = False


class Unpaired(Struct, frozen=True):
    """Xids that one source has reported, and the other not yet."""

    from_driver: bool
    count: int
    at: float


class Memory(Struct, frozen=True):
    """The part that is stored. A new field needs a default, and a changed one a migration."""

    boot_id: str
    faults: dict[str, Fault] = {}
    cards: dict[str, Card] = {}
    most_devices: dict[Vendor, int] = {}
    seen_on_bus: frozenset[Vendor] = frozenset()
    recalled: bool = False  # Whether the faults on the Node have been taken up.
    # These last for one boot.
    baselines: dict[str, Baseline] = {}
    counts: dict[str, int] = {}
    unpaired: dict[str, Unpaired] = {}
    hearsay: dict[str, Signal] = {}  # Historic lines that a live reading may yet confirm.
    deferred: dict[str, tuple[Signal, float]] = {}  # Driver events that wait for their line.


def count_key(signal: Signal) -> str:
    return f"{signal.subject}/{signal.kind}/{signal.code}"


def split_count_key(key: str) -> tuple[str, Kind, int]:
    subject, kind, code = key.split("/")
    return subject, Kind(kind), int(code)


class ReplayWindow(NamedTuple):
    began: float
    replays: float
    previous_rate: float


class Watch(Struct, frozen=True):
    """A device's present run of answers: its cycle before this one, and what has come up."""

    since: float
    cycles: int = 0
    read_at: float | None = None
    uncorrected: float = nan
    links: int = 0
    width: float = nan
    recovery_action: float = nan
    replays: float = nan
    retired: float = nan
    window: ReplayWindow | None = None
    links_trained: int = 0
    fabric_joined: bool = False


class Track(Struct, frozen=True):
    """A check's unbroken run of the same answer, which has not changed the verdict yet."""

    bad: bool
    since: float
    marker: float
    repeated: bool = False
    withholds: bool = False  # Whether it keeps a device from being called healthy.


def suspects_in(tracks: dict[str, Track]) -> set[str]:
    """The subjects with a check that looks bad, but has not lasted yet."""
    return {key.partition("/")[0] for key, track in tracks.items() if track.withholds}


class Sight(Struct, frozen=True):
    """A vendor's present spell of having a driver that answers."""

    since: float
    answered: frozenset[str] = frozenset()
    blind_since: float | None = None


class HealthState(Struct, frozen=True):
    memory: Memory
    started: float
    watches: dict[str, Watch] = {}
    tracks: dict[str, Track] = {}
    sights: dict[Vendor, Sight] = {}
    noticed: dict[str, float] = {}
    answering: dict[str, bool] = {}
    vetted: frozenset[str] = frozenset()
    counted: bool = True
    tenancy: Tenancy = Tenancy()
    verdict: Verdict = Verdict()
