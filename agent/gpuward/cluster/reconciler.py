"""One pass that brings the Node, its rules and its slot into line with the present verdict.

The order makes a crash harmless at any point: the slot is taken before anything is added, and
given back only after all is lifted. `health.quarantine` decides; this asks and writes.
"""

import contextlib
import logging
import time
from collections import deque
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from gpuward.cluster import capacity, dra, fleet, names, node_view, taints, writer
from gpuward.cluster.api_types import (
    CONFLICT,
    FORBIDDEN,
    MERGE_PATCH,
    STRATEGIC_PATCH,
    ApiError,
    Json,
)
from gpuward.cluster.budget import Budget, Limits
from gpuward.cluster.node_view import Desired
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
from gpuward.model.cards import NodeRecord
from gpuward.model.quarantine import DEFAULT_KEYS, Cause, Mode, Quarantine, QuarantineState, Role

if TYPE_CHECKING:
    from gpuward.cluster.api import Api

log = logging.getLogger(__name__)

CONFLICT_RETRIES = 20
REMEMBERED_VERSIONS = 8
REFUSED_CLAIM_SECONDS = 600.0


class Options(Struct, frozen=True):
    """With no `claim`, it writes without asking whether another agent does."""

    node: str
    namespace: str = "gpuward"
    mode: Mode = Mode.ENFORCE
    effect: str = "NoSchedule"
    limits: Limits = Limits()
    keys: Mapping[Role, str] = DEFAULT_KEYS
    claim: writer.Claim | None = None


class View(Struct, frozen=True):
    """What the watches last saw."""

    node: Json
    fleet_mode: Mode = Mode.ENFORCE
    offers: list[dra.Offer] = []
    rules_path: str | None = None  # None where rules cannot be made, for now or at all.
    has_rules: bool = False
    slots: list[Json] | None = None  # They are watched only while the node waits for one.
    switch_is_watched: bool = True
    rules_are_hidden: bool = False  # There may be some, but their API is failing.


class _Pass(Struct):
    """What one call of `reconcile` has found out. Its `error` is raised last, when all is done."""

    view: View
    keys: Mapping[Role, str]
    fleet: Fleet = Fleet()
    slots: list[Json] | None = None
    error: ApiError | None = None

    def do_without_rules(self, error: ApiError) -> None:
        self.view, self.error = replace(self.view, rules_path=None, rules_are_hidden=True), error


