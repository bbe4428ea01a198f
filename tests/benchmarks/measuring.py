"""CPU, memory and scrape rates of running exporters."""

import contextlib
import ctypes
import http.client
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from tests.support import tools
from tests.support.agent import Scrape, thread_count
from tests.support.references import output_of

WARM_UP = 35  # Long enough to fill the flight recorder's minute.
WINDOW = 30  # The period of the rarest regular calls, so a window is a multiple of it.
SCRAPE_INTERVAL, MEMORY_INTERVAL = 15, 2
# Ends after four scrapes, and away from the next, so that none lies on the edge of a window.
PACED_WARM_UP = 3 * SCRAPE_INTERVAL + 2
AS_PROMETHEUS = {"Accept": "application/openmetrics-text", "Accept-Encoding": "gzip"}
MAPPING = re.compile(
    r"^\w+-\w+ \S+ (\w+) \S+ (\d+).*?^Rss: +(\d+).*?^Anonymous: +(\d+)", re.MULTILINE | re.DOTALL
)


class Exporter(NamedTuple):
    pids: list[int]  # Its own process comes first.
    port: int

    @classmethod
    def of(cls, agent):
        return cls([agent.process.pid, *agent.children()], agent.port)

    def memory(self):
        """PSS in MiB as in a container, where no other process shares the libraries' pages."""
        private, shared = 0, {}
        for pid in self.pids:
            for *place, resident, anonymous in MAPPING.findall(
                Path(f"/proc/{pid}/smaps").read_text()
            ):
                private += int(anonymous)
                shared[*place] = max(shared.get((*place,), 0), int(resident) - int(anonymous))
        return (private + sum(shared.values())) / 1024

    def footprint(self, cost):
        page, threads = Scrape.of(self.port), sum(map(thread_count, self.pids))
        size = f"{len(page.series)} series, {len(page.text) / 1000:.0f} kB"
        return f"{size}; {cost.cpu_text}; {cost.memory:.1f} MiB, {threads} threads"

    def scrapes_a_second(self):
        url = f"http://127.0.0.1:{self.port}/metrics"
        report = output_of(tools.require("wrk"), "-t1", "-c1", "-d3s", url)
        assert "Non-2xx" not in report
        return float(re.search(r"Requests/sec:\s+([\d.]+)", report)[1])


class Cost(NamedTuple):
    """What an exporter used over a window. CPU time is in milliseconds a second."""

    agent_cpu: float
    sampler_cpu: float
    memory: float  # The most that was seen, since it dips when the agent unmaps unused code.

    @property
    def cpu(self):
        return self.agent_cpu + self.sampler_cpu

    @property
    def cpu_text(self):
        shares = f" (agent {self.agent_cpu:.2f}, sampler {self.sampler_cpu:.2f})"
        return f"{self.cpu:.2f} ms/s{shares if self.sampler_cpu else ''}"


def _cpu_seconds(pid):
    """Of all its threads, ended ones too."""
    clock = ctypes.c_int()
    assert ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)) == 0
    return time.clock_gettime(clock.value)


def costs_over(seconds, exporters):
    """The `Cost` of each, over the same time, so that a busy moment strikes all alike."""
    before = {pid: _cpu_seconds(pid) for exporter in exporters for pid in exporter.pids}
    began, sizes = time.monotonic(), []
    end = began + seconds
    while end - time.monotonic() > 2 * MEMORY_INTERVAL:
        time.sleep(MEMORY_INTERVAL)
        sizes.append([exporter.memory() for exporter in exporters])
    time.sleep(max(end - time.monotonic(), 0))
    elapsed = time.monotonic() - began
    spent = {pid: 1000 * (_cpu_seconds(pid) - then) / elapsed for pid, then in before.items()}
    return [
        Cost(spent[own], sum(map(spent.get, others)), max(its_sizes))
        for ((own, *others), _), its_sizes in zip(exporters, zip(*sizes, strict=True), strict=True)
    ]


def _scrape_until(stop, port, every, headers):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, 30)) as link:
        due = time.monotonic()
        while not stop.wait(due - time.monotonic()):
            link.request("GET", "/metrics", headers=dict(headers))
            response = link.getresponse()
            assert response.read()
            assert response.status == 200
            due += every


@contextlib.contextmanager
def scraped(exporters, every=1, headers=()):
    """Scrapes each at an even pace and over a kept connection, as Prometheus does."""
    stop = threading.Event()
    with ThreadPoolExecutor(len(exporters)) as pool:
        scrapers = []
        try:
            for exporter in exporters:
                scrapers.append(pool.submit(_scrape_until, stop, exporter.port, every, headers))
                time.sleep(0.05)  # So that they do not contend for a core at each scrape.
            yield
        finally:
            stop.set()
    for scraper in scrapers:
        scraper.result()


def costs_while_scraped(exporters, *, warm_up=WARM_UP, seconds=WINDOW, headers=()):
    """With a scrape a second, in the warm-up too, since the agent paces its calls by them."""
    with scraped(exporters, headers=headers):
        time.sleep(warm_up + 0.5)  # Away from a scrape.
        return costs_over(seconds, exporters)
