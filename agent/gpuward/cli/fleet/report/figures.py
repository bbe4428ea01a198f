"""Adds incidents up. An incident counts where it began, and a failure where it became one."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from gpuward.cli.fleet.report.coverage import Coverage
from gpuward.cli.fleet.report.model import (
    Cause,
    Incident,
    Period,
    RepeatCard,
    RepeatNode,
    State,
    Totals,
)
from gpuward.cli.fleet.spans import DAY, HOUR, Span, seconds_in, without
from gpuward.health.catalogue import CONDEMNED, MISSING, Catalogue
from gpuward.model.card_records import SUSPECT_CARDS
from gpuward.model.faults import Action, Origin

Key = TypeVar("Key", bound=Hashable)

PERIODS = (60, 300, 900, HOUR, 2 * HOUR, 6 * HOUR, DAY, 2 * DAY, 7 * DAY, 28 * DAY)
MOST_PERIODS = 16  # So that a week has a bar for each day.
_CATALOGUE = Catalogue()


def blames_its_card(incident: Incident) -> bool:
    """A card can also show the trouble of its driver, its board or a cable, or be moved."""
    return (
        bool(incident.uuid)
        and not incident.common
        and incident.action != Action.INSPECT
        and incident.reason not in (MISSING, CONDEMNED)
        and _CATALOGUE[incident.reason].origin is not Origin.NODE
    )


def _own_failures(incidents: list[Incident], window: Span) -> list[Incident]:
    """Those that count against their cards. A condemned card that is moved has not failed anew."""
    condemned_on: dict[tuple[str, str], str] = {}
    own = []
    for one in filter(blames_its_card, incidents):
        has_moved = (
            one.action == Action.REPLACE
            and condemned_on.setdefault((one.uuid, one.serial), one.node) != one.node
        )
        if not has_moved:
            own.append(one)
    return _failed(own, window)


def _began(incidents: Iterable[Incident], span: Span) -> list[Incident]:
    return [one for one in incidents if span.has(one.start)]


def _failed(incidents: Iterable[Incident], span: Span) -> list[Incident]:
    return [one for one in incidents if one.failed_at is not None and span.has(one.failed_at)]


def _repair_times(incidents: Iterable[Incident], window: Span) -> list[float]:
    return [
        one.repaired_at - one.failed_at
        for one in incidents
        if one.failed_at is not None and one.repaired_at is not None and window.has(one.repaired_at)
    ]


def _hours_lost(incidents: list[Incident]) -> float | None:
    hours = [one.device_hours_lost for one in incidents]
    known = sum(filter(None, hours))
    return None if None in hours and not known else known


def _grouped(
    incidents: Iterable[Incident], key: Callable[[Incident], Key]
) -> dict[Key, list[Incident]]:
    groups: dict[Key, list[Incident]] = defaultdict(list)
    for incident in incidents:
        groups[key(incident)].append(incident)
    return groups


def _reasons(incidents: list[Incident]) -> list[str]:
    return [reason for reason, _ in Counter(one.reason for one in incidents).most_common()]


def totals(incidents: list[Incident], coverage: Coverage, window: Span) -> Totals:
    """The times between failures go by the time that was watched, and not by the window."""
    failures, repairs = len(_failed(incidents, window)), _repair_times(incidents, window)
    hours = {node: seconds_in(coverage.counted.get(node, ())) / HOUR for node in coverage.devices}
    device_hours = sum(hours[node] * count for node, count in coverage.devices.items())

    def per_failure(watched: float) -> float | None:
        return watched / failures if failures and watched else None

    return Totals(
        incidents=len(_began(incidents, window)),
        failures=failures,
        carried_over=sum(one.start < window.start for one in incidents),
        still_open=sum(one.state is State.OPEN for one in incidents),
        device_hours_watched=device_hours or None,
        device_hours_lost=_hours_lost(incidents),
        seconds_between_failures=per_failure(seconds_in(coverage.any_counted)),
        node_hours_between_failures=per_failure(sum(hours.values())),
        device_hours_between_failures=per_failure(device_hours),
        repairs=len(repairs),
        median_repair_seconds=statistics.median(repairs) if repairs else None,
        mean_repair_seconds=statistics.mean(repairs) if repairs else None,
        longest_repair_seconds=max(repairs, default=None),
    )


def causes(incidents: list[Incident], window: Span) -> list[Cause]:
    found = []
    for reason, group in _grouped(incidents, lambda one: one.reason).items():
        repairs = _repair_times(group, window)
        found.append(
            Cause(
                reason=reason,
                kind=group[-1].kind,
                incidents=len(_began(group, window)),
                failures=len(_failed(group, window)),
                device_hours_lost=_hours_lost(group),
                median_repair_seconds=statistics.median(repairs) if repairs else None,
            )
        )
    return sorted(found, key=lambda cause: (-cause.failures, -cause.incidents, cause.reason))


def periods(incidents: list[Incident], coverage: Coverage, window: Span) -> list[Period]:
    """They begin at round times in UTC, so the first and the last may be short."""
    step = next(one for one in PERIODS if window.seconds / one < MOST_PERIODS)
    watched, found = coverage.any_counted, []
    for number in range(math.floor(window.start / step), math.ceil(window.end / step)):
        span = Span(number * step, (number + 1) * step).within(window)
        began, failed = len(_began(incidents, span)), len(_failed(incidents, span))
        unseen = without([span], watched)
        is_known = began or failed or unseen != [span]
        found.append(
            Period(
                start=span.start,
                end=span.end,
                incidents=began if is_known else None,
                failures=failed if is_known else None,
                is_complete=not unseen,
            )
        )
    return found


def repeat_cards(incidents: list[Incident], window: Span) -> list[RepeatCard]:
    own = _own_failures(incidents, window)
    found = [
        RepeatCard(
            uuid=uuid,
            serial=serial,
            failures=len(group),
            nodes=list(dict.fromkeys(one.node for one in group)),
            reasons=_reasons(group),
        )
        for (uuid, serial), group in _grouped(own, lambda one: (one.uuid, one.serial)).items()
        if len(group) > 1
    ]
    return sorted(found, key=lambda card: (-card.failures, card.serial, card.uuid))


def repeat_nodes(incidents: list[Incident], window: Span) -> list[RepeatNode]:
    found, own = [], _grouped(_own_failures(incidents, window), lambda one: one.node)
    for node, group in _grouped(_failed(incidents, window), lambda one: one.node).items():
        cards = len({one.uuid for one in own.get(node, ())})
        if len(group) > 1:
            found.append(
                RepeatNode(
                    node=node,
                    failures=len(group),
                    cards=cards,
                    reasons=_reasons(group),
                    is_suspect=cards >= SUSPECT_CARDS,
                )
            )
    return sorted(found, key=lambda one: (not one.is_suspect, -one.failures, one.node))
