"""Ports, rules, the pool, a bad edit and a quarantine, in `status` and on a real agent's page."""

import shlex
from functools import partial

from playwright.sync_api import expect

from tests.support.agent import GPUWARD, clean_environment, gpuward
from tests.support.browser import PHONE, check_it_fits, chromium, copy
from tests.support.cluster import LEASES
from tests.support.commands import HOSTILE, in_process
from tests.support.tools import eventually

expect.set_options(timeout=60_000)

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
        page = browser.new_page(viewport=PHONE)
        page.goto(f"http://127.0.0.1:{agent.port}/")
        expect(page).to_have_title(f"{name}: degraded, in maintenance")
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
        check_it_fits(page, "whole-node")
        # Those of a port, of the host's memory and of a rule each clear their own fault.
        commands = page.locator("#faults .command code").all_inner_texts()
        assert len(commands) == 5
        for line in commands:
            status, said = tool("", *shlex.split(line)[1:], "--set", f"node={name}")
            assert (status, said.count("Cleared")) == (0, 1), (line, said)
        agent.stop()
        expect(page.locator("#silences")).to_contain_text("Last known")
        expect(page.locator("table .badge:not(.unknown)")).to_have_count(0)
        expect(page.locator("#ports")).not_to_contain_text("active")


def test_a_quarantine_on_the_page(node, cluster, name, join, command):
    cluster.create("/api/v1/namespaces", {"metadata": {"name": name}})
    labels = {"gpuward.io/budget": "enforce", "gpuward.io/pool": "all"}
    slot = {"name": "gpuward-slot-all-0", "labels": labels}
    cluster.create(LEASES(name), {"metadata": slot, "spec": {"holderIdentity": "other"}})
    node.add("a100", 2)
    agent = join("quarantine.max_nodes=1")
    node.xid(1, 79)

    def at_a_workstation(line):
        program, *words = shlex.split(line)
        assert (program, words[-2:]) == ("gpuward", ["--node", name])
        result = gpuward(*words, env=clean_environment(KUBECONFIG=str(cluster.kubeconfig)))
        assert result.returncode == 0, result.stderr
        return result.stdout

    with chromium() as browser:
        page = browser.new_context(viewport=PHONE).new_page()
        page.goto(f"http://127.0.0.1:{agent.port}/")
        banners, faults = page.locator("#banners"), page.locator("#faults")
        expect(banners).to_contain_text("Quarantine is withheld: the fleet's budget is used up")
        check_it_fits(page, "withheld")
        expect(faults.get_by_text("reboot", exact=True)).to_be_in_viewport()
        cordon = copy(banners, "kubectl")

        cluster.request("DELETE", f"{LEASES(name)}/{slot['name']}")
        taint = "gpuward.io/unhealthy=xid-79:NoSchedule"
        expect(banners).to_have_text(f"Quarantine is applied: {taint}")
        assert taint in cluster.taints(name)

        assert "Cleared xid-79" in at_a_workstation(copy(faults, "gpuward clear"))
        expect(page.locator("#events")).to_contain_text("Quarantine is lifted")
        expect(banners).to_be_empty()

        assert command("fleet", "observe").returncode == 0
        agent.until(lambda scrape: scrape.select("quarantine_mode", mode="observe"))
        node.xid(0, 79)
        expect(banners).to_contain_text(f"Quarantine would be applied: {taint}")
        expect(banners).to_contain_text("The mode is observe, so nothing was done.")
        assert taint not in cluster.taints(name)
        cluster.kubectl(*shlex.split(cordon)[1:])
        assert cluster.node(name)["spec"]["unschedulable"]

        # The page's own commands carry --node too, and so do those of `status`.
        assert in_process(node, "pause")[0] == 0
        resume = copy(banners, "gpuward resume")
        assert f"`{resume}`" in in_process(node, "status")[1]
        at_a_workstation(resume)
        expect(banners).not_to_contain_text("Paused")
