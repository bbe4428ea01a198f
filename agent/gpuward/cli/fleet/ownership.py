"""Whose a Node is, where a cluster has more than one set of agents.

All agents write the same keys, so a clean-up cannot tell their work apart by name. It goes by the
Node instead: one that other agents look after is left whole, with its taints, rules and Events.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

from gpuward.cli.fleet import releases
from gpuward.cli.fleet.releases import Release
from gpuward.cluster import budget, fleet, names, writer
from gpuward.cluster.api_types import FORBIDDEN, ApiError, Json
from gpuward.model.quarantine import Mode

if TYPE_CHECKING:
    from gpuward.cluster.api import Api


class Ownership:
    """One look at the cluster's agents. Making it blocks.

    Ours are the agents of `namespace`, or if any releases are `named`, only those of them.
    `gaps` has what the caller was not allowed to see.
    """

    def __init__(self, api: "Api", namespace: str, named: Collection[str]) -> None:
        self._api, self._namespace, self._named = api, namespace, named
        self.gaps: list[str] = []
        self._daemon_sets = [
            (releases.release_of(one), one)
            for one in self._everywhere("/apis/apps/v1", "daemonsets")
            if budget.runs_agents(one) and not _is_ending(one)
        ]
        self.installed = {release for release, _ in self._daemon_sets}
        self._pods: dict[str, set[Release]] = defaultdict(set)
        for pod in self._everywhere("/api/v1", "pods", releases.PODS_QUERY):
            release = releases.release_of(pod)
            if release in self.installed or not _is_ending(pod):
                self._pods[pod["spec"].get("nodeName", "")].add(release)
        self._slots: dict[str, set[str]] = defaultdict(set)
        for lease in self._everywhere("/apis/coordination.k8s.io/v1", "leases", names.SLOTS_QUERY):
            self._slots[lease["spec"].get("holderIdentity", "")].add(lease["metadata"]["namespace"])
        elsewhere = {release.namespace for release in self.installed} - {namespace}
        self._switched_off = set(filter(self._is_switched_off, elsewhere))

    def is_ours(self, release: Release) -> bool:
        is_named = not self._named or release.name in self._named
        return release.namespace == self._namespace and is_named

    @property
    def others(self) -> list[tuple[Release, Json]]:
        """The other releases' DaemonSets."""
        return [(release, one) for release, one in self._daemon_sets if not self.is_ours(release)]

    @property
    def sharers(self) -> list[Release]:
        """The other releases that use our switch and our budget."""
        return sorted({one for one, _ in self.others if one.namespace == self._namespace})

    def keeper(self, node: Json) -> str | None:
        """Who else looks after this Node, or None if it is ours. The surest sign decides."""
        name, ours = node["metadata"]["name"], self._namespace
        pods, slots = sorted(self._pods.get(name, ())), self._slots.get(name, set())
        # Even where ours wrote the taint, an agent that stays on the Node takes it over.
        for release in pods:
            if not self.is_ours(release) and release.namespace not in self._switched_off:
                return str(release)
        mark = writer.namespace_of(node)
        if mark and mark != ours:
            return f"the agents of namespace {mark}"
        # A pod may be away for a moment, as in a rollout, so those that should be here count too.
        expected = [release for release, one in self.others if releases.selects(one, node)]
        # A mark or a slot names only a namespace, and so cannot tell us from those who share it.
        for release in expected:
            if release.namespace == ours:
                return str(release)
        if mark == ours:
            return None
        if elsewhere := slots - {ours}:
            return f"the agents of namespace {min(elsewhere)}"
        if slots or any(map(self.is_ours, pods)):
            return None
        return str(expected[0]) if expected else None

    def _everywhere(
        self, group: str, kind: str, query: dict[str, str] | None = None
    ) -> Iterator[Json]:
        """A caller who may not see every namespace may still see ours."""
        for path in (f"{group}/{kind}", f"{group}/namespaces/{self._namespace}/{kind}"):
            try:
                yield from self._api.list(path, query)
            except ApiError as error:
                if error.status != FORBIDDEN:
                    raise
                self.gaps.append(kind)
            else:
                return

    def _is_switched_off(self, namespace: str) -> bool:
        try:
            return fleet.read_mode(self._api, namespace) is Mode.OFF
        except ApiError as error:
            if error.status != FORBIDDEN:
                raise
            return False


def _is_ending(thing: Json) -> bool:
    return "deletionTimestamp" in thing["metadata"]
