"""What the cluster shows of a node, in the terms that validation needs. No I/O."""

from collections.abc import Mapping

from msgspec import Struct

from gpuward.cluster import capacity, gpu_operator, gpu_stack, names, node_view, taint_keys
from gpuward.cluster.api_types import Json
from gpuward.cluster.dra import Offer
from gpuward.cluster.gpu_stack import DaemonSet, Part
from gpuward.health.provisions import Surroundings
from gpuward.model.devices import Device
from gpuward.model.quarantine import Role
from gpuward.model.validation import Provisions


class Stack(Struct, frozen=True):
    """The node's DaemonSets as last listed. `pods` are listed only where a taint could matter."""

    members: list[DaemonSet]
    pods: list[Json] | None = None


def blocking_taints(node: Json, keys: Mapping[Role, str]) -> list[Json]:
    roles = taint_keys.roles_on(node, keys)
    blocking = (Role.UNHEALTHY, Role.UNVALIDATED)
    return [taint for taint in names.taints_of(node) if roles.get(taint["key"]) in blocking]


def kept_out(node: Json, keys: Mapping[Role, str], stack: Stack | None) -> list[DaemonSet]:
    if stack is None or stack.pods is None:
        return []
    found = gpu_stack.kept_out(stack.members, blocking_taints(node, keys), stack.pods)
    # Only a new node lacks its labels, which bring the rest of the stack to it.
    is_new = taint_keys.find(node, Role.UNVALIDATED, keys) is not None
    return [one for one in found if is_new or one.part is not Part.LABELLER]


def surroundings_of(
    node: Json,
    keys: Mapping[Role, str],
    offers: list[Offer],
    stack: Stack | None,
    files: tuple[str, ...],
    devices: list[Device],
) -> Surroundings:
    members, record = stack.members if stack else [], node_view.record_on(node)
    claimable = capacity.claimable(offers, frozenset(one.uuid for one in devices if one.uuid))
    offered = capacity.accelerators_of(node, [] if claimable else [one.model for one in devices])
    present = Provisions(
        files,
        offered,
        claimable,
        tuple(sorted(str(one) for one in members if one.part is Part.PLUGIN)),
        capacity.plugin_labels(gpu_operator.without_pauses(names.labels_of(node))),
        other_resources=capacity.other_resources(node, offered),
    )
    absent = kept_out(node, keys, stack)
    return Surroundings(
        node["metadata"]["uid"],
        is_new=taint_keys.find(node, Role.UNVALIDATED, keys) is not None,
        is_tainted=bool(blocking_taints(node, keys)),
        present=present,
        recorded=record.had if record else None,
        resource_names=capacity.resource_names(node),
        knows_daemon_sets=stack is not None,
        promised_files=gpu_stack.promised_files(members),
        is_stack_kept_out=bool(absent),
        is_driver_kept_out=any(one.part is Part.DRIVER for one in absent),
    )
