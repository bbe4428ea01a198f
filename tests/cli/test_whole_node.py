"""Ports, rules, the pool and a bad edit, in `status` and on the page of one real agent."""

from functools import partial

from playwright.sync_api import expect

from tests.support.agent import GPUWARD
from tests.support.browser import chromium
from tests.support.commands import HOSTILE, in_process
from tests.support.tools import eventually

SETTINGS = """
host: {interval: 100ms}
health:
  overrides: {rdma-port-down: {raise_after: 0s, clear_after: 0s}}
  rules:
    - {reason: lustre-evicted, log: was evicted}
    - {reason: hbm-hot, reading: "temperature_celsius{sensor=memory}", above: 200}
    - {reason: bad-pages, reading: "bad_pages{status=pending}", above: 1}
    - {reason: scratch-gone, command: [sh, -c, "echo not mounted; exit 1"], every: 200ms}
    - {reason: licence, command: [sh, -c, "exit 3"]}
pools: [{name: train, match: {pool: train}}]
"""


def test_status_and_the_page(node, start_agent, cluster, name, in_cluster, tmp_path):
    rails = node.add_rails(node.add("h100", 3))
    node.host.route_through(node.add_nic("roce").interface)
    memory = node.host.add_memory()
    file = tmp_path / "gpuward.yaml"
    file.write_text(SETTINGS)
    cluster.patch_node(name, {"metadata": {"labels": {"pool": "train"}}})
    agent = start_agent(*in_cluster, command=(*GPUWARD, "run", "--config", file))
    tool = partial(in_process, node)

    def shows(*parts):
        def text_with_all():
            text = tool("status")[1]
            return all(part in text for part in parts) and text

        return eventually(text_with_all, parts, pause=0.2)

    shows("mlx5_1/1 healthy active 400 Gb/s InfiniBand GPU 1", "scratch-gone on", "Pool train")
    rails[1].link.set_down()
    rails[2].link.set_down()
    memory.count_errors(uncorrected=1)
    file.write_text(SETTINGS.replace("above: 200", "above: hot"))
    text = shows("down on mlx5_1/1", "mlx5_2/1 degraded", "the host's memory:", "Settings Keeping")
    for part in (
        "mlx5_1/1 degraded down - InfiniBand GPU 1",
        "mlx5_3/1 not judged active 400 Gb/s Ethernet -",
        f"Component rdma-port, {rails[1].function.address}, on the same switch as GPU 1",
        "DEGRADED scratch-gone on the node",
        "Rules degraded: scratch-gone unknown: bad-pages (no device gives bad_pages",
        "healthy: lustre-evicted, hbm-hot",
        "unknown: licence (`sh` ended with status 3",
        "gpuward.yaml, line 7",
    ):
        assert part in text

    assert tool("silence xid-79 --device mlx5_1 --for 1h --why no") == (
        2,
        "xid-79 is never a fault of mlx5_1/1: leave out --device",
    )
    said = tool("silence rdma-port-down --device mlx5_1 --for 1h --why", HOSTILE)[1]
    assert said.endswith("Now only a notice: rdma-port-down on mlx5_1/1.")
    said = tool("silence scratch-gone --device node --for 1h --why ticket")[1]
    assert said.endswith("Now only a notice: scratch-gone on node.")
    assert "(degraded) on mlx5_0/1" in tool("inject rdma-flapping")[1]
    assert tool("clear --device mlx5_0:1") == (0, "Cleared rdma-flapping on mlx5_0/1.")
    shows("mlx5_1/1 unknown (silenced) down", "mlx5_2/1 degraded", "silenced: scratch-gone")
    tool("maintenance start --why", HOSTILE + "x" * 400)
    node.log("LustreError: this client was evicted")
    shows("unknown: lustre-evicted (maintenance has made its fault a notice)")

    with chromium() as browser:
        page = browser.new_page(viewport={"width": 360, "height": 700})
        page.goto(f"http://127.0.0.1:{agent.port}/")
        expect(page).to_have_title(f"{name}: degraded, in maintenance", timeout=60_000)
        for where, words in (
            ("#banners", "In maintenance since 20"),
            ("#banners", "<img src=x onerror=alert(1)>`<b>`"),
            ("#banners", "gpuward.yaml, line 7"),
            ("#silences", "rdma-port-down on mlx5_1/1, until 20"),
            ("#silences", "\\u202e[bold]<img src=x onerror=alert(1)>`<b>`"),
            ("#faults", "host-memory-uncorrected on the host's memory"),
            ("#faults", "silenced scratch-gone on the node"),
            ("#rules", "ended with status 3"),
            ("#notes", "Pooltrain"),
        ):
            expect(page.locator(where)).to_contain_text(words)
        for port, cells in (
            ("mlx5_0/1", ["healthy", "active400 Gb/s", "GPU 0"]),
            ("mlx5_1/1", ["unknownsilenced", "down", "GPU 1"]),
            ("mlx5_3/1", ["not judged", "active400 Gb/s", "–"]),  # noqa: RUF001
        ):
            expect(page.get_by_role("row", name=port).get_by_role("cell")).to_have_text(cells)
        expect(page.locator("main img")).to_have_count(0)
        for part in ("html", "#ports section", "#rules section"):
            assert page.locator(part).evaluate("part => part.scrollWidth <= part.clientWidth"), part
        agent.stop()
        expect(page.get_by_role("table")).to_have_count(0, timeout=60_000)
        expect(page.locator("#silences")).to_be_empty()
