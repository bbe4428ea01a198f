"""A fault of something that is no accelerator, as a reconciler writes it to a real API server."""

import pytest

from gpuward.cluster import dra, node_view
from gpuward.cluster.api import Api
from gpuward.cluster.node_view import Desired
from gpuward.cluster.reconciler import ReconcileOptions, Reconciler, WatchedState
from gpuward.health.debounce import Evidence
from gpuward.model.components import Component
from tests.support.bench import Bench
from tests.support.cluster import RULES, THEIR_TAINT

PORT_DOWN = "gpuward.io/unhealthy=port-down:NoSchedule"
ENTRY = {"severity": "failed", "action": "reset", "clears": ["recovery"], "clear_after": 0}


class DraNode:
    """A node that offers its GPUs and a network card by DRA alone, so rules could be used."""

    def __init__(self, cluster, name):
        self._cluster, self._name = cluster, name
        self._reconciler = Reconciler(Api(cluster.kubeconfig), ReconcileOptions(name, name))
        self.bench = Bench(overrides={"port-down": ENTRY}).run(3)
        self._offers = [dra.Offer("dra.net", name, "mlx5-0", "", "")]
        for index, uuid in enumerate(card.device.uuid for card in self.bench.cards):
            self._offers.append(dra.Offer(dra.GPU_DRIVER, name, f"gpu-{index}", uuid, ""))

    def port_is(self, port, finding):
        for _ in range(3):
            self.bench.tick()
            self.bench.find({port: {"port-down": finding}})

    def reconcile(self):
        """Returns the Node's taints and the devices that have a rule."""
        view = WatchedState(self._cluster.node(self._name), offers=self._offers, rules_path=RULES)
        self._reconciler.reconcile(view, Desired(self.bench.verdict, self.bench.progress.record))
        selectors = (rule["spec"]["deviceSelector"] for rule in self._cluster.items(RULES))
        devices = [selector["device"] for selector in selectors if selector["pool"] == self._name]
        return self._cluster.taints(self._name), devices


@pytest.mark.parametrize("is_named_like_a_gpu", [False, True])
def test_it_taints_the_node_and_no_device_and_is_read_back(cluster, name, is_named_like_a_gpu):
    node = DraNode(cluster, name)
    gpu = node.bench.cards[0].device
    port = Component("rdma-port", gpu.uuid if is_named_like_a_gpu else "mlx5_0/1", "acme", gpu.pci)
    node.port_is(port, Evidence("state 1"))
    assert node.reconcile() == ([THEIR_TAINT, PORT_DOWN], [])
    assert (cluster.conditions(name)["GPUUnhealthy"], cluster.slots(name)) == ("True", [name])
    (recorded,) = node_view.recorded_faults(cluster.node(name))
    assert (recorded, recorded.component) == (*node.bench.verdict.faults, port)

    node.port_is(port, False)
    assert node.reconcile() == ([THEIR_TAINT], [])
    assert (node_view.recorded_faults(cluster.node(name)), cluster.slots(name)) == ([], [])


def test_it_taints_the_node_beside_a_gpu_that_has_a_rule(cluster, name):
    node = DraNode(cluster, name)
    node.bench.xid(1, 48)
    assert node.reconcile() == ([THEIR_TAINT], ["gpu-1"])
    node.port_is(Component("rdma-port", "mlx5_0/1"), Evidence("state 1"))
    taints, devices = node.reconcile()
    assert (len(taints), devices) == (2, ["gpu-1"])
    assert taints[1].startswith("gpuward.io/unhealthy=")
