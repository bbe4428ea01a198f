"""The ladder's steps: how a repair begins, is proved and ends. `__init__` has the theory."""

from typing import NamedTuple

from msgspec.structs import replace

from gpuward.health.repair import attempts, guards, moves, phases, planning, rungs, tidying
from gpuward.health.repair.acts import Act, Reboot, Reset
from gpuward.health.repair.causes import BY_A_PERSON, Cause, Obstacle
from gpuward.health.repair.facts import Facts, RepairPolicy, Trouble
from gpuward.health.repair.reports import Plan, RepairEvent
from gpuward.health.repair.rungs import Target
from gpuward.health.repair.state import Attempt, Ladder, Repair, Stage
from gpuward.health.repair.turn import Move, Turn, listed
from gpuward.model.moments import Moment
from gpuward.model.quarantine import Mode
from gpuward.model.repair import Phase, Rung

# While anything is timed, the clock is saved this often, so that a reboot loses little of it.
CLOCK_SAVE_SECONDS = 3600.0
NOTHING_TO_REPAIR = (
    "the node has no failed incident that a reset, a reboot or a new part is meant for "
    "(drills, notices and silenced faults do not count)"
)


class Step(NamedTuple):
    """The next ladder, the one thing to do now, and the events to publish."""

    ladder: Ladder
    act: Act | None
    events: list[RepairEvent]


class RefusedError(Exception):
    """A repair that a person has asked for cannot begin. The text says why."""


def advance(ladder: Ladder, facts: Facts, policy: RepairPolicy, now: Moment) -> Step:
    turn = Turn(ladder, facts, policy, now)
    attempts.follow(turn)
    move = None
    if facts.health.is_ready:
        troubles = _troubles(turn)
        if turn.ladder.repair is None and troubles and policy.up_to is not Rung.NONE:
            _begin(turn, troubles[0])
        if turn.ladder.repair and (move := _next_move(turn)):
            phases.enter(turn, move)
    act = move.act if move else None
    if not isinstance(act, Reset | Reboot):  # These are marked as begun, so they go first.
        act = tidying.next_act(turn, move) or act
    if act:
        turn.note_try(act)
    return _finish(turn, ladder, act)


def ask(
    ladder: Ladder, facts: Facts, policy: RepairPolicy, now: Moment, up_to: Rung | None = None
) -> Step:
    """`gpuward repair`. Its step has no act, so `advance` is to follow. Raises RefusedError."""
    turn = Turn(ladder, facts, policy, now)
    if not (ladder.repair or _troubles(turn)):
        raise RefusedError(NOTHING_TO_REPAIR)
    if facts.cluster is None:
        why = facts.why_unknown or "there is none, or it cannot be reached"
        raise RefusedError(f"no repair is made without the API server: {why}")
    # Refused rather than queued, since a reset hours later would surprise whoever asked.
    if obstacle := next((one for one in guards.hands_off(turn) if one.cause in BY_A_PERSON), None):
        raise RefusedError(str(obstacle))
    _take_request(turn, up_to)
    return _finish(turn, ladder, None)


def plan(
    ladder: Ladder, facts: Facts, policy: RepairPolicy, now: Moment, up_to: Rung | None = None
) -> Plan:
    """`gpuward repair --dry-run`: what `ask` would lead to."""
    turn = Turn(ladder, facts, policy, now)
    if not (ladder.repair or _troubles(turn)):
        return Plan(up_to=_asked_limit(policy, up_to), summary=f"nothing: {NOTHING_TO_REPAIR}")
    _take_request(turn, up_to)
    target = None if attempts.under_way(turn) else rungs.choose(turn)
    if target:
        _aim_at(turn, target)
    repair = turn.repair
    return Plan(
        up_to=_asked_limit(policy, up_to),
        incident=repair.incident,
        reason=repair.reason,
        subjects=repair.subjects,
        rung=target.rung if target else repair.rung,
        steps=tuple(planning.steps(turn, target)) if target else (),
        blockers=tuple(map(str, planning.blockers(turn, target))) if target else (),
        summary=planning.summary(turn, target) if target else f"nothing more: {repair.detail}",
    )


def _troubles(turn: Turn) -> list[Trouble]:
    """The incidents for which a repair can begin."""
    return [one for one in turn.health.troubles if not (one.is_mending or one.is_doubted)]


