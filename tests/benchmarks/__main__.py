"""`make bench`: figures on simulated devices. Their calls cost nothing unless a figure says so."""

import argparse
import os
import platform
import re
import tempfile
from pathlib import Path

from tests.benchmarks import (
    cards,
    commands,
    dashboards,
    fast_path,
    footprint,
    host,
    latency,
    lock,
    logs,
    node_option,
    notice,
    peer,
    reconcilers,
    repair,
    week,
)

BENCHMARKS = {
    "real-costs": peer.with_real_costs,
    "peer": peer.with_no_costs,
    "quiet": peer.unscraped,
    "lock": lock.whole_driver,
    "notice": notice.polled_faults,
    "sampler": fast_path.sampler,
    "encoder": fast_path.encoder,
    "start": footprint.start_up,
    "calls": footprint.driver_calls,
    "devices": footprint.many_devices,
    "pods": footprint.many_pods,
    "host": host.rails_and_rules,
    "everything": footprint.everything_on,
    "recovery": latency.recovery,
    "taint": latency.fault_to_taint,
    "repair": repair.fault_to_return,
    "repair-idle": repair.while_idle,
    "load-test": repair.beside_a_load_test,
    "reconcilers": reconcilers.measure,
    "storm": logs.storm,
    "replay": logs.replay,
    "dashboards": dashboards.query_times,
    "node-option": node_option.answers,
    "help": commands.start_up,
    "fleet-status": commands.fleet_status,
    "fleet-report": week.fleet_report,
    "fleet-cards": cards.fleet_cards,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(BENCHMARKS)}")
names = parser.parse_args().names or list(BENCHMARKS)
if unknown := set(names) - BENCHMARKS.keys():
    parser.error(f"no such benchmark: {', '.join(unknown)}")
cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
print(f"{os.cpu_count()} cores of {cpu[1] if cpu else platform.machine()}", end=", ")
print(f"Python {platform.python_version()}; all devices are simulated")
for name in names:
    with tempfile.TemporaryDirectory(prefix="gpuward-bench-") as folder:
        for figure, value in BENCHMARKS[name](Path(folder)):
            print(f"{figure:68} {value}".rstrip(), flush=True)
