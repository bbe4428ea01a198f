"""The way to a rung's act: guards, the taint, work, the Lease, operands, the count, the act."""

from msgspec.structs import replace

from gpuward.health.repair import acts, attempts, guards
from gpuward.health.repair.causes import STOPS, Cause, Obstacle
from gpuward.health.repair.facts import ClusterFacts
from gpuward.health.repair.guards import Work
from gpuward.health.repair.rungs import Target
from gpuward.health.repair.state import Attempt, Stage
from gpuward.health.repair.turn import Move, Turn, listed
from gpuward.model.repair import Phase, Rung

# Counting a pool's failed nodes lists them all, so it is not done often.
RECOUNT_SECONDS = 30.0
# Between a failed reset and the reboot, the Lease is kept through a wait as short as this.
BRIEF_SECONDS = 30.0


def towards(turn: Turn, target: Target) -> Move:
    cluster = turn.facts.cluster
    if obstacle := next(guards.obstacles(turn, target), None):
        return _held_back(turn, obstacle)
    assert cluster is not None  # `guards.obstacles` has ruled that out.
    turn.drop_timers(f"wait/{Cause.UNKNOWN}")
    if target.rung is Rung.REPLACE:
        return _hand_over(turn, target)
    if cluster.has_lease:
        turn.drop_timers(f"wait/{Cause.LEASE}")
    if target.rung is Rung.REBOOT and (move := _taint_whole_node(turn, cluster)):
        return move
    work = guards.work_in_the_way(turn, target)
    if work.obstacle:
        return _wait_or_evict(turn, cluster, work, work.obstacle)
    turn.drop_timers("evict")
    if work.operands and (move := _stop_if_overdue(turn, "operands", turn.policy.reset_timeout)):
        return move
    if target.rung is Rung.RESET and _is_put_off(turn):
        return wait(turn, Obstacle(Cause.HOST_PROCESS, turn.failure_of(acts.Reset)))
    if not cluster.has_lease:
        return _queue(turn, cluster)
    if work.operands:
        return _pause_operands(turn, cluster, work)
    return _act(turn, target)


def _is_put_off(turn: Turn) -> bool:
    """Whether to wait after a reset that met a late holder, since each try closes the library."""
    last = turn.last_try(acts.Reset)
    return last is not None and last.result is acts.Result.NOT_DONE and not turn.is_due(acts.Reset)


def wait(turn: Turn, obstacle: Obstacle, phase: Phase = Phase.WAITING) -> Move:
    """Every wait becomes a stop in the end, which pages. It goes on once its cause is gone."""
    cause, detail = obstacle
    if cause in STOPS:
        return Move(Phase.STOPPED, detail, cause)
    deadline = turn.timer(f"wait/{cause}") + turn.policy.wait_timeout
    if turn.time >= deadline:
        return Move(Phase.STOPPED, detail, cause)
    return Move(phase, detail, cause, deadline)


def _held_back(turn: Turn, obstacle: Obstacle) -> Move:
    if obstacle.cause not in (Cause.NO_API, Cause.HOLDERS_UNKNOWN, Cause.NOT_SAVED):
        turn.drop_timers("evict", "operands")  # Each later gets its whole timeout again.
    move = wait(turn, obstacle)._replace(act=_retry_for(turn, obstacle))
    if obstacle.cause is Cause.UNKNOWN:  # Readings are missing for a moment after each reset.
        return move._replace(keeps_lease=_is_brief(turn, f"wait/{Cause.UNKNOWN}"))
    return move


def _is_brief(turn: Turn, timer: str) -> bool:
    return turn.time - turn.timer(timer) < BRIEF_SECONDS


def _retry_for(turn: Turn, obstacle: Obstacle) -> acts.Act | None:
    """The save or look to repeat, for an obstacle whose end nothing else would show."""
    if obstacle.cause is Cause.NOT_SAVED and turn.is_due(acts.Save):
        return acts.Save("retry")
    last = turn.last_try(acts.Look)
    is_stale = last is None or turn.time - last.at >= RECOUNT_SECONDS
    has_failed = turn.failure_of(acts.Look) and turn.is_due(acts.Look)
    return acts.Look("retry") if has_failed or (obstacle.cause is Cause.POOL and is_stale) else None


