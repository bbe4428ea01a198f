"""`fleet report` on a real Prometheus, which holds two days with one awkward case on each node."""

import contextlib
import json
from functools import cache

import pytest
from click.testing import CliRunner

from gpuward.cli import tool
from gpuward.cli.fleet.cards.overview import CardOverview, CardRow
from gpuward.cli.fleet.prometheus import progress
from gpuward.cli.fleet.report import returns
from gpuward.cli.fleet.report.model import CardToReturn
from gpuward.model.card_records import Condemnation
from gpuward.model.faults import Severity
from gpuward.util.errors import UserError
from tests.support import tools
from tests.support.browser import chromium
from tests.support.commands import CONTROLS, HOSTILE, prose
from tests.support.made_up_past import SCRAPE, Node, at
from tests.support.prometheus import backfill, prometheus

START, END, OUTAGE = 10, 58, (45, 47)
ONE_SCRAPE = 4 * SCRAPE / 3600  # In device-hours, for what only a scrape can time.


def nodes_with_failures():
    yield (node := Node("edges"))
    node.incident("xid-62", 7, 9.5)  # It is still shown when the window begins.
    node.incident("xid-79", 9.75, 12, gpu=1)
    node.incident("xid-79", 57.99, gpu=1)  # It is first scraped after the window.
    node.incident("xid-48", 58.5, gpu=2)
    node.held = [(7, 9.5), (9.75, 12), (57.99, 60)]

    yield (node := Node("overlap"))
    node.incident("xid-48", 20, 24)
    node.incident("xid-119", 22, 26, gpu=1)
    node.incident("device-lost", 30, 31, gpu=2, phases=[(30.1, {"reason": "xid-79"})])
    node.add(
        "incident_workload_info",
        1,
        20,
        25,
        incident="overlap-20",
        workload_namespace="ml",
        workload_pod=HOSTILE,
    )
    node.held, node.new_pod_at = [(20, 26.5), (30, 31), (40, 42)], 21  # The last is a drill's.
    yield (node := Node("overlap", job="dcgm-exporter", pid=2))
    node.incident("xid-48", 20, name="the stand-in's own")

    yield (node := Node("observed"))
    node.incident("xid-48", 14, 17)
    node.incident("xid-95", 16, 18)  # The same card.
    node.held, node.dry_run = [(14, 18)], True

    yield (node := Node("dra"))
    node.incident("xid-48", 30, 32)
    node.held, node.by_device = [(30, 32)], True

    yield (node := Node("worsens"))
    phases = [(16, {"severity": "failed"}), (18, {"now": "degraded"})]
    node.incident("xid-74", 15, 21, severity="degraded", phases=phases)
    node.incident(HOSTILE, 33, 34, gpu=None, severity="degraded", component=HOSTILE)
    node.held = [(16, 18)]

    for node in (Node("before", end=41), Node("renamed", start=41)):
        yield node
        node.incident("rdma-port-down", 40, 44, gpu=None, name="one id", component="mlx5_0:1")
        node.held = [(40, 44)]

    yield (node := Node("gone", end=52))
    node.incident("xid-119", 50)
    node.held = [(50, 60)]

    yield (node := Node("board", off=[(13, 19)]))
    node.incident("xid-79", 11, 19, common="true")
    node.maintenance = [(12, 19)]
    for gpu in range(3):
        node.add("device_health", 1, 11, 19, state="failed", **node.card(gpu))

    yield (node := Node("condemns"))
    node.incident(
        "row-remap-failed", 25, 27, action="replace", uuid="GPU-idle-3", serial="S-idle-3"
    )
    node.incident("sram-threshold", 35, 36, gpu=1, action="replace")  # A person has cleared it.


