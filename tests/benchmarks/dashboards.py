"""The rules and the dashboards on a real Prometheus that scrapes 8,000 GPUs.

One real agent's page, of 8 simulated H100s with a pod and a NIC each, is served under 1,000 names.
To fit a small machine, all but the node on the Node dashboard serve only what is read of them.
"""

import contextlib
import json
import re
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

from gpuward.sim.node import SimulatedNode
from tests.benchmarks.exporters import running
from tests.support import tools
from tests.support.alerting import RULE_FILES, shipped_rules
from tests.support.dashboards import BOARDS, fill, panels, ranges, selectors
from tests.support.kubelet import devices, message, pod, serving
from tests.support.prometheus import DIRECT, prometheus

NODES, NAMESPACES, FAILED_EVERY = 1000, 50, 100
CHOSEN = "node-0"
INTERVAL, RANGE, REPEATS = 30, 6 * 3600, 3
GRAFANA = {"__interval": f"{INTERVAL}s", "__interval_ms": INTERVAL * 1000, "__rate_interval": "2m"}


class _Pages(BaseHTTPRequestHandler):
    def do_GET(self):
        number = int(self.path.lstrip("/"))
        healthy, failed, whole = self.server.pages
        page = healthy if number % FAILED_EVERY else failed if number else whole
        page = page.replace(b'"test-node"', b'"node-%d"' % number)
        page = page.replace(b'"GPU-', b'"GPU-%d-' % number).replace(b'"job-', b'"job-%d-' % number)
        page = page.replace(b'"default"', b'"team-%d"' % (number % NAMESPACES))
        self.send_response(200)
        self.send_header("Content-Type", "text/plain; version=0.0.4")
        self.end_headers()
        self.wfile.write(page)

    def log_message(self, *_):
        pass


class _Site(HTTPServer):
    request_queue_size = NODES

    def __init__(self, agents):
        super().__init__(("127.0.0.1", 0), _Pages)
        self._agents, self._due = agents, 0
        self._read_of_all = tuple(
            {
                selector.name.encode() + b"{"
                for expression, _ in _everything()
                for selector, _ in selectors(expression)
                if CHOSEN not in str(selector)
            }
        )
        self.service_actions()

    def service_actions(self):
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + INTERVAL / 10
            whole = [agent.request("/metrics")[2] for agent in self._agents]
            self.pages = [*map(self._cut, whole), whole[-1]]

    def _cut(self, page):
        lines = page.splitlines(keepends=True)
        return b"".join(line for line in lines if line.startswith(self._read_of_all))


@contextlib.contextmanager
def _fleet(folder):
    """The scrape job."""
    with contextlib.ExitStack() as stack:
        agents = []
        for name in ("healthy", "failed"):
            node, socket = SimulatedNode(folder / name), folder / f"{name}.sock"
            gpus = node.add("h100", 8)
            node.add_rails(gpus)
            node.host.add_memory()
            uuids = [gpu.uuid.decode() for gpu in gpus.devices]
            pods = (pod(f"job-{n}", devices("nvidia.com/gpu", id_)) for n, id_ in enumerate(uuids))
            stack.enter_context(serving(socket, {"List": message(*pods)}))
            node.set_in_motion()
            agent = stack.enter_context(running(node, f"kubernetes.pod_resources_socket={socket}"))
            agent.until(lambda page: page.values("workload_energy_joules_total"))
            agents.append(agent)
        node.xid(0, 48)
        site = stack.enter_context(_Site(agents))
        threading.Thread(target=site.serve_forever, daemon=True).start()
        stack.callback(site.shutdown)
        targets = [
            {
                "targets": [f"127.0.0.1:{site.server_port}"],
                "labels": {"__metrics_path__": f"/{n}", "instance": f"node-{n}"},
            }
            for n in range(NODES)
        ]
        yield {"job_name": "gpuward", "static_configs": targets}


def _queries(board, shown):
    """(expression, whether it is instant) of these panels."""
    return [
        (fill(board, target["expr"], CHOSEN, **GRAFANA), target["instant"])
        for panel in shown
        for target in panel.get("targets", ())
    ]


def _rules():
    return [(rule["expr"], True) for rule in shipped_rules()]


