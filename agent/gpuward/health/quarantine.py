"""Which taints a node should have. It knows nothing of how Kubernetes spells them.

`decide` is a pure function, but two of its inputs cost a request: whether the fleet's switch is
really what the watch last saw, and whether the budget has a slot. So it returns a `Question` when
it needs one of them, and the caller asks the cluster and calls it again. Lifting needs neither.

The caller must hold `Decision.slot` before it adds a taint, and may give any other slot back only
after it has lifted them. Then a crash at any point leaves no taint outside the budget.
"""

from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from gpuward.model.faults import Fault, Scope, Severity, Verdict
from gpuward.model.quarantine import DEFAULT_KEYS, Cause, Mode, Quarantine, QuarantineState, Role
from gpuward.model.validation import Stage, Validation

HARD, SOFT, EVICTING = "NoSchedule", "PreferNoSchedule", "NoExecute"
DRILL_PREFIX = "drill-"  # Of a taint's value. It is public, and all that a Node keeps of a drill.


class Taint(NamedTuple):
    """One taint, on a Node or a device."""

    key: str
    value: str
    effect: str


class DraDevice(NamedTuple):
    """A GPU, or a MIG device of it, as a ResourceSlice of this node's pool names it."""

    uuid: str  # The GPU's.
    driver: str
    name: str


class DeviceTaint(NamedTuple):
    """A taint on one DRA device, which takes a DeviceTaintRule."""

    device: DraDevice
    taint: Taint


class Taints(Struct, frozen=True):
    """All that is ours on a node. `devices` maps each device's taint to its GPU's subject."""

    unhealthy: Taint | None = None
    degraded: Taint | None = None
    is_unvalidated: bool = False
    devices: Mapping[DeviceTaint, str] = {}
    in_maintenance: bool = False  # An operator has asked for it, so it takes no slot.

    @property
    def quarantines(self) -> bool:
        """Only these take a slot, and a node takes one however many it has."""
        return bool(self.unhealthy or self.devices)

    def describe(self) -> str:
        if self.unhealthy:
            return "{}={}:{}".format(*self.unhealthy)
        names = sorted({tainted.device.name for tainted in self.devices})
        return f"DeviceTaintRules on {', '.join(names)}" if names else ""

    def report(self, state: QuarantineState = QuarantineState.APPLIED) -> Quarantine:
        taints = [self.unhealthy] if self.unhealthy else [tainted.taint for tainted in self.devices]
        is_drill = bool(taints) and all(taint.value.startswith(DRILL_PREFIX) for taint in taints)
        by_device = bool(self.devices) and not self.unhealthy
        return Quarantine(state, self.describe(), drill=is_drill, by_device=by_device)


class TaintOptions(Struct, frozen=True):
    """How this node is to be tainted."""

    effect: str = HARD
    keys: Mapping[Role, str] = DEFAULT_KEYS
    is_overridden: bool = False  # An admin has set gpuward.io/override.
    dra_devices: tuple[DraDevice, ...] = ()  # Those that can be tainted singly.
    has_device_plugin: bool = False  # It would ignore the taint of a single device.
    is_held: bool = False  # A reset or a reboot is under way, so no taint may lift.
    whole_node: bool = False  # A reboot is coming, so tainting single devices is not enough.


class Answer(Enum):
    """The cluster's answer to a `Question`."""

    UNASKED = auto()
    YES = auto()
    NO = auto()
    FAILED = auto()


class Fleet(Struct, frozen=True):
    """What is known of the fleet's switch and budget."""

    mode: Mode = Mode.ENFORCE  # The more cautious of the agent's and the switch's.
    switch: Answer = Answer.UNASKED  # YES if `mode` has just been read afresh.
    slot: Answer = Answer.UNASKED
    held: frozenset[Mode] | None = frozenset()  # The kinds of slot that the node has, if known.


class Question(Enum):
    """What `decide` needs to know from the cluster before it can go on."""

    SWITCH = auto()
    SLOT = auto()  # One of the kind `Fleet.mode`.
    LOST_SLOT = auto()  # The node is tainted, but has moved to another pool or lost its slot.


class Decision(NamedTuple):
    """The taints that the node should have, what to report, and the kind of slot to hold."""

    taints: Taints
    report: Quarantine
    slot: Mode | None


def is_fit(verdict: Verdict, validation: Validation) -> bool:
    is_empty = verdict.has_nothing_to_watch and validation.may_be_empty
    has_passed = validation.stage is Stage.PASSED and (verdict.sees_everything or is_empty)
    return has_passed and not verdict.failed