def other_nodes():
    yield Node("old", is_old=True)
    yield (node := Node("unscraped", off=[(30, 36)]))
    node.incident("xid-48", 31, 32)
    node.add("up", 0, 55, node="never-answered")

    yield (node := Node("idle"))
    node.use |= {0: lambda _: 0, 1: lambda hour: float(11 < hour < 11.1)}
    node.pod("lab", HOSTILE, 0, 19.9, 30, use=0)
    node.pod("lab", "half", 1, 29.9, 34, use=0.001, share=0.5)
    node.pod("lab", "small-and-busy", 1, 29.9, 34, use=0.009, share=0.125)
    node.pod("lab", "starting", 2, 20.5, 20.8, use=0)
    node.pod("lab", "busy", 2, 21, 60, use=0.9)
    node.pod("lab", "unmeasured", 3, 0, 60, use=None)


@contextlib.contextmanager
def serving(folder, nodes, *flags):
    backfill(folder, (line for node in nodes for line in node.lines([OUTAGE])))
    with prometheus(folder, flags=flags) as running:
        tools.eventually(lambda: running("vector(1)"), "Prometheus")
        yield running.url


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """It allows so few samples that the larger queries have to be split."""
    nodes = [*nodes_with_failures(), *other_nodes()]
    with serving(tmp_path_factory.mktemp("past"), nodes, "--query.max-samples=9000") as url:
        yield url


def run(url, *words, start=START, end=END):
    window = ["--since", str(at(start)), "--until", str(at(end))]
    words = ["fleet", "report", "--prometheus", url, "--kubeconfig=/no/such/file", *window, *words]
    result = CliRunner().invoke(tool.gpuward, list(map(str, words)))
    if not isinstance(result.exception, UserError | SystemExit | None):
        raise result.exception
    return result


@cache
def report(url, *words, **window):
    return json.loads(run(url, "--json", *words, **window).stdout)


def gaps(found):
    return {gap["kind"]: gap for gap in found["gaps"]}


def test_each_incident_is_counted_once_and_each_hour_too(server):
    found = report(server)
    listed = [
        (one["node"], one["reason"], one["state"], one["device_hours_lost"])
        for one in found["incidents"]
    ]

    def about(hours):
        return pytest.approx(hours, abs=ONE_SCRAPE)

    assert listed == [
        ("edges", "xid-79", "ended", pytest.approx(2 * 4)),
        ("board", "xid-79", "ended", about(1 * 3 + 7 * 4)),
        ("observed", "xid-48", "ended", pytest.approx(3)),
        ("worsens", "xid-74", "ended", about(2 * 4)),
        ("observed", "xid-95", "ended", pytest.approx(1)),
        ("overlap", "xid-48", "ended", pytest.approx(4 * 4)),
        ("overlap", "xid-119", "ended", about(2.5 * 4)),
        ("condemns", "row-remap-failed", "ended", pytest.approx(2)),
        ("dra", "xid-48", "ended", pytest.approx(2)),
        ("overlap", "xid-79", "ended", pytest.approx(1 * 4)),
        ("worsens", HOSTILE, "ended", 0),
        ("condemns", "sram-threshold", "ended", pytest.approx(1)),
        ("renamed", "rdma-port-down", "ended", pytest.approx(4 * 4)),
        ("gone", "xid-119", "unknown", about(2 * 4)),
        ("edges", "xid-79", "open", about(0)),
    ]
    totals = found["totals"]
    counts = [totals[name] for name in ("incidents", "failures", "carried_over", "still_open")]
    assert counts == [14, 13, 1, 1]
    for parts in (found["causes"], found["incidents"]):
        lost = sum(one["device_hours_lost"] for one in parts)
        assert totals["device_hours_lost"] == pytest.approx(lost)
    for parts in (found["causes"], found["periods"]):
        assert [sum(one[name] or 0 for one in parts) for name in ("incidents", "failures")] == [
            14,
            13,
        ]
    assert found["incidents"][5]["pods"] == [f"ml/{HOSTILE}"]


