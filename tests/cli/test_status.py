"""`status` and `events`, on a real agent."""

import json
import re
import signal
import socket
from pathlib import Path
from types import SimpleNamespace

import bcrypt
import msgspec
import pytest

from gpuward.cli.status.device_table import BARS, graph
from gpuward.cli.status.rendering import status_lines
from gpuward.model.status import EventList, NodeStatus
from gpuward.outputs.http.page.content import content_of
from gpuward.sim.state import Fault
from tests.support.agent import clean_environment, gpuward
from tests.support.certificates import certificates
from tests.support.commands import (
    CONTROLS,
    HOSTILE,
    Running,
    on_node,
    prose,
    settings_of,
    web_server,
)
from tests.support.kubelet import devices, message, pod
from tests.support.tools import eventually

LONG_NAME = "llama-pretraining-run-0042-worker-17-7f9c8d6b5-x2x9q"


def test_a_healthy_node(node, start_agent):
    node.add("h100", 2)
    node.add("k100-vdcu", 1)
    agent = start_agent()
    agent.until(lambda page: page.health() == ["healthy"] * 3 and "gpuward_vdcu_" in page.text)
    result = on_node(node, "status")
    assert result.returncode == 0
    assert result.stdout.startswith("test-node: healthy\n2 x NVIDIA H100 80GB HBM3, driver 580")
    assert "GPU 1 healthy 87% 63/80 GiB 61 C 569/700 W -" in prose(result.stdout)
    assert "DCU 0 healthy 76% 41/64 GiB 58 C 243/350 W (2 vDCUs)" in prose(result.stdout)
    for address in (f"127.0.0.1:{agent.port}", f"http://127.0.0.1:{agent.port}/metrics"):
        found = json.loads(gpuward("status", "--json", "--url", address).stdout)
        assert found["devices"][0]["readings"]["power_watts"] == pytest.approx(568.57)
    # Without the socket, as for another user, the port in the settings is tried.
    elsewhere = (f"state_dir={node.folder / 'other'}", f"http.listen=127.0.0.1:{agent.port}")
    assert on_node(node, "status", also=elsewhere).returncode == 0


def test_which_card_which_job_what_evidence_and_what_to_do(node, start_agent, kubelet_says):
    gpus = node.add("h100", 3)
    card = gpus.devices[1]
    held = message(pod(LONG_NAME, devices("nvidia.com/gpu", card.uuid.decode())))
    agent = start_agent(kubelet_says({"List": held}))
    agent.until(lambda page: page.allocations())
    node.xid(1, 48, "An uncorrectable double bit error", event=False)
    gpus.set_fault(2, Fault.ERROR)
    agent.until(lambda page: page.health() == ["healthy", "failed", "unknown"])
    result = on_node(node, "status")
    text = prose(result.stdout)
    assert result.returncode == 1
    assert f"569/700 W default/{LONG_NAME} GPU 2 unknown - - - - (erroring)" in text
    assert re.search(r"UNKNOWN No readings from GPU 2 \(0000:3d:00.0\) for \d+s: erroring", text)
    assert "FAILED xid-48 on GPU 1: Uncorrectable (double-bit) ECC error" in text
    assert f"Card 0000:3c:00.0, serial {card.serial.decode()}, {card.uuid.decode()}" in text
    assert f"Workloads default/{LONG_NAME} Evidence NVRM: Xid (PCI:0000:3c:00): 48, An unc" in text
    assert "Action reset Next step Drain the GPU" in text
    for told in (result.stdout, agent.events("fault.raised")[0][1]["message"]):
        assert f"`nvidia-smi --gpu-reset -i {card.uuid.decode()}`" in told
        assert f"`gpuward clear --device {card.uuid.decode()}`" in told
    assert "Validation failed: faults: xid-48" in text
    assert max(map(len, result.stdout.splitlines())) <= 80
    assert "\x1b" not in result.stdout


def test_the_other_vendors_library_is_not_missed(node, start_agent, tmp_path):
    node.add("t4", 1)
    agent = start_agent("dcu.library=auto", f"host.root={tmp_path}", "host.kernel_log=/nowhere")
    agent.until(lambda page: page.health() == ["healthy"])
    text = prose(on_node(node, "status").stdout)
    assert "Agent Cannot read the kernel log /nowhere" in text
    assert "is not under" not in text


