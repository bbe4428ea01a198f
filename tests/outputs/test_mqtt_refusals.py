"""What a broker will not take. The sink runs in this process, with short pauses."""

import contextlib
import gc
import socket
import socketserver
import threading
from types import SimpleNamespace

import msgspec
import pytest

from gpuward.model.secrets import Url
from gpuward.outputs import sink_status
from gpuward.outputs.mqtt import client
from gpuward.outputs.mqtt import sink as mqtt
from gpuward.outputs.outbox import Outbox
from gpuward.util.tls import TlsFiles
from tests.support.broker import Broker
from tests.support.sinks import RunningSink
from tests.support.tools import eventually

LARGE = "x" * 600
CONNACK, PUBLISH, PUBACK, DISCONNECT = 0x20, 0x30, 0x40, 0xE0


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    for name in ("FIRST_PAUSE", "LONGEST_PAUSE", "REFUSED_PAUSE"):
        monkeypatch.setattr(mqtt, name, 0.02)


def running(url, state, version="5"):
    broker = mqtt.Broker(Url(url), version, None, None, None, TlsFiles())
    outbox = Outbox(100, msgspec.json.encode)
    view = SimpleNamespace(summary=lambda: dict(state))
    return RunningSink(mqtt.MqttSink(broker, "gpuward", "n", outbox), outbox, view)


def messages(broker):
    return [event["data"]["message"] for event in broker.events()]


def test_what_an_acl_denies_is_reported_and_holds_nothing_up(tmp_path, monkeypatch):
    with (
        Broker(tmp_path / "broker", acl="topic write elsewhere") as broker,
        running(broker.url, {"health": "failed"}) as sink,
    ):
        sink.tell("one", "two")
        eventually(lambda: sink.value("dropped_total") == 2 and "the state" in sink.problem)
        assert sink.value("up") == 0
        assert sink.problem.count("Not authorized (0x87)") == 3
        broker.change_acl("topic write gpuward/#")
        eventually(lambda: broker.payloads("/online") == [True] and any(broker.payloads("/state")))
        sink.tell("three")
        eventually(lambda: messages(broker) == ["three"] and sink.value("up"))
        assert sink.problem.startswith("Some events to the MQTT broker")
        monkeypatch.setattr(sink_status, "LOSS_SHOWN_SECONDS", 0)
        assert not sink.problem


@pytest.mark.parametrize(
    ("version", "limit", "cause"),
    [
        ("5", "max_packet_size", "larger than the broker's 500 bytes"),
        # This one is not stated, and Mosquitto's answer has a code that a PUBACK may not have.
        ("5", "message_size_limit", "hangs up on it"),
        ("3.1.1", "max_packet_size", "hangs up on it"),
    ],
)
def test_a_message_that_is_too_large_blocks_no_other(tmp_path, version, limit, cause):
    state = {"health": "healthy"}
    with (
        Broker(tmp_path / "broker", limits=[f"{limit} 500"]) as broker,
        running(broker.url, state, version) as sink,
    ):
        eventually(lambda: broker.payloads("/state"))
        state.update(health="failed", faults=LARGE)
        sink.tell("before", LARGE, "after")
        eventually(lambda: messages(broker) == ["before", "after"])
        eventually(lambda: broker.payloads("/state")[-1] is None, "the old state to be erased")
        assert (sink.value("dropped_total"), sink.value("up")) == (1, 0)
        assert sink.problem.count(cause) == 2
        assert broker.retained(1) == {"gpuward/n/online": True}
        del state["faults"]
        eventually(lambda: sink.value("up") and broker.payloads("/state")[-1])
        assert broker.retained(2)["gpuward/n/state"]["health"] == "failed"


def test_a_credential_loses_only_its_byte_order_mark_and_final_line_ends(tmp_path):
    secret, file = "\n p\u00a0w \x1a", tmp_path / "secret"
    file.write_bytes(f"\ufeff{secret}\r\n".encode())
    login = mqtt.Broker(Url("mqtt://127.0.0.1"), "5", None, file, file, TlsFiles()).login()
    assert (login["username"], login["password"]) == (secret, secret)


def test_a_packet_is_measured_to_the_byte():
    sent = []
    properties = mqtt.Properties(mqtt.PacketTypes.PUBLISH)
    properties.ContentType = mqtt.CLOUD_EVENT
    paho = client.paho.Client(client.paho.CallbackAPIVersion.VERSION2, protocol=5)
    paho._packet_queue = lambda _command, packet, *_: sent.append(packet)
    with socket.socket() as paho._sock:
        for size in range(60, 140):
            for qos, given in ((0, None), (1, properties)):
                paho._send_publish(1, "é".encode(), b"x" * size, qos, properties=given)
                assert client._packet_size("é", b"x" * size, qos, given) == len(sent[-1])


def test_a_broker_without_qos_1_or_retained_messages_still_gets_events(tmp_path, caplog):
    with (
        Broker(tmp_path / "broker", limits=["max_qos 0", "retain_available false"]) as broker,
        running(broker.url, {"health": "failed"}) as sink,
    ):
        sink.tell("one")
        eventually(lambda: messages(broker) == ["one"] and broker.payloads("/state"))
        assert (sink.value("up"), sink.value("dropped_total")) == (1, 0)
    assert "only QoS 0" in caplog.text
    assert "retains nothing" in caplog.text


