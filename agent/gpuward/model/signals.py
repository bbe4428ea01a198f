"""Things that happened, as the kernel log or the driver reports them."""

from enum import StrEnum

from msgspec import Struct


class Kind(StrEnum):
    """What sort of report a signal is."""

    XID = "xid"
    SXID = "sxid"
    OFF_BUS = "off_bus"
    DCU_XID = "dcu_xid"
    DCU_EVENT = "dcu_event"
    REPORT = "report"  # A line with no code, which a pattern of the catalogue knows.
    # A line about the host. Its subject is a whole PCI address, a disk's name or the node.
    HOST = "host"
    RULE = "rule"  # A line that a site's rule has matched.
    BOOT = "boot"  # In a file's backlog: the lines before it are from an earlier boot.


class Signal(Struct, frozen=True, gc=False):
    """One error report from a driver: a line of the kernel's log, or an event of its library."""

    kind: Kind
    code: int | None
    subject: str  # A `Device.key`.
    text: str = ""  # The kernel's message. An event has none.
    # It was in the log before the agent began watching, and may have been repaired since.
    historic: bool = False
    reason: str = ""  # For a line that has no code, and is known by a pattern.
    instance: int | None = None  # The MIG GPU instance that an Xid names.
    # Where its line is in the log, as `LogPosition.inode` and the sequence number or offset.
    place: tuple[int, int] | None = None
    is_mild: bool = False  # This line of its reason is only ever a notice.

    @property
    def from_driver(self) -> bool:
        return not self.text

    @property
    def name(self) -> str:
        """As in `xid-79`: the fault's reason, for all but `off_bus`."""
        kind = self.kind.replace("_", "-")
        return self.reason or (kind if self.code is None else f"{kind}-{self.code}")


class LogPosition(Struct, frozen=True):
    """Where reading goes on: a sequence number in /dev/kmsg (`inode` 0), or an offset in a file.

    Until `caught_up`, what the log already holds when it is opened is historic.
    """

    inode: int = 0
    next: int = 0
    caught_up: bool = False

    def after_reboot(self) -> "LogPosition":
        """/dev/kmsg starts afresh. A file's unread lines could be from either boot."""
        return (
            LogPosition(self.inode, self.next) if self.inode else LogPosition(0, 0, self.caught_up)
        )