def _hand_over(turn: Turn, target: Target) -> Move:
    if check := turn.check_before("hand-over"):
        return Move(Phase.WAITING, "about to hand the node over", act=check)
    turn.change_repair(is_handed_over=True)
    reasons = "; ".join(one.detail for one in target.skipped)
    return Move(Phase.HANDED_OVER, reasons or f"{target.troubles[0].reason} needs a new part")


def _taint_whole_node(turn: Turn, cluster: ClusterFacts) -> Move | None:
    """None once the whole Node is tainted."""
    if not turn.repair.needs_whole_node:
        if not cluster.is_node_tainted and (check := turn.check_before("whole-node")):
            return Move(Phase.WAITING, "about to taint the whole Node", act=check, keeps_lease=True)
        turn.change_repair(needs_whole_node=True)
    if cluster.is_node_tainted:
        return None
    turn.drop_timers("work")  # The other cards' work has had no warning yet.
    move = wait(turn, Obstacle(Cause.NO_TAINT, "the whole Node is not tainted yet"))
    return move._replace(keeps_lease=_is_brief(turn, "widen"))


def eviction_delay(turn: Turn) -> float | None:
    """None if no pod may be evicted."""
    delay = turn.policy.evict_after
    is_asked_for = any(turn.is_asked_for(trouble) for trouble in turn.health.troubles)
    return 0 if delay is not None and is_asked_for else delay


def _wait_or_evict(turn: Turn, cluster: ClusterFacts, work: Work, obstacle: Obstacle) -> Move:
    delay, began = eviction_delay(turn), turn.timer("work")
    if work.foreign or delay is None:
        return wait(turn, obstacle)
    if turn.time < began + delay:
        return Move(Phase.WAITING, obstacle.detail, Cause.WORK, began + delay)
    if work.opting_out:
        return wait(turn, work.opting_out)
    if move := _stop_if_overdue(turn, "evict", turn.policy.evict_timeout, work.names):
        return move
    if not cluster.has_lease:
        return _queue(turn, cluster)
    deadline = turn.timer("evict") + turn.policy.evict_timeout
    move = Move(Phase.EVICTING, f"evicting {work.names}", deadline=deadline, keeps_lease=True)
    if refusal := turn.failure_of(acts.Evict):
        move = move._replace(detail=f"{move.detail}: {refusal}")
    pods = tuple(pod for pod in work.pods if not pod.is_terminating)
    if pods and turn.is_due(acts.Evict):
        return move._replace(act=turn.check_before("evict") or acts.Evict(pods))
    return move


def _stop_if_overdue(turn: Turn, timer: str, timeout: float, names: str = "") -> Move | None:
    """Past its deadline a step stops, so that others get the Lease. It is tried again later."""
    began = turn.repair.timers.get(timer)
    if began is None or turn.time < began + timeout:
        return None
    retry_at = began + timeout + turn.policy.wait_timeout
    if turn.time >= retry_at:
        turn.drop_timers(timer)
        return None
    if timer == "evict":
        cause, why = Cause.EVICTION, turn.failure_of(acts.Evict)
        detail = f"not gone after {timeout:g} s of eviction: {names}"
    else:
        cause, why = Cause.OPERANDS, turn.failure_of(acts.PauseOperands)
        detail = f"operands of the GPU Operator still hold the card after {timeout:g} s"
    if turn.repair.cause == cause:  # Keep the first text, since `tries` forgets the refusal.
        return Move(Phase.STOPPED, turn.repair.detail, cause, retry_at)
    return Move(Phase.STOPPED, f"{detail}: {why}" if why else detail, cause, retry_at)


