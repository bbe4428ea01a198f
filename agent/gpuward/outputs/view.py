"""All that an output may look at."""

from collections.abc import Iterator
from typing import Protocol

from gpuward.health.node_state import NodeState
from gpuward.model.metrics import Measurement
from gpuward.model.readings import Sample
from gpuward.model.status import EventList, NodeStatus, NodeSummary, Recording
from gpuward.model.workloads import Holding


class NodeView(Protocol):
    """The node as it is now. No call blocks or touches hardware, and none changes a verdict."""

    @property
    def state(self) -> NodeState: ...

    @property
    def workload_series(self) -> list[Measurement]: ...

    @property
    def holdings(self) -> list[Holding]: ...

    @property
    def shows_processes(self) -> bool: ...

    def samples(self, now: float) -> list[Sample]:
        """Every device's latest readings. `now` is the monotonic time."""

    def measurements(self) -> Iterator[Measurement]:
        """The series of the node as a whole, and of the agent's parts."""

    def status(self, *, with_trends: bool = False) -> NodeStatus: ...

    def summary(self) -> NodeSummary | None:
        """None until discovery has ended."""

    def events(self, after: str) -> EventList:
        """Those that follow the event with this id, or all if there is no such event."""

    def recording(self, event_id: str) -> Recording | None: ...

    def read_also(self, extras: frozenset[str]) -> None:
        """Ask for the readings that are taken only on request, in place of any earlier ones."""
