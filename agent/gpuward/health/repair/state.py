"""What the ladder remembers, in the state file and on the Node. A new field needs a default.

Times are by the ladder's own `Clock`, unless they are said to be Unix times.
"""

from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from gpuward.health.repair.acts import Card, Result
from gpuward.model.repair import Phase, Rung

DAY = 86400.0


class Clock(Struct, frozen=True, omit_defaults=True):
    """Seconds that only go forward, across reboots and whatever the wall clock does.

    It stands still from the last save of one boot to the first step of the next. So it can make
    a cap last longer, and never shorter.
    """

    boot_id: str = ""
    offset: float = 0  # This clock's time, less that boot's uptime.
    time: float = 0  # At the last change that was stored.

    def at(self, boot_id: str, uptime: float) -> "Clock":
        if boot_id != self.boot_id or uptime + self.offset < self.time - 1:
            return Clock(boot_id, self.time - uptime, self.time)
        return replace(self, time=max(self.time, uptime + self.offset))


class Stage(StrEnum):
    """How far an attempt has come."""

    COUNTED = "counted"  # It is being saved, and has not been begun.
    BEGUN = "begun"  # The reset is running, or the reboot has been asked for.
    INTERRUPTED = "interrupted"  # An earlier run counted it, and may have begun it.
    DONE = "done"  # The reset exited 0, or the node has booted.
    FAILED = "failed"
    UNKNOWN = "unknown"  # The agent ended during the reset.
    OVERDUE = "overdue"  # The reboot has not come in time, or was called off. It still may.


class Attempt(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One reset or one reboot."""

    id: str
    repair: str  # The `Repair.id` that it was part of.
    rung: Rung
    stage: Stage
    at: float  # When it reached `stage`.
    boot_id: str
    incidents: tuple[str, ...] = ()
    causes: tuple[tuple[str, str], ...] = ()  # Each incident's `Trouble.part` and reason.
    cards: tuple[Card, ...] = ()
    faults: tuple[str, ...] = ()  # The marks of the faults that it is to mend.
    detail: str = ""  # Why it failed.
    is_in_totals: bool = False  # If interrupted: whether `Ladder.acts` has counted it already.

    @property
    def is_pending(self) -> bool:
        """Whether it is about to be made, or is under way."""
        return self.stage in (Stage.COUNTED, Stage.BEGUN)

    @property
    def parts(self) -> set[str]:
        return {*(part for part, _ in self.causes), *(card.id for card in self.cards)}


class Repair(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A node's one repair. It lasts until the node is well, however many incidents come and go."""

    id: str
    incident: str
    reason: str
    subjects: tuple[str, ...] = ()
    since: float  # Unix time.
    began: float
    rung: Rung = Rung.NONE
    phase: Phase = Phase.WAITING
    cause: str = ""
    detail: str = ""
    way_out: str = ""
    deadline: float | None = None
    dry_run: bool = False
    asked_up_to: Rung | None = None  # From `gpuward repair`. It overrides `repair.up_to`.
    asked_at: float | None = None
    asked_for: tuple[str, ...] = ()  # The incidents open at that request, and their parts.
    # When each wait began, by its name. A wait that is over is dropped.
    timers: dict[str, float] = {}
    evicted: tuple[str, ...] = ()  # The UIDs of the last pods that were counted as evicted.
    needs_whole_node: bool = False
    is_handed_over: bool = False
    is_own_work: bool = False  # If the node is well now, our last act gets the credit.
    announced: str = ""  # "dry-run" or "real", once its start has had an event.
    stops: tuple[str, ...] = ()  # The causes that have had an event since the last act.


class Try(Struct, frozen=True):
    """The last act of one kind, so that it is not repeated too soon."""

    at: float
    result: Result | None = None
    detail: str = ""


class Ladder(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The ladder's state. Save it whenever `revision` has changed."""

    revision: int = 0
    node: str = ""
    clock: Clock = Clock()
    repair: Repair | None = None
    attempts: tuple[Attempt, ...] = ()  # The last day's, and any of an incident that is still open.
    persistence_off: tuple[Card, ...] = ()  # A reset may have left their persistence mode off.
    reboot_file: str = ""  # kured's file, if we may have created it.
    acts: dict[str, int] = {}  # Totals of "evict" (pods), "reset" and "reboot".
    outcomes: dict[str, int] = {}  # Totals of "repaired", "handed-over" and "stopped".
    tries: dict[str, Try] = {}  # By the act's class. Not stored, so they raise no revision.

    @property
    def is_idle(self) -> bool:
        """Whether only new facts can bring an act. The daily cap still needs an hourly step."""
        return not (self.repair or self.persistence_off or self.reboot_file or self.tries)

    @property
    def needs_whole_node(self) -> bool:
        """The whole Node is to be tainted, even under DRA, and to stay so even if it is well."""
        return self.repair is not None and self.repair.needs_whole_node

    @property
    def replacement_needed(self) -> bool:
        """What the condition `GPUReplacementNeeded` is to say."""
        return self.repair is not None and self.repair.is_handed_over


def for_node(ladder: Ladder) -> Ladder | None:
    """What the Node should keep. None once nothing in it matters."""
    is_real = ladder.repair is not None and not ladder.repair.dry_run
    if is_real or ladder.attempts or ladder.persistence_off or ladder.reboot_file:
        return replace(ladder, tries={})
    return None


def merge(stored: Ladder | None, on_node: Ladder | None, node: str) -> Ladder:
    """The ladder that a run starts with. Call it once the Node has been read, before `advance`.

    The later copy counts, with any attempt that only the other has. One that was counted and has
    no outcome is taken to have been made.
    """
    copies = [one for one in (stored, on_node) if one and one.node in ("", node)]
    if not copies:  # A cloned disk may have brought kured's file along, which is ours to remove.
        return Ladder(node=node, reboot_file=stored.reboot_file if stored else "")
    latest = max(copies, key=lambda one: one.revision)
    attempts = {
        attempt.id: replace(attempt, at=latest.clock.time)
        for one in copies
        for attempt in one.attempts
        if one is not latest and not _was_dropped(attempt, one, latest)
    }
    attempts |= {attempt.id: attempt for attempt in latest.attempts}
    return replace(
        latest,
        revision=latest.revision + 1,
        node=node,
        attempts=tuple(_after_a_restart(attempt) for attempt in attempts.values()),
        acts=_greatest([one.acts for one in copies]),
        outcomes=_greatest([one.outcomes for one in copies]),
        tries={},
    )


def _was_dropped(attempt: Attempt, earlier: Ladder, latest: Ladder) -> bool:
    """Whether the latest copy left it out on purpose: it has aged out, or was never made."""
    if latest.repair and latest.repair.id == attempt.repair:
        return True
    return max(earlier.clock.time, latest.clock.time) - attempt.at >= DAY


def _after_a_restart(attempt: Attempt) -> Attempt:
    if attempt.stage is Stage.COUNTED:
        return replace(attempt, stage=Stage.INTERRUPTED)
    if attempt.stage is Stage.BEGUN and attempt.rung is Rung.RESET:
        return replace(attempt, stage=Stage.INTERRUPTED, is_in_totals=True)
    return attempt


def _greatest(totals: list[dict[str, int]]) -> dict[str, int]:
    return {name: max(one.get(name, 0) for one in totals) for each in totals for name in each}
