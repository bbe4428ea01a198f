"""A fleet's load on one real API server, as its audit log counts it.

Each reconciler is the agent's whole cluster side, watches and Events included, with a pod-bound
token of the installed chart. Only its verdicts are made up. $RECONCILERS sets how many there are.
"""

import asyncio
import contextlib
import itertools
import logging
import multiprocessing
import os
import threading
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from urllib3.connection import HTTPSConnection

from gpuward.cluster import names, node_sync
from gpuward.cluster.api import Api
from gpuward.cluster.api_types import MERGE_PATCH
from gpuward.cluster.budget_limits import BudgetLimits
from gpuward.cluster.mirror import Mirror
from gpuward.cluster.watch import WatchedList
from gpuward.config import load
from gpuward.config.schema import InForce
from gpuward.health.observations import NodeAnnotations, QuarantineChange
from gpuward.model.events import cloud_event
from gpuward.model.quarantine import describe_change
from gpuward.util.tasks import run as run_with_daemon_threads
from tests.support import helm
from tests.support.cluster import start_cluster
from tests.support.tools import eventually
from tests.support.verdicts import FAILED, WELL

NODES = int(os.environ.get("RECONCILERS", "1000"))
PROCESSES = 10
DAEMON_SET = {"status": {"desiredNumberScheduled": NODES}}
CAP = BudgetLimits().cap_for([DAEMON_SET])
IDLE_SECONDS = node_sync.RESYNC_SECONDS  # So every reconciler makes a pass.
QUIET_SECONDS = 10
READS = ("get", "list", "watch")


class Member:
    """One node of the fleet, which stands in for the agent's health loop."""

    def __init__(self, kubeconfig):
        self.name = kubeconfig.name
        self.wanted = WELL
        self.started = asyncio.Event()
        settings = load(None, [f"node={self.name}"], {})
        self.mirror = Mirror(kubeconfig, self.name, settings.kubernetes.namespace)
        self.sync = node_sync.NodeSync(
            self.mirror, InForce(settings), None, lambda: self.wanted, self.observe, lambda _: None
        )

    def observe(self, observation):
        match observation:
            case NodeAnnotations():
                self.started.set()
            case QuarantineChange(before, after) if before:
                self.announce(before, after)

    def announce(self, before, after):
        if change := describe_change(before, after, self.wanted.verdict):
            about = {"event_id": uuid.uuid4().hex, "node": self.name, "wall": time.time()}
            self.sync.add_event(cloud_event(change[0], self.name, change[1], **about))


def host(kubeconfigs, orders):
    """A process's share of the fleet. Each order is the set of nodes that have failed."""

    async def run():
        members = [Member(kubeconfig) for kubeconfig in kubeconfigs]
        async with asyncio.TaskGroup() as tasks:
            for member in members:
                tasks.create_task(member.mirror.run())
                tasks.create_task(member.sync.run())
                await member.started.wait()  # As in a rollout, a few at a time.
            while True:
                failed = await asyncio.to_thread(orders.recv)
                for member in members:
                    wanted = FAILED if member.name in failed else WELL
                    if wanted is not member.wanted:
                        member.wanted = wanted
                        member.sync.wake()

    # Agents do not share an OpenSSL, whose locks thrash under a hundred handshakes at once.
    connect, one_at_a_time = HTTPSConnection.connect, threading.Lock()

    def connect_in_turn(connection):
        with one_at_a_time:
            connect(connection)

    HTTPSConnection.connect = connect_in_turn
    logging.disable(logging.WARNING)
    run_with_daemon_threads(run())


@contextlib.contextmanager
def hosts(kubeconfigs):
    """Yields a function that gives them all an order."""
    context, pipes = multiprocessing.get_context("spawn"), []
    with contextlib.ExitStack() as stack:
        for number in range(PROCESSES):
            theirs, ours = context.Pipe(duplex=False)
            process = context.Process(target=host, args=(kubeconfigs[number::PROCESSES], theirs))
            process.start()
            stack.callback(process.join)
            stack.callback(process.kill)
            pipes.append(ours)
        yield lambda failed: [pipe.send(failed) for pipe in pipes]


