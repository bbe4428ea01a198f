"""Writes each step's phase into the repair, with an event for its start, its stops and its end."""

from gpuward.health.repair import reports
from gpuward.health.repair.causes import WAYS_OUT, Cause
from gpuward.health.repair.reports import RepairEvent
from gpuward.health.repair.turn import Move, Turn
from gpuward.model.events import EventType
from gpuward.model.repair import Phase

_AFTER_HANDING_OVER = "Replace the card or the node. The condition goes once the node is well."


def enter(turn: Turn, move: Move) -> None:
    was_handed_over = turn.repair.phase is Phase.HANDED_OVER
    way_out = WAYS_OUT[move.cause] if move.cause else ""
    if move.cause is Cause.WORK and turn.policy.evict_after is not None:
        way_out = "Pods that outlast `repair.evict_after` are evicted."
    turn.change_repair(
        phase=move.phase,
        cause=str(move.cause or ""),
        detail=move.detail,
        way_out=_AFTER_HANDING_OVER if move.phase is Phase.HANDED_OVER else way_out,
        deadline=move.deadline,
    )
    _announce(turn)
    repair = turn.repair
    if move.phase is Phase.HANDED_OVER and not was_handed_over:
        turn.count_outcome("handed-over")
        _report(turn, EventType.REPAIR_FINISHED, "has handed the node over", "handed-over")
    elif move.phase is Phase.STOPPED and repair.cause not in repair.stops:
        turn.change_repair(stops=(*repair.stops, repair.cause))
        turn.count_outcome("stopped")
        _report(turn, EventType.REPAIR_STOPPED, "has stopped")


def _announce(turn: Turn) -> None:
    """Reports the start once, and again if a repair that was only observed becomes real."""
    repair = turn.repair
    if repair.dry_run and not repair.announced:
        turn.change_repair(announced="dry-run")
        _report(turn, EventType.REPAIR_STARTED, "is only observed")
    elif not repair.dry_run and repair.announced != "real":
        turn.change_repair(announced="real")
        _report(turn, EventType.REPAIR_STARTED, "has started")


def end(turn: Turn, outcome: str, why: str) -> None:
    turn.change_repair(detail=why, cause="", way_out="", deadline=None)
    if turn.repair.announced:
        verb = "has succeeded" if outcome == "repaired" else "is called off"
        _report(turn, EventType.REPAIR_FINISHED, verb, outcome)
    turn.change(repair=None)


def _report(turn: Turn, kind: EventType, verb: str, outcome: str = "") -> None:
    status = reports.status(turn.ladder, turn.now)
    assert status is not None
    message = f"The repair of {status.reason} {verb}: {status.detail}."
    if kind is not EventType.REPAIR_STARTED and status.way_out:
        message += f" {status.way_out}"
    turn.events.append(RepairEvent(kind, status, message, outcome))