def test_times_between_failures_and_to_repair(server):
    totals = report(server)["totals"]
    repairs = [2.25, 8, 3, 2, 2, 4, 4, 2, 2, 1, 1, 4]
    assert totals["repairs"] == len(repairs)
    assert totals["mean_repair_seconds"] == pytest.approx(sum(repairs) / len(repairs) * 3600)
    assert totals["longest_repair_seconds"] == 8 * 3600
    assert totals["median_repair_seconds"] == pytest.approx(2.125 * 3600)
    # Neither Prometheus's outage nor the old agent's node counts as time without a failure.
    assert totals["seconds_between_failures"] == pytest.approx(46 * 3600 / 13, rel=0.005)
    node_hours = 11 * 46 - 6 - 6 - 6
    assert totals["node_hours_between_failures"] == pytest.approx(node_hours / 13, rel=0.005)
    assert totals["device_hours_between_failures"] == pytest.approx(4 * node_hours / 13, rel=0.005)


@pytest.mark.parametrize("middle", [15.5, 20])
def test_two_reports_in_a_row_add_up_to_one(server, middle):
    first, second = report(server, end=middle), report(server, start=middle)
    for name in ("incidents", "failures", "repairs", "device_hours_lost"):
        both = first["totals"][name] + second["totals"][name]
        assert both == pytest.approx(report(server)["totals"][name], abs=0.11), name


def test_offenders_cards_to_return_and_idle_devices(server):
    found = report(server)
    assert [(one["serial"], one["failures"]) for one in found["repeat_cards"]] == [
        ("S-observed-0", 2)
    ]
    assert [(one["node"], one["cards"], one["is_suspect"]) for one in found["repeat_nodes"]] == [
        ("overlap", 3, True),
        ("condemns", 2, False),
        ("observed", 1, False),
    ]
    (card,) = found["cards_to_return"]
    assert (card["serial"], card["condemned_on"], card["now_in"]) == (
        "S-idle-3",
        "condemns",
        "idle",
    )
    idle = found["idle"]
    assert [(one["pod"], round(one["device_hours"], 3)) for one in idle["pods"]] == [
        (HOSTILE, 10),
        ("half", 2),
    ]
    assert [one["uuid"] for one in idle["unused_devices"]] == ["GPU-idle-0"]


def test_the_clusters_records_decide_which_cards_to_return():
    def seen(uuid):
        about = {"serial": "", "reason": "sram-threshold", "since": 5, "now_in": "a"}
        return CardToReturn(uuid=uuid, condemned_on="a", sources=["prometheus"], **about)

    def recorded(uuid, writer, **more):
        return CardRow(uuid=uuid, serial="", node=writer, writers=(writer,), **more)

    long_ago = Condemnation("id", "b", "row-remap-failed", Severity.FAILED, "", since=1)
    records = [
        recorded("on a shelf", "b", condemnation=long_ago, is_present=False),
        recorded("cleared", "a"),
        recorded("its node could not write", "b"),
    ]
    cards = list(map(seen, ("cleared", "its node could not write", "no record")))
    found = returns.with_records(cards, CardOverview(records, [], []))
    assert [(card.uuid, card.now_in, card.sources) for card in found] == [
        ("on a shelf", None, ["records"]),
        ("its node could not write", "a", ["prometheus"]),
        ("no record", "a", ["prometheus"]),
    ]


def test_it_says_what_it_could_not_see(server):
    found = report(server)
    assert {kind: sorted(gap["nodes"]) for kind, gap in gaps(found).items()} == {
        "prometheus-down": [],
        "incidents-missed": ["unscraped"],
        "node-not-scraped": ["unscraped"],
        "node-came-or-went": ["before", "gone", "renamed"],
        "old-agent": ["old"],
        "target-down": ["never-answered"],
        "end-unknown": ["gone"],
        "use-unknown": ["idle"],
        "records-unread": [],
    }
    outage = gaps(found)["prometheus-down"]
    assert [outage["start"], outage["end"]] == pytest.approx(list(map(at, OUTAGE)), abs=300)
    assert "1 more incident " in gaps(found)["incidents-missed"]["message"]

    longer = report(server, start=-48)
    assert gaps(longer)["before-data"]["end"] == pytest.approx(at(0), abs=300)
    assert longer["periods"][0]["incidents"] is None

    # Just after an install, a step of the window's grid is longer than all that there is.
    young = report(server, start=-240, end=0.5)
    assert young["totals"]["device_hours_watched"] == pytest.approx(11 * 4 * 0.475, rel=0.01)


