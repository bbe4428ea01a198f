"""A real Mosquitto on loopback, and a subscriber whose session outlives its restarts."""

import getpass
import json
import signal
import subprocess

import paho.mqtt.client as paho

from tests.support import tools


class Broker:
    """A Mosquitto with two ports: `port` for the agent, and an open one for our subscriber.

    `tls`, `login` and `acl` apply to the agent's port. `limits` are lines of mosquitto.conf.
    """

    def __init__(self, folder, tls=None, login=None, limits=(), acl=None):
        folder.mkdir()
        self._folder = folder
        self._process = None
        self.messages = []  # All that the subscriber has received.
        self.port, self._open_port = tools.free_ports(2)
        self.url = f"{'mqtts' if tls else 'mqtt'}://127.0.0.1:{self.port}"
        lines = [
            f"user {getpass.getuser()}",
            "per_listener_settings true\npersistence true\nmax_queued_messages 1000000",
            f"listener {self._open_port} 127.0.0.1\nallow_anonymous true",
            f"listener {self.port} 127.0.0.1",
            "password_file passwords" if login else "allow_anonymous true",
        ]
        if acl:
            lines += ["acl_file acl"]
            (folder / "acl").write_text(acl)
        lines += limits
        if tls:
            lines += [f"cafile {tls.ca}", f"certfile {tls.cert}", f"keyfile {tls.key}"]
            lines += ["require_certificate true"]
        if login:
            command = [tools.require("mosquitto_passwd"), "-b", "-c", "passwords", *login]
            subprocess.run(command, cwd=folder, check=True)
        (folder / "mosquitto.conf").write_text("\n".join(lines))
        self._subscriber = None

    def __enter__(self):
        self.start()
        self._subscriber = self._subscribe(self.messages, "listener")
        return self

    def __exit__(self, *_):
        self._subscriber.disconnect()
        self._subscriber.loop_stop()
        self.stop()

    def start(self):
        with (self._folder / "log").open("a") as log:
            command = [tools.require("mosquitto"), "-c", "mosquitto.conf"]
            self._process = subprocess.Popen(command, cwd=self._folder, stderr=log)
        tools.eventually(lambda: tools.is_listening(self.port), "Mosquitto")

    def change_acl(self, acl):
        (self._folder / "acl").write_text(acl)
        self._process.send_signal(signal.SIGHUP)

    def stop(self):
        tools.stop(self._process)

    def payloads(self, ending):
        """Of the topics that end so. None is an empty payload, which erases a retained one."""
        found = [message.payload for message in self.messages if message.topic.endswith(ending)]
        return [json.loads(payload) if payload else None for payload in found]

    def events(self):
        """Without the repeats that QoS 1 allows."""
        return list({event["id"]: event for event in self.payloads("/events")}.values())

    def retained(self, count):
        """What a new subscriber receives, by topic, once that is `count` messages."""
        found = []
        newcomer = self._subscribe(found, "")
        tools.eventually(
            lambda: sum(message.retain for message in found) >= count, "retained messages"
        )
        newcomer.disconnect()
        newcomer.loop_stop()
        return {message.topic: json.loads(message.payload) for message in found if message.retain}

    def _subscribe(self, into, name):
        client = paho.Client(paho.CallbackAPIVersion.VERSION2, name, clean_session=not name)
        confirmed = []
        client.on_message = lambda _client, _data, message: into.append(message)
        client.on_subscribe = lambda *_: confirmed.append(True)
        client.reconnect_delay_set(0.1, 0.2)
        client.connect("127.0.0.1", self._open_port)
        client.subscribe("#", qos=1)
        client.loop_start()
        tools.eventually(lambda: confirmed, "the subscription")
        return client
