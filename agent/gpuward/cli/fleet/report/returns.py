"""The cards to return, from the window's incidents and from the cluster's records."""

from functools import partial

from msgspec.structs import replace

from gpuward.cli.fleet.cards.overview import CardOverview
from gpuward.cli.fleet.prometheus.past import Past
from gpuward.cli.fleet.report.figures import blames_its_card
from gpuward.cli.fleet.report.model import CardToReturn, Incident
from gpuward.model.faults import Action

PROMETHEUS, RECORDS = "prometheus", "records"


def from_incidents(past: Past, incidents: list[Incident]) -> list[CardToReturn]:
    """`incidents` are oldest first."""
    by_card: dict[tuple[str, str], list[Incident]] = {}
    for incident in incidents:
        if incident.action == Action.REPLACE and blames_its_card(incident):
            by_card.setdefault((incident.uuid, incident.serial), []).append(incident)
    if not by_card:
        return []
    select = partial(past.select, "device_info", uuid={uuid for uuid, _ in by_card})
    sightings: dict[tuple[str, str], tuple[float, str]] = {}
    for labels, points in past.outline(select, None, past.window, is_flag=False):
        card = labels.get("uuid", ""), labels.get("serial", "")
        sightings[card] = max((points[-1][0], labels["node"]), sightings.get(card, (0, "")))
    cards = []
    for (uuid, serial), its_incidents in by_card.items():
        first, last = its_incidents[0], its_incidents[-1]
        seen_at, seen_in = sightings.get((uuid, serial), (0, last.node))
        has_left = last.end is not None and seen_at <= last.end
        # If its incident has ended and it has stayed there, a person has cleared it.
        if last.end is None or has_left or seen_in != last.node:
            cards.append(
                CardToReturn(
                    uuid=uuid,
                    serial=serial,
                    reason=first.reason,
                    since=first.start,
                    condemned_on=first.node,
                    now_in=None if has_left and seen_in == last.node else seen_in,
                    sources=[PROMETHEUS],
                )
            )
    return cards


def with_records(cards: list[CardToReturn], records: CardOverview) -> list[CardToReturn]:
    """The records go back further, and know of a `clear` on any node. So they decide."""
    left = {(card.uuid, card.serial): card for card in cards}
    found = []
    for row in records.cards:
        seen = left.pop((row.uuid, row.serial), None)
        if verdict := row.condemnation:
            card = CardToReturn(
                uuid=row.uuid,
                serial=row.serial,
                reason=verdict.reason,
                since=verdict.since,
                condemned_on=verdict.node,
                now_in=row.node if row.is_present else None,
                sources=[RECORDS],
            )
            if seen:
                card = replace(card, sources=[PROMETHEUS, RECORDS])
            found.append(card)
        elif seen and seen.condemned_on not in row.writers:  # That node has written no record.
            found.append(seen)
    return sorted([*found, *left.values()], key=lambda card: card.since)
