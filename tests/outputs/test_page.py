"""The page at `/`, in Chromium."""

import gzip
import json
import re
import shlex
import time

import pytest
from playwright.sync_api import expect

from gpuward.sim.state import Fault
from tests.support.browser import LAPTOP, PHONE, PLAIN_HOST, check_it_fits, chromium, copy, pasted
from tests.support.commands import HOSTILE, in_process
from tests.support.kubelet import devices, message, pod
from tests.support.tools import eventually

expect.set_options(timeout=60_000)

NOTHING = "\N{EN DASH}"


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def page(browser):
    with browser.new_context(viewport=PHONE) as context:
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert not errors


def run(node, line):
    program, *words = shlex.split(line)
    assert program == "gpuward"
    return in_process(node, "", *words)


def refreshed(page):
    """Waits for two requests, so that the first one's answer has been drawn."""
    for _ in range(2):
        page.wait_for_event("request")


def test_it_follows_the_node_and_never_shows_old_readings(node, start_agent, page):
    gpus = node.add("h100", 2)
    node.add("k100-vdcu", 1)
    agent = start_agent()
    asked, console_messages = [], []
    page.on("request", lambda request: asked.append(request.url))
    page.on("console", lambda entry: console_messages.append(entry.text))
    home = f"http://127.0.0.1:{agent.port}/"
    page.set_viewport_size(LAPTOP)
    page.goto(home)
    expect(page).to_have_title("test-node: healthy")
    row = page.get_by_role("row", name="GPU 1")
    expect(row.get_by_role("cell")).to_have_text(
        ["healthy", "87%", "63/80 GiB", "61 °C", "569/700 W", NOTHING]
    )
    vdcu = page.get_by_role("row", name="vDCU 1")
    expect(vdcu.get_by_role("cell")).to_have_text(["80%", "11/32 GiB", NOTHING])
    line = row.get_by_role("img", name="Load").locator("path").last
    expect(line).to_have_attribute("d", re.compile(r"L[\d.]+,2\.9 [\d.]+,2\.9"))  # 87% of 22.

    gpus.set_fault(1, Fault.LOST)
    lost = page.locator("#faults section", has_text="device-lost on GPU 1")
    expect(lost).to_contain_text("Drain and reboot the node")
    expect(lost).to_contain_text(re.compile(r"UTC, \d+\ss ago"))
    expect(page.locator("#events")).to_contain_text("Fault device-lost on GPU 1")
    expect(row).not_to_contain_text("87%")

    # A new fault above it, new events and new readings leave the selection and the focus alone.
    button = lost.get_by_role("button")
    button.focus()
    lost.locator("dd", has_text="serial").evaluate("one => getSelection().selectAllChildren(one)")
    for code in (48, 64, 79):
        node.xid(0, code)
    gpus.devices[0].remap_failed = 1
    incident = page.locator("#faults section").first
    expect(incident.locator("dd").first).to_have_text("replace")
    expect(incident.get_by_role("heading")).to_contain_text("on GPU 0")
    expect(incident.get_by_role("listitem")).to_have_count(3)
    expect(page.locator("#faults section")).to_have_count(2)
    serial = gpus.devices[1].serial.decode()
    assert f"serial {serial}" in page.evaluate("getSelection().toString()")
    expect(button).to_be_focused()
    page.keyboard.press("Enter")
    expect(button).to_have_text("Copied")
    assert pasted(page) == f"gpuward clear --device {gpus.devices[1].uuid.decode()}"
    expect(page.locator("#events")).not_to_contain_text(re.compile("`|gpu-reset"))
    check_it_fits(page, "faults")
    expect(incident.locator("dd").first).to_be_in_viewport()
    assert all(url.startswith(home) for url in asked)
    assert not console_messages

    page.locator("footer").scroll_into_view_if_needed()
    agent.stop()
    expect(page.locator("#warning")).to_contain_text("No answer from the agent for")
    expect(page.locator("#warning")).to_be_in_viewport()
    expect(page).to_have_title("test-node: no answer")
    expect(lost).to_contain_text(re.compile(rf"Last known, \d+\ss ago.*{serial}"))
    expect(page.locator("#devices")).not_to_contain_text(re.compile("%|GiB|healthy"))
    expect(page.locator("header .badge")).to_have_text("unknown")
    check_it_fits(page, "no-answer")

    # Another run, with no history, as after a restart of the demo.
    gpus.set_fault(1, Fault.NONE)
    gpus.devices[0].remap_failed = 0
    node.reboot()
    start_agent(f"http.listen=127.0.0.1:{agent.port}", f"state_dir={node.folder / 'other'}")
    expect(page).to_have_title("test-node: healthy")
    expect(page.locator("#warning")).to_be_empty()
    expect(page.locator("#events")).not_to_contain_text("device-lost")


