"""The MQTT sink. It publishes to three topics, and subscribes to nothing.

`events` has each event, `state` the node's latest verdicts, and `online` whether the agent is
connected (its presence). To "hang up" is the broker's closing of the connection.
"""

import asyncio
import contextlib
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import aiomqtt
import msgspec
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from gpuward.health.node_state import NodeState
from gpuward.model.events import CloudEvent, timestamp
from gpuward.model.metrics import Measurement
from gpuward.model.problems import Problem
from gpuward.model.secrets import Secret, Url
from gpuward.outputs.mqtt.client import (
    QOS_NOT_SUPPORTED,
    RETAIN_NOT_SUPPORTED,
    BrokerLimits,
    Client,
    MessageRefusedError,
)
from gpuward.outputs.outbox import DurableOutbox, Outbox
from gpuward.outputs.output import Output
from gpuward.outputs.sink_status import SinkStatus
from gpuward.outputs.view import NodeView
from gpuward.util.backoff import Backoff
from gpuward.util.errors import InputError
from gpuward.util.tasks import wait_for_event
from gpuward.util.text import read_secret
from gpuward.util.tls import TlsFiles

KEEP_ALIVE_SECONDS = 30
ANSWER_TIMEOUT = 10
GOODBYE_TIMEOUT = 0.5  # For the last `online: false`, which must not hold up the agent's exit.
FIRST_PAUSE, LONGEST_PAUSE = 0.25, 10.0  # Seconds between attempts.
# In MQTT 3.1.1 a broker can refuse a message only by hanging up. This many hang-ups in a row on one
# message count as a refusal.
MOST_HANG_UPS = 5
HUNG_UP = "the broker hangs up on it each time, as for a size limit or an ACL"
# Seconds until a retained message that was refused is offered again.
REFUSED_PAUSE = 30.0
# The same after hang-ups. It is longer, because each offer costs the connection.
HUNG_UP_PAUSE = 600.0
# Only a connection that has lasted this long resets the pause before the next one.
STEADY_SECONDS = 30
CLOUD_EVENT = "application/cloudevents+json; charset=utf-8"

# aiomqtt's own log is off, since SinkStatus reports each failure, and only once.
_quiet = logging.getLogger("mqtt")
_quiet.disabled = True


class Broker(NamedTuple):
    """The address of the broker, and how to log in to it."""

    url: Url
    version: str
    username: str | None
    username_file: Path | None
    password_file: Path | None
    tls: TlsFiles

    def login(self) -> dict[str, Any]:
        """The client's arguments. It blocks to read the files, whose secrets may be rotated."""
        is_secure = self.url.scheme in ("mqtts", "ssl")
        if any(self.tls) and not is_secure:
            raise InputError("mqtt has certificates, but its URL is not mqtts://")
        username = _secret(self.username_file, self.url.username) or self.username
        password = _secret(self.password_file, self.url.password)
        if password and not username:
            raise InputError("mqtt has a password, but no username")
        return {
            "hostname": self.url.host,
            "port": self.url.port or (8883 if is_secure else 1883),
            "username": username,
            "password": password,
            "tls_context": self.tls.client_context() if is_secure else None,
            "protocol": aiomqtt.ProtocolVersion(5 if self.version == "5" else 4),
        }


def _secret(file: Path | None, otherwise: Secret | None) -> str | None:
    if file:
        return read_secret(file, "the MQTT credential")
    return otherwise.reveal() if otherwise else None


