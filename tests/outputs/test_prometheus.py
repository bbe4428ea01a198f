"""/metrics from a running agent, as Prometheus and its tools read it."""

import gzip
import subprocess

import pytest
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from gpuward.sim.profiles import PROFILES
from tests.support import tools
from tests.support.agent import Scrape
from tests.support.kubelet import devices, message, pod
from tests.support.prometheus import prometheus

OPENMETRICS = "application/openmetrics-text;version=1.0.0,text/plain;version=0.0.4;q=0.5"


def test_a_real_prometheus_scrapes_both_vendors(node, start_agent, tmp_path):
    node.add("h100", 2)
    node.add("k100", 1)
    agent = start_agent()
    with prometheus(tmp_path, agent.port) as query:
        tools.eventually(lambda: query("up") == [1], "a scrape", pause=0.3)
        assert query("sum(gpuward_power_watts)") == [pytest.approx(2 * 568.57 + 243)]
        node.xid(1, 79)
        failed = 'gpuward_device_health{state="failed"} == 1 and on(uuid) gpuward_fault_active'
        assert tools.eventually(lambda: query(failed), "the fault", pause=0.3) == [1]
        assert query('gpuward_xid_errors_total{xid="79",gpu="1",node="test-node"}') == [1]
        assert query("min_over_time(up[5m])") == [1]


@pytest.mark.parametrize("profile", ["t4", "h100", "h100-mig", "gb200"])
def test_pages_are_clean_in_both_formats(node, join, kubelet_says, profile):
    gpu = node.add(profile, 2).devices[1]
    held = pod("a", devices("nvidia.com/gpu", gpu.uuid.decode(), "unknown"))
    node.add("k100-vdcu", 1).state.blocking_us = 0
    agent = join(kubelet_says({"List": message(held)}))
    node.xid(0, 79)
    node.log("NVRM: Xid (PCI:0000:ee:00): 48, on a GPU that the driver does not list")
    page = agent.until(
        lambda page: (
            len(page.faults()) == 2
            and page.values("vdcu_compute_units")
            and page.values("workload_energy_joules_total")
            and (not PROFILES[profile].parts or page.values("mig_activity_ratio"))
        )
    )
    lint = subprocess.run(
        [tools.require("promtool"), "check", "metrics"],
        input=page.text,
        text=True,
        capture_output=True,
    )
    assert (lint.returncode, lint.stdout + lint.stderr) == (0, "")

    _, headers, body = agent.request("/metrics", {"Accept": OPENMETRICS})
    assert headers["content-type"].startswith("application/openmetrics-text; version=1.0.0")
    strict = [s for family in text_string_to_metric_families(body.decode()) for s in family.samples]
    assert {sample.name for sample in strict} >= {f"gpuward_{name}" for name, _, _ in page.series}


def test_http_behaviour(node, start_agent):
    node.add("t4", 1)
    agent = start_agent()
    _, headers, body = agent.request("/metrics", {"Accept-Encoding": "br, gzip"})
    assert headers["content-encoding"] == "gzip"
    assert Scrape(gzip.decompress(body).decode()).value("device_up") == 1
    _, headers, _ = agent.request("/metrics?x=1", {"Accept-Encoding": "gzip;q=0", "Accept": "*/*"})
    assert "content-encoding" not in headers
    assert headers["content-type"].startswith("text/plain; version=0.0.4")
    assert agent.request("/metrics", method="HEAD")[::2] == (200, b"")
    assert agent.request("/metrics", method="POST")[0] == 405
    assert agent.request("/nothing")[0] == 404
