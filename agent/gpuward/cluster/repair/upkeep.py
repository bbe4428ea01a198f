"""The reconciler's share of a repair, for a Node that shows signs of one."""

import time

from msgspec.structs import replace

from gpuward.cluster import taints
from gpuward.cluster.api_types import Json
from gpuward.cluster.node_client import NodeClient
from gpuward.cluster.repair import operands, record, replacement
from gpuward.cluster.repair.interface import Hold
from gpuward.health.quarantine import TaintOptions
from gpuward.model.quarantine import Mode


def with_hold(options: TaintOptions, node: Json) -> TaintOptions:
    hold = record.hold_on(node, time.time())
    return replace(options, is_held=hold is not Hold.NONE, whole_node=hold is Hold.WHOLE_NODE)


def restore_operands(client: NodeClient, node: Json) -> Json:
    """Blocks, and returns the Node as it is afterwards."""
    patch = operands.patch(node, operands.restoring(node))
    return client.patch(node, patch) if patch else node


def write_conditions(client: NodeClient, node: Json, mode: Mode, karpenter: str) -> None:
    """As with taints, observe mode adds none, and the override takes them away. Blocks."""
    wanted = {} if taints.is_overridden(node) else replacement.wanted(node, karpenter)
    if mode is not Mode.ENFORCE:
        wanted = {kind: wanted[kind] for kind in wanted if kind in replacement.ours_on(node)}
    for patch in replacement.patches(node, wanted, time.time()):
        node = client.patch_status(node, patch)
