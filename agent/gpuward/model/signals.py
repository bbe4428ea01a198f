"""Things that happened, as the kernel log or the driver reports them."""

from enum import StrEnum

from msgspec import Struct


class Kind(StrEnum):
    XID = "xid"
    SXID = "sxid"
    OFF_BUS = "off_bus"
    DCU_XID = "dcu_xid"
    DCU_EVENT = "dcu_event"


class Signal(Struct, frozen=True):
    """`subject` is a `Device.key`. `text` is the kernel's message; a driver event has none."""

    kind: Kind
    code: int | None
    subject: str
    text: str = ""
    # It was in the log before the agent began watching, and may have been repaired since.
    historic: bool = False

    @property
    def from_driver(self) -> bool:
        return not self.text
