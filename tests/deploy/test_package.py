"""The sdist builds a wheel, and the wheel runs the demo without the checkout."""

import os
import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from tests.support.agent import RunningAgent
from tests.support.tools import ROOT


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    work = tmp_path_factory.mktemp("package")
    leftovers = shutil.ignore_patterns(".*", "build", "dist", "*.so", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, work / "source", ignore=leftovers)
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", work, work / "source"]
    subprocess.run(build, check=True, env={**os.environ, "CFLAGS": "-O0"})
    shutil.rmtree(work / "source")
    venv.create(work / "env")
    # The dependencies' folder, without the hook in it that points at the checkout.
    packages = next((work / "env").glob("lib/python*/site-packages"))
    install = [sys.executable, "-m", "pip", "--python", work / "env/bin/python", "install"]
    subprocess.run([*install, "--no-deps", "--no-index", *work.glob("*.whl")], check=True)
    (packages / "dependencies.pth").write_text(site.getsitepackages()[0])
    return work / "env/bin"


def test_the_demo_runs_from_the_wheel(installed, tmp_path):
    (tmp_path / "temporary").mkdir()
    agent = RunningAgent(
        tmp_path / "log",
        [],
        command=(installed / "gpuward", "demo"),
        env={"TMPDIR": str(tmp_path / "temporary")},
        cwd=tmp_path,
    )
    try:
        page = agent.until(lambda page: page.values("device_up") == [1] * 6)
        assert {labels["vendor"] for labels, _ in page.select("device_up")} == {"nvidia", "hygon"}
        for pid in (agent.process.pid, *agent.children()):
            assert str(ROOT / "agent") not in Path(f"/proc/{pid}/maps").read_text()
        agent.until(lambda page: page.faults() == [("2", "device-lost")])
        agent.until(lambda page: page.health() == ["healthy"] * 6)
    finally:
        status = agent.stop()
    assert status == 0
    assert "SIMULATED" in agent.log
    assert not list((tmp_path / "temporary").iterdir())
