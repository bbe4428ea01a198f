"""What a repair meets on a node and in its fleet, as it really is. No logic from gpuward."""

from dataclasses import dataclass
from itertools import count
from math import inf
from typing import NamedTuple

from tests.histories.hardware import Card

RUNGS = ("none", "reset", "reboot", "replace")
OPERANDS = ("dcgm", "device-plugin")
SERVICE = "nv-hostengine"  # It has a card open, runs nothing on it, and a reboot starts it again.
KURED_PERIOD = 400  # It looks for its file this often, and first this long after a boot.
OPERAND_STOPS_IN = 10


class Repairs(NamedTuple):
    """The settings, and how this machine takes a reset and a reboot."""

    up_to: str = "none"
    evict_after: int | None = None
    max_per_day: int = 4
    load_test: str = "none"  # Or auto, or required.
    has_reset_command: bool = False
    reboot_by: str = "command"  # Or kured, or nothing.
    reset: str = "works"  # Or fails, hangs or lies.
    reboot: str = "happens"  # Or is late, never comes, or fails.
    work: str = "none"  # Or short jobs, or endless jobs.
    is_control_plane: bool = False


@dataclass(eq=False)
class Pod:
    name: str
    card: Card | None
    ends_at: float = inf
    grace: float = 20
    is_daemon: bool = False
    opts_out: bool = False
    has_a_budget: bool = False  # Which allows no disruption.
    is_terminating: bool = False


class Site:
    """The pods and processes of one node, and what the rest of the fleet is doing."""

    def __init__(self, world, repairs):
        self._world, self.repairs, self._names = world, repairs, count()
        self.reset, self.reboot = repairs.reset, repairs.reboot
        self.takes_work = repairs.work != "none"
        self.others_hold_the_lease = self.is_upgrading = False
        self.can_list_holders, self.pool = True, (10, 0)  # Its size, and the others that failed.
        self.can_load_test = True
        self.has_reboot_file = False  # It is on a disk, so it outlasts a boot.
        self._boot_id = None
        self.register()
        self.follow_boot()

    def register(self):
        """What the Node holds or owns goes with it."""
        self.record, self.hold, self.has_lease, self.paused = None, "none", False, {}

    def follow_boot(self):
        """Returns whether there has been one."""
        if has_booted := self._boot_id != self._world.machine.boot_id:
            self._boot_id, self.reboots_at = self._world.machine.boot_id, inf
            self.pods, self.processes, self.persistence_off = [], [], set()
            self.start_pod(None, is_daemon=True)
            self._kured_looks_at = self._world.elapsed + KURED_PERIOD
        return has_booted

    def start_pod(self, card, **how):
        self.pods.append(Pod(f"pod-{next(self._names)}", card, **how))

    def is_open_to_work(self, card=None):
        cluster, machine = self._world.cluster, self._world.machine
        on = cluster.taints
        if on.unhealthy or on.is_unvalidated or on.in_maintenance:
            return False
        return not card or all(one.device.uuid != machine.uuid_of(card) for one in on.devices)

    def follow(self):
        """Pods end, and the scheduler fills whatever no taint keeps it from."""
        world, now = self._world, self._world.elapsed
        self.pods = [pod for pod in self.pods if pod.ends_at > now]
        if not self.takes_work or world.machine.driver != "loaded":
            return
        ends_at = now + 200 if self.repairs.work == "short jobs" else inf
        taken = {pod.card for pod in self.pods if not pod.is_daemon}
        offered = world.machine.cards if world.cluster.offered.devices else []
        for card in (None, *(card for card in offered if card.is_listed)):
            if card not in taken and self.is_open_to_work(card):
                self.start_pod(card, ends_at=ends_at)

    @property
    def operands(self):
        """Those that run. Each has every card open."""
        if self._world.cluster.operator == "none":
            return []
        now = self._world.elapsed
        return [one for one in OPERANDS if now < self.paused.get(one, inf) + OPERAND_STOPS_IN]

    def work_on(self, card):
        pods = [pod.name for pod in self.pods if pod.card is card]
        return pods + [name for name, its in self.processes if its is card and name != SERVICE]

    def holders_of(self, card):
        services = [name for name, its in self.processes if its is card and name == SERVICE]
        return self.work_on(card) + services + self.operands

    def evict(self, pod):
        if not (pod.has_a_budget or pod.is_terminating):
            pod.is_terminating = True
            pod.ends_at = min(pod.ends_at, self._world.elapsed + pod.grace)
        return pod.is_terminating

    def finish_reset(self, cards):
        """Whether its command exits 0."""
        world, machine = self._world, self._world.machine
        is_in_reach = all(card.is_listed and not (card.fell or card.hung) for card in cards)
        if self.reset in ("fails", "hangs") or machine.driver != "loaded" or not is_in_reach:
            return False
        if self.reset == "works":
            for card in cards:
                card.reset(machine.uptime)
                world.oracle.mended("reset", card)
        return True

    def ask_for_reboot(self):
        """Whether its command exits 0."""
        delay = {"happens": 5, "is late": 2000}.get(self.reboot, inf)
        self.reboots_at = min(self.reboots_at, self._world.elapsed + delay)
        return self.reboot != "fails"

    def is_rebooting_now(self):
        now = self._world.elapsed
        if now >= self._kured_looks_at:
            self._kured_looks_at = now + (2000 if self.reboot == "is late" else KURED_PERIOD)
            if self.has_reboot_file and self.reboot in ("happens", "is late"):
                self._world.repair_oracle.check_kured()
                return True
        return now >= self.reboots_at

    def clear_the_way(self):
        """All that stands in a repair's way ends, apart from the work that it may evict."""
        self.others_hold_the_lease = self.is_upgrading = False
        self.can_list_holders, self.pool, self.processes = True, (10, 0), []
        for pod in self.pods:
            is_stuck = pod.opts_out or pod.has_a_budget or pod.is_terminating
            if is_stuck or (pod.card and pod.is_daemon):
                pod.ends_at = 0

    def end_all_work(self):
        self.takes_work = False
        self.pods = [pod for pod in self.pods if pod.is_daemon and not pod.card]
