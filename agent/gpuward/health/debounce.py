"""From what a check finds in one cycle, to a fault that is raised or cleared."""

from math import inf
from typing import Literal, NamedTuple

from msgspec.structs import replace

from gpuward.health import lifecycle
from gpuward.health.catalogue import FaultSpec
from gpuward.health.state import Track
from gpuward.health.transition import Transition
from gpuward.model.faults import Clears, Fault, Origin, Severity, fault_key, rank


class Evidence(NamedTuple):
    """What a check found wrong."""

    text: str
    guess: bool = False  # It rests on siblings or on the past, and so can at most degrade.
    coming_up: bool = False  # It is normal during the grace after a boot or a driver load.
    secondhand: bool = False  # Another card shows the same trouble, and more of it.
    is_hint: bool = False  # It is worth a notice and no more, whatever the settings say.


# A check's result: evidence of a fault, False if all is well, or None if it cannot tell.
Finding = Evidence | Literal[False] | None


class Timing(NamedTuple):
    """When a finding was made, and how long it must last. The times are uptimes."""

    cycle: float  # Any number that is the same for one reading, and different for the next.
    grace_from: float = 0  # When the start-up grace began.
    raise_after: float = 0  # Where it must last longer than the catalogue says.
    bad_since: float | None = None  # Where the trouble began before this check first saw it.
    seen_at: float | None = None  # Where the finding is older than this step.
    read_at: float = inf  # Where several cycles may show one reading: it is no older than this.


def limited_by(entry: FaultSpec, evidence: Evidence) -> FaultSpec:
    """The catalogue's entry, claiming no more than the evidence supports."""
    if evidence.is_hint:
        return replace(entry, severity=Severity.NOTICE)
    if evidence.guess and entry.severity is Severity.FAILED and not entry.is_pinned:
        entry = replace(entry, severity=Severity.DEGRADED)
    return replace(entry, origin=Origin.NODE) if evidence.secondhand else entry


def observe(
    transition: Transition, subject: str, reason: str, finding: Finding, timing: Timing
) -> None:
    """Record one result of a check.

    It raises a fault once two separate cycles agree and the fault's `raise_after` has passed, and
    clears one likewise after `clear_after`. Any other result in between starts the count again.
    """
    observe_entry(transition, subject, transition.policy.catalogue[reason], finding, timing)


def observe_entry(
    transition: Transition, subject: str, entry: FaultSpec, finding: Finding, timing: Timing
) -> None:
    """As `observe`, for a caller that has adjusted the catalogue's entry."""
    key, tracks = fault_key(subject, entry.reason), transition.tracks
    fault = transition.faults.get(key)
    transition.observed.add(key)
    if not _would_change(transition, fault, entry, finding):
        tracks.pop(key, None)
        return
    bad, track = bool(finding), tracks.get(key)
    if track is None or track.bad != bad:
        makes_suspect = bool(finding and not finding.is_hint and _makes_suspect(entry))
        track = Track(subject, bad, transition.now.uptime, timing.cycle, makes_suspect)
    elif not track.repeated and timing.cycle != track.cycle and timing.read_at > track.since:
        track = replace(track, repeated=True)
    tracks[key] = track
    if not (track.repeated and _has_lasted(transition, entry, finding, track, timing)):
        return
    if finding:
        lifecycle.raise_fault(transition, subject, limited_by(entry, finding), finding.text)
    elif fault:
        lifecycle.clear(transition, fault, _why_it_clears(fault))
    tracks.pop(key, None)  # Only now, since `incidents` asks when the trouble began.


def _makes_suspect(entry: FaultSpec) -> bool:
    """A mild fault that must last, such as a slowdown, comes and goes on healthy devices too."""
    is_immediate = entry.severity is Severity.DEGRADED and not entry.raise_after
    return entry.severity is Severity.FAILED or is_immediate


def _would_change(
    transition: Transition, fault: Fault | None, entry: FaultSpec, finding: Finding
) -> bool:
    """Would this finding, if it lasted, raise or clear anything?"""
    if finding is None or fault is None:
        return bool(finding)
    was_repaired = lifecycle.has_been_repaired(transition, fault)
    if finding:
        is_graver = rank(limited_by(entry, finding).severity) > rank(fault.own_severity)
        return is_graver or was_repaired or lifecycle.is_doubted(transition, fault)
    if Clears.RECOVERY in fault.clears:
        return True
    if fault.component:
        return was_repaired
    # A card with no UUID shows that it is a new one only by lacking damage that never heals.
    return not (fault.uuid or entry.clears) and fault.boot_id != transition.boot_id


def _why_it_clears(fault: Fault) -> str:
    if Clears.RECOVERY in fault.clears:
        return "the reading recovered"
    return "the node rebooted" if fault.component else "the card was replaced"


def _has_lasted(
    transition: Transition, entry: FaultSpec, finding: Finding, track: Track, timing: Timing
) -> bool:
    now = transition.now.uptime
    if not finding:
        return now - track.since >= entry.clear_after
    if finding.coming_up and now < timing.grace_from + transition.policy.startup_grace:
        return False
    seen_at = now if timing.seen_at is None else timing.seen_at
    bad_since = track.since if timing.bad_since is None else timing.bad_since
    return now - track.since >= entry.raise_after and seen_at - bad_since >= timing.raise_after


def drop_unobserved_tracks(transition: Transition) -> None:
    """A check that had nothing to say in this step starts counting afresh."""
    for key in transition.tracks.keys() - transition.observed:
        del transition.tracks[key]
