"""A driver that locks as a whole: what each exporter costs a job, and how it meets a long hold.

The simulator keeps the lock through the 20 ms in which PCIe throughput is counted, which a real
driver may not. Of these exporters only nvitop's makes that call on an H100.
"""

import json
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from tests.benchmarks import workload
from tests.benchmarks.exporters import (
    EARLIER,
    OURS,
    PEER,
    contenders,
    exporters_of,
    moving_node,
)
from tests.benchmarks.measuring import (
    AS_PROMETHEUS,
    PACED_WARM_UP,
    SCRAPE_INTERVAL,
    WINDOW,
    scraped,
)
from tests.support.agent import request
from tests.support.references import READING_NAMES, output_of

HOLD, PATIENCE = 20, 35
# How the lines of readings begin, on gpuward's page and on nvitop-exporter's.
PREFIXES = (*(f"gpuward_{name}{{".encode() for name in READING_NAMES), b"gpu_")


def _prepare(driver):
    driver.charge_real_costs()
    driver.set_cost(workload.CALL, 0)  # So that all of the time held is the exporter's.
    driver.lock_as_a_whole()


def _beside_a_job(driver):
    driver.lock.reset_figures()
    began = time.monotonic()
    times = json.loads(
        output_of(sys.executable, "-m", workload.__name__, driver.library, str(WINDOW))
    )
    figures, seconds = driver.lock.figures, time.monotonic() - began
    cuts = statistics.quantiles(times, n=100, method="inclusive")
    return (
        f"p50 {1000 * cuts[49]:.2f} ms, p99 {1000 * cuts[98]:.2f} ms, "
        f"max {1000 * max(times):.1f} ms, in all {1000 * sum(times) / WINDOW:.1f} ms/s; "
        f"longest queue {figures.longest_queue}, "
        f"held {1000 * figures.seconds_held / seconds:.1f} ms/s"
    )


def _scrape(exporter):
    """The seconds that it took, and how many readings it showed."""
    began = time.monotonic()
    status, _, page = request(exporter.port, "/metrics")
    seconds = time.monotonic() - began
    assert status == 200
    return seconds, sum(line.startswith(PREFIXES) for line in page.splitlines())


def _through_a_hold(contender):
    exporter, driver = contender
    _, usual = _scrape(exporter)
    assert usual
    took, last_shown = [], 0
    with driver.holding_the_lock():
        began = time.monotonic()
        while (elapsed := time.monotonic() - began) < HOLD:
            seconds, shown = _scrape(exporter)
            took.append(1000 * seconds)
            last_shown = elapsed if shown else last_shown
            time.sleep(0.25)
    answers = (
        f"{len(took)} scrapes, median {statistics.median(took):.1f} ms, max {max(took):.1f} ms"
    )
    if shown:
        return f"{answers}; {shown} of {usual} readings still shown"
    return f"{answers}; no reading after {last_shown:.1f} s; {_return_of(exporter, usual)}"


def _return_of(exporter, usual):
    began, first = time.monotonic(), None
    while (elapsed := time.monotonic() - began) < PATIENCE:
        _, shown = _scrape(exporter)
        if shown and first is None:
            first = elapsed
        if shown >= usual:
            return f"the first back after {first:.1f} s, and all after {elapsed:.1f} s"
        time.sleep(0.1)
    return f"only {shown} of {usual} back after {PATIENCE} s"


def whole_driver(folder):
    _, unwatched = moving_node(folder / "no exporter")
    _prepare(unwatched)
    with (
        contenders(folder, (OURS, EARLIER, PEER), prepare=_prepare) as started,
        ThreadPoolExecutor(len(started) + 1) as pool,
    ):
        drivers = {"no exporter": unwatched} | {name: one.driver for name, one in started.items()}
        with scraped(exporters_of(started), SCRAPE_INTERVAL, AS_PROMETHEUS):
            time.sleep(PACED_WARM_UP)
            waits = list(pool.map(_beside_a_job, drivers.values()))
        for name, figures in zip(drivers, waits, strict=True):
            yield f"A job's call every {1000 * workload.PAUSE:.0f} ms, beside {name}", figures
        for name, figures in zip(started, pool.map(_through_a_hold, started.values()), strict=True):
            yield f"The lock held for {HOLD} s: {name}", figures