@pytest.mark.parametrize(
    ("words", "window", "gap"),
    [
        (["--label=node=old"], {}, "too old to count incidents"),
        (['--label=node=x"} or vector(1) or {a="'], {}, "Does --label fit?"),
        ([], {"start": 45.5, "end": 46.5}, "no series of any agent"),
    ],
)
def test_what_is_unknown_is_never_0(server, words, window, gap):
    found = report(server, *words, **window)
    assert set(found["totals"].values()) == {None}
    assert found["incidents"] is found["cards_to_return"] is found["idle"]["pods"] is None
    result = run(server, *words, **window)
    assert result.exit_code == 1
    assert gap in prose(result.stdout)
    assert "Failures unknown Between unknown To repair unknown Lost unknown" in prose(result.stdout)


def test_minutes_of_data_that_have_stopped_are_still_reported(tmp_path):
    node = Node("trial", end=0.55)
    node.incident("xid-48", 0.2, 0.3, gpu=3)
    node.pod("lab", "idle", 0, 0.1, 1, use=0)
    node.pod("lab", "small-and-busy", 1, 0, 1, use=0.009, share=0.125)
    node.pod("lab", "starting", 2, 0.45, 1, use=0)
    with serving(tmp_path, [node]) as url:
        # The last has steps of two hours, and no series at any of them.
        reports = [report(url, start=start, end=end) for start, end in ((0, 0.6), (-4030, 2))]
    for found in reports:
        assert found["totals"]["failures"] == 1
        listed = [(one["pod"], one["device_hours"]) for one in found["idle"]["pods"]]
        assert listed == [("idle", pytest.approx(0.4))]


def test_a_quiet_time_has_no_time_between_failures(server):
    totals = report(server, start=37, end=39)["totals"]
    assert totals["failures"] == totals["device_hours_lost"] == 0
    assert totals["seconds_between_failures"] is totals["median_repair_seconds"] is None


def test_the_text_and_its_progress(server, monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    result = run(server)
    assert result.exit_code == 0
    assert "Failures 13 (14 incidents in all, 1 more from before, 1 still open)" in prose(
        result.stdout
    )
    assert "xid-48 bus 3 3 21 3h" in prose(result.stdout)
    assert "[bold]<img" in result.stdout
    assert not set(CONTROLS) & set(result.stdout)
    assert "[2/5] Reading incidents\n" in result.stderr


@pytest.mark.parametrize(
    ("words", "error"),
    [
        ("--since soon", "write a time such as"),
        ("--since 7", "write a time such as"),
        ("--since 2y", "write a time such as"),
        ("--since 400d", "from 1s to 366d"),
        ("--since 2999-01-01", "from 1s to 366d"),
        ("--label cluster", "write NAME=VALUE"),
        ("--label a}=b", "write NAME=VALUE"),
        ("--html /no/such/week.html", "there is no folder"),
    ],
)
def test_bad_input(server, words, error):
    raised = run(server, *words.split()).exception
    assert raised.exit_status == 2
    assert error in str(raised)


def test_the_page_in_a_browser(server, tmp_path):
    file = tmp_path / "week.html"
    assert run(server, "--html", file).exit_code == 0
    with chromium() as browser:
        page, requests, complaints = browser.new_page(), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(file.as_uri())
        assert page.locator(".tiles .figure").first.inner_text().strip() == "13"
        assert page.locator("img, script, a").count() == 0
        assert "<img src=x onerror=alert(1)>" in page.inner_text("table")
        assert not set(CONTROLS) & set(page.content())
        for width in (1280, 980, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            chart = page.locator(".bars").first
            counts = list(map(int, chart.locator("b").all_inner_texts()))
            bars = [bar.bounding_box()["width"] for bar in chart.locator("i").all()]
            assert sum(counts) == 13
            assert bars == pytest.approx([bars[0] * one / counts[0] for one in counts], abs=1)
        assert (requests, complaints) == ([file.as_uri()], [])
