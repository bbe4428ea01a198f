"""Many reconcilers on one real API server."""

import contextlib
import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from types import SimpleNamespace

import pytest

from gpuward.cluster import budget, read_ahead
from gpuward.cluster.api import Api
from gpuward.cluster.api_types import ApiError
from gpuward.cluster.budget_limits import BudgetLimits
from gpuward.cluster.fleet import set_mode
from gpuward.cluster.reconciler import ReconcileOptions, Reconciler, WatchedState
from gpuward.config import load
from gpuward.config.pools import pool_for
from gpuward.model.quarantine import Mode
from tests.support.cluster import LEASES, start_cluster
from tests.support.tools import eventually
from tests.support.verdicts import CUT_OFF, CUT_OFF_AND_FAILED, FAILED, WELL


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

    def once(self, name, wanted, dies=bool, mode=Mode.ENFORCE, pools=(), **limits):
        """A new reconciler, as after a restart."""
        self.api.local.dies = dies
        node = self.api.get(f"/api/v1/nodes/{name}")
        pool = pool_for(pools, node["metadata"]["labels"])
        limits = BudgetLimits(**limits, pools=pools, pool=pool)
        reconciler = Reconciler(
            self.api, ReconcileOptions(name, self.namespace, mode, limits=limits)
        )
        reconciler.reconcile(WatchedState(node), wanted)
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
            if any(
                taint["key"] == "gpuward.io/unhealthy" for taint in node["spec"].get("taints", [])
            )
        )

    def slots(self):
        return self.holders("gpuward-slot-")

    def holders(self, prefix):
        leases = self.cluster.items(LEASES(self.namespace))
        named = (lease for lease in leases if lease["metadata"]["name"].startswith(prefix))
        return sorted(lease["spec"]["holderIdentity"] for lease in named)

    def pools(self, **limits):
        """For each name, an entry of `pools` with those limits, for our Nodes with that `pool`."""
        listed = [
            {
                "name": name,
                "match": {"fleet": self.namespace, "pool": name},
                "settings": {"quarantine": its_limits},
            }
            for name, its_limits in limits.items()
        ]
        return tuple(load(None, [f"pools={json.dumps(listed)}"], {}).pools)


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

    def read_ahead(self, well_node):
        """Returns the Node, once the reads have ended."""
        self.requests(WELL, well_node)
        node = self.reconciler.client.get()
        self.reconciler.read_ahead(node)
        ahead = self.reconciler._ahead
        wait([ahead.mode, ahead.caps, ahead.slots])
        return node


def test_reads_that_were_made_ahead_are_not_repeated_and_keep_the_cap(fleet, cluster, monkeypatch):
    monkeypatch.setattr(read_ahead, "FRESH_SECONDS", 3600)
    agents = {name: Counted(fleet, name, max_nodes=1) for name in fleet.add(2)}
    nodes = [agent.read_ahead(cluster.node(name)) for name, agent in agents.items()]
    for agent, node in zip(agents.values(), nodes, strict=True):  # Each has seen a free slot.
        assert agent.requests(FAILED, node)[0] == ("POST", "leases")
    assert fleet.tainted() == fleet.slots() == [*agents][:1]


@pytest.mark.parametrize("is_too_old", [True, False])
def test_reading_ahead_misses_no_turn_of_the_switch(fleet, cluster, monkeypatch, is_too_old):
    monkeypatch.setattr(read_ahead, "FRESH_SECONDS", 0 if is_too_old else 3600)
    (name,) = fleet.add(1)
    agent = Counted(fleet, name)
    set_mode(fleet.api, fleet.namespace, Mode.ENFORCE if is_too_old else Mode.OFF)
    node = agent.read_ahead(cluster.node(name))
    set_mode(fleet.api, fleet.namespace, Mode.OFF)
    agent.requests(FAILED, node)  # The watch has seen nothing of it.
    assert fleet.tainted() == fleet.slots() == []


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


# Pools.


@pytest.mark.parametrize("kill_rate", [0, 0.05])
def test_both_caps_hold_when_pools_and_nodes_in_none_all_race(fleet, kill_rate):
    train, serve, rest = fleet.add(12, pool="train"), fleet.add(12, pool="serve"), fleet.add(2)
    pools = fleet.pools(train={"max_nodes": 2}, serve={"max_nodes": 50})
    fleet.race(train + serve + rest, FAILED, kill_rate, pools=pools, max_nodes=6)
    tainted = fleet.tainted()
    assert len(tainted) == 6
    assert fleet.slots() == tainted
    assert fleet.holders("gpuward-pool-slot-train") == [one for one in tainted if one in train]
    assert fleet.holders("gpuward-pool-slot-serve") == [one for one in tainted if one in serve]
    assert len(fleet.holders("gpuward-pool-slot-train")) <= 2

    fleet.race(serve + rest, WELL, kill_rate, pools=pools, max_nodes=6)
    fleet.race(train, FAILED, kill_rate, pools=pools, max_nodes=6)
    assert len(fleet.tainted()) == 2
    fleet.race(train, WELL, kill_rate, pools=pools, max_nodes=6)
    assert fleet.holders("") == fleet.tainted() == []


def test_the_report_names_the_budget_that_is_full(fleet):
    (first, second), (third, fourth) = fleet.add(2, pool="a"), fleet.add(2, pool="b")
    limits = {"pools": fleet.pools(a={"max_nodes": 1}, b={}), "max_nodes": 2}
    said = [fleet.once(one, FAILED, **limits).summary for one in (first, second, third, fourth)]
    assert said[1] == "quarantine is withheld: pool a's budget is used up"
    assert said[3] == "quarantine is withheld: the fleet's budget is used up"
    assert fleet.holders("") == [first, first, third]  # A pool with no limit has no Leases.


