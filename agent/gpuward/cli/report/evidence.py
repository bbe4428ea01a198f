"""Gathers a report's files. What cannot be gathered is a gap, which the report names."""

import contextlib
import json
import time
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from msgspec.structs import replace
from rich.text import Text

from gpuward import __version__
from gpuward.cli import layout
from gpuward.cli.client.agent import AgentClient
from gpuward.cli.client.saved import read_saved, status_of
from gpuward.cli.doctor.examine import examine
from gpuward.cli.doctor.facts import Facts
from gpuward.cli.doctor.findings import CannotRunError
from gpuward.cli.doctor.rendering import doctor_lines
from gpuward.cli.events.rendering import event_lines
from gpuward.cli.report import kernel
from gpuward.cli.report.host import describe_host
from gpuward.cli.report.machine import describe_machine
from gpuward.cli.report.secrets import scrubbed, without_arguments
from gpuward.cli.status.rendering import status_lines
from gpuward.cluster import names
from gpuward.cluster.api_types import ApiError
from gpuward.config import shown
from gpuward.daemon.recorder import unpack
from gpuward.daemon.store.database import Saved
from gpuward.model.devices import slot_of
from gpuward.model.events import CloudEvent, timestamp
from gpuward.model.status import DeviceStatus, NodeStatus
from gpuward.sources.host.boot import is_this_boot
from gpuward.util.errors import UserError
from gpuward.util.logs import printable
from gpuward.util.tasks import in_background

WIDTH = 100
# Short, since doctor's checks have by then fetched each fact or given up on it.
FACT_TIMEOUT = 2.0
BUS_TIMEOUT = 10.0
MOST_NAMED_FILES = 3
# The parts of the Node's status to copy. Its annotations are left out, as they may hold secrets.
NODE_STATUS = ("capacity", "allocatable", "conditions", "nodeInfo")


