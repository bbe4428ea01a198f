"""What a repair would do, for `--dry-run` and observe mode, from the same rules that act."""

from collections.abc import Iterator

from gpuward.health.repair import guards, moves, rungs
from gpuward.health.repair.causes import Cause, Obstacle
from gpuward.health.repair.rungs import RUNGS, Target, height
from gpuward.health.repair.turn import Turn, listed
from gpuward.model.repair import Rung


def steps(turn: Turn, target: Target) -> Iterator[str]:
    """To the target, and then up the ladder for as long as each rung fails."""
    if target.obstacle:
        return
    yield from _before(turn, target)
    yield target.what
    while target.rung is not Rung.REPLACE:
        yield "validate"
        target = rungs.climb(turn, target.troubles[0], RUNGS[height(target.rung) + 1])
        if target.obstacle:
            return
        yield f"if that fails, {target.what}"


def _before(turn: Turn, target: Target) -> Iterator[str]:
    if target.rung is Rung.REPLACE:
        return
    cluster = turn.facts.cluster
    if target.rung is Rung.REBOOT and not (cluster and cluster.is_node_tainted):
        yield "taint the whole Node"
    work, delay = guards.work_in_the_way(turn, target), moves.eviction_delay(turn)
    if work.names and (delay is None or work.opting_out):
        yield f"wait for the end of {work.names}"
    elif work.names:
        yield f"evict {work.names}" + (f" after {delay:g} s" if delay else "")
    if work.operands:
        yield f"pause the GPU Operator's {listed(work.operands)}"


def blockers(turn: Turn, target: Target) -> Iterator[Obstacle]:
    yield from guards.obstacles(turn, target)
    if target.obstacle or target.rung is Rung.REPLACE:
        return
    work, cluster = guards.work_in_the_way(turn, target), turn.facts.cluster
    if work.obstacle and (work.foreign or moves.eviction_delay(turn) is None):
        yield work.obstacle
    elif work.opting_out:
        yield work.opting_out
    if cluster and not (cluster.has_lease or cluster.is_lease_free):
        yield Obstacle(Cause.LEASE, "every repair Lease is taken")


def summary(turn: Turn, target: Target) -> str:
    if target.obstacle:
        return f"would stop: {target.obstacle.detail}"
    skipped = "".join(f"{one.detail}, so it " for one in target.skipped[-1:])
    return f"{skipped}would {'; '.join(steps(turn, target))}"
