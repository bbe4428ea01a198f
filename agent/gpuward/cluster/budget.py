"""Caps how many nodes are tainted, with no controller: each must first create one of N Leases.

Such a Lease is a slot. Creating a name is atomic, so racing agents cannot share one. Agents that
only observe take slots of their own kind, which show what enforcing would do and block no taint.

A node that must fit in two budgets takes a slot of each, or of neither. One that has failed only
by its network competes for the same Leases as all others, but under a lower cap. So it has nothing
to exchange when it later loses a GPU too.
"""

import math
import random
import time
from collections.abc import Callable, Collection
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from gpuward.cluster import names
from gpuward.cluster.api_types import CONFLICT, ApiError, Json
from gpuward.cluster.budget_limits import BudgetId, BudgetLimits, Cap, budget_of, kind_of
from gpuward.model.quarantine import Cause, Mode

if TYPE_CHECKING:
    from gpuward.cluster.api import Api
    from gpuward.cluster.read_ahead import ReadAhead

MOST_CANDIDATES = 1000
# After finding the budget full, a node assumes that it still is, and sends no request. It does so
# for this long while it has no working watch of the slots.
UNWATCHED_SECONDS = 20.0
# While a watch shows no room, it still asks again after a random time in this range: the cap grows
# with the DaemonSet, which is not watched.
WATCHED_SECONDS = (300.0, 600.0)
LARGEST_HERD, HERD_SECONDS = 5000, 3.0


class Need(NamedTuple):
    """What a node asks of its budgets."""

    kind: Mode
    is_for_network: bool = False  # It has failed only by its network links.

    def limit(self, cap: Cap) -> int:
        return cap.for_network if self.is_for_network else cap.nodes


class Refusal(NamedTuple):
    """Which budget had no room for a need, and at what monotonic time."""

    need: Need
    budget: BudgetId
    cap: Cap
    at: float

    @property
    def cause(self) -> Cause:
        return Cause.NETWORK if self.need.limit(self.cap) < self.cap.nodes else Cause.BUDGET


def _counted(budget: BudgetId, kind: Mode, leases: list[Json]) -> set[str]:
    """The names of the slots that count against the cap, for a node that wants this kind."""
    return {
        lease["metadata"]["name"]
        for lease in leases
        if budget_of(lease) == budget and kind_of(lease) in (Mode.ENFORCE, kind)
    }


def free_names(taken: Collection[str], room: int, name_of: Callable[[int], str]) -> list[str]:
    """The names to compete for. Leases above a lowered cap still count, so only `room` are offered.

    They are the lowest, so that racing agents all try the same ones.
    """
    room = max(min(room, MOST_CANDIDATES), 0)
    return [name for name in map(name_of, range(len(taken) + room)) if name not in taken][:room]


def herd_delay(herd: int = LARGEST_HERD) -> float:
    """How long to wait before asking for a free Lease, which every waiting agent sees at once.

    Short delays are exponentially rare. So among up to `herd` agents a few ask first, and the rest
    see the Lease taken before they would ask.
    """
    return HERD_SECONDS * math.log(random.uniform(1, max(herd, 1)), LARGEST_HERD)


def read_slots(api: "Api", namespace: str) -> list[Json]:
    return list(api.list(names.leases_path(namespace), names.SLOTS_QUERY))


