"""How long a `--node` command takes, Python's start included, while a fleet of agents watches."""

import contextlib
import http.client
import resource
import ssl
from urllib.parse import urlencode

from gpuward.cluster.requests import objects
from gpuward.sim.node import SimulatedNode
from tests.benchmarks.commands import NODES, timed
from tests.support import helm
from tests.support.agent import RunningAgent
from tests.support.cluster import HOST, start_cluster
from tests.support.requests import REQUESTS
from tests.support.tools import eventually

RUNS = 11


def _watch_as_others_do(cluster, stack):
    """The server matches each request against every agent's watch."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    tls = ssl.create_default_context(cafile=cluster.ca_file)
    version = cluster.request("GET", REQUESTS)[1]["metadata"]["resourceVersion"]
    watching = {"watch": "true", "resourceVersion": version}
    for number in range(NODES - 1):
        link = http.client.HTTPSConnection(HOST, cluster.port, context=tls)
        stack.callback(link.close)
        query = urlencode(objects.for_node_query(f"other-{number}") | watching)
        link.request(
            "GET", f"{REQUESTS}?{query}", None, {"Authorization": f"Bearer {cluster.token}"}
        )
        assert stack.enter_context(link.getresponse()).status == 200


def _children_cpu():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def answers(folder):
    with start_cluster() as cluster, contextlib.ExitStack() as stack:
        operator = {"kind": "ServiceAccount", "name": "operator", "namespace": "default"}
        cluster.create(
            "/api/v1/namespaces/default/serviceaccounts", {"metadata": {"name": "operator"}}
        )
        helm.install(cluster, {"access": {"operators": [operator]}})
        ours = cluster.kubeconfig_with(
            cluster.token_for("default", "operator"), folder / "operator"
        )
        _watch_as_others_do(cluster, stack)
        for count in (8, 64):
            name, node = f"gpu-{count}", SimulatedNode(folder / str(count))
            node.add("h100", count)
            cluster.create_node(name)
            its = cluster.kubeconfig_with(cluster.token_on(name), folder / name)
            settings = [*node.assignments(), f"node={name}", f"kubernetes.kubeconfig={its}"]
            agent = RunningAgent(folder / f"{name}.log", settings)
            try:
                eventually(
                    lambda name=name: cluster.conditions(name).get("GPUUnhealthy") == "False"
                )
                for command in ("status", "clear"):
                    before = _children_cpu()
                    median, longest, _ = timed(RUNS, command, "--node", name, "--kubeconfig", ours)
                    what = f"{command} --node, {count} GPUs, {NODES} watches, median and longest"
                    yield f"{what} of {RUNS}", f"{median:.2f} s, {longest:.2f} s"
                    yield "  of which the tool's CPU", f"{(_children_cpu() - before) / RUNS:.2f} s"
            finally:
                agent.stop()
