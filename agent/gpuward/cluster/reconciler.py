"""Brings this agent's Node into line with the present verdict. It never works off a backlog."""

import asyncio
import logging
import random
import time
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Protocol
from urllib.parse import quote

from gpuward.cluster import node_view
from gpuward.cluster.node_view import Json, Quarantine
from gpuward.model.faults import Fault, Health, Verdict
from gpuward.model.metrics import SINK_ERRORS, SINK_UP, Measurement
from gpuward.runtime.logs import Complaint
from gpuward.runtime.tasks import off_loop, wait_for_event

if TYPE_CHECKING:
    from gpuward.cluster.api import Api

log = logging.getLogger(__name__)

RESYNC_SECONDS = 30.0
FIRST_BACKOFF, LONGEST_BACKOFF = 0.2, 10.0
CONFLICT_RETRIES = 20
CONFLICT = 409


class Judge(Protocol):
    @property
    def verdict(self) -> Verdict: ...

    @property
    def ready(self) -> bool: ...

    def recall(self, faults: list[Fault]) -> None:
        """Take up the faults that an earlier run left on the Node."""


def _connect(kubeconfig: Path | None) -> "Api":
    from gpuward.cluster.api import Api  # Half a second of imports, so not on the loop.

    return Api(kubeconfig)


class NodeReconciler:
    def __init__(
        self, node: str, kubeconfig: Path | None, quarantine: Quarantine, judge: Judge
    ) -> None:
        self._name, self._path = node, f"/api/v1/nodes/{quote(node, safe='')}"
        self._kubeconfig, self._quarantine, self._judge = kubeconfig, quarantine, judge
        self._changed = asyncio.Event()
        self._complaint = Complaint(log)
        self._recalled = False
        self._errors = 0

    def nudge(self) -> None:
        self._changed.set()

    @property
    def problem(self) -> str | None:
        return self._complaint.text

    def measurements(self) -> list[Measurement]:
        labels = {"sink": "kubernetes"}
        reached = self._recalled and self._complaint.text is None
        return [(SINK_UP, labels, reached), (SINK_ERRORS, labels, self._errors)]

    async def run(self) -> None:
        api = await off_loop(partial(_connect, self._kubeconfig))
        from gpuward.cluster.api import ApiError

        backoff, conflicts = FIRST_BACKOFF, 0
        while True:
            self._changed.clear()
            try:
                await self._reconcile(api)
            except ApiError as error:
                conflicts += 1
                if error.status == CONFLICT and conflicts <= CONFLICT_RETRIES:
                    continue
                self._errors += 1
                self._complain(error.status, str(error))
                pause, backoff = backoff, min(backoff * 2, LONGEST_BACKOFF)
            else:
                self._complaint.withdraw(f"Node {self._name} is up to date again")
                pause, backoff = RESYNC_SECONDS, FIRST_BACKOFF
            conflicts = 0
            await wait_for_event(self._changed, pause * random.uniform(0.5, 1))

    async def _reconcile(self, api: "Api") -> None:
        from gpuward.cluster.api import MERGE_PATCH, STRATEGIC_PATCH

        node = await off_loop(partial(api.get, self._path))
        if not self._recalled:
            self._recalled = True
            self._judge.recall(node_view.recorded_faults(node))
        verdict = self._judge.verdict
        # Until discovery has ended, every restart would briefly say "unknown".
        if verdict.node is not Health.FAILED and not (
            self._judge.ready and (verdict.devices or verdict.faults)
        ):
            return
        if patch := node_view.node_patch(node, verdict, self._quarantine):
            before, node = node, await off_loop(partial(api.patch, self._path, patch, MERGE_PATCH))
            self._log_taints(before, node)
        if patch := node_view.status_patch(node, verdict, time.time()):
            await off_loop(partial(api.patch, f"{self._path}/status", patch, STRATEGIC_PATCH))

    def _log_taints(self, before: Json, after: Json) -> None:
        old, new = node_view.our_taints(before), node_view.our_taints(after)
        for key, taint in new.items():
            if old.get(key) != taint:
                log.warning(
                    "Tainted Node %s: %s=%s:%s", self._name, key, taint["value"], taint["effect"]
                )
        for key in old.keys() - new.keys():
            log.info("Lifted the taint %s from Node %s", key, self._name)

    def _complain(self, status: int, cause: str) -> None:
        fixes = {
            403: "; the agent needs get and patch on nodes, and patch on nodes/status",
            404: "; set `node` or $NODE_NAME to this Node's name",
        }
        self._complaint.make(
            f"Cannot update Node {self._name}, still trying: {cause}{fixes.get(status, '')}"
        )
