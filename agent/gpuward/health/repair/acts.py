"""What the ladder asks its caller to do, and how that went."""

from enum import StrEnum

from msgspec import Struct

from gpuward.model.repair import OwnReset
from gpuward.model.vendors import Vendor


class Card(Struct, frozen=True, omit_defaults=True):
    """A card, by all the names that a reset needs."""

    subject: str
    vendor: Vendor
    uuid: str = ""
    pci: str = ""

    @property
    def id(self) -> str:
        return self.uuid or self.subject


class Pod(Struct, frozen=True):
    """A pod on this node that has not ended. The agent's own is left out."""

    namespace: str
    name: str
    uid: str
    is_daemon: bool = False  # A DaemonSet's or a mirror pod, which would only come back.
    is_terminating: bool = False
    opts_out: bool = False  # Its annotation says that it must not be evicted.

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


class Save(Struct, frozen=True):
    """Save the ladder in the state file and on the Node. It is done only if both confirm."""

    purpose: str


class Look(Struct, frozen=True):
    """Read the cluster and the holders afresh, past any cache, for the very next `Facts`."""

    purpose: str


class TakeLease(Struct, frozen=True):
    """Take a repair Lease. The result is `NOT_DONE` if none is free."""


class GiveBackLease(Struct, frozen=True):
    """Give the repair Lease back."""


class Evict(Struct, frozen=True):
    """Ask once for each pod's eviction. The outcome names those refused, and the reasons."""

    pods: tuple[Pod, ...]


class PauseOperands(Struct, frozen=True):
    """Pause these operands of the GPU Operator, as `Holder.operand` names them."""

    operands: tuple[str, ...]


class RestoreOperands(Struct, frozen=True):
    """Restore every operand that we have paused."""


class NoteReset(Struct, frozen=True):
    """Tell health, through `machine.note_reset`."""

    reset: OwnReset


class Reset(Struct, frozen=True):
    """Close the vendor's library, reset each card within `reset_timeout`, and open it again.

    Persistence mode is turned off for it, and back on. The result is `NOT_DONE` only if no
    command was run because a holder turned up at the last moment.
    """

    cards: tuple[Card, ...]


class RestorePersistence(Struct, frozen=True):
    """Turn persistence mode back on, after a reset that the agent did not see to its end."""

    cards: tuple[Card, ...]


class Reboot(Struct, frozen=True):
    """Run `repair.reboot_command`, or create `file`.

    The result is `UNKNOWN` if the command hung or was killed, as a shutdown would kill it.
    """

    file: str = ""


class RemoveRebootFile(Struct, frozen=True):
    """Remove the file that we created. It is done if the file is not there."""

    file: str


Act = (
    Save
    | Look
    | TakeLease
    | GiveBackLease
    | Evict
    | PauseOperands
    | RestoreOperands
    | NoteReset
    | Reset
    | RestorePersistence
    | Reboot
    | RemoveRebootFile
)


class Result(StrEnum):
    """How an act went."""

    DONE = "done"
    FAILED = "failed"
    NOT_DONE = "not-done"  # It was not tried, so it is not counted.
    UNKNOWN = "unknown"


class Outcome(Struct, frozen=True):
    """An act, and how it went."""

    act: Act
    result: Result = Result.DONE
    detail: str = ""  # Why it was not done, for people.
    evicted: frozenset[str] = frozenset()  # Of an `Evict` that was done in part: those pods' UIDs.
