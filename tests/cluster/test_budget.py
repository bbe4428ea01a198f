"""Many reconcilers on one real API server."""

import contextlib
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from gpuward.cluster import budget
from gpuward.cluster.api import Api
from gpuward.cluster.api_types import ApiError
from gpuward.cluster.budget import BudgetLimits
from gpuward.cluster.reconciler import ReconcileOptions, Reconciler, WatchedState
from gpuward.model.quarantine import Mode
from tests.support.cluster import LEASES, start_cluster
from tests.support.tools import eventually
from tests.support.verdicts import FAILED, WELL


class KilledError(BaseException):
    pass


class MortalApi(Api):
    """A client whose caller dies just before, or just after, a request when `dies` says so."""

    local = threading.local()

    def _call(self, *arguments, **options):
        self._maybe_die()
        answer = super()._call(*arguments, **options)
        self._maybe_die()
        return answer

    def _maybe_die(self):
        if getattr(self.local, "dies", bool)():
            raise KilledError


@pytest.fixture(scope="module")
def cluster():
    with start_cluster(controllers=["garbage-collector-controller"]) as running:
        yield running


class Fleet:
    """Some Nodes that share a budget, and reconcilers for them."""

    def __init__(self, cluster, namespace):
        self.cluster, self.namespace = cluster, namespace
        self.api = MortalApi(cluster.kubeconfig)

    def add(self, count, **labels):
        stem = "-".join((self.namespace, *labels.values()))
        names = [f"{stem}-{number}" for number in range(count)]
        with ThreadPoolExecutor(8) as pool:
            list(
                pool.map(
                    lambda name: self.cluster.create_node(
                        name, labels={"fleet": self.namespace, **labels}
                    ),
                    names,
                )
            )
        return names

    def once(self, name, wanted, dies=bool, mode=Mode.ENFORCE, **limits):
        """A new reconciler, as after a restart."""
        self.api.local.dies = dies
        reconciler = Reconciler(
            self.api, ReconcileOptions(name, self.namespace, mode, limits=BudgetLimits(**limits))
        )
        reconciler.reconcile(WatchedState(self.api.get(f"/api/v1/nodes/{name}")), wanted)
        return reconciler.quarantine

    def race(self, names, wanted, kill_rate=0, **options):
        start = threading.Barrier(len(names))

        def live(name):
            chance = random.Random(name)
            start.wait()
            while True:
                with contextlib.suppress(KilledError, ApiError):
                    return self.once(name, wanted, lambda: chance.random() < kill_rate, **options)

        with ThreadPoolExecutor(len(names)) as pool:
            return [found.standing for found in pool.map(live, names)]

    def nodes(self):
        return self.cluster.items(f"/api/v1/nodes?labelSelector=fleet={self.namespace}")

    def tainted(self):
        return sorted(
            node["metadata"]["name"]
            for node in self.nodes()
            if any(taint["key"].startswith("gpuward") for taint in node["spec"].get("taints", []))
        )

    def slots(self):
        return self.cluster.slots(self.namespace)


@pytest.fixture
def fleet(cluster, name):
    return Fleet(cluster, name)


@contextlib.contextmanager
def another_writer(fleet, names):
    """Adds a taint of its own to each node in turn, and at the end checks that none was lost."""
    written, done, seen = {name: [] for name in names}, threading.Event(), []

    def write():
        chance = random.Random(0)
        while not done.is_set():
            seen.append(len(fleet.tainted()))
            for name in chance.sample(names, 10):
                node = fleet.cluster.node(name)
                taint = {"key": f"example.com/t{len(written[name])}", "effect": "NoSchedule"}
                patch = {
                    "metadata": {"resourceVersion": node["metadata"]["resourceVersion"]},
                    "spec": {"taints": [*node["spec"].get("taints", []), taint]},
                }
                if fleet.cluster.patch_node(name, patch) == 200:
                    written[name].append(taint)

    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write)
        try:
            yield seen
        finally:
            done.set()
        writing.result()
    assert any(written.values())
    for node in fleet.nodes():
        theirs = [taint for taint in node["spec"].get("taints", []) if "example" in taint["key"]]
        assert theirs == written[node["metadata"]["name"]]


@pytest.mark.parametrize("kill_rate", [0, 0.05])
def test_200_racing_for_10_slots_give_exactly_10_taints(fleet, kill_rate):
    names = fleet.add(200)
    with another_writer(fleet, names) as counts_seen:
        states = fleet.race(names, FAILED, kill_rate)
        assert (states.count("applied"), states.count("withheld")) == (10, 190)
        assert len(fleet.tainted()) == 10
        assert fleet.slots() == fleet.tainted()
        fleet.race(names, WELL, kill_rate)
        assert fleet.slots() == fleet.tainted() == []
    assert max(counts_seen) <= 10


@pytest.mark.parametrize(
    ("first", "second"), [(WELL, FAILED), (FAILED, WELL)], ids=["tainting", "lifting"]
)
def test_a_crash_at_every_step_leaves_no_taint_without_a_slot_and_strands_nothing(
    fleet, first, second
):
    (name,) = fleet.add(1)
    for step in range(100):
        fleet.once(name, first)
        assert fleet.slots() == fleet.tainted() == ([name] if first is FAILED else [])
        countdown = iter([False] * step + [True])
        try:
            fleet.once(name, second, countdown.__next__)
            break
        except KilledError:
            assert set(fleet.tainted()) <= set(fleet.slots())
    assert 8 < step < 99


def test_a_lowered_cap_admits_nobody_until_there_is_room(fleet):
    names = fleet.add(30)
    fleet.race(names[:8], FAILED, max_nodes=8)
    assert set(fleet.race(names, FAILED, max_nodes=3)[8:]) == {"withheld"}
    assert len(fleet.tainted()) == 8
    fleet.race(names[:6], WELL, max_nodes=3)
    fleet.race(names[8:], FAILED, max_nodes=3)
    assert len(fleet.tainted()) == len(fleet.slots()) == 3