def _asked_limit(policy: RepairPolicy, up_to: Rung | None) -> Rung:
    return up_to or (Rung.RESET if policy.up_to is Rung.NONE else policy.up_to)


def _take_request(turn: Turn, up_to: Rung | None) -> None:
    """A person's request starts every wait anew, but grants no second reset or reboot."""
    if turn.ladder.repair is None:
        _begin(turn, _troubles(turn)[0])
    names = {name for one in turn.health.troubles for name in (one.incident, one.part)}
    turn.change_repair(
        asked_up_to=_asked_limit(turn.policy, up_to),
        asked_at=turn.time,
        asked_for=tuple(sorted(names.union(turn.repair.asked_for, [turn.repair.incident]))),
        timers={},
        stops=(),
    )
    if turn.repair.phase is Phase.STOPPED:  # Or `repair --wait` would end on the old stop.
        detail = "taken up again"
        turn.change_repair(phase=Phase.WAITING, cause="", detail=detail, way_out="", deadline=None)


def _is_observing(turn: Turn) -> bool:
    if turn.facts.cluster:
        return turn.facts.cluster.mode is Mode.OBSERVE
    return turn.health.quarantine is not None and turn.health.quarantine.dry_run


def _begin(turn: Turn, trouble: Trouble) -> None:
    repair = Repair(
        id=f"{trouble.incident}-{turn.ladder.revision}",
        incident=trouble.incident,
        reason=trouble.reason,
        subjects=(trouble.subject,),
        since=turn.now.wall,
        began=turn.time,
        rung=trouble.rung,
        detail="beginning",
        dry_run=_is_observing(turn),
    )
    turn.change(repair=repair)


def _next_move(turn: Turn) -> Move | None:
    """None once the repair has ended."""
    is_off = turn.policy.up_to is Rung.NONE and turn.repair.asked_up_to is None
    if (attempt := attempts.under_way(turn)) and not _call_off(turn, attempt, is_off=is_off):
        retaking = None if is_off else moves.lease_to_retake(turn, attempt)
        return moves.in_progress(turn, attempt)._replace(act=retaking)
    if is_off:
        phases.end(turn, "called-off", "repairs have been turned off")
        return None
    target = rungs.choose(turn)
    if target is None or target.rung is not Rung.REBOOT or target.obstacle:
        turn.change_repair(needs_whole_node=False)
    if target is None and (_has_ended(turn) or _ends_unproved(turn)):
        return None
    if turn.repair.is_handed_over and _stays_handed_over(turn):
        return Move(Phase.HANDED_OVER, turn.repair.detail)
    turn.change_repair(is_handed_over=False)
    if target is None:
        return _prove(turn)
    _aim_at(turn, target)
    if _is_observing(turn):
        turn.change_repair(dry_run=True, needs_whole_node=False, timers={})
        return Move(Phase.WAITING, planning.summary(turn, target), Cause.SWITCH)
    turn.change_repair(dry_run=False)
    return moves.towards(turn, target)


def _aim_at(turn: Turn, target: Target) -> None:
    subjects = {*(one.subject for one in target.troubles), *(one.subject for one in target.cards)}
    subjects.update(turn.repair.subjects)
    rung = min(target.rung, turn.limit_for(target.troubles[0]), key=rungs.height)
    if rung is not turn.repair.rung:
        turn.drop_timers("evict", "operands")
    turn.drop_timers("prove")
    turn.change_repair(rung=rung, subjects=tuple(sorted(subjects)), is_own_work=False)


def _call_off(turn: Turn, attempt: Attempt, *, is_off: bool) -> bool:
    """Takes back a reboot that was left to kured, if it must. A command cannot be taken back."""
    if attempt.rung is not Rung.REBOOT or not turn.ladder.reboot_file:
        return False
    limits = [turn.limit_for(trouble) for trouble in turn.health.troubles]
    if obstacle := next(guards.hands_off(turn), None):
        why = obstacle.detail
    elif not (limits or turn.health.failed_command):
        why = "no failure is left"
    elif is_off or (limits and {Rung.REBOOT, Rung.REPLACE}.isdisjoint(limits)):
        why = "it is no longer allowed"
    elif (cluster := turn.facts.cluster) and not (cluster.has_lease or cluster.is_lease_free):
        why = "its repair Lease has been deleted, and other nodes have them all"
    else:
        return False
    attempts.move_to(turn, attempt, Stage.OVERDUE, f"the reboot was called off, as {why}")
    return True


