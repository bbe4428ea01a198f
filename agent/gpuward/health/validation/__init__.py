"""The validation state machine: a device must pass anew after each reason to doubt it.

A device passes when it has stayed well for a while, the node has all that it had before
(`provisions`), and the site's commands have succeeded on it (`command_runs`). The node passes when
every device has.
"""

from msgspec import Struct
from msgspec.structs import replace

from gpuward.health import command_runs, provisions
from gpuward.health.command_runs import Failure, Run, Runs
from gpuward.health.lifecycle import COMMAND_FAILED
from gpuward.health.provisions import Surroundings, UnmetCheck
from gpuward.health.state import HealthState, suspects_in
from gpuward.model.events import EventType, HealthEvent
from gpuward.model.faults import NODE, Fault, Scope, Severity, fault_key
from gpuward.model.metrics import slot
from gpuward.model.readings import Sample
from gpuward.model.validation import Provisions, Stage, Validation

# An upgrade may delete a DaemonSet and make it again, so its absence must last to count.
ABANDON_SECONDS = 20.0
CONFIDENTIAL_READY = slot("confidential_compute_ready")
_LOCKED = UnmetCheck(
    "confidential-computing",
    "attestation",
    "confidential computing is on, and the GPUs are not set ready",
    "Attest them, or add confidential-computing to validation.skip.",
)
_ASK_THE_DOCTOR = "`gpuward doctor` says why."
_NONE_ANSWERS = UnmetCheck("devices", "any device", "no device has answered yet", _ASK_THE_DOCTOR)
_NOTHING_TO_WATCH = _NONE_ANSWERS._replace(
    way_out=f"{_ASK_THE_DOCTOR} If the node is meant to have none to watch, run `gpuward clear`."
)
_DRIVER_KEPT_OUT = UnmetCheck(
    "devices",
    "the driver's pod",
    "no device can answer, as our taint keeps the driver's pod off this node",
    "Let its DaemonSet tolerate our taints, or run `gpuward clear` to lift them unvalidated.",
)


class ValidationPolicy(Struct, frozen=True):
    """`patience`: how long a check may stay unmet before it counts as failed.

    `blind_patience`: how long a node that has passed may go unseen before it is in doubt.
    """

    settle: float
    patience: float
    has_commands: bool = False
    blind_patience: float = 120
    skip: frozenset[str] = frozenset()


class Progress(Struct, frozen=True):
    """Only `record` is stored. Times are uptimes."""

    record: Validation
    began: float
    well_since: dict[str, float] = {}
    runs: Runs = Runs()
    blind_since: float | None = None
    abandoned_since: float | None = None
    last_cleared: frozenset[str] = frozenset()  # The keys of the faults that the last `clear` met.
    # What a node has that has long been taking work, though it lacks some of `record.had`.
    in_service_with: Provisions | None = None


def start(record: Validation | None, boot_id: str, now: float) -> Progress:
    record = record or Validation()
    if record.boot_id != boot_id:
        record = Validation(
            boot_id=boot_id,
            node_uid=record.node_uid,
            had=record.had,
            may_be_empty=record.may_be_empty,
        )
    return Progress(record, now)


def _with(progress: Progress, **changes: object) -> Progress:
    return replace(progress, record=replace(progress.record, **changes))


def restart(progress: Progress, subjects: frozenset[str] | None, now: float) -> Progress:
    """Doubt these devices, or with None all of them."""
    record, run = progress.record, progress.runs.current
    doubted = subjects if subjects is not None else {*record.passed, *progress.well_since}
    return Progress(
        replace(record, stage=Stage.PENDING, passed=record.passed - doubted, excused=False),
        now,
        {key: since for key, since in progress.well_since.items() if key not in doubted},
        Runs(run if run and run.subjects.isdisjoint(doubted) else None, progress.runs.started),
        progress.blind_since,
        last_cleared=progress.last_cleared,
    )


def retry_commands(progress: Progress) -> Progress:
    return replace(progress, runs=replace(progress.runs, failures={}))


def commands_ended(progress: Progress, run: Run, error: str | None, now: float) -> Progress:
    """A result counts only for the run that it began in."""
    if run != progress.runs.current:
        return progress
    record, failures = progress.record, dict(progress.runs.failures)
    if error:
        failures[run.vendor] = Failure(error, now)
        progress = _with(progress, failed_commands=record.failed_commands | run.subjects)
    else:
        failures.pop(run.vendor, None)
        progress = _with(progress, passed=record.passed | run.subjects)
    return replace(progress, runs=Runs(None, progress.runs.started, failures))


