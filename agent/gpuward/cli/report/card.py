"""Gathers the files of one card's report: what its vendor needs in order to take it back."""

import contextlib
import re
from collections.abc import Iterator
from typing import NamedTuple

from rich.text import Text

from gpuward import __version__
from gpuward.cli import layout
from gpuward.cli.card_history import condemnation_text, incident_table
from gpuward.cli.client.saved import read_saved
from gpuward.cli.layout import BLANK, cell
from gpuward.cli.phrases import to_the_second
from gpuward.cli.report import kernel
from gpuward.cli.report.card_names import ReportedCard, card_named
from gpuward.cli.report.contents import BUS_TIMEOUT, WIDTH, Contents, Recorded
from gpuward.cli.report.machine import describe_machine
from gpuward.health.catalogue import CODED_REASON
from gpuward.health.state import Memory
from gpuward.model.devices import address_of
from gpuward.model.events import CloudEvent, EventType, timestamp
from gpuward.model.faults import Fault
from gpuward.util.errors import UserError
from gpuward.util.tasks import in_background

# The readings by which vendors decide on a return.
OF_THE_MEMORY = re.compile(
    r"ecc_|remapped_rows|row_remap|retired_pages|page_retirement|bad_pages|memory_unrepairable"
    r"|repair_pending|inforom_"
)


class Readings(NamedTuple):
    """A card's last known readings, and their Unix time."""

    values: dict[str, float]
    time: float


