"""What an operator has asked for that lasts: silences, maintenance and a pause."""

from msgspec import Struct


class Intervention(Struct, frozen=True, kw_only=True):
    """Who has asked for something, when and why."""

    why: str = ""
    by: str = ""
    since: float  # Unix time.


class Silence(Intervention, frozen=True, kw_only=True):
    """Until its end, the faults that it covers are only notices. An empty field covers any."""

    until: float
    reason: str = ""
    subject: str = ""
    uuid: str = ""  # It follows this card to another slot, and does not cover its replacement.
    name: str = ""  # What the subject is called, for people.

    @property
    def key(self) -> tuple[str, str]:
        return self.uuid or self.subject, self.reason

    @property
    def what(self) -> str:
        return f"{self.reason or 'every fault'} on {self.name or 'this node'}"

    def covers(self, reason: str, subject: str, uuid: str) -> bool:
        if self.reason not in ("", reason):
            return False
        return uuid == self.uuid if uuid and self.uuid else self.subject in ("", subject)
