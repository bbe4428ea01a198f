"""The generated dashboards, checked with no server: layout, units, links and queries."""

import json
import re
from collections import Counter

import pytest
from grafana_foundation_sdk.models import units

from dashboards import files
from tests.support.alerting import shipped_rules
from tests.support.dashboards import (
    BOARDS,
    fill,
    of_any_job,
    panels,
    selectors,
    unknown_names,
    variables,
)
from tests.support.tools import ROOT

RULES = shipped_rules()
UNITS = {unit for name, unit in vars(units).items() if name[0].isupper()}
DATASOURCE = {"type": "prometheus", "uid": "${datasource}"}
# Shown as counts: a code's series begins at 1, which a rate would miss.
BARE_COUNTERS = {"gpuward_xid_errors_total", "gpuward_sxid_errors_total"}
UNIT_OF_A_READING = {
    "_celsius": {"celsius"},
    "_watts": {"watt", "watth"},
    "_joules_total": {"watth"},
    "_ratio": {"percentunit"},
    "_bytes": {"bytes", "percentunit"},
    "_bytes_total": {"binBps", "bps"},
    "_bytes_per_second": {"binBps", "bps"},
    "_seconds": {"s"},
}

each_board = pytest.mark.parametrize("board", BOARDS.values(), ids=BOARDS)


def test_the_committed_files_and_the_charts_copies_are_current():
    assert files.outdated(ROOT) == [], "run `python -m dashboards`"


def test_drift_is_found_and_mended_and_a_users_file_is_kept(tmp_path):
    files.write(tmp_path)
    edited, gone = files.CHART / "rules/gpuward-health.yaml", next(iter(files.wanted()))
    left_over, theirs = (files.CHART / f"dashboards/{name}.json" for name in ("gpuward-old", "my"))
    for path in (edited, left_over, theirs):
        (tmp_path / path).write_text("{}")
    (tmp_path / gone).unlink()
    assert files.outdated(tmp_path) == sorted([edited, gone, left_over])
    files.write(tmp_path)
    assert (files.outdated(tmp_path), (tmp_path / theirs).exists()) == ([], True)


@each_board
def test_a_board_opens_on_a_question_and_links_to_the_others(board):
    assert board["editable"] is False
    assert board["panels"][0]["title"].endswith("?")
    linked = {re.match(r"/d/([\w-]+)", link["url"])[1] for link in board["links"]}
    assert linked == BOARDS.keys() - {board["uid"]}
    assert not any("placement" in link or link["asDropdown"] for link in board["links"]), "in view"
    for uid, rest in re.findall(r'"/d/([\w-]+)([^"]*)"', json.dumps(board)):
        offered = {variable["name"] for variable in variables(BOARDS[uid])}
        assert set(re.findall(r"var-(\w+)", rest)) <= offered


@each_board
def test_variables(board):
    source = board["templating"]["list"][0]
    assert (source["name"], source["type"], source["query"]) == (*["datasource"] * 2, "prometheus")
    for variable in variables(board):
        assert (variable["datasource"], variable["refresh"]) == (DATASOURCE, 2)
        matchers = {
            found
            for panel in panels(board)
            for target in panel["targets"]
            for found in re.findall(rf'(=~?)"\${variable["name"]}"', target["expr"])
        }
        assert matchers == {"=~" if variable["multi"] else "="}


@each_board
def test_panels_fill_the_grid_without_overlapping(board):
    rows = [panel for panel in board["panels"] if panel["type"] == "row"]
    everything = [*rows, *panels(board)]
    cells = Counter(
        (x, y)
        for place in (panel["gridPos"] for panel in everything)
        for x in range(place["x"], place["x"] + place["w"])
        for y in range(place["y"], place["y"] + place["h"])
    )
    bottom = max(y for _, y in cells)
    assert cells == {(x, y): 1 for x in range(24) for y in range(bottom + 1)}
    for key in ("id", "title"):
        assert len({panel[key] for panel in everything}) == len(everything)


def unit_of(panel, target):
    config = panel["fieldConfig"]
    if panel["type"] != "table":
        return config["defaults"]["unit"]
    headings = panel["transformations"][-1]["options"]["renameByName"]
    heading = headings.get("Value") or headings.get(f"Value #{target['refId']}")
    styles = [style for style in config["overrides"] if style["matcher"]["options"] == heading]
    return styles[0]["properties"][0]["value"] if styles else config["defaults"]["unit"]


@each_board
def test_panels_are_described_and_their_units_fit(board):
    for panel in panels(board):
        assert all([panel["title"], panel["description"], panel["targets"]])
        for target in panel["targets"]:
            assert panel["datasource"] == target["datasource"] == DATASOURCE
            unit, name = unit_of(panel, target), selectors(fill(board, target["expr"]))[0][0].name
            assert unit in UNITS, panel["title"]
            assert (unit == "bps") == ("* 8" in target["expr"]), "bytes are exported, and not bits"
            for ending, fitting in UNIT_OF_A_READING.items():
                assert unit in fitting or not name.endswith(ending), panel["title"]


@each_board
def test_queries(board):
    for panel in panels(board):
        for target in panel["targets"]:
            text, expression = target["expr"], fill(board, target["expr"])
            assert unknown_names(expression, RULES) == set()
            assert "vector(" not in text, "an absent reading stays absent"
            assert not re.search(r"\[\d", text), "ranges follow the dashboard's"
            assert target["instant"] == (panel["type"] in ("stat", "table")), "no frozen number"
            for selector, functions in selectors(expression):
                if selector.name.endswith("_total") and selector.name not in BARE_COUNTERS:
                    assert functions & {"rate", "increase"}, text


@each_board
def test_a_board_reads_only_the_agents_job(board):
    queries = [target["expr"] for panel in panels(board) for target in panel["targets"]]
    queries += [
        re.match(r"label_values\((.+), ", variable["query"])[1] for variable in variables(board)
    ]
    assert {name for query in queries for name in of_any_job(fill(board, query))} == set()


@each_board
def test_no_graph_reads_every_device_in_the_fleet(board):
    for target in (target for panel in panels(board) for target in panel["targets"]):
        for selector, _ in selectors(fill(board, target["expr"], node="chosen")):
            matchers = {(matcher.name, matcher.value) for matcher in selector.matchers.matchers}
            if board["uid"] == "gpuward-node":
                assert ("node", "chosen") in matchers, target["expr"]
            elif not target["instant"]:
                assert selector.name.startswith(("gpuward:fleet:", "gpuward:namespace:"))
