"""The shipped rules: promtool's tests, and that rules, runbooks and docs agree."""

import re
import subprocess

import pytest

from gpuward.health.catalogue import Catalogue, reasons
from tests.support import tools
from tests.support.alerting import ALERTS, expectations, shipped_rules
from tests.support.dashboards import of_any_job, selectors, unknown_names

RULES = shipped_rules()
BY_NAME = {rule["alert"]: rule for rule in RULES if "alert" in rule}
FLEET_WIDE = {
    "GpuwardBudgetExhausted",
    "GpuwardFleetUnwatched",
    "GpuwardAgentsAbsent",
    "GpuwardDriverUpgradeAtRisk",
}


def succeeds(program, *arguments):
    result = subprocess.run([tools.require(program), *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_shipped_files_load():
    succeeds("promtool", "check", "rules", "--lint-fatal", *ALERTS.glob("rules/*.yaml"))
    succeeds("amtool", "check-config", ALERTS / "alertmanager.yaml")


@pytest.mark.parametrize("path", sorted(ALERTS.glob("tests/*.yaml")), ids=lambda path: path.stem)
def test_promtool(path):
    succeeds("promtool", "test", "rules", path)


def test_every_alert_is_tested_firing_and_quiet():
    tested = {(name, bool(expected)) for name, expected in expectations()}
    assert tested == {(name, fires) for name in BY_NAME for fires in (True, False)}


def test_rules_read_only_series_that_exist():
    assert {name for rule in RULES for name in unknown_names(rule["expr"], RULES)} == set()


def test_rules_and_their_templates_read_only_the_agents_job():
    texts = [text for rule in BY_NAME.values() for text in rule["annotations"].values()]
    lookups = [query for text in texts for query in re.findall(r"query [^`]*`([^`]+)`", text)]
    assert any("gpuward_quarantine_applied" in query for query in lookups)
    queries = [*(rule["expr"] for rule in RULES), *(text.replace("%q", '"a"') for text in lookups)]
    assert {name for query in queries for name in of_any_job(query)} == set()


def test_every_alert_says_where_and_has_a_runbook():
    runbooks, manual = (
        (tools.ROOT / f"docs/{page}.md").read_text("utf-8") for page in ("runbooks", "alerts")
    )
    assert set(re.findall(r"^## (Gpuward\w+)$", runbooks, re.MULTILINE)) == BY_NAME.keys()
    for name, rule in BY_NAME.items():
        annotations, severity = rule["annotations"], rule["labels"]["severity"]
        assert annotations["runbook"] == f"docs/runbooks.md#{name.lower()}"
        assert name in FLEET_WIDE or annotations["summary"].startswith("{{ $labels.node }}")
        assert (
            f"(runbooks.md#{name.lower()}) | {severity} | {rule.get('for', 'at once')} |" in manual
        )


def test_an_applications_xids_are_the_catalogues():
    (rule,) = (rule for rule in RULES if rule.get("record") == "gpuward:device:application_xids")
    prefixes, found = {"nvidia": "xid-", "hygon": "dcu-xid-"}, set()
    for selector, _ in selectors(rule["expr"]):
        matchers = {matcher.name: matcher.value for matcher in selector.matchers.matchers}
        if "xid" in matchers:
            found |= {prefixes[matchers["vendor"]] + code for code in matchers["xid"].split("|")}
    blamed = {reason for reason in reasons() if Catalogue()[reason].blame == "application"}
    blamed.add("xid-94")  # The hardware's doing, but only one application's trouble.
    assert found == {reason for reason in blamed if "xid-" in reason} >= {"xid-31", "dcu-xid-81"}


def test_the_routing_names_only_alerts_that_exist():
    named = set(re.findall(r"Gpuward[A-Z]\w+", (ALERTS / "alertmanager.yaml").read_text()))
    assert set() < named <= BY_NAME.keys()
