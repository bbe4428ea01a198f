"""aiomqtt's client, made to heed the broker's answers and limits, which it discards.

The `_on_` methods override aiomqtt's own, so pyproject.toml caps its version.
"""

import asyncio
import socket
from typing import Any, NamedTuple

import aiomqtt
import paho.mqtt.client as paho
from paho.mqtt.properties import Properties, VariableByteIntegers
from paho.mqtt.reasoncodes import ReasonCode

# MQTT 5's reason codes. From 0x80 they are failures.
FIRST_FAILURE = 0x80
RETAIN_NOT_SUPPORTED, QOS_NOT_SUPPORTED = 0x9A, 0x9B
# Packet identifier in use, and quota exceeded. The other refusals would only be repeated.
PASSING_REFUSALS = (0x91, 0x97)
# Of a DISCONNECT: not authorised, topic name invalid, packet too large, payload format invalid.
ABOUT_THE_MESSAGE = (0x87, 0x90, 0x95, 0x99)


class Limits(NamedTuple):
    """What the broker takes. Only MQTT 5 has a way to state less than this."""

    qos: int = 1
    retain: bool = True
    packet_size: int = 2**28


class RefusedError(Exception):
    """Of one message. The connection is still good."""

    def __init__(self, cause: str, *, will_pass: bool = False) -> None:
        super().__init__(cause)
        self.will_pass = will_pass


class Client(aiomqtt.Client):
    """`hung_up_on` is the topic whose message may have made the broker end the connection."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.limits = Limits()
        self.hung_up_on: str | None = None
        self.why_lost = "the connection was lost"
        self._turn = asyncio.Lock()
        self._unanswered: str | None = None
        self._refusal: RefusedError | None = None

    async def send(
        self,
        topic: str,
        payload: bytes,
        *,
        retain: bool = False,
        properties: Properties | None = None,
    ) -> None:
        """One message at a time, so that it is clear which one a hang-up follows."""
        limits = self.limits
        if _packet_size(topic, payload, limits.qos, properties) > limits.packet_size:
            raise RefusedError(f"it is larger than the broker's {limits.packet_size} bytes")
        async with self._turn:
            self._unanswered, self._refusal = topic, None
            try:
                await self.publish(topic, payload, limits.qos, retain and limits.retain, properties)
            finally:
                self._unanswered = None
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
        usual = Limits()
        self.limits = Limits(
            min(usual.qos, getattr(properties, "MaximumQoS", usual.qos)),
            bool(getattr(properties, "RetainAvailable", usual.retain)),
            getattr(properties, "MaximumPacketSize", usual.packet_size),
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
            self._unanswered = None
            if reason_code.value >= FIRST_FAILURE:
                will_pass = reason_code.value in PASSING_REFUSALS
                self._refusal = RefusedError(_told(reason_code, properties), will_pass=will_pass)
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
                self.why_lost = f"the broker hung up: {_told(reason_code, properties)}"
            if not is_explained or reason_code.value in ABOUT_THE_MESSAGE:
                self.hung_up_on = self._unanswered
        super()._on_disconnect(client, userdata, flags, reason_code, properties)

    def _on_socket_register_write(
        self, client: paho.Client, _userdata: object, sock: socket.socket
    ) -> None:
        """aiomqtt starts to watch for room to write one turn of the loop late, by number.

        If the broker hangs up in between, that descriptor may be somebody else's by then. The loop
        keeps the watch, and the next scrape or request to the API server on it is never read.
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


def _told(code: ReasonCode, properties: Properties | None) -> str:
    detail = getattr(properties, "ReasonString", "")[:200]
    return f"{code} ({code.value:#x}) {detail}".strip()


def _packet_size(topic: str, payload: bytes, qos: int, properties: Properties | None) -> int:
    """Of an MQTT 5 PUBLISH. A byte and the length of the rest come first."""
    identifier = 2 if qos else 0
    packed = properties.pack() if properties else b"\0"
    rest = 2 + len(topic.encode()) + identifier + len(packed) + len(payload)
    return 1 + len(VariableByteIntegers.encode(rest)) + rest
