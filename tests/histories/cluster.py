"""The cluster around a machine as it really is: its Node and GPU software, switch and budget."""

from itertools import count
from typing import NamedTuple

from gpuward.cluster import gpu_stack, names, survey, taints
from gpuward.cluster.dra import GPU_DRIVER, Offer
from gpuward.cluster.gpu_stack import StackPart
from gpuward.model.quarantine import DEFAULT_KEYS, Mode, Role

STARTING_SECONDS = 70  # From a loaded driver to readiness files and capacity.
OFFERINGS = ("none", "plugin", "plugin", "one short", "renamed", "host service", "dra")
OPERATORS = ("none", "none", "whole", "without its plugin")
FILES = {"none": (), "without its plugin": ("driver", "toolkit", "cuda")}
FILES["whole"] = (*FILES["without its plugin"], "plugin")


class Setup(NamedTuple):
    offering: str = "none"
    operator: str = "none"
    cap: int = 2


class Offered(NamedTuple):
    files: tuple[str, ...] = ()
    devices: int = 0


def _daemon_set(part, init_containers=()):
    everything = [{"operator": "Exists"}]
    return gpu_stack.DaemonSet("gpu", part.name, part.name, part, {}, everything, init_containers)


class Cluster:
    """A Node, the GPU software on it, and the fleet's switch and budget."""

    def __init__(self, setup):
        self.offering, self.operator, self.cap = setup
        self.keys, self._uids = DEFAULT_KEYS, count()
        self.resource = (
            "example.com/accelerator" if setup.offering == "renamed" else "nvidia.com/gpu"
        )
        self.switch = self.watched_switch = Mode.ENFORCE
        self.answers = True  # Whether the switch and the budget can be read.
        self.others = 0  # The slots that other nodes hold.
        self._session, self._starts_at, self._cards = None, None, None
        self._last_taints = None, None
        self.register()

    def register(self):
        """Deleting a Node deletes its slots and rules too."""
        metadata = {"name": "node", "uid": f"uid-{next(self._uids)}", "resourceVersion": "1"}
        self.node = {"metadata": {**metadata, "labels": {}, "annotations": {}}, "spec": {}}
        if self.offering != "none":
            taint = {"key": self.keys[Role.UNVALIDATED], "effect": "NoSchedule"}
            self.node["spec"]["taints"] = [taint]
        self.slots, self.rules, self._session = set(), {}, None
        self.offered, self.offers, self._cards = Offered(), [], None

    @property
    def taints(self):
        # Each of these is replaced when it changes, and never changed in place.
        listed = self.node["metadata"]["annotations"].get(names.KEYS_ANNOTATION)
        inputs = self.node["spec"].get("taints"), listed, self.keys, self.rules
        if inputs != self._last_taints[0]:
            self._last_taints = inputs, taints.present(self.node, self.keys, self.rules.values())
        return self._last_taints[1]

    @property
    def outline(self):
        """While this is the same, so is what validation sees."""
        node = (
            self.node["metadata"]["uid"],
            self.rules,
            self.node["spec"].get("taints"),
            self.resource,
        )
        return node, self.offered, self.offers, self.offering, self.operator, self.keys

    @property
    def fleet(self):
        return self.switch, self.watched_switch, self.answers, self.others

    @property
    def has_room(self):
        return self.others < self.cap

    def restart_plugin(self, machine):
        """It counts the cards once, as it starts."""
        if self._cards is not None:
            self._cards = self._working_cards(machine)

    @staticmethod
    def _working_cards(machine):
        return [card for card in machine.cards if card.is_listed and not (card.fell or card.hung)]

    def follow(self, machine):
        session = machine.boot_id, machine.loads, machine.driver == "unloaded"
        if session != self._session:
            self._session, self._cards = session, None
            self._starts_at = machine.uptime + STARTING_SECONDS
        if self._cards is None and machine.driver == "loaded" and machine.uptime >= self._starts_at:
            self._cards = self._working_cards(machine)
        cards = [] if self.offering == "none" else self._cards or []
        cards = cards[1:] or cards if self.offering == "one short" else cards
        self.offered = Offered(() if self._cards is None else FILES[self.operator], len(cards))
        self.offers, capacity = [], self.node.setdefault("status", {}).setdefault("capacity", {})
        capacity |= dict.fromkeys(capacity, "0")  # The kubelet never removes a name.
        if self.offering == "dra":
            self.offers = [
                Offer(GPU_DRIVER, "node", f"gpu-{card.bus}", self._uuid(machine, card), "")
                for card in cards
            ]
        elif cards:
            capacity[self.resource] = str(len(cards))

    @staticmethod
    def _uuid(machine, card):
        return machine.uuid_of(card) if machine.design.identity == "unique" else ""

    def surroundings(self, devices):
        members = (
            [] if self.offering in ("none", "host service") else [_daemon_set(StackPart.PLUGIN)]
        )
        if files := FILES[self.operator]:
            members.append(
                _daemon_set(StackPart.VALIDATOR, tuple(f"{file}-validation" for file in files))
            )
        stack = survey.Stack(members)
        return survey.surroundings_of(
            self.node,
            self.keys,
            self.offers,
            stack,
            self.offered.files,
            devices,
            self.rules.values(),
        )
