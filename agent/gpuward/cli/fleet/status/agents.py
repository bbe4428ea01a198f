"""What the cluster shows of each node's agent: whether it runs, its version, and its mode.

An agent notes its version and mode in its claim on the Node. The first release writes no claim, so
for that the agent's pod has to tell.
"""

import re
from collections.abc import Callable, Iterable

from msgspec import Struct

from gpuward.cli.client.api_objects import is_ready
from gpuward.cli.fleet import releases
from gpuward.cli.fleet.status import agents_settings
from gpuward.cluster import fleet, names, writer
from gpuward.cluster.api_types import Json
from gpuward.config import Settings
from gpuward.config.pools import pool_for
from gpuward.model.quarantine import Mode

# A DaemonSet counts the edits of its template in the first, and gives its pods the second.
_EDITS_ANNOTATION = "deprecated.daemonset.template.generation"
_EDITS_LABEL = "pod-template-generation"


class NodeAgent(Struct, frozen=True, kw_only=True):
    """A node's running agent. It is public, in `fleet status --json`. What is not known is None."""

    pod: str | None
    version: str | None
    mode: Mode | None  # In effect: the more cautious of its own setting and the fleet's switch.
    straggler: bool  # It has missed a rollout, or is older than other agents outside a DaemonSet.
    namespace: str  # Whose switch and budget it follows.


class Agents:
    """The agents of one namespace."""

    def __init__(
        self,
        namespace: str,
        switch: Mode | None,
        daemon_sets: list[Json],
        pods: list[Json] | None,
        settings_of: Callable[[Json | None], Settings | None],
    ) -> None:
        """`pods` is None if they are not known. `settings_of` takes an agent's pod, or None."""
        self.namespace, self.switch, self._settings_of = namespace, switch, settings_of
        self._daemon_sets = {one["metadata"]["uid"]: one for one in daemon_sets}
        self._knows_pods = bool(daemon_sets) and pods is not None
        # A rollout can leave two on a node for a while. The one that is ready comes last, and wins.
        ours = sorted(filter(self._owner_of, pods or ()), key=is_ready)
        self._pods = {pod["spec"].get("nodeName"): pod for pod in ours}

    def pod_name(self, node: Json) -> str | None:
        pod = self._pods.get(node["metadata"]["name"])
        return pod["metadata"]["name"] if pod else None

    def is_running(self, node: Json) -> bool:
        """An agent outside a DaemonSet counts as running, since nothing shows that it stopped."""
        if self.switch is Mode.OFF:
            return False
        pod = self._pods.get(node["metadata"]["name"])
        return is_ready(pod) if pod else not self._knows_pods

    def on(self, nodes: Iterable[Json]) -> dict[str, NodeAgent]:
        """By name, the agents of these nodes, which all have one running."""
        claims = [(node, writer.claim_on(node)) for node in nodes]
        newest = max((_numbers(claim.version) for _, claim in claims if claim), default=())
        return {node["metadata"]["name"]: self._on(node, claim, newest) for node, claim in claims}

    def _on(
        self, node: Json, claim: writer.WriterClaim | None, newest: tuple[int, ...]
    ) -> NodeAgent:
        pod = self._pods.get(node["metadata"]["name"])
        claim = claim or writer.WriterClaim("")
        namespace = self.namespace if pod else claim.namespace or self.namespace
        own = self._own_mode(node, pod, claim)
        switch = self.switch if namespace == self.namespace else None
        mode = Mode.OBSERVE if Mode.OBSERVE in (own, switch) else None
        return NodeAgent(
            pod=self.pod_name(node),
            version=(_version_of(pod, claim.version) if pod else claim.version) or None,
            mode=fleet.most_cautious(own, switch) if own and switch else mode,
            straggler=self._is_outdated(pod) if pod else _numbers(claim.version) < newest,
            namespace=namespace,
        )

    def _own_mode(self, node: Json, pod: Json | None, claim: writer.WriterClaim) -> Mode | None:
        # A claim stays on the Node after a rollback to the first release.
        if claim.mode in list(Mode) and not (pod and agents_settings.states_its_mode(pod)):
            return Mode(claim.mode)
        settings = self._settings_of(pod)
        if settings is None:
            return None
        pool = pool_for(settings.pools or (), names.labels_of(node))
        changes = pool.changes if pool else {}
        return Mode(changes.get("quarantine.mode", settings.quarantine.mode))

    def _owner_of(self, pod: Json) -> Json | None:
        owners = (owner["uid"] for owner in pod["metadata"].get("ownerReferences", []))
        return next(filter(None, map(self._daemon_sets.get, owners)), None)

    def _is_outdated(self, pod: Json) -> bool:
        daemon_set = self._owner_of(pod)
        assert daemon_set is not None
        had = names.labels_of(pod).get(_EDITS_LABEL)
        wanted = names.annotations_of(daemon_set).get(_EDITS_ANNOTATION)
        if had and had == wanted:
            return False  # Whatever its image is: a webhook may have rewritten that.
        # The count alone is not enough: it also rises when an edit is undone.
        template = daemon_set["spec"]["template"]
        return _tag_of(pod) != _tag_of(template) or _policy_of(pod) != _policy_of(template)


def _policy_of(thing: Json) -> object:
    sources = agents_settings.sources_of(thing)
    return sources and (sources.variables, sources.config_map)


def _tag_of(thing: Json) -> str:
    """Of its image, with the start of the digest if it has one."""
    image, _, digest = releases.pod_spec(thing)["containers"][0]["image"].partition("@")
    tag = image.rpartition("/")[2].partition(":")[2]
    return f"{tag}@{digest.rpartition(':')[2][:8]}" if digest else str(tag)


def _version_of(pod: Json, claimed: str) -> str:
    """The image's tag tells two builds of one version apart, and is what a rollout names."""
    tag, at, digest = _tag_of(pod).partition("@")
    if tag in ("", "latest"):
        tag = claimed or names.labels_of(pod).get("app.kubernetes.io/version", tag)
    return f"{tag}{at}{digest}"


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"[0-9]{1,9}", version)[:3]))
