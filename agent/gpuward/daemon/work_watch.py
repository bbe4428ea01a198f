"""Keeps what is known of the work on the devices fresh, while a decision rests on it."""

from gpuward.cluster.service import Cluster
from gpuward.health.node_state import NodeState
from gpuward.model.events import CloudEvent
from gpuward.model.validation import Stage
from gpuward.sources.pacer import Pacer


class WorkWatch:
    """No command, load test or reset may meet a job, so those need the lists of processes."""

    def __init__(self, cluster: Cluster, pacer: Pacer) -> None:
        self._cluster, self._pacer = cluster, pacer

    def watch_closely(self, is_on: bool, who: str) -> None:
        """For the time of a test. The kubelet is then asked often too."""
        self._cluster.poll_kubelet_fast(is_on, who)
        self._pacer.watch_processes(is_on, who)

    def state_changed(self, state: NodeState) -> None:
        record, repair = state.validation, state.repair
        may_test = record.stage is not Stage.PASSED or bool(record.untested)
        self._pacer.watch_processes(may_test or repair is not None, "state")

    def event_happened(self, event: CloudEvent) -> None:
        pass
