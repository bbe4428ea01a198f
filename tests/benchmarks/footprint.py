"""CPU and memory as the node grows and outputs are turned on. Every default reading is on."""

import contextlib
import statistics
import time

from tests.benchmarks.exporters import moving_node, running
from tests.benchmarks.measuring import Exporter, costs_while_scraped
from tests.support.broker import Broker
from tests.support.cluster import start_cluster
from tests.support.collector import Collector
from tests.support.kubelet import devices, message, pod, serving

PODS = 500
STARTS = 5


def start_up(folder):
    for count in (8, 64):
        took, (node, _) = [], moving_node(folder / str(count), count=count)
        for _ in range(STARTS):
            began = time.monotonic()
            with running(node) as agent:
                assert len(agent.scrape().values("power_watts")) == count
                took.append(time.monotonic() - began)
        yield f"{count} H100: start to first readings", f"{statistics.median(took):.2f} s"


def driver_calls(folder):
    node, driver = moving_node(folder / "node", "a100")
    with running(node):
        time.sleep(10)
        before = driver.devices[0].calls
        time.sleep(30)
        yield "8 A100: driver calls for each", f"{(driver.devices[0].calls - before) / 30:.1f} /s"


def _with_pods(stack, node, ids, count, resource="nvidia.com/gpu"):
    """Has a kubelet say that `count` pods take turns over the ids. Returns the setting for it."""
    pods = (
        pod(f"trainer-{n}-7d9f8b6c5d", devices(resource, f"{ids[n % len(ids)].decode()}::{n}"))
        for n in range(count)
    )
    socket = node.folder / "k.sock"
    stack.enter_context(serving(socket, {"List": message(*pods)}))
    return f"kubernetes.pod_resources_socket={socket}"


def _side_by_side(cases):
    """Each case is a node and its settings. Returns the `Cost` of each."""
    with contextlib.ExitStack() as stack:
        agents = [stack.enter_context(running(*case)) for case in cases.values()]
        exporters = [Exporter.of(agent) for agent in agents]
        costs = costs_while_scraped(exporters)
        for name, agent, one, cost in zip(cases, agents, exporters, costs, strict=True):
            page = agent.scrape()
            assert all(
                page.values("device_up") + page.values("sink_up") + page.values("kubelet_up")
            )
            yield name, one.footprint(cost)
    return costs


def _growth(name, small, large):
    return name, f"{large.cpu / small.cpu:.1f} x the CPU, {large.memory - small.memory:+.1f} MiB"


def many_devices(folder):
    cases = {f"{n} H100": [moving_node(folder / str(n), count=n)[0]] for n in (8, 64)}
    small, large = yield from _side_by_side(cases)
    yield _growth("64 H100 against 8", small, large)


def many_pods(folder):
    whole, driver = moving_node(folder / "whole")
    gpus = [gpu.uuid for gpu in driver.devices]
    sliced, driver = moving_node(folder / "sliced", "h100-mig")
    instances = [part.uuid for gpu in driver.devices for part in gpu.parts[: gpu.part_count]]
    with contextlib.ExitStack() as stack:
        few = _with_pods(stack, whole, gpus, 8)
        many = _with_pods(stack, sliced, instances, PODS, "nvidia.com/mig-1g.10gb")
        cases = {"8 H100, 8 pods": (whole, few), f"56 MIG instances, {PODS} pods": (sliced, many)}
        small, large = yield from _side_by_side(cases)
    yield _growth(f"{PODS} pods on 56 instances against 8 on 8 GPUs", small, large)


def everything_on(folder):
    with contextlib.ExitStack() as stack:
        cluster = stack.enter_context(start_cluster())
        broker = stack.enter_context(Broker(folder / "broker"))
        cases, collectors = {}, []
        for name, protocol in (("http", "http/protobuf"), ("grpc", "grpc")):
            node, driver = moving_node(folder / name)
            for index in range(8):  # No card can be in both nodes.
                driver.replace_card(index, generation=len(cases))
            cluster.create_node(name, gpus=8)
            collectors.append(stack.enter_context(Collector(protocol)))
            cases[f"8 H100, Kubernetes, 8 pods, MQTT, OTLP over {name}"] = (
                node,
                f"node={name}",
                _with_pods(stack, node, [gpu.uuid for gpu in driver.devices], 8),
                f"kubernetes.kubeconfig={cluster.kubeconfig}",
                f"mqtt.url={broker.url}",
                f"otlp.endpoint={collectors[-1].url}",
                f"otlp.protocol={protocol}",
            )
        yield from _side_by_side(cases)
        assert all(collector.exports for collector in collectors)
