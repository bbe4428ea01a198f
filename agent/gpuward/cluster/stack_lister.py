"""Lists the DaemonSets of the node's GPU stack, as seldom as validation allows.

Every agent has to list every DaemonSet in the cluster. So it does that when the Node has changed in
a way that matters, ever less often while validation waits on them, and otherwise twice an hour.
"""

import asyncio
import random
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from gpuward.cluster import capacity, gpu_operator, gpu_stack, names, survey
from gpuward.cluster.api_types import ApiError, Json
from gpuward.health.node_state import NodeState
from gpuward.model.quarantine import Role

if TYPE_CHECKING:
    from gpuward.cluster.api import Api
    from gpuward.cluster.mirror import Mirror

SHORTEST_PAUSE, LONGEST_WAITING_PAUSE = 3.0, 60.0
IDLE_PAUSE_RANGE = (1200.0, 2400.0)


class StackLister:
    """The node's GPU stack as it was last listed, and the schedule for listing it again."""

    def __init__(self, keys: Mapping[Role, str], on_change: Callable[[], None]) -> None:
        """`on_change` is called after each listing, even one that has failed."""
        self._keys, self._on_change = keys, on_change
        self._idle_pause = random.uniform(*IDLE_PAUSE_RANGE)
        self._listed_for: object = None  # The situation at the last listing.
        self._listed_at = self._changed_at = -SHORTEST_PAUSE
        self._is_at_rest = False  # Only a change, or the idle pause's end, calls for a listing.
        self.stack: survey.Stack | None = None
        self.error: ApiError | None = None  # Of the last listing.

    @property
    def has_tried(self) -> bool:
        return self.stack is not None or self.error is not None

    @property
    def seconds_of_rest(self) -> float:
        """For how long `list_if_due` will do nothing, unless what it is given changes."""
        return self._listed_at + self._idle_pause - time.monotonic() if self._is_at_rest else 0

    async def list_if_due(self, mirror: "Mirror", node: Json, state: NodeState) -> None:
        now = time.monotonic()
        is_waiting = self._validation_waits(node, state) or self.error is not None
        situation = self._fingerprint(node, state), bool(mirror.offers), is_waiting
        self._is_at_rest = situation == self._listed_for and not is_waiting
        if situation != self._listed_for:
            self._changed_at = now
            pause = SHORTEST_PAUSE
        elif is_waiting:
            pause = min((now - self._changed_at) / 4, LONGEST_WAITING_PAUSE)
        else:
            pause = self._idle_pause
        if now - self._listed_at < max(pause, SHORTEST_PAUSE):
            return
        self._listed_for = situation
        self._listed_at = now
        try:
            self.stack = await asyncio.to_thread(self._list, await mirror.connected(), node)
            self.error = None
        except ApiError as error:
            self.error = error
        self._on_change()

    def _fingerprint(self, node: Json, state: NodeState) -> object:
        """While this stays the same, the same DaemonSets probably run here."""
        labels = names.labels_of(node)
        models = [device.model for device in state.devices]
        return (
            node["metadata"]["uid"],
            {name: value for name, value in labels.items() if name.startswith(gpu_operator.DEPLOY)},
            survey.blocking_taints(node, self._keys),
            capacity.accelerators_of(node, models).keys(),
        )

    def _validation_waits(self, node: Json, state: NodeState) -> bool:
        """Whether a change in the DaemonSets could end what validation is waiting for."""
        check = state.validation.check
        if check in ("operator", "capacity"):
            return True
        # Our taint may be keeping the driver's pod out.
        return check in ("devices", "faults") and bool(survey.blocking_taints(node, self._keys))

    def _list(self, api: "Api", node: Json) -> survey.Stack:
        members = gpu_stack.for_node(api.list(gpu_stack.PATH, names.FROM_CACHE), node)
        if not any(gpu_stack.unable_to_start(members, survey.blocking_taints(node, self._keys))):
            return survey.Stack(members)
        here = names.on_node(node["metadata"]["name"]) | names.FROM_CACHE
        pods = [{"metadata": pod["metadata"]} for pod in api.list(names.PODS_PATH, here)]
        return survey.Stack(members, pods)
