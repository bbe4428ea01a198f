"""Which rung is next: the lowest that is unused and can work, from the incident's action up."""

from typing import NamedTuple

from gpuward.health.catalogue import COMMAND_FAILED
from gpuward.health.repair.acts import Card
from gpuward.health.repair.causes import Cause, Obstacle
from gpuward.health.repair.facts import Trouble
from gpuward.health.repair.state import DAY, Attempt, Stage
from gpuward.health.repair.turn import Turn, listed
from gpuward.model.repair import Rung

RUNGS = list(Rung)
# A rung that has mended the same fault of the same part so often in a day is not tried again.
RECURRENCES = 2
# How long the driver has to show a reset whose result the agent did not see.
UNKNOWN_RESET_SECONDS = 30.0
# These say nothing against the hardware, so they are no reason to climb.
_NOT_SKIPPED = (Cause.CONTROL_PLANE, Cause.REBOOT_OVERDUE, Cause.UNKNOWN)


class Target(NamedTuple):
    """The next rung, and the incidents that it is for."""

    rung: Rung
    troubles: tuple[Trouble, ...]
    skipped: tuple[Obstacle, ...] = ()  # Why each lower rung was skipped.
    obstacle: Obstacle | None = None  # Why the repair cannot go to this one either.

    @property
    def cards(self) -> tuple[Card, ...]:
        """The cards to reset."""
        return self.troubles[0].cards if self.rung is Rung.RESET else ()

    @property
    def what(self) -> str:
        if self.rung is Rung.RESET:
            return f"reset {listed(card.id for card in self.cards)}"
        return "reboot the node" if self.rung is Rung.REBOOT else "set GPUReplacementNeeded"


def height(rung: Rung) -> int:
    return RUNGS.index(rung)


def choose(turn: Turn) -> Target | None:
    """None if no failure is left, or the last act may yet turn out to have mended them all."""
    targets = [climb(turn, trouble, trouble.rung) for trouble in _unmended(turn)]
    if not targets:
        return None
    gravest = max(targets, key=lambda one: (height(one.rung), one.obstacle is None))
    if gravest.obstacle is None and gravest.rung is not Rung.RESET:
        others = (one.troubles[0] for one in targets if one is not gravest)
        return gravest._replace(troubles=(*gravest.troubles, *others))
    # Beside a card that needs a person, others are still reset. A reboot is not made, since the
    # node would stay out of use after it.
    resets = [one for one in targets if one.rung is Rung.RESET and one.obstacle is None]
    busy = {holder.subject for holder in turn.facts.holders or () if not holder.operand}
    return min(
        resets, key=lambda one: any(card.subject in busy for card in one.cards), default=gravest
    )


def climb(turn: Turn, trouble: Trouble, start: Rung) -> Target:
    skipped: list[Obstacle] = []
    limit = turn.limit_for(trouble)
    for rung in RUNGS[height(start) :]:
        if height(rung) > height(limit):
            obstacle = _past_the_limit(trouble, rung, limit, skipped)
            return Target(rung, (trouble,), tuple(skipped), obstacle)
        why = None
        if rung is not Rung.REPLACE:
            why = (_why_no_reset if rung is Rung.RESET else _why_no_reboot)(turn, trouble)
        if why is None or not _may_skip(turn, trouble, why):
            return Target(rung, (trouble,), tuple(skipped), why)
        skipped.append(why)
    raise AssertionError("the last rung is never skipped")


def _past_the_limit(trouble: Trouble, rung: Rung, limit: Rung, skipped: list[Obstacle]) -> Obstacle:
    bound = f"the repair may go up to `{limit}`"
    if not skipped:
        return Obstacle(Cause.UP_TO, f"{trouble.reason} calls for `{rung}`, and {bound}")
    return Obstacle(skipped[-1].cause, "; ".join([*(one.detail for one in skipped), bound]))


def _may_skip(turn: Turn, trouble: Trouble, why: Obstacle) -> bool:
    if why.cause is Cause.REBOOT_OVERDUE:  # Only if a person has asked since it was overdue.
        asked_at, reboots = turn.repair.asked_at, _made_for(turn, trouble, Rung.REBOOT)
        is_since = asked_at is not None and asked_at >= reboots[-1].at
        return is_since and turn.limit_for(trouble) is Rung.REPLACE
    return why.cause not in _NOT_SKIPPED


def _made_for(turn: Turn, trouble: Trouble, rung: Rung) -> list[Attempt]:
    """The attempts at this rung that count against an incident.

    It may come back under another id, so within a repair those on its card count too.
    A reboot is for the whole node, and so counts for every incident of its repair.
    """
    parts = {trouble.part, *(card.id for card in trouble.cards)}
    return [
        one
        for one in turn.ladder.attempts
        if one.rung is rung
        and (
            trouble.incident in one.incidents
            or (one.repair == turn.repair.id and (rung is Rung.REBOOT or parts & one.parts))
        )
    ]


