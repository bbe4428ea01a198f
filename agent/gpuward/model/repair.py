"""How far the repair of a node has come, in its public form."""

from enum import StrEnum

from msgspec import Struct


class Rung(StrEnum):
    """A step of the repair ladder, from the mildest to the gravest."""

    NONE = "none"
    RESET = "reset"
    REBOOT = "reboot"
    REPLACE = "replace"


class Phase(StrEnum):
    """What a repair is doing now."""

    WAITING = "waiting"  # For work to end, or for a pause such as a driver upgrade to pass.
    QUEUED = "queued"  # For a repair Lease.
    EVICTING = "evicting"
    RESETTING = "resetting"
    REBOOTING = "rebooting"
    PROVING = "proving"
    HANDED_OVER = "handed-over"  # Nothing on the node can mend it.
    STOPPED = "stopped"  # It needs a person.


class RepairStatus(Struct, frozen=True, kw_only=True):
    """A repair that is under way or has come to a halt. Its members are public."""

    incident: str
    reason: str  # The incident's.
    subjects: tuple[str, ...]
    rung: Rung
    phase: Phase
    since: float  # When the repair began, in Unix time.
    detail: str  # What it is doing or waiting for, or why it stopped, for people.
    cause: str = ""  # Why it waits or has stopped, as a metric's label.
    way_out: str = ""
    deadline: float | None = None  # Of this phase, in Unix time.
    dry_run: bool = False  # Nothing is done: this is what would be.

    @property
    def is_halted(self) -> bool:
        """The agent does no more by itself."""
        return self.phase in (Phase.STOPPED, Phase.HANDED_OVER)

    @property
    def summary(self) -> str:
        phase = self.phase.replace("-", " ")
        if self.dry_run:
            return f"only observed: {self.detail}"
        return self.detail if self.detail.startswith(phase) else f"{phase}: {self.detail}"


class OwnReset(Struct, frozen=True):
    """A reset that the agent itself makes, as health is told of it before and after."""

    id: str
    subjects: tuple[str, ...]
    is_over: bool = False
    has_succeeded: bool = False  # Its command exited 0.
    faults: tuple[str, ...] = ()  # The failures that it is for, by `own_resets.mark_of`.
