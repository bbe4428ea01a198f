"""Compares the agent's readings with the vendor's own tools. Nothing here changes a setting."""

import json
import shutil
import sys
import tempfile
import time
from pathlib import Path

from gpuward.sources.dcu import library as dcu_library
from gpuward.sources.libraries import NotFoundError
from gpuward.sources.nvidia import library as nvidia_library
from tests.hardware import known_loads
from tests.support import references
from tests.support.agent import RunningAgent, memory_mib
from tests.support.references import metric_of, only_readings, output_of

# Long enough for the second GPM sample of a MIG instance, and for a DCU's blocking calls.
SETTLE_SECONDS = 12
# (absolute, relative) room for readings that move between two looks. All others must be equal.
SLACK = {
    "_ratio": (0.25, 0),
    "_celsius": (3, 0),
    "_watts": (15, 0.25),
    "_hertz": (0, 0.35),
    "_bytes": (2**20, 0.02),
    "_per_second": (1e8, 1),
    "_seconds_total": (6, 0),
    "nvlink_bytes_total": (1e6, 0.02),
    "energy_joules_total": (6000, 0),
}
# The agent takes these over a longer window than the driver keeps.
ONLY_PRESENCE = ("power_peak_watts", "utilization_peak_ratio")


def find_libraries():
    """({vendor: path}, why the others are not there)"""
    found, reasons = {}, []
    for vendor, device_file, locate in (
        (
            "nvidia",
            "/dev/nvidiactl",
            lambda: nvidia_library.locate("auto", Path("/"), Path("/run/nvidia/validations")),
        ),
        ("hygon", "/dev/kfd", lambda: dcu_library.locate("auto", "auto", Path("/"))),
    ):
        try:
            path = locate()[0].path
        except NotFoundError as error:
            reasons.append(str(error))
            continue
        if Path(device_file).exists():
            found[vendor] = path
        else:
            reasons.append(f"there is no {device_file}")
    return found, "; ".join(reasons)


def tools_for(vendor, library):
    """{name: (function that reads every device, whether it knows every reading)}"""
    if vendor == "hygon":
        program = shutil.which("hy-smi") or shutil.which("/opt/hyhal/bin/hy-smi")
        return {"hy-smi": (lambda: references.from_hy_smi(program), False)} if program else {}
    tools = {"pynvml": (lambda: references.from_pynvml(library, "--extras"), True)}
    if program := shutil.which("nvidia-smi"):
        tools["nvidia-smi"] = (
            lambda: references.from_nvidia_smi(output_of(program, "-q", "-x")),
            False,
        )
    return tools


def agrees(series, ours, theirs):
    metric = metric_of(series)
    if ours is None or not theirs:
        return False
    absolute, relative = next((room for end, room in SLACK.items() if metric.endswith(end)), (0, 0))
    room = absolute + relative * max(map(abs, theirs))
    return metric in ONLY_PRESENCE or min(theirs) - room <= ours <= max(theirs) + room


def differences(ours, before, after, *, complete):
    """What the tool showed both times, or if it knows every reading, neither time."""
    names = before.keys() & after.keys() | (ours.keys() if complete else set())
    for series in sorted(names):
        theirs = [look[series] for look in (before, after) if series in look]
        if not agrees(series, ours.get(series), theirs):
            yield f"{series}: ours {ours.get(series, 'absent')}, theirs {theirs or 'absent'}"


def check(vendor, library, settle=SETTLE_SECONDS, with_load=False):
    """Prints a report, and returns the problems."""
    print(f"== {vendor}: {library}")
    with tempfile.TemporaryDirectory() as folder:
        own, other = ("nvidia", "dcu") if vendor == "nvidia" else ("dcu", "nvidia")
        settings = [f"{own}.library={library}", f"{other}.library=none", f"state_dir={folder}"]
        if vendor == "nvidia":
            settings += references.turning_on_extras(Path(folder))
        agent = RunningAgent(Path(folder, "log"), [*settings, "host.kernel_log=none"])
        try:
            agent.wait_until_ready()
            time.sleep(settle)
            problems = _compare(agent, vendor, library)
            if with_load and vendor == "nvidia":
                problems += known_loads.check(agent)
            for pid in agent.children():
                print(
                    f"Sampler: {memory_mib(pid):.1f} MiB PSS, {memory_mib(pid, 'Rss'):.1f} MiB RSS"
                )
            print(f"Agent: {memory_mib(agent.process.pid):.1f} MiB PSS")
        finally:
            agent.stop()
        if problems:
            print(agent.log)
    _print_costs(vendor, library)
    print(*problems or ["All readings agree."], sep="\n")
    return problems


def _compare(agent, vendor, library):
    page = agent.scrape()
    for labels, _ in page.select("device_info"):
        print(f"Device {labels['gpu']}: {labels['model']}, driver {labels['driver']}")
    problems = [] if page.values("device_up") else ["the agent found no device"]
    if 0 in page.values("device_up") or page.faults():
        problems.append(f"up: {page.values('device_up')}, faults: {page.faults()}")
    for counter in references.BOOKKEEPING:
        print(f"{counter}: {page.values(counter)}")
    tools = tools_for(vendor, library)
    if not tools:
        problems.append("the vendor's tool is not installed, so nothing was compared")
    compared = set()
    for name, (read, complete) in tools.items():
        before, page, after = read(), agent.scrape(), read()
        for index, looks in enumerate(zip(before, after, strict=True)):
            ours = only_readings(page.of_device(index))
            compared |= ours.keys() & looks[0].keys()
            print(f"Device {index}: {len(ours.keys() & looks[0].keys())} readings against {name}")
            found = differences(ours, *looks, complete=complete)
            problems += [f"device {index} differs from {name} in {text}" for text in found]
    if unmatched := {
        metric_of(name) for name in only_readings(page.of_device(0)).keys() - compared
    }:
        print(f"No tool shows: {', '.join(sorted(unmatched))}")
    return problems


def _print_costs(vendor, library):
    print(f"{'Step, on device 0':70} {'every':>6} {'median':>10} {'worst':>10}")
    costs = output_of(sys.executable, "-m", "tests.hardware.call_costs", vendor, library)
    for name, period, median, worst in json.loads(costs):
        print(f"{name:70.70} {period:5.0f}s {median * 1e6:8.1f}us {worst * 1e6:8.1f}us")
