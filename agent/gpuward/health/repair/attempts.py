"""Moves each reset and reboot through its stages, and drops it once no rule needs it."""

from msgspec.structs import replace

from gpuward.health.repair import acts
from gpuward.health.repair.acts import Outcome, Result
from gpuward.health.repair.state import DAY, Attempt, Stage
from gpuward.health.repair.turn import Turn
from gpuward.model.repair import OwnReset, Rung

# The stage that an act's result leads to. A reboot is done only once the boot id has changed.
_STAGES = {
    (Rung.RESET, Result.DONE): Stage.DONE,
    (Rung.RESET, Result.FAILED): Stage.FAILED,
    (Rung.RESET, Result.UNKNOWN): Stage.UNKNOWN,
    (Rung.REBOOT, Result.DONE): Stage.BEGUN,
    (Rung.REBOOT, Result.FAILED): Stage.FAILED,
    (Rung.REBOOT, Result.NOT_DONE): Stage.FAILED,
    (Rung.REBOOT, Result.UNKNOWN): Stage.BEGUN,
}
# Besides its command, a reset closes the library, changes persistence mode and opens it again.
RESET_OVERHEAD = 120.0
LONGEST_DETAIL = 600
MOST_EVICTED = 256


def follow(turn: Turn) -> None:
    if outcome := turn.facts.outcome:
        _take_outcome(turn, outcome)
    for attempt in turn.ladder.attempts:
        _follow_in_time(turn, attempt)
    turn.change(attempts=tuple(one for one in turn.ladder.attempts if _is_still_needed(turn, one)))


def under_way(turn: Turn) -> Attempt | None:
    return next((one for one in turn.ladder.attempts if one.stage is Stage.BEGUN), None)


def deadline_of(turn: Turn, attempt: Attempt) -> float:
    if attempt.rung is Rung.REBOOT:
        return attempt.at + turn.policy.reboot_timeout
    return attempt.at + turn.policy.reset_timeout * len(attempt.cards) + RESET_OVERHEAD


def move_to(turn: Turn, attempt: Attempt, stage: Stage, detail: str = "") -> None:
    moved = replace(attempt, stage=stage, at=turn.time, detail=detail[:LONGEST_DETAIL])
    turn.change(
        attempts=tuple(moved if one.id == moved.id else one for one in turn.ladder.attempts)
    )
    if moved in turn.attempts and stage in (Stage.DONE, Stage.UNKNOWN):
        turn.change_repair(is_own_work=True, timers={}, stops=())


def own_reset_of(attempt: Attempt) -> OwnReset:
    return OwnReset(
        attempt.id,
        tuple(card.subject for card in attempt.cards),
        is_over=not attempt.is_pending,
        has_succeeded=attempt.stage is Stage.DONE,
        faults=attempt.faults,
    )


def _take_outcome(turn: Turn, outcome: Outcome) -> None:
    turn.note_try(outcome.act, outcome.result, outcome.detail[:LONGEST_DETAIL])
    match outcome.act:
        case acts.Reset() | acts.Reboot():
            _end_act(turn, outcome)
        case acts.Evict(pods) if turn.ladder.repair:
            is_done = outcome.result is Result.DONE
            evicted = {pod.uid for pod in pods} if is_done else set(outcome.evicted)
            if new := sorted(evicted.difference(turn.repair.evicted)):
                turn.count_act("evict", len(new))
                turn.change_repair(evicted=(*turn.repair.evicted, *new)[-MOST_EVICTED:])
        # Once the repair is over a failure is not retried: the card has left, or has no such mode.
        case acts.RestorePersistence() if outcome.result is Result.DONE or not turn.ladder.repair:
            turn.change(persistence_off=())
        case acts.RemoveRebootFile() if outcome.result is Result.DONE:
            turn.change(reboot_file="")
        case _:
            pass


def _end_act(turn: Turn, outcome: Outcome) -> None:
    attempt = under_way(turn)
    if attempt is None:
        return
    if attempt.rung is Rung.RESET and outcome.result is Result.NOT_DONE:
        turn.change(attempts=tuple(one for one in turn.ladder.attempts if one is not attempt))
        turn.count_act(attempt.rung, -1)
    else:
        move_to(turn, attempt, _STAGES[attempt.rung, outcome.result], outcome.detail)


def _follow_in_time(turn: Turn, attempt: Attempt) -> None:
    has_booted = attempt.boot_id != turn.health.boot_id
    is_late = attempt.stage is Stage.BEGUN and turn.time >= deadline_of(turn, attempt)
    if attempt.stage is Stage.INTERRUPTED:
        if attempt.rung is Rung.RESET:
            move_to(turn, attempt, Stage.UNKNOWN, "the agent ended before it had seen the result")
        else:
            move_to(turn, attempt, Stage.DONE if has_booted else Stage.BEGUN)
        if not attempt.is_in_totals:
            turn.count_act(attempt.rung)
    elif attempt.rung is Rung.RESET:
        if attempt.stage is Stage.BEGUN and (is_late or has_booted):
            move_to(turn, attempt, Stage.UNKNOWN, "it gave no result in time")
    elif has_booted and attempt.stage in (Stage.BEGUN, Stage.OVERDUE):
        move_to(turn, attempt, Stage.DONE)
    elif is_late:
        late = (
            f"the node has not rebooted within {turn.policy.reboot_timeout:g} s of being asked to"
        )
        move_to(turn, attempt, Stage.OVERDUE, late)


def _is_still_needed(turn: Turn, attempt: Attempt) -> bool:
    """It is kept for a day, through a repair begun in that day, and while its incident lasts."""
    repair, health = turn.ladder.repair, turn.health
    if (repair.began if repair else turn.time) - attempt.at < DAY or not health.is_ready:
        return True
    return not health.open_incidents.isdisjoint(attempt.incidents)