def test_a_slot_left_by_a_crash_is_no_ticket_past_a_lowered_cap(fleet):
    first, second = fleet.add(2)
    fleet.once(first, FAILED)
    with pytest.raises(KilledError):
        fleet.once(second, FAILED, lambda: second in fleet.slots())
    assert fleet.once(second, FAILED, max_nodes=1).standing == "withheld"
    assert fleet.slots() == fleet.tainted() == [first]


def test_each_pool_has_its_own_budget(fleet):
    names = fleet.add(4, pool="a") + fleet.add(4, pool="b")
    states = fleet.race(names, FAILED, max_nodes=2, pool_label="pool")
    assert states[:4].count("applied") == states[4:].count("applied") == 2


@pytest.mark.parametrize(("size", "cap"), [(3, 1), (39, 3), (500, 10)])
def test_the_cap_follows_the_daemonset(fleet, cluster, name, size, cap):
    cluster.create("/api/v1/namespaces", {"metadata": {"name": name}})
    path = cluster.create_daemon_set(name, "gpuward")
    status = {"status": {"desiredNumberScheduled": size}}
    assert (
        cluster.request("PATCH", f"{path}/status", status, "application/merge-patch+json")[0] == 200
    )
    assert fleet.race(fleet.add(12), FAILED).count("applied") == cap


def test_observing_decides_as_enforcing_does_and_holds_up_nobody(fleet):
    names = fleet.add(12)
    observed = fleet.race(names[:8], FAILED, mode=Mode.OBSERVE, max_nodes=3)
    assert (observed.count("applied"), observed.count("withheld"), fleet.tainted()) == (3, 5, [])
    assert fleet.race(names[8:], FAILED, max_nodes=3).count("applied") == 3


def test_deleting_a_node_frees_its_slot(fleet, cluster):
    kept, deleted = fleet.add(2)
    for name in (kept, deleted):
        fleet.once(name, FAILED)
    assert fleet.slots() == [kept, deleted]
    cluster.request("DELETE", f"/api/v1/nodes/{deleted}")
    eventually(lambda: deleted not in fleet.slots())
    assert fleet.slots() == [kept]  # The garbage collector has run, and has left this one.
    cluster.request("DELETE", f"/api/v1/nodes/{kept}")
    eventually(lambda: fleet.slots() == [])


class Counted(Api):
    """One long-lived reconciler, whose passes return the requests that they made."""

    def __init__(self, fleet, name, **limits):
        super().__init__(fleet.cluster.kubeconfig)
        options = ReconcileOptions(name, fleet.namespace, limits=BudgetLimits(**limits))
        self.reconciler, self.before_create = Reconciler(self, options), lambda: None

    def _call(self, method, path, *arguments, **options):
        self.made.append((method, path.rpartition("/")[2]))
        if method == "POST":
            self.before_create()
        return super()._call(method, path, *arguments, **options)

    def requests(self, wanted, node, **view):
        self.made = []
        self.reconciler.reconcile(WatchedState(node, **view), wanted)
        return self.made


def test_a_pass_lists_the_slots_once_and_a_trailing_watch_repeats_no_write(fleet, cluster):
    sick, well = fleet.add(2)
    assert Counted(fleet, sick).requests(FAILED, cluster.node(sick)).count(("GET", "leases")) == 1
    agent, old = Counted(fleet, well), cluster.node(well)
    assert agent.requests(WELL, old)[-2:] == [("PATCH", well), ("PATCH", "status")]
    assert agent.requests(WELL, old) == []
    cluster.label(well, {"gpuward.io/health": "tampered"})
    assert agent.requests(WELL, cluster.node(well)) == [("PATCH", well)]


def test_the_loser_of_a_race_does_not_try_every_slot(fleet, cluster):
    loser, *winners = fleet.add(6)
    agent = Counted(fleet, loser, max_nodes=5)
    agent.before_create = lambda: fleet.race(winners, FAILED, max_nodes=5)
    assert agent.requests(FAILED, cluster.node(loser)).count(("POST", "leases")) == 1
    assert fleet.tainted() == winners


def test_a_name_held_by_something_else_is_passed_over(fleet, cluster, name):
    cluster.create("/api/v1/namespaces", {"metadata": {"name": name}})
    cluster.create(LEASES(name), {"metadata": {"name": "gpuward-slot-all-0"}})
    assert sorted(fleet.race(fleet.add(2), FAILED, max_nodes=2)) == ["applied", "withheld"]


def test_a_waiting_node_asks_only_when_the_answer_may_have_changed(
    fleet, cluster, name, monkeypatch
):
    def requests(**view):
        return agent.requests(FAILED, cluster.node(waiting), **view)

    now = [0.0]
    monkeypatch.setattr(budget, "time", SimpleNamespace(monotonic=lambda: now[0]))
    holder, waiting = fleet.add(2)
    fleet.once(holder, FAILED)
    agent, full = Counted(fleet, waiting, max_nodes=1), cluster.items(LEASES(name))
    assert ("GET", "leases") in requests()
    assert requests() == []
    now[0] += budget.UNWATCHED_SECONDS
    assert requests(slots=full) == []
    assert ("GET", "leases") in requests()
    now[0] += max(budget.WATCHED_SECONDS)
    assert ("GET", "daemonsets") in requests(slots=full)
    assert ("GET", "leases") in requests(slots=[])
    assert fleet.tainted() == [holder]  # The watch alone admits nobody.
    fleet.once(holder, WELL)
    requests(slots=[])
    assert fleet.tainted() == fleet.slots() == [waiting]
