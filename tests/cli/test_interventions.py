"""`silence`, `maintenance` and `pause`, on a real agent."""

from functools import partial

import pytest

from gpuward.sim.state import Fault
from tests.support.broker import Broker
from tests.support.clock import ShiftedClock
from tests.support.collector import Collector
from tests.support.commands import CONTROLS, HOSTILE, in_process, on_node
from tests.support.tools import eventually

INFO = 9  # OpenTelemetry's severity number.


@pytest.fixture
def tool(node):
    return partial(in_process, node)


def raised(agent):
    return [(data["reason"], data["subject"]) for _, data in agent.events("fault.raised")]


def test_a_silence_from_its_start_to_its_end(node, start_agent, tool):
    gpus = node.add("h100", 2)
    first, uuid = "GPU 0 (0000:3b:00.0)", gpus.devices[0].uuid.decode()
    gpus.devices[0].remap_failed = 1
    agent = start_agent()
    agent.until(lambda page: page.health() == ["failed", "healthy"])

    _, said = tool("silence row-remap-failed --device 0 --for 2d --why", f"RMA\n{HOSTILE}")
    assert said.startswith(f"Silenced: row-remap-failed on {first}, card {uuid}, until 20")
    assert "by ada: RMA \\x1b]0;owned" in said
    assert said.endswith("Now only a notice: row-remap-failed on 0000:3b:00.")
    status, said = tool("validate --wait 1m")
    assert (status, f"Silenced: row-remap-failed on {first}, by ada" in said) == (0, True)
    status, said = tool("status")
    assert (status, "W (silenced) GPU 1" in said) == (0, True)
    assert "SILENCED row-remap-failed on GPU 0" in said
    assert "Severity failed, but only a notice" in said
    assert f"Silence row-remap-failed on {first}, card {uuid}, until" in said
    assert f"silence.started Silenced row-remap-failed on {first} until" in tool("events")[1]
    page = agent.scrape()
    assert page.value("silence_active", reason="row-remap-failed", uuid=uuid) == 1
    assert not set(CONTROLS) & set(agent.log)

    agent.kill()
    status, saved = tool("status --json")
    assert (status, saved["health"], saved["from_state_file"]) == (1, "unknown", True)
    assert tool("silence --list --json")[1]["silences"] == saved["silences"] != []
    assert "SILENCED row-remap-failed on 0000:3b:00" in tool("status")[1]

    node.reboot()
    gpus.devices[1].remap_failed = 1
    agent = start_agent()
    agent.until(lambda page: page.health() == ["healthy", "failed"])
    assert [one["until"] for one in saved["silences"]] == [
        one["until"] for one in tool("silence --list --device 0 --json")[1]["silences"]
    ]
    assert tool("silence --list --device 1") == (0, "There is no such silence.")

    assert tool("silence --device 1 --for 1s --why brief")[0] == 0
    eventually(lambda: len(raised(agent)) == 3, "the silence to end by itself")
    assert agent.events("silence.ended")[0][1]["why"] == "brief"

    agent.stop()
    node.reboot()
    gpus.replace_card(0)
    agent = start_agent()
    agent.until(lambda page: page.health() == ["failed", "failed"])
    assert tool("silence --end --device 0") == (0, "There is no such silence.")
    assert len(tool(f"silence --end --device {uuid} --json")[1]["ended"]) == 1
    assert agent.scrape().values("silence_active") == []


def test_a_jump_of_the_clock_moves_a_silences_end_and_is_no_event(
    node, start_agent, tool, tmp_path
):
    node.add("t4", 1)
    clock = ShiftedClock(tmp_path)
    agent = start_agent(env=clock.environment)
    (silence,) = tool("silence xid-79 --for 1h --why known --json")[1]["silences"]
    for seconds in (40 * 86400, -40 * 86400):
        clock.shift(seconds)
        end = agent.let_pass(cycles=2).scrape().value("silence_end_timestamp_seconds")
        assert end == pytest.approx(silence["until"] + seconds, abs=60)
    assert [kind for kind, _ in agent.events("silence")] == ["silence.started"]


def test_bad_input_names_its_cause_and_changes_nothing(node, start_agent, tool):
    node.add("t4", 1)
    agent = start_agent()
    good = "--for 1h --why known"
    for line, more, words in (
        ("silence xid-79 --for 1h", [], "give --for 2h and --why TEXT"),
        ("silence xid-79 --why known", [], "give --for 2h and --why TEXT"),
        ("silence --for 91d --why known", [], "from 1s to 90d"),
        ("silence --for soon --why known", [], "write a duration"),
        ("silence --list --end", [], "not both"),
        ("silence --end --for 1h", [], "take no --for"),
        (f"silence remap-failed {good}", [], "did you mean row-remap-failed?"),
        (f"silence {good}", [""], "REASON is empty"),
        (f"silence {good} --device", [""], "no device '' here; there are: GPU 0"),
        ("silence --end --device", [""], "no device '' here"),
        (f"silence {good} --device 7", [], "no device '7' here"),
        (f"silence {good} --device", ["x" * 70_000], "far too long"),
        (f"silence rdma-port-down {good} --device 0", [], "never a fault of GPU 0"),
        ("silence --for 1h --why", ["x" * 70_000], "70000 characters, and may have 500"),
        ("maintenance start --why", [" \n"], "--why is empty"),
        ("maintenance start --why", ["caf\udce9"], "is not UTF-8"),
    ):
        status, said = tool(line, *more)
        assert (status, words in said) == (2, True), said
    assert tool("maintenance end") == (0, "The node was not in maintenance.")
    assert agent.events("silence") == agent.events("maintenance") == []


