"""Gathers the ladder's facts: from health, the API server, the kubelet and the host's procfs."""

import asyncio
import math
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpuward.cluster.repair import interface
from gpuward.cluster.repair.interface import ClusterError, Look, PoolCount, RepairCluster
from gpuward.config.repair import RepairSettings
from gpuward.daemon.repair import holders
from gpuward.daemon.repair.gate import NodeParts
from gpuward.daemon.repair.holders import CannotLookError, Process, Role
from gpuward.daemon.repair.placing import Placer
from gpuward.health.repair import ClusterFacts, Facts, HealthFacts, Holder, RepairPolicy
from gpuward.health.repair.acts import Pod
from gpuward.model.devices import NO_INDEX, Device
from gpuward.model.repair import Rung
from gpuward.model.workloads import Tenancy

NO_CLUSTER = "the agent is in no cluster, and nothing is done without an API server"
LOOK_TIMEOUT = 20.0
# Watches tell of changes, so these only bound the harm of one that is missed.
LOOK_SECONDS, RETRY_SECONDS = 30.0, 2.0
# No watch tells of a process's end. Looking for one may take a twentieth of the time.
SCAN_SECONDS, SCAN_SHARE = 1.0, 0.05


class Use(NamedTuple):
    """Who has the node's cards, or why that is not known."""

    processes: Sequence[Process] = ()
    tenancy: Tenancy = Tenancy()
    finished_pods: frozenset[str] = frozenset()
    why_unknown: str = ""


def policy_of(settings: RepairSettings) -> RepairPolicy:
    return RepairPolicy(
        up_to=Rung(settings.up_to),
        max_per_day=settings.max_per_day,
        evict_after=settings.evict_after,
        wait_timeout=settings.wait_timeout,
        evict_timeout=settings.evict_timeout,
        reset_timeout=settings.reset_timeout,
        reboot_timeout=settings.reboot_timeout,
        prove_timeout=settings.prove_timeout,
        has_reset_command=settings.reset_command is not None,
        has_reboot_command=settings.reboot_command is not None,
        reboot_file=str(settings.reboot_file or ""),
    )


def cards_of(parts: NodeParts) -> list[Device]:
    """The node's cards, with those that the driver has dropped, which may still be open."""
    state = parts.loop.state
    known = state.health.memory.inventory.items()
    missing = {key: Device(card.vendor, NO_INDEX, card.uuid, pci=card.pci) for key, card in known}
    return list((missing | {device.key: device for device in state.devices}).values())


async def find_use(parts: NodeParts) -> Use:
    """Asks the kubelet and reads procfs now, with no cache."""
    settings, samples = parts.settings(), parts.source.devices.samples(time.monotonic())
    listed = {one.device.key: [process.pid for process in one.processes] for one in samples}
    host, kubelet = settings.host, settings.kubernetes.pod_resources_socket
    try:
        async with asyncio.timeout(LOOK_TIMEOUT):
            tenancy = await parts.cluster.ask_kubelet()
            if not tenancy.known:
                return Use(why_unknown=f"no kubelet answers at {kubelet}")
            cards = cards_of(parts)
            found = await asyncio.to_thread(holders.find, cards, listed, host.procfs, host.sysfs)
    except CannotLookError as error:
        return Use(why_unknown=str(error))
    except TimeoutError:
        return Use(why_unknown=f"the kubelet or {host.procfs} has not answered in time")
    return Use(found, tenancy, parts.cluster.ending_pods() if tenancy.holders else frozenset())


def holders_in(
    use: Use, pods: Sequence[interface.Pod], cards: Sequence[Device]
) -> Iterator[Holder]:
    """`pods` are those that have not finished."""
    by_uid, by_key = {pod.uid: pod for pod in pods}, {str(pod): pod for pod in pods}
    for process in use.processes:
        if process.role not in (Role.WORK, Role.SERVICE):
            continue
        pod = by_uid.get(process.pod_uid)
        for subject in sorted(process.subjects):
            # A pod that works on another card is waited for, and never evicted for this one.
            is_named = pod is not None and subject not in process.shared
            name = f"{process} of {pod}" if pod and not is_named else str(process)
            key, operand = str(pod) if is_named else "", pod.operand if pod else ""
            yield Holder(subject, name, key, operand, is_service=process.role is Role.SERVICE)
    placed = set()
    for subject, workloads in use.tenancy.holders.items():
        for key in sorted({one.pod_name for one in workloads}):
            placed.add(key)
            if key in by_key or key not in use.finished_pods:  # A kubelet may list those too.
                yield Holder(subject, pod=key)
    for card in cards:
        names = {card.uuid, *(part.uuid for part in card.parts)}
        may_be_given = card.vendor in use.tenancy.unplaced
        for key, pod in by_key.items():
            may_have_it = may_be_given and pod.may_use_any_card and key not in placed
            if names & pod.cards or may_have_it:
                yield Holder(card.key, pod=key)