def is_command_fault_over(record: Validation, health: HealthState) -> bool:
    """It stands, though the devices on which a command failed have since passed."""
    if fault_key(NODE, COMMAND_FAILED) not in health.memory.faults or not health.verdict.devices:
        return False
    devices = health.verdict.devices.keys()
    return (devices & record.failed_commands or devices) <= record.passed


def note_clear(progress: Progress, before: HealthState, after: HealthState) -> Progress:
    """An operator has run `clear`. With no fault left to clear, that says to stop waiting."""
    holds_a_fault = before.verdict.failed or fault_key(NODE, COMMAND_FAILED) in before.memory.faults
    cleared = frozenset(one.key for one in before.verdict.faults) - after.memory.faults.keys()
    # A lesser fault whose reading stays bad comes back after each `clear`, and so does not count.
    has_cleared_one = bool(cleared - progress.last_cleared)
    progress = replace(_with(progress, may_be_empty=True), last_cleared=cleared)
    if holds_a_fault or has_cleared_one or progress.record.stage is Stage.PASSED:
        return progress
    return _with(progress, excused=True, had=None)


def advance(
    progress: Progress,
    health: HealthState,
    events: list[HealthEvent],
    samples: list[Sample],
    around: Surroundings,
    terms: ValidationPolicy,
    now: float,
) -> Progress:
    progress = _doubt_a_new_node(progress, around, now)
    progress = _doubt_the_repaired(progress, health, events, around, now)
    progress = _doubt_a_new_driver(progress, samples, now)
    progress = _doubt_the_unseen(progress, health, terms, now)
    is_locked = _LOCKED.check not in terms.skip and any(
        sample.values[CONFIDENTIAL_READY] == 0 for sample in samples
    )
    record, verdict = progress.record, health.verdict
    is_in_doubt = verdict.failed or is_locked or not verdict.devices.keys() <= record.passed
    if record.stage is Stage.PASSED and is_in_doubt:  # The wait starts now.
        progress = replace(progress, began=now, well_since={})
    if record.stage is not Stage.PASSED or is_in_doubt:
        progress = _expect_no_more_than_before(progress, health, samples, around, terms, now)
        progress = _check(progress, health, samples, around, terms, now, is_locked=is_locked)
    if progress.record.stage is Stage.PASSED:
        progress = _remember_what_it_has(progress, health, samples, around)
    return progress


