"""Turns what the cluster shows of a node into the `Surroundings` that validation needs. No I/O."""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from gpuward.cluster import capacity, gpu_operator, gpu_stack, names, node_view, taint_keys, taints
from gpuward.cluster.api_types import Json
from gpuward.cluster.dra import Offer
from gpuward.cluster.gpu_stack import DaemonSet, StackPart
from gpuward.health.provisions import Surroundings
from gpuward.health.quarantine import EVICTING, HARD, DraDevice, Taints
from gpuward.model.devices import Device
from gpuward.model.quarantine import Role
from gpuward.model.validation import Provisions


class Stack(Struct, frozen=True):
    """The DaemonSets of the node's GPU stack, as last listed."""

    members: list[DaemonSet]
    pods: list[Json] | None = None  # The node's, listed only if our taint could keep one out.


def blocking_taints(node: Json, keys: Mapping[Role, str]) -> list[Json]:
    """Those of our taints that stay on until validation passes."""
    roles = taint_keys.roles_on(node, keys)
    blocking = (Role.UNHEALTHY, Role.UNVALIDATED)
    return [
        taint
        for taint in names.taints_of(node)
        if roles.get(taint["key"]) in blocking or taint["key"] == names.MAINTENANCE_TAINT
    ]


def kept_out(node: Json, keys: Mapping[Role, str], stack: Stack | None) -> list[DaemonSet]:
    """The DaemonSets that the devices depend on, and that have no pod here because of our taint."""
    if stack is None or stack.pods is None:
        return []
    found = gpu_stack.kept_out(stack.members, blocking_taints(node, keys), stack.pods)
    # Only a new node lacks its labels, which bring the rest of the stack to it.
    is_new = taint_keys.is_unvalidated(node, keys)
    return [member for member in found if is_new or member.part is not StackPart.LABELLER]


def surroundings_of(
    node: Json,
    keys: Mapping[Role, str],
    offers: list[Offer],
    stack: Stack | None,
    files: tuple[str, ...],
    devices: list[Device],
    rules: Iterable[Json] = (),
) -> Surroundings:
    """`files` are the Operator's components that have a readiness file, and `rules` are ours."""
    members = stack.members if stack else []
    record = node_view.record_on(node)
    uuids = frozenset(device.uuid for device in devices if device.uuid)
    claimable = capacity.claimable(offers, uuids)
    # Where DRA offers the devices, no resource is taken for theirs by its model name or its count.
    models = [] if claimable else [device.model for device in devices]
    offered = capacity.accelerators_of(node, models)
    present = Provisions(
        files,
        offered,
        claimable,
        tuple(sorted(str(member) for member in members if member.part is StackPart.PLUGIN)),
        capacity.plugin_labels(gpu_operator.without_pauses(names.labels_of(node))),
        other_resources=capacity.other_resources(node, offered),
    )
    absent = kept_out(node, keys, stack)
    return Surroundings(
        node["metadata"]["uid"],
        is_new=taint_keys.is_unvalidated(node, keys),
        is_tainted=bool(blocking_taints(node, keys)),
        present=present,
        recorded=record.had if record else None,
        resource_names=capacity.resource_names(node),
        knows_daemon_sets=stack is not None,
        promised_files=gpu_stack.promised_files(members),
        is_stack_kept_out=bool(absent),
        is_driver_kept_out=any(member.part is StackPart.DRIVER for member in absent),
        is_closed=_is_closed(node, keys),
        # A device plugin would ignore the rules.
        closed_cards=frozenset()
        if offered
        else closed_cards(taints.present(node, keys, rules), offers),
    )


def _is_closed(node: Json, keys: Mapping[Role, str]) -> bool:
    """Others' taints do not count: on GPU nodes they are mostly ones that GPU pods tolerate."""
    is_tainted = any(taint["effect"] in (HARD, EVICTING) for taint in blocking_taints(node, keys))
    return is_tainted or bool(node.get("spec", {}).get("unschedulable"))


def closed_cards(present: Taints, offers: list[Offer]) -> frozenset[str]:
    """The UUIDs of the cards of which every offered device has a taint that keeps claims off."""
    closed = {device for device, taint in present.devices if taint.effect in (HARD, EVICTING)}
    still_open = {
        one.gpu for one in offers if DraDevice(one.gpu, one.driver, one.name) not in closed
    }
    return frozenset({device.uuid for device in closed if device.uuid} - still_open)
