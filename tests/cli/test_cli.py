"""The tool as a whole, and its small commands: `run`, `explain`, `config` and `completion`."""

import importlib.util
import json
import socket
import subprocess
import sys
from pathlib import Path

import click
import pytest

from gpuward import __version__
from gpuward.cli.tool import gpuward as root_command
from gpuward.config.schema import KEYS
from tests.support.agent import clean_environment, gpuward
from tests.support.commands import context_of, settings_of


def run(node, *assignments):
    return gpuward("run", *settings_of(node, *assignments))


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


def test_every_command_has_a_summary_that_fits_and_every_option_has_help():
    def check(command):
        for option in command.params:
            assert not isinstance(option, click.Option) or option.hidden or option.help, option
        for subcommand in getattr(command, "commands", {}).values():
            check(subcommand)
        if isinstance(command, click.Group):
            listing = command.get_help(context_of(command, terminal_width=78))
            assert "..." not in listing.partition("Commands:")[2]

    check(root_command)


def test_json_logs(node, start_agent):
    node.add("t4", 1)
    agent = start_agent("log.format=json")
    node.xid(0, 79)
    agent.until(lambda page: page.faults())
    agent.stop()
    entries = [json.loads(line) for line in agent.log.splitlines()]
    assert any(entry["level"] == "error" and "xid-79" in entry["message"] for entry in entries)


def test_explain():
    text = gpuward("explain", "79").stdout
    assert text == gpuward("explain", "Xid", "79").stdout
    assert all(word in text for word in ("fell off the bus", "failed", "the node", "reboot"))
    changed = gpuward("explain", "31", "--json", "--set", "health.overrides.31.severity=Degraded")
    assert json.loads(changed.stdout)["severity"] == "degraded"
    assert "row-remap-failed" in gpuward("explain").stdout
    unknown = gpuward("explain", "remap-failed")
    assert (unknown.returncode, "did you mean row-remap-failed?" in unknown.stderr) == (2, True)


def test_config_check(tmp_path):
    path = tmp_path / "gpuward.yaml"
    path.write_text("quarantine:\n  mode: Observe\n")
    good = gpuward("config", "check", "--json", "--config", path)
    assert json.loads(good.stdout)["given"] == {"quarantine.mode": f"{path}, line 2"}
    path.write_text('quarantine:\n  "mod\\e[2J": observe\n')
    bad = gpuward("config", "check", "--config", path)
    assert (good.returncode, bad.returncode, bad.stdout) == (0, 2, "")
    assert f"{path}, line 2: unknown setting" in bad.stderr
    assert "\x1b" not in bad.stderr


def test_config_show_gives_origins_and_no_secret():
    secrets = [key for key, spec in KEYS.items() if spec.secret]
    values = dict.fromkeys(secrets, "a=hunter2") | {
        **{key: "https://me:hunter2@collector:4318" for key in secrets if "endpoint" in key},
        "mqtt.url": "mqtt://me:hunter2@broker",
        "validation.commands": "curl https://me:hunter2@burn-in/",
    }
    words = [word for pair in values.items() for word in ("--set", "=".join(pair))]
    environment = clean_environment(GPUWARD_SAMPLING__INTERVAL="120")
    text = gpuward("config", "show", *words, env=environment).stdout
    tree = gpuward("config", "show", "--json", *words).stdout
    assert "  interval: 2m  # variable GPUWARD_SAMPLING__INTERVAL\n" in text
    assert json.loads(tree)["mqtt"]["url"] == "mqtt://<hidden>@broker"
    assert "hunter2" not in text + tree


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("fleet cl", "cleanup"),
        ("status --wa", "--watch"),
        ("run --set quarantine.mo", "quarantine.mode="),
        ("explain row-remap-f", "row-remap-failed"),
        ("maintenance st", "start"),
        ("silence lus", "lustre"),
    ],
)
def test_completion_in_bash(typed, offered):
    script = f"""
        eval "$(gpuward completion bash)"
        COMP_WORDS=(gpuward {typed}) COMP_CWORD={len(typed.split())}
        _gpuward_completion gpuward
        echo "${{COMPREPLY[@]}}"
    """
    environment = clean_environment(GPUWARD_HEALTH__RULES="[{reason: lustre, log: evicted}]")
    environment["PATH"] = f"{Path(sys.executable).parent}:{environment['PATH']}"
    assert subprocess.check_output(["bash", "-c", script], env=environment, text=True) == (
        f"{offered}\n"
    )


def test_help_imports_nothing_heavy_and_the_agent_nothing_of_the_terminals():
    def imported(module):
        code = f"import sys, {module}; print(*sys.modules)"
        return set(subprocess.check_output([sys.executable, "-c", code], text=True).split())

    assert not imported("gpuward.cli") & {"asyncio", "msgspec", "rich", "ssl", "yaml"}
    names = ("cli.client", "cli.layout", "cli.doctor.facts", "cli.report.node", "config.shown")
    ours = {f"gpuward.{name}" for name in names}
    assert all(map(importlib.util.find_spec, ours))
    assert not imported("gpuward.cli, gpuward.daemon.agent") & {"rich", *ours}
