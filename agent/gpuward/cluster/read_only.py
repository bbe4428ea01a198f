"""Reads a node's pods and ResourceSlices, for an agent that writes nothing to the cluster."""

from pathlib import Path

from gpuward.cluster import dra, names
from gpuward.cluster.api import Api
from gpuward.cluster.api_types import ApiError, Json
from gpuward.cluster.watch import WatchedList
from gpuward.cluster.workloads.pods import slim_pod
from gpuward.util.errors import UserError


class ReadOnlyCluster:
    """A `PodSource` that needs no right to read the Node, or to write anything."""

    expects_kubelet = False

    def __init__(self, kubeconfig: Path | None, node: str, *, follows_slices: bool) -> None:
        self.api = Api(kubeconfig)
        self._query = names.on_node(node)
        self._pods: WatchedList | None = None
        self._slices: WatchedList | None = None
        try:
            if follows_slices and (path := dra.discover(self.api).slices):
                self._slices = WatchedList(self.api, path, self._query, lambda: None)
        except ApiError as error:
            raise UserError(f"cannot look for the node's ResourceSlices: {error}") from None

    @property
    def offers(self) -> list[dra.Offer]:
        return dra.offers_in(self._slices.values) if self._slices else []

    def pods(self) -> list[Json]:
        if self._pods is None:
            self._pods = WatchedList(self.api, names.PODS_PATH, self._query, lambda: None, slim_pod)
        return self._pods.values

    def text_in(self, namespace: str, config_map: str, key: str) -> str:
        try:
            found = self.api.get(f"{names.config_maps_path(namespace)}/{config_map}")
        except ApiError as error:
            raise UserError(f"cannot read ConfigMap {namespace}/{config_map}: {error}") from None
        if key not in found.get("data", {}):
            raise UserError(f"ConfigMap {namespace}/{config_map} has no key {key!r}")
        return str(found["data"][key])
