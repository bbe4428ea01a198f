"""From what a round of load tests has measured, to each device's result.

In order: wrong bits fail a device, and so does a fault that the usual checks raised meanwhile. A
test that covered too little is `could-not-test`. Only a complete and correct one can be slow.
"""

from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from gpuward.health.catalogue import LOAD_TEST_FAILED, FaultSpec
from gpuward.health.load_tests import access, pairs, speeds
from gpuward.health.load_tests.access import LoadScene, Obstacle, Unit
from gpuward.health.load_tests.speeds import HOST_LINK, Figure
from gpuward.health.state import Policy
from gpuward.model.faults import NODE, Action, Clears, Fault, Origin, Scope, Severity
from gpuward.model.load_test import LOST_COPIES, Measured, Outcome, Part, Result
from gpuward.model.vendors import Vendor

MEMORY = "memory"
LEAST_SHARE = 0.5  # Of a device's memory, and of its SMs, that a pass must have covered.
MOST_NAMED_PARTS = 3


class Trial(NamedTuple):
    """All that happened to one device in a round."""

    unit: Unit
    measured: Measured
    obstacle: Obstacle | None = None  # What kept it from starting, or called it off.
    faults: tuple[Fault, ...] = ()  # Those that the usual checks raised on it meanwhile.


class Charge(NamedTuple):
    """A `load-test-failed` to raise."""

    subject: str
    entry: FaultSpec
    evidence: str


class Judged(Struct, frozen=True):
    """An outcome, and what follows from it."""

    outcome: Outcome
    charge: Charge | None = None
    is_grave: bool = False  # It failed with a fault that takes a device out of use.
    is_silenced: bool = False  # It failed, and a silence covers that fault.
    good: tuple[Figure, ...] = ()  # The speeds to remember.
    slow: frozenset[str] = frozenset()  # The names of the parts that were slow.


def judge(trials: list[Trial], scene: LoadScene, policy: Policy, wall: float) -> list[Judged]:
    charges = _charges(trials, scene, policy)
    sound = [
        trial
        for trial in trials
        if not (
            trial.unit.uuid in charges or trial.faults or trial.obstacle or _coverage_gap(trial)
        )
    ]
    unsound = {trial.unit.uuid for trial in trials} - {trial.unit.uuid for trial in sound}
    figures = [
        figure
        for trial in sound
        for figure in speeds.figures_of(trial.unit, trial.measured, scene)
        if figure.part.peer not in unsound
    ]
    slow = {figure: why for figure in figures if (why := speeds.why_slow(figure, figures, scene))}
    blamed = _own_slowness(slow, figures)
    judged = []
    for trial in trials:
        if trial.unit.uuid in charges or trial.faults:
            judged.append(_failed(trial, charges.get(trial.unit.uuid), scene, wall))
        elif trial.unit.uuid in unsound:
            judged.append(_untested(trial, wall))
        else:
            its_slow = {one: why for one, why in blamed.items() if one.unit == trial.unit}
            good = tuple(one for one in figures if one.unit == trial.unit and one not in slow)
            result = Result.SLOW if its_slow else Result.PASSED
            detail = _some_of(list(its_slow.values()) or _left_out(trial))
            names = frozenset(figure.part.name for figure in its_slow)
            judged.append(Judged(_outcome(trial, result, detail, wall), good=good, slow=names))
    return judged


def joined(first: Measured, second: Measured) -> Measured:
    """What two groups of parts have found, as one test.

    A part that ran twice counts once, but no wrong bit is lost.
    """
    parts = {(part.name, part.peer): part for part in first.parts}
    for part in second.parts:
        earlier = parts.get((part.name, part.peer))
        if not (earlier and earlier.has_failed):
            parts[part.name, part.peer] = part
    return Measured(
        target=first.target,
        parts=tuple(parts.values()),
        error=first.error or second.error,
        seconds=first.seconds + second.seconds,
        memory_bytes=first.memory_bytes or second.memory_bytes,
        sms=first.sms or second.sms,
        shares_host_memory=first.shares_host_memory or second.shares_host_memory,
    )


def has_erred(trial: Trial) -> bool:
    """Whether a part that involves no peer has failed."""
    return bool(_wrong_parts(trial, of_peers=False))


def early_charge(trial: Trial, scene: LoadScene, policy: Policy) -> Charge | None:
    """The fault to raise while a test still runs, if nothing later could excuse the card."""
    if not has_erred(trial) or scene.sample_of(trial.unit) is None:
        return None
    return _charges([trial], scene, policy)[trial.unit.uuid]


