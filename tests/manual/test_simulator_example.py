"""The simulator's example in docs/testing.md, run as it is written."""

import re
import shlex
import subprocess
import sys

from tests.support.agent import RunningAgent, clean_environment
from tests.support.tools import ROOT


def test_it_runs_and_an_agent_sees_its_node(tmp_path):
    section = (ROOT / "docs/testing.md").read_text("utf-8").partition("## The simulator")[2]
    examples = re.findall(r"```python\n(.*?)```", section, re.DOTALL)
    printed = subprocess.check_output(
        [sys.executable, "-c", "".join(examples)],
        env=clean_environment(TMPDIR=str(tmp_path)),
        text=True,
    )
    words = shlex.split(printed)
    assert words[:3] == ["gpuward", "run", "--set"]
    agent = RunningAgent(tmp_path / "log", words[3::2])
    try:
        agent.until(lambda page: ("1", "row-remap-failed") in page.faults())
        agent.until(lambda page: page.select("rdma_port_up"))
    finally:
        agent.stop()
