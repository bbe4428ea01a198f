"""A real agent process, and what it serves."""

import contextlib
import http.client
import json
import os
import re
import subprocess
import sys
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tests.support.tools import eventually, stop

GPUWARD = (sys.executable, "-m", "gpuward")
DEVICE_LABELS = ("node", "vendor", "gpu", "uuid")


def clean_environment(**extra):
    ours = ("GPUWARD_", "KUBERNETES_", "NODE_NAME", "OTEL_", "DCGM_")
    return {name: value for name, value in os.environ.items() if not name.startswith(ours)} | extra


def gpuward(*arguments, **options):
    options = {"env": clean_environment(), "text": True, "timeout": 120, **options}
    return subprocess.run([*GPUWARD, *map(str, arguments)], capture_output=True, **options)


def series_name(name, **labels):
    """As in `nvlink_up{link=3}`: no prefix, and none of the labels that name the device."""
    inner = ",".join(f"{label}={value}" for label, value in sorted(labels.items()))
    return f"{name}{{{inner}}}" if inner else name


def request(port, path, headers=None, method="GET"):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, 30)) as link:
        link.request(method, path, headers=headers or {})
        response = link.getresponse()
        return response.status, response.headers, response.read()


class Scrape:
    def __init__(self, text):
        self.text = text
        self.series = [
            (sample.name.removeprefix("gpuward_"), sample.labels, sample.value)
            for family in text_string_to_metric_families(text)
            for sample in family.samples
        ]

    @classmethod
    def of(cls, port):
        return cls(request(port, "/metrics")[2].decode())

    def select(self, name, **labels):
        return [
            (found, value)
            for series, found, value in self.series
            if series == name and all(found.get(key) == str(text) for key, text in labels.items())
        ]

    def values(self, name, **labels):
        return [value for _, value in self.select(name, **labels)]

    def value(self, name, **labels):
        """None if the series is absent."""
        values = self.values(name, **labels)
        assert len(values) <= 1, f"{name} {labels} matches {len(values)} series"
        return values[0] if values else None

    def allocations(self):
        """Those that are placed on a device, which the kubelet's first answer can precede."""
        return [labels for labels, _ in self.select("allocation_info") if labels.get("gpu")]

    def of_device(self, gpu, vendor=None):
        return {
            series_name(name, **{k: v for k, v in labels.items() if k not in DEVICE_LABELS}): value
            for name, labels, value in self.series
            if labels.get("gpu") == str(gpu)
            and "vendor" in labels  # Which dcgm-exporter's series lack.
            and vendor in (None, labels["vendor"])
        }

    def health(self):
        return [labels["state"] for labels, value in self.select("device_health") if value]

    def faults(self):
        return sorted(
            (found.get("gpu", ""), found["reason"]) for found, _ in self.select("fault_active")
        )


class RunningAgent:
    def __init__(self, log_file, assignments, *, command=(*GPUWARD, "run"), env=None, cwd=None):
        self._log_file = Path(log_file)
        settings = ("node=test-node", "http.listen=127.0.0.1:0", *assignments)
        with self._log_file.open("wb") as output:
            self.process = subprocess.Popen(
                [*command, *(word for setting in settings for word in ("--set", setting))],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=clean_environment(**(env or {})),
                cwd=cwd,
            )
        try:
            self.port = eventually(self._announced_port, "the agent's port", pause=0.005)
        except BaseException:
            self.stop()
            raise

    def _announced_port(self):
        assert self.process.poll() is None, self.log
        found = re.search(r"https?://127\.0\.0\.1:(\d+)/metrics", self.log)
        return found and int(found[1])

    @property
    def log(self):
        return self._log_file.read_text()

    def request(self, path, headers=None, method="GET"):
        return request(self.port, path, headers, method)

    def json(self, path):
        status, _, body = self.request(path)
        assert status == 200, body
        return json.loads(body)

    def scrape(self):
        return Scrape.of(self.port)

    def until(self, condition, what="a scrape to match"):
        """The first scrape for which the condition holds."""
        return eventually(lambda: condition(page := self.scrape()) and page, what, pause=0.06)

    def status_while_up(self):
        """At a short interval, a pause of a busy machine is enough to blank a device's readings."""

        def status():
            found = self.json("/api/v1/status")
            return found if {device["up"] for device in found["devices"]} == {True} else None

        return eventually(status, "every device to be up")

    def events(self, prefix=""):
        """(type, data) of the events whose type starts so."""
        found = self.json("/api/v1/events")["events"]
        pairs = ((event["type"].removeprefix("io.gpuward."), event["data"]) for event in found)
        return [(kind, data) for kind, data in pairs if kind.startswith(prefix)]

    def awaiting(self, check):
        """The validation's status, once it waits on that check."""

        def status():
            found = self.json("/api/v1/status")["validation"]
            return found if found["check"] == check else None

        return eventually(status, f"validation to wait on {check}")

    def problem(self, words):
        """The first problem in its status that has these words, once there is one."""

        def matching():
            return [one for one in self.json("/api/v1/status")["problems"] if words in one]

        return eventually(matching, f"the problem {words!r}", pause=0.1)[0]

    def let_pass(self, *, cycles=0, reconciles=0):
        """Waits for progress, so that "nothing happened" is not true only of a slow machine."""

        def counts():
            status = self.json("/api/v1/status")
            return status["cycles"], status["reconciles"]

        start = counts()
        eventually(lambda: counts()[0] >= start[0] + cycles, f"{cycles} cycles", pause=0.1)
        eventually(lambda: counts()[1] >= start[1] + reconciles, f"{reconciles} reconciles")
        return self

    def wait_until_ready(self):
        eventually(lambda: self.request("/readyz")[0] == 200, "/readyz", pause=0.01)
        return self

    def children(self):
        found = []
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError):
                if int(stat.read_text().rpartition(")")[2].split()[1]) == self.process.pid:
                    found.append(int(stat.parent.name))
        return found

    def stop(self):
        stop(self.process)
        return self.process.returncode

    def kill(self):
        self.process.kill()
        self.process.wait()


def memory_mib(pid, kind="Pss"):
    rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
    return int(re.search(rf"^{kind}:\s+(\d+)", rollup, re.MULTILINE)[1]) / 1024


def descriptor_count(pid):
    return len(list(Path(f"/proc/{pid}/fd").iterdir()))


def thread_count(pid):
    return len(list(Path(f"/proc/{pid}/task").iterdir()))
