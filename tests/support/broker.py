"""A real Mosquitto on loopback, and a subscriber whose session outlives its restarts."""

import getpass
import json
import signal
import subprocess

import paho.mqtt.client as paho

from tests.support import tools


class Broker:
    """`port` is the agent's, with `tls` and `login`. The subscriber has an open one of its own."""

    def __init__(self, folder, tls=None, login=None, limits=(), acl=None):
        folder.mkdir()
        self._folder, self._process, self.messages = folder, None, []
        self.port, self._open_port = tools.free_ports(2)
        self.url = f"mqtt{'s' * bool(tls)}://127.0.0.1:{self.port}"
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
        """None stands for an empty one, which erases what was retained."""
        found = [one.payload for one in self.messages if one.topic.endswith(ending)]
        return [json.loads(payload) if payload else None for payload in found]

    def events(self):
        """Without the repeats that QoS 1 allows."""
        return list({event["id"]: event for event in self.payloads("/events")}.values())

    def retained(self, count):
        """What a newcomer is told, by topic."""
        found = []
        newcomer = self._subscribe(found, "")
        tools.eventually(lambda: sum(one.retain for one in found) >= count, "retained messages")
        newcomer.disconnect()
        newcomer.loop_stop()
        return {one.topic: json.loads(one.payload) for one in found if one.retain}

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
