import itertools

import pytest

from gpuward.sim.node import SimulatedNode
from tests.support.agent import RunningAgent
from tests.support.cluster import start_cluster

# Quick, yet three of them outlast the pauses of a busy test machine.
INTERVAL = "sampling.interval=250ms"


@pytest.fixture
def node(tmp_path):
    return SimulatedNode(tmp_path / "node")


@pytest.fixture
def start_agent(node, tmp_path):
    """Starts a real agent on the simulated node, with these further settings."""
    agents, numbers = [], itertools.count()

    def start(*assignments, ready=True, **options):
        log = tmp_path / f"agent-{next(numbers)}.log"
        agents.append(RunningAgent(log, [INTERVAL, *node.assignments(), *assignments], **options))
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