def untested_suspects(trials: list[Trial]) -> set[str]:
    """The peers to test too, since a copy to them went wrong and they may be the cause."""
    sound = [trial for trial in trials if not has_erred(trial)]
    peers = {part.peer for trial in sound for part in _wrong_parts(trial, of_peers=True)}
    return peers - {trial.unit.uuid for trial in trials}


def _wrong_parts(trial: Trial, *, of_peers: bool) -> list[Part]:
    parts = trial.measured.parts
    return [one for one in parts if one.has_failed and bool(one.peer) == of_peers]


def _charges(trials: list[Trial], scene: LoadScene, policy: Policy) -> dict[str, Charge]:
    """By UUID. A wrong copy that points to neither end is the node's fault, and no card's."""
    own = {trial.unit.uuid: _wrong_parts(trial, of_peers=False) for trial in trials}
    copies = {
        frozenset([trial.unit.uuid, part.peer]): part
        for trial in trials
        for part in _wrong_parts(trial, of_peers=True)
    }
    everyone = access.units_of(sample.device for sample in scene.samples)
    known = {uuid for uuid, parts in own.items() if parts}
    known |= {unit.uuid for unit in everyone if not access.is_fit_peer(unit, scene)}
    culprits, unexplained = pairs.blame(copies, known)
    charges = {}
    for trial in trials:
        unit = trial.unit
        entry, parts = _entry_for(unit, policy), own[unit.uuid]
        doubtful = [
            part
            for part in _wrong_parts(trial, of_peers=True)
            if frozenset([unit.uuid, part.peer]) in unexplained
        ]
        # A card that has failed before explains a wrong copy, and so must not pass with one,
        # unless the other end is wrong by itself.
        explains = unit.uuid in known and any(
            not own.get(part.peer) for part in _wrong_parts(trial, of_peers=True)
        )
        if parts or unit.uuid in culprits or explains:
            parts = parts or [part for pair, part in copies.items() if unit.uuid in pair]
            if not any(part.wrong for part in parts):
                entry = _for_a_hardware_error(entry)
            where = f"{unit.uuid}: " if unit.mig else ""
            others = [_what_was_wrong(replace(part, evidence="")) for part in parts[1:]]
            evidence = where + _some_of([_what_was_wrong(parts[0]), *others])
            charges[unit.uuid] = Charge(unit.subject, entry, evidence)
        elif doubtful:
            entry = replace(entry, action=Action.INSPECT, scope=Scope.NODE, origin=Origin.NODE)
            evidence = (
                f"copies between {unit.uuid} and {doubtful[0].peer} went wrong, and either "
                f"card or the link may be the cause ({doubtful[0].evidence})"
            )
            charges[unit.uuid] = Charge(NODE, entry, evidence)
    return charges


def _entry_for(unit: Unit, policy: Policy) -> FaultSpec:
    """The HIP test is untried on real DCUs, so its fault is a notice unless overridden."""
    entry = policy.catalogue[LOAD_TEST_FAILED]
    if unit.device.vendor is Vendor.NVIDIA or entry.is_pinned:
        return entry
    return replace(entry, severity=Severity.NOTICE, action=Action.INSPECT)


def _for_a_hardware_error(entry: FaultSpec) -> FaultSpec:
    """An error that the card itself has caught is no silent corruption, and a reset may mend it."""
    if entry.action is not Action.REPLACE:
        return entry
    return replace(entry, action=Action.RESET, clears=(Clears.RESET, Clears.REBOOT))


def _what_was_wrong(part: Part) -> str:
    sms = f" from SM {', '.join(map(str, part.bad_sms))}" if part.bad_sms else ""
    name = f"{part.name} {part.peer}".rstrip()
    what = f"{part.wrong} wrong{sms}" if part.wrong else "a hardware error"
    return f"{name}: {what}" + (f", {part.evidence}" if part.evidence else "")


