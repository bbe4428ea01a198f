"""`fleet report` on a real Prometheus that holds a made-up week of 8,000 GPUs.

Prometheus has only the metrics that the report reads. Every node gets a new job each day, the
agents' pods are replaced once, and a failed node is off for a part of its repair.
"""

import json
import os
import random
import subprocess
import time

from gpuward.model.faults import IncidentClass
from tests.benchmarks.blocks import Block, checksum_in
from tests.benchmarks.commands import PROGRAM
from tests.benchmarks.dashboards import cpu_seconds
from tests.support import tools
from tests.support.agent import clean_environment
from tests.support.prometheus import prometheus

NODES, GPUS, DAYS, INTERVAL = 1000, 8, 7, 30
FAILS_ONE_IN, IDLE_ONE_IN, UNUSED_ONE_IN = 3, 20, 50
# Times are numbers of scrapes.
HOUR = 3600 // INTERVAL
DAY = 24 * HOUR
WEEK = DAYS * DAY
CAUSES = (("xid-79", "bus"), ("xid-48", "memory"), ("xid-119", "firmware"), ("xid-74", "link"))


def _busy(scrape):
    return random.Random(scrape).randrange(60, 101) / 100


def _held_seconds(scrape):
    return scrape % DAY * INTERVAL + random.Random(scrape).random() / 100


class _Node:
    def __init__(self, number, origin):
        self.number, self.name, self._origin = number, f"gpu-{number:04}", origin
        chance = random.Random(number)
        self.fails = number % FAILS_ONE_IN == 0
        self.start = chance.randrange(HOUR, WEEK - DAY) if self.fails else WEEK
        self.end = self.start + chance.randrange(HOUR, 20 * HOUR)
        self._cause = chance.choice(CAUSES)

    def _card(self, gpu):
        return {"vendor": "nvidia", "gpu": str(gpu), "uuid": f"GPU-{self.number}-{gpu}"}

    def _while_failed(self, before, during, after):
        return (0, self.start, before), (self.start, self.end, during), (self.end, WEEK, after)

    def _series(self, day):
        """(metric, labels, runs), or a value in place of runs that it has throughout."""
        for metric in ("build_info", "agent_start_time_seconds", "quarantine_mode", "kubelet_up"):
            yield metric, {}, 1
        yield "maintenance", {}, 0
        yield "quarantine_by_device", {"dry_run": "false"}, 0
        yield "quarantine_applied", {"dry_run": "false"}, self._while_failed(0, 1, 0)
        for kind in IncidentClass:
            count = int(kind == self._cause[1])
            yield "incidents_total", {"class": kind.value}, self._while_failed(0, count, count)
        is_unused = self.number % UNUSED_ONE_IN == 1
        use = 0 if is_unused or (self.number + day) % IDLE_ONE_IN == 0 else _busy
        job = {
            "workload_namespace": f"team-{self.number % 50}",
            "workload_pod": f"job-{day}-{self.number}",
        }
        for gpu in range(GPUS):
            card = self._card(gpu)
            yield "device_info", card | {"serial": f"S{self.number}-{gpu}"}, 1
            yield "device_up", card, 1
            yield "utilization_ratio", card, use
            if not is_unused:
                yield "allocation_info", card | job, 1
                yield "workload_utilization_ratio", card | job, use
                yield "workload_allocated_seconds_total", card | job, _held_seconds
        if self.fails:
            yield from self._incident(job)

    def _incident(self, job):
        its, gone = {"incident": f"incident-{self.number}"}, self.end + HOUR
        reason, kind = self._cause
        about = {"reason": reason, "class": kind, "severity": "failed", "action": "reboot"}
        began, ended = (self._origin + one * INTERVAL - 1 for one in (self.start, self.end))
        card = self._card(3) | {"serial": f"S{self.number}-3", "device": "0000:3e:00"}
        yield "incident_info", its | about | card, [(self.start, gone, began)]
        yield "incident_active", its | {"severity": "failed"}, [(self.start, self.end, 1)]
        yield "incident_workload_info", its | job, [(self.start, gone, 1)]
        yield "incident_end_timestamp_seconds", its, [(self.end, gone, ended)]

    def add_to(self, block, day):
        target = {"job": "gpuward", "node": self.name, "pod": f"gpuward-{day // 4}-{self.number}"}
        scraped = ((0, self.end - HOUR // 2), (self.end - 2, WEEK)) if self.fails else ((0, WEEK),)
        for metric, labels, runs in self._series(day):
            if not isinstance(runs, list | tuple):
                runs = [(0, WEEK, runs)]
            seen = [
                (max(start, on), min(end, off), value)
                for on, off in scraped
                for start, end, value in runs
            ]
            block.add({"__name__": f"gpuward_{metric}", **target, **labels}, seen)


def _run(*words):
    """The seconds, the CPU's seconds, the peak memory in MiB, the JSON and the progress."""
    began = time.monotonic()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([PROGRAM, *words], env=clean_environment(), **pipes) as command:
        output, progress = command.stdout.read(), command.stderr.read()
        _, status, used = os.wait4(command.pid, 0)
    assert status == 0, progress
    seconds = time.monotonic() - began
    return (
        seconds,
        used.ru_utime + used.ru_stime,
        used.ru_maxrss / 1024,
        json.loads(output),
        progress,
    )


def fleet_report(folder):
    end = int(time.time())
    origin, checksum = end - (WEEK - 1) * INTERVAL, checksum_in(folder)
    nodes = [_Node(number, origin) for number in range(NODES)]
    for day in range(DAYS):
        block = Block(origin, INTERVAL, day * DAY, DAY, checksum)
        for node in nodes:
            node.add_to(block, day)
        block.write(folder / "data")
    with prometheus(folder) as server:
        tools.eventually(lambda: server("vector(1)"), "Prometheus")
        before = cpu_seconds(server)
        where = f"--prometheus={server.url}", f"--kubeconfig={folder / 'none'}", f"--until={end}"
        seconds, cpu, memory, report, progress = _run(
            "fleet", "report", *where, "--json", f"--html={folder / 'week.html'}"
        )
        its_cpu = cpu_seconds(server) - before
    failed = [node for node in nodes if node.fails]
    lost = sum(GPUS * (node.end - node.start) / HOUR for node in failed)
    assert (report["devices"], report["totals"]["failures"]) == (NODES * GPUS, len(failed))
    assert abs(report["totals"]["device_hours_lost"] - lost) < 0.01
    assert len(report["idle"]["unused_devices"]) == GPUS * len(nodes[1::UNUSED_ONE_IN])
    assert report["idle"]["pods"]
    yield (
        f"fleet report, a week of {NODES * GPUS} GPUs with {len(failed)} failures",
        f"{seconds:.1f} s",
    )
    yield "Its CPU time and Prometheus's", f"{cpu:.1f} s, {its_cpu:.1f} s"
    yield "Its peak memory, and lines of progress", f"{memory:.0f} MiB, {progress.count('Reading')}"