class Budget:
    """One node's side of its budgets. The methods that send requests block."""

    def __init__(self, api: "Api", namespace: str, limits: BudgetLimits) -> None:
        self._api, self._namespace, self._limits = api, namespace, limits
        self._path = names.leases_path(namespace)
        self._ours: list[Json] | None = None  # This node's slots, or None while they are unknown.
        self._watched_seconds = random.uniform(*WATCHED_SECONDS)
        self.refusal: Refusal | None = None  # Of the last request for a slot.
        self.caps: dict[BudgetId, Cap] = {}  # As they were when a slot was last asked for.

    def reconfigure(self, limits: BudgetLimits) -> None:
        if limits != self._limits:
            self._limits, self.refusal, self.caps = limits, None, {}

    def holds(self, kind: Mode) -> bool:
        """Whether it has a slot of this kind in any budget."""
        return any(kind_of(lease) == kind for lease in self._ours or ())

    def kinds_held(self, node: Json) -> frozenset[Mode] | None:
        """The kinds of which it has a slot in each of its budgets. None while that is not known."""
        if self._ours is None:
            return None
        budgets = self._limits.budgets_for(node)
        return frozenset(kind for kind in Mode if all(self._slot(one, kind) for one in budgets))

    @property
    def may_hold_any(self) -> bool:
        return self._ours != []

    def forget(self) -> None:
        """Someone else may have changed this node's slots, so they must be listed again."""
        self._ours = None

    def list_slots(self, node: Json) -> list[Json]:
        """Every node's slots. It also finds out which of them are this node's."""
        self.forget()
        return self._find_ours(node, read_slots(self._api, self._namespace))

    def _find_ours(self, node: Json, leases: list[Json]) -> list[Json]:
        self.forget()
        mine = [lease for lease in leases if names.holder_of(lease) == node["metadata"]["name"]]
        for lease in mine:
            if not names.is_owned_by(lease, node):  # The garbage collector is about to take it.
                self._api.delete(self._path, lease)
                leases.remove(lease)
        self._ours = [lease for lease in mine if lease in leases]
        return leases

    def take(
        self, node: Json, need: Need, slots: list[Json] | None, ahead: "ReadAhead | None" = None
    ) -> bool:
        """Tries to get a slot in each budget. `slots` is what `list_slots` has just found, if it
        was called. After a refusal, `give_back` frees what it did get."""
        self.refusal = None
        if ahead:
            self.caps, slots = ahead.caps.result(), self._find_ours(node, ahead.slots.result())
        else:
            slots = self._look(node, slots)
        # A look at all of them first, so that a hopeless attempt creates nothing.
        full = next((one for one in self.caps if not self._has_room(one, need, slots)), None)
        for budget, cap in self.caps.items():
            if full is None and not self._compete(node, budget, need.kind, slots, need.limit(cap)):
                full = budget
        if full:
            self.refusal = Refusal(need, full, self.caps[full], time.monotonic())
        return full is None

    def count_in(self, node: Json, slots: list[Json] | None) -> None:
        """For a node that is tainted already, and has moved to another pool or lost its slot.

        It takes a slot even above the cap. Otherwise another node would be admitted in its place.
        """
        slots = self._look(node, slots)
        for budget in self.caps:
            self._compete(node, budget, Mode.ENFORCE, slots, None)

    def is_still_full(self, node: Json, need: Need, watched: list[Json] | None) -> bool:
        """Whether the last refusal can be assumed to hold.

        It sends no request, since a whole fleet may be waiting. A wrong yes only delays a taint.
        """
        refusal = self.refusal
        if refusal is None or refusal.need != need or self.may_hold_any:
            return False
        if refusal.budget not in self._limits.budgets_for(node):
            return False
        age = time.monotonic() - refusal.at
        if watched is None:
            return age < UNWATCHED_SECONDS
        used = len(_counted(refusal.budget, need.kind, watched))
        return age < self._watched_seconds and used >= need.limit(refusal.cap)

    def give_back(self, node: Json, keep: Mode | None) -> None:
        """Deletes this node's known slots, except one of the kind `keep` in each of its budgets."""
        if not self._ours:
            return
        kept = []
        if keep:
            due = [self._slot(budget, keep) for budget in self._limits.budgets_for(node)]
            kept = [lease for lease in due if lease]
            if None in due:  # Those of the budget that it has left stay until it has the new ones.
                kept = [lease for lease in self._ours if kind_of(lease) == keep]
        spare = [lease for lease in self._ours if lease not in kept]
        self.forget()  # In case a request fails.
        for lease in spare:
            self._api.delete(self._path, lease)
        self._ours = kept

    def read_caps(self, node: Json) -> None:
        self.caps = self._limits.read_caps(self._api, self._namespace, node)

    def _look(self, node: Json, slots: list[Json] | None) -> list[Json]:
        self.read_caps(node)
        return self.list_slots(node) if slots is None else slots

    def _slot(self, budget: BudgetId, kind: Mode) -> Json | None:
        ours = self._ours or ()
        return next((one for one in ours if (budget_of(one), kind_of(one)) == (budget, kind)), None)

    def _has_room(self, budget: BudgetId, need: Need, slots: list[Json]) -> bool:
        used, limit = len(_counted(budget, need.kind, slots)), need.limit(self.caps[budget])
        if not self._slot(budget, need.kind):
            return used < limit
        # In observe mode no taint is written, so holding a slot counts as using it. Any other was
        # left unused by a crash, and the cap may have been lowered since.
        return need.kind is Mode.OBSERVE or used <= limit

    def _compete(
        self, node: Json, budget: BudgetId, kind: Mode, slots: list[Json], cap: int | None
    ) -> bool:
        """Tries free names at random. After a lost race it lists again: others have gone too."""
        lost: set[str] = set()
        while not self._slot(budget, kind):
            counted = _counted(budget, kind, slots)
            room = len(lost) + 1 if cap is None else cap - len(counted)
            free = free_names(counted, room, partial(budget.lease_name, kind))
            untried = [name for name in free if name not in lost]
            if not untried:
                return False
            name = random.choice(untried)
            if not self._create(name, node, budget, kind):
                lost.add(name)
                slots = self.list_slots(node)
        return True

    def _create(self, name: str, node: Json, budget: BudgetId, kind: Mode) -> bool:
        """False if another has taken the name first."""
        labels = {names.BUDGET_LABEL: budget.label_for(kind), names.POOL_LABEL: budget.name}
        lease = {
            "metadata": {"name": name, "labels": labels, "ownerReferences": names.owned_by(node)},
            "spec": {"holderIdentity": node["metadata"]["name"]},
        }
        before = self._ours or []
        self.forget()  # A request that times out may still have created it.
        try:
            self._ours = [*before, self._api.create_in(self._namespace, self._path, lease)]
        except ApiError as error:
            if error.status != CONFLICT:
                raise
            self._ours = before
        return len(self._ours) > len(before)
