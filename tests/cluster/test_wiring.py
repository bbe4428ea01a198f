"""The cluster's parts do not depend on the order in which the health loop calls them."""

import asyncio
import queue
from types import SimpleNamespace

import pytest

from gpuward.cluster import node_events, taint_first
from gpuward.cluster.node_events import NodeEvents
from gpuward.cluster.service import Cluster
from gpuward.config import load
from gpuward.config.schema import InForce
from gpuward.model.workloads import Tenancy

NODE = {"metadata": {"name": "node", "uid": "1"}}


@pytest.mark.parametrize("is_released", [True, False])
def test_an_event_is_held_for_a_reconcile_but_does_not_need_one(monkeypatch, is_released):
    monkeypatch.setattr(taint_first, "LONGEST_HOLD", 3600 if is_released else 0.01)
    monkeypatch.setattr(node_events, "_as_kubernetes", lambda event, _node: event)
    sent = queue.Queue()
    api = SimpleNamespace(create=lambda _path, body: sent.put(body))

    async def story():
        gate = taint_first.TaintFirst()
        events = NodeEvents(gate)
        running = asyncio.create_task(events.run(api, lambda: NODE))
        gate.close()
        events.add("an event")
        if is_released:
            await asyncio.sleep(0.05)
            assert sent.empty()
            gate.open()
        assert await asyncio.to_thread(sent.get, timeout=60) == "an event"
        running.cancel()

    asyncio.run(story())


def test_health_is_told_to_wait_for_the_cluster_and_the_kubelet_before_anything_runs(tmp_path):
    paths = ("kubernetes.kubeconfig", "kubernetes.pod_resources_socket", "host.validations")
    assignments = [f"{key}={tmp_path / key}" for key in paths]
    settings = load(None, ["node=node", f"state_dir={tmp_path}", *assignments], {})
    reported = []
    devices = SimpleNamespace(samples=lambda _now: [])
    cluster = Cluster(
        InForce(settings),
        "boot",
        devices,
        reported.append,
        lambda _: None,
        writes=True,
        reader=None,
    )
    assert reported == []  # The health loop has not started yet.
    asyncio.run(cluster.start())
    tenancy, scan = reported
    assert tenancy == Tenancy(known=False)
    assert scan.surroundings(()).unread.check == "node"
