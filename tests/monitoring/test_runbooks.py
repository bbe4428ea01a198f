"""The runbooks can be pasted at a workstation, and each alert's link and `explain` lead to them."""

import json
import re
import shlex
import subprocess

import click
import pytest
from click.testing import CliRunner

from gpuward.cli import causes
from gpuward.cli.tool import gpuward as tool
from gpuward.health.catalogue import Catalogue, reasons
from gpuward.outputs.http import runbooks
from tests.support import helm
from tests.support.agent import request
from tests.support.alerting import shipped_rules
from tests.support.commands import context_of
from tests.support.tools import ROOT

TEXT = (ROOT / "docs/runbooks.md").read_text("utf-8")
SCRIPTS = re.findall(r"```sh\n(.*?)```", TEXT, re.DOTALL)
COMMANDS = sorted(
    {
        *re.findall(r"`(gpuward [^`]+)`", TEXT),
        *re.findall(r"^gpuward [^&\n]+", "".join(SCRIPTS), re.MULTILINE),
    }
)
ALERTS = {rule["alert"]: rule for rule in shipped_rules() if "alert" in rule}


def explain(*words):
    return CliRunner().invoke(tool, ["explain", *words])


def test_no_step_needs_exec():
    assert not re.search(r"\bexec\b|in (the|its) agent's\s+pod", TEXT)


def test_the_scripts_run_with_only_the_variables_that_the_page_sets():
    stand_ins = "gpuward() { :; }; kubectl() { :; }\n"
    script = stand_ins + "".join(SCRIPTS)
    done = subprocess.run(["bash", "-euc", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("line", COMMANDS)
def test_each_command_exists_and_reaches_its_node_from_a_workstation(line):
    command, (_, *words) = tool, shlex.split(line)
    is_about_a_node = words[0] not in ("fleet", "explain")
    while isinstance(command, click.Group):
        command = command.get_command(context_of(command), words.pop(0))
    assert command, "there is no such command"
    given, _, _ = command.make_parser(context_of(command)).parse_args(list(words))
    assert ("--node" in words) == is_about_a_node == ("$NODE" in given.values())


def test_each_link_leads_to_its_section_of_the_page_that_the_agent_serves(start_agent):
    page = runbooks.serve(None).body.decode()
    assert request(start_agent().port, "/runbooks")[2].decode() == page
    links = [rule["annotations"]["runbook_url"] for rule in ALERTS.values()]
    anchors = {link.partition("/runbooks#")[2] for link in links}
    assert anchors == {name.lower() for name in ALERTS}
    assert anchors | set(re.findall(r'href="#?([^"]+)"', page)) <= set(
        re.findall(r' id="([^"]+)"', page)
    )


@pytest.mark.parametrize(
    ("values", "address"),
    [
        ({"runbookUrl": "https://wiki.example.com/gpu"}, "https://wiki.example.com/gpu"),
        ({}, "http://gpuward.default.svc:9500/runbooks"),
    ],
)
def test_the_chart_sets_the_links(values, address):
    given = {
        "prometheusRule": {"enabled": True, **values},
        "settings": {"http": {"listen": ":9500"}},
    }
    made = helm.render("PrometheusRule", given)
    rules = [rule for one in made for group in one["spec"]["groups"] for rule in group["rules"]]
    links = {rule["alert"]: rule["annotations"]["runbook_url"] for rule in rules if "alert" in rule}
    assert links == {name: f"{address}#{name.lower()}" for name in ALERTS}


def test_explain_knows_every_alert():
    assert causes.alerts().keys() == ALERTS.keys()
    for name, rule in ALERTS.items():
        shown = json.loads(explain(name, "--json").stdout)
        assert (shown["alert"], shown["runbook"]) == (name, rule["annotations"]["runbook"])
        assert shown["check"]
    assert explain("device-failed").stdout == explain("GpuwardDeviceFailed").stdout
    with pytest.raises(ValueError, match="did you mean GpuwardDeviceFailed"):
        causes.alert_named("GpuwardDevFailed")


def test_explain_gives_causes_to_check_and_no_alert_hides_a_fault():
    assert "riser" in explain("79").stdout
    assert "fleet job" in explain("31").stdout
    for reason in reasons():
        assert causes.of_fault(Catalogue()[reason])
        assert causes.alert_named(reason) is None
