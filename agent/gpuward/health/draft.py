"""The next state while it is being worked out, and the few ways in which faults come and go."""

import re
from typing import Literal, NamedTuple

from msgspec.structs import replace

from gpuward.health.catalogue import Entry, way_out
from gpuward.health.state import Card, HealthState, Moment, Policy, Repair, Track, suspects_in
from gpuward.model.events import EventType, HealthEvent
from gpuward.model.faults import (
    Action,
    Clears,
    Fault,
    Health,
    Scope,
    Severity,
    Verdict,
    fault_key,
    worst,
)
from gpuward.model.workloads import Workload

NOTICE_SECONDS, MOST_NOTICES = 60.0, 100
REPAIR_MEMORY = 30 * 86400
REPAIRS_BEFORE_REPLACING = 2
_PID = re.compile(r"\bpid[=:](\d{1,10})\b")
_RANK = {severity: rank for rank, severity in enumerate(Severity)}


class ComingUp(str):
    """Evidence that is normal for a while after a boot or a driver load."""


# Evidence of a fault, False if all is well, or None if the check cannot tell.
Finding = str | Literal[False] | None


class Step(NamedTuple):
    state: HealthState
    events: list[HealthEvent]


class Draft:
    def __init__(self, state: HealthState, policy: Policy, now: Moment) -> None:
        self.before, self.policy, self.now = state, policy, now
        memory = state.memory
        self.boot_id, self.recalled = memory.boot_id, memory.recalled
        self.seen_on_bus = memory.seen_on_bus
        self.faults, self.cards = dict(memory.faults), dict(memory.cards)
        self.most_devices, self.baselines = dict(memory.most_devices), dict(memory.baselines)
        self.counts, self.unpaired = dict(memory.counts), dict(memory.unpaired)
        self.hearsay, self.deferred = dict(memory.hearsay), dict(memory.deferred)
        self.watches, self.tracks = dict(state.watches), dict(state.tracks)
        self.sights, self.answering = dict(state.sights), state.answering
        self.vetted, self.counted = set(state.vetted), state.counted
        self.noticed = {
            key: at for key, at in state.noticed.items() if now.uptime - at < NOTICE_SECONDS
        }
        self._observed: set[str] = set()
        self.events: list[HealthEvent] = []

    def finish(self) -> Step:
        memory = replace(
            self.before.memory,
            faults=self.faults,
            cards=self.cards,
            most_devices=self.most_devices,
            seen_on_bus=self.seen_on_bus,
            recalled=self.recalled,
            baselines=self.baselines,
            counts=self.counts,
            unpaired=self.unpaired,
            hearsay=self.hearsay,
            deferred=self.deferred,
        )
        state = replace(
            self.before,
            memory=memory,
            watches=self.watches,
            tracks=self.tracks,
            sights=self.sights,
            noticed=self.noticed,
            answering=self.answering,
            vetted=frozenset(self.vetted),
            counted=self.counted,
            verdict=self._verdict(),
        )
        return Step(state, self.events)

    def _verdict(self) -> Verdict:
        devices = {
            key: Health.HEALTHY if up and key in self.vetted else Health.UNKNOWN
            for key, up in self.answering.items()
        }
        faults, notices = [], []
        for fault in self.faults.values():
            if fault.severity is Severity.NOTICE:
                notices.append(fault)
                continue
            faults.append(fault)
            if fault.subject in devices:
                devices[fault.subject] = worst([devices[fault.subject], Health(fault.severity)])
        return Verdict(devices, tuple(faults), tuple(notices), self.counted)

    def describe(self, subject: str, entry: Entry, evidence: str) -> Fault:
        baseline = self.baselines.get(subject)
        uuid = baseline.uuid if baseline else ""
        return Fault(
            subject=subject,
            reason=entry.reason,
            severity=entry.severity,
            action=entry.action,
            scope=entry.scope,
            summary=entry.meaning,
            evidence=evidence,
            clears=entry.clears,
            way_out=entry.remedy,
            since=self.now.wall,
            boot_id=self.boot_id,
            uuid=uuid,
            serial=self.cards[uuid].serial if uuid in self.cards else "",
            workloads=self._hit_by(subject, entry, evidence),
        )

    def _hit_by(self, subject: str, entry: Entry, evidence: str) -> tuple[Workload, ...]:
        tenancy = self.before.tenancy
        pid = _PID.search(evidence) if entry.blame == "application" else None
        if pid and int(pid[1]) in tenancy.owners:
            return (tenancy.owners[int(pid[1])],)
        if entry.scope is Scope.NODE and subject not in self.answering:
            return tuple(sorted({who for held in tenancy.holders.values() for who in held}))
        return tenancy.holders.get(subject, ())

    def notice(self, subject: str, entry: Entry, evidence: str, note: str = "") -> None:
        """A passing event. Each kind is told once a minute, however often it happens."""
        key = fault_key(subject, entry.reason)
        if key not in self.noticed and len(self.noticed) < MOST_NOTICES:
            self.noticed[key] = self.now.uptime
            fault = replace(self.describe(subject, entry, evidence), severity=Severity.NOTICE)
            self.events.append(HealthEvent(EventType.NOTICE, fault, note))

    def raise_fault(self, subject: str, entry: Entry, evidence: str) -> None:
        old = self.faults.get(fault_key(subject, entry.reason))
        if old is not None:
            if self.has_been_repaired(old):
                # It is back before the checks could pass. The taint stays on throughout.
                self.clear(old, "repaired, but it has come back", repaired=True)
            elif not _is_graver(entry, old):
                return
        self.add(self.describe(subject, entry, evidence))

    def add(self, fault: Fault) -> None:
        fault = self.charge_to_card(fault)
        self.faults[fault.key] = fault
        kind = EventType.NOTICE if fault.severity is Severity.NOTICE else EventType.RAISED
        self.events.append(HealthEvent(kind, fault))

    def charge_to_card(self, fault: Fault) -> Fault:
        """Enter a failure in its card's record, and give up on a card that repairs do not help."""
        if not _counts_against_card(fault):
            return fault
        card = self.cards.get(fault.uuid, Card())
        self.cards[fault.uuid] = replace(card, failures=card.failures + 1)
        repairs = [found for found in self._recent(card) if found.reason == fault.reason]
        if len(repairs) < REPAIRS_BEFORE_REPLACING:
            return fault
        return replace(
            fault,
            action=Action.REPLACE,
            clears=(),
            summary=f"{fault.summary}, again after {len(repairs)} repairs in 30 days",
            way_out=way_out(Action.REPLACE, ()),
        )

    def has_been_repaired(self, fault: Fault) -> bool:
        return fault.was_reset or (fault.boot_id != self.boot_id and Clears.REBOOT in fault.clears)

    def clear(self, fault: Fault, why: str, *, repaired: bool = False) -> None:
        del self.faults[fault.key]
        self.tracks.pop(fault.key, None)
        if fault.severity is not Severity.NOTICE:
            self.events.append(HealthEvent(EventType.CLEARED, fault, why))
        if repaired and _counts_against_card(fault):
            card = self.cards.get(fault.uuid, Card())
            repairs = (*self._recent(card), Repair(fault.reason, self.now.wall))
            self.cards[fault.uuid] = replace(card, repairs=repairs)

    def _recent(self, card: Card) -> list[Repair]:
        return [found for found in card.repairs if self.now.wall - found.at < REPAIR_MEMORY]

    def observe(
        self,
        subject: str,
        reason: str,
        finding: Finding,
        marker: float,
        *,
        watched_since: float = 0,
        raise_after: float = 0,
    ) -> None:
        """One look by one check. A verdict needs two `marker`s that agree, and its entry's time."""
        key = fault_key(subject, reason)
        fault = self.faults.get(key)
        self._observed.add(key)
        if finding:
            changes = fault is None or self.has_been_repaired(fault)
        else:
            changes = finding is False and fault is not None and Clears.RECOVERY in fault.clears
        if not changes:
            self.tracks.pop(key, None)
            return
        entry, now, bad = self.policy.catalogue[reason], self.now.uptime, bool(finding)
        track = self.tracks.get(key)
        if track is None or track.bad != bad:
            latched = entry.severity is Severity.DEGRADED and not entry.raise_after
            withholds = bad and (entry.severity is Severity.FAILED or latched)
            track = self.tracks[key] = Track(bad, now, marker, withholds=withholds)
        elif not track.repeated and marker != track.marker:
            track = self.tracks[key] = replace(track, repeated=True)
        wait = max(entry.raise_after, raise_after) if bad else entry.clear_after
        in_grace = isinstance(finding, ComingUp) and now < watched_since + self.policy.startup_grace
        if not track.repeated or now - track.since < wait or in_grace:
            return
        if finding:
            del self.tracks[key]
            self.raise_fault(subject, entry, str(finding))
        elif fault:
            repaired = fault.was_reset or fault.boot_id != self.boot_id
            self.clear(fault, "the reading recovered", repaired=repaired)

    def end_broken_runs(self) -> None:
        """A check that had nothing to say this time starts counting afresh."""
        self.tracks = {key: track for key, track in self.tracks.items() if key in self._observed}

    def suspects(self) -> set[str]:
        return suspects_in(self.tracks)


def _is_graver(entry: Entry, old: Fault) -> bool:
    if entry.severity is not old.severity:
        return _RANK[entry.severity] > _RANK[old.severity]
    return set(entry.clears) < set(old.clears)


def _counts_against_card(fault: Fault) -> bool:
    """What only needs inspecting, such as the fabric or a cable, is no fault of the card's."""
    return (
        fault.severity is Severity.FAILED
        and bool(fault.uuid)
        and not fault.drill
        and fault.action is not Action.INSPECT
    )