def _coverage_gap(trial: Trial) -> str:
    """Why the test covered too little to count, or ""."""
    measured = trial.measured
    if measured.error:
        return measured.error
    own = [part for part in measured.parts if not (part.peer or part.is_inapplicable)]
    if skipped := [f"{part.name} was not tested: {part.skipped}" for part in own if part.skipped]:
        return _some_of(skipped)
    least = 1 if measured.shares_host_memory else LEAST_SHARE * measured.memory_bytes
    if not 0 < least <= _memory_covered(measured):
        return "too little of its memory was covered"
    if not any(part.name == HOST_LINK and part.bytes_covered for part in own):
        return "its host link was not covered"
    copies = [part for part in measured.parts if part.peer]
    if any(part.skipped == LOST_COPIES for part in copies) and all(part.skipped for part in copies):
        return f"peer was not tested: {LOST_COPIES}"
    has_kernels = trial.unit.device.vendor is Vendor.NVIDIA
    if has_kernels and not 0 < LEAST_SHARE * measured.sms <= _sms_covered(measured):
        return "too few of its SMs were covered"
    return ""


def _memory_covered(measured: Measured) -> int:
    return sum(part.bytes_covered for part in measured.parts if part.name == MEMORY)


def _sms_covered(measured: Measured) -> int:
    return max((part.sms_covered for part in measured.parts), default=0)


def _left_out(trial: Trial) -> list[str]:
    parts = trial.measured.parts
    skipped = [part for part in parts if part.skipped and part.peer]
    return [
        *(f"no copies to {part.peer}: {part.skipped}" for part in skipped),
        *(
            f"copies to {part.peer} went wrong, and that card is the likely cause"
            for part in _wrong_parts(trial, of_peers=True)
        ),
    ]


def _own_slowness(slow: dict[Figure, str], figures: list[Figure]) -> dict[Figure, str]:
    """The slow figures, less the copies that the card at their other end may have slowed."""
    known = {figure.unit.uuid for figure in slow if not figure.part.peer}
    copies = {figure: frozenset([figure.unit.uuid, figure.part.peer]) for figure in slow}
    bad = [pair for figure, pair in copies.items() if figure.part.peer]
    culprits, unexplained = pairs.blame(bad, known)
    tested = {figure.unit.uuid for figure in figures}
    fast = {figure.unit.uuid for figure in figures if figure.part.peer and figure not in slow}

    def is_its_own(figure: Figure) -> bool:
        if not figure.part.peer or figure.unit.uuid in culprits:
            return True
        may_be_the_peers = figure.part.peer not in tested and figure.unit.uuid in fast
        return copies[figure] in unexplained and not may_be_the_peers

    return {figure: why for figure, why in slow.items() if is_its_own(figure)}


def _failed(trial: Trial, charge: Charge | None, scene: LoadScene, wall: float) -> Judged:
    memory = scene.health.memory
    raised = [f"{fault.reason} was raised under load ({fault.evidence})" for fault in trial.faults]
    detail = _some_of([charge.evidence, *raised] if charge else raised)
    is_silenced = charge is not None and any(
        silence.covers(LOAD_TEST_FAILED, memory.part_at(charge.subject))
        for silence in memory.silences
    )
    severities = [fault.own_severity for fault in trial.faults]
    severities += [charge.entry.severity] if charge else []
    return Judged(
        _outcome(trial, Result.FAILED, detail, wall),
        charge,
        is_grave=Severity.FAILED in severities,
        is_silenced=is_silenced and not trial.faults,
    )


def _untested(trial: Trial, wall: float) -> Judged:
    obstacle = trial.obstacle
    detail = (
        f"{obstacle.detail}. {obstacle.way_out}".rstrip(". ") if obstacle else _coverage_gap(trial)
    )
    return Judged(_outcome(trial, Result.COULD_NOT_TEST, detail, wall))


def _outcome(trial: Trial, result: Result, detail: str, wall: float) -> Outcome:
    unit, measured = trial.unit, trial.measured
    is_hindered = result is Result.COULD_NOT_TEST
    # A card that has passed is not to blame for a wrong copy.
    counted = [part for part in measured.parts if result is Result.FAILED or not part.peer]
    return Outcome(
        uuid=unit.uuid,
        name=unit.name,
        subject=unit.subject,
        card=unit.device.uuid,
        result=result,
        detail=detail,
        hindrance=trial.obstacle.hindrance if trial.obstacle and is_hindered else None,
        time=round(wall, 3),
        seconds=round(measured.seconds, 3),
        wrong_results=sum(part.wrong for part in counted),
        memory_bytes=measured.memory_bytes,
        memory_covered_bytes=_memory_covered(measured),
        sms=measured.sms,
        sms_covered=_sms_covered(measured),
        parts=measured.parts,
    )


def _some_of(texts: list[str]) -> str:
    more = len(texts) - MOST_NAMED_PARTS
    return "; ".join(texts[:MOST_NAMED_PARTS]) + (f"; and {more} more" if more > 0 else "")
