"""The safety rules that forbid any act for now, and the work that stands in a rung's way."""

from collections.abc import Iterator
from typing import NamedTuple

from gpuward.health.repair import acts
from gpuward.health.repair.acts import Pod
from gpuward.health.repair.causes import Cause, Obstacle
from gpuward.health.repair.facts import ClusterFacts
from gpuward.health.repair.rungs import Target
from gpuward.health.repair.state import DAY
from gpuward.health.repair.turn import Turn, listed
from gpuward.model.quarantine import Mode, QuarantineState
from gpuward.model.repair import Rung

FEWEST_FOR_A_SHARED_CAUSE = 3


def hands_off(turn: Turn) -> Iterator[Obstacle]:
    """The obstacles by which a person or the GPU Operator has claimed the node."""
    cluster, health = turn.facts.cluster, turn.health
    if cluster and cluster.mode is not Mode.ENFORCE:
        yield Obstacle(Cause.SWITCH, f"the mode is {cluster.mode}")
    if cluster and cluster.is_overridden:
        yield Obstacle(Cause.OVERRIDE, "an admin has set gpuward.io/override")
    if health.in_maintenance:
        yield Obstacle(Cause.MAINTENANCE, "the node is in maintenance")
    if health.is_paused:
        yield Obstacle(Cause.PAUSE, "the agent is paused")
    if cluster and cluster.upgrade:
        yield Obstacle(Cause.UPGRADE, cluster.upgrade)


def obstacles(turn: Turn, target: Target) -> Iterator[Obstacle]:
    """All that forbids the target now, with what a person would most want to know first."""
    cluster = turn.facts.cluster
    yield from hands_off(turn)
    if target.obstacle:
        yield target.obstacle
        return
    if target.troubles[0].is_unread:
        yield Obstacle(Cause.UNKNOWN, "waiting for fresh readings")
    if cluster is None:
        yield Obstacle(Cause.NO_API, turn.facts.why_unknown or "the API server cannot be reached")
    else:
        yield from _in_the_fleet(turn, target, cluster)
    for kind, cause in ((acts.Save, Cause.NOT_SAVED), (acts.Look, Cause.NO_API)):
        if why := turn.failure_of(kind):
            yield Obstacle(cause, why)
    if target.rung is Rung.REPLACE:
        return
    made = sum(turn.time - one.at < DAY for one in turn.ladder.attempts)
    if made >= turn.policy.max_per_day:
        yield Obstacle(Cause.DAILY_CAP, f"the node has had {made} resets and reboots in 24 hours")
    lacks_pods = cluster is not None and cluster.pods is None and target.rung is Rung.REBOOT
    if turn.facts.holders is None or lacks_pods:
        why = turn.facts.why_unknown or "what uses the node's cards cannot be told"
        yield Obstacle(Cause.HOLDERS_UNKNOWN, why)


def _in_the_fleet(turn: Turn, target: Target, cluster: ClusterFacts) -> Iterator[Obstacle]:
    failed, size = cluster.pool_failed, cluster.pool_size
    is_shared = failed >= FEWEST_FOR_A_SHARED_CAUSE and 2 * failed > size
    if is_shared and not turn.is_asked_for(target.troubles[0]):
        yield Obstacle(Cause.POOL, f"{failed} of the pool's {size} nodes have failed")
    quarantine = turn.health.quarantine
    is_applied = quarantine is not None and quarantine.standing is QuarantineState.APPLIED
    if cluster.mode is Mode.OBSERVE and is_applied:
        return  # It would have its taint, were the mode enforce.
    singly = None if cluster.is_node_tainted else cluster.tainted_cards
    is_open = singly is not None and not singly.issuperset(card.uuid for card in target.cards)
    if is_open or not cluster.has_slot:
        why = quarantine.summary if quarantine and quarantine.cause else ""
        yield Obstacle(
            Cause.NO_TAINT, why or "waiting for a taint that holds a slot and keeps work off"
        )


class Work(NamedTuple):
    """What must be gone before a rung's act."""

    pods: tuple[Pod, ...] = ()
    lingering: tuple[str, ...] = ()  # Pods that hold a card, though the API server has none such.
    foreign: tuple[str, ...] = ()  # Holders that eviction cannot move, and that are never killed.
    operands: tuple[str, ...] = ()

    @property
    def names(self) -> str:
        return listed([*(pod.key for pod in self.pods), *self.lingering])

    @property
    def obstacle(self) -> Obstacle | None:
        if self.foreign:
            return Obstacle(Cause.HOST_PROCESS, f"a card is held by {listed(self.foreign)}")
        if self.pods or self.lingering:
            return Obstacle(Cause.WORK, f"work has not ended: {self.names}")
        return None

    @property
    def opting_out(self) -> Obstacle | None:
        """If one pod opts out, none is evicted: the others would lose their work for nothing."""
        names = [pod.key for pod in self.pods if pod.opts_out and not pod.is_terminating]
        return Obstacle(Cause.OPT_OUT, f"must not be evicted: {listed(names)}") if names else None


def work_in_the_way(turn: Turn, target: Target) -> Work:
    """A reset needs its cards to itself. A reboot needs all but the daemons ended."""
    is_reboot = target.rung is Rung.REBOOT
    everyone = (turn.facts.cluster.pods if turn.facts.cluster else None) or ()
    by_name = {name: pod for pod in everyone for name in (pod.key, pod.uid)}
    subjects = {card.subject for card in target.cards}
    pods = {pod for pod in everyone if is_reboot and not pod.is_daemon}
    lingering, foreign, operands = set(), set(), set()
    for holder in turn.facts.holders or ():
        pod = by_name.get(holder.pod)
        is_daemon = holder.operand or holder.is_service or (pod and pod.is_daemon)
        if (is_reboot and is_daemon) or not (is_reboot or holder.subject in subjects):
            continue
        if holder.operand:
            operands.add(holder.operand)
        elif pod and (pod.is_terminating or not pod.is_daemon):
            pods.add(pod)
        elif pod:
            foreign.add(f"{pod.key}, a DaemonSet's or mirror pod")
        elif holder.pod:
            lingering.add(holder.name or holder.pod)
        else:
            foreign.add(holder.name or "a process of the host")
    return Work(
        tuple(sorted(pods, key=lambda pod: pod.key)),
        tuple(sorted(lingering)),
        tuple(sorted(foreign)),
        tuple(sorted(operands)),
    )