def test_commands_are_copied_over_plain_http_and_run_as_printed(node, start_agent, page):
    gpus = node.add("h100", 4)
    node.add("k100", 1)
    uuids = [device.uuid.decode() for device in gpus.devices]
    agent = start_agent()
    page.goto(f"http://{PLAIN_HOST}:{agent.port}/")
    assert page.evaluate("navigator.clipboard") is None
    expect(page).to_have_title("test-node: healthy")
    node.xid(0, 79)
    node.xid(3, 95)
    node.xid(1, 119)
    incidents = page.locator("#faults section")
    fallen, hung = incidents.filter(has_text="xid-79 on"), incidents.filter(has_text="xid-119 on")
    uncontained = incidents.filter(has_text="xid-95 on")
    expect(incidents).to_have_count(3)

    # There is a DCU 0 too, and other cards' faults must stay.
    assert run(node, copy(fallen, "gpuward clear")) == (0, "Cleared xid-79 on 0000:3b:00.")
    expect(incidents).to_have_count(2)

    assert run(node, copy(hung, "gpuward pause"))[0] == 0
    banners = page.locator("#banners")
    expect(banners).to_contain_text(re.compile(r"Paused since .* ago, by ada"))
    node.unplug(gpus, 1)
    for index in (1, 2):  # The later cards move down.
        gpus.state.devices[index] = gpus.state.devices[index + 1]
    gpus.state.device_count = 3
    assert run(node, copy(banners, "gpuward resume"))[0] == 0
    expect(uncontained).to_contain_text("xid-95 on GPU 2")
    names = page.locator("#devices .device th")
    expect(names.filter(has_text="GPU 1")).to_have_count(1)
    expect(names.filter(has_text="GPU (0000:3c:00.0)")).to_have_count(1)
    agent.stop()
    expect(uncontained).to_contain_text("Last known")
    start_agent(f"http.listen=127.0.0.1:{agent.port}")
    expect(uncontained).not_to_contain_text("Last known")
    assert copy(uncontained, "nvidia-smi") == f"nvidia-smi --gpu-reset -i {uuids[3]}"
    for text in (page.locator("#faults").inner_text(), in_process(node, "status")[1]):
        assert set(re.findall(r"(?:-i|--device) ([\w:.-]+)", text)) == {uuids[1], uuids[3]}

    assert in_process(node, "inject xid-48 --device nvidia-0 --for 10m")[0] == 0
    drill = incidents.filter(has_text="xid-48")
    expect(drill).to_contain_text(re.compile(r"it ends by itself in \d+\smin"))
    assert drill.inner_text().lower().count("drill") == 1

    assert in_process(node, "maintenance start --why fans")[0] == 0
    assert run(node, copy(banners, "gpuward maintenance"))[0] == 0
    expect(banners).not_to_contain_text("In maintenance")


def test_a_line_for_each_mig_instance(node, start_agent, kubelet_says, page):
    gpus = node.add("h100-mig", 8)
    pods = (
        pod(f"serve-llama-7f9c8d6b5-{gpu}-{part.id}", devices("nvidia.com/gpu", part.uuid.decode()))
        for gpu, card in enumerate(gpus.devices)
        for part in card.parts[: card.part_count]
    )
    agent = start_agent(kubelet_says({"List": message(*pods)}))
    page.goto(f"http://127.0.0.1:{agent.port}/")
    card = page.locator("#devices tbody", has_text="GPU 5")
    row = card.get_by_role("row", name="MIG 8 1g.10gb")
    expect(row.get_by_role("cell")).to_have_text(
        [re.compile(r"^\d+%$"), "3/10 GiB", "default/serve-llama-7f9c8d6b5-5-8"]
    )
    expect(card.get_by_role("listitem")).to_have_count(7)
    check_it_fits(page, "mig")
    assert card.bounding_box()["height"] < PHONE["height"]

    # A refresh keeps a pod's name selected, and where it was on the screen.
    row.get_by_role("listitem").evaluate("one => getSelection().selectAllChildren(one)")
    row.scroll_into_view_if_needed()
    place = row.bounding_box()
    refreshed(page)
    assert page.evaluate("getSelection().toString()") == "default/serve-llama-7f9c8d6b5-5-8"
    assert row.bounding_box() == place
    expect(page.get_by_role("columnheader", name="Heat")).to_be_in_viewport()


