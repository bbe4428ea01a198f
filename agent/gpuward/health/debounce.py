"""From what a check finds in one cycle, to a fault that is raised or cleared."""

from typing import Literal, NamedTuple

from msgspec.structs import replace

from gpuward.health import lifecycle
from gpuward.health.catalogue import FaultSpec
from gpuward.health.state import Track
from gpuward.health.transition import Draft
from gpuward.model.faults import Clears, Fault, Origin, Severity, fault_key, rank


class Evidence(NamedTuple):
    """What a check found wrong."""

    text: str
    guess: bool = False  # It rests on siblings or on the past, and so can at most degrade.
    coming_up: bool = False  # It is normal for a while after a boot or a driver load.
    secondhand: bool = False  # Another card shows the same trouble, and more of it.


# Evidence of a fault, False if all is well, or None if the check cannot tell.
Finding = Evidence | Literal[False] | None


class Timing(NamedTuple):
    """`marker` differs between two cycles. The times are uptimes."""

    marker: float
    grace_from: float = 0  # When the start-up grace began.
    raise_after: float = 0  # If longer than the catalogue's.
    bad_since: float | None = None  # Where the trouble is older than this check's run.
    seen_at: float | None = None  # Where the finding is older than this step.


def as_borne_out(entry: FaultSpec, evidence: Evidence) -> FaultSpec:
    if evidence.guess and entry.severity is Severity.FAILED and not entry.is_pinned:
        entry = replace(entry, severity=Severity.DEGRADED)
    return replace(entry, origin=Origin.NODE) if evidence.secondhand else entry


def observe(draft: Draft, subject: str, reason: str, finding: Finding, timing: Timing) -> None:
    """Record one result of a check. It counts once two cycles agree and its time has passed."""
    key, tracks = fault_key(subject, reason), draft.state.tracks
    fault, entry = draft.faults.get(key), draft.policy.catalogue[reason]
    draft.observed.add(key)
    if not _would_change(draft, fault, entry, finding):
        tracks.pop(key, None)
        return
    now, bad, track = draft.now.uptime, bool(finding), tracks.get(key)
    if track is None or track.bad != bad:
        latched = entry.severity is Severity.DEGRADED and not entry.raise_after
        withholds = bad and (entry.severity is Severity.FAILED or latched)
        track = tracks[key] = Track(bad, now, timing.marker, withholds=withholds)
    elif not track.repeated and timing.marker != track.marker:
        track = tracks[key] = replace(track, repeated=True)
    if not (track.repeated and _has_lasted(draft, entry, finding, track, timing)):
        return
    if finding:
        del tracks[key]
        lifecycle.raise_fault(draft, subject, as_borne_out(entry, finding), finding.text)
    elif fault and Clears.RECOVERY in fault.clears:
        lifecycle.clear(draft, fault, "the reading recovered")
    elif fault:
        lifecycle.clear(draft, fault, "the card was replaced")


def _would_change(draft: Draft, fault: Fault | None, entry: FaultSpec, finding: Finding) -> bool:
    if finding is None or fault is None:
        return bool(finding)
    if finding:
        is_graver = rank(as_borne_out(entry, finding).severity) > rank(fault.severity)
        is_back = lifecycle.has_been_repaired(draft, fault) or lifecycle.is_doubted(draft, fault)
        return is_graver or is_back
    # A card with no UUID shows that it is a new one only by lacking damage that never heals.
    is_another_card = not (fault.uuid or entry.clears) and fault.boot_id != draft.boot_id
    return Clears.RECOVERY in fault.clears or is_another_card


def _has_lasted(
    draft: Draft, entry: FaultSpec, finding: Finding, track: Track, timing: Timing
) -> bool:
    now = draft.now.uptime
    if not finding:
        return now - track.since >= entry.clear_after
    if finding.coming_up and now < timing.grace_from + draft.policy.startup_grace:
        return False
    seen_at = now if timing.seen_at is None else timing.seen_at
    bad_since = track.since if timing.bad_since is None else timing.bad_since
    return now - track.since >= entry.raise_after and seen_at - bad_since >= timing.raise_after


def end_broken_runs(draft: Draft) -> None:
    """A check that had nothing to say this time starts counting afresh."""
    tracks = draft.state.tracks
    for key in tracks.keys() - draft.observed:
        del tracks[key]
