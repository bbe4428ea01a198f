"""aiomqtt's client, extended to keep the broker's reason codes and limits, which it discards.

The `_on_` methods override aiomqtt's own, so pyproject.toml caps its version.
"""

import asyncio
import socket
from typing import Any, NamedTuple, Self

import aiomqtt
import paho.mqtt.client as paho
from paho.mqtt.properties import Properties, VariableByteIntegers
from paho.mqtt.reasoncodes import ReasonCode

# MQTT 5's reason codes. From 0x80 they are failures.
FIRST_FAILURE = 0x80
RETAIN_NOT_SUPPORTED, QOS_NOT_SUPPORTED = 0x9A, 0x9B
# Packet identifier in use, and quota exceeded. After any other refusal, a retry would not help.
TEMPORARY_REFUSALS = (0x91, 0x97)
# The reasons for a DISCONNECT that blame the last message: not authorised, topic name invalid,
# packet too large, and payload format invalid.
ABOUT_THE_MESSAGE = (0x87, 0x90, 0x95, 0x99)


class BrokerLimits(NamedTuple):
    """What the broker accepts. Only under MQTT 5 can it state less than these defaults."""

    qos: int = 1
    retain: bool = True
    packet_size: int = 2**28


class MessageRefusedError(Exception):
    """The broker's refusal of one message. The connection is still good."""

    def __init__(self, cause: str, *, is_temporary: bool = False) -> None:
        super().__init__(cause)
        self.is_temporary = is_temporary


class Client(aiomqtt.Client):
    """An MQTT client that can tell whether, and why, the broker refused a message."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.limits = BrokerLimits()
        # The topic of the message that may have made the broker end the connection.
        self.hung_up_on: str | None = None
        self.why_lost = "the connection was lost"
        self._sending = asyncio.Lock()
        self._unanswered_topic: str | None = None
        self._refusal: MessageRefusedError | None = None
        # asyncio logs an exception that nobody has asked for, and `why_lost` already tells it.
        self._disconnected.add_done_callback(lambda end: end.cancelled() or end.exception())

    async def __aenter__(self) -> Self:
        """Connects. Unlike aiomqtt, it fails if the broker has accepted and already hung up."""
        disconnected = self._disconnected  # aiomqtt replaces it if it is done.
        await super().__aenter__()
        if disconnected.done():
            raise aiomqtt.MqttError(self.why_lost)
        return self

    async def send(
        self,
        topic: str,
        payload: bytes,
        *,
        retain: bool = False,
        properties: Properties | None = None,
    ) -> None:
        """Sends one message at a time, so that it is clear which one a hang-up follows."""
        limits = self.limits
        if _packet_size(topic, payload, limits.qos, properties) > limits.packet_size:
            raise MessageRefusedError(f"it is larger than the broker's {limits.packet_size} bytes")
        async with self._sending:
            self._unanswered_topic, self._refusal = topic, None
            try:
                await self.publish(topic, payload, limits.qos, retain and limits.retain, properties)
            finally:
                self._unanswered_topic = None
            if self._refusal:
                raise self._refusal

    def _on_connect(
        self,
        client: paho.Client,
        userdata: Any,
        flags: paho.ConnectFlags,
        reason_code: ReasonCode,
        properties: Properties | None = None,
    ) -> None:
        default = BrokerLimits()
        self.limits = BrokerLimits(
            min(default.qos, getattr(properties, "MaximumQoS", default.qos)),
            bool(getattr(properties, "RetainAvailable", default.retain)),
            getattr(properties, "MaximumPacketSize", default.packet_size),
        )
        super()._on_connect(client, userdata, flags, reason_code, properties)

    def _on_publish(
        self,
        client: paho.Client,
        userdata: Any,
        mid: int,
        reason_code: ReasonCode,
        properties: Properties,
    ) -> None:
        if mid in self._pending_publishes:  # Not a late answer to one that was given up.
            self._unanswered_topic = None
            if reason_code.value >= FIRST_FAILURE:
                is_temporary = reason_code.value in TEMPORARY_REFUSALS
                self._refusal = MessageRefusedError(
                    _describe(reason_code, properties), is_temporary=is_temporary
                )
        super()._on_publish(client, userdata, mid, reason_code, properties)

    def _on_disconnect(
        self,
        client: paho.Client,
        userdata: Any,
        flags: paho.DisconnectFlags,
        reason_code: ReasonCode,
        properties: Properties | None = None,
    ) -> None:
        if not self._disconnected.done():  # paho can report one end twice.
            is_explained = flags.is_disconnect_packet_from_server
            if is_explained:
                self.why_lost = f"the broker hung up: {_describe(reason_code, properties)}"
            if not is_explained or reason_code.value in ABOUT_THE_MESSAGE:
                self.hung_up_on = self._unanswered_topic
        super()._on_disconnect(client, userdata, flags, reason_code, properties)

    def _on_socket_register_write(
        self, client: paho.Client, _userdata: object, sock: socket.socket
    ) -> None:
        """Mends a race in aiomqtt, which watches the socket's descriptor one loop turn late.

        If the broker hangs up in between, another socket may have that number by then. The loop
        keeps the stale watch, and never reads that socket: a scrape, or a call to the API server.
        """

        def write() -> None:
            try:
                client.loop_write()
            except Exception as error:
                if not self._disconnected.done():
                    self._disconnected.set_exception(error)

        def watch() -> None:
            if client.socket() is sock:
                self._loop.add_writer(sock, write)

        self._loop.call_soon_threadsafe(watch)  # Connecting calls this from another thread.


def _describe(code: ReasonCode, properties: Properties | None) -> str:
    detail = getattr(properties, "ReasonString", "")[:200]
    return f"{code} ({code.value:#x}) {detail}".strip()


def _packet_size(topic: str, payload: bytes, qos: int, properties: Properties | None) -> int:
    """The size of an MQTT 5 PUBLISH: one byte, the length of the rest, and the rest."""
    identifier = 2 if qos else 0
    packed = properties.pack() if properties else b"\0"
    rest = 2 + len(topic.encode()) + identifier + len(packed) + len(payload)
    return 1 + len(VariableByteIntegers.encode(rest)) + rest
