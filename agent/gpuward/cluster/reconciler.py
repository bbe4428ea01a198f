"""One pass that brings the Node, its rules and its slot into line with the present verdict.

The order makes a crash harmless at any point: the slot is taken before anything is added, and
given back only after all is lifted. `health.quarantine` decides; this asks and writes.
"""

import contextlib
import threading
import time
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from gpuward.cluster import capacity, dra, fleet, node_view, taints, writer
from gpuward.cluster.api_types import CONFLICT, FORBIDDEN, ApiError, Json
from gpuward.cluster.budget import Budget, Need
from gpuward.cluster.budget_limits import BudgetLimits
from gpuward.cluster.device_rules import DeviceRules
from gpuward.cluster.node_client import NodeClient
from gpuward.cluster.node_view import Desired
from gpuward.cluster.read_ahead import ReadAhead
from gpuward.cluster.writer_role import WriterRole
from gpuward.health import quarantine
from gpuward.health.quarantine import (
    Answer,
    Decision,
    DraDevice,
    Fleet,
    Question,
    TaintOptions,
    Taints,
)
from gpuward.model.quarantine import DEFAULT_KEYS, Cause, Mode, Quarantine, QuarantineState, Role

if TYPE_CHECKING:
    from gpuward.cluster.api import Api

CONFLICT_RETRIES = 20


class ReconcileOptions(Struct, frozen=True):
    """The settings of one node's reconciler."""

    node: str
    namespace: str = "gpuward"
    mode: Mode = Mode.ENFORCE
    effect: str = "NoSchedule"
    limits: BudgetLimits = BudgetLimits()
    keys: Mapping[Role, str] = DEFAULT_KEYS
    claim: writer.WriterClaim | None = None  # With none, it never asks whether another writes.
    karpenter: str = "none"


class WatchedState(Struct, frozen=True):
    """What the watches last saw."""

    node: Json
    fleet_mode: Mode = Mode.ENFORCE
    offers: list[dra.Offer] = []
    rules_path: str | None = None  # None where rules cannot be made, for now or at all.
    has_rules: bool = False
    slots: list[Json] | None = None  # They are watched only while the node waits for one.
    switch_is_watched: bool = True
    rules_are_hidden: bool = False  # There may be some, but their API is failing.


class _Work(Struct):
    """What one call of `reconcile` has found out so far."""

    view: WatchedState
    keys: Mapping[Role, str]
    fleet: Fleet = Fleet()
    slots: list[Json] | None = None  # Every node's, if this attempt has listed them.
    ahead: ReadAhead | None = None  # Only for the first attempt, and until that has written.
    error: ApiError | None = None  # To be raised once everything else is done.
    starts_maintenance: bool = False  # This attempt adds that taint.
    may_start_maintenance: bool = True

    @contextlib.contextmanager
    def deferring_errors(self) -> Iterator[None]:
        """For a request whose failure must not stop the condition being set or a taint lifted."""
        try:
            yield
        except ApiError as error:
            self.error = error

    def try_asking_for_less(self, error: ApiError) -> bool:
        """Drops what an older admission policy may refuse, as taints must still come and go.

        False if nothing is left to drop.
        """
        if error.status != FORBIDDEN:
            return False
        if self.keys != DEFAULT_KEYS:
            self.keys = DEFAULT_KEYS
        elif self.starts_maintenance:
            self.starts_maintenance = self.may_start_maintenance = False
        else:
            return False
        self.error = error
        return True

    def do_without_rules(self, error: ApiError) -> None:
        self.view = replace(self.view, rules_path=None, rules_are_hidden=True)
        self.error = error


