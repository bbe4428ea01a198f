"""The interface through which outputs read the node."""

from collections.abc import Iterator
from typing import Protocol

from gpuward.health.node_state import NodeState
from gpuward.model.metrics import Measurement
from gpuward.model.readings import Sample
from gpuward.model.status import EventList, NodeStatus, NodeSummary, Recording
from gpuward.model.workloads import Holding


class NodeView(Protocol):
    """A view of the node as it is now. No call blocks, touches hardware or changes a verdict."""

    @property
    def state(self) -> NodeState:
        """Health, validation and quarantine."""

    @property
    def workload_series(self) -> list[Measurement]:
        """Each container's allocations and usage."""

    @property
    def holdings(self) -> list[Holding]:
        """Which container holds which device."""

    @property
    def shows_processes(self) -> bool:
        """Whether each process on a device gets series of its own."""

    def samples(self, now: float) -> list[Sample]:
        """Every device's latest readings. `now` is the monotonic time."""

    def note_collection(self) -> None:
        """Say that readings are being handed out now. Costly ones are timed by these calls."""

    def measurements(self) -> Iterator[Measurement]:
        """The series of the node as a whole, and of the agent's parts."""

    def status(self, *, with_trends: bool = False) -> NodeStatus:
        """With trends, each device has the last minute of its main readings."""

    def summary(self) -> NodeSummary | None:
        """The verdicts without the readings. None until discovery has ended."""

    def events(self, after: str) -> EventList:
        """The events after the one with this id, or all if there is no such event."""

    def recording(self, event_id: str) -> Recording | None:
        """The readings from the minute before this event, if they were kept."""

    def read_also(self, extras: frozenset[str]) -> None:
        """Ask for the readings that are taken only on request, in place of any earlier ones."""