def _queue(turn: Turn, cluster: ClusterFacts) -> Move:
    last = turn.last_try(acts.TakeLease)
    has_failed = last is not None and last.result is acts.Result.FAILED
    detail = turn.failure_of(acts.TakeLease) if has_failed else "waiting for a repair Lease"
    move = wait(turn, Obstacle(Cause.LEASE, detail), Phase.QUEUED)
    may_take = cluster.is_lease_free and turn.is_due(acts.TakeLease)
    return move._replace(act=acts.TakeLease() if may_take else None, keeps_lease=True)


def _pause_operands(turn: Turn, cluster: ClusterFacts, work: Work) -> Move:
    """Only now that the work has ended, since a pod cannot end while its plugin is down."""
    deadline = turn.timer("operands") + turn.policy.reset_timeout
    running = tuple(name for name in work.operands if name not in cluster.paused_operands)
    act = None
    if running and turn.is_due(acts.PauseOperands):
        act = turn.check_before("pause") or acts.PauseOperands(running)
    detail = f"pausing the GPU Operator's {listed(work.operands)}"
    return Move(Phase.RESETTING, detail, None, deadline, act, keeps_lease=True, keeps_operands=True)


def _act(turn: Turn, target: Target) -> Move:
    """Count the attempt, save it, look afresh, and only then make it."""
    is_reset = target.rung is Rung.RESET
    attempt = _counted(turn, target)
    act = turn.check_before(attempt.id)
    turn.change(attempts=(*turn.ladder.attempts, attempt))
    if is_reset:
        persistent = (card for card in target.cards if card.subject in turn.facts.persistent)
        turn.change(
            persistence_off=tuple(dict.fromkeys([*turn.ladder.persistence_off, *persistent]))
        )
        if turn.health.reset != (reset := attempts.own_reset_of(attempt)):
            act = acts.NoteReset(reset)
    elif turn.policy.reboot_file:
        turn.change(reboot_file=turn.policy.reboot_file)
    if act is None:
        attempts.move_to(turn, attempt, Stage.BEGUN)
        turn.count_act(target.rung)
        act = acts.Reset(target.cards) if is_reset else acts.Reboot(turn.policy.reboot_file)
    return in_progress(turn, turn.ladder.attempts[-1])._replace(act=act)


def _counted(turn: Turn, target: Target) -> Attempt:
    troubles, repair = target.troubles, turn.repair
    marks = {mark for trouble in troubles for mark in trouble.faults}
    attempt = Attempt(
        id=f"{repair.id}-{turn.ladder.revision}",
        repair=repair.id,
        rung=target.rung,
        stage=Stage.COUNTED,
        at=turn.time,
        boot_id=turn.health.boot_id,
        incidents=tuple(trouble.incident for trouble in troubles),
        causes=tuple((trouble.part, trouble.reason) for trouble in troubles),
        cards=target.cards,
        faults=tuple(sorted({*marks, turn.health.failed_command} - {""})),
    )
    # New symptoms may join up to the last moment, and are saved with the outcome.
    before = turn.counted
    if before and (before.rung, before.cards) == (attempt.rung, attempt.cards):
        return replace(attempt, id=before.id, at=before.at)
    return attempt


def lease_to_retake(turn: Turn, attempt: Attempt) -> acts.Act | None:
    """Takes the Lease again for a pending reboot, since it is deleted along with its Node."""
    cluster = turn.facts.cluster
    if cluster is None or attempt.rung is not Rung.REBOOT or not turn.health.troubles:
        return None
    may_take = cluster.has_slot and cluster.is_lease_free and turn.is_due(acts.TakeLease)
    is_wanted = not (cluster.has_lease or any(guards.hands_off(turn)))
    return acts.TakeLease() if is_wanted and may_take else None


def in_progress(turn: Turn, attempt: Attempt) -> Move:
    deadline = attempts.deadline_of(turn, attempt)
    if attempt.rung is Rung.REBOOT:
        detail = "waiting for kured to reboot the node" if turn.ladder.reboot_file else "rebooting"
        return Move(Phase.REBOOTING, detail, deadline=deadline, keeps_lease=True)
    detail = f"resetting {listed(card.id for card in attempt.cards)}"
    return Move(Phase.RESETTING, detail, deadline=deadline, keeps_lease=True, keeps_operands=True)
