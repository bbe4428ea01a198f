"""Weighs what was seen on a run's nodes, and names the first cause. No I/O.

Each sighting first gets a `Role`, from what it is and from whether the job held its card at the
time. Then the strongest role decides:

1. A failure of a card that the job held, or of a whole node, is the cause.
2. Else a lesser fault, or one of the network or the host, may be, if trouble soon followed it.
3. Else the Xids that applications cause mean the code, and no sighting means no error. Neither is
   said where a fault could have been missed.
"""

import math
from enum import Enum, auto
from typing import NamedTuple

from gpuward.cli.fleet.job.answer import Blame
from gpuward.cli.fleet.job.facts import CLOCK_SLACK, Gap, Hold, Sighting
from gpuward.cli.fleet.job.runs import Run
from gpuward.cli.fleet.spans import Span
from gpuward.health import stragglers
from gpuward.health.catalogue import Catalogue, FaultSpec
from gpuward.health.incidents.matching import SYMPTOM_SECONDS
from gpuward.model.faults import Action, Origin, Scope, Severity, rank

# How long peers may take to give up on a dead rank. PyTorch waits for 10 or 30 minutes.
FALLOUT_SECONDS = 35 * 60.0
# A link's other end, on another node, can report a dead card before the card's own node does.
RACE_SECONDS = 60.0
# These cost speed, and end no job.
SLOWING = (
    *("thermal-slowdown", "power-brake", "hw-slowdown", "dcu-overheated", "fabric-limited"),
    *("pcie-width", "pcie-width-limited", "pcie-path-width", "pcie-replays", "pcie-corrected"),
    *("rdma-rate", *stragglers.REASONS),
)


class Role(Enum):
    """What a sighting can be to the job."""

    FAILURE = auto()  # Enough to end the job.
    SUSPECT = auto()  # It may have harmed the job.
    APPLICATION = auto()  # An Xid that applications cause.
    STANDING = auto()  # A card that the job was given had already failed.
    ASIDE = auto()  # Shown, but neither a cause nor a consequence.


class Weighed(NamedTuple):
    """A sighting, with what it can be to the job."""

    sighting: Sighting
    role: Role
    holds: list[Hold]  # Those that it can have touched.
    note: str = ""


class Judgement(NamedTuple):
    """The verdict on a run, and its sightings sorted by how they bear on that."""

    blame: Blame
    cause: Weighed | None
    consequences: list[Weighed]
    others: list[Weighed]
    gaps: list[Gap]  # Those that touch the run.


