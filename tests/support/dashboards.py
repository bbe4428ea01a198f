"""The committed dashboards, and their queries as Grafana would send them."""

import json
import re
import time
from string import Template

import promql_parser

from gpuward.model import metrics
from gpuward.model.metric_types import Metric
from tests.support.tools import ROOT

BOARDS = {
    path.stem: json.loads(path.read_text("utf-8"))
    for path in sorted(ROOT.glob("dashboards/json/*.json"))
}
_METRICS = {
    metrics.PREFIX + metric.name
    for group in vars(metrics).values()
    if isinstance(group, tuple)
    for metric in group
    if isinstance(metric, Metric)
}


def panels(board):
    nested = (panel for row in board["panels"] for panel in (row, *row.get("panels", ())))
    return [panel for panel in nested if panel["type"] != "row"]


def variables(board):
    return [variable for variable in board["templating"]["list"] if variable["type"] == "query"]


def fill(board, text, node="any", **given):
    """With All chosen wherever it can be. A variable that the board lacks is a KeyError."""
    values = {variable["name"]: variable.get("allValue", node) for variable in variables(board)}
    times = {"__rate_interval": "1m", "__range": "6h", "__interval": "1s", "__interval_ms": 1000}
    times["__range_s"] = 6 * 3600
    return Template(text.replace('"$1"', '"$$1"')).substitute(values | times | given)


def selectors(expression):
    """(selector, the functions that it is inside) for each."""
    found, calls = [], []

    def enter(part):
        if isinstance(part, promql_parser.Call):
            calls.append(part.func.name)
        elif isinstance(part, promql_parser.MatrixSelector):
            found.append((part.vector_selector, set(calls)))
        elif isinstance(part, promql_parser.VectorSelector):
            found.append((part, set(calls)))

    def leave(part):
        if isinstance(part, promql_parser.Call):
            calls.pop()

    promql_parser.walk(promql_parser.parse(expression), enter, leave)
    return found


def ranges(expression):
    """(selector, seconds) for each that is read over a range."""
    found = []

    def enter(part):
        if isinstance(part, promql_parser.MatrixSelector):
            found.append((part.vector_selector, part.range.total_seconds()))
        elif isinstance(part, promql_parser.SubqueryExpr):
            found.extend(
                (inner, part.range.total_seconds()) for inner, _ in selectors(str(part.expr))
            )

    promql_parser.walk(promql_parser.parse(expression), enter)
    return found


def unknown_names(expression, rules):
    known = {"up", "ALERTS", *_METRICS, *(rule.get("record") for rule in rules)}
    return {selector.name for selector, _ in selectors(expression)} - known


def of_any_job(expression):
    """The scraped series that it reads without selecting the agents' job."""
    return {
        selector.name
        for selector, _ in selectors(expression)
        if not selector.name.startswith(("gpuward:", "ALERTS"))
        and ("job", "gpuward")
        not in {(matcher.name, matcher.value) for matcher in selector.matchers.matchers}
    }


def run_target(server, board, target, node):
    """The labels of each series."""
    expression, now = fill(board, target["expr"], node), int(time.time())
    if target["instant"]:
        answer = server.api("query", query=expression)
    else:
        answer = server.api("query_range", query=expression, start=now - 300, end=now, step=1)
    return [series["metric"] for series in answer["result"]]


def run_variable(server, board, variable, node):
    query = fill(board, variable["query"], node)
    series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", query).groups()
    return server.api(f"label/{label}/values", **{"match[]": series})
