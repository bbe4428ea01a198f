"""Everything that the health loop can be told. It has one way in, which takes any of these."""

from collections.abc import Callable, Mapping

from msgspec import Struct

from gpuward.health.command_runs import Run
from gpuward.health.debounce import Finding
from gpuward.health.provisions import Surroundings
from gpuward.health.state import Lookup, Scene
from gpuward.model.card_records import SharedRecord
from gpuward.model.cards import NodeRecord
from gpuward.model.components import Component
from gpuward.model.devices import Device
from gpuward.model.faults import Fault
from gpuward.model.host import HostScan
from gpuward.model.moments import Moment
from gpuward.model.quarantine import Quarantine
from gpuward.model.rdma import RdmaScan
from gpuward.model.readings import Sample
from gpuward.model.signals import LogPosition, Signal
from gpuward.model.workloads import Tenancy


class DeviceScan(Struct, frozen=True):
    """Every device's latest sample, with the PCI bus and the drivers as they are then."""

    samples: list[Sample]
    scene: Scene
    at: Moment


class DriverSignals(Struct, frozen=True):
    """Errors that a vendor's library has reported as events."""

    signals: list[Signal]


class LogBatch(Struct, frozen=True):
    """New lines of the kernel's log, the signals among them, and where reading goes on."""

    signals: list[Signal]
    lines: list[str]
    position: LogPosition


class Findings(Struct, frozen=True):
    """One source's fresh look at all of its components, which need not be accelerators.

    A fault is raised or cleared once two reports in a row agree, so report on every look. A
    component or reason that is left out counts as "cannot tell", and its fault stays as it is.
    """

    source: str  # Each source's results are debounced apart from every other's.
    # For each component, by the fault's reason: `Evidence`, False (all well) or None (cannot tell).
    components: Mapping[Component, Mapping[str, Finding]]


class DiscoveryEnded(Struct, frozen=True):
    """Every source has had its first look, so what has not shown by now is absent."""


class ClusterScan(Struct, frozen=True):
    """What the cluster shows of the Node.

    Which of its resources are the devices' depends on the devices, so this is a pure function of
    them.
    """

    surroundings: Callable[[tuple[Device, ...]], Surroundings]


class NodeAnnotations(Struct, frozen=True):
    """What an earlier run left on the Node, or with `is_takeover`, another agent."""

    faults: list[Fault]
    record: NodeRecord | None
    is_takeover: bool


class CardLookup(Struct, frozen=True):
    """The cluster's records of these cards, and this node's own. None if it will not give them."""

    asked: frozenset[Lookup]
    found: list[SharedRecord] | None


class CardWritten(Struct, frozen=True):
    """What the cluster now has as this node's record of a card."""

    uuid: str
    record: SharedRecord | None


class QuarantineChange(Struct, frozen=True):
    """What is now done to keep work off the node. `before` is None if it calls for no event."""

    before: Quarantine | None
    after: Quarantine | None


class CommandResult(Struct, frozen=True):
    """A run of `validation.commands` has ended. `error` is None if it succeeded."""

    run: Run
    error: str | None


Observation = (
    DeviceScan
    | DriverSignals
    | LogBatch
    | Findings
    | RdmaScan
    | HostScan
    | DiscoveryEnded
    | Tenancy
    | ClusterScan
    | NodeAnnotations
    | CardLookup
    | CardWritten
    | QuarantineChange
    | CommandResult
)
Report = Callable[[Observation], None]