def _check(
    progress: Progress,
    health: HealthState,
    samples: list[Sample],
    around: Surroundings,
    terms: ValidationPolicy,
    now: float,
    *,
    is_locked: bool,
) -> Progress:
    record, verdict = progress.record, health.verdict
    # A command's own fault must not keep the command from running again.
    failed = [fault for fault in verdict.failed if not _is_a_commands(fault)]
    broken = {key for fault in failed for key in _concerned(fault, health)}
    unwell = broken | suspects_in(health.tracks) | _silent(health)
    well_since = {
        key: progress.well_since.get(key, now) for key in verdict.devices if key not in unwell
    }
    progress = replace(progress, well_since=well_since)
    progress, obstacles = _obstacles(progress, samples, around, terms, now)
    settle = 0 if "settle" in terms.skip else terms.settle
    passed, runs = record.passed - broken, progress.runs
    due = {key for key, since in well_since.items() if now - since >= settle} - passed
    if obstacles or is_locked:
        due = set()
    if not terms.has_commands or "commands" in terms.skip:
        passed |= due
    else:
        runs = command_runs.plan(
            runs, due - _excused(progress, health, samples), health, samples, now
        )
        passed |= due & _excused(progress, health, samples)
    waiting = verdict.devices.keys() - passed
    vendors = {health.vendors.get(key) for key in waiting}
    failure = next((one for vendor, one in runs.failures.items() if vendor in vendors), None)
    driver_kept_out = around.is_driver_kept_out and not any(health.answering.values())

    is_late = now - progress.began > terms.patience + settle
    pending_or_late = Stage.FAILED if is_late else Stage.PENDING
    if failed:
        stage, unmet = Stage.FAILED, _as_obstacle(failed[0], driver_kept_out=driver_kept_out)
    elif driver_kept_out:
        stage, unmet = pending_or_late, _DRIVER_KEPT_OUT
    elif verdict.has_nothing_to_watch and record.may_be_empty and not around.unread:
        stage, unmet = Stage.PASSED, UnmetCheck("", "", "there is no device to watch")
    elif verdict.has_nothing_to_watch:
        stage, unmet = Stage.PENDING, _NOTHING_TO_WATCH
    elif not verdict.devices:
        stage, unmet = pending_or_late, _NONE_ANSWERS
    elif unwell or not verdict.counted:
        doubtful = ", ".join(sorted(unwell)) or "one that should be here"
        detail = f"not answering, or still suspect: {doubtful}"
        stage, unmet = pending_or_late, UnmetCheck("devices", doubtful, detail, _ASK_THE_DOCTOR)
    elif health.suspect_components and not record.excused:
        doubtful = ", ".join(sorted(health.suspect_components))
        detail = f"still suspect: {doubtful}"
        stage, unmet = pending_or_late, UnmetCheck("devices", doubtful, detail, _ASK_THE_DOCTOR)
    elif is_locked:
        stage, unmet = Stage.PENDING, _LOCKED
    elif obstacles:
        stage, unmet = pending_or_late, obstacles[0]
    elif not waiting:
        stage, unmet = Stage.PASSED, UnmetCheck("", "", "")
    elif failure:
        advice = command_runs.FAILED_ADVICE
        stage, unmet = Stage.FAILED, UnmetCheck("commands", "a success", failure.error, advice)
    elif due - passed:
        stage, unmet = Stage.PENDING, command_runs.why_waiting(runs, due - passed, health)
    else:
        detail = f"the devices must stay well for {settle:g} s"
        stage, unmet = Stage.PENDING, UnmetCheck("settle", "validation.settle", detail)
    record = replace(
        record,
        stage=stage,
        check=unmet.check,
        awaited=unmet.awaited,
        detail=unmet.detail,
        way_out=unmet.way_out,
        passed=passed,
        driver_kept_out=driver_kept_out,
    )
    return replace(progress, record=record, runs=runs)


def _excused(progress: Progress, health: HealthState, samples: list[Sample]) -> set[str]:
    """The devices that pass without the commands, as work that an operator accepts is on them."""
    if not progress.record.excused:
        return set()
    run = progress.runs.current
    busy = command_runs.in_use(samples).difference(run.subjects if run else ())
    return (busy | command_runs.allocated(health)) - progress.record.failed_commands


def _obstacles(
    progress: Progress,
    samples: list[Sample],
    around: Surroundings,
    terms: ValidationPolicy,
    now: float,
) -> tuple[Progress, list[UnmetCheck]]:
    """The unmet checks outside the devices."""
    found = [around.unread] if around.unread else []
    if not (found or progress.record.excused):
        devices = [sample.device for sample in samples if sample.device.key in progress.well_since]
        found = provisions.lacking(progress.record.had, around, devices)
        found = [one for one in found if one.check not in terms.skip]
    if not (progress.well_since and any(one.is_abandoned for one in found)):
        return replace(progress, abandoned_since=None), found
    since = now if progress.abandoned_since is None else progress.abandoned_since
    if now - since >= ABANDON_SECONDS:
        found = [one for one in found if not one.is_abandoned]
    return replace(progress, abandoned_since=since), found


def _as_obstacle(fault: Fault, *, driver_kept_out: bool) -> UnmetCheck:
    way_out = ""  # As a rule, the fault's own says it all.
    if driver_kept_out:
        way_out = f"No repair can be seen: {_DRIVER_KEPT_OUT.detail}. {_DRIVER_KEPT_OUT.way_out}"
    return UnmetCheck("faults", fault.reason, f"{fault.reason} on {fault.subject}", way_out)


def _remember_what_it_has(
    progress: Progress, health: HealthState, samples: list[Sample], around: Surroundings
) -> Progress:
    record = progress.record
    if progress.in_service_with:
        progress = replace(progress, in_service_with=None)
    if not _is_all_in_sight(health, around):
        return progress
    had = _provisions_now(health, samples, around) if around.node_uid else None
    if had == record.had and not (record.excused or record.may_be_empty or record.failed_commands):
        return progress
    return _with(progress, had=had, excused=False, may_be_empty=False, failed_commands=frozenset())


