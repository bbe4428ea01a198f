"""What the agent and a sampler say to each other: one JSON line for each message."""

from msgspec import Struct

from gpuward.model.devices import MAX_DEVICES, Device
from gpuward.model.problems import ProblemCode
from gpuward.model.vendors import Vendor

# A row for each device, then rows for the threads that serve them all. Those hold no readings:
# they exist so that a crash can be charged to them.
EVENTS_ROW = MAX_DEVICES
SURVEY_ROW = MAX_DEVICES + 1
PEERS_ROW = MAX_DEVICES + 2
ROWS = MAX_DEVICES + 3
# For `Job.probe`.
EVERY_DEVICE = -1


class Library(Struct, frozen=True):
    """`trusted`: the user named it, so every card that it lists is taken."""

    path: str
    trusted: bool
    dmi_path: str | None = None


class Job(Struct, frozen=True):
    """With `probe` set, the sampler only reads that device a few times, to see if it survives."""

    vendor: Vendor
    library: Library
    interval: float
    skip: frozenset[int] = frozenset()
    probe: int | None = None
    extras: frozenset[str] = frozenset()  # What is read only on request.


class Message(Struct, frozen=True, tag=True):
    pass


class Opened(Message, frozen=True):
    count: int


class Unavailable(Message, frozen=True):
    """`code` is the vendor's return code, if it gave one. It is 0 if it only lists no device."""

    reason: str
    code: int | None = None
    problem: ProblemCode = ProblemCode.DRIVER_UNUSABLE


class Described(Message, frozen=True):
    """Rows are laid out for this description while they carry its `generation`."""

    device: Device
    generation: int


class Foreign(Message, frozen=True):
    """Another vendor's card."""

    index: int


class StatusChanged(Message, frozen=True):
    index: int


class DriverEvent(Message, frozen=True):
    """An Xid on NVIDIA, and a notification's type on a DCU."""

    index: int
    code: int
    instance: int | None = None  # The MIG GPU instance that it concerns.


class PeerStatuses(Message, frozen=True):
    """NVML's peer-to-peer status by the indexes of two GPUs. It stands for `lifetime` seconds."""

    statuses: dict[int, dict[int, int]]
    lifetime: float


class Outdated(Message, frozen=True):
    """The library must be opened afresh."""

    reason: str


class Survived(Message, frozen=True):
    pass


class Admit(Message, frozen=True):
    """From the agent: start the thread of a row that was skipped."""

    row: int


Report = (
    Opened
    | Unavailable
    | Described
    | Foreign
    | StatusChanged
    | DriverEvent
    | PeerStatuses
    | Outdated
    | Survived
)
