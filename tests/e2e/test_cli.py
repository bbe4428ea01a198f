import json
import socket

import pytest

from gpuward import __version__
from tests.support.agent import gpuward


def run(node, *assignments):
    settings = ("http.listen=127.0.0.1:0", *node.assignments(), *assignments)
    return gpuward("run", *(word for setting in settings for word in ("--set", setting)))


def test_version():
    assert gpuward("--version").stdout == f"gpuward {__version__}\n"


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("sampling.intervall=1s", "did you mean sampling.interval?"),
        ("sampling.interval=soon", "write a duration"),
        ("kubernetes.kubeconfig=/nowhere/config", "No such file"),
        ("host.procfs=/nowhere", "boot id"),
    ],
)
def test_bad_settings_name_the_cause(node, assignment, message):
    result = run(node, assignment)
    assert result.returncode == 2
    assert message in result.stderr
    assert "Traceback" not in result.stderr


def test_a_broken_kubeconfig_is_not_quoted(node, tmp_path):
    (tmp_path / "config").write_text("users: [{token: hunter2\n")
    result = run(node, f"kubernetes.kubeconfig={tmp_path / 'config'}")
    assert (result.returncode, "hunter2" in result.stderr) == (2, False)


def test_a_port_in_use(node):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = run(node, f"http.listen=127.0.0.1:{taken.getsockname()[1]}")
    assert result.returncode == 1
    assert result.stderr.startswith("Error: cannot listen on 127.0.0.1:")
    assert "already in use" in result.stderr


def test_json_logs(node, start_agent):
    node.add("t4", 1)
    agent = start_agent("log.format=json", "mqtt.topic_prefix=other")
    node.xid(0, 79)
    agent.until(lambda page: page.faults())
    agent.stop()
    entries = [json.loads(line) for line in agent.log.splitlines()]
    assert any(entry["level"] == "error" and "xid-79" in entry["message"] for entry in entries)
    assert any("mqtt.topic_prefix has no effect" in entry["message"] for entry in entries)


def test_explain():
    text = gpuward("explain", "79").stdout
    assert text == gpuward("explain", "Xid", "79").stdout
    assert all(word in text for word in ("fell off the bus", "failed", "the node", "reboot"))
    changed = gpuward("explain", "31", "--json", "--set", "health.overrides.31.severity=Degraded")
    assert json.loads(changed.stdout)["severity"] == "degraded"
    assert "row-remap-failed" in gpuward("explain").stdout
    unknown = gpuward("explain", "remap-failed")
    assert (unknown.returncode, "did you mean row-remap-failed?" in unknown.stderr) == (2, True)