def decide(
    present: Taints,
    verdict: Verdict,
    validation: Validation,
    options: TaintOptions,
    fleet: Fleet,
    reported: Quarantine,
) -> Decision | Question:
    """`reported` is the last decision's report. With the fleet `off`, change nothing instead."""
    wanted = _wanted(present, verdict, validation, options)
    if options.is_overridden:
        held_back = Quarantine(QuarantineState.WITHHELD, cause=Cause.OVERRIDE)
        return Decision(wanted, held_back if verdict.failed else Quarantine(), None)
    if wanted.quarantines and not present.quarantines and fleet.slot is not Answer.YES:
        wanted = _with_fallback(wanted, present, verdict, options)
    if question := _question(present, wanted, fleet):
        return question
    is_observing = fleet.mode is not Mode.ENFORCE
    cause = _refusal(present, wanted, fleet)
    allowed = _already_on(wanted, present) if cause or is_observing else wanted
    may_add = not is_observing and fleet.switch is Answer.YES
    degraded = wanted.degraded if may_add or not wanted.degraded else present.degraded
    allowed = replace(allowed, degraded=degraded)
    if not verdict.maintenance and _keeps_work_off(allowed, verdict, validation):
        allowed = replace(allowed, in_maintenance=False)
    if allowed.quarantines:
        return Decision(allowed, allowed.report(), Mode.ENFORCE)
    if wanted.quarantines:
        state = QuarantineState.WITHHELD if cause else QuarantineState.APPLIED
        report = replace(wanted.report(state), cause=cause, dry_run=is_observing)
    elif is_observing and Mode.OBSERVE in (fleet.held or ()) and not is_fit(verdict, validation):
        report = reported  # An enforced taint would wait for validation, so an observed one does.
    else:
        report = Quarantine()
    # In observe mode no taint is written, so holding a slot is the only record of the decision.
    is_observed = report.dry_run and report.standing is QuarantineState.APPLIED
    return Decision(allowed, report, Mode.OBSERVE if is_observed else None)


def _with_fallback(
    wanted: Taints, present: Taints, verdict: Verdict, options: TaintOptions
) -> Taints:
    """Most nodes behind a dead switch get no slot. They are still avoided, as by default."""
    if wanted.degraded or not verdict.has_failed_only_from_outside:
        return wanted
    key = options.keys[Role.DEGRADED]
    return replace(wanted, degraded=_taint_for(key, verdict.failed, SOFT, present.degraded))


def _keeps_work_off(taints: Taints, verdict: Verdict, validation: Validation) -> bool:
    """Whether these take over from the taint of a maintenance that has ended in a failure."""
    if taints.unhealthy:
        return taints.unhealthy.effect != SOFT
    untainted = verdict.devices.keys() - taints.devices.values()
    return bool(taints.devices) and untainted <= validation.passed


def _question(present: Taints, wanted: Taints, fleet: Fleet) -> Question | None:
    adds = _adds_quarantine(wanted, present) and fleet.slot is not Answer.NO
    adds_soft = fleet.mode is Mode.ENFORCE and wanted.degraded not in (None, present.degraded)
    if (adds or adds_soft) and fleet.switch is Answer.UNASKED:
        return Question.SWITCH
    if fleet.slot is not Answer.UNASKED or not wanted.quarantines:
        return None
    if present.quarantines:
        is_lost = fleet.held is not None and Mode.ENFORCE not in fleet.held
        return Question.LOST_SLOT if is_lost else None
    return Question.SLOT if fleet.switch is Answer.YES else None


def _refusal(present: Taints, wanted: Taints, fleet: Fleet) -> Cause | None:
    if not _adds_quarantine(wanted, present):
        return None
    if not present.quarantines and fleet.slot is not Answer.YES:
        return Cause.BUDGET if fleet.slot is Answer.NO else Cause.UNCHECKED
    return None if fleet.switch is Answer.YES else Cause.UNCHECKED


def _adds_quarantine(wanted: Taints, present: Taints) -> bool:
    is_new = wanted.unhealthy not in (None, present.unhealthy)
    return is_new or bool(wanted.devices.keys() - present.devices.keys())