def test_no_text_can_drive_the_terminal(node, start_agent, kubelet_says):
    card = node.add("t4", 1).devices[0]
    card.name = b"T4\x1b[2J"
    held = message(pod(HOSTILE, devices("nvidia.com/gpu", card.uuid.decode())))
    agent = start_agent(kubelet_says({"List": held}))
    agent.until(lambda page: page.allocations())
    node.xid(0, 79, f"pid=7, name={HOSTILE}")
    agent.until(lambda page: page.faults())
    for words in (["status"], ["events"], ["status", "--json"], ["events", "--json"]):
        with Running(*words, *settings_of(node), columns=200, NO_COLOR="1") as command:
            command.finish()
        assert "[bold]<img" in command.text
        assert not set(CONTROLS) & set(command.text)


def test_watching_outlasts_the_agent_and_shows_nothing_old(node, start_agent):
    node.add("a100", 1)
    agent = start_agent()
    agent.until(lambda page: page.health() == ["healthy"])
    with Running("status", "--watch", *settings_of(node), columns=80) as command:
        command.expect("▇")
        assert "\x1b[32mhealthy" in command.text
        agent.stop()
        command.expect("No answer since")
        command.expect("No answer since")
        assert "GPU 0" not in command.text.partition("No answer since")[2]
        start_agent()
        node.xid(0, 79)
        command.expect("xid-79")
        assert command.finish(interrupt=True) == 0
    shown = re.sub(r"\x1b\[[?\d;]*[a-zA-Z]", "", command.text)
    assert max(map(len, shown.splitlines())) <= 80


def test_however_a_watch_ends_the_terminal_is_as_it_was(node, start_agent):
    node.add("t4", 48)
    agent = start_agent()
    node.xid(47, 79)
    watch = ("status", "--watch", *settings_of(node))

    def is_as_it_was(command):
        is_cursor_shown = command.text.rfind("\x1b[?25h") > command.text.rfind("\x1b[?25l")
        return command.modes == command.first_modes and is_cursor_shown

    with Running(*watch, columns=80, keyboard=True) as command:
        command.expect("q leaves")
        command.process.send_signal(signal.SIGTSTP)
        eventually(lambda: is_as_it_was(command) and is_stopped(command.process.pid))
        command.process.send_signal(signal.SIGCONT)
        eventually(lambda: command.modes != command.first_modes)
        command.process.terminate()
        assert command.finish() == 128 + signal.SIGTERM
        assert is_as_it_was(command)
    with Running(*watch, columns=80, keyboard=True) as command:
        command.expect("q leaves")
        command.press("~")
        command.expect("xid-79 on GPU 47")  # The table alone would fill the screen.
        agent.process.send_signal(signal.SIGSTOP)  # `q` must not wait for its answer.
        try:
            command.press("q")
            assert command.finish() == 0
        finally:
            agent.process.send_signal(signal.SIGCONT)
        assert is_as_it_was(command)
        assert "~" not in command.text


def is_stopped(pid):
    return "T (stopped)" in Path(f"/proc/{pid}/status").read_text()


def test_a_graph_has_gaps_where_there_were_no_readings():
    points = [(60, 1), (55, 0), (31, 0.2), (30, 1), (0.4, 0.5)]
    assert graph(points, 1, 6, BARS) == "▁ █  ▅"
    assert graph([], 0, 3, BARS) == "   "


@pytest.fixture
def healthy(node, start_agent):
    """A real agent's status, for a test to alter."""
    node.add("t4", 1)
    return start_agent().status_while_up()


def text_and_page(answer):
    """What `gpuward status` and /page.json make of a status."""
    status = msgspec.convert(answer, NodeStatus)
    view = SimpleNamespace(
        status=lambda **_: status, holdings=[], events=lambda _: EventList([], [])
    )
    text = prose(" ".join(line.plain for line in status_lines(status, 200)))
    return text, content_of(view, with_trends=False)


def test_status_and_the_page_give_an_age_from_the_same_moment(healthy):
    for seconds, is_old in ((0, False), (9.6, False), (10, True), (45, True)):
        healthy["devices"][0]["sample_age_seconds"] = seconds
        text, page = text_and_page(healthy)
        assert (f"(read {seconds:.0f}s ago)" in text) == page["devices"][0]["is_old"] == is_old


def test_status_and_the_page_say_what_a_pause_is_for(healthy):
    for causes, title, advice in (
        (["passthrough"], "Paused for a GPU passthrough", "by itself"),
        (["reset", "gpu-operator"], "Paused for the reset and for the GPU Operator", "by itself"),
        (["admin"], "Paused for an admin", "devices. `gpuward resume` ends it"),
        (["of-a-newer-agent"], "Paused for of-a-newer-agent", "by itself"),
    ):
        text, page = text_and_page(healthy | {"paused": True, "paused_for": causes})
        (banner,) = page["banners"]
        assert (banner["title"], advice in banner["advice"]) == (title, True)
        assert f"{title}. {banner['advice']}" in text
    del healthy["paused_for"]  # As from an older agent.
    assert "If somebody paused it" in text_and_page(healthy | {"paused": True})[0]