class Reconciler:
    """The one writer of a node's taints, labels, annotations, condition, rules and slot."""

    def __init__(self, api: "Api", options: ReconcileOptions) -> None:
        self._api, self._options = api, options
        self._ahead: ReadAhead | None = None
        self.client = NodeClient(api, options.node)
        self._rules = DeviceRules(api, options.node)
        self._switch = fleet.Switch(api, options.namespace)
        self.budget = Budget(api, options.namespace, options.limits)
        self.role = WriterRole(self.client, options.claim)
        self.mode = options.mode  # The more cautious of the setting and the fleet's switch.
        self.initial_quarantine: Quarantine | None = None  # As found before its first decision.
        self.quarantine = Quarantine()  # As last decided.
        self.lock = threading.Lock()  # Held for each pass. A repair takes it to use `client`.
        self.keeps_operands_paused = False  # True during a reset by this process.

    def reconfigure(self, options: ReconcileOptions) -> None:
        """Only between two passes. The Node, the namespace and the agent stay the same."""
        self._options = options
        self.budget.reconfigure(options.limits)
        self.role.reconfigure(options.claim)

    def read_ahead(self, watched_node: Json) -> None:
        """A taint is about to be wanted, so begin its reads. It does not block.

        Not during a pass, whose writes could outdate them. They serve the next pass or none.
        """
        if not self.lock.acquire(blocking=False):
            return
        try:
            options, node = self._options, self.client.newest(watched_node)
            is_untainted = self.quarantine == Quarantine() and not self.budget.may_hold_any
            is_begun = self._ahead and self._ahead.applies_to(options.limits, node)
            if is_untainted and not is_begun:
                self._ahead = ReadAhead(self._api, options.namespace, options.limits, node)
        finally:
            self.lock.release()

    def reconcile(self, view: WatchedState, desired: Desired) -> None:
        """Blocks, and raises ApiError."""
        with self.lock:
            self._reconcile(view, desired)

    def _reconcile(self, view: WatchedState, desired: Desired) -> None:
        node = self.client.newest(view.node)
        work = _Work(view, self._options.keys)
        ahead, self._ahead = self._ahead, None
        if ahead and ahead.applies_to(self._options.limits, node):
            work.ahead = ahead
        for _ in range(CONFLICT_RETRIES):
            try:
                self._attempt(node, work, desired)
                break
            except ApiError as error:
                if error.status != CONFLICT and not work.try_asking_for_less(error):
                    raise
            node, work.ahead = self.client.get(), None
        else:
            raise ApiError(CONFLICT, "others keep changing it first")
        if work.error:
            raise work.error

    def _attempt(self, node: Json, work: _Work, desired: Desired) -> None:
        work.slots = None
        self._start_from_watched_switch(work)
        if self.mode is Mode.OFF:
            self.budget.forget()  # `gpuward fleet cleanup` may delete our slot.
            return
        if self.budget.may_hold_any:
            # A slot must never be given back because of a watched Node, which may be outdated.
            node = self.client.get()
        if self._options.limits.pool_for(node) != self._options.limits.pool:
            return  # It has just moved. When the watch shows that, its new settings come too.
        desired = node_view.for_this_node(node, desired)
        if patched := self.role.update(node, lambda: self._would_write(node, work, desired)):
            node, work.ahead = patched, None
            self.budget.forget()  # Another agent may have taken a slot for this Node.
        if not self.role.may_decide:
            self.budget.forget()
            self._rules.forget()
            self.quarantine = self._quarantine_of(taints.present(node, work.keys))
            return
        if self.budget.may_hold_any:
            with work.deferring_errors():
                work.slots = self.budget.list_slots(node)
        self._refresh_rules(work, desired)
        present = taints.present(node, work.keys, self._rules.known)
        if self.initial_quarantine is None:
            self.initial_quarantine = self.quarantine = self._quarantine_of(present)
        if decision := self._decide(node, work, desired, present):
            self._carry_out(node, work, desired, decision)

    # Finding out how things are.

    def _start_from_watched_switch(self, work: _Work) -> None:
        view = work.view
        work.fleet = Fleet(fleet.most_cautious(self._options.mode, view.fleet_mode))
        if not view.switch_is_watched or self._switch.is_outdated(view.fleet_mode):
            self._read_switch(work)
        self.mode = work.fleet.mode  # Only now, so that a scrape never sees an outdated one.

    def _read_switch(self, work: _Work) -> None:
        work.fleet = replace(work.fleet, switch=Answer.FAILED)
        with work.deferring_errors():
            just_read = work.ahead.mode.result() if work.ahead else None
            fresh = self._switch.read(watched=work.view.fleet_mode, just_read=just_read)
            self.mode = fleet.most_cautious(self._options.mode, fresh)
            work.fleet = replace(work.fleet, mode=self.mode, switch=Answer.YES)

    def _refresh_rules(self, work: _Work, desired: Desired) -> None:
        """Lists them only if there may be some, or if some may be needed."""
        view, may_hold_slot = work.view, self.budget.may_hold_any
        may_be_needed = bool(desired.verdict.failed and view.offers)
        if view.rules_path and (view.has_rules or may_be_needed or may_hold_slot):
            try:
                self._rules.read(view.rules_path)
            except ApiError as error:
                work.do_without_rules(error)
        elif not view.rules_are_hidden:
            self._rules.assume_none()
        if not self._rules.known and not may_hold_slot:
            self._rules.assume_none()  # No rule is ever made without a slot.

    def _quarantine_of(self, present: Taints) -> Quarantine:
        if present.quarantines:
            return present.report()
        if self.budget.holds(Mode.OBSERVE):
            return Quarantine(QuarantineState.APPLIED, dry_run=True)
        return Quarantine()

    # Deciding.

    def _taint_options(self, node: Json, work: _Work) -> TaintOptions:
        # The admission policy allows rules only in the pool that is named after the node.
        offers = [offer for offer in work.view.offers if offer.pool == self._options.node]
        devices = tuple(DraDevice(offer.gpu, offer.driver, offer.name) for offer in offers)
        options = TaintOptions(
            self._options.effect,
            work.keys,
            taints.is_overridden(node),
            devices if work.view.rules_path else (),
            has_device_plugin=bool(capacity.accelerators_of(node)),
        )
        if not node_view.shows_repair(node):
            return options
        from gpuward.cluster.repair import upkeep

        return upkeep.with_hold(options, node)

    def _would_write(self, node: Json, work: _Work, desired: Desired) -> bool:
        """Whether this agent would change anything, if it were the writer and got a slot."""
        present, options = taints.present(node, work.keys), self._taint_options(node, work)
        verdict, validation = desired.verdict, desired.validation
        supposed = Fleet(self.mode, Answer.YES, Answer.YES)
        decision = quarantine.decide(present, verdict, validation, options, supposed, Quarantine())
        assert isinstance(decision, Decision)
        changes = taints.for_node(node, work.keys, decision.taints)
        return bool(decision.taints.devices or node_view.node_patch(node, desired, *changes))

    def _decide(
        self, node: Json, work: _Work, desired: Desired, present: Taints
    ) -> Decision | None:
        """Answers health's questions until it decides. None if the fleet turns out to be off."""
        options = self._taint_options(node, work)
        if not present.quarantines and self._is_still_waiting_for_slot(node, work.view, desired):
            work.fleet = replace(work.fleet, slot=Answer.NO)
        while work.fleet.mode is not Mode.OFF:
            known = replace(work.fleet, held=self.budget.kinds_held(node))
            outcome = quarantine.decide(
                present, desired.verdict, desired.validation, options, known, self.quarantine
            )
            if isinstance(outcome, Decision):
                return outcome._replace(report=self._with_refusal(outcome.report))
            if outcome is Question.SWITCH:
                self._read_switch(work)
            else:
                self._take_slot(node, work, desired, is_lost=outcome is Question.LOST_SLOT)
        return None

    def _need(self, desired: Desired) -> Need:
        return Need(self.mode, desired.verdict.has_failed_only_from_outside)

    def _is_still_waiting_for_slot(self, node: Json, view: WatchedState, desired: Desired) -> bool:
        return self.quarantine.waits_for_a_slot and self.budget.is_still_full(
            node, self._need(desired), view.slots
        )

    def _take_slot(self, node: Json, work: _Work, desired: Desired, *, is_lost: bool) -> None:
        work.fleet = replace(work.fleet, slot=Answer.FAILED)
        with work.deferring_errors():
            if is_lost:
                self.budget.count_in(node, work.slots)
            need = self._need(desired)
            is_taken = is_lost or self.budget.take(node, need, work.slots, work.ahead)
            work.fleet = replace(work.fleet, slot=Answer.YES if is_taken else Answer.NO)

    def _with_refusal(self, report: Quarantine) -> Quarantine:
        """Health knows only that there was no slot. This adds where, and for what kind of node."""
        refusal = self.budget.refusal
        if report.cause is not Cause.BUDGET or refusal is None:
            return report
        pool = refusal.budget.name if refusal.budget.is_a_pools else ""
        return replace(report, cause=refusal.cause, full_pool=pool)

    # Writing.

    def _carry_out(self, node: Json, work: _Work, desired: Desired, decision: Decision) -> None:
        wanted = decision.taints
        if not work.may_start_maintenance and not taints.in_maintenance(node):
            wanted = replace(wanted, in_maintenance=False)
        work.starts_maintenance = wanted.in_maintenance and not taints.in_maintenance(node)
        node = self._write_taints(node, work, desired, wanted)
        # A rule that could not be deleted, or may be there unseen, still needs its slot.
        report, slot = decision.report, decision.slot
        if self._rules.known and not decision.taints.quarantines:
            report = self._quarantine_of(taints.present(node, work.keys, self._rules.known))
        if self._rules.may_exist:
            slot = slot or Mode.ENFORCE
        self.quarantine = report
        if patch := node_view.status_patch(node, desired, report, time.time()):
            node = self.client.patch_status(node, patch)
        self.budget.give_back(node, keep=slot)
        if slot and not self.budget.caps:  # After a restart, or a change of the limits.
            with contextlib.suppress(ApiError):  # Only a metric depends on it.
                self.budget.read_caps(node)
        if node_view.shows_repair(node):
            self._keep_up_repair(node, work)
        if (record := node_view.record_for(node, desired)) is not None:
            self.client.write_record(node, record)

    def _keep_up_repair(self, node: Json, work: _Work) -> None:
        from gpuward.cluster.repair import upkeep

        with work.deferring_errors():
            if not self.keeps_operands_paused:
                node = upkeep.restore_operands(self.client, node)
        with work.deferring_errors():
            upkeep.write_conditions(self.client, node, self.mode, self._options.karpenter)

    def _write_taints(self, node: Json, work: _Work, desired: Desired, wanted: Taints) -> Json:
        """Rules are added first and deleted last, so a failed GPU is never open in between."""
        rules_path, wanted_rules = work.view.rules_path, taints.rules_for(node, wanted)
        if rules_path:
            try:
                self._rules.add_missing(rules_path, wanted_rules)
            except ApiError as error:
                work.do_without_rules(error)
                raise ApiError(CONFLICT, "decide again, and taint the node instead") from None
        if patch := node_view.node_patch(node, desired, *taints.for_node(node, work.keys, wanted)):
            node = self.client.patch(node, patch)
        if rules_path:
            with work.deferring_errors():
                self._rules.delete_unwanted(rules_path, wanted_rules)
        return node
