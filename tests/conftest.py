import contextlib
import gc
import itertools
import os
import tempfile
import uuid
from pathlib import Path

import pytest

from gpuward.sim.node import SimulatedNode
from tests.support.agent import RunningAgent
from tests.support.cluster import THEIRS, start_cluster
from tests.support.commands import on_node
from tests.support.kubelet import serving
from tests.support.proxy import Proxy
from tests.support.tools import eventually, processes_marked

# Quick, yet three of them outlast the pauses of a busy test machine.
INTERVAL = "sampling.interval=250ms"
# A worker takes one whole file at a time. So that none is left alone with a long one at the end,
# the files that take minutes come first, and those that start no process last.
LONG = (
    *("daemon/test_verdicts.py", "deploy/test_install.py", "repair/", "daemon/", "monitoring/"),
    *("deploy/", "cluster/", "health/test_histories.py", "manual/", "sources/"),
)
SHORT = ("health/", "config/", "util/")
# The real servers are Go programs, which start with a third less CPU if they collect less often.
os.environ.setdefault("GOGC", "400")


def pytest_collection_modifyitems(items):
    def place(item):
        path = item.nodeid.removeprefix("tests/")
        among_the_long = (number for number, start in enumerate(LONG) if path.startswith(start))
        return next(among_the_long, len(LONG) + path.startswith(SHORT))

    items.sort(key=place)


@pytest.fixture(scope="session", autouse=True)
def no_process_is_left_running():
    """Each process that a test starts inherits a mark, also one whose parent has since ended."""
    os.environ["STARTED_BY_TESTS"] = mark = uuid.uuid4().hex
    yield
    with contextlib.suppress(AssertionError):
        eventually(lambda: not processes_marked(mark), timeout=10)
    assert processes_marked(mark) == {}


@pytest.fixture(autouse=True)
def garbage_is_collected():
    """Some fleet commands turn that off for the rest of their process, which here is the tests'."""
    gc.enable()


@pytest.fixture
def node(tmp_path):
    return SimulatedNode(tmp_path / "node")


@pytest.fixture
def start_agent(node, tmp_path):
    """Starts a real agent on the simulated node, with these further settings."""
    agents, numbers = [], itertools.count()

    def start(*assignments, ready=True, **options):
        log = tmp_path / f"agent-{next(numbers)}.log"
        agents.append(
            RunningAgent(
                log, [INTERVAL, "validation.settle=0", *node.assignments(), *assignments], **options
            )
        )
        return agents[-1].wait_until_ready() if ready else agents[-1]

    yield start
    for agent in agents:
        agent.stop()
        print(agent.log[-5000:])
    assert not any("Traceback" in agent.log for agent in agents)


@pytest.fixture(scope="module")
def cluster():
    with start_cluster() as running:
        yield running


@pytest.fixture
def name(cluster):
    """A Node with a taint of someone else's. The test's namespace has the same name."""
    name = f"node-{uuid.uuid4().hex[:8]}"
    cluster.create_node(name, [THEIRS])
    return name


@pytest.fixture
def in_cluster(cluster, name):
    return (
        f"node={name}",
        f"kubernetes.namespace={name}",
        f"kubernetes.kubeconfig={cluster.kubeconfig}",
    )


@pytest.fixture
def join(start_agent, cluster, name, in_cluster):
    """Starts an agent for that Node, and waits for its condition."""

    def start(*assignments, condition="False"):
        agent = start_agent(*in_cluster, *assignments)
        if condition:
            eventually(lambda: cluster.conditions(name).get("GPUUnhealthy") == condition)
        return agent

    return start


@pytest.fixture
def command(node, in_cluster):
    """Runs `gpuward` with that agent's settings."""
    return lambda *words: on_node(node, *words, also=in_cluster)


@pytest.fixture
def proxy(cluster, tmp_path):
    with contextlib.closing(Proxy(cluster, tmp_path)) as running:
        yield running


@pytest.fixture
def kubelet_says():
    """Serves these pod-resources answers, and returns the setting that points an agent at them."""
    with contextlib.ExitStack() as stack:
        # A socket's path must be short.
        socket = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")), "kubelet.sock")

        def serve(answers):
            stack.enter_context(serving(socket, answers))
            return f"kubernetes.pod_resources_socket={socket}"

        yield serve
