"""One step of the ladder, while it is being worked out."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from msgspec.structs import replace

from gpuward.health.repair import acts
from gpuward.health.repair.acts import Act, Result
from gpuward.health.repair.causes import Cause
from gpuward.health.repair.facts import Facts, RepairPolicy, Trouble
from gpuward.health.repair.reports import RepairEvent
from gpuward.health.repair.state import Attempt, Ladder, Repair, Stage, Try
from gpuward.model.descriptions import first_few
from gpuward.model.moments import Moment
from gpuward.model.repair import Phase, Rung

# The seconds before an act is made again: after it was done, and after it was not.
RETRY: dict[type[Act], tuple[float, float]] = {
    acts.Save: (0, 10),
    acts.Look: (0, 5),
    acts.TakeLease: (1, 1),
    acts.GiveBackLease: (1, 5),
    acts.Evict: (5, 5),
    acts.PauseOperands: (5, 10),
    acts.RestoreOperands: (1, 5),
    acts.NoteReset: (0, 1),
    acts.Reset: (0, 20),
    acts.RestorePersistence: (0, 30),
    acts.RemoveRebootFile: (0, 5),
}
FORGET_TRIES = 120.0  # Seconds.
MOST_NAMES = 5


class Move(NamedTuple):
    """What the repair is to be doing after this step. What it does not keep is given back."""

    phase: Phase
    detail: str
    cause: Cause | None = None
    deadline: float | None = None
    act: Act | None = None
    keeps_lease: bool = False
    keeps_operands: bool = False  # They stay paused.


class Turn:
    """The change from one `Ladder` to the next, while it is being made."""

    def __init__(self, ladder: Ladder, facts: Facts, policy: RepairPolicy, now: Moment) -> None:
        self.facts, self.health, self.policy, self.now = facts, facts.health, policy, now
        clock = ladder.clock.at(facts.health.boot_id, now.uptime)
        self.time = clock.time
        # An attempt that has not begun is taken out, and `moves` puts it back only if it is still
        # wanted. So an obstacle that turns up before the act does not use the attempt up.
        self.counted = next((one for one in ladder.attempts if one.stage is Stage.COUNTED), None)
        attempts = tuple(one for one in ladder.attempts if one is not self.counted)
        tries = {
            name: one for name, one in ladder.tries.items() if self.time - one.at < FORGET_TRIES
        }
        self.ladder = replace(ladder, clock=clock, attempts=attempts, tries=tries)
        self.events: list[RepairEvent] = []

    @property
    def repair(self) -> Repair:
        assert self.ladder.repair is not None
        return self.ladder.repair

    @property
    def attempts(self) -> list[Attempt]:
        """The attempts of the present repair."""
        repair = self.ladder.repair
        return [one for one in self.ladder.attempts if repair and one.repair == repair.id]

    def change(self, **changes: Any) -> None:
        self.ladder = replace(self.ladder, **changes)

    def change_repair(self, **changes: Any) -> None:
        self.change(repair=replace(self.repair, **changes))

    def count_act(self, name: str, more: int = 1) -> None:
        self.change(acts={**self.ladder.acts, name: self.ladder.acts.get(name, 0) + more})

    def count_outcome(self, name: str) -> None:
        self.change(outcomes={**self.ladder.outcomes, name: self.ladder.outcomes.get(name, 0) + 1})

    def timer(self, name: str) -> float:
        """When that wait began. The first call starts it."""
        if name not in self.repair.timers:
            self.change_repair(timers={**self.repair.timers, name: self.time})
        return self.repair.timers[name]

    def drop_timers(self, *names: str) -> None:
        timers = {name: at for name, at in self.repair.timers.items() if name not in names}
        self.change_repair(timers=timers)

    def is_asked_for(self, trouble: Trouble) -> bool:
        return not {trouble.incident, trouble.part}.isdisjoint(self.repair.asked_for)

    def limit_for(self, trouble: Trouble) -> Rung:
        asked = self.repair.asked_up_to
        return asked if asked and self.is_asked_for(trouble) else self.policy.up_to

    def note_try(self, act: Act, result: Result | None = None, detail: str = "") -> None:
        self.change(tries={**self.ladder.tries, type(act).__name__: Try(self.time, result, detail)})

    def last_try(self, kind: type[Act]) -> Try | None:
        return self.ladder.tries.get(kind.__name__)

    def is_due(self, kind: type[Act]) -> bool:
        last = self.last_try(kind)
        if last is None:
            return True
        after_success, after_failure = RETRY[kind]
        return self.time - last.at >= (
            after_success if last.result is Result.DONE else after_failure
        )

    def failure_of(self, kind: type[Act]) -> str:
        """Why its last try was not done. Empty if it was."""
        last = self.last_try(kind)
        if last is None or last.result in (None, Result.DONE):
            return ""
        return last.detail or "no reason was given"

    def check_before(self, purpose: str) -> Act | None:
        """The save and then the look that precede whatever disturbs the node.

        None once both have just been made. Any step in between starts them again.
        """
        outcome = self.facts.outcome
        done = outcome.act if outcome and outcome.result is Result.DONE else None
        if done == acts.Look(purpose):
            return None
        return acts.Look(purpose) if done == acts.Save(purpose) else acts.Save(purpose)


def listed(names: Iterable[str]) -> str:
    return first_few(sorted(set(names)), MOST_NAMES)
