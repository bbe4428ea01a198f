"""Reads all that decides whether a repair may act, from the API server and not from a watch."""

from typing import TYPE_CHECKING

from gpuward.cluster import capacity, dra, fleet, gpu_operator, names, survey, taints
from gpuward.cluster.api_types import Json
from gpuward.cluster.budget import Budget
from gpuward.cluster.reconciler import ReconcileOptions, Reconciler, WatchedState
from gpuward.cluster.repair import operands, record
from gpuward.cluster.repair.interface import Look
from gpuward.cluster.repair.leases import RepairLeases
from gpuward.cluster.repair.pods import PodReader, is_mirror
from gpuward.health.quarantine import EVICTING, HARD
from gpuward.model.quarantine import Mode

if TYPE_CHECKING:
    from gpuward.cluster.api import Api

# As kubeadm, OpenShift, k3s, RKE and MicroK8s mark them, by a label or a taint.
CONTROL_PLANE_KEYS = frozenset(
    [
        *(f"node-role.kubernetes.io/{role}" for role in ("control-plane", "controlplane")),
        *(f"node-role.kubernetes.io/{role}" for role in ("master", "etcd")),
        "node.kubernetes.io/microk8s-controlplane",
    ]
)


def _is_control_plane(node: Json, pods: list[Json]) -> bool:
    keys = {*names.labels_of(node), *(taint["key"] for taint in names.taints_of(node))}
    static = {names.labels_of(pod).get("component") for pod in pods if is_mirror(pod)}
    return bool(keys & CONTROL_PLANE_KEYS or static & {"kube-apiserver", "etcd"})


class Looker:
    """Makes each `Look`."""

    def __init__(
        self, api: "Api", namespace: str, reconciler: Reconciler, leases: RepairLeases
    ) -> None:
        self._api, self._namespace = api, namespace
        self._reconciler, self._leases = reconciler, leases
        self._pods = PodReader(api, namespace)
        self.tainted_nodes = 1  # How many slots were in use at the last look.

    def look(self, options: ReconcileOptions, view: WatchedState, cap: int) -> Look:
        """Blocks. An untainted node makes fewer requests, since a whole fleet may be asking."""
        name = options.node
        # No pass of the reconciler is half done, and the next will see the record's hold.
        with self._reconciler.lock:
            node = self._reconciler.client.get()
            rules = dra.own_rules(self._api, view.rules_path, name) if view.rules_path else {}
            is_writer = self._reconciler.role.writes_to(node)
        present = taints.present(node, options.keys, rules.values())
        # The pods come after the taint, so none can be scheduled unseen in between.
        query = names.on_node(name) | ({} if present.quarantines else names.FROM_CACHE)
        pods = list(self._api.list(names.PODS_PATH, query))
        gpus = {(one.driver, name, one.name): one.uuid for one, _ in present.devices}
        gpus |= {offer.device_id: offer.gpu for offer in view.offers}
        may_have_lease = self._leases.is_held or record.text_on(node) is not None
        asks = is_writer and bool(may_have_lease or present.quarantines)
        taken = self._leases.count(node) if asks else 0
        taint = present.unhealthy
        has_plugin = capacity.accelerators_of(node)  # It would still hand out a tainted device.
        return Look(
            is_overridden=taints.is_overridden(node),
            # In a pool that it has only just entered, the node's settings are yet to change.
            is_writer=is_writer and options.limits.pool_for(node) == options.limits.pool,
            is_node_tainted=taint is not None and taint.effect in (HARD, EVICTING),
            tainted_cards=frozenset() if has_plugin else survey.closed_cards(present, view.offers),
            has_slot=present.quarantines and self._has_slot(node, options),
            has_lease=asks and bool(self._leases.is_held),
            is_lease_free=taken < cap,
            is_control_plane=_is_control_plane(node, pods),
            upgrade=gpu_operator.change_under_way(names.labels_of(node)) or "",
            pods=self._pods.read(pods, node, gpus),
            paused_operands=operands.paused(node),
            # Read last, so that `fleet observe` stops an act as late as possible.
            mode=fleet.most_cautious(options.mode, fleet.read_mode(self._api, self._namespace)),
        )

    def _has_slot(self, node: Json, options: ReconcileOptions) -> bool:
        budget = Budget(self._api, self._namespace, options.limits)
        self.tainted_nodes = len(budget.list_slots(node))
        return Mode.ENFORCE in (budget.kinds_held(node) or ())
