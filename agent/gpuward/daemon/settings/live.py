"""The settings in force, which follow their file and the Node's pool while the agent runs."""

import logging
from collections.abc import Callable, Iterator, Mapping
from operator import attrgetter

from gpuward.config import Settings
from gpuward.config.pools import is_policy, pool_for
from gpuward.config.schema import KEYS, InForce
from gpuward.model import metrics
from gpuward.model.metrics import Measurement
from gpuward.model.problems import Problem, ProblemCode
from gpuward.util.reload import Reloaded
from gpuward.util.service import ProblemLog, Service

log = logging.getLogger(__name__)


class LiveSettings(Service):
    """Only policy changes. An edit of any other setting is reported, and waits for a restart."""

    def __init__(self, settings: Settings, file: Reloaded[Settings] | None) -> None:
        self._at_start = self._fleet = settings
        self._file = file
        self._labels: Mapping[str, str] | None = None  # None until the Node has been read.
        self._remembered_pool: str | None = None
        self._has_a_node = False
        self._listeners: list[Callable[[InForce], None]] = []
        self._problems = ProblemLog(log)
        self.in_force = InForce(settings)

    def start(self, remembered_pool: str | None, *, has_a_node: bool) -> None:
        """Until the Node is read, it is taken to be in the pool that it was in before."""
        self._remembered_pool, self._has_a_node = remembered_pool, has_a_node
        self._update()

    def subscribe(self, listener: Callable[[InForce], None]) -> None:
        self._listeners.append(listener)

    def labels_changed(self, labels: Mapping[str, str]) -> None:
        if labels != self._labels:
            self._labels = labels
            self._update()

    async def run(self) -> None:
        if self._file:
            await self._file.run(self._adopt)

    def problems(self) -> Iterator[Problem]:
        yield from self._problems.current
        if self._file:
            yield from self._file.problems()

    def measurements(self) -> Iterator[Measurement]:
        yield metrics.SETTINGS_UP, {}, not any(self.problems())
        if pool := self.in_force.pool:
            yield metrics.POOL_INFO, {"pool": pool.name}, 1

    def _adopt(self, edited: Settings) -> None:
        new = {key: attrgetter(key)(edited) for key in KEYS}
        waiting = [
            key
            for key in KEYS
            if not is_policy(key) and new[key] != attrgetter(key)(self._at_start)
        ]
        if waiting:
            text = f"The change of {', '.join(waiting)} takes effect only when the agent restarts"
            self._problems.report(Problem("settings", ProblemCode.RESTART_NEEDED, text))
        else:
            self._problems.resolve()
        self._fleet = self._at_start.changed({key: new[key] for key in KEYS if is_policy(key)})
        self._update()

    def _update(self) -> None:
        pools = self._fleet.pools or []
        if self._labels is not None:
            in_force = InForce(self._fleet, pool_for(pools, self._labels))
        elif pools and self._has_a_node:
            pool = next((pool for pool in pools if pool.name == self._remembered_pool), None)
            in_force = InForce(self._fleet, pool, is_settled=False)
        else:
            in_force = InForce(self._fleet)
        if in_force == self.in_force:
            return
        if in_force.pool_name != self.in_force.pool_name:
            log.info(
                "The node is in %s",
                f"the pool {in_force.pool_name}" if in_force.pool else "no pool",
            )
        if (mode := in_force.settings.quarantine.mode) != self.in_force.settings.quarantine.mode:
            log.info("quarantine.mode is now %s", mode)
        self.in_force = in_force
        for listener in self._listeners:
            listener(in_force)