def _stays_handed_over(turn: Turn) -> bool:
    """Faults that come and go do not end it, since its readers time the condition's last change."""
    if turn.facts.cluster and turn.facts.cluster.is_overridden:
        return False
    return (turn.repair.asked_up_to or turn.policy.up_to) is Rung.REPLACE or any(
        turn.limit_for(trouble) is Rung.REPLACE for trouble in turn.health.troubles
    )


def _to_pass(turn: Turn) -> frozenset[str]:
    """The devices whose validation ends the repair."""
    devices, subjects = turn.health.devices, frozenset(turn.repair.subjects)
    was_only_reset = all(one.rung is Rung.RESET for one in turn.attempts)
    return subjects if was_only_reset and subjects <= devices else devices


def _has_ended(turn: Turn) -> bool:
    health, repair = turn.health, turn.repair
    if health.troubles:
        return False
    if not (turn.attempts or repair.is_handed_over):
        phases.end(turn, "called-off", "the failure has ended by other means")
        return True
    to_pass = _to_pass(turn)
    if not (health.is_fit or (to_pass and to_pass <= health.passed)):
        return False
    if repair.is_own_work and health.silenced.isdisjoint(repair.subjects):
        turn.count_outcome("repaired")
        phases.end(turn, "repaired", f"validation has passed after the {turn.attempts[-1].rung}")
    else:
        phases.end(turn, "called-off", "the failure has ended by other means")
    return True


def _ends_unproved(turn: Turn) -> bool:
    """A repair that was only observed never pages, so at the proof's deadline it ends."""
    began = turn.repair.timers.get("prove")
    is_late = began is not None and turn.time >= began + turn.policy.prove_timeout
    if not (is_late and turn.repair.dry_run):
        return False
    phases.end(turn, "called-off", "no failure is left that it would act on")
    return True


def _prove(turn: Turn) -> Move:
    """Waits for validation. A timeout climbs no rung, since it shows no failure of hardware."""
    if turn.attempts:  # What was really done is really proved, whatever the mode has been since.
        turn.change_repair(dry_run=False)
    if turn.health.in_maintenance or turn.health.is_paused:  # Validation waits for their end.
        turn.drop_timers("prove")
        return moves.wait(turn, next(guards.hands_off(turn)))
    to_inspect = turn.health.to_inspect
    reasons = [to_inspect[subject] for subject in _to_pass(turn) if subject in to_inspect]
    if reasons and not turn.repair.dry_run:  # To wait would only keep the Lease from others.
        turn.drop_timers("prove")
        why = f"validation cannot pass until a person has seen to {listed(reasons)}"
        return moves.wait(turn, Obstacle(Cause.NOT_PROVEN, why))
    deadline = turn.timer("prove") + turn.policy.prove_timeout
    awaited = "the fault to clear" if turn.health.troubles else turn.health.awaited or "validation"
    if turn.time >= deadline:
        late = f"the node is not proved well after {turn.policy.prove_timeout:g} s"
        return moves.wait(turn, Obstacle(Cause.NOT_PROVEN, f"{late}: waiting for {awaited}"))
    is_ours = turn.repair.is_own_work
    return Move(Phase.PROVING, f"waiting for {awaited}", deadline=deadline, keeps_lease=is_ours)


def _finish(turn: Turn, before: Ladder, act: Act | None) -> Step:
    """The revision rises only for a change that is worth a write."""
    after = turn.ladder
    unchanged = replace(before, tries=after.tries)
    is_timed = after.repair is not None or bool(after.attempts)
    is_clock_behind = (
        after.clock.offset != before.clock.offset
        or after.clock.boot_id != before.clock.boot_id
        or after.clock.time - before.clock.time >= CLOCK_SAVE_SECONDS
    )
    if replace(after, clock=before.clock) != unchanged or (is_timed and is_clock_behind):
        return Step(replace(after, revision=before.revision + 1), act, turn.events)
    return Step(
        replace(unchanged, clock=after.clock) if not is_timed else unchanged, act, turn.events
    )
