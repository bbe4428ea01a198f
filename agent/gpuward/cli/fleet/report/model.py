"""The report. Its members are public, as the JSON. Times are Unix time, and None is unknown."""

from enum import StrEnum

from msgspec import Struct, field


class State(StrEnum):
    """How an incident stands at the end of the window."""

    ENDED = "ended"
    OPEN = "open"
    UNKNOWN = "unknown"  # Its node stopped telling of it before it had ended.


class Incident(Struct, kw_only=True):
    """One incident that stood in the window, as it was last described."""

    id: str
    node: str
    reason: str
    kind: str = field(name="class")
    severity: str
    action: str
    uuid: str
    serial: str
    device: str  # The PCI slot, or the name of a part that is no accelerator.
    common: bool  # Several cards fell off the bus together.
    start: float
    end: float | None
    state: State
    last_seen: float
    failed_at: float | None  # Later than `start` if it began as degraded.
    repaired_at: float | None  # Earlier than `end` if a lesser fault outlasted the failure.
    device_hours_lost: float | None = 0.0  # It stays 0 for a degraded device, which still works.
    pods: list[str] = []


class Cause(Struct, frozen=True, kw_only=True):
    """The incidents with one reason. One from before the window adds hours, and is not counted."""

    reason: str
    kind: str = field(name="class")
    incidents: int
    failures: int
    device_hours_lost: float | None
    median_repair_seconds: float | None


class Period(Struct, frozen=True, kw_only=True):
    """One part of the window, such as a day."""

    start: float
    end: float
    incidents: int | None
    failures: int | None
    is_complete: bool  # Prometheus has the agents' series for all of it.


class Totals(Struct, frozen=True, kw_only=True):
    """The figures of the whole fleet. A failure is an incident with the severity `failed`."""

    incidents: int | None = None  # That began in the window.
    failures: int | None = None
    carried_over: int | None = None  # They began earlier.
    still_open: int | None = None
    device_hours_watched: float | None = None
    device_hours_lost: float | None = None
    seconds_between_failures: float | None = None
    node_hours_between_failures: float | None = None
    device_hours_between_failures: float | None = None
    repairs: int | None = None  # Failures that ended in the window.
    median_repair_seconds: float | None = None
    mean_repair_seconds: float | None = None
    longest_repair_seconds: float | None = None


class RepeatCard(Struct, frozen=True, kw_only=True):
    """A card that has failed more than once."""

    uuid: str
    serial: str
    failures: int
    nodes: list[str]
    reasons: list[str]


class RepeatNode(Struct, frozen=True, kw_only=True):
    """A node that has had more than one failure."""

    node: str
    failures: int
    cards: int  # How many different ones failed.
    reasons: list[str]
    is_suspect: bool  # So many that the node itself may be to blame.


class CardToReturn(Struct, frozen=True, kw_only=True):
    """A card that no repair will mend."""

    uuid: str
    serial: str
    reason: str
    since: float
    condemned_on: str
    now_in: str | None  # Where it was last seen, or None if it has been taken out of there.
    sources: list[str]  # `prometheus`, `records` or both.


class IdlePod(Struct, frozen=True, kw_only=True):
    """A pod that held devices and did not use them."""

    namespace: str
    pod: str
    nodes: list[str]
    devices: int
    device_hours: float


class UnusedDevice(Struct, frozen=True, order=True):
    """A device that did no work in the window."""

    node: str
    vendor: str
    gpu: str
    uuid: str


class Idle(Struct, frozen=True):
    """Devices that did nothing."""

    held_device_hours: float | None = None
    pods: list[IdlePod] | None = None
    unused_devices: list[UnusedDevice] | None = None


class GapKind(StrEnum):
    """Why the report may lack something."""

    BEFORE_DATA = "before-data"
    PROMETHEUS_DOWN = "prometheus-down"
    NO_AGENT_SCRAPED = "no-agent-scraped"
    NODE_NOT_SCRAPED = "node-not-scraped"
    NODE_CAME_OR_WENT = "node-came-or-went"
    TARGET_DOWN = "target-down"
    OLD_AGENT = "old-agent"
    INCIDENTS_MISSED = "incidents-missed"
    END_UNKNOWN = "end-unknown"
    DEVICES_UNKNOWN = "devices-unknown"
    USE_UNKNOWN = "use-unknown"
    SEVERAL_SOURCES = "several-sources"
    RECORDS_UNREAD = "records-unread"
    WARNING = "warning"


class Gap(Struct, frozen=True):
    """Something that the report could not see."""

    kind: GapKind
    message: str
    nodes: list[str] = []
    start: float | None = None
    end: float | None = None


class Report(Struct, frozen=True, kw_only=True):
    """All that `fleet report` found."""

    start: float
    end: float
    prometheus: str
    nodes: int | None = None
    devices: int | None = None
    totals: Totals = Totals()
    causes: list[Cause] | None = None
    periods: list[Period] = []
    repeat_cards: list[RepeatCard] | None = None
    repeat_nodes: list[RepeatNode] | None = None
    cards_to_return: list[CardToReturn] | None = None
    idle: Idle = Idle()
    incidents: list[Incident] | None = None
    gaps: list[Gap] = []
