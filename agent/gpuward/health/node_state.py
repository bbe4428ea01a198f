"""All that health has decided, as the outputs and the cluster are given it."""

from msgspec import Struct

from gpuward.health import handover
from gpuward.health.command_runs import Run
from gpuward.health.state import HealthState
from gpuward.health.validation import LoadRun
from gpuward.model.cards import NodeRecord
from gpuward.model.devices import Device
from gpuward.model.quarantine import Quarantine
from gpuward.model.repair import RepairStatus
from gpuward.model.validation import Validation


class NodeState(Struct, frozen=True):
    """The health loop's result after one step. The next step makes a new one."""

    health: HealthState
    validation: Validation
    devices: tuple[Device, ...] = ()
    test_run: Run | None = None  # The run of `validation.commands` that should be under way.
    quarantine: Quarantine | None = None  # None outside a cluster, and until the Node is read.
    is_ready: bool = False  # Discovery has ended.
    is_saved: bool = True  # False while the state file cannot be written.
    repair: RepairStatus | None = None
    load_run: LoadRun = LoadRun()  # The load test that validation wants under way.

    @property
    def record(self) -> NodeRecord | None:
        """What the Node should keep, in case the state file is lost."""
        unsaved = not self.is_saved
        return handover.record_for_node(self.health.memory, self.validation, unsaved=unsaved)

    def is_news_after(self, before: "NodeState") -> bool:
        """Most steps change only what health needs for its next one, which concerns nobody else."""
        if self._decisions() != before._decisions():
            return True
        if self.test_run and self.health.tenancy != before.health.tenancy:
            return True
        return self.health.memory is not before.health.memory and self.record != before.record

    def _decisions(self) -> object:
        return (
            self.health.verdict,
            self.health.errands,
            self.validation,
            self.test_run,
            self.load_run,
            self.health.under_load,
            self.is_ready,
            self.is_saved,
            self.health.memory.pool,
        )