class CardReport(Contents):
    """The contents of a report on one card, which `gather` fills in."""

    def gather(self, name: str, *, needs_agent: bool) -> ReportedCard:
        """Raises InputError if no card has that name."""
        self._read_history(needs_agent=needs_agent)
        if self._status is None:
            with self._or_gap("The devices"):
                waiting = self._facts.driver_timeout + BUS_TIMEOUT
                self._devices = in_background(self._facts.listing).result(waiting).devices
        card = card_named(name, self._devices, self._memory(), self._events)
        events = list(filter(card.is_subject_of, self._events))
        recordings = [one for one in self._recordings if card.is_subject_of(one.event)]
        xids = list(filter(_is_an_xid, events))
        readings, faults = self._readings(card, recordings), self._faults(card)
        if card.record is None:
            self.gaps.append("The card's record: `gpuward fleet cards` may have it.")
        self._add_card(card, faults, xids, readings)
        self._add_events(events)
        self._add_recordings(recordings, lambda event: _about(card, event))
        self._add_machine_and_log(card, recordings)
        self._add_summary(self._summary(card, faults, xids, readings))
        return card

    def _memory(self) -> Memory:
        """From the state file, since a running agent tells only of the cards that it has now."""
        saved = self._saved
        if self._status and self._is_on_its_machine:
            with contextlib.suppress(UserError):
                saved = read_saved(self._facts.settings.state_dir)
        return saved.memory if saved else Memory("")

    def _faults(self, card: ReportedCard) -> list[Fault]:
        status = self._status or (self._saved and self._saved_status(self._saved))
        faults = (*status.faults, *status.notices) if status else ()
        return [fault for fault in faults if fault.subject == card.subject and not fault.drill]

    def _readings(self, card: ReportedCard, recordings: list[Recorded]) -> Readings | None:
        """Of a card that does not answer, those from just before its last fault."""
        if (device := card.device) and device.up and device.readings:
            read_at = self._status.time if self._status else self.made
            return Readings(device.readings, read_at - (device.sample_age_seconds or 0))
        for _, recording in reversed(recordings):
            if times := recording["times"]:
                last = {key: values[-1] for key, values in recording["readings"].items()}
                return Readings({k: v for k, v in last.items() if v is not None}, times[-1])
        self.gaps.append("The card's readings: it does not answer, and no recording has any.")
        return None

    def _add_card(
        self,
        card: ReportedCard,
        faults: list[Fault],
        xids: list[CloudEvent],
        readings: Readings | None,
    ) -> None:
        device = card.device
        self._add(
            "card.json",
            {
                "uuid": card.uuid or (device and device.uuid),
                "serial": card.serial,
                "model": card.model,
                "firmware": device and device.firmware,
                "driver": device and device.driver,
                "node": self.node,
                "pci": address_of(card.subject) or None,
                "record": card.record,
                "faults": faults,
                "xids": [
                    {"time": one.time, "reason": one.data["reason"], "line": one.data["evidence"]}
                    for one in xids
                ],
                "readings": readings and readings.values,
                "read_at": readings and timestamp(readings.time),
            },
        )

    def _add_machine_and_log(self, card: ReportedCard, recordings: list[Recorded]) -> None:
        """Only recordings have the lines of earlier boots, and of a card that has left its slot."""
        lines = [
            kernel.dated(line, recording.get("booted"))
            for event, recording in recordings
            for line in filter(_about(card, event), recording.get("kernel_lines") or ())
        ]
        if not self._is_on_its_machine:
            self.gaps.append("The machine, and its log beyond the recordings: it is another.")
        else:
            with self._or_gap("The machine's description"):
                described = in_background(describe_machine, self._facts, address_of(card.subject))
                self._add("machine.json", described.result(BUS_TIMEOUT))
            if card.subject:
                lines += self._kernel_lines(_naming(card.uuid, card.subject)) or ()
        self._add_kernel_log(kernel.without_repeats(lines))

    def _summary(
        self,
        card: ReportedCard,
        faults: list[Fault],
        xids: list[CloudEvent],
        readings: Readings | None,
    ) -> Iterator[Text]:
        device, record = card.device, card.record
        yield cell(f"Report on one card, by gpuward {__version__} at {timestamp(self.made)}")
        yield BLANK
        place = f"at {address_of(card.subject) or card.subject}" if card.subject else "has left it"
        rows = [
            ("Model", card.model),
            ("Serial", card.serial),
            ("UUID", card.uuid or "it has none of its own, so its record is that of its slot"),
            ("Firmware", device.firmware if device else ""),
            ("Driver", device.driver if device else ""),
            ("Node", f"{self.node}, {place}"),
            ("Failures", str(record.failures) if record else ""),
            ("Condemned", condemnation_text(record.condemnation if record else None)),
        ]
        for repair in record.repairs if record else ():
            rows.append(("Repaired", f"{to_the_second(repair.at)}, after {repair.reason}"))
        for test in record.load_tests if record else ():
            rows.append(("Load test", f"{to_the_second(test.time)}, {test.name}: {test.summary}"))
        for fault in faults:
            since = to_the_second(fault.since)
            rows.append(("Fault", f"{fault.reason} since {since}: {fault.summary}"))
        yield from layout.labelled(rows, WIDTH)
        if record and record.incidents:
            yield from (BLANK, *incident_table(record.incidents))
        if xids:
            lines = [[cell(str(text)) for text in _xid_row(event)] for event in xids]
            yield from (BLANK, *layout.table(("SEEN", "XID", "LINE"), lines))
        if readings:
            yield from (BLANK, *_memory_table(readings))
        yield BLANK
        yield from layout.labelled((("Missing", gap) for gap in self.gaps), WIDTH)


def _is_an_xid(event: CloudEvent) -> bool:
    is_report = event.kind in (EventType.RAISED, EventType.NOTICE)
    return is_report and CODED_REASON.fullmatch(str(event.data["reason"])) is not None


def _xid_row(event: CloudEvent) -> tuple[object, ...]:
    return event.time, event.data["reason"], event.data["evidence"]


def _memory_table(readings: Readings) -> list[Text]:
    rows = [
        [cell(key), cell(f"{value:.15g}")]
        for key, value in readings.values.items()
        if OF_THE_MEMORY.match(key)
    ]
    title = f"MEMORY, AS READ AT {to_the_second(readings.time)}"
    return layout.table((title, "VALUE"), rows, ["VALUE"]) if rows else []


def _about(card: ReportedCard, event: CloudEvent) -> kernel.Wanted:
    """Picks the lines that name the card, or the slot that it was in at that event."""
    return _naming(card.uuid, str(event.data.get("subject", "")))


def _naming(*names: str) -> kernel.Wanted:
    return lambda line: any(name in line for name in names if name)
