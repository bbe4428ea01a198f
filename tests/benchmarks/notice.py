"""How long each polled fault takes to be raised, here and at an earlier commit.

The time depends on where in its period of polling a fault falls. So each is injected at several
moments, each time on a GPU of its own, and at the same moments for both agents. Events are read
from the API, since more scrapes would quicken the agent's pace.

Two runs of one agent can differ by a second in a row, as the phases of its timers fall. The mean of
all rows is steadier.
"""

import contextlib
import json
import statistics
import time
from collections import defaultdict
from datetime import datetime
from itertools import product

from gpuward.sim.state import Fault
from tests.benchmarks.exporters import EARLIER, OURS, contenders, exporters_of
from tests.benchmarks.measuring import AS_PROMETHEUS, PACED_WARM_UP, SCRAPE_INTERVAL, scraped
from tests.support.agent import request

# Five moments this far apart are spread evenly over periods of 1, 5, 15 and 30 s.
MOMENTS, APART = 5, 6.2
FAULTS_ON_A_NODE, PATIENCE = 3, 100


def _setting(**members):
    def inject(gpu):
        for member, value in members.items():
            setattr(gpu, member, value)

    return inject


def _drop_a_link(gpu):
    gpu.links[5].state = 0


# Of faults that come from one reading, such as the recovery actions, one stands for all.
FAULTS = {
    "device-lost": _setting(fault=Fault.LOST),
    "ecc-uncorrected": _setting(ecc_uncorrected=1),
    "row-remap-pending": _setting(remap_pending=1),
    "row-remap-failed": _setting(remap_failed=1),
    "page-retirement-pending": _setting(retired_pending=1),
    "retired-pages-limit": _setting(retired_corrected=63),
    "sram-threshold": _setting(sram_threshold=1),
    "recovery-reset": _setting(recovery_action=1),
    "thermal-slowdown": _setting(throttle_reasons=0x48),
    "power-brake": _setting(throttle_reasons=0x88),
    "pcie-replays": _setting(pcie_replays=5000),
    "pcie-width": _setting(pcie_width=8),
    "nvlink-down": _drop_a_link,
    "fabric-failed": _setting(fabric_health=2),
    "fabric-limited": _setting(fabric_health=3),
}


def _prepare(driver):
    driver.charge_real_costs()
    for gpu in driver.devices:  # An H100 remaps rows and retires no pages. These do both.
        gpu.retired_corrected = gpu.retired_uncorrected = gpu.retired_pending = 0


def _raised(port):
    """When each (reason, GPU) was first raised."""
    events = json.loads(request(port, "/api/v1/events")[2])["events"]
    return {
        (event["data"]["reason"], event["data"]["device"]["gpu"]): (
            datetime.fromisoformat(event["time"]).timestamp()
        )
        for event in reversed(events)
        if event["type"].endswith("fault.raised") and event["data"]["device"]
    }


def _inject(nodes):
    """Returns, by each agent's name and port, when each (reason, GPU) was injected."""
    injected, began = defaultdict(dict), time.monotonic()
    for moment in range(MOMENTS):
        time.sleep(max(began + moment * APART - time.monotonic(), 0))
        for reasons, started in nodes.items():
            for (place, reason), (name, one) in product(enumerate(reasons), started.items()):
                index = place * MOMENTS + moment
                FAULTS[reason](one.driver.devices[index])
                injected[name, one.exporter.port][reason, index] = time.time()
    return injected


def _delays(injected):
    """The seconds to notice, by reason and then by agent, once all are in or patience ends."""
    deadline = time.monotonic() + PATIENCE
    while True:
        time.sleep(5)
        delays, missed = defaultdict(lambda: defaultdict(list)), 0
        for (name, port), moments in injected.items():
            raised = _raised(port)
            for (reason, index), moment in moments.items():
                if (reason, index) in raised:
                    delays[reason][name].append(raised[reason, index] - moment)
                else:
                    missed += 1
        if not missed or time.monotonic() > deadline:
            return delays


def _summary(seconds):
    if len(seconds) < MOMENTS:
        return f"only {len(seconds)} of {MOMENTS} noticed"
    return f"{statistics.mean(seconds):5.1f} s, {max(seconds):5.1f} s"


def polled_faults(folder):
    reasons, count = tuple(FAULTS), FAULTS_ON_A_NODE * MOMENTS + 1  # One stays healthy.
    with contextlib.ExitStack() as stack:
        nodes = {
            reasons[first : first + FAULTS_ON_A_NODE]: stack.enter_context(
                contenders(folder / str(first), (OURS, EARLIER), count=count, prepare=_prepare)
            )
            for first in range(0, len(reasons), FAULTS_ON_A_NODE)
        }
        exporters = [one for started in nodes.values() for one in exporters_of(started)]
        with scraped(exporters, SCRAPE_INTERVAL, AS_PROMETHEUS):
            time.sleep(PACED_WARM_UP)
            delays = _delays(_inject(nodes))
    yield f"Time to notice, mean and longest of {MOMENTS}, with the fault's own wait", ""
    for group, started in nodes.items():
        for reason in group:
            yield reason, "; ".join(f"{name} {_summary(delays[reason][name])}" for name in started)
    pooled = {name: [one for reason in reasons for one in delays[reason][name]] for name in started}
    means = (
        f"{name} {statistics.mean(each):.2f} s of {len(each)}" for name, each in pooled.items()
    )
    yield "The mean of all that were noticed", "; ".join(means)