def _why_no_reset(turn: Turn, trouble: Trouble) -> Obstacle | None:
    if made := _made_for(turn, trouble, Rung.RESET):
        if made[-1].stage is Stage.DONE:
            return Obstacle(Cause.RESET_FAILED, f"the reset has not mended {trouble.reason}")
        return Obstacle(Cause.RESET_FAILED, f"the reset has failed: {made[-1].detail}")
    for reboot in _made_for(turn, trouble, Rung.REBOOT):
        is_its_own = trouble.incident in reboot.incidents or trouble.part in reboot.parts
        if is_its_own and reboot.stage is Stage.DONE:
            return Obstacle(Cause.RESET_FAILED, "a reset does less than the reboot did")
    if trouble.is_out_of_sight:
        return Obstacle(Cause.UNKNOWN, "the card to reset cannot be read")
    own = "" if turn.policy.has_reset_command else trouble.no_own_reset
    if why := trouble.no_reset or own or ("" if trouble.cards else "there is no card to reset"):
        return Obstacle(Cause.CANNOT_RESET, why)
    return _if_recurring(turn, trouble, Rung.RESET)


def _why_no_reboot(turn: Turn, trouble: Trouble) -> Obstacle | None:
    if made := _made_for(turn, trouble, Rung.REBOOT):
        if made[-1].stage is Stage.DONE:
            return Obstacle(Cause.REBOOT_FAILED, f"{trouble.reason} stands after the reboot")
        if made[-1].stage is Stage.FAILED:
            return Obstacle(Cause.REBOOT_FAILED, f"the reboot has failed: {made[-1].detail}")
        return Obstacle(Cause.REBOOT_OVERDUE, made[-1].detail)
    if turn.facts.cluster and turn.facts.cluster.is_control_plane:
        return Obstacle(Cause.CONTROL_PLANE, "gpuward never reboots a control-plane node")
    if not (turn.policy.has_reboot_command or turn.policy.reboot_file):
        return Obstacle(Cause.CANNOT_REBOOT, "no way to reboot is set")
    return _if_recurring(turn, trouble, Rung.REBOOT)


def _if_recurring(turn: Turn, trouble: Trouble, rung: Rung) -> Obstacle | None:
    """Stops a loop where health cannot: with the card's record lost, or no card to blame."""
    earlier = [
        one
        for one in turn.ladder.attempts
        if one.rung is rung
        and (trouble.part, trouble.reason) in one.causes
        and turn.repair.began - one.at < DAY
    ]
    if len(earlier) < RECURRENCES or turn.is_asked_for(trouble):
        return None
    return Obstacle(
        Cause.RECURRING, f"{trouble.reason} is back after {len(earlier)} {rung}s in a day"
    )


def _unmended(turn: Turn) -> list[Trouble]:
    if not turn.health.troubles:
        return _failed_proof(turn)
    return [
        trouble
        for trouble in turn.health.troubles
        if not (trouble.is_mending or trouble.is_doubted or _may_be_mended(turn, trouble))
    ]


def _may_be_mended(turn: Turn, trouble: Trouble) -> bool:
    """Whether to keep waiting for the faults that a recent act was for, which clear slowly."""
    timeout = turn.policy.prove_timeout
    waits = {Stage.DONE: timeout, Stage.UNKNOWN: min(timeout, UNKNOWN_RESET_SECONDS)}
    return any(
        turn.time - one.at < waits.get(one.stage, 0)
        and trouble.faults.issubset(one.faults)
        and not (trouble.is_still_gone and one.rung is Rung.REBOOT)
        for one in turn.attempts
    )


def _failed_proof(turn: Turn) -> list[Trouble]:
    """The faults have cleared, but one of `validation.commands` fails on what was repaired."""
    health, repair = turn.health, turn.repair
    last = turn.attempts[-1] if turn.attempts else None
    if last is None or last.stage is not Stage.DONE or health.failed_command in ("", *last.faults):
        return []
    subjects = {card.subject for card in last.cards} or health.devices
    is_silenced = not health.silenced.isdisjoint(repair.subjects)
    if is_silenced or subjects.isdisjoint(health.failed_command_on):
        return []
    trouble = Trouble(
        incident=last.incidents[0],
        reason=COMMAND_FAILED,
        subject=repair.subjects[0],
        part=last.causes[0][0],
        rung=last.rung,
        faults=frozenset([health.failed_command]),
    )
    return [trouble]
