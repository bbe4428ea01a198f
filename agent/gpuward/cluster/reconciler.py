"""One pass that brings the Node, its rules and its slot into line with the present verdict.

The order makes a crash harmless at any point: the slot is taken before anything is added, and
given back only after all is lifted.
"""

import contextlib
import logging
import time
from collections import deque
from collections.abc import Iterator
from typing import TYPE_CHECKING

from msgspec import Struct

from gpuward.cluster import containment, dra, fleet, names, node_view
from gpuward.cluster.budget import Budget, Limits
from gpuward.cluster.containment import Containment, Desired
from gpuward.cluster.errors import CONFLICT, FORBIDDEN, MERGE_PATCH, STRATEGIC_PATCH, ApiError, Json
from gpuward.model.cards import NodeRecord
from gpuward.model.quarantine import Cause, Mode, Quarantine, Standing

if TYPE_CHECKING:
    from gpuward.cluster.api import Api

log = logging.getLogger(__name__)

CONFLICT_RETRIES = 20
REMEMBERED_VERSIONS = 8


class Options(Struct, frozen=True):
    node: str
    namespace: str = "gpuward"
    mode: Mode = Mode.ENFORCE
    effect: str = "NoSchedule"
    limits: Limits = Limits()


class View(Struct, frozen=True):
    """What the watches last saw. `rules_path` is None where rules cannot be made.

    `slots` is None unless they are being watched, as they are while the node waits for one.
    """

    node: Json
    fleet_mode: Mode = Mode.ENFORCE
    offers: list[dra.Offer] = []
    rules_path: str | None = None
    has_rules: bool = False
    slots: list[Json] | None = None