class Gatherer:
    """A cache of the cluster and the holders, which is refreshed when old or outdated."""

    def __init__(self, parts: NodeParts, cluster: RepairCluster | None, placer: Placer) -> None:
        self._parts, self._cluster, self._placer = parts, cluster, placer
        self.look: Look | None = None
        self.use = Use(why_unknown="it has not looked yet")
        self._why_no_look = ""
        self._count = PoolCount(0, 1)
        self._is_counted = False  # Counting lists the fleet's Nodes, so it is not done unasked.
        self._look_due = self._use_due = -math.inf

    @property
    def may_have_leftovers(self) -> bool:
        """Whether the node may still have a Lease, or paused operands."""
        if self.look is None:
            return self._cluster is not None
        # An agent is shown no Lease until it is the Node's writer, which takes a while at a start.
        return self.look.has_lease or bool(self.look.paused_operands) or not self.look.is_writer

    def cluster_changed(self) -> None:
        self._look_due = self._use_due = -math.inf

    def forget(self) -> None:
        """The next `refresh` reads everything anew."""
        self._is_counted = False
        self.cluster_changed()

    async def refresh(self, *, may_act: bool) -> None:
        """The pool and the holders are looked at only for a repair that `may_act`."""
        counts = may_act and not self._is_counted
        if time.monotonic() >= self._look_due or (counts and self.look):
            await self._look(counts=counts)
        if may_act and (began := time.monotonic()) >= self._use_due:
            self._use_due = math.inf
            self.use = await find_use(self._parts)
            pause = max(SCAN_SECONDS, min((time.monotonic() - began) / SCAN_SHARE, LOOK_SECONDS))
            self._use_due = min(self._use_due, began + pause)

    async def _look(self, *, counts: bool) -> None:
        # First, so that a change in the meantime is not lost.
        self._look_due = time.monotonic() + LOOK_SECONDS
        if self._cluster is None:
            self._why_no_look = NO_CLUSTER
            return
        try:
            async with asyncio.timeout(LOOK_TIMEOUT):
                if counts:
                    self._count, self._is_counted = await self._cluster.count_failed(), True
                self.look = await self._cluster.look()
        except (ClusterError, TimeoutError) as error:
            self.look, self._why_no_look = None, str(error) or "the API server does not answer"
            self._look_due = time.monotonic() + RETRY_SECONDS

    def facts(self, health: HealthFacts) -> Facts:
        look, use, cards = self.look, self.use, cards_of(self._parts)
        found = list(holders_in(use, look.pods if look else (), cards))
        if look and not use.why_unknown and use.tenancy.asked_at is None:  # There is no kubelet.
            found += self._placer.holders(use.processes, look.pods, cards)
        return Facts(
            health=health,
            cluster=self._cluster_facts(look, health) if look else None,
            holders=None if use.why_unknown else tuple(dict.fromkeys(found)),
            why_unknown=use.why_unknown if look else self._why_no_look,
        )

    def _cluster_facts(self, look: Look, health: HealthFacts) -> ClusterFacts:
        failed = {card.uuid for trouble in health.troubles for card in trouble.cards}
        is_kept_idle = look.is_node_tainted or bool(
            look.tainted_cards & (failed or look.tainted_cards)
        )
        return ClusterFacts(
            mode=look.mode,
            is_overridden=look.is_overridden,
            has_slot=look.has_slot and look.is_writer and is_kept_idle,
            is_node_tainted=look.is_node_tainted,
            tainted_cards=look.tainted_cards,
            has_lease=look.has_lease,
            is_lease_free=look.is_lease_free,
            is_control_plane=look.is_control_plane,
            upgrade=look.upgrade,
            pool_size=self._count.nodes,
            pool_failed=self._count.failed,
            paused_operands=look.paused_operands,
            pods=tuple(
                Pod(
                    pod.namespace,
                    pod.name,
                    pod.uid,
                    pod.is_daemon,
                    pod.is_terminating,
                    pod.opts_out,
                )
                for pod in look.pods
            ),
        )
