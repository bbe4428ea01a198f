"""The manual's queries, as written, count what has really happened on a node."""

import json
import re

import pytest
import yaml

from tests.support import helm
from tests.support.collector import Answer, Collector
from tests.support.dashboards import fill, panels
from tests.support.made_up_past import HOURS, Node, at
from tests.support.prometheus import backfill, in_prometheus_terms, prometheus
from tests.support.tools import ROOT, eventually, free_ports


def blocks(page, language):
    text = (ROOT / f"docs/{page}.md").read_text("utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def the_charts_relabeling():
    (monitor,) = helm.render("PodMonitor", {"podMonitor": {"enabled": True}})
    return in_prometheus_terms(monitor["spec"]["podMetricsEndpoints"][0]["metricRelabelings"])


def test_the_manuals_relabeling_is_the_charts():
    (own,) = (yaml.safe_load(text) for text in blocks("metrics", "yaml"))
    steps = [{"action": "replace", **step} for step in own["metric_relabel_configs"]]
    assert steps == the_charts_relabeling()


def has_failed(page):
    return page.select("incident_active")


def test_incidents_are_counted_through_reboots_and_new_pods(node, start_agent, tmp_path):
    node.add("h100", 2)
    ports = free_ports(2)
    pods = [{"targets": [f"127.0.0.1:{port}"], "labels": {"pod": f"pod-{port}"}} for port in ports]
    scrape = {
        "job_name": "gpuward",
        "static_configs": pods,
        "metric_relabel_configs": the_charts_relabeling(),
    }
    by_class, by_cause, _ = blocks("metrics", "promql")
    (each_failure,) = (query for query in blocks("auto-taint", "promql") if "incident" in query)

    # The first comes before Prometheus has ever seen the node.
    agent = start_agent(f"http.listen=127.0.0.1:{ports[0]}")
    node.xid(0, 79)
    assert agent.until(has_failed).value("incidents_total", **{"class": "bus"}) == 1
    with prometheus(tmp_path, scrape_configs=[scrape]) as ask:
        eventually(lambda: ask('gpuward_incidents_total{class="bus"}') == [1], pause=0.2)
        agent.stop()

        # The second begins and ends unseen, and the third begins just before a reboot.
        node.reboot()
        unseen = start_agent()
        unseen.until(lambda page: page.health() == ["healthy"] * 2 and not has_failed(page))
        node.xid(1, 119)
        unseen.until(has_failed)
        node.xid(0, 79)
        unseen.until(lambda page: page.value("incidents_total", **{"class": "bus"}) == 2)
        unseen.stop()
        node.reboot()
        start_agent(f"http.listen=127.0.0.1:{ports[1]}")

        def shown(query, label):
            return {labels[label]: value for labels, value in ask.rows(query) if value}

        eventually(lambda: shown(by_class, "class") == {"bus": 2, "firmware": 1}, pause=0.3)
        assert shown(by_cause, "reason") == {"xid-79": 2, "xid-119": 1}
        assert len(ask(each_failure)) == 3


def test_the_dashboard_shows_a_failure_that_was_long_only_degraded(tmp_path):
    node = Node("worn", start=HOURS - 6, job="gpuward")
    worse = (HOURS - 1, {"severity": "failed", "reason": "xid-95"})
    node.incident("row-remap-pending", HOURS - 5, severity="degraded", phases=[worse])
    node.incident("thermal-slowdown", HOURS - 4, gpu=1, severity="degraded")
    backfill(tmp_path, node.lines([]))
    board = json.loads((ROOT / "dashboards/json/gpuward-fleet.json").read_text("utf-8"))
    (panel,) = (one for one in panels(board) if one["title"] == "Incidents by cause")
    with prometheus(tmp_path) as ask:
        eventually(lambda: ask("vector(1)"))
        rows = ask.api("query", query=fill(board, panel["targets"][0]["expr"]), time=at(HOURS))
    shown = sorted((row["metric"]["reason"], row["value"][1]) for row in rows["result"])
    assert shown == [("thermal-slowdown", "1"), ("xid-95", "1")]


@pytest.mark.parametrize("temporality", ["cumulative", "delta"])
def test_otlp_shows_the_rise_of_an_incident_from_before_the_first_export(
    node, start_agent, temporality
):
    node.add("h100", 1)
    exported = []

    def note_the_export_before(_body):
        points = collector.points("gpuward.incidents")
        exported.extend(one.value for one in points if one.attributes["class"] == "bus")
        return Answer()

    with Collector() as collector:
        collector.answer = lambda _body: Answer(503)
        variables = {
            "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT": f"{collector.url}/v1/metrics",
            "OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE": temporality,
        }
        agent = start_agent("otlp.interval=100ms", env=variables)
        node.xid(0, 79)
        agent.until(has_failed)
        collector.answer = note_the_export_before
        eventually(lambda: len(exported) >= 5)
        (info,) = collector.points("gpuward.incident_info")
    assert info.attributes["reason"] == "xid-79"
    assert sum(exported) == 1 if temporality == "delta" else (exported[0], exported[-1]) == (0, 1)