class _Relay(socketserver.BaseRequestHandler):
    """Passes packets to Mosquitto, but answers a PUBLISH itself while `answers` has any for it."""

    def handle(self):
        with socket.create_connection(("127.0.0.1", self.server.to)) as broker:
            threading.Thread(target=self._pass_back, args=(broker,), daemon=True).start()
            with contextlib.suppress(OSError, IndexError), self.request.makefile("rb") as stream:
                while True:
                    self._pass_on(stream, broker)

    def _pass_on(self, stream, broker):
        head = stream.read(2)
        while head[-1] & 0x80:
            head += stream.read(1)
        body = stream.read(sum((byte & 0x7F) << 7 * n for n, byte in enumerate(head[1:])))
        end = 2 + int.from_bytes(body[:2])
        topic, identifier = body[2:end].rpartition(b"/")[2], body[end : end + 2]
        if head[0] & 0xF0 == PUBLISH and (answers := self.server.answers.get(topic)):
            kind, code = answers.pop(0)
            rest = identifier + bytes([code]) if kind == PUBACK else bytes([code])
            self.request.sendall(bytes([kind, len(rest)]) + rest)
        else:
            broker.sendall(head + body)

    def _pass_back(self, broker):
        with contextlib.suppress(OSError):
            while data := broker.recv(4096):
                self.request.sendall(data)


class _HangUpAtOnce(socketserver.BaseRequestHandler):
    """Accepts a client and hangs up on it, in one write, so that the two arrive together."""

    def handle(self):
        self.request.recv(4096)
        self.request.sendall(bytes([CONNACK, 3, 0, 0, 0, *self.server.goodbye]))


def relay(broker, answers):
    """For the answers that Mosquitto cannot be made to give a client with one message in flight."""
    return serving(_Relay, to=broker.port, answers=answers)


@contextlib.contextmanager
def serving(handler, **attributes):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        vars(server).update(attributes, daemon_threads=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"mqtt://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    "answer", [(PUBACK, 0x97), (DISCONNECT, 0x96)], ids=["quota exceeded", "rate too high"]
)
def test_a_temporary_refusal_loses_nothing(tmp_path, answer):
    times = mqtt.MOST_HANG_UPS + 1
    answers = {b"events": [answer] * times, b"state": [answer] * times}
    with (
        Broker(tmp_path / "broker") as broker,
        relay(broker, answers) as url,
        running(url, {"health": "failed"}) as sink,
    ):
        sink.tell("one", "two")
        eventually(lambda: messages(broker) == ["one", "two"] and broker.payloads("/state"))
        eventually(lambda: sink.value("up"))
        assert (sink.value("dropped_total"), sink.problem) == (0, "")
        assert sink.value("errors_total") >= 2 * times
        assert all(broker.payloads("/state"))


@pytest.mark.parametrize(
    ("goodbye", "cause"),
    [([], "the connection was lost"), ([DISCONNECT, 1, 0x8E], "Session taken over (0x8e)")],
    ids=["silently", "with a reason"],
)
def test_a_hang_up_right_after_connecting_is_reported_with_its_cause(caplog, goodbye, cause):
    with serving(_HangUpAtOnce, goodbye=goodbye) as url, running(url, {"health": "failed"}) as sink:
        sink.tell("one")
        eventually(lambda: sink.value("errors_total") > 2 * mqtt.MOST_HANG_UPS)
        eventually(lambda: cause in sink.problem)
        assert (sink.value("up"), sink.value("dropped_total")) == (0, 0)
        gc.collect()  # asyncio complains of a future as it is freed.
        assert "MqttCodeError" not in caplog.text


def test_every_other_refusal_drops_just_its_event(tmp_path):
    codes = (0x80, 0x83, 0x90, 0x99)
    with (
        Broker(tmp_path / "broker") as broker,
        relay(broker, {b"events": [(PUBACK, code) for code in codes]}) as url,
        running(url, {"health": "failed"}) as sink,
    ):
        sink.tell(*map(str, codes), "good")
        eventually(lambda: messages(broker) == ["good"])
        assert sink.value("dropped_total") == sink.value("errors_total") == len(codes)


def test_a_broker_that_hangs_up_on_the_presence_still_gets_the_rest(tmp_path, monkeypatch):
    answers = {b"online": [(DISCONNECT, 0x87)] * 1000}
    with (
        Broker(tmp_path / "broker") as broker,
        relay(broker, answers) as url,
        running(url, {"health": "failed"}) as sink,
    ):
        sink.tell("one")
        eventually(lambda: messages(broker) == ["one"] and broker.payloads("/state"))
        assert "the presence" in sink.problem
        answers[b"online"].clear()
        monkeypatch.setattr(mqtt, "HUNG_UP_PAUSE", 0)
        eventually(lambda: broker.payloads("/online")[-1:] == [True] and sink.value("up"))


def test_a_state_that_was_hung_up_on_arrives_once_it_is_allowed(tmp_path, monkeypatch):
    answers = {b"state": [(DISCONNECT, 0x87)] * (mqtt.MOST_HANG_UPS + 1)}  # And on its erasure.
    with (
        Broker(tmp_path / "broker") as broker,
        relay(broker, answers) as url,
        running(url, {"health": "failed"}) as sink,
    ):
        eventually(lambda: not answers[b"state"] and "hangs up on it" in sink.problem)
        monkeypatch.setattr(mqtt, "HUNG_UP_PAUSE", 0)
        eventually(lambda: any(broker.payloads("/state")) and sink.value("up"))


def test_events_that_are_hung_up_on_do_not_hold_back_the_state(tmp_path):
    state, answers = {"health": "healthy"}, {b"events": [(DISCONNECT, 0x87)] * 1000}
    with (
        Broker(tmp_path / "broker") as broker,
        relay(broker, answers) as url,
        running(url, state) as sink,
    ):
        sink.tell(*map(str, range(100)))
        eventually(lambda: sink.value("dropped_total"))
        state.update(health="failed")
        eventually(lambda: any(sent["health"] == "failed" for sent in broker.payloads("/state")))
        assert sink.outbox.waiting
        answers[b"events"].clear()
        eventually(lambda: not sink.outbox.waiting and sink.value("up"))