class Witness:
    """A watch of every change of every Node, so that no moment above the cap is missed."""

    def __init__(self, cluster):
        self.most_tainted, self._lock = 0, threading.Lock()
        with self._lock:
            api = Api(cluster.kubeconfig)
            self.nodes = WatchedList(api, "/api/v1/nodes", {}, self._changed, self._slim)

    def _slim(self, node):
        taints = [taint["key"] for taint in node["spec"].get("taints", [])]
        reasons = {found["type"]: found["reason"] for found in node["status"]["conditions"]}
        return node["metadata"]["name"], names.UNHEALTHY_TAINT in taints, reasons

    def _changed(self):
        with self._lock:
            self.most_tainted = max(self.most_tainted, len(self.tainted()))

    def tainted(self):
        return {name for name, is_tainted, _ in self.nodes.values if is_tainted}

    def reasons(self):
        return Counter(reasons.get(names.CONDITION) for _, _, reasons in self.nodes.values)


def enrol(cluster, folder, number):
    name = f"node-{number}"
    cluster.create_node(name)
    token = cluster.token_on(name)
    return cluster.kubeconfig_with(token, folder / name)


def tally(entries, seconds):
    kinds = Counter(
        f"{entry['verb']} {entry.get('objectRef', {}).get('resource', 'discovery')}"
        for entry in entries
        if entry["stage"] == "RequestReceived"
    )
    writes = sum(count for kind, count in kinds.items() if not kind.startswith(READS))
    codes = Counter(entry.get("responseStatus", {}).get("code", 0) for entry in entries)
    refused = [f"{count} got {code}" for code, count in sorted(codes.items()) if code >= 400]
    details = ", ".join([*(f"{count} {kind}" for kind, count in kinds.most_common()), *refused])
    return writes, f"{seconds:.1f} s, {kinds.total()} requests, {writes} writes ({details or '-'})"


def measure(folder):
    with start_cluster() as cluster:
        helm.install(cluster)
        path = "/apis/apps/v1/namespaces/gpuward/daemonsets/gpuward/status"
        assert cluster.request("PATCH", path, DAEMON_SET, MERGE_PATCH)[0] == 200
        with ThreadPoolExecutor(4) as pool:
            kubeconfigs = list(pool.map(lambda n: enrol(cluster, folder, n), range(NODES)))
        everyone, witness, seen = {path.name for path in kubeconfigs}, Witness(cluster), [0]

        def new_entries():
            entries = cluster.audited("gpuward", "gpuward")[seen[0] :]
            seen[0] += len(entries)
            return entries

        def settle(tainted, **reasons):
            """The time until the Nodes say so, and the requests until no more is written."""
            began = time.monotonic()
            eventually(
                lambda: tainted(witness.tainted()) and witness.reasons() == Counter(reasons),
                f"the conditions {reasons}",
                timeout=600,
                pause=0.1,
            )
            took, batches = time.monotonic() - began, []
            while not batches or tally(batches[-1], 0)[0]:
                time.sleep(QUIET_SECONDS)
                batches.append(new_entries())
            assert set(cluster.slots("gpuward")) == witness.tainted()
            return tally(list(itertools.chain(*batches)), took)[1]

        def idle():
            time.sleep(IDLE_SECONDS)
            writes, text = tally(new_entries(), IDLE_SECONDS)
            assert writes == 0, text
            return text

        def is_full(tainted):
            return len(tainted) == CAP

        title, well = f"{NODES} reconcilers", {"NoDeviceFailed": NODES}
        with hosts(kubeconfigs) as fail:
            yield (
                f"{title}: start, {PROCESSES} at a time",
                settle(lambda tainted: not tainted, **well),
            )
            yield f"{title}: idle and well", idle()
            fail(everyone)
            failed = {"DeviceFailed": CAP, "QuarantineWithheld": NODES - CAP}
            yield f"{title}: all fail at once", settle(is_full, **failed)
            yield f"{title}: idle, {NODES - CAP} waiting for a slot", idle()
            fail(everyone - {min(witness.tainted())})
            failed |= {"NoDeviceFailed": 1, "QuarantineWithheld": NODES - CAP - 1}
            yield f"{title}: one slot passes on", settle(is_full, **failed)
            fail(set())
            yield f"{title}: all recover at once", settle(lambda tainted: not tainted, **well)
        witness.nodes.stop()
    assert witness.most_tainted == CAP
    yield f"{title}: most tainted at any moment", f"{witness.most_tainted}, with a cap of {CAP}"
