"""MQTT from a running agent, to a real Mosquitto."""

import asyncio
import json
import os
import re
import socket

import jsonschema
import pytest

from gpuward.outputs.mqtt.client import Client
from tests.support.agent import gpuward
from tests.support.broker import Broker
from tests.support.certificates import certificates
from tests.support.tools import ROOT, eventually

SCHEMA = json.loads((ROOT / "docs/event.schema.json").read_text())
PASSWORD = "hunter2 and:more@"


@pytest.fixture
def broker(tmp_path):
    with Broker(tmp_path / "broker") as running:
        yield running


def history(agent):
    return agent.json("/api/v1/events")["events"]


def sink_is(agent, up):
    return agent.until(lambda page: page.value("sink_up", sink="mqtt") == up)


@pytest.mark.parametrize(("secure", "version"), [(False, "3.1.1"), (True, "5")])
def test_every_event_arrives_in_order_across_restarts_and_kills(
    node, start_agent, tmp_path, secure, version
):
    node.add("a100", 4)
    settings = [f"mqtt.version={version}"]
    tls = login = None
    if secure:
        tls = certificates(tmp_path / "tls")
        login = "agent", PASSWORD
        (tmp_path / "password").write_bytes(f"\ufeff{PASSWORD}\r\n".encode())
        settings += [*tls.settings("mqtt"), "mqtt.username=agent"]
        settings += [f"mqtt.password_file={tmp_path / 'password'}"]
    with Broker(tmp_path / "broker", tls, login) as broker:
        settings += [f"mqtt.url={broker.url}"]
        agent = start_agent(*settings)
        node.xid(0, 79)
        eventually(lambda: any(event["data"].get("reason") for event in broker.events()))
        broker.stop()
        sink_is(agent, 0)
        broker.start()
        sink_is(agent, 1)
        broker.stop()
        seen = []
        for index, code in ((1, 48), (2, 79)):
            node.xid(index, code)
            agent.until(lambda page, count=index + 1: len(page.faults()) == count)
            seen += [event for event in history(agent) if event["type"].endswith("raised")]
            agent.kill()
            agent = start_agent(*settings)
        broker.start()
        node.xid(3, 31)
        agent.until(lambda _: agent.events("notice"))
        eventually(lambda: broker.events() == history(agent), "every event")
        assert all(event in broker.events() for event in seen)
        assert {message.qos for message in broker.messages} == {1}
        assert sink_is(agent, 1).value("sink_dropped_total", sink="mqtt") == 0
        assert "hunter2" not in agent.log + json.dumps(agent.json("/api/v1/status"))


def test_state_and_presence_are_retained_under_a_harmless_topic(node, start_agent, broker):
    node.add("t4", 2)
    settings = f"mqtt.url={broker.url}", "node=a/#+b", "mqtt.topic_prefix=site/one/"
    agent, root = start_agent(*settings), "site/one/a%2F%23%2Bb"
    node.xid(1, 79)
    eventually(lambda: any(state["faults"] for state in broker.payloads("/state")))
    retained = broker.retained(2)
    state = retained[f"{root}/state"]
    assert (retained[f"{root}/online"], len(retained)) == (True, 2)
    assert (state["node"], state["health"]) == ("a/#+b", "failed")
    assert state["devices"][1]["health"] == "failed"
    agent.kill()
    eventually(lambda: broker.payloads("/online") == [True, False], "the last will")
    agent = start_agent(*settings)
    sink_is(agent, 1)
    assert agent.stop() == 0
    eventually(lambda: broker.payloads("/online") == [True, False] * 2, "the goodbye")
    assert {state["health"] for state in broker.payloads("/state")[-1:]} == {"failed"}


def test_past_its_bound_the_outbox_drops_notices_first(node, start_agent, broker):
    node.add("a100", 8)
    broker.stop()
    agent = start_agent(f"mqtt.url={broker.url}", "mqtt.outbox_size=4")
    agent.until(lambda _: agent.events("validation.passed"))
    node.xid(0, 48)
    agent.until(lambda _: agent.events("validation.failed"))
    for index in range(1, 8):
        node.xid(index, 31)
    page = agent.until(lambda page: page.value("sink_dropped_total", sink="mqtt") == 6)
    assert page.value("sink_errors_total", sink="mqtt")
    broker.start()
    kept = history(agent)[:3] + history(agent)[-1:]
    eventually(lambda: broker.events() == kept)


def test_a_hang_up_just_after_a_publish_leaves_no_watch_on_the_next_socket(broker):
    async def is_watched():
        with socket.socket() as newcomer:
            async with Client("127.0.0.1", broker.port) as client:
                paho = client._client
                number = paho.socket().fileno()
                paho.publish("topic")
                paho.socket().shutdown(socket.SHUT_RDWR)
                paho.loop_read()
                assert paho.socket() is None
                with socket.socket(fileno=os.dup2(newcomer.fileno(), number)):
                    await asyncio.sleep(0)
                    return asyncio.get_running_loop().remove_writer(number)

    assert not asyncio.run(is_watched())


def test_a_refused_login_is_explained_without_the_password(node, start_agent, tmp_path):
    node.add("t4", 1)
    with Broker(tmp_path / "broker", login=("agent", "right")) as broker:
        url = f"mqtt.url={broker.url.replace('://', '://agent:hunter2@')}"
        agent = start_agent(url, "log.level=debug")
        sink_is(agent, 0)
        status = json.dumps(agent.json("/api/v1/status"))
    assert re.search("not authori|bad user", status, re.IGNORECASE), status
    assert "hunter2" not in agent.log + status + gpuward("config", "show", "--set", url).stdout


def test_every_kind_of_event_fits_the_published_schema(node, join, broker, cluster, name):
    for device in node.add("a100", 2).devices:
        device.process_count = 0
    agent = join(f"mqtt.url={broker.url}", "repair.up_to=reset", "repair.reset_command=false")

    def has_come(kind):
        return eventually(lambda: any(e["type"].endswith(kind) for e in broker.events()), kind)

    has_come("validation.passed")
    node.xid(0, 31, 'pid=1, name=a"\x1b[2J, Ch 8')
    node.xid(1, 48)
    has_come("repair.stopped")
    cluster.patch_node(name, {"metadata": {"annotations": {"gpuward.io/override": "true"}}})
    has_come("quarantine.withheld")
    cluster.patch_node(name, {"metadata": {"annotations": {"gpuward.io/override": None}}})
    agent.until(lambda _: len(agent.events("quarantine.applied")) == 2)
    assert gpuward("clear", "xid-48", "--set", f"state_dir={node.folder}/state").returncode == 0
    has_come("quarantine.lifted")
    for words in (
        "silence --device 0 --for 1h --why known",
        "silence --end",
        "maintenance start --why fans",
        "loadtest --device 0 --duration 100ms",
        "maintenance end",
    ):
        assert gpuward(*words.split(), "--set", f"state_dir={node.folder}/state").returncode == 0
    has_come("maintenance.ended")
    assert {event["type"] for event in broker.events()} == {*SCHEMA["properties"]["type"]["enum"]}
    for event in broker.events():
        jsonschema.validate(event, SCHEMA)
        described = SCHEMA["$defs"][event["type"].split(".")[2].replace("notice", "fault")]
        assert event["data"].keys() - described["properties"].keys() == {"message"}
