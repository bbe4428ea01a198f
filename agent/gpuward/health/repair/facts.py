"""The ladder's inputs: the settings, and the present state of health, cluster and holders."""

from msgspec import Struct

from gpuward.health.repair.acts import Card, Outcome, Pod
from gpuward.model.quarantine import Mode, Quarantine
from gpuward.model.repair import OwnReset, Rung


class RepairPolicy(Struct, frozen=True):
    """The settings of the section `repair`. Times are seconds."""

    up_to: Rung = Rung.NONE
    max_per_day: int = 4
    evict_after: float | None = None
    wait_timeout: float = 86400
    evict_timeout: float = 1800
    reset_timeout: float = 300
    reboot_timeout: float = 1500
    prove_timeout: float = 1800
    has_reset_command: bool = False
    has_reboot_command: bool = False
    reboot_file: str = ""


class Trouble(Struct, frozen=True, kw_only=True):
    """A real, failed incident that a rung of the ladder is meant for."""

    incident: str
    reason: str
    subject: str  # The subject of the incident's cause.
    part: str  # The same part, by its UUID where it has one, since a card can move.
    rung: Rung  # The one that its action names.
    faults: frozenset[str]  # Its failures, as `own_resets.mark_of` names them.
    cards: tuple[Card, ...] = ()  # The cards to reset.
    no_reset: str = ""  # Why no command could reset them.
    no_own_reset: str = ""  # Why only a `repair.reset_command` could.
    is_unread: bool = False  # The cards have no fresh readings yet, and may turn out to be well.
    is_out_of_sight: bool = False  # A card to reset cannot be seen, and nothing shows why.
    is_still_gone: bool = False  # Its card is certain not to be on the bus in this boot.
    is_mending: bool = False  # It was reset, rebooted or reads well, and waits for the checks.
    is_doubted: bool = False  # It is from an earlier boot, perhaps of another machine.


class HealthFacts(Struct, frozen=True, kw_only=True):
    """Health's part of the facts. `health_facts` makes it from a `NodeState`."""

    boot_id: str
    is_ready: bool = True  # Discovery has ended, and the Node's faults have been taken up.
    troubles: tuple[Trouble, ...] = ()
    open_incidents: frozenset[str] = frozenset()  # Also those that are silenced, or just cleared.
    silenced: frozenset[str] = frozenset()  # The subjects with a silenced failure.
    devices: frozenset[str] = frozenset()
    passed: frozenset[str] = frozenset()  # The devices that have passed validation.
    is_fit: bool = False  # The whole node has passed it.
    awaited: str = ""  # What validation waits for, for people.
    # The devices that cannot pass until a person has seen to a failure, with its reason.
    to_inspect: dict[str, str] = {}
    failed_command: str = ""  # Identifies the present failure of `validation.commands`, if any.
    failed_command_on: frozenset[str] = frozenset()
    in_maintenance: bool = False
    is_paused: bool = False  # By an operator.
    quarantine: Quarantine | None = None
    reset: OwnReset | None = None  # The last reset that health was told of.


class ClusterFacts(Struct, frozen=True, kw_only=True):
    """What the API server shows."""

    mode: Mode = Mode.ENFORCE  # The more cautious of the agent's and the fleet's switch.
    is_overridden: bool = False
    has_slot: bool = False  # Our taint is on the Node or its devices, and holds a slot.
    is_node_tainted: bool = False  # It is on the whole Node, and keeps new pods off.
    # The UUIDs of the cards that are tainted singly. None if `has_slot` is all that is known.
    tainted_cards: frozenset[str] | None = None
    has_lease: bool = False
    is_lease_free: bool = True  # False only if all are known to be taken.
    is_control_plane: bool = False
    upgrade: str = ""  # A driver upgrade or a MIG change that is under way, for people.
    pool_size: int = 1
    pool_failed: int = 0  # With this node, and without drills.
    paused_operands: frozenset[str] = frozenset()  # Those that we have paused.
    pods: tuple[Pod, ...] | None = ()  # None if they cannot be read.


class Holder(Struct, frozen=True):
    """A process that has a card open, or a pod that the kubelet has given it to.

    The agent's own processes are left out, and so is nvidia-persistenced.
    """

    subject: str  # The card's.
    name: str = ""  # The process, for people, as "python (pid 4711)".
    pod: str = ""  # Its `Pod.key` or its `Pod.uid`. Empty for a process of the host.
    operand: str = ""  # It is this operand of the GPU Operator, and can be paused.
    is_service: bool = False  # A daemon of the host, such as DCGM, that a reboot starts again.


class Facts(Struct, frozen=True, kw_only=True):
    """One step's input. The holders and the pods are needed only while there is a `Trouble`."""

    health: HealthFacts
    cluster: ClusterFacts | None = None  # None with no API server, or while it does not answer.
    holders: tuple[Holder, ...] | None = None  # Of every card. None if they cannot be told.
    why_unknown: str = ""  # Why the cluster or the holders are None, for people.
    persistent: frozenset[str] = frozenset()  # The cards in persistence mode, by subject.
    outcome: Outcome | None = None  # Of the last step's act. It is given once.
