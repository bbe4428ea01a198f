"""CPU, memory and scrapes a second, with every default reading and check on."""

import ctypes
import http.client
import re
import time

from gpuward.sim.node import SimulatedNode
from tests.support import tools
from tests.support.agent import RunningAgent, memory_mib, thread_count
from tests.support.references import output_of

WARM_UP, WINDOW = 8, 30
AS_PROMETHEUS = {"Accept": "application/openmetrics-text", "Accept-Encoding": "gzip"}


def cpu_seconds(pid):
    clock = ctypes.c_int()
    assert ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)) == 0
    return time.clock_gettime(clock.value)


def cpu_while_scraped(agent, headers):
    """Milliseconds a second, of all our processes. With `headers` None, nobody scrapes."""
    pids = [agent.process.pid, *agent.children()]
    link = http.client.HTTPConnection("127.0.0.1", agent.port)
    before, began = sum(map(cpu_seconds, pids)), time.monotonic()
    for _ in range(WINDOW):
        if headers is not None:
            link.request("GET", "/metrics", headers=headers)
            link.getresponse().read()
        time.sleep(1)
    link.close()
    return 1000 * (sum(map(cpu_seconds, pids)) - before) / (time.monotonic() - began)


def measure(folder):
    for profile, count in (("a100", 8), ("h100", 8), ("h100", 64)):
        node = SimulatedNode(folder / f"{profile}-{count}")
        driver = node.add(profile, count)
        node.set_in_motion()
        began = time.monotonic()
        agent = RunningAgent(node.folder / "log", [*node.assignments(), "validation.settle=2s"])
        try:
            agent.wait_until_ready()
            name = f"{count} x {profile}"
            yield f"{name}: start to first readings", f"{time.monotonic() - began:.2f} s"
            for figure, value in _of_running(
                agent, driver, in_full=(profile, count) == ("h100", 8)
            ):
                yield f"{name}: {figure}", value
        finally:
            agent.stop()


def _of_running(agent, driver, in_full):
    time.sleep(WARM_UP)
    page = agent.scrape()
    assert all(page.values("device_up"))
    yield "page", f"{len(page.series)} series, {len(page.text) / 1000:.0f} kB"
    calls, began = driver.devices[0].calls, time.monotonic()
    yield "CPU, one scrape a second", f"{cpu_while_scraped(agent, {}):.2f} ms/s"
    rate = (driver.devices[0].calls - calls) / (time.monotonic() - began)
    yield "library calls for each device", f"{rate:.1f} /s"
    pids = [agent.process.pid, *agent.children()]
    sizes = [memory_mib(pid) for pid in pids]
    parts = " + ".join(f"{size:.1f}" for size in sizes)
    yield "memory (PSS)", f"{sum(sizes):.1f} MiB ({parts}), {sum(map(thread_count, pids))} threads"
    if in_full:
        yield (
            "CPU, one gzipped scrape a second",
            f"{cpu_while_scraped(agent, AS_PROMETHEUS):.2f} ms/s",
        )
        yield "CPU, no scrapes", f"{cpu_while_scraped(agent, None):.2f} ms/s"
    url = f"http://127.0.0.1:{agent.port}/metrics"
    report = output_of(tools.require("wrk"), "-t1", "-c1", "-d5s", url)
    yield "scrapes (wrk, one connection)", re.search(r"Requests/sec:\s+(\d+)", report)[1] + " /s"