class ReportContents:
    """The contents of one report, which `gather` fills in."""

    def __init__(self, facts: Facts, origins: dict[str, str], agent: AgentClient) -> None:
        self._facts = facts
        self._origins = origins  # Where each setting was given.
        self._agent = agent
        self._status: NodeStatus | None = None
        self._devices: list[DeviceStatus] = []
        self._saved: NodeStatus | None = None  # From the state file, if no agent answers.
        self.node = facts.settings.node
        self.made = time.time()
        self.files: dict[str, str] = {}  # Each file's text, by its name.
        self.gaps: list[str] = []  # What is missing, and why.
        self._cards: list[str] = []  # The accelerators' addresses.
        with self._or_gap("The PCI bus"):
            bus = in_background(facts.bus).result(BUS_TIMEOUT)
            self._cards = [card.address for card in bus or ()]
        self._about_devices = kernel.about_devices(map(slot_of, self._cards))

    def gather(self, *, needs_agent: bool) -> None:
        try:
            self._from_agent()
        except UserError as error:
            if needs_agent:
                raise
            self.gaps.append(f"The agent's status: {error}")
            with self._or_gap("The history and the recordings"):
                self._from_state_file(read_saved(self._facts.settings.state_dir))
        procfs = self._facts.settings.host.procfs
        if self._status and not is_this_boot(self._status.boot_id, procfs):
            self.gaps.append("The machine, its log and the settings: the agent runs on another.")
        else:
            self._from_machine()
        self.files = {"summary.txt": _text(self._summary()), **self.files}

    @contextlib.contextmanager
    def _or_gap(self, what: str) -> Iterator[None]:
        try:
            yield
        except (UserError, CannotRunError, ApiError, OSError) as error:
            why = getattr(error, "strerror", None) or str(error) or "there was no answer in time"
            self.gaps.append(f"{what}: {why}")

    def _add(self, name: str, thing: object) -> None:
        """Add a JSON file, without secrets, and in ASCII like the commands' JSON."""
        self.files[name] = json.dumps(scrubbed(msgspec.to_builtins(thing)), indent=1) + "\n"

    def _from_agent(self) -> None:
        _, raw = self._agent.status_with_json()
        history = self._agent.events()
        self._status = msgspec.convert(
            scrubbed(raw), NodeStatus
        )  # summary.txt has no secrets either.
        self._devices = self._status.devices
        self.node = self._status.node
        self._add("status.json", raw)
        self._add_events(history.events)
        for event_id in history.recordings:
            with self._or_gap(f"The recording of event {event_id}"):
                event = next(event for event in history.events if event.id == event_id)
                self._add_recording(event, self._agent.recording(event_id))

    def _from_state_file(self, saved: Saved | None) -> None:
        if saved is None:
            raise UserError(f"{self._facts.settings.state_dir} has no state file")
        status = msgspec.to_builtins(status_of(self._facts.settings, saved))
        self._saved = msgspec.convert(scrubbed(status), NodeStatus)
        memory = saved.memory
        state = {
            "faults": list(memory.faults.values()),
            "cards": memory.cards,
            "ports": memory.ports,
        }
        asked_for = {name: status[name] for name in ("silences", "maintenance", "pause")}
        self._add("state.json", state | asked_for)
        self._add_events(list(saved.events.values()))
        for number, packed in saved.recordings.items():
            self._add_recording(saved.events[number], msgspec.to_builtins(unpack(packed)))

    def _add_events(self, events: list[CloudEvent]) -> None:
        events = [replace(event, data=scrubbed(event.data)) for event in events]
        self._add("events.json", {"events": events})
        self.files["events.txt"] = _text(
            line for event in events for line in event_lines(event, None)
        )

    def _add_recording(self, event: CloudEvent, recording: dict[str, Any]) -> None:
        lines = recording.get("kernel_lines")
        if lines:
            lines = list(filter(self._about_devices.search, lines))
        number = sum(name.startswith("recordings/") for name in self.files) + 1
        name = f"recordings/{number:02}-{names.label_value(str(event.data.get('reason')))}.json"
        self._add(name, {"event": event, **recording, "kernel_lines": lines})

    def _from_machine(self) -> None:
        facts = self._facts
        settings = facts.settings
        findings = examine(facts)
        self.files["doctor.txt"] = _text(doctor_lines(self.node, findings, WIDTH))
        with self._or_gap("The machine's description"):
            self._add("machine.json", in_background(describe_machine, facts).result(BUS_TIMEOUT))
        self._add_host()
        if self._status is None:
            with self._or_gap("The devices"):
                self._devices = in_background(facts.listing).result(FACT_TIMEOUT).devices
                self._add("devices.json", self._devices)
        with self._or_gap(f"The kernel's log, {settings.host.kernel_log}"):
            if settings.host.kernel_log is None:
                raise UserError("host.kernel_log is none")
            lines = kernel.read_lines(settings.host.kernel_log, self._about_devices)
            self.files["kernel.log"] = "".join(f"{printable(line)}\n" for line in lines)
        with contextlib.suppress(CannotRunError, ApiError, TimeoutError):  # doctor.txt says why.
            node = in_background(facts.node).result(FACT_TIMEOUT)
            parts = {name: node["status"].get(name) for name in NODE_STATUS}
            taints = node["spec"].get("taints")
            self._add("node.json", {"labels": names.labels_of(node), "taints": taints, **parts})
        self.files["settings.yaml"] = (
            shown.as_yaml(without_arguments(settings), self._origins) + "\n"
        )

    def _add_host(self) -> None:
        content, unanswered = describe_host(self._facts.settings.host.sysfs, self._cards)
        has_bridges = any(path[1:] for path in content["pcie_paths"].values())
        if has_bridges or content["rdma"] or content["memory"]:
            self._add("host.json", content)
        if unanswered:
            named, more = unanswered[:MOST_NAMED_FILES], len(unanswered) - MOST_NAMED_FILES
            others = f", and {more} more" if more > 0 else ""
            self.gaps.append(f"Files that did not answer in time: {', '.join(named)}{others}")

    def _summary(self) -> Iterator[Text]:
        yield layout.cell(
            f"Report on {self.node}, by gpuward {__version__} at {timestamp(self.made)}"
        )
        yield layout.BLANK
        if self._status:
            yield from status_lines(self._status, WIDTH)
        elif self._saved:
            yield from status_lines(replace(self._saved, devices=self._devices), WIDTH)
        yield layout.BLANK
        yield from _identity_table(self._devices)
        yield layout.BLANK
        yield from layout.labelled((("Missing", gap) for gap in self.gaps), WIDTH)


def _identity_table(devices: list[DeviceStatus]) -> list[Text]:
    titles = ("DEVICE", "PCI", "MODEL", "SERIAL", "UUID", "FIRMWARE", "DRIVER")
    rows = [
        (card.name, card.pci, card.model, card.serial, card.uuid, card.firmware, card.driver)
        for card in devices
    ]
    return layout.table(titles, [[layout.cell(text or "-") for text in row] for row in rows])


def _text(lines: Iterable[Text]) -> str:
    return "".join(f"{line.plain}\n" for line in lines)
