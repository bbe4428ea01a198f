"""A machine as it really is, and what its driver and kernel show of that."""

from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from tests.histories.host import Host

LINKS = 6
TRAINING_SECONDS = 20


class Design(NamedTuple):
    vendor: str  # nvidia or hygon
    cards: int
    identity: str  # unique, shared or blank
    topology: str  # none, switch, fabric, partitioned, mesh, pairs or half-board
    tells_link_ends: bool
    new_driver: bool  # It has a recovery action.
    has_reserve: bool  # A full disk still takes a write in place.
    rails: int = 0  # With none, the host is not looked at.


@dataclass(eq=False)
class Card:
    serial: str
    bus: int
    # These last until it is replaced.
    dead: bool = False
    remap_failed: bool = False
    broken_link: int | None = None
    cannot_start: str = ""  # Whether the driver says so, in a line, or is silent.
    flaw: str = ""  # What only a load test shows: wrong bits, or slow.
    # These last until a reset or a reboot.
    fell: str = ""  # How the driver then answers for it: lost, error, or lost and off the bus.
    hung: bool = False
    uncorrected: int = 0
    remap_pending: bool = False
    wants_reset: bool = False
    stalled_link: int | None = None
    # These are no damage.
    mig: bool = False
    in_a_vm: bool = False
    in_a_partition: bool = False
    unbound: bool = False
    trained_at: float = 0

    def reset(self, now):
        self.fell, self.hung, self.uncorrected, self.stalled_link = "", False, 0, None
        self.remap_pending = self.wants_reset = False
        self.trained_at = now + TRAINING_SECONDS

    @property
    def slot(self):
        return f"0000:{self.bus:02x}:00"

    @property
    def is_on_the_bus(self):
        return not self.dead and self.fell != "off the bus"

    @property
    def is_listed(self):
        return not (self.dead or self.cannot_start or self.in_a_vm or self.unbound)


@dataclass(eq=False)
class Cause:
    """Something that is really wrong. It must be a failure `deadline` seconds after it shows."""

    kind: str
    card: Card | None
    deadline: float
    mended_by: tuple[str, ...]
    charged: bool = True  # Whether it is sure to be its card's own doing.
    visible_since: float | None = None
    was_caught: bool = False
    was_named: bool = False
    is_mended: bool = False
    is_over: bool = False  # The agent has had the time to see it mended.
    is_tangled: bool = False  # It overlapped another cause that looks related.
    may_be_split: bool = False  # Its fault may have followed a UUID to another card.
    incidents: set = field(default_factory=set)


class Machine:
    """The true state of one machine, its cards and its driver."""

    def __init__(self, design, name="a"):
        self.design, self._serials = design, (f"{name}{number}" for number in count())
        self.cards = [self.new_card(0x10 + number) for number in range(design.cards)]
        self.order, self.new_driver = list(self.cards), design.new_driver
        self.boots, self.name, self.version = 0, name, 1
        self.node_name, self.log = name, []
        self.driver = "loaded"  # Or unloaded, hung or denied.
        self.asks_for_reboot = self.switch_is_dead = False
        self.loads, self.host = 0, Host(design.rails, name)
        self.uptime, self.wall = 0.0, 1.7e9
        self.boot()

    def new_card(self, bus):
        return Card(next(self._serials), bus)

    @property
    def boot_id(self):
        return f"{self.name}-boot-{self.boots}"

    @property
    def outline(self):
        """While this is the same, so is all that its cards say."""
        cards = [(*vars(card).values(), self.uptime >= card.trained_at) for card in self.cards]
        driver = self.new_driver, self.version, self.loads
        return cards, driver, self.asks_for_reboot, self.switch_is_dead

    def boot(self):
        self.boots, self.uptime, self.log = self.boots + 1, 30.0, []
        self.asks_for_reboot = self.switch_is_dead = False
        self.host.boot()
        for card in self.cards:
            card.reset(self.uptime)
            card.in_a_partition = False
        self.load_driver()

    def load_driver(self):
        self.driver, self.loads = "loaded", self.loads + 1
        self.order = [card for card in self.order if card in self.cards]
        self.order += [card for card in self.cards if card not in self.order]
        for card in self.cards:
            card.unbound, card.trained_at = False, self.uptime + TRAINING_SECONDS
            if card.cannot_start == "line":
                self.log.append(f"NVRM: GPU {card.slot}.0: RmInitAdapter failed! (0x22:0x40:1)")

    def uuid_of(self, card):
        prefix = "GPU" if self.design.vendor == "nvidia" else "DCU"
        name = {"unique": card.serial, "shared": f"all-of-{self.name}", "blank": "00000000"}
        return f"{prefix}-{name[self.design.identity]}"

    def xid(self, card, code, text):
        self.log.append(f"NVRM: Xid (PCI:{card.slot}): {code}, {text}")

    def recovery_action(self, card):
        if self.asks_for_reboot:
            return 2
        return 1 if card.wants_reset else 0

    def far_end(self, card, link):
        """The card and link that this link leads to: "switch", or None if it leads nowhere."""
        topology, size = self.design.topology, self.design.cards
        if topology in ("switch", "fabric", "partitioned"):
            return "switch"
        place = card.bus % 0x10
        if topology == "pairs":
            other, back = place ^ 1, link
        elif topology == "half-board" and link < 2 - place // 2 % 2:
            return None
        else:  # Each two links reach a card further round the ring, one in each direction.
            step = 1 + link // 2 % max(size - 1, 1)
            other, back = (place + (-step if link % 2 else step)) % size, link ^ 1
        found = [one for one in self.cards if one.bus % 0x10 == other and one is not card]
        return (found[0], back) if found else None

    def link_is_up(self, card, link):
        end = self.far_end(card, link)
        if end is None or not self._end_works(card, link):
            return False
        if end != "switch":
            return self._end_works(*end) and self.far_end(*end) is not None
        is_wanted = card.in_a_partition or self.design.topology != "partitioned"
        return is_wanted and not self.switch_is_dead

    def _end_works(self, card, link):
        is_running = card.is_listed and not card.fell and self.uptime >= card.trained_at
        return is_running and not card.mig and link not in (card.broken_link, card.stalled_link)

    def readings(self, card):
        found = {"utilization_ratio": 0.9, "ecc_errors_total uncorrected": card.uncorrected}
        if self.design.vendor == "hygon":
            return found
        found |= {"mig_enabled": card.mig, "reset_required": 0}
        if not card.mig:
            found["row_remap_pending"] = card.remap_pending
            found["row_remap_failed"] = card.remap_failed
        if self.new_driver:
            found["recovery_action"] = self.recovery_action(card)
        if self.design.topology != "none":
            found |= {f"nvlink_up {link}": self.link_is_up(card, link) for link in range(LINKS)}
        if self.design.topology in ("fabric", "partitioned"):
            is_wanted = card.in_a_partition or self.design.topology == "fabric"
            has_joined = is_wanted and not card.mig and self.uptime >= card.trained_at
            found["fabric_state"] = 3 if has_joined else 2
            if has_joined:
                found["fabric_status"] = 999 if self.switch_is_dead else 0
        return found
