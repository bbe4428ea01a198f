"""`gpuward fleet cards`, as text."""

from collections.abc import Iterator

from rich.text import Text

from gpuward.cli import layout
from gpuward.cli.card_history import condemnation_text, incident_table
from gpuward.cli.fleet.cards.overview import CardOverview, CardRow
from gpuward.cli.layout import BLANK, cell
from gpuward.cli.phrases import age, counted

TITLES = ("SERIAL", "UUID", "MODEL", "NODE", "FAILURES")
_WHAT_NEXT = "`gpuward report --device SERIAL` collects what the vendor needs for a card's return."


def overview_lines(
    overview: CardOverview, namespace: str, now: float, width: int
) -> Iterator[Text]:
    others = [card for card in overview.cards if not card.condemnation]
    if to_return := overview.to_return:
        yield cell(f"{counted(len(to_return), 'card')} to return", "bold red")
        rows = [[*_identity(card), *_condemned(card, now)] for card in to_return]
        yield from layout.table((*TITLES, "CONDEMNED", "ON", "FOR"), rows, ["FAILURES"])
        yield from layout.paragraph(BLANK, _WHAT_NEXT, width, "dim")
        yield BLANK
    if suspects := overview.suspect_nodes:
        yield cell(counted(len(suspects), "suspect node"), "bold yellow")
        for suspect in suspects:
            yield from layout.paragraph(cell(f"{suspect.node}  ", "bold"), suspect.summary, width)
        yield BLANK
    if others:
        noun = "other card" if to_return else "card"
        yield cell(f"{counted(len(others), noun)} with incidents", "bold")
        rows = [[*_identity(card), *_latest(card, now)] for card in others]
        yield from layout.table((*TITLES, "LATEST", "REASON"), rows, ["FAILURES"])
    elif not to_return:
        yield cell(f"No card has a record of a failure in namespace {namespace}.")
    if overview.unreadable:
        names = ", ".join(overview.unreadable[:3])
        passed = f"{counted(len(overview.unreadable), 'Lease')} with no valid record, as {names}"
        yield from layout.labelled([("Passed over", passed)], width)


def _where(card: CardRow) -> str:
    return card.node if card.is_present else f"(left {card.node})"


def _identity(card: CardRow) -> list[Text]:
    uuid = card.uuid or f"(none, at {card.pci or 'an unknown address'})"
    # A card that only its Node tells of has no count.
    failures = str(card.failures) if card.writers else ""
    return [cell(text or "-") for text in (card.serial, uuid, card.model, _where(card), failures)]


def _condemned(card: CardRow, now: float) -> list[Text]:
    found = card.condemnation
    assert found is not None
    return [cell(f"{age(now - found.since)} ago"), cell(found.where), cell(found.reason)]


def _latest(card: CardRow, now: float) -> list[Text]:
    if not card.incidents:
        return [cell("-"), cell("-")]
    latest = card.incidents[-1]
    return [cell(f"{age(now - latest.since)} ago"), cell(latest.reason)]


def card_lines(overview: CardOverview, name: str, width: int) -> Iterator[Text]:
    if not overview.cards:
        yield cell(f"No card {name!r} has a record of a failure.")
    for card in overview.cards:
        rows = [
            ("Serial", card.serial),
            ("UUID", card.uuid),
            ("Model", card.model),
            ("Node", _where(card)),
            ("Failures", str(card.failures) if card.writers else ""),
            ("Condemned", condemnation_text(card.condemnation)),
            ("Written by", ", ".join(card.writers)),
        ]
        yield from layout.labelled(rows, width)
        if card.incidents:
            yield from (BLANK, *incident_table(card.incidents))
