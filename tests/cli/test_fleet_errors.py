"""Every fleet command says in one line why the API server cannot be used."""

import json
import socket

import pytest
from click.testing import CliRunner

from gpuward.cli import tool
from gpuward.cli.fleet.command import fleet
from gpuward.cluster import api
from gpuward.cluster.api_types import ApiError
from gpuward.util.errors import UserError
from tests.support import tools
from tests.support.agent import clean_environment, gpuward
from tests.support.commands import web_server

# `report` needs Prometheus first, and the API server only to add to that.
COMMANDS = sorted(set(fleet.commands) - {"report"})
ARGUMENTS = {"job": ["ml/train"]}


@pytest.fixture
def kubeconfig(tmp_path):
    def write(server, user=None, **more):
        config = {
            "clusters": [{"name": "c", "cluster": {"server": server, **more}}],
            "users": [{"name": "u", "user": user or {"token": "made-up"}}],
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "current-context": "c",
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(config))
        return tmp_path / "kubeconfig"

    return write


def error_of(command, kubeconfig, exit_status=1):
    words = ["fleet", command, *ARGUMENTS.get(command, ()), "--kubeconfig", str(kubeconfig)]
    result = CliRunner().invoke(tool.gpuward, words)
    assert isinstance(result.exception, UserError), (result.output, result.exc_info)
    assert result.exception.exit_status == exit_status
    assert "\n" not in str(result.exception)
    assert result.stdout == ""
    return str(result.exception)


def plugin(*command):
    version = "client.authentication.k8s.io/v1"
    return {"exec": {"apiVersion": version, "command": command[0], "args": command[1:]}}


@pytest.mark.parametrize("command", COMMANDS)
def test_each_cause_is_named(command, cluster, name, kubeconfig, tmp_path, monkeypatch):
    trusting = {"certificate-authority": str(cluster.ca_file)}
    said = error_of(command, kubeconfig(cluster.url, **trusting))
    assert "does not accept the credentials (HTTP 401)" in said
    assert "is not trusted: self-signed certificate" in error_of(command, kubeconfig(cluster.url))
    failing = plugin("sh", "-c", "printf 'your session\\nhas expired' >&2; exit 3")
    said = error_of(command, kubeconfig(cluster.url, failing, **trusting))
    assert "exec plugin" in said
    assert "returned 3. your session has expired" in said
    assert "No such file or directory" in error_of(command, tmp_path / "absent", exit_status=2)

    cluster.create("/api/v1/namespaces/default/serviceaccounts", {"metadata": {"name": name}})
    nobody = {"token": cluster.token_for("default", name)}
    said = error_of(command, kubeconfig(cluster.url, nobody, **trusting))
    assert any(f'cannot {verb} resource "' in said for verb in ("list", "get", "patch"))

    (port,) = tools.free_ports(1)
    said = error_of(command, kubeconfig(f"https://127.0.0.1:{port}"))
    assert f"127.0.0.1:{port} does not answer: connection refused" in said
    monkeypatch.setattr(api, "READ_TIMEOUT", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        said = error_of(command, kubeconfig(f"http://127.0.0.1:{silent.getsockname()[1]}"))
    assert "timed out" in said


@pytest.mark.parametrize(
    ("scheme", "status", "body", "words"),
    [
        (
            "http",
            403,
            b"<html>\n<b>No</b>\n",
            "forbids you to list events in namespace default: No",
        ),
        ("http", 502, b"", "could not list events in namespace default: it gives no reason"),
        ("http", 200, b"{}", "may not be an API server"),
        ("http", 200, b"[]", "may not be an API server"),
        ("https", 200, b"{}", "TLS with the API server at 127.0.0.1"),
    ],
)
def test_something_else_answers(kubeconfig, scheme, status, body, words):
    with web_server(lambda _: (status, body)) as address:
        assert words in error_of("events", kubeconfig(f"{scheme}://{address}"))


def test_the_program_prints_only_that_line(kubeconfig, tmp_path):
    environment = clean_environment(HOME=str(tmp_path), KUBECONFIG="")
    result = gpuward("fleet", "status", env=environment)
    (line,) = result.stderr.splitlines()
    assert (result.returncode, "there is no kubeconfig" in line) == (2, True)
    file = kubeconfig("https://127.0.0.1:1", plugin(str(tmp_path / "not-installed")))
    (line,) = gpuward("fleet", "status", "--kubeconfig", file, env=environment).stderr.splitlines()
    assert "exec plugin" in line
    assert "not-installed" in line


def test_a_plugin_that_has_failed_is_tried_again_later(cluster, kubeconfig, tmp_path, monkeypatch):
    answer, user = tmp_path / "answer", plugin("cat", str(tmp_path / "answer"))
    client = api.Api(
        kubeconfig(cluster.url, user, **{"certificate-authority": str(cluster.ca_file)})
    )
    with pytest.raises(ApiError, match="exec plugin"):
        client.get("/api/v1/nodes")
    about = {"apiVersion": user["exec"]["apiVersion"], "kind": "ExecCredential"}
    answer.write_text(json.dumps({**about, "status": {"token": cluster.token}}))
    monkeypatch.setattr(api, "LOGIN_PAUSE", 0)
    assert client.get("/api/v1/nodes")["kind"] == "NodeList"