class Judge:
    """Weighs sightings against one run."""

    def __init__(
        self, run: Run, namespace: str, gaps: list[Gap], catalogue: Catalogue, interval: float
    ) -> None:
        """A hold may have begun an `interval` before it was first seen, and ended one after."""
        self._run, self._namespace, self._catalogue = run, namespace, catalogue
        self._interval = interval
        self._holds: dict[str, list[Hold]] = {}
        for hold in run.holds:
            self._holds.setdefault(hold.node, []).append(hold)
        self._gaps = [gap for gap in gaps if self._touches_a_hold(gap)]

    def _touches_a_hold(self, gap: Gap) -> bool:
        for hold in self._holds.get(gap.node, ()):
            start, end = hold.span
            if gap.span.start == -math.inf:  # Before its first scrape, only a kubelet knows of it.
                start += self._interval + CLOCK_SLACK
            # If the agent was last seen together with the pod, the pod's end was not seen.
            if hold.wants_devices and gap.span.overlaps(Span(start, end + self._interval / 2)):
                return True
        return False

    # The role of one sighting.

    def weigh(self, seen: Sighting) -> Weighed | None:
        """None if it has nothing to do with the run."""
        spec = self._catalogue[seen.reason]
        on_node = self._holds.get(seen.node, [])
        its = [hold for hold in on_node if self._may_touch(seen, hold)]
        during = [hold for hold in its if self._is_during(seen, spec, hold)]
        is_an_application = spec.blame == "application" and seen.severity in (None, Severity.NOTICE)
        if is_an_application:
            is_anothers = seen.pods and not any(self._names_the_pod(seen, hold) for hold in during)
            is_ours = during and not (is_anothers or seen.is_drill)
            return Weighed(seen, Role.APPLICATION, during) if is_ours else None
        if not during:
            return self._weigh_outside(seen, spec, its, on_node)
        role, note = self._role_during(seen, spec, during)
        return Weighed(seen, role, during, note)

    def _names_the_pod(self, seen: Sighting, hold: Hold) -> bool:
        return f"{self._namespace}/{hold.pod}" in (seen.pods or ())

    def _may_touch(self, seen: Sighting, hold: Hold) -> bool:
        if not seen.is_on_a_card:
            return hold.wants_devices or bool(seen.component) or self._names_the_pod(seen, hold)
        if hold.has_card and not seen.is_common:
            return seen.is_on(hold)
        return self._names_the_pod(seen, hold) or seen.is_on(hold)

    def _is_during(self, seen: Sighting, spec: FaultSpec, hold: Hold) -> bool:
        start, end = hold.span
        # Some faults are raised only once they have lasted, by when the job may be gone.
        onset = seen.when.start - spec.raise_after
        if self._names_the_pod(
            seen, hold
        ):  # The agent saw the pod there, though perhaps no scrape did.
            margin = self._interval + CLOCK_SLACK
            return start - margin <= seen.time and onset <= self._last_possible(hold) + margin
        if seen.time <= start:
            return False
        if seen.pods is not None and seen.is_on_a_card and not spec.raise_after:
            return onset <= end
        is_between_scrapes = seen.is_exact and not seen.is_on_a_card
        return onset <= end + (self._interval if is_between_scrapes else self._interval / 2)

    def _last_possible(self, hold: Hold) -> float:
        """When it ended at the latest, which is later than its last scrape if a gap follows."""
        last = Span(hold.span.end, hold.span.end).widened(self._interval / 2)
        ends = (g.span.end for g in self._gaps if g.node == hold.node and g.span.overlaps(last))
        return max(ends, default=hold.span.end)

    def _role_during(self, seen: Sighting, spec: FaultSpec, holds: list[Hold]) -> tuple[Role, str]:
        severity = seen.severity or spec.severity
        if seen.is_drill:
            return Role.ASIDE, "a drill"
        if seen.reason in SLOWING:
            return Role.ASIDE, "it may have slowed the job"
        if seen.component:
            is_harmless = severity is Severity.NOTICE and seen.reason.endswith("-corrected")
            return (Role.ASIDE, "it was corrected") if is_harmless else (Role.SUSPECT, "")
        if spec.stops_one_application and severity is Severity.NOTICE:
            is_anothers = seen.pods and not any(self._names_the_pod(seen, hold) for hold in holds)
            return (Role.ASIDE, "it stopped another pod") if is_anothers else (Role.FAILURE, "")
        if severity is Severity.FAILED:
            doubt = self._doubt_about(seen, spec, holds)
            return (Role.SUSPECT, doubt) if doubt else (Role.FAILURE, "")
        is_harmless = spec.blame == "hardware" and spec.action is Action.NONE and not spec.momentary
        if severity is Severity.NOTICE and is_harmless:
            return Role.ASIDE, "it calls for no action"
        return Role.SUSPECT, ""

    def _doubt_about(self, seen: Sighting, spec: FaultSpec, holds: list[Hold]) -> str:
        """Why a failure may not be what hit the job."""
        if seen.when.start < min(hold.span.start for hold in holds) - 2 * self._interval:
            return "it may be from before the job began"
        if seen.severity is None and spec.by_line:
            return "it raised no fault"
        if seen.is_on_a_card and spec.origin is Origin.NODE and spec.action is Action.REBOOT:
            return "another card of the node can cause it"
        # For a fault that takes a reboot, an agent may name every pod of the node.
        ours = {f"{self._namespace}/{hold.pod}" for hold in holds}
        is_sure = any(hold.has_card for hold in holds) or seen.told & ours
        names_others = (seen.pods or frozenset()) - ours
        if seen.is_on_a_card and spec.scope is Scope.NODE and names_others and not is_sure:
            return "the card may have been another pod's"
        return ""

    def _weigh_outside(
        self, seen: Sighting, spec: FaultSpec, its: list[Hold], on_node: list[Hold]
    ) -> Weighed | None:
        severity = seen.severity or spec.severity
        if severity is Severity.NOTICE or seen.is_drill:
            return None
        if not its:
            is_meanwhile = any(hold.span.overlaps(seen.when) for hold in on_node)
            note = "on a card that the job did not hold"
            return Weighed(seen, Role.ASIDE, [], note) if is_meanwhile else None
        if stood := [hold for hold in its if seen.time <= hold.span.start <= seen.stood_until]:
            role = Role.STANDING if severity is Severity.FAILED else Role.ASIDE
            return Weighed(seen, role, stood, "from before the job began, and it still stood")
        if unseen := [h for h in its if h.span.end < seen.time <= self._last_possible(h)]:
            return Weighed(seen, Role.SUSPECT, unseen, "the job may have ended before it")
        if any(0 < seen.time - hold.span.end < SYMPTOM_SECONDS for hold in its):
            return Weighed(seen, Role.ASIDE, [], "after the job had left")
        return None

    # The run as a whole.

    def judge(
        self, sightings: list[Sighting], *, sees_all: bool, are_replicas: bool = False
    ) -> Judgement:
        """`sees_all` says that no fault can have been missed, except in the gaps."""
        weighed = self._weigh_all(sightings)
        by_role = {role: [one for one in weighed if one.role is role] for role in Role}
        errors = by_role[Role.APPLICATION]
        suspects = [one for one in by_role[Role.SUSPECT] if self._led_to_trouble(one, errors)]
        if by_role[Role.FAILURE]:
            blame, cause = Blame.HARDWARE, self._first(by_role[Role.FAILURE])
        elif suspects:
            blame, cause = Blame.POSSIBLY_HARDWARE, self._first(suspects)
        elif by_role[Role.STANDING] or not sees_all or self._may_hide_a_cause(errors):
            blame, cause = Blame.UNKNOWN, None
        elif errors:
            blame, cause = Blame.CODE, self._first_error(errors)
        else:
            blame, cause = Blame.NO_ERROR, None
        consequences, others = [], []
        for one in weighed:
            if one is cause:
                continue
            if cause and self._follows(one, cause, are_replicas=are_replicas):
                consequences.append(one._replace(note=""))
            else:
                others.append(one._replace(note=one.note or _why_apart(one, cause, suspects)))
        return Judgement(blame, cause, consequences, others, self._gaps)

    def _reweighed(self, one: Weighed, outside: list[Sighting]) -> Weighed:
        """A symptom goes with its cause, where that is one of the failures `outside` the job."""
        seen, spec = one.sighting, self._catalogue[one.sighting.reason]
        if one.role in (Role.ASIDE, Role.STANDING) or not seen.is_on_a_card:
            return one
        # A card's second failure is its own matter, unless one scrape shows both.
        lead = SYMPTOM_SECONDS if spec.symptom else 0
        before = Span(seen.when.start - lead, seen.time)
        for cause in outside:
            if cause.node != seen.node or not before.start <= cause.time <= before.end:
                continue
            if cause.is_on(seen) and not seen.told:
                return Weighed(
                    seen, Role.ASIDE, [], f"a symptom of {cause.reason}, which missed the job"
                )
            can_spread = self._catalogue[cause.reason].origin is Origin.CARD
            can_be_anothers = spec.origin is not Origin.CARD or spec.by_line == "recovery-action"
            if can_spread and can_be_anothers and not cause.is_on(seen):
                note = f"it follows {cause.reason} on a card that the job did not hold"
                return one._replace(role=Role.SUSPECT, note=note)
        return one

    def _weigh_all(self, sightings: list[Sighting]) -> list[Weighed]:
        pairs = [(seen, self.weigh(seen)) for seen in sightings]
        outside = [
            seen
            for seen, one in pairs
            if seen.severity is Severity.FAILED
            and seen.is_on_a_card
            and not seen.is_drill
            and (one is None or not one.holds or one.role is Role.STANDING)
        ]
        return [self._reweighed(one, outside) for _, one in pairs if one]

    def _onset(self, one: Weighed) -> float:
        return one.sighting.when.start - self._catalogue[one.sighting.reason].raise_after

    def _led_to_trouble(self, suspect: Weighed, errors: list[Weighed]) -> bool:
        """Whether the job's errors, or else its end, came soon after it."""
        seen = suspect.sighting
        after = Span(self._onset(suspect) - CLOCK_SLACK, seen.time + FALLOUT_SECONDS)
        if near := [
            one for one in errors if after.widened(SYMPTOM_SECONDS).overlaps(one.sighting.when)
        ]:
            return after.overlaps(near[0].sighting.when)  # If not, the errors came first.
        if any(not hold.is_open and hold.span.end <= after.end for hold in suspect.holds):
            return not errors or errors[-1].sighting.time < after.start
        # A job that has lost a rail can hang for as long as the fault stands.
        stands = seen.stood_until >= self._run.span.end - 2 * self._interval
        is_recent = self._run.span.end <= after.end and seen.severity is not Severity.NOTICE
        return not errors and (stands or is_recent)

    def _may_hide_a_cause(self, errors: list[Weighed]) -> bool:
        """A gap that the job outlived by far does not explain its errors."""
        since = errors[0].sighting.time - FALLOUT_SECONDS if errors else -math.inf
        return any(gap.span.end >= since for gap in self._gaps)

    def _first(self, candidates: list[Weighed]) -> Weighed:
        """The earliest, unless one that came just after it says better what went wrong."""
        earliest = min(candidates, key=lambda one: one.sighting.time)
        node, time = earliest.sighting.node, earliest.sighting.time

        def is_a_rival(one: Weighed) -> bool:
            seen, its_own = one.sighting, self._catalogue[earliest.sighting.reason].origin
            if seen.node == node:
                return seen.time - time <= SYMPTOM_SECONDS
            return its_own is not Origin.CARD and seen.time - time <= RACE_SECONDS

        def as_a_cause(one: Weighed) -> tuple[int, bool, bool, float]:
            seen, spec = one.sighting, self._catalogue[one.sighting.reason]
            return rank(spec.origin), spec.symptom, seen.severity is Severity.NOTICE, seen.time

        return min(filter(is_a_rival, candidates), key=as_a_cause)

    def _first_error(self, errors: list[Weighed]) -> Weighed:
        """Xids 43 and 45 only follow another error, which the same scrape may show."""
        first = errors[0].sighting.when.widened(CLOCK_SLACK)
        together = [one for one in errors if one.sighting.when.overlaps(first)]
        return min(together, key=lambda one: {"xid-43": 1, "xid-45": 2}.get(one.sighting.reason, 0))

    def _follows(self, one: Weighed, cause: Weighed, *, are_replicas: bool) -> bool:
        seen, first = one.sighting, cause.sighting
        is_here = seen.node == first.node
        if one.role in (Role.ASIDE, Role.STANDING) or (are_replicas and not is_here):
            return False
        # A card may stop answering some seconds before anything says why.
        lead = RACE_SECONDS if cause.role is not Role.APPLICATION else CLOCK_SLACK
        if not seen.when.overlaps(Span(self._onset(cause) - lead, first.time + FALLOUT_SECONDS)):
            return False
        if one.role is Role.APPLICATION or cause.role is Role.APPLICATION:
            return one.role is Role.APPLICATION
        if is_here and seen.incident and first.incident:
            return seen.incident == first.incident
        is_its_own = self._catalogue[seen.reason].origin is Origin.CARD
        return not is_its_own or (is_here and (seen.is_on(first) or first.is_common))


def _why_apart(one: Weighed, cause: Weighed | None, suspects: list[Weighed]) -> str:
    if one.role is Role.APPLICATION:
        if cause is None:
            return "an application can cause it, and so can a failure elsewhere in the job"
        return "an application's error, apart from the cause"
    if one.role is Role.FAILURE:
        return "a further failure"
    return "it too may have harmed the job" if one in suspects else "no trouble followed from it"
