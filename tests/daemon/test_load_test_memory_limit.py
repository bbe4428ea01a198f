"""Load tests keep within the agent's memory limit."""

import sys
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from gpuward.sim import files
from gpuward.sources.load_test import memory_limit
from tests.daemon.test_load_tests import SHORT, idle_gpus, loadtest
from tests.support.commands import in_process

MIB = 2**20
WITH_OTHER_CGROUPS = """
import pathlib, runpy, sys
from gpuward.sources.load_test import memory_limit
memory_limit.CGROUP_ROOT = pathlib.Path(sys.argv.pop(1))
memory_limit.OWN_CGROUPS = memory_limit.CGROUP_ROOT / "own"
runpy.run_module("gpuward", run_name="__main__")
"""


@pytest.mark.parametrize(
    ("tree", "limit"),
    [
        ({"own": "0::/", "memory.max": "7"}, 7),
        ({"own": "0::/pod/agent", "pod/agent/memory.max": "7", "pod/memory.max": "9"}, 7),
        ({"own": "0::/pod/agent", "pod/agent/memory.max": "max", "pod/memory.max": "9"}, 9),
        ({"own": "5:cpu:/x\n4:memory:/pod/agent\n0::/", "memory/memory.limit_in_bytes": "7"}, 7),
        ({"own": "0::/agent", "agent/memory.max": "max"}, None),
        ({}, None),
    ],
)
def test_the_limit_is_found_in_each_layout_of_cgroups(tree, limit, tmp_path, monkeypatch):
    files.write(tmp_path, tree)
    monkeypatch.setattr(memory_limit, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory_limit, "OWN_CGROUPS", tmp_path / "own")
    assert memory_limit.read() == limit


def test_only_as_many_run_at_once_as_fit(node, start_agent, tmp_path):
    driver, cgroups = idle_gpus(node, 2), tmp_path / "cgroups"
    files.write(cgroups, {"own": "0::/", "memory.max": str(512 * MIB)})
    agent = start_agent(SHORT, command=(sys.executable, "-c", WITH_OTHER_CGROUPS, cgroups, "run"))
    text = in_process(node, "loadtest")[1]
    assert "resources.limits.memory" in text
    assert [device.launches for device in driver.devices] == [0, 0]

    files.write(cgroups, {"memory.max": str(640 * MIB)})
    others = set(agent.children())
    with ThreadPoolExecutor(1) as threads:
        asked, most = threads.submit(loadtest, node), 0
        while not wait([asked], timeout=0.01).done:
            most = max(most, len(set(agent.children()) - others))
    assert (most, asked.result()) == (1, (0, ["passed", "passed"]))