class Reconciler:
    """`reconcile` blocks. `quarantine` is what it last decided, and `before` what it found."""

    def __init__(self, api: "Api", options: Options) -> None:
        self._api, self._options = api, options
        self.path = names.node_path(options.node)
        self.budget = Budget(api, options.namespace, options.limits)
        self.election = writer.Election(options.claim) if options.claim else None
        self.before: Quarantine | None = None
        self.quarantine = Quarantine()
        self.mode = options.mode
        self.is_writer = False
        self._written: Json = {}
        self._overwritten: deque[str] = deque(maxlen=REMEMBERED_VERSIONS)
        self._rules: dict[str, Json] | None = None  # As they were when last listed.
        self._outdated_switch: Mode | None = None  # The watch said this, and was wrong.
        self._refused_record: NodeRecord | None = None
        self._claim_again_at = 0.0
        self._was_standing_by = False
        self._inherited: Json | None = None

    def reconcile(self, view: View, desired: Desired) -> None:
        # The watch trails our own writes, which would otherwise be made again.
        node = self._written if _version(view.node) in self._overwritten else view.node
        work = _Pass(view, self._options.keys)
        for _ in range(CONFLICT_RETRIES):
            try:
                self._pass(node, work, desired)
                break
            except ApiError as error:
                if error.status == FORBIDDEN and work.keys != DEFAULT_KEYS:
                    # An admission policy that lacks our keys must neither stop nor strand a taint.
                    work.keys, work.error = DEFAULT_KEYS, error
                elif error.status != CONFLICT:
                    raise
            node = self._api.get(self.path)
        else:
            raise ApiError(CONFLICT, "others keep changing it first")
        if work.error:
            raise work.error

    def take_inheritance(self) -> Json | None:
        """The Node as another writer left it, once. It may name faults that only that one saw."""
        inherited, self._inherited = self._inherited, None
        return inherited

    def _pass(self, node: Json, work: _Pass, desired: Desired) -> None:
        self._start_from_the_watched_switch(work)
        if work.fleet.mode is Mode.OFF:
            self.budget.ours = None  # A clean-up may take them.
            return
        if self.budget.ours != []:
            # A slot must never go back on the word of a watch, which may be behind.
            node = self._api.get(self.path)
        desired = node_view.for_this_node(node, desired)
        node = self._elect(node, work, desired)
        if self.is_writer and self._was_standing_by:  # Nothing is decided until that is taken up.
            self._inherited = node
        self._was_standing_by = not self.is_writer
        if not self.is_writer or self._inherited:
            self.budget.ours = self._rules = None
            self.quarantine = self._standing_of(taints.present(node, work.keys))
            return
        if self.budget.ours != []:
            with self._deferring_errors(work):
                work.slots = self.budget.look(node)
        present = self._present(node, work, desired)
        if self.before is None:
            self.before = self.quarantine = self._standing_of(present)
        if decision := self._decide(node, work, desired, present):
            self._carry_out(node, work, desired, decision)

    def _start_from_the_watched_switch(self, work: _Pass) -> None:
        view, work.slots = work.view, None
        self.mode = fleet.most_cautious(self._options.mode, view.fleet_mode)
        work.fleet = Fleet(self.mode)
        if not view.switch_is_watched or view.fleet_mode is self._outdated_switch:
            self._read_switch(work)

    def _read_switch(self, work: _Pass) -> None:
        """A watch can be dead for a minute before that shows, and `off` must never be missed."""
        work.fleet = replace(work.fleet, switch=Answer.FAILED)
        with self._deferring_errors(work):
            watched, fresh = (
                work.view.fleet_mode,
                fleet.read_mode(self._api, self._options.namespace),
            )
            self._outdated_switch = None if fresh is watched else watched
            self.mode = fleet.most_cautious(self._options.mode, fresh)
            work.fleet = replace(work.fleet, mode=self.mode, switch=Answer.YES)

    def _elect(self, node: Json, work: _Pass, desired: Desired) -> Json:
        """Sets `is_writer`, and returns the Node as it is afterwards."""
        election, now = self.election, time.monotonic()
        if election is None or now < self._claim_again_at:
            self.is_writer = True
            return node
        self.is_writer = election.is_ours(node)
        wants_to_write = self.is_writer or self._would_write(node, work, desired)
        if claim := election.move(node, now, wants_to_write=wants_to_write):
            try:
                node = self._patch(node, "", writer.claim_patch(node, claim), MERGE_PATCH)
            except ApiError as error:
                if error.status != FORBIDDEN:
                    raise
                log.warning("%s is refused: upgrade the admission policy", names.WRITER_ANNOTATION)
                self._claim_again_at = now + REFUSED_CLAIM_SECONDS
            else:
                election.move(node, time.monotonic(), wants_to_write=False)
                self.budget.ours = None  # The other agent may have taken a slot for this Node.
        self.is_writer = election.is_ours(node) or now < self._claim_again_at
        return node

    def _would_write(self, node: Json, work: _Pass, desired: Desired) -> bool:
        present, options = taints.present(node, work.keys), self._taint_options(node, work)
        verdict, validation = desired.verdict, desired.validation
        supposed = Fleet(self.mode, Answer.YES, Answer.YES)
        decision = quarantine.decide(present, verdict, validation, options, supposed, Quarantine())
        assert isinstance(decision, Decision)
        changes = taints.for_node(node, work.keys, decision.taints)
        return bool(decision.taints.devices or node_view.node_patch(node, desired, *changes))

    def _present(self, node: Json, work: _Pass, desired: Desired) -> Taints:
        view, holds_none = work.view, self.budget.ours == []
        may_exist = view.has_rules or (desired.verdict.failed and view.offers) or not holds_none
        if view.rules_path and may_exist:
            try:
                self._rules = dra.own_rules(self._api, view.rules_path, self._options.node)
            except ApiError as error:
                work.do_without_rules(error)
        elif not view.rules_are_hidden:
            self._rules = {}
        if self._rules is None and holds_none:
            self._rules = {}
        return taints.present(node, work.keys, (self._rules or {}).values())

    def _standing_of(self, present: Taints) -> Quarantine:
        if present.quarantines:
            return Quarantine(QuarantineState.APPLIED, present.describe())
        observed = self.budget.holds(Mode.OBSERVE)
        return Quarantine(QuarantineState.APPLIED, dry_run=True) if observed else Quarantine()

    def _taint_options(self, node: Json, work: _Pass) -> TaintOptions:
        # The admission policy allows rules only in the pool that is named after the node.
        offers = [offer for offer in work.view.offers if offer.pool == self._options.node]
        devices = tuple(DraDevice(offer.gpu, offer.driver, offer.name) for offer in offers)
        return TaintOptions(
            self._options.effect,
            work.keys,
            taints.is_overridden(node),
            devices if work.view.rules_path else (),
            has_device_plugin=bool(capacity.accelerators_of(node)),
        )

    def _decide(
        self, node: Json, work: _Pass, desired: Desired, present: Taints
    ) -> Decision | None:
        """None if the fleet turns out to be switched off."""
        options = self._taint_options(node, work)
        if not present.quarantines and self._is_still_waiting(node, work.view):
            work.fleet = replace(work.fleet, slot=Answer.NO)
        while work.fleet.mode is not Mode.OFF:
            held = frozenset(filter(self.budget.holds, Mode))
            known = replace(work.fleet, held=None if self.budget.ours is None else held)
            outcome = quarantine.decide(
                present, desired.verdict, desired.validation, options, known, self.quarantine
            )
            if isinstance(outcome, Decision):
                return outcome
            if outcome is Question.SWITCH:
                self._read_switch(work)
            else:
                self._take_slot(node, work, is_lost=outcome is Question.LOST_SLOT)
        return None

    def _is_still_waiting(self, node: Json, view: View) -> bool:
        was = self.quarantine
        in_the_same_mode = was.dry_run == (self.mode is Mode.OBSERVE)
        return (
            was.cause is Cause.BUDGET
            and in_the_same_mode
            and self.budget.is_still_full(node, self.mode, view.slots)
        )

    def _take_slot(self, node: Json, work: _Pass, *, is_lost: bool) -> None:
        kind = Mode.ENFORCE if is_lost else self.mode
        # An observed taint is never written, so a slot of that kind is always in use.
        in_use = is_lost or kind is Mode.OBSERVE
        answer = Answer.FAILED
        with self._deferring_errors(work):
            answer = (
                Answer.YES if self.budget.take(node, kind, work.slots, in_use=in_use) else Answer.NO
            )
        work.fleet = replace(work.fleet, slot=answer)

    @contextlib.contextmanager
    def _deferring_errors(self, work: _Pass) -> Iterator[None]:
        """The condition must still be set and taints lifted, so the error is raised last."""
        try:
            yield
        except ApiError as error:
            work.error = error

    def _carry_out(self, node: Json, work: _Pass, desired: Desired, decision: Decision) -> None:
        wanted_rules = taints.rules_for(node, decision.taints)
        self._add_rules(work, wanted_rules)
        changes = taints.for_node(node, work.keys, decision.taints)
        if patch := node_view.node_patch(node, desired, *changes):
            node = self._patch(node, "", patch, MERGE_PATCH)
        self._delete_rules(work, but=wanted_rules)
        # A rule that could not be deleted, or may be there unseen, still needs its slot.
        report, slot = decision.report, decision.slot
        if self._rules and not decision.taints.quarantines:
            report = self._standing_of(taints.present(node, work.keys, self._rules.values()))
        if self._rules != {}:
            slot = slot or Mode.ENFORCE
        self.quarantine = report
        if patch := node_view.status_patch(node, desired, report, time.time()):
            node = self._patch(node, "/status", patch, STRATEGIC_PATCH)
        if self.budget.ours:
            self.budget.give_back(slot)
        self._write_record(node, desired.record)

    def _add_rules(self, work: _Pass, wanted: dict[str, Json]) -> None:
        path, rules = work.view.rules_path, self._rules
        if path is None or rules is None:
            return
        try:
            for name in wanted.keys() - rules.keys():
                rules[name] = self._api.create(path, wanted[name])
        except ApiError as error:
            work.do_without_rules(error)
            raise ApiError(CONFLICT, "decide again, and taint the node instead") from None

    def _delete_rules(self, work: _Pass, *, but: dict[str, Json]) -> None:
        path, rules = work.view.rules_path, self._rules
        if path is None or rules is None:
            return
        with self._deferring_errors(work):
            for name in rules.keys() - but.keys():
                self._api.delete(path, rules[name])
                del rules[name]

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

    def _patch(self, node: Json, part: str, patch: Json, kind: str) -> Json:
        self._written = self._api.patch(self.path + part, patch, kind)
        if _version(self._written) != _version(node):
            self._overwritten.append(_version(node))
        return self._written


def _version(node: Json) -> str:
    return str(node["metadata"]["resourceVersion"])
