"""One pass that brings the Node, its rules and its slot into line with the present verdict.

The order makes a crash harmless at any point: the slot is taken before anything is added, and
given back only after all is lifted.
"""

import contextlib
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING
from urllib.parse import quote

from msgspec import Struct

from gpuward.cluster import containment, dra, fleet, names, node_view
from gpuward.cluster.budget import ENFORCE, OBSERVE, Budget, Limits, Usage
from gpuward.cluster.containment import Containment, Desired
from gpuward.cluster.errors import CONFLICT, MERGE_PATCH, STRATEGIC_PATCH, ApiError, Json
from gpuward.model.quarantine import Cause, Mode, Quarantine, Standing

if TYPE_CHECKING:
    from gpuward.cluster.api import Api

CONFLICT_RETRIES = 20


class Options(Struct, frozen=True):
    node: str
    namespace: str = "gpuward"
    mode: Mode = Mode.ENFORCE
    effect: str = "NoSchedule"
    limits: Limits = Limits()


class View(Struct, frozen=True):
    """What the watches last saw. `rules_path` is None where rules cannot be made."""

    node: Json
    fleet_mode: Mode = Mode.ENFORCE
    offers: list[dra.Offer] = []
    rules_path: str | None = None
    has_rules: bool = False


class Reconciler:
    """`reconcile` blocks. `quarantine` is what it last decided, and `before` what it found."""

    def __init__(self, api: "Api", options: Options) -> None:
        self._api, self._options = api, options
        self.path = f"/api/v1/nodes/{quote(options.node, safe='')}"
        self.budget = Budget(api, options.namespace, options.limits)
        self.before: Quarantine | None = None
        self.quarantine = Quarantine()
        self.usage: Usage | None = None
        self.mode = options.mode
        self._budget_error: ApiError | None = None

    def reconcile(self, view: View, desired: Desired) -> None:
        node = view.node
        for attempts_left in reversed(range(CONFLICT_RETRIES)):
            try:
                return self._pass(node, view, desired)
            except ApiError as error:
                if error.status != CONFLICT or not attempts_left:
                    raise
            node = self._api.get(self.path)
        return None

    def _pass(self, node: Json, view: View, desired: Desired) -> None:
        self.mode = fleet.most_cautious(self._options.mode, view.fleet_mode)
        self._budget_error = None
        if self._is_off():
            self.budget.ours = None  # A clean-up may take them.
            return
        if self.budget.ours != []:
            # A slot must never go back on the word of a watch that trails our own writes.
            node = self._api.get(self.path)
            with self._tolerating_budget_errors():
                self.budget.look(node)
        present = self._present(node, view, desired)
        if self.before is None:
            self.before = self.quarantine = self._standing_of(present)
        offers = view.offers if view.rules_path else []
        wanted = containment.plan(node, present, desired, offers, self._options.effect)
        wanted, quarantine = self._permit(node, present, wanted, desired)
        if self._is_off():
            return
        node = self._write(node, view, desired, present, wanted)
        self.quarantine = quarantine
        if patch := node_view.status_patch(node, desired, quarantine, time.time()):
            self._api.patch(f"{self.path}/status", patch, STRATEGIC_PATCH)
        if self.budget.ours:
            observing = quarantine.dry_run and quarantine.standing is Standing.APPLIED
            self.budget.give_back(keep=ENFORCE if wanted else OBSERVE if observing else None)
        if self._budget_error:
            raise self._budget_error

    def _is_off(self) -> bool:
        return self.mode is Mode.OFF

    def _present(self, node: Json, view: View, desired: Desired) -> Containment:
        rules = {}
        may_exist = view.has_rules or (desired.failed and view.offers) or self.budget.ours != []
        if view.rules_path and may_exist:
            listed = self._api.list(view.rules_path, dra.own_rules_query(self._options.node))
            rules = {rule["metadata"]["name"]: rule for rule in listed}
        return Containment(containment.find_taint(node, names.UNHEALTHY_TAINT), rules)

    def _standing_of(self, real: Containment) -> Quarantine:
        if real:
            return Quarantine(Standing.APPLIED, real.describe())
        observed = self.budget.holds(OBSERVE)
        return Quarantine(Standing.APPLIED, dry_run=True) if observed else Quarantine()

    def _permit(
        self, node: Json, present: Containment, wanted: Containment, desired: Desired
    ) -> tuple[Containment, Quarantine]:
        """As much of `wanted` as the mode and the budget allow, and how that is to be reported."""
        if containment.is_overridden(node):
            held_back = Quarantine(Standing.WITHHELD, cause=Cause.OVERRIDE)
            return wanted, held_back if desired.failed else Quarantine()
        cause = None
        if wanted.goes_beyond(present):
            cause = self._ask_budget(node, present)
        elif wanted and self.budget.ours == []:  # Tainted, but its Lease was deleted.
            with self._tolerating_budget_errors():
                self.usage = self.budget.take(node, ENFORCE, in_use=True)
        dry_run = self.mode is not Mode.ENFORCE
        allowed = wanted.within(present) if cause or dry_run else wanted
        if allowed:
            return allowed, Quarantine(Standing.APPLIED, allowed.describe())
        if wanted:
            standing = Standing.WITHHELD if cause else Standing.APPLIED
            return allowed, Quarantine(standing, wanted.describe(), cause, dry_run)
        # An enforced taint would wait for validation, so an observed one does too.
        awaits_validation = dry_run and self.budget.holds(OBSERVE) and not desired.is_fit
        return allowed, self.quarantine if awaits_validation else Quarantine()

    def _ask_budget(self, node: Json, present: Containment) -> Cause | None:
        with self._tolerating_budget_errors():
            # A watch can die silently, and this switch must never be missed.
            fresh = fleet.read_mode(self._api, self._options.namespace)
            self.mode = fleet.most_cautious(self._options.mode, fresh)
            if self.mode is Mode.OFF or present:  # A node counts once, however it is tainted.
                return None
            kind = ENFORCE if self.mode is Mode.ENFORCE else OBSERVE
            in_use = kind == OBSERVE and self.budget.holds(OBSERVE)
            self.usage = self.budget.take(node, kind, in_use=in_use)
            return None if self.usage.granted else Cause.BUDGET
        return Cause.UNCHECKED

    @contextlib.contextmanager
    def _tolerating_budget_errors(self) -> Iterator[None]:
        """The condition must still be set and taints lifted, so the error is raised last."""
        try:
            yield
        except ApiError as error:
            if error.status == CONFLICT:
                raise
            self._budget_error = error

    def _write(
        self, node: Json, view: View, desired: Desired, present: Containment, wanted: Containment
    ) -> Json:
        if view.rules_path:
            for name in wanted.rules.keys() - present.rules.keys():
                self._api.create(view.rules_path, wanted.rules[name])
        enforce = self.mode is Mode.ENFORCE
        taints = node_view.wanted_taints(node, desired, wanted.taint, enforce=enforce)
        if patch := node_view.node_patch(node, desired, taints):
            node = self._api.patch(self.path, patch, MERGE_PATCH)
        if view.rules_path:
            for name in present.rules.keys() - wanted.rules.keys():
                self._api.delete(view.rules_path, present.rules[name])
        return node
