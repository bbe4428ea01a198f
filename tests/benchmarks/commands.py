"""How long the operator's commands take, from their start to their end."""

import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

import yaml

from gpuward.cluster.names import EVENTS_PATH
from tests.support import fleet
from tests.support.agent import clean_environment
from tests.support.cluster import start_cluster
from tests.support.tools import ROOT

PROGRAM = Path(sys.executable).with_name("gpuward")
NODES, FAILED_ONE_IN, NOTICES_OF_A_NODE = 1000, 50, 9
# What Node Feature Discovery and a kubelet put on a Node.
LABELS = {f"feature.node.kubernetes.io/cpu-cpuid.FEATURE{number}": "true" for number in range(100)}
IMAGES = [
    {"names": [f"example.com/team/image{n}@sha256:{n:064}", f"example.com/team/image{n}:v1"]}
    for n in range(50)
]


def timed(runs, *words):
    seconds = []
    for _ in range(runs):
        began = time.monotonic()
        done = subprocess.run([PROGRAM, *words], capture_output=True, env=clean_environment())
        seconds.append(time.monotonic() - began)
        assert done.stdout, done.stderr
    return statistics.median(seconds), max(seconds), done.stdout.decode()


def start_up(_folder):
    median, longest, _ = timed(21, "--help")
    yield "--help, median and longest of 21", f"{median * 1000:.0f} ms, {longest * 1000:.0f} ms"


def create_node(cluster, number):
    faults = [] if number % FAILED_ONE_IN else [fleet.fault()]
    node = fleet.reported_node(f"gpu-{number:04}", faults, labels=LABELS)
    node["status"]["images"] = IMAGES
    cluster.create("/api/v1/nodes", node)


def fleet_status(_folder):
    manifest = yaml.safe_load_all((ROOT / "deploy/gpuward.yaml").read_text())
    daemon_set = next(thing for thing in manifest if thing and thing["kind"] == "DaemonSet")
    del daemon_set["spec"]["template"]["spec"]["priorityClassName"]
    with start_cluster() as cluster:
        cluster.create("/api/v1/namespaces", {"metadata": {"name": "gpuward"}})
        owner = cluster.create("/apis/apps/v1/namespaces/gpuward/daemonsets", daemon_set)

        def join(number):
            create_node(cluster, number)
            fleet.agent_pod(cluster, "gpuward", owner, f"gpu-{number:04}")
            first = "validation.passed" if number % FAILED_ONE_IN else "fault.raised"
            for kind in (first, *["notice"] * NOTICES_OF_A_NODE):
                event = fleet.node_event(f"gpu-{number:04}", kind, time.time(), "Some words. " * 25)
                cluster.create(EVENTS_PATH, event)

        fleet.for_each(join, range(NODES))
        size = len(json.dumps(cluster.node("gpu-0001"), separators=(",", ":"))) / 1024
        kubeconfig = f"kubernetes.kubeconfig={cluster.kubeconfig}"
        median, longest, text = timed(5, "fleet", "status", "--set", kubeconfig)
        *of_events, events = timed(5, "fleet", "events", "--set", kubeconfig)
    assert events.count("fault.raised") == NODES // FAILED_ONE_IN
    assert f"{NODES}: 20 failed, 980 healthy" in text
    what = f"fleet status, {NODES} Nodes of {size:.0f} KiB, median and longest of 5"
    yield what, f"{median:.2f} s, {longest:.2f} s"
    what = f"fleet events, {NODES * (NOTICES_OF_A_NODE + 1):,} Events, median and longest of 5"
    yield what, "{:.2f} s, {:.2f} s".format(*of_events)