def test_a_pools_percentage_is_of_the_nodes_that_no_earlier_pool_takes(fleet, cluster):
    names = fleet.add(25, pool="a")
    for name in names[:5]:
        cluster.label(name, {"spare": "yes"})
    (spare,) = load(None, ["pools=[{name: spare, match: {spare: yes}}]"], {}).pools
    pools = (spare, *fleet.pools(a={"max_percent": 20}))
    assert fleet.race(names[5:13], FAILED, pools=pools).count("applied") == 4


def test_a_pool_reaches_across_the_values_of_the_pool_label(fleet):
    east, west = fleet.add(4, pool="a", zone="east"), fleet.add(4, pool="a", zone="west")
    limits = {"pools": fleet.pools(a={"max_nodes": 3}), "max_nodes": 2, "pool_label": "zone"}
    fleet.race(east + west, FAILED, **limits)
    for name in east + west:  # Those that a slot which was then given back has kept waiting.
        fleet.once(name, FAILED, **limits)
    assert sorted(len(set(zone) & set(fleet.tainted())) for zone in (east, west)) == [1, 2]


def test_a_tainted_node_counts_in_the_pool_that_it_moves_to_even_above_the_cap(fleet, cluster):
    (mover,), (holder, waiting) = fleet.add(1, pool="a"), fleet.add(2, pool="b")
    pools = fleet.pools(a={"max_nodes": 1}, b={"max_nodes": 1})
    fleet.race([mover, holder], FAILED, pools=pools)
    cluster.label(mover, {"pool": "b"})
    for step in range(100):
        with contextlib.suppress(KilledError):
            fleet.once(mover, FAILED, iter([False] * step + [True]).__next__, pools=pools)
            break
        assert mover in fleet.holders("gpuward-pool-slot")
    assert fleet.holders("gpuward-pool-slot") == fleet.holders("gpuward-pool-slot-b")
    assert fleet.holders("gpuward-pool-slot") == fleet.tainted() == [mover, holder]
    fleet.once(holder, WELL, pools=pools)
    assert fleet.once(waiting, FAILED, pools=pools).full_pool == "b"
    fleet.once(mover, FAILED, pool_label="pool")  # The pools are gone, and the budget is split.
    assert (fleet.holders(""), fleet.holders("gpuward-slot-all")) == ([mover], [])


def test_nothing_is_done_by_the_settings_of_a_pool_that_the_node_has_left(fleet, cluster):
    (name,) = fleet.add(1, pool="b")
    pools = fleet.pools(a={}, b={"mode": "observe"})
    Counted(fleet, name, pools=pools, pool=pools[0]).requests(FAILED, cluster.node(name))
    assert fleet.holders("") == fleet.tainted() == []


def test_an_observing_pool_shows_what_its_budget_would_allow(fleet):
    names, pools = fleet.add(5, pool="a"), fleet.pools(a={"max_nodes": 2})
    assert fleet.race(names, FAILED, mode=Mode.OBSERVE, pools=pools).count("applied") == 2
    assert fleet.race(names, FAILED, pools=pools).count("applied") == 2
    assert fleet.holders("") == sorted(fleet.tainted() * 2)


# A switch's reboot.

AVOIDED = ["gpuward.io/degraded=rdma-port-down:PreferNoSchedule"]


def test_a_dead_switch_leaves_half_of_the_budget_to_broken_hardware(fleet, cluster):
    names = fleet.add(16)
    assert fleet.race(names, CUT_OFF, max_nodes=5).count("applied") == 2
    waiting = sorted(set(names) - set(fleet.tainted()))
    assert cluster.taints(waiting[0]) == AVOIDED
    assert fleet.once(waiting[0], CUT_OFF, max_nodes=5).cause == "network"
    assert fleet.race(waiting, CUT_OFF_AND_FAILED, max_nodes=5).count("applied") == 3
    assert fleet.slots() == fleet.tainted()
    fleet.race(names, WELL)
    assert (fleet.slots(), [cluster.taints(name) for name in names]) == ([], [[]] * 16)


def test_it_never_takes_the_last_slots_after_broken_hardware_has_taken_the_first(fleet):
    names = fleet.add(6)
    fleet.race(names[:2], FAILED, max_nodes=4)
    assert set(fleet.race(names[2:], CUT_OFF, max_nodes=4)) == {"withheld"}


def test_a_budget_of_one_is_kept_for_a_gpu_which_need_not_wait_for_it(fleet, cluster):
    (name,) = fleet.add(1)
    agent = Counted(fleet, name, max_nodes=1)
    agent.requests(CUT_OFF, cluster.node(name))
    assert (cluster.taints(name), agent.requests(CUT_OFF, cluster.node(name))) == (AVOIDED, [])
    agent.requests(CUT_OFF_AND_FAILED, cluster.node(name))
    assert (len(cluster.taints(name)), fleet.tainted()) == (1, [name])
    fleet.once(name, WELL)
    assert fleet.once(name, CUT_OFF, max_nodes=1, network_percent=100).standing == "applied"


def test_a_pools_own_budget_is_kept_for_broken_hardware_too(fleet):
    names, pools = fleet.add(6, pool="train"), fleet.pools(train={"max_nodes": 4})
    assert fleet.race(names, CUT_OFF, pools=pools).count("applied") == 2