def _already_on(wanted: Taints, present: Taints) -> Taints:
    """What is there and still called for, with nothing added or changed."""
    uuids = {tainted.device.uuid for tainted in wanted.devices}
    return replace(
        wanted,
        unhealthy=present.unhealthy if wanted.unhealthy else None,
        devices={old: key for old, key in present.devices.items() if old.device.uuid in uuids},
    )


def _wanted(
    present: Taints, verdict: Verdict, validation: Validation, options: TaintOptions
) -> Taints:
    """As if enforcing, and with room in the budget."""
    is_well = is_fit(verdict, validation) and not options.is_held
    # The node can never pass while our taint is on. Nor can it take GPU work without a driver.
    is_deadlocked = validation.driver_kept_out and not (verdict.failed or options.is_held)
    is_let_in = is_well or (is_deadlocked and validation.excused)
    # After maintenance the taint stays until the node has passed.
    is_returning = present.in_maintenance and not (
        is_well or is_deadlocked or options.is_overridden
    )
    rest = Taints(
        is_unvalidated=present.is_unvalidated and not is_let_in,
        in_maintenance=bool(verdict.maintenance) or is_returning,
    )
    if options.is_overridden:
        return rest
    rest = replace(rest, degraded=_soft_taint(present.degraded, verdict, options))
    if is_well:
        return rest
    # A fault that may be another machine's keeps what is there, and adds nothing.
    failed = [fault for fault in verdict.failed if fault.key not in verdict.doubted]
    devices = (*options.dra_devices, *(tainted.device for tainted in present.devices))
    uuids = {device.uuid for device in devices if device.uuid}
    singly = not options.has_device_plugin and all(
        fault.scope is Scope.DEVICE and fault.uuid in uuids for fault in failed
    )
    key, taint = options.keys[Role.UNHEALTHY], present.unhealthy
    if failed and (taint or not singly or options.whole_node):
        # One that is added for a reboot must keep work off, and evict none from the good GPUs.
        is_for_reboot = singly and present.devices and (taint is None or taint.effect == HARD)
        taint = _taint_for(key, failed, HARD if is_for_reboot else options.effect, taint)
    elif taint:
        taint = None if is_deadlocked else taint._replace(key=key)
    tainted = _device_taints(present, verdict, validation, options, failed if singly else [])
    return replace(rest, unhealthy=taint, devices=tainted)


def _soft_taint(old: Taint | None, verdict: Verdict, options: TaintOptions) -> Taint | None:
    faults = [fault for fault in verdict.faults if fault.severity is Severity.DEGRADED]
    if not faults or (old is None and verdict.doubted.issuperset(fault.key for fault in faults)):
        return None
    return _taint_for(options.keys[Role.DEGRADED], faults, SOFT, old)


def _taint_for(key: str, faults: list[Fault], effect: str, old: Taint | None) -> Taint:
    """The old value for as long as it fits, so that a second fault rewrites nothing."""
    reasons = [fault.reason for fault in faults if not fault.drill]
    if not reasons:
        reasons = [DRILL_PREFIX + fault.reason for fault in faults]
        effect = HARD if effect == EVICTING else effect  # A drill evicts nobody.
    return Taint(key, old.value if old and old.value in reasons else reasons[0], effect)


def _device_taints(
    present: Taints,
    verdict: Verdict,
    validation: Validation,
    options: TaintOptions,
    new: list[Fault],
) -> dict[DeviceTaint, str]:
    """Each stays until its own GPU has passed. `new` are the faults that may add one."""
    key = options.keys[Role.UNHEALTHY]
    effect = HARD if options.effect == SOFT else options.effect  # DRA has no soft effect.
    gpus = {
        old.device.uuid: (subject, old.taint._replace(key=key))
        for old, subject in present.devices.items()
        if options.is_held or subject not in validation.passed
    }
    for fault in verdict.failed:
        if fault.uuid in gpus or fault in new:
            its_faults = [other for other in verdict.failed if other.uuid == fault.uuid]
            _, old = gpus.get(fault.uuid, ("", None))
            gpus[fault.uuid] = fault.subject, _taint_for(key, its_faults, effect, old)
    tainted: dict[DeviceTaint, str] = {}
    for uuid, (subject, taint) in gpus.items():
        # Names follow minor numbers and the MIG layout, so they are looked up every time.
        offered = [
            DeviceTaint(device, taint) for device in options.dra_devices if device.uuid == uuid
        ]
        kept = [old for old in present.devices if old.device.uuid == uuid]
        tainted |= dict.fromkeys(offered or kept, subject)
    return tainted
