"""How long things take: a fault to its taint, and getting over a hang or a crash."""

import contextlib
import http.client
import json
import ssl
import statistics
import time

from gpuward.daemon.admin.protocol import Clear, send
from gpuward.sim.node import SimulatedNode
from gpuward.sim.state import Fault
from tests.benchmarks.exporters import running
from tests.support.cluster import start_cluster
from tests.support.kubelet import devices, message, pod, serving
from tests.support.tools import eventually

TRIALS = 100


def recovery(folder):
    for fault in (Fault.HANG, Fault.LOST, Fault.CRASH):
        node = SimulatedNode(folder / fault.name)
        driver = node.add("h100", 8)
        with running(node) as agent:
            time.sleep(1.5)
            driver.set_fault(3, fault)
            oldest, until = 0, time.monotonic() + 8
            while time.monotonic() < until:
                ages = agent.scrape().select("sample_age_seconds")
                oldest = max(oldest, *(age for labels, age in ages if labels["gpu"] != "3"))
            name = f"1 of 8 GPUs, {fault.name.lower()}"
            yield f"{name}: oldest reading of the others", f"{oldest:.2f} s"
            driver.set_fault(3, Fault.NONE)
            began = time.monotonic()
            agent.until(lambda page: all(page.values("device_up")))
            yield f"{name}: read again after", f"{time.monotonic() - began:.2f} s"
            driver.set_fault(3, fault)
            time.sleep(2)
            began = time.monotonic()
            agent.stop()
            yield f"{name}: SIGTERM to exit", f"{time.monotonic() - began:.2f} s"


@contextlib.contextmanager
def watching(cluster, name):
    """Yields a function that blocks until the Node is, or is not, tainted."""
    context = ssl.create_default_context(cafile=cluster.ca_file)
    link = http.client.HTTPSConnection("127.0.0.1", cluster.port, context=context, timeout=60)
    path = f"/api/v1/nodes?watch=1&resourceVersion=0&fieldSelector=metadata.name={name}"
    link.request("GET", path, headers={"Authorization": f"Bearer {cluster.token}"})
    stream = link.getresponse()

    def wait(*, tainted):
        while bool(json.loads(stream.readline())["object"]["spec"].get("taints")) != tainted:
            pass

    with contextlib.closing(link):
        yield wait


def fault_to_taint(folder):
    node = SimulatedNode(folder / "node")
    held = (
        pod(f"pod-{index}", devices("nvidia.com/gpu", gpu.uuid.decode()))
        for index, gpu in enumerate(node.add("h100", 8).devices)
    )
    with start_cluster() as cluster, serving(folder / "kubelet.sock", {"List": message(*held)}):
        cluster.create_node("test-node", gpus=8)
        settings = (
            f"kubernetes.kubeconfig={cluster.kubeconfig}",
            f"kubernetes.pod_resources_socket={folder / 'kubelet.sock'}",
        )
        with running(node, *settings) as agent, watching(cluster, "test-node") as wait:
            eventually(lambda: "GPUUnhealthy" in cluster.conditions("test-node"))
            agent.until(lambda page: page.allocations())
            took = []
            for _ in range(TRIALS):
                began = time.perf_counter()
                node.xid(3, 79, event=False)
                wait(tainted=True)
                took.append(1000 * (time.perf_counter() - began))
                send(node.folder / "state", Clear())
                wait(tainted=False)
                time.sleep(0.1)
    cuts = statistics.quantiles(took, n=100, method="inclusive")
    figure = f"Kernel line to taint, budget included, {TRIALS} trials"
    yield figure, f"p50 {cuts[49]:.1f} ms, p99 {cuts[98]:.1f} ms"
