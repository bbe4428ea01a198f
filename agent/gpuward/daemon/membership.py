"""The agent as a member of a cluster: what it asks of its Node, and what it does on news of it."""

import logging
import time
from typing import Protocol

from gpuward.cluster import gpu_operator, names
from gpuward.cluster.budget import Limits
from gpuward.cluster.node_sync import NodeSync
from gpuward.cluster.node_view import Desired, inventory_of
from gpuward.cluster.reconciler import Options
from gpuward.cluster.writer import claim_for
from gpuward.config import Settings
from gpuward.daemon.health_loop import HealthLoop
from gpuward.model.cards import NodeRecord
from gpuward.model.devices import Vendor
from gpuward.model.events import EventType
from gpuward.model.faults import Fault
from gpuward.model.quarantine import Mode, Quarantine, describe_change
from gpuward.outputs.registry import Outputs
from gpuward.sources.devices import Devices

log = logging.getLogger(__name__)


class Member(Protocol):
    ready: bool
    monitor: HealthLoop
    devices: Devices
    outputs: Outputs


class Membership:
    def __init__(self, settings: Settings, boot_id: str, agent: Member) -> None:
        cluster, rules = settings.kubernetes, settings.quarantine
        limits = Limits(rules.max_nodes, rules.max_percent, rules.pool_label)
        options = Options(
            settings.node,
            cluster.namespace,
            Mode(rules.mode),
            rules.effect,
            limits,
            rules.keys.by_role,
            claim_for(settings.state_dir, boot_id, cluster.namespace),
        )
        self.link = NodeSync(cluster.kubeconfig, options, self)
        self._node, self._agent = settings.node, agent
        self._maintenance: str | None = None

    def desired(self) -> Desired:
        agent, monitor = self._agent, self._agent.monitor
        inventory = inventory_of(agent.devices.samples(time.monotonic())) if agent.ready else None
        node, validation = self.link.node, monitor.validation
        if node and node["metadata"]["uid"] != validation.node_uid:  # It is about to take this up.
            return Desired(monitor.health.verdict, validation, inventory, ready=False)
        return Desired(
            monitor.health.verdict, validation, inventory, agent.ready, monitor.node_record
        )

    def recall(self, faults: list[Fault], record: NodeRecord | None, *, again: bool) -> None:
        self._agent.monitor.recall(faults, record, again=again)

    def cluster_changed(self) -> None:
        node = self.link.node
        reason = gpu_operator.maintenance(names.labels_of(node)) if node else None
        if reason != self._maintenance:
            self._maintenance = reason
            log.info("%s", f"Letting go of NVML: {reason}" if reason else "Opening NVML again")
            self._agent.devices.set_pause("the GPU Operator", {Vendor.NVIDIA} if reason else set())
        if self._agent.ready:
            self._agent.monitor.look_again()

    def quarantine_changed(self, before: Quarantine, after: Quarantine) -> None:
        monitor = self._agent.monitor
        self._agent.outputs.state_changed()
        if change := describe_change(before, after, monitor.health.verdict):
            kind, data = change
            level = logging.INFO if kind is EventType.LIFTED else logging.WARNING
            monitor.announce(kind, self._node, data, level)
