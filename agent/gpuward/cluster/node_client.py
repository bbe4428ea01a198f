"""The requests that read and patch this agent's own Node. They all block."""

import logging
from collections import deque
from typing import TYPE_CHECKING

from gpuward.cluster import names, node_view
from gpuward.cluster.api_types import FORBIDDEN, MERGE_PATCH, STRATEGIC_PATCH, ApiError, Json
from gpuward.model.cards import NodeRecord

if TYPE_CHECKING:
    from gpuward.cluster.api import Api

log = logging.getLogger(__name__)

REMEMBERED_VERSIONS = 8


class NodeClient:
    """A client for one Node, which remembers what it has written."""

    def __init__(self, api: "Api", name: str) -> None:
        self._api, self._path = api, names.node_path(name)
        self._last_written: Json = {}
        self._overwritten_versions: deque[str] = deque(maxlen=REMEMBERED_VERSIONS)
        self._refused_record: NodeRecord | None = None

    def get(self) -> Json:
        return self._api.get(self._path)

    def newest(self, watched: Json) -> Json:
        """With no request. A watch trails our own writes, which would otherwise be made again."""
        is_outdated = names.version_of(watched) in self._overwritten_versions
        return self._last_written if is_outdated else watched

    def patch(self, node: Json, patch: Json) -> Json:
        """Takes the Node as it was, and returns it as it is afterwards."""
        return self._remember(node, self._api.patch(self._path, patch, MERGE_PATCH))

    def patch_status(self, node: Json, patch: Json) -> Json:
        return self._remember(node, self._api.patch(f"{self._path}/status", patch, STRATEGIC_PATCH))

    def write_record(self, node: Json, record: NodeRecord) -> None:
        """A patch of its own, since an older admission policy would refuse a taint sent with it."""
        if record == self._refused_record:
            return
        try:
            if patch := node_view.record_patch(node, record):
                self.patch(node, patch)
        except ApiError as error:
            if error.status != FORBIDDEN:
                raise
            self._refused_record = record
            log.warning("%s is refused: upgrade the admission policy", names.RECORD_ANNOTATION)

    def _remember(self, before: Json, after: Json) -> Json:
        self._last_written = after
        if names.version_of(after) != names.version_of(before):
            self._overwritten_versions.append(names.version_of(before))
        return after
