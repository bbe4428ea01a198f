"""An event as text."""

from collections.abc import Iterator

from rich.text import Text

from gpuward.cli.layout import GAP, cell, paragraph
from gpuward.cli.phrases import to_the_second
from gpuward.model.events import CloudEvent, EventType

STYLES: dict[str, str] = {
    **dict.fromkeys((EventType.RAISED, EventType.FAILED, EventType.REPAIR_STOPPED), "red"),
    **dict.fromkeys((EventType.APPLIED, EventType.WITHHELD), "yellow"),
    **dict.fromkeys((EventType.CLEARED, EventType.LIFTED, EventType.PASSED), "green"),
    **dict.fromkeys((EventType.SILENCE_STARTED, EventType.SILENCE_ENDED), "cyan"),
    **dict.fromkeys((EventType.MAINTENANCE_STARTED, EventType.MAINTENANCE_ENDED), "cyan"),
    **dict.fromkeys((EventType.REPAIR_STARTED, EventType.REPAIR_FINISHED), "cyan"),
}


def event_lines(event: CloudEvent, width: int | None) -> Iterator[Text]:
    """With no width, the event stays on one line, for grep."""
    when = cell(f"{to_the_second(event.time)}{GAP}", "dim")
    heading = Text.assemble(when, cell(event.kind, STYLES.get(event.kind, "")))
    if width is None:
        yield Text.assemble(heading, GAP, cell(event.message))
    else:
        yield heading
        yield from paragraph(cell("    "), event.message, width)
