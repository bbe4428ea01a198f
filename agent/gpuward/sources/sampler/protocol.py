"""The messages between the agent and a sampler. All but `Admit` come from the sampler."""

from msgspec import Struct

from gpuward.model.devices import MAX_DEVICES, Device
from gpuward.model.problems import ProblemCode
from gpuward.model.vendors import Vendor

# The shared memory has a row for each device, then one for each thread that serves all devices.
# Those last rows hold no readings. They only record which thread caused a crash.
EVENTS_ROW = MAX_DEVICES
SURVEY_ROW = MAX_DEVICES + 1
PEERS_ROW = MAX_DEVICES + 2
ROWS = MAX_DEVICES + 3
# As `Job.probe`: try every device that is not skipped.
EVERY_DEVICE = -1


class Library(Struct, frozen=True):
    """A vendor's library that has been found, and is worth trying."""

    path: str
    trusted: bool  # The user named it, so every card that it lists is taken for the vendor's.
    dmi_path: str | None = None  # Hygon's libhydmi, which goes with its ROCm SMI.


class Job(Struct, frozen=True):
    """What a sampler is to do. It is given once, when the sampler starts."""

    vendor: Vendor
    library: Library
    interval: float
    skip: frozenset[int] = frozenset()  # Rows whose threads start only on an `Admit`.
    probe: int | None = None  # Only read this device a few times, to see if that crashes or hangs.
    extras: frozenset[str] = frozenset()  # What is read only on request.


class Message(Struct, frozen=True, tag=True):
    """The base of all messages. The JSON of each carries the name of its class."""


class Opened(Message, frozen=True):
    """The library is open, and lists this many devices."""

    count: int


class Unavailable(Message, frozen=True):
    """The library cannot be used, so the sampler ends."""

    reason: str
    code: int | None = None  # The library's return code, if any. 0 if it only lists no device.
    problem: ProblemCode = ProblemCode.DRIVER_UNUSABLE


class Described(Message, frozen=True):
    """A device's identity and parts, when they are first known and whenever they change."""

    device: Device
    generation: int  # A row that carries this number is laid out for this description.


class ForeignDevice(Message, frozen=True):
    """The device at this index is another vendor's, and is not read."""

    index: int


class StatusChanged(Message, frozen=True):
    """A device has started or stopped answering. Its row has the details."""

    index: int


class DriverEvent(Message, frozen=True):
    """An event that the library has reported for a device."""

    index: int
    code: int  # An Xid on NVIDIA, and a notification's type on a DCU.
    instance: int | None = None  # The MIG GPU instance that it concerns.


class PeerStatuses(Message, frozen=True):
    """The status of peer-to-peer access between each two GPUs."""

    statuses: dict[int, dict[int, int]]  # By the indexes of the two GPUs.
    lifetime: float  # For how many seconds they are valid.


class Outdated(Message, frozen=True):
    """The library must be opened again, so the sampler ends."""

    reason: str


class Survived(Message, frozen=True):
    """A probe has made all its calls."""


class Admit(Message, frozen=True):
    """From the agent: start the thread of a row that was skipped."""

    row: int


SamplerMessage = (
    Opened
    | Unavailable
    | Described
    | ForeignDevice
    | StatusChanged
    | DriverEvent
    | PeerStatuses
    | Outdated
    | Survived
)