def _everything():
    shown = (query for board in BOARDS.values() for query in _queries(board, panels(board)))
    return [*_rules(), *shown]


def _histories():
    """How many seconds back each selector is read."""
    for expression, instant in _everything():
        if instant:
            yield from ranges(expression)
        else:
            yield from ((selector, RANGE) for selector, _ in selectors(expression))


def _write_past(server, now, until, path):
    """Whatever is read over a range gets a past of that length, in which counters rise."""
    wanted = {}
    for selector, seconds in sorted(_histories(), key=lambda pair: pair[1]):
        present = str(selector).partition(" offset ")[0]
        for row in server.api("query", query=present, time=now)["result"]:
            wanted[tuple(sorted(row["metric"].items()))] = (int(seconds), float(row["value"][1]))
    with path.open("w") as past:
        for pairs, (seconds, value) in wanted.items():
            labels = dict(pairs)
            name = labels.pop("__name__")
            inner = ",".join(f"{label}={json.dumps(text)}" for label, text in labels.items())
            slope = value / seconds if name.endswith("_total") else 0
            past.writelines(
                f"{name}{{{inner}}} {value - slope * ago:g} {until - ago}\n"
                for ago in range(seconds, 0, -INTERVAL)
            )
        past.write("# EOF\n")


def cpu_seconds(server):
    with DIRECT.open(f"{server.url}/metrics") as page:
        return float(re.search(rb"^process_cpu_seconds_total (.+)", page.read(), re.MULTILINE)[1])


def _figures(server, now, queries):
    """CPU time, because the machine may be busy with other work."""
    samples, before = 0, cpu_seconds(server)
    for expression, instant in queries * REPEATS:
        when = {"time": now} if instant else {"start": now - RANGE, "end": now, "step": INTERVAL}
        found = server.api("query" if instant else "query_range", query=expression, stats=1, **when)
        samples += found["stats"]["samples"]["totalQueryableSamples"]
    took = (cpu_seconds(server) - before) / REPEATS
    return f"{len(queries)} queries, {samples // REPEATS:,} samples, {took:.2f} s of CPU"


def _scrape_and_record(folder):
    """Leaves Prometheus's data in the folder, and returns the time of its end."""
    began = int(time.time())
    with contextlib.ExitStack() as stack:
        config = {"rule_files": RULE_FILES, "scrape_configs": [stack.enter_context(_fleet(folder))]}
        server = stack.enter_context(prometheus(folder, interval=f"{INTERVAL}s", **config))
        for sign in (
            f"count(gpuward:holder:power_watts) == {NODES * 8}",
            f"count(gpuward:namespace:power_watts) == {NAMESPACES}",
            f"sum(gpuward:fleet:devices) == {NODES * 8}",
            f'count(ALERTS{{alertname="GpuwardDeviceFailed"}}) == {NODES // FAILED_EVERY}',
        ):
            tools.eventually(lambda sign=sign: server(sign), sign, timeout=600, pause=5)
        now = int(time.time())
    with _at_rest(folder) as server:
        _write_past(server, now, began, folder / "past")
    backfill = ["tsdb", "create-blocks-from", "openmetrics", "-q", "--max-block-duration=24h"]
    subprocess.run([tools.require("promtool"), *backfill, "past", "data"], cwd=folder, check=True)
    return now


@contextlib.contextmanager
def _at_rest(folder):
    with prometheus(folder) as server:
        tools.eventually(lambda: server("vector(1)"), "Prometheus", timeout=600, pause=1)
        yield server


def query_times(folder):
    now = _scrape_and_record(folder)
    with _at_rest(folder) as server:
        scraped, recorded = (
            int(server.api("query", query=count, time=now)["result"][0]["value"][1])
            for count in ("sum(scrape_samples_scraped)", 'count({__name__=~"gpuward:.*"})')
        )
        yield f"Series of {NODES * 8} GPUs", f"{scraped:,} scraped, {recorded:,} recorded"
        yield "Every rule's query", _figures(server, now, _rules())
        for board in BOARDS.values():
            yield board["title"], _figures(server, now, _queries(board, board["panels"]))
            for row in (row for row in board["panels"] if row.get("collapsed")):
                queries = _queries(board, row["panels"])
                yield f"{board['title']}, its closed row", _figures(server, now, queries)
