"""Tells which agents a Node belongs to, where a cluster has more than one set of them.

All agents write the same keys, so a clean-up cannot tell their work apart by name. It goes by the
Node instead: one that belongs to other agents is left whole, with its taints, rules and Events.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

from gpuward.cli.client.api_objects import AGENT_PODS_QUERY
from gpuward.cli.fleet import releases
from gpuward.cli.fleet.releases import Release
from gpuward.cluster import fleet, names, writer
from gpuward.cluster.api_types import FORBIDDEN, ApiError, Json
from gpuward.cluster.budget_limits import runs_agents
from gpuward.model.quarantine import Mode

if TYPE_CHECKING:
    from gpuward.cluster.api import Api


class Ownership:
    """A snapshot of where the cluster's agents run. Creating it reads the cluster.

    "Our" agents are those of `namespace`. If any releases are `named`, only theirs are.
    """

    def __init__(self, api: "Api", namespace: str, named: Collection[str]) -> None:
        self._api = api
        self._namespace = namespace
        self._named = named
        self.gaps: list[str] = []  # The kinds of object that the caller may not list everywhere.
        self._daemon_sets = [
            (releases.release_of(daemon_set), daemon_set)
            for daemon_set in self._everywhere("/apis/apps/v1", "daemonsets")
            if runs_agents(daemon_set) and not _is_being_deleted(daemon_set)
        ]
        self.installed = {release for release, _ in self._daemon_sets}
        self._pods: dict[str, set[Release]] = defaultdict(set)  # By Node, whose pods it has.
        for pod in self._everywhere("/api/v1", "pods", AGENT_PODS_QUERY):
            release = releases.release_of(pod)
            if release in self.installed or not _is_being_deleted(pod):
                self._pods[pod["spec"].get("nodeName", "")].add(release)
        # By Node, the namespaces in whose budget it holds a slot.
        self._slots: dict[str, set[str]] = defaultdict(set)
        for lease in self._everywhere("/apis/coordination.k8s.io/v1", "leases", names.SLOTS_QUERY):
            self._slots[names.holder_of(lease)].add(lease["metadata"]["namespace"])
        elsewhere = {release.namespace for release in self.installed} - {namespace}
        self._switched_off = set(filter(self._is_switched_off, elsewhere))

    def is_ours(self, release: Release) -> bool:
        is_named = not self._named or release.name in self._named
        return release.namespace == self._namespace and is_named

    @property
    def others(self) -> list[tuple[Release, Json]]:
        """The other releases' DaemonSets."""
        return [
            (release, daemon_set)
            for release, daemon_set in self._daemon_sets
            if not self.is_ours(release)
        ]

    @property
    def sharers(self) -> list[Release]:
        """The other releases that use our switch and our budget."""
        return sorted(
            {release for release, _ in self.others if release.namespace == self._namespace}
        )

    def keeper(self, node: Json) -> str | None:
        """The other agents that this Node belongs to, in words, or None if it is ours.

        The signs are tried from the most to the least reliable.
        """
        name = node["metadata"]["name"]
        ours = self._namespace
        pods = sorted(self._pods.get(name, ()))
        slots = self._slots.get(name, set())
        # Even where ours wrote the taint, an agent that stays on the Node takes it over.
        for release in pods:
            if not self.is_ours(release) and release.namespace not in self._switched_off:
                return str(release)
        last_writer = writer.namespace_of(node)
        if last_writer and last_writer != ours:
            return f"the agents of namespace {last_writer}"
        # A pod may be away for a moment, as in a rollout, so those that should be here count too.
        expected = [
            release for release, daemon_set in self.others if releases.selects(daemon_set, node)
        ]
        # The writer annotation and a slot name only a namespace, which another release may share.
        for release in expected:
            if release.namespace == ours:
                return str(release)
        if last_writer == ours:
            return None
        if elsewhere := slots - {ours}:
            return f"the agents of namespace {min(elsewhere)}"
        if slots or any(map(self.is_ours, pods)):
            return None
        return str(expected[0]) if expected else None

    def _everywhere(
        self, group: str, kind: str, query: dict[str, str] | None = None
    ) -> Iterator[Json]:
        """List a kind in every namespace or, if that is forbidden, at least in ours."""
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


def _is_being_deleted(thing: Json) -> bool:
    return "deletionTimestamp" in thing["metadata"]
