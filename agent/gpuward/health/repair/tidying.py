"""Gives back all that the repair no longer needs. It looks at every step, so no path misses it."""

from collections.abc import Iterator

from msgspec.structs import replace

from gpuward.health.repair import acts, attempts
from gpuward.health.repair.acts import Act
from gpuward.health.repair.turn import Move, Turn
from gpuward.model.repair import Rung


def next_act(turn: Turn, move: Move | None) -> Act | None:
    """The first clean-up that is due. One that keeps failing does not hold up the others."""
    return next((act for act in _owed(turn, move) if turn.is_due(type(act))), None)


def _owed(turn: Turn, move: Move | None) -> Iterator[Act]:
    ladder, cluster = turn.ladder, turn.facts.cluster
    pending = {one.rung for one in ladder.attempts if one.is_pending}
    if ladder.reboot_file and Rung.REBOOT not in pending:
        yield acts.RemoveRebootFile(ladder.reboot_file)
    if not turn.health.is_ready:
        return
    if Rung.RESET not in pending:
        yield from _after_a_reset(turn)
    if cluster and cluster.paused_operands and not (move and move.keeps_operands):
        yield acts.RestoreOperands()
    if cluster and cluster.has_lease and not (move and move.keeps_lease):
        yield acts.GiveBackLease()


def _after_a_reset(turn: Turn) -> Iterator[Act]:
    """Tells health of a reset from the stored ladder, so that a kill in between loses nothing."""
    known, boot_id = turn.health.reset, turn.health.boot_id
    resets = [one for one in turn.attempts if one.rung is Rung.RESET and one.boot_id == boot_id]
    if known and not known.is_over and all(one.id != known.id for one in resets):
        yield acts.NoteReset(replace(known, is_over=True))  # It was called off.
    elif resets and known != attempts.own_reset_of(resets[-1]):
        yield acts.NoteReset(attempts.own_reset_of(resets[-1]))
    if turn.ladder.persistence_off:
        yield acts.RestorePersistence(turn.ladder.persistence_off)