def test_maintenance_pages_nobody_and_ends_in_a_validation(node, start_agent, tool, tmp_path):
    gpus = node.add("a100", 3)
    counters = tmp_path / "counters.csv"
    counters.write_text("DCGM_EXP_GPU_HEALTH_STATUS, gauge, Health.\n")
    with Broker(tmp_path / "broker") as broker, Collector() as collector:
        outputs = (f"mqtt.url={broker.url}", f"otlp.endpoint={collector.url}")
        outputs += ("compat.dcgm.enabled=true", f"compat.dcgm.counters={counters}")
        agent = start_agent(*outputs, "health.startup_grace=1s")
        assert tool("validate --wait 1m")[0] == 0
        assert "Warning: This agent writes to no Node" in tool("maintenance start --why fans")[1]

        node.xid(1, 79)
        gpus.set_fault(1, Fault.LOST)
        node.unplug(gpus, 1)
        gpus.devices[2].remap_failed = 1
        eventually(lambda: {"xid-79", "row-remap-failed"} <= noticed(agent), "the notices")
        assert "makes it only a notice" in tool("inject xid-48 --device 0 --for 1s")[1]
        page = agent.let_pass(cycles=6).until(lambda page: page.health()[0] == "healthy")
        assert page.health() == ["healthy", "unknown", "unknown"]
        assert (page.value("maintenance"), page.value("unknown_overdue"), page.faults()) == (
            1,
            0,
            [],
        )
        watches = page.select("DCGM_EXP_GPU_HEALTH_STATUS")
        assert {(labels["gpu"], value) for labels, value in watches} == {("0", 0)}
        assert [agent.request(path)[0] for path in ("/healthz", "/health", "/readyz")] == [200] * 3
        assert "MAINTENANCE since 20" in tool("status")[1]
        assert tool("validate --json")[1]["check"] == "maintenance"
        eventually(lambda: len(collector.records) >= len(agent.events()), "the log records")

        agent.stop()
        assert "by ada: fans No agent answers" in tool("status")[1]
        alone = on_node(node, "validate")
        assert (alone.returncode, "the node is in maintenance" in alone.stdout) == (1, True)
        gpus.replace_card(1)
        gpus.set_fault(1, Fault.NONE)
        node.plug(gpus, 1)
        node.reboot()
        agent = start_agent(*outputs)
        eventually(lambda: noticed(agent) == {"row-remap-failed"}, "the new card to be seen")
        eventually(lambda: len(broker.events()) == len(agent.events()), "the events")
        # With so short a grace, a slow start can fail validation once, before the maintenance.
        kinds = [event["type"].split(".", 2)[2] for event in broker.events()]
        began = kinds.index("maintenance.started")
        assert set(kinds[began:]) == {"maintenance.started", "notice"}
        states = [state for state in broker.payloads("/state") if state["maintenance"]]
        assert {state["health"] for state in states} == {"healthy", "unknown"}
        assert not any(state["faults"] or state["incidents"] for state in states)
        assert {record.severity_number for record in collector.records[began:]} == {INFO}

        agent.let_pass(cycles=6)  # A card that has only just answered gets another look first.
        assert tool("maintenance end")[1].endswith("Still there: row-remap-failed on 0000:3d:00.")
        assert raised(agent) == [("row-remap-failed", "0000:3d:00")]
        assert tool("validate --json")[1]["state"] == "failed"
        devices = tool("status --json")[1]["devices"]
        assert [device["record"]["failures"] for device in devices] == [0, 0, 1]


def test_a_card_is_swapped_with_no_reboot_and_no_wait_before_the_end(node, start_agent, tool):
    gpus = node.add("a100", 3)
    agent = start_agent()
    assert tool("validate --wait 1m")[0] == 0
    tool("maintenance start --why swap")
    node.xid(1, 79)
    gpus.set_fault(1, Fault.LOST)
    eventually(lambda: noticed(agent) == {"xid-79", "device-lost"}, "the notices")
    tool("pause")
    gpus.replace_card(1)
    gpus.set_fault(1, Fault.NONE)
    tool("resume")
    tool("maintenance end")
    assert (tool("validate --wait 1m")[0], raised(agent), noticed(agent)) == (0, [], set())


def noticed(agent):
    return {notice["reason"] for notice in agent.json("/api/v1/status")["notices"]}


def test_a_pause_outlasts_a_restart_and_a_silence_ends_during_it(node, start_agent, tool):
    gpus = node.add("t4", 1)
    agent = start_agent()
    assert tool("validate --wait 1m")[0] == 0
    assert tool("pause")[0] == 0
    assert tool("silence xid-48 --device 0 --for 1s --why brief")[0] == 0
    agent.kill()
    calls = gpus.devices[0].calls

    agent = start_agent()
    eventually(lambda: agent.events("silence.ended"), "the silence to end")
    said = tool("status")[1]
    assert "No device has been read, since the agent is paused." in said
    assert "ago, by ada. `gpuward resume` ends it." in said
    assert tool("silence --device 0000:3b:00.0 --for 1s --why brief")[0] == 0
    eventually(lambda: len(agent.events("silence.ended")) == 2, "the second silence to end")
    tool("maintenance start --why driver")
    assert "Warning: The agent is still paused" in tool("maintenance end")[1]
    assert (agent.scrape().value("paused"), agent.children()) == (1, [])
    assert gpus.devices[0].calls == calls

    assert tool("resume") == (0, "Resumed.")
    assert tool("validate --wait 1m")[0] == 0
    agent.kill()
    assert start_agent().scrape().value("paused") == 0
