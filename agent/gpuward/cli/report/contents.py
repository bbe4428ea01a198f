"""What every report is made of. What cannot be gathered is a gap, which the report names."""

import contextlib
import json
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace
from rich.text import Text

from gpuward.cli.client.agent import AgentClient
from gpuward.cli.client.saved import read_saved, status_of
from gpuward.cli.doctor.facts import Facts
from gpuward.cli.doctor.findings import CannotRunError
from gpuward.cli.events.rendering import event_lines
from gpuward.cli.report import kernel
from gpuward.cli.report.secrets import scrubbed
from gpuward.cluster import names
from gpuward.cluster.api_types import ApiError
from gpuward.daemon.recorder import unpack
from gpuward.daemon.store.database import Saved
from gpuward.model.devices import slot_of
from gpuward.model.events import CloudEvent
from gpuward.model.status import DeviceStatus, NodeStatus
from gpuward.sources.host.boot import is_this_boot
from gpuward.util.errors import UserError
from gpuward.util.logs import printable
from gpuward.util.tasks import in_background

WIDTH = 100
BUS_TIMEOUT = 10.0


class Recorded(NamedTuple):
    """A fault's event, and its `Recording` as JSON."""

    event: CloudEvent
    recording: dict[str, Any]


class Contents:
    """A report's files, and what the agent or else its state file has for them."""

    def __init__(self, facts: Facts, agent: AgentClient) -> None:
        self._facts, self._agent = facts, agent
        self.node, self.made = facts.settings.node, time.time()
        self.files: dict[str, str] = {}  # Each file's text, by its name.
        self.gaps: list[str] = []  # What is missing, and why.
        self._status: NodeStatus | None = None
        self._raw_status: object = None  # With the fields that only a later release knows.
        self._saved: Saved | None = None  # Read only if no agent answers.
        self._devices: list[DeviceStatus] = []
        self._events: list[CloudEvent] = []
        self._recordings: list[Recorded] = []
        self._cards: list[str] = []  # The accelerators' addresses.
        with self._or_gap("The PCI bus"):
            bus = in_background(facts.bus).result(BUS_TIMEOUT)
            self._cards = [card.address for card in bus or ()]
        self._about_devices = kernel.about_devices(map(slot_of, self._cards))

    @property
    def _is_on_its_machine(self) -> bool:
        procfs = self._facts.settings.host.procfs
        return self._status is None or is_this_boot(self._status.boot_id, procfs)

    @contextlib.contextmanager
    def _or_gap(self, what: str) -> Iterator[None]:
        try:
            yield
        except (UserError, CannotRunError, ApiError, OSError) as error:
            why = getattr(error, "strerror", None) or str(error) or "there was no answer in time"
            self.gaps.append(f"{what}: {why}")

    def _read_history(self, *, needs_agent: bool) -> None:
        try:
            self._from_agent()
        except UserError as error:
            if needs_agent:
                raise
            self.gaps.append(f"The agent's status: {error}")
            with self._or_gap("The history and the recordings"):
                self._from_state_file()

    def _from_agent(self) -> None:
        _, self._raw_status = self._agent.status_with_json()
        history = self._agent.events()
        # Scrubbed, since summary.txt is made of it.
        self._status = msgspec.convert(scrubbed(self._raw_status), NodeStatus)
        self._devices, self.node = self._status.devices, self._status.node
        self._events = history.events
        for event in history.events:
            if event.id in history.recordings:
                with self._or_gap(f"The recording of event {event.id}"):
                    self._recordings.append(Recorded(event, self._agent.recording(event.id)))

    def _from_state_file(self) -> None:
        state_dir = self._facts.settings.state_dir
        saved = self._saved = read_saved(state_dir)
        if saved is None:
            raise UserError(f"{state_dir} has no state file")
        self._events = list(saved.events.values())
        self._recordings = [
            Recorded(saved.events[number], msgspec.to_builtins(unpack(packed)))
            for number, packed in saved.recordings.items()
        ]

    def _saved_status(self, saved: Saved) -> NodeStatus:
        status = msgspec.to_builtins(status_of(self._facts.settings, saved))
        return msgspec.convert(scrubbed(status), NodeStatus)

    def _add(self, name: str, thing: object) -> None:
        """Add a JSON file, without secrets, and in ASCII like the commands' JSON."""
        self.files[name] = json.dumps(scrubbed(msgspec.to_builtins(thing)), indent=1) + "\n"

    def _add_text(self, name: str, lines: Iterable[Text]) -> None:
        self.files[name] = "".join(f"{line.plain}\n" for line in lines)

    def _add_summary(self, lines: Iterable[Text]) -> None:
        """It is made last, and is the archive's first file."""
        self.files = {"summary.txt": "", **self.files}
        self._add_text("summary.txt", lines)

    def _add_events(self, events: list[CloudEvent]) -> None:
        events = [replace(event, data=scrubbed(event.data)) for event in events]
        self._add("events.json", {"events": events})
        self._add_text("events.txt", (one for event in events for one in event_lines(event, None)))

    def _add_recordings(
        self, recordings: list[Recorded], wanted: Callable[[CloudEvent], kernel.Wanted]
    ) -> None:
        for number, (event, recording) in enumerate(recordings, 1):
            lines = recording.get("kernel_lines")
            if lines:
                booted = recording.get("booted")
                lines = [kernel.dated(line, booted) for line in filter(wanted(event), lines)]
            name = f"recordings/{number:02}-{names.label_value(str(event.data.get('reason')))}.json"
            self._add(name, {"event": event, **recording, "kernel_lines": lines})

    def _kernel_lines(self, wanted: kernel.Wanted) -> list[str] | None:
        """None, with a gap, if the log cannot be read."""
        path = self._facts.settings.host.kernel_log
        with self._or_gap(f"The kernel's log, {path}"):
            if path is None:
                raise UserError("host.kernel_log is none")
            return kernel.read_lines(path, wanted)
        return None

    def _add_kernel_log(self, lines: Iterable[str]) -> None:
        self.files["kernel.log"] = "".join(f"{printable(line)}\n" for line in lines)
