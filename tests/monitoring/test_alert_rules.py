"""The shipped rules: promtool's tests, and that rules, runbooks and docs agree."""

import json
import re
import subprocess

import pytest

from alerts.readings import CORRECTED_ECC_FAULTS, HEAT_FAULTS
from gpuward.health.catalogue import Catalogue, reasons
from tests.support import tools
from tests.support.alerting import ALERTS, RULE_FILES, expectations, read, shipped_rules
from tests.support.dashboards import of_any_job, selectors, unknown_names

RULES = shipped_rules()
BY_NAME = {rule["alert"]: rule for rule in RULES if "alert" in rule}
FLEET_WIDE = {
    "GpuwardBudgetExhausted",
    "GpuwardFleetUnwatched",
    "GpuwardAgentsAbsent",
    "GpuwardDriverUpgradeAtRisk",
    "GpuwardNetworkOutage",
    "GpuwardManyFailed",
    "GpuwardManyDegraded",
    "GpuwardRepairsHalted",
}
NEVER_QUIETED = ("GpuwardAgentsAbsent", "GpuwardMaintenanceLong")


def succeeds(program, *arguments):
    result = subprocess.run([tools.require(program), *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_shipped_files_load():
    succeeds("promtool", "check", "rules", "--lint-fatal", *ALERTS.glob("rules/*.yaml"))
    succeeds("amtool", "check-config", *ALERTS.glob("alertmanager*.yaml"))


@pytest.mark.parametrize("path", sorted(ALERTS.glob("tests/*.yaml")), ids=lambda path: path.stem)
def test_promtool(path):
    succeeds("promtool", "test", "rules", path)


def test_every_alert_is_tested_firing_and_quiet():
    tested = {(name, bool(expected)) for name, expected in expectations()}
    assert tested == {(name, fires) for name in BY_NAME for fires in (True, False)}


def in_maintenance(case, eval_time):
    """The same promtool case with every node in maintenance, in which no alert may be raised."""
    nodes = set(re.findall(r'\bnode="([^"]+)"', json.dumps(case["input_series"]).replace("\\", "")))
    added = [
        {"series": f'gpuward_maintenance{{job="gpuward", node="{node}"}}', "values": "1x3000"}
        for node in nodes
    ]
    # A target that has never answered goes by its address, and cannot be in maintenance.
    raised = f'ALERTS{{alertname!~"{"|".join(NEVER_QUIETED)}", node!~".+:.+"}}'
    return {
        "name": case["name"],
        "interval": case["interval"],
        "input_series": case["input_series"] + added,
        "promql_expr_test": [{"eval_time": eval_time, "expr": raised, "exp_samples": []}],
    }


def test_maintenance_quiets_every_alert(tmp_path):
    firing = {
        check["alertname"]: (case, check["eval_time"])
        for path in sorted(ALERTS.glob("tests/*.yaml"))
        for case in read(path)["tests"]
        for check in case.get("alert_rule_test", ())
        if check["exp_alerts"]
    }
    cases = [in_maintenance(*firing[name]) for name in BY_NAME if name not in NEVER_QUIETED]
    order = [f"gpuward-{group}" for group in ("health", "readings", "workloads", "rollups")]
    path = tmp_path / "maintenance.json"
    path.write_text(
        json.dumps({"rule_files": RULE_FILES, "group_eval_order": order, "tests": cases})
    )
    succeeds("promtool", "test", "rules", path)


def test_the_faults_that_rules_name_exist():
    selected = re.findall(r'reason(?:=|=~|!~)"([^"]+)"', " ".join(rule["expr"] for rule in RULES))
    named = {reason for choices in selected for reason in choices.split("|")} - {""}
    assert {*HEAT_FAULTS, *CORRECTED_ECC_FAULTS, "rdma-port-down"} < named <= set(reasons())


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
    routing = "".join(path.read_text() for path in ALERTS.glob("alertmanager*.yaml"))
    named = set(re.findall(r"Gpuward[A-Z]\w+", routing))
    assert set() < named <= BY_NAME.keys()
