"""Gathers the files of a report on the whole node."""

import contextlib
from collections.abc import Iterator

from msgspec.structs import replace
from rich.text import Text

from gpuward import __version__
from gpuward.cli import layout
from gpuward.cli.doctor.examine import examine
from gpuward.cli.doctor.findings import CannotRunError
from gpuward.cli.doctor.rendering import doctor_lines
from gpuward.cli.report.contents import BUS_TIMEOUT, WIDTH, Contents
from gpuward.cli.report.host import describe_host
from gpuward.cli.report.machine import describe_machine
from gpuward.cli.report.secrets import without_arguments
from gpuward.cli.status.rendering import status_lines
from gpuward.cluster import names
from gpuward.cluster.api_types import ApiError
from gpuward.config import shown
from gpuward.daemon.store.database import Saved
from gpuward.model.events import timestamp
from gpuward.model.status import DeviceStatus
from gpuward.util.tasks import in_background

# Short, since doctor's checks have by then fetched each fact or given up on it.
FACT_TIMEOUT = 2.0
MOST_NAMED_FILES = 3
# The parts of the Node's status to copy. Its annotations are left out, as they may hold secrets.
NODE_STATUS = ("capacity", "allocatable", "conditions", "nodeInfo")


class NodeReport(Contents):
    """The contents of a report on the whole node, which `gather` fills in."""

    def gather(self, origins: dict[str, str], *, needs_agent: bool) -> None:
        """`origins` says where each setting was given."""
        self._read_history(needs_agent=needs_agent)
        if self._status:
            self._add("status.json", self._raw_status)
        elif self._saved:
            self._add_state(self._saved)
        if self._status or self._saved:
            self._add_events(self._events)
            self._add_recordings(self._recordings, lambda _: self._about_devices)
        if self._is_on_its_machine:
            self._from_machine(origins)
        else:
            self.gaps.append("The machine, its log and the settings: the agent runs on another.")
        self._add_summary(self._summary())

    def _add_state(self, saved: Saved) -> None:
        status, memory = self._saved_status(saved), saved.memory
        state = {
            "faults": list(memory.faults.values()),
            "cards": memory.cards,
            "ports": memory.ports,
            "silences": status.silences,
            "maintenance": status.maintenance,
            "pause": status.pause,
        }
        self._add("state.json", state)

    def _from_machine(self, origins: dict[str, str]) -> None:
        facts = self._facts
        settings = facts.settings
        findings = examine(facts)
        self._add_text("doctor.txt", doctor_lines(self.node, findings, WIDTH))
        with self._or_gap("The machine's description"):
            self._add("machine.json", in_background(describe_machine, facts).result(BUS_TIMEOUT))
        self._add_host()
        if self._status is None:
            with self._or_gap("The devices"):
                self._devices = in_background(facts.listing).result(FACT_TIMEOUT).devices
                self._add("devices.json", self._devices)
        if (lines := self._kernel_lines(self._about_devices)) is not None:
            self._add_kernel_log(lines)
        with contextlib.suppress(CannotRunError, ApiError, TimeoutError):  # doctor.txt says why.
            node = in_background(facts.node).result(FACT_TIMEOUT)
            parts = {name: node["status"].get(name) for name in NODE_STATUS}
            taints = node["spec"].get("taints")
            self._add("node.json", {"labels": names.labels_of(node), "taints": taints, **parts})
        self.files["settings.yaml"] = shown.as_yaml(without_arguments(settings), origins) + "\n"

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
            saved = self._saved_status(self._saved)
            yield from status_lines(replace(saved, devices=self._devices), WIDTH)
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
    return layout.plain_table(titles, rows)
