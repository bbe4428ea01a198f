"""What a repair writes to its Node, in turn with the reconciler. The methods block."""

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

from gpuward.cluster import fleet
from gpuward.cluster.api_types import CONFLICT, ApiError, Json
from gpuward.cluster.reconciler import CONFLICT_RETRIES, Reconciler
from gpuward.cluster.repair import operands, record
from gpuward.cluster.repair.interface import ClusterError, Record
from gpuward.model.quarantine import Mode

if TYPE_CHECKING:
    from gpuward.cluster.api import Api

SWITCHED_OFF = "the fleet is switched off, so nothing is written to the Node"


class NodeWrites:
    """The record and the operands' labels. Each change is made to the Node as it is just then."""

    def __init__(self, api: "Api", namespace: str, reconciler: Reconciler) -> None:
        self._api, self._namespace, self._reconciler = api, namespace, reconciler

    def own_node(self) -> Json:
        """Raises ClusterError on a standby, which must not undo what the writer's repair needs."""
        node = self._reconciler.client.get()
        if self._reconciler.role.is_anothers(node):
            raise ClusterError(f"another agent writes to Node {node['metadata']['name']}")
        return node

    def save(self, text: str | None) -> None:
        self._change(lambda node: self._record_patch(node, text))

    def mark(self) -> Json:
        """Adds an empty record if there is none, and returns the Node."""
        empty = record.text_of(Record())
        return self._change(lambda node: self._record_patch(node, record.text_on(node) or empty))

    def pause(self, wanted: Collection[str]) -> None:
        self.mark()
        self._reconciler.keeps_operands_paused = True
        self._change(lambda node: operands.patch(node, operands.pausing(node, wanted)))

    def restore(self) -> None:
        self._reconciler.keeps_operands_paused = False  # If this fails, the reconciler goes on.
        self._change(lambda node: operands.patch(node, operands.restoring(node)))

    def _record_patch(self, node: Json, text: str | None) -> Json | None:
        old = record.text_on(node)
        if old == text:
            return None
        # `fleet cleanup` turns the switch off, and what it has removed must not come back.
        if old is None and fleet.read_mode(self._api, self._namespace) is Mode.OFF:
            raise ClusterError(SWITCHED_OFF)
        return record.patch(node, text)

    def _change(self, patch_for: Callable[[Json], Json | None]) -> Json:
        for _ in range(CONFLICT_RETRIES):
            with self._reconciler.lock:
                node = self.own_node()
                try:
                    patch = patch_for(node)
                    return self._reconciler.client.patch(node, patch) if patch else node
                except ApiError as error:
                    if error.status != CONFLICT:
                        raise
        raise ClusterError("others keep changing the Node first")
