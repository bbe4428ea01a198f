"""The page at `/`, in Chromium."""

import re

import msgspec
import pytest
from playwright.sync_api import expect

from gpuward.model.faults import Incident
from gpuward.sim.state import Fault
from tests.outputs.test_components import PORT_FAULT
from tests.support.browser import chromium
from tests.support.commands import HOSTILE
from tests.support.kubelet import devices, message, pod

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert not errors


def test_it_follows_the_node_and_never_shows_old_readings(node, start_agent, page):
    gpus = node.add("h100", 2)
    node.add("k100", 1)
    agent = start_agent()
    asked, console_messages = [], []
    page.on("request", lambda request: asked.append(request.url))
    page.on("console", lambda entry: console_messages.append(entry.text))
    home = f"http://127.0.0.1:{agent.port}/"
    page.goto(home)
    expect(page).to_have_title("test-node: healthy")
    row = page.get_by_role("row", name="GPU 1")
    expect(row.get_by_role("cell")).to_have_text(
        ["healthy", "87%", "63 / 80 GiB", "61 °C", "569 / 700 W", "–"]  # noqa: RUF001
    )
    expect(page.get_by_role("row", name="DCU 0")).to_be_visible()
    line = row.get_by_role("img", name="Load").locator("path").last
    expect(line).to_have_attribute("d", re.compile(r"L[\d.]+,2\.86\d* [\d.]+,2\.86"))  # 87% of 22.

    gpus.set_fault(1, Fault.LOST)
    expect(page.locator("#faults")).to_contain_text("device-lost on GPU 1")
    expect(page.locator("#faults")).to_contain_text(gpus.devices[1].serial.decode())
    expect(page.locator("#faults")).to_contain_text("Drain and reboot the node")
    expect(page.locator("#events")).to_contain_text("Fault device-lost on GPU 1")
    expect(row).not_to_contain_text("87%")
    assert all(url.startswith(home) for url in asked)
    assert not console_messages

    for code in (48, 64):
        node.xid(0, code)
    gpus.devices[0].remap_failed = 1
    incident = page.locator("#faults section").first
    expect(incident.locator("dd").first).to_have_text("replace")
    expect(incident.get_by_role("heading")).to_contain_text("xid-48 on GPU 0")
    expect(incident.get_by_role("listitem")).to_have_count(2)
    expect(page.locator("#faults section")).to_have_count(2)

    page.set_viewport_size({"width": 380, "height": 700})
    assert page.locator("html").evaluate("root => root.scrollWidth") == 380

    agent.stop()
    expect(page.get_by_role("status")).to_contain_text("The agent has not answered since")
    expect(page.get_by_role("table")).to_have_count(0)
    expect(page.locator("header .badge")).to_have_text("unknown")


def test_a_component_and_another_vendors_device_go_by_their_own_names(node, start_agent, page):
    node.add("t4", 1)
    agent = start_agent()
    status = agent.json("/api/v1/status?trends=1")
    status["incidents"] = [msgspec.to_builtins(Incident.alone(PORT_FAULT))]
    status["devices"][0]["vendor"] = "another"
    page.route("**/api/v1/status*", lambda route: route.fulfill(json=status))
    page.goto(f"http://127.0.0.1:{agent.port}/")
    expect(page.locator("#faults h2")).to_contain_text("link-down on rdma-port mlx5_0:1")
    expect(page.locator("#faults dt")).to_have_text(["Action", "Next step", "Since", "Component"])
    expect(page.get_by_role("row", name="Device 0")).to_be_visible()


def test_text_from_pods_and_logs_stays_text(node, start_agent, kubelet_says, page):
    card = node.add("t4", 1).devices[0]
    card.name = b"<script>alert(1)</script>"
    held = message(pod(HOSTILE, devices("nvidia.com/gpu", card.uuid.decode())))
    agent = start_agent(kubelet_says({"List": held}))
    agent.until(lambda scrape: scrape.allocations())
    node.xid(0, 79, f"pid=7, name={HOSTILE}")
    response = page.goto(f"http://me:unused@127.0.0.1:{agent.port}/")
    for part in ("#faults", "#devices", "#events"):
        expect(page.locator(part)).to_contain_text("<img src=x onerror=alert(1)>")
    expect(page.locator("main").locator("img, script, b")).to_have_count(0)
    assert "default-src 'none'" in response.headers["content-security-policy"]