class Reconciler:
    """`reconcile` blocks. `quarantine` is what it last decided, and `before` what it found."""

    def __init__(self, api: "Api", options: Options) -> None:
        self._api, self._options = api, options
        self.path = names.node_path(options.node)
        self.budget = Budget(api, options.namespace, options.limits)
        self.before: Quarantine | None = None
        self.quarantine = Quarantine()
        self.mode = options.mode
        self._written: Json = {}
        self._overwritten: deque[str] = deque(maxlen=REMEMBERED_VERSIONS)
        self._refused_record: NodeRecord | None = None
        # Of one pass.
        self._budget_error: ApiError | None = None
        self._slots: list[Json] | None = None

    def reconcile(self, view: View, desired: Desired) -> None:
        # The watch trails our own writes, which would otherwise be made again.
        node = self._written if _version(view.node) in self._overwritten else view.node
        for _ in range(CONFLICT_RETRIES):
            try:
                self._pass(node, view, desired)
                return
            except ApiError as error:
                if error.status != CONFLICT:
                    raise
            node = self._api.get(self.path)
        raise ApiError(CONFLICT, "others keep changing it first")

    def _pass(self, node: Json, view: View, desired: Desired) -> None:
        self.mode = fleet.most_cautious(self._options.mode, view.fleet_mode)
        self._budget_error = self._slots = None
        if self._is_off():
            self.budget.ours = None  # A clean-up may take them.
            return
        if self.budget.ours != []:
            # A slot must never go back on the word of a watch, which may be behind.
            node = self._api.get(self.path)
            with self._tolerating_budget_errors():
                self._slots = self.budget.look(node)
        desired = node_view.without_strangers(node, desired)
        present = self._present(node, view, desired)
        if self.before is None:
            self.before = self.quarantine = self._standing_of(present)
        # The admission policy allows rules only in the pool that is named after the node.
        own = [offer for offer in view.offers if offer.pool == self._options.node]
        offers = own if view.rules_path else []
        wanted = containment.plan(node, present, desired, offers, self._options.effect)
        wanted, quarantine = self._permit(node, view, present, wanted, desired)
        if self._is_off():
            return
        node = self._write(node, view, desired, present, wanted)
        self.quarantine = quarantine
        if patch := node_view.status_patch(node, desired, quarantine, time.time()):
            node = self._patch(node, "/status", patch, STRATEGIC_PATCH)
        if self.budget.ours:
            observing = quarantine.dry_run and quarantine.standing is Standing.APPLIED
            keep = Mode.ENFORCE if wanted else Mode.OBSERVE if observing else None
            self.budget.give_back(keep)
        self._write_record(node, desired.record)
        if self._budget_error:
            raise self._budget_error

    def _write_record(self, node: Json, record: NodeRecord | None) -> None:
        """Apart from the taint, which an older admission policy would refuse along with it."""
        if record is None or record == self._refused_record:
            return
        try:
            if patch := node_view.record_patch(node, record):
                self._patch(node, "", patch, MERGE_PATCH)
        except ApiError as error:
            if error.status != FORBIDDEN:
                raise
            self._refused_record = record
            log.warning("%s is refused: upgrade the admission policy", names.RECORD_ANNOTATION)

    def _is_off(self) -> bool:
        """Asking the budget reads the switch afresh, so this can change within a pass."""
        return self.mode is Mode.OFF

    def _present(self, node: Json, view: View, desired: Desired) -> Containment:
        rules = {}
        may_exist = view.has_rules or (desired.failed and view.offers) or self.budget.ours != []
        if view.rules_path and may_exist:
            rules = dra.own_rules(self._api, view.rules_path, self._options.node)
        return Containment(containment.find_taint(node, names.UNHEALTHY_TAINT), rules)

    def _standing_of(self, real: Containment) -> Quarantine:
        if real:
            return Quarantine(Standing.APPLIED, real.describe())
        observed = self.budget.holds(Mode.OBSERVE)
        return Quarantine(Standing.APPLIED, dry_run=True) if observed else Quarantine()

    def _permit(
        self, node: Json, view: View, present: Containment, wanted: Containment, desired: Desired
    ) -> tuple[Containment, Quarantine]:
        """As much of `wanted` as the mode and the budget allow, and how that is to be reported."""
        if containment.is_overridden(node):
            held_back = Quarantine(Standing.WITHHELD, cause=Cause.OVERRIDE)
            return wanted, held_back if desired.failed else Quarantine()
        cause = None
        if wanted.goes_beyond(present):
            is_waiting = not present and self._is_still_waiting(node, view)
            cause = Cause.BUDGET if is_waiting else self._ask_budget(node, present)
        elif wanted and self.budget.ours == []:  # Tainted, but its Lease was deleted.
            with self._tolerating_budget_errors():
                self.budget.take(node, Mode.ENFORCE, self._slots, in_use=True)
        dry_run = self.mode is not Mode.ENFORCE
        allowed = wanted.within(present) if cause or dry_run else wanted
        if allowed:
            return allowed, Quarantine(Standing.APPLIED, allowed.describe())
        if wanted:
            standing = Standing.WITHHELD if cause else Standing.APPLIED
            return allowed, Quarantine(standing, wanted.describe(), cause, dry_run)
        # An enforced taint would wait for validation, so an observed one does too.
        awaits_validation = dry_run and self.budget.holds(Mode.OBSERVE) and not desired.is_fit
        return allowed, self.quarantine if awaits_validation else Quarantine()

    def _is_still_waiting(self, node: Json, view: View) -> bool:
        was = self.quarantine
        in_the_same_mode = was.dry_run == (self.mode is Mode.OBSERVE)
        return (
            was.cause is Cause.BUDGET
            and in_the_same_mode
            and self.budget.is_still_full(node, self.mode, view.slots)
        )

    def _ask_budget(self, node: Json, present: Containment) -> Cause | None:
        with self._tolerating_budget_errors():
            # A watch can die silently, and this switch must never be missed.
            fresh = fleet.read_mode(self._api, self._options.namespace)
            self.mode = fleet.most_cautious(self._options.mode, fresh)
            if self.mode is Mode.OFF or present:  # A node counts once, however it is tainted.
                return None
            in_use = self.mode is Mode.OBSERVE  # Its slot is all that an observed taint is.
            granted = self.budget.take(node, self.mode, self._slots, in_use=in_use)
            return None if granted else Cause.BUDGET
        return Cause.UNCHECKED

    @contextlib.contextmanager
    def _tolerating_budget_errors(self) -> Iterator[None]:
        """The condition must still be set and taints lifted, so the error is raised last."""
        try:
            yield
        except ApiError as error:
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
            node = self._patch(node, "", patch, MERGE_PATCH)
        if view.rules_path:
            for name in present.rules.keys() - wanted.rules.keys():
                self._api.delete(view.rules_path, present.rules[name])
        return node

    def _patch(self, node: Json, part: str, patch: Json, kind: str) -> Json:
        self._written = self._api.patch(self.path + part, patch, kind)
        if _version(self._written) != _version(node):
            self._overwritten.append(_version(node))
        return self._written


def _version(node: Json) -> str:
    return str(node["metadata"]["resourceVersion"])
