"""The sdist builds a wheel, and the wheel runs the demo without the checkout."""

import os
import shlex
import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from tests.support.agent import RunningAgent, gpuward
from tests.support.commands import prose
from tests.support.tools import ROOT, eventually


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


def test_the_wheel_has_the_load_tests_kernels(installed):
    (folder,) = installed.parent.glob("lib/python*/site-packages/gpuward/sources/load_test")
    modules = {path.stem for path in (ROOT / "ext/kernels").glob("sm_*.c")}
    assert {path.stem for path in folder.glob("*.ptx")} == modules
    assert list(folder.glob("libkernels*.so"))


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
        agent.until(lambda page: page.faults() == [("2", "xid-119")])
        eventually(lambda: agent.events("quarantine.applied"), "the taint")
        advised = agent.json("/page.json")["incidents"][0]["advice"].split("`")[1]
        shown = prose(gpuward("status", "--url", f"127.0.0.1:{agent.port}").stdout)
        assert "its devices, its jobs, its taint and its repairs are all simulated" in shown
        assert "Workloads simulated/trainer-1" in shown
        assert "is applied: gpuward.io/unhealthy=xid-119:NoSchedule" in shown
        assert "all simulated" in agent.json("/page.json")["banners"][0]["title"]
        assert f"`{advised}`" in shown
        # Its last option finds the demo's agent for a command that leaves the story alone.
        assert "No such fault" in gpuward("clear", "xid-48", *shlex.split(advised)[-2:]).stdout
        assert agent.request("/")[0] == agent.request("/page.js")[0] == 200
        eventually(lambda: "simulated/trainer-2 starts" in agent.log, "the next job", timeout=90)
        assert agent.events("quarantine.lifted")
        assert agent.scrape().values("repair_acts_total") == [1, 1, 0]
        assert [data["outcome"] for _, data in agent.events("repair.finished")] == ["repaired"]
        kinds = [kind for kind, _ in agent.events()]
        assert "loadtest.finished" in kinds[kinds.index("fault.cleared") :]
        agent.until(lambda page: page.health() == ["healthy"] * 6)
    finally:
        status = agent.stop()
    assert status == 0
    assert "SIMULATED" in agent.log
    assert "demo (simulated): the node is tainted" in agent.log
    assert not list((tmp_path / "temporary").iterdir())
