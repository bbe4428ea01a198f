"""What a node remembers of its cards and cleared faults, in its state file and on its Node."""

from msgspec import Struct

from gpuward.model.devices import slot_of
from gpuward.model.faults import Fault, fault_key
from gpuward.model.interventions import Intervention, Silence
from gpuward.model.validation import Provisions
from gpuward.model.vendors import Vendor


class KnownCard(Struct, frozen=True, omit_defaults=True):
    """A card that this machine has had. `uuid` is empty if it has none of its own."""

    vendor: Vendor
    pci: str = ""  # Where it last was.
    uuid: str = ""
    serial: str = ""
    model: str = ""
    shares_slot: bool = False
    on_bus: bool = False  # It has been seen in sysfs, so that its absence there means something.
    boot_id: str = ""  # The last boot in which the driver listed it.
    # Cards that were seen together share this. It is empty for one known only from its fault.
    machine: str = ""
    is_new: bool = False  # It first appeared in this boot, and has not taken another's place.
    displaced: bool = False  # A new card is in its slot, so it is replaced unless it turns up.
    is_newcomer: bool = False  # It is new here or has been away, and is yet to be looked up.

    @property
    def slot(self) -> str:
        """As `Device.key`."""
        return self.pci if self.shares_slot else slot_of(self.pci)

    @property
    def id(self) -> str:
        """What its record is filed under."""
        return self.uuid or self.pci


class Repair(Struct, frozen=True):
    """A failure of a card that was mended, and when, in Unix time."""

    reason: str
    at: float


class Clearing(Struct, frozen=True, omit_defaults=True):
    """A fault that has cleared. If the state file missed that, this keeps it from coming back."""

    subject: str
    reason: str
    since: float  # The fault's.
    boot_id: str
    uuid: str = ""
    place: tuple[int, int] | None = None  # That of its last line in the kernel log.
    by_operator: bool = False
    uncorrected: float | None = None  # The card's ECC count at the time.
    card_was_here: bool = False  # If not, the card was not what an operator has judged.
    card_has_left: bool = False  # It ended only because its condemned card was taken out.

    @property
    def key(self) -> str:
        return fault_key(self.uuid or self.subject, self.reason)


class NodeRecord(Struct, frozen=True, omit_defaults=True):
    """What is kept on the Node, so that an agent can go on without its state file."""

    cards: tuple[KnownCard, ...] = ()
    links: dict[str, int] = {}  # By slot, a bit for each link that has been up.
    unlinked: tuple[str, ...] = ()  # The slots of cards whose peers' links are down by design.
    unsaved: bool = False  # The state file cannot be written.
    clearings: tuple[Clearing, ...] = ()  # Only while `unsaved`.
    had: Provisions | None = None  # `Validation.had`, while the node is yet to pass again.
    silences: tuple[Silence, ...] = ()
    maintenance: Intervention | None = None
    silenced: tuple[Fault, ...] = ()  # The faults that those two cover.
    incident_totals: dict[str, int] = {}  # Only while `unsaved`, so that no counter falls back.
    uncounted: tuple[str, ...] = ()  # The incidents that those totals are yet to take in.
    shared_uuids: tuple[str, ...] = ()  # Those that several cards give, and so name none.