def _expect_no_more_than_before(
    progress: Progress,
    health: HealthState,
    samples: list[Sample],
    around: Surroundings,
    terms: ValidationPolicy,
    now: float,
) -> Progress:
    """A reboot can leave a node offering less for good, with nothing to show that this is meant.

    Its validation then fails, but it has no taint and takes work. A later fault's taint must not
    wait for what the node was already doing without.
    """
    if health.verdict.failed and progress.in_service_with:
        return replace(_with(progress, had=progress.in_service_with), in_service_with=None)
    has_had_time = now - max(progress.well_since.values(), default=now) > terms.patience
    is_lacking = has_had_time and progress.record.check in ("operator", "capacity")
    if not is_lacking or around.is_tainted or not _is_all_in_sight(health, around):
        return progress
    return replace(progress, in_service_with=_provisions_now(health, samples, around))


def _provisions_now(health: HealthState, samples: list[Sample], around: Surroundings) -> Provisions:
    """With all in sight, a card on the bus that no driver lists is a virtual machine's."""
    handed_over = len(health.vendors.keys() - health.answering.keys())
    devices = [sample.device for sample in samples if sample.up]
    return provisions.to_remember(around.present, devices, handed_over)


def _is_all_in_sight(health: HealthState, around: Surroundings) -> bool:
    """False once a device looks ill: its plugin may drop it before its fault is raised."""
    if around.unread or health.is_paused or not health.verdict.sees_everything:
        return False
    return not (health.verdict.failed or _silent(health) or suspects_in(health.tracks))


def _silent(health: HealthState) -> frozenset[str]:
    return frozenset(key for key, up in health.answering.items() if not up)


def _is_a_commands(fault: Fault) -> bool:
    return fault.reason == COMMAND_FAILED and not fault.drill


def _concerned(fault: Fault, health: HealthState) -> frozenset[str]:
    if fault.component:
        return frozenset()
    if fault.scope is Scope.DEVICE and fault.subject in health.answering:
        return frozenset([fault.subject])
    return frozenset(health.answering) | {fault.subject}


def _doubt_a_new_node(progress: Progress, around: Surroundings, now: float) -> Progress:
    """A Node that has registered again has a new UID, and has shown nothing yet."""
    known = progress.record.node_uid
    if around.node_uid in ("", known):
        return progress
    if known or around.is_new:
        progress = _with(restart(progress, None, now), may_be_empty=False)
    return _with(progress, node_uid=around.node_uid, had=around.recorded)


def _doubt_the_repaired(
    progress: Progress,
    health: HealthState,
    events: list[HealthEvent],
    around: Surroundings,
    now: float,
) -> Progress:
    for fault in (event.fault for event in events if event.type is EventType.CLEARED):
        if fault.component and fault.severity is not Severity.FAILED:
            continue
        if fault.component and health.verdict.has_nothing_to_watch and not around.is_new:
            progress = _with(progress, may_be_empty=True)  # Or its taint would never lift.
        if _is_a_commands(fault):
            progress = _with(retry_commands(progress), failed_commands=frozenset())
        else:
            excused = progress.record.excused and fault.severity is not Severity.FAILED
            progress = _with(restart(progress, _concerned(fault, health), now), excused=excused)
        if fault.drill and fault.subject == NODE and not health.answering:
            progress = _with(progress, may_be_empty=True)  # It had no device before the drill.
    return progress


def _doubt_a_new_driver(progress: Progress, samples: list[Sample], now: float) -> Progress:
    for sample in samples:
        vendor, version = sample.device.vendor.value, sample.device.driver
        drivers = progress.record.drivers
        if sample.up and version and drivers.get(vendor) != version:
            progress = restart(progress, None, now) if vendor in drivers else progress
            progress = _with(progress, drivers={**drivers, vendor: version})
    return progress


def _doubt_the_unseen(
    progress: Progress, health: HealthState, terms: ValidationPolicy, now: float
) -> Progress:
    """A pass says nothing about devices that have long been out of sight, unless we let them go."""
    silent, record = _silent(health), progress.record
    sees_none = not health.answering and not record.may_be_empty
    is_blind = bool(silent or sees_none or not health.counted) and not health.is_paused
    since = (progress.blind_since or now) if is_blind else None
    if since != progress.blind_since:
        progress = replace(progress, blind_since=since)
    if record.stage is Stage.PASSED and since is not None and now - since >= terms.blind_patience:
        return restart(progress, silent if health.answering else None, now)
    return progress
