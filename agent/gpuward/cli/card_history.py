"""A card's record as text, for `fleet cards` and `report`."""

from collections.abc import Iterable

from rich.text import Text

from gpuward.cli import layout
from gpuward.cli.phrases import to_the_second
from gpuward.model.card_records import CardIncident, Condemnation


def condemnation_text(found: Condemnation | None) -> str:
    if found is None:
        return ""
    return f"{to_the_second(found.since)} on {found.where}, for {found.reason}: {found.summary}"


def incident_table(incidents: Iterable[CardIncident]) -> list[Text]:
    titles = ("BEGAN", "ENDED", "NODE", "PCI", "REASON", "ACTION", "EVIDENCE")
    rows = [
        (
            to_the_second(incident.since),
            "" if incident.ended is None else to_the_second(incident.ended),
            incident.node,
            incident.pci,
            incident.reason,
            incident.action,
            incident.evidence,
        )
        for incident in incidents
    ]
    return layout.plain_table(titles, rows)
