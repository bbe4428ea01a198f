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
SCRAPE_INTERVAL = 15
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

    def size(self):
        return f"{self.memory():.1f} MiB, {sum(map(thread_count, self.pids))} threads"

    def page(self):
        page = Scrape.of(self.port)
        return f"{len(page.series)} series, {len(page.text) / 1000:.0f} kB"

    def footprint(self, cpu):
        size = self.size()  # Before `page`, whose plain text may be a new format to the exporter.
        return f"{self.page()}; {cpu}; {size}"

    def scrapes_a_second(self):
        url = f"http://127.0.0.1:{self.port}/metrics"
        report = output_of(tools.require("wrk"), "-t1", "-c1", "-d3s", url)
        assert "Non-2xx" not in report
        return float(re.search(r"Requests/sec:\s+([\d.]+)", report)[1])


class Cpu(NamedTuple):
    """An exporter's CPU time, in milliseconds a second."""

    agent: float
    sampler: float

    @property
    def total(self):
        return self.agent + self.sampler

    def __str__(self):
        shares = f" (agent {self.agent:.2f}, sampler {self.sampler:.2f})" if self.sampler else ""
        return f"{self.total:.2f} ms/s{shares}"


def _cpu_seconds(pid):
    """Of all its threads, ended ones too."""
    clock = ctypes.c_int()
    assert ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)) == 0
    return time.clock_gettime(clock.value)


def cpu_over(seconds, exporters):
    """The `Cpu` of each, over the same time, so that a busy moment strikes all alike."""
    before = {pid: _cpu_seconds(pid) for exporter in exporters for pid in exporter.pids}
    time.sleep(seconds)
    spent = {pid: 1000 * (_cpu_seconds(pid) - then) / seconds for pid, then in before.items()}
    return [Cpu(spent[own], sum(map(spent.get, others))) for (own, *others), _ in exporters]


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


def cpu_while_scraped(exporters, *, warm_up=WARM_UP, seconds=WINDOW, headers=()):
    """With a scrape a second, in the warm-up too, since the agent paces its calls by them."""
    with scraped(exporters, headers=headers):
        time.sleep(warm_up + 0.5)  # Away from a scrape.
        return cpu_over(seconds, exporters)