class MqttSink(Output):
    """The sink of the node's events, its state and its presence."""

    def __init__(self, broker: Broker, prefix: str, node: str, outbox: Outbox[bytes]) -> None:
        self._broker, self._outbox = broker, outbox
        self.durable_outbox = outbox if isinstance(outbox, DurableOutbox) else None
        self._summary: Callable[[], object] = lambda: None
        self._root = f"{prefix}/{quote(node, safe='')}"
        self._online_topic = f"{self._root}/online"
        self._channel = f"to the MQTT broker {broker.url.public}"
        self._state_changed = asyncio.Event()
        self._limits = BrokerLimits()
        self._hang_ups: Counter[str] = Counter()  # By topic, since its last answer.
        self._hung_up_at: dict[str, float] = {}  # By topic, on the monotonic clock.
        self._offered_state: dict[str, object] | None = None
        self._is_erased = False  # The broker's retained state has been erased.
        self.status = SinkStatus("mqtt", outbox)

    def problems(self) -> Iterable[Problem]:
        return self.status.problems()

    def measurements(self) -> Iterable[Measurement]:
        return self.status.measurements()

    def state_changed(self, state: NodeState) -> None:
        self._state_changed.set()

    def event_happened(self, event: CloudEvent) -> None:
        self._outbox.add(event)

    async def run(self, view: NodeView) -> None:
        self._summary = view.summary
        backoff = Backoff(FIRST_PAUSE, LONGEST_PAUSE)
        while True:
            began = time.monotonic()
            try:
                # In a task of its own: before Python 3.13, a TaskGroup that fails leaves the task
                # that ran it marked as being cancelled.
                await asyncio.create_task(self._connect())
            except* (aiomqtt.MqttError, InputError, OSError, ValueError) as errors:
                self.status.failed(self._channel, errors.exceptions[0])
            if (task := asyncio.current_task()) and task.cancelling():
                # We were cancelled, and an error while disconnecting has hidden that.
                raise asyncio.CancelledError
            if time.monotonic() - began > STEADY_SECONDS:
                backoff.reset()
            await asyncio.sleep(backoff.next_pause())

    async def _connect(self) -> None:
        client = Client(
            **await asyncio.to_thread(self._broker.login),
            identifier=self._root.replace("/", "-"),
            will=aiomqtt.Will(self._online_topic, "false", self._limits.qos, self._limits.retain),
            keepalive=KEEP_ALIVE_SECONDS,
            timeout=ANSWER_TIMEOUT,
            max_queued_incoming_messages=1,
            logger=_quiet,
        )
        async with contextlib.AsyncExitStack() as stack:
            try:
                await stack.enter_async_context(client)
            except aiomqtt.MqttError as error:
                self._note_no_connection(error)
                raise
            await self._stay_connected(client)

    def _note_no_connection(self, error: aiomqtt.MqttError) -> None:
        # An outage explains earlier hang-ups, and the broker may come back with other limits.
        self._hang_ups.clear()
        # A broker turns away a client whose will asks for more than it can do.
        code = error.rc if isinstance(error, aiomqtt.MqttCodeError) else None
        if code == RETAIN_NOT_SUPPORTED:
            self._limits = self._limits._replace(retain=False)
        elif code == QOS_NOT_SUPPORTED:
            self._limits = self._limits._replace(qos=0)

    async def _stay_connected(self, client: Client) -> None:
        self._adopt_limits(client.limits)
        try:
            # They send in this order, so that an event that is hung up on cannot block the state.
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._send_presence(client))
                tasks.create_task(self._send_state(client))
                tasks.create_task(self._send_events(client))
                tasks.create_task(_raise_on_disconnection(client))
        finally:
            if client.hung_up_on:
                self._hang_ups[client.hung_up_on] += 1
                self._hung_up_at[client.hung_up_on] = time.monotonic()
            # After a clean disconnection the broker does not send our last will, so we do.
            client.timeout = GOODBYE_TIMEOUT
            with contextlib.suppress(aiomqtt.MqttError, MessageRefusedError):
                await client.send(self._online_topic, b"false", retain=True)

    def _adopt_limits(self, limits: BrokerLimits) -> None:
        self._limits = limits
        lacks = []
        if not limits.qos:
            lacks.append("it takes only QoS 0, so events can be lost")
        if not limits.retain:
            lacks.append("it retains nothing, so a new subscriber is not told the state")
        if lacks:
            self.status.warn(self._channel, "; ".join(lacks))

    def _refuse_after_hang_ups(self, topic: str, pause: float) -> None:
        """Raises if the broker keeps hanging up on this topic, until `pause` after the last."""
        is_refused = self._hang_ups[topic] >= MOST_HANG_UPS
        if is_refused and time.monotonic() < self._hung_up_at[topic] + pause:
            raise MessageRefusedError(HUNG_UP)

    async def _send_presence(self, client: Client) -> None:
        channel = f"the presence {self._channel}"
        while True:
            try:
                self._refuse_after_hang_ups(self._online_topic, HUNG_UP_PAUSE)
                await client.send(self._online_topic, b"true", retain=True)
            except MessageRefusedError as refusal:
                self.status.worked(self._channel)
                self.status.failed(channel, refusal)
                await asyncio.sleep(REFUSED_PAUSE)
            else:
                self.status.worked(self._channel)
                self.status.worked(channel)
                del self._hang_ups[self._online_topic]
                return

    async def _send_events(self, client: Client) -> None:
        topic, channel = f"{self._root}/events", f"events {self._channel}"
        backoff = Backoff(FIRST_PAUSE, LONGEST_PAUSE)
        properties = None
        if self._broker.version == "5":
            properties = Properties(PacketTypes.PUBLISH)
            properties.ContentType = CLOUD_EVENT
        while True:
            number, payload = await self._outbox.first()
            try:
                if self._hang_ups[topic] >= MOST_HANG_UPS:
                    raise MessageRefusedError(HUNG_UP)
                await client.send(topic, payload, properties=properties)
            except MessageRefusedError as refusal:
                if refusal.is_temporary:
                    self.status.failed(channel, refusal)
                    await asyncio.sleep(backoff.next_pause())
                else:
                    self.status.refused(channel, refusal)
                    self._outbox.drop(number)
            else:
                self.status.worked(channel)
                self._outbox.remove(number)
                backoff.reset()
            del self._hang_ups[topic]

    async def _send_state(self, client: Client) -> None:
        """A refused state is not dropped like an event: the latest is offered until it is taken."""
        topic, channel = f"{self._root}/state", f"the state {self._channel}"
        sent = None
        if self._hang_ups[topic] < MOST_HANG_UPS:
            self._is_erased = False  # The last erasure may have been lost with its connection.
        while True:
            state = msgspec.to_builtins(self._summary())
            if state is not None and state != sent:
                payload = msgspec.json.encode({"time": timestamp(time.time()), **state})
                pause = HUNG_UP_PAUSE if state == self._offered_state else REFUSED_PAUSE
                try:
                    self._refuse_after_hang_ups(topic, pause)
                    self._offered_state = state
                    await client.send(topic, payload, retain=True)
                except MessageRefusedError as refusal:
                    self.status.failed(channel, refusal)
                    sent = None
                    if not (refusal.is_temporary or self._is_erased):
                        await self._erase(client, topic)
                else:
                    self.status.worked(channel)
                    sent = state
                    self._is_erased = False
                    del self._hang_ups[topic]
            await wait_for_event(self._state_changed, REFUSED_PAUSE)

    async def _erase(self, client: Client, topic: str) -> None:
        """Removes the retained state, which is now out of date and may still say healthy."""
        self._is_erased = True  # First, so that an erasure that is hung up on is not repeated.
        try:
            await client.send(topic, b"", retain=True)
        except MessageRefusedError:
            self._is_erased = False


async def _raise_on_disconnection(client: Client) -> None:
    """Raises once the connection is lost. aiomqtt tells that only to a reader of messages."""
    try:
        async for _ in client.messages:
            pass
    except aiomqtt.MqttError:
        raise aiomqtt.MqttError(client.why_lost) from None