def test_only_the_agents_own_advice_gets_the_node(healthy):
    words = "do not run `gpuward clear` or `nvidia-smi -r` here"
    asked = {"why": words, "since": healthy["time"]}
    healthy["validation"] |= {"detail": words, "way_out": "Run `gpuward validate`."}
    healthy |= {"takes_requests": True, "problems": ["See `gpuward doctor`."]}
    healthy |= {"pause": asked, "maintenance": asked}
    healthy["silences"] = [asked | {"until": healthy["time"] + 60}]
    healthy["rules"] = [{"reason": "scratch", "kind": "command", "health": "unknown"}]
    healthy["rules"][0]["detail"] = words
    text, _ = text_and_page(healthy)
    assert text.count(words) == 5
    advised = re.findall(r"`gpuward (\w+) --node test-node`", text)
    assert advised == ["validate", "resume", "doctor"]


def test_events_with_and_without_the_agent(node, start_agent):
    node.add("a100", 1)
    agent = start_agent()
    eventually(lambda: agent.events("validation.passed"))
    with Running("events", "--follow", "--json", *settings_of(node)) as command:
        eventually(lambda: "validation.passed" in command.text)
        node.xid(0, 31)
        eventually(lambda: "xid-31" in command.text)
        agent.stop()
        eventually(lambda: "Still trying" in command.text)
        agent = start_agent()
        node.xid(0, 79)
        eventually(lambda: "validation.failed" in command.text)
        assert command.finish(interrupt=True) == 0
    followed = [json.loads(line) for line in command.text.splitlines() if line.startswith("{")]
    assert followed == agent.json("/api/v1/events")["events"]
    live = on_node(node, "events").stdout
    assert len(live.splitlines()) == len(followed)
    assert re.search(r"^20\S+Z  fault.raised  Fault xid-79 on GPU 0", live, re.MULTILINE)
    assert json.loads(on_node(node, "events", "--since", "0", "--json").stdout) == {"events": []}
    agent.stop()
    saved = on_node(node, "events")
    assert (saved.returncode, saved.stdout) == (0, live)
    assert "Reading the state file" in saved.stderr


def test_behind_tls_and_a_password(node, start_agent, tmp_path):
    node.add("t4", 1)
    tls, file = certificates(tmp_path), tmp_path / "web.yml"
    hashed = bcrypt.hashpw(b"hunter2/@", bcrypt.gensalt(4)).decode()
    guard = "tls_server_config: {cert_file: tls.crt, key_file: tls.key}\n"
    file.write_text(f"{guard}basic_auth_users: {{me: {hashed}}}", encoding="utf-16")
    agent = start_agent(f"http.web_config_file={file}", ready=False)
    address, trust = f"127.0.0.1:{agent.port}", ("--ca-file", tls.ca)
    good = f"https://me:hunter2%2F%40@{address}"
    assert gpuward("validate", "--wait", "1m", "--url", good, *trust).returncode == 0
    assert gpuward("status", *trust, env=clean_environment(GPUWARD_URL=good)).returncode == 0
    for url, more, status, words in (
        (good, (), 1, "--ca-file"),
        (address, (), 1, "give an https:// URL"),
        (f"https://me:hunter2@{address}", trust, 1, "valid login"),
        (f"https://me:hunter2/@{address}", trust, 2, "percent-encode"),
        (good, ("--ca-file", tls.key), 2, "no PEM certificate"),
    ):
        result = gpuward("status", "--url", url, *more)
        assert (result.returncode, words in result.stderr) == (status, True), result.stderr
        assert "hunter2" not in result.stderr
    own = (f"http.web_config_file={file}", f"http.listen={address}")
    assert on_node(node, "status", also=own).returncode == 0  # The socket needs no password.
    by_port = on_node(node, "status", also=(*own, f"state_dir={tmp_path}"))
    assert f"https://{address} answers with HTTP 401" in by_port.stderr


@pytest.mark.parametrize(
    ("answer", "words"),
    [((404, b""), "such as dcgm-exporter"), ((200, b"<html>\x1b[2J"), "is no agent")],
)
def test_another_program_on_the_port(answer, words):
    with web_server(lambda _path: answer) as address:
        result = gpuward("status", "--url", address)
    assert (result.returncode, words in result.stderr) == (1, True)


def test_no_agent(node):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        listen = f"http.listen=127.0.0.1:{closed.getsockname()[1]}"
        for words in (["status", "--watch"], ["events"]):
            result = on_node(node, *words, also=[listen])
            assert (result.returncode, result.stdout) == (1, "")
            assert "no agent answers at http://127.0.0.1:" in result.stderr