def test_64_devices_on_a_slow_link(node, start_agent, kubelet_says, page):
    gpus = node.add("h100", 64)
    node.set_in_motion()
    pods = (
        pod(f"train-worker-{index}", devices("nvidia.com/gpu", card.uuid.decode()))
        for index, card in enumerate(gpus.devices)
    )
    agent = start_agent(kubelet_says({"List": message(*pods)}), "sampling.interval=1s")
    link = {"offline": False, "latency": 300, "uploadThroughput": -1}
    browser_tools = page.context.new_cdp_session(page)
    browser_tools.send("Network.enable")
    browser_tools.send("Network.emulateNetworkConditions", {**link, "downloadThroughput": 18_750})
    page.goto(f"http://127.0.0.1:{agent.port}/")
    expect(page).to_have_title("test-node: healthy")
    expect(page.get_by_role("row", name="GPU 63")).to_contain_text("default/train-worker-63")

    gpus.set_fault(57, Fault.HANG)
    banner = page.locator("#banners section")
    expect(banner).to_contain_text(
        re.compile(r"No readings from GPU 57 \(0000:74:00.0\): stalled since .* \d+\ss ago")
    )
    expect(banner.get_by_role("button", name="Copy gpuward doctor")).to_be_in_viewport()
    check_it_fits(page, "64")
    node.xid(3, 13)
    (notice,) = eventually(lambda: agent.events("notice"))
    assert "`gpuward fleet job default/train-worker-3`" in notice[1]["way_out"]
    gpus.set_fault(57, Fault.NONE)

    refresh = page.wait_for_event("requestfinished", lambda one: one.url.endswith("page.json"))
    assert refresh.sizes()["responseBodySize"] < 4000
    assert len(agent.json("/api/v1/status")["devices"][0]["readings"]) > 100

    # Headless Chromium never hides a tab by itself.
    set_hidden = """value => {
        Object.defineProperty(document, "hidden", {value, configurable: true});
        document.dispatchEvent(new Event("visibilitychange"));
    }"""
    page.evaluate(set_hidden, True)
    asked = []
    page.wait_for_timeout(100)
    page.on("request", lambda request: asked.append(request.url))
    page.wait_for_timeout(3000)
    assert not asked
    with page.expect_request("**/page.json*"):
        page.evaluate(set_hidden, False)


def test_old_readings_and_answers_that_are_not_the_agents(node, start_agent, page):
    node.add("t4", 1)
    agent = start_agent("sampling.interval=1m")
    page.clock.install(time=time.time() + 86400)  # The reader's clock is wrong.
    page.goto(f"http://127.0.0.1:{agent.port}/")
    expect(page.get_by_role("row", name="GPU 0")).to_contain_text("°C")
    warning = page.locator("#warning")
    for answer, words in (
        ({"body": "<html>Sign in", "content_type": "text/html"}, "A sign-in page"),
        ({"status": 502}, "says HTTP 502"),
        ({"status": 302, "headers": {"location": "/login"}}, "Reload to sign in"),
    ):
        page.route("**/page.json*", lambda route, _, answer=answer: route.fulfill(**answer))
        page.clock.fast_forward(2000)
        expect(warning).to_contain_text(words)
    page.unroute_all()
    expect(warning).to_be_empty()
    expect(page.get_by_role("row", name="GPU 0")).to_contain_text(re.compile(r"read \d+\ss ago"))
    # The minute's next reading may have come since the page asked.
    eventually(lambda: re.search(r"\(read \d+s ago\)", in_process(node, "status")[1]), pause=0.5)

    # A request that hangs must not leave the numbers standing.
    page.route("**/page.json*", lambda _route: None)
    page.wait_for_event("request")
    page.clock.fast_forward(12_000)
    expect(warning).to_contain_text("No answer from the agent")
    expect(page.locator("#devices")).not_to_contain_text("°C")


def test_text_from_pods_and_logs_stays_text(node, start_agent, kubelet_says, page):
    card = node.add("t4", 1).devices[0]
    card.name = b"<script>alert(1)</script>"
    held = message(pod(HOSTILE, devices("nvidia.com/gpu", card.uuid.decode())))
    agent = start_agent(kubelet_says({"List": held}))
    agent.until(lambda scrape: scrape.allocations())
    node.xid(0, 79, f"pid=7, name={HOSTILE} `gpuward inject xid-48`")
    agent.until(lambda scrape: scrape.faults())
    assert in_process(node, "maintenance start --why", "`kubectl delete ns x`")[0] == 0
    for code in (13, 31, 43, 45, 68, 69, 94, 13, 31, 43):
        node.xid(0, code, f"pid={code}, name=crash")
    eventually(lambda: len(agent.events("notice")) > 3)
    response = page.goto(f"http://me:unused@127.0.0.1:{agent.port}/")
    for part in ("#faults", "#devices", "#events"):
        expect(page.locator(part)).to_contain_text("\\u202e[bold]<img src=x onerror=alert(1)>`<b>`")
    for part in ("#banners", "#events"):
        expect(page.locator(part)).to_contain_text("`kubectl delete ns x`")
    expect(page.locator("body").locator("img, script")).to_have_count(0)
    expect(page.get_by_role("button", name=re.compile("inject|delete"))).to_have_count(0)
    assert "\u202e" not in page.content()
    assert "default-src 'none'" in response.headers["content-security-policy"]

    # Notices have their own places, and push no fault out.
    expect(page.locator("#events dd", has_text="Notice")).to_have_count(3)
    expect(page.locator("#events")).to_contain_text("Fault xid-79")
    assert "`gpuward fleet job NAMESPACE/POD`" in agent.events("notice")[0][1]["way_out"]
    packed = agent.request("/page.json", {"Accept-Encoding": "gzip"})[-1]
    assert json.loads(gzip.decompress(packed))["node"] == agent.json("/page.json")["node"]
