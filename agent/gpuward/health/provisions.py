"""What a node still lacks of what it had when it was last well.

A node waits only for what it is known to have had, since nothing else shows that a thing will ever
come: the GPU Operator labels a node for operands that do not exist. And it stops waiting when the
software that provided a thing has gone, offers the devices in a new way, or is kept off the node
by our own taint.
"""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from gpuward.model.devices import Device
from gpuward.model.validation import Provisions

GO_WITHOUT = "To go on without it, run `gpuward clear`."
_ASK_THE_VALIDATOR = (
    "The log of this node's nvidia-operator-validator pod says why, and deleting that pod runs "
    f"its checks again. {GO_WITHOUT}"
)
_RESTART_THE_PLUGIN = (
    "Delete this node's device plugin or DRA driver pod, so that it looks for the devices "
    f"again. {GO_WITHOUT}"
)


class UnmetCheck(NamedTuple):
    """Something that validation is waiting for."""

    check: str  # Its name, as in `validation.skip`.
    awaited: str  # `detail` in a word or two.
    detail: str
    way_out: str = ""
    is_abandoned: bool = False  # Nothing that is installed would ever meet it.


class Surroundings(Struct, frozen=True):
    """What the cluster shows of the node. Outside a cluster, all is as by default."""

    node_uid: str = ""
    unread: UnmetCheck | None = None  # While the rest is not known yet.
    is_new: bool = False  # It has the `unvalidated` taint.
    is_tainted: bool = False  # It has that one, `unhealthy` or `maintenance`.
    present: Provisions = Provisions()  # Without the layout, which the devices tell.
    recorded: Provisions | None = None  # What an earlier run left on the Node.
    resource_names: frozenset[str] = frozenset()  # All in its capacity, those at 0 too.
    knows_daemon_sets: bool = False
    # The files that the Operator's pods for this node write. None if their spec does not tell.
    promised_files: frozenset[str] | None = frozenset()
    is_stack_kept_out: bool = False  # Our taint keeps out a pod that pods with GPUs depend on.
    is_driver_kept_out: bool = False
    is_closed: bool = False  # It is cordoned, or a taint of ours keeps new pods off it.
    closed_cards: frozenset[str] = frozenset()  # The UUIDs that a rule of ours keeps claims off.


def layout_of(devices: list[Device]) -> tuple[str, ...]:
    """The same after a card has been swapped, or has changed slots."""

    def described(device: Device) -> str:
        parts = sorted(part.profile for part in device.parts)
        return f"{device.model}: {' '.join(parts)}" if parts else device.model

    return tuple(sorted(map(described, devices)))


def to_remember(present: Provisions, devices: list[Device], handed_over: int) -> Provisions:
    """What a well node has, with the devices that its capacity stands for."""
    return replace(present, layout=layout_of(devices), handed_over=handed_over)


def lacking(
    had: Provisions | None, surroundings: Surroundings, devices: list[Device]
) -> list[UnmetCheck]:
    if surroundings.is_stack_kept_out:
        return []
    if had is None:
        return list(_lacking_on_a_new_node(surroundings)) if surroundings.is_new else []
    found = list(_lacking_files(had, surroundings))
    if not _is_offered_anew(had, surroundings.present, devices):
        found += _lacking_offers(had, surroundings, len(devices))
    return found


def _lacking_on_a_new_node(surroundings: Surroundings) -> Iterator[UnmetCheck]:
    # The validator waits for the Operator's own plugin, which a node's labels can switch off.
    promised = (surroundings.promised_files or frozenset()) - {"plugin"}
    for component in sorted(promised.difference(surroundings.present.files), key=_written_order):
        detail = f"the GPU Operator has not written {component}-ready yet"
        yield UnmetCheck("operator", f"{component}-ready", detail, _ASK_THE_VALIDATOR)
    if not surroundings.present.offers_devices:
        yield UnmetCheck(
            "capacity",
            "a device plugin or DRA driver",
            "neither the Node's capacity nor a ResourceSlice offers any device yet",
            f"See that a device plugin or DRA driver runs on this node. {GO_WITHOUT}",
        )


def _written_order(component: str) -> tuple[bool, bool]:
    return component != "driver", component != "toolkit"


def _lacking_files(had: Provisions, surroundings: Surroundings) -> Iterator[UnmetCheck]:
    promised = surroundings.promised_files
    for component in had.files:
        if component not in surroundings.present.files:
            is_gone = (
                surroundings.knows_daemon_sets
                and promised is not None
                and component not in promised
            )
            detail = f"the GPU Operator's {component}-ready, which the node had, is missing"
            yield UnmetCheck("operator", f"{component}-ready", detail, _ASK_THE_VALIDATOR, is_gone)


def _is_offered_anew(had: Provisions, now: Provisions, devices: list[Device]) -> bool:
    """Then the old counts will never be met, and say nothing about the new ones."""
    new_names = now.capacity.keys() - {*had.capacity, *had.other_resources}
    if new_names or (now.claimable and not had.claimable):
        return True
    # A label that is absent may only be waiting for its labeller, as after a reboot.
    if any(now.plugin_labels.get(name, old) != old for name, old in had.plugin_labels.items()):
        return True
    # A reboot removes MIG instances, and the MIG manager then makes the same ones again.
    is_cut_up = any(device.parts for device in devices)
    return layout_of(devices) != had.layout and (is_cut_up or now.offers_devices)


def _least_of(count: int, had: Provisions) -> int:
    """Until it restarts, a plugin goes on counting a card that is silenced or in a VM."""
    if not had.handed_over:
        return count
    return max(count * len(had.layout) // (len(had.layout) + had.handed_over), 1)


def _lacking_offers(
    had: Provisions, surroundings: Surroundings, devices: int
) -> Iterator[UnmetCheck]:
    now = surroundings.present
    # A plugin may also be a service of the host, so only one that we have seen can be seen to go.
    has_left = surroundings.knows_daemon_sets and not set(had.plugins).issubset(now.plugins)
    # Its successor counts the devices in its own way, so any offer of that one's will do.
    has_successor = not set(had.plugins).issuperset(now.plugins)
    is_gone = has_left and (now.offers_devices or not has_successor)
    for name, count in sorted(had.capacity.items()):
        if (offered := now.capacity.get(name, 0)) < _least_of(count, had):
            # The kubelet leaves a name at 0 while its plugin is away. Only a person removes it.
            is_removed = name not in surroundings.resource_names
            detail = f"the Node's capacity is {offered} {name}, where it had {count}"
            yield UnmetCheck("capacity", name, detail, _RESTART_THE_PLUGIN, is_gone or is_removed)
    if now.claimable < (count := min(had.claimable, devices)):
        detail = f"the ResourceSlices offer {now.claimable} devices, where they had {count}"
        yield UnmetCheck("capacity", "ResourceSlices", detail, _RESTART_THE_PLUGIN, is_gone)
