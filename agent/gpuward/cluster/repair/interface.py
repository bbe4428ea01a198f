"""All that the executor of repairs may ask of the cluster, and what it gets back."""

from collections.abc import Callable, Collection
from enum import StrEnum
from typing import Any, Protocol

from msgspec import Struct

from gpuward.model.quarantine import Mode
from gpuward.model.repair import RepairStatus


class ClusterError(Exception):
    """A request that failed or was refused. Its text is for people, and names any missing right."""


class Hold(StrEnum):
    """What a repair needs of the node's taint. The override and observe mode still win."""

    NONE = "none"  # The ordinary rules.
    KEEP = "keep"  # No taint that is on may lift: a reset is under way.
    WHOLE_NODE = "whole-node"  # The Node itself is tainted, even under DRA: a reboot is coming.


class Record(Struct, frozen=True, omit_defaults=True):
    """The annotation `gpuward.io/repair`."""

    ladder: Any = None  # The stored state, as `msgspec.to_builtins` gives it.
    status: RepairStatus | None = None  # For `fleet status`, and for `GPUReplacementNeeded`.
    hold: Hold = Hold.NONE
    needs_replacement: bool = False  # It stays handed over, whatever phase it has moved on to.


class Pod(Struct, frozen=True):
    """A pod of this node that has not finished. One that is terminating may still hold a card."""

    namespace: str
    name: str
    uid: str
    # The UUIDs of the cards that it was given, as far as the API server shows: by DRA or HAMi.
    cards: frozenset[str] = frozenset()
    # It asks a device plugin for an accelerator, and only the kubelet knows which it has.
    may_use_any_card: bool = False
    devices_asked: int = 0  # How many it asks the device plugins for.
    devices_offered: int = 0  # How many they offer on the whole node.
    # That of a DaemonSet, of the node or of an agent: never evicted, nor awaited for a reboot.
    is_daemon: bool = False
    is_terminating: bool = False
    opts_out: bool = False  # It has the annotation `gpuward.io/do-not-evict`.
    operand: str = ""  # For a GPU Operator's pod that may be paused: "dcgm", "device-plugin"...

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class PoolCount(Struct, frozen=True):
    """How many nodes of this one's pool have failed, apart from drills. Both include this node."""

    failed: int
    nodes: int  # Counted only until it is clear that under half have failed.


class Look(Struct, frozen=True, kw_only=True):
    """How things are in the cluster, read from the API server just now."""

    mode: Mode = Mode.ENFORCE  # The more cautious of `quarantine.mode` and the fleet's switch.
    is_overridden: bool = False
    is_writer: bool = True  # No other agent writes to the Node.
    # Only taints that keep work off count, so not PreferNoSchedule.
    is_node_tainted: bool = False
    tainted_cards: frozenset[str] = frozenset()  # The UUIDs of those with DeviceTaintRules.
    has_slot: bool = False
    has_lease: bool = False
    is_lease_free: bool = True  # False while other nodes have them all.
    is_control_plane: bool = False
    upgrade: str = ""  # What the GPU Operator is doing to the driver or to MIG, if anything.
    pods: tuple[Pod, ...] = ()
    paused_operands: frozenset[str] = frozenset()


class EvictionResult(StrEnum):
    """What came of asking for one pod's eviction."""

    EVICTED = "evicted"  # It is terminating, in its own time.
    GONE = "gone"  # It had gone already.
    BLOCKED = "blocked"  # By a disruption budget, or a busy server. Ask again later.
    REFUSED = "refused"  # Asking again will not help: no right, two budgets, or it opts out.


class Eviction(Struct, frozen=True):
    """The answer for one pod."""

    pod: Pod
    result: EvictionResult
    detail: str = ""  # If it stays: a sentence that names the pod, and the budget or the right.


class RepairCluster(Protocol):
    """The cluster, as a repair sees it. Each coroutine may raise ClusterError, and be repeated."""

    def follow(self, wake: Callable[[], None] | None) -> None:
        """Calls `wake` when a new `look` or `take_lease` may give something else. None ends that.

        Follow only while a repair is wanted: it watches the node's pods, and the Leases while
        none is free.
        """

    def is_standby(self) -> bool:
        """Whether the Node names another agent as its writer. It costs no request."""

    async def record(self) -> Record | None:
        """The Node's record, from the watch and with no request. Waits until the Node is read."""

    async def save(self, record: Record | None) -> None:
        """Returns once the API server has it. It sends nothing if the Node has it already.

        None removes it, after restoring any operand and giving back the Lease.
        """

    async def look(self) -> Look:
        """After saving a `Hold`, a taint that this shows stays on. `WHOLE_NODE` takes a moment."""

    async def count_failed(self) -> PoolCount:
        """It lists Nodes, so ask only when about to start."""

    async def take_lease(self) -> bool:
        """True if the node has a repair Lease now. While the watch shows none free, it is cheap."""

    async def release_lease(self) -> None:
        """Operands are restored first. It costs nothing if the node is known to have no Lease."""

    async def evict(self, pods: Collection[Pod]) -> list[Eviction]:
        """Asks once for each, and does not wait. A blocked pod is asked for at most every 5 s."""

    async def pause_operands(self, operands: Collection[str]) -> None:
        """Takes names as in `Pod.operand`. Their pods then leave `Look.pods`."""

    async def restore_operands(self) -> None:
        """Restores all that are paused, also by an earlier run. It is free if none is."""
