"""What an operator has asked for that lasts: silences, maintenance and a pause."""

from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct


class PauseCause(StrEnum):
    """For whom the agent has closed a driver's library."""

    ADMIN = "admin"
    RESET = "reset"
    GPU_OPERATOR = "gpu-operator"
    PASSTHROUGH = "passthrough"


class Part(NamedTuple):
    """A subject, with what is known of the card or NIC that is there."""

    subject: str
    uuid: str = ""
    serial: str = ""


class Intervention(Struct, frozen=True, kw_only=True):
    """Who has asked for something, when and why."""

    why: str = ""
    by: str = ""
    since: float  # Unix time.

    @property
    def signature(self) -> str:
        """Who and why, to end a sentence with."""
        by = f", by {self.by}" if self.by else ""
        return f"{by}: {self.why}" if self.why else by


class Silence(Intervention, frozen=True, kw_only=True):
    """Until its end, the faults that it covers are only notices. An empty field covers any."""

    until: float
    reason: str = ""
    subject: str = ""
    uuid: str = ""  # It follows this card to another slot, and does not cover its replacement.
    # Where there is no UUID, what tells the part from its replacement: a serial, or a NIC's GUID.
    serial: str = ""
    name: str = ""  # What the subject was called at the start, for people.
    # `since` by the machine's uptime, which a jump of the wall clock does not move.
    boot_id: str = ""
    uptime: float = 0

    @property
    def key(self) -> tuple[str, str]:
        return self.uuid or self.subject, self.reason

    @property
    def what(self) -> str:
        return f"{self.reason or 'every fault'} on {self.name or 'this node'}"

    def is_on(self, part: Part) -> bool:
        """Whether it was given for this very part."""
        if part.uuid and self.uuid:
            return part.uuid == self.uuid
        is_another = part.serial and self.serial and part.serial != self.serial
        return part.subject == self.subject and not is_another

    def covers(self, reason: str, part: Part) -> bool:
        return self.reason in ("", reason) and (not self.subject or self.is_on(part))
