"""The shipped rules, and a real Alertmanager on the shipped routing, with its webhook."""

import contextlib
import json
import subprocess
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import yaml

from tests.support import tools
from tests.support.prometheus import DIRECT

ALERTS = tools.ROOT / "alerts"
RULE_FILES = [str(ALERTS / "rules/*.yaml")]


def read(path):
    return yaml.safe_load(path.read_text("utf-8"))


def shipped_rules():
    files = sorted(ALERTS.glob("rules/*.yaml"))
    return [rule for path in files for group in read(path)["groups"] for rule in group["rules"]]


def expectations():
    """(alert's name, the alerts expected) for each check in the promtool tests."""
    return [
        (check["alertname"], check["exp_alerts"])
        for path in sorted(ALERTS.glob("tests/*.yaml"))
        for test in read(path)["tests"]
        for check in test.get("alert_rule_test", ())
    ]


class _Webhook(BaseHTTPRequestHandler):
    """A receiver that records each notification."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.received.append((self.path.lstrip("/"), json.loads(body)))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


class Alertmanager:
    """A client of a running Alertmanager, and of what its webhook has received."""

    def __init__(self, port, received):
        self.address, self._received = f"127.0.0.1:{port}", received

    def _call(self, alerts=None):
        body = None if alerts is None else json.dumps(alerts).encode()
        url, headers = f"http://{self.address}/api/v2/alerts", {"Content-Type": "application/json"}
        with DIRECT.open(urllib.request.Request(url, body, headers)) as response:
            return response.read()

    def is_ready(self):
        with contextlib.suppress(OSError):
            return self._call()

    def fire(self, label_sets):
        self._call([{"labels": labels} for labels in label_sets])

    def alerts(self, **labels):
        found = json.loads(self._call())
        return [alert for alert in found if labels.items() <= alert["labels"].items()]

    def sent(self, receiver, **labels):
        """The notifications that reached a receiver's webhook."""
        return [
            body
            for path, body in self._received
            if path == receiver and labels.items() <= body["commonLabels"].items()
        ]


def _shorten_waits(route, interval):
    route.update(group_wait="1s", group_interval=interval)
    for child in route.get("routes", ()):
        _shorten_waits(child, interval)


def _command():
    """Debian's build reads its templates from /usr/share, so an unpacked one gets its own."""
    program = tools.require("prometheus-alertmanager")
    if not program.startswith(str(tools.DEBIAN)):
        return [program]
    script = 'mount --bind "$0" /usr/share && exec "$@"'
    prefix = [tools.require("unshare"), "-Urm", "sh", "-c", script, tools.DEBIAN / "usr/share"]
    if subprocess.run([*prefix, "true"], capture_output=True).returncode:
        tools.missing("a private mount namespace")
    return [*prefix, program]


@contextlib.contextmanager
def alertmanager(folder, routing="alertmanager.yaml", *, interval="1s"):
    """Only the waits and the webhooks' address differ from the shipped file."""
    command = _command()
    with contextlib.ExitStack() as stack:
        webhook = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), _Webhook))
        webhook.received = []
        threading.Thread(target=webhook.serve_forever, daemon=True).start()
        stack.callback(webhook.shutdown)
        config = read(ALERTS / routing)
        _shorten_waits(config["route"], interval)
        for receiver in config["receivers"]:
            for hook in receiver["webhook_configs"]:
                hook["url"] = f"http://127.0.0.1:{webhook.server_port}/{receiver['name']}"
        (folder / "alertmanager.yaml").write_text(json.dumps(config))
        (port,) = tools.free_ports(1)
        flags = [
            "--config.file=alertmanager.yaml",
            "--storage.path=alertmanager",
            "--cluster.listen-address=",  # It would gossip on every interface.
            f"--web.listen-address=127.0.0.1:{port}",
        ]
        server = subprocess.Popen([*command, *flags], cwd=folder)
        stack.callback(tools.stop, server)
        running = Alertmanager(port, webhook.received)
        tools.eventually(lambda: running.is_ready() or server.poll() is not None, "Alertmanager")
        assert server.poll() is None, "Alertmanager did not start"
        yield running
