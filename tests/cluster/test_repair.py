"""A repair's side of the cluster, beside the real reconciler and on the real API server."""

import asyncio
import contextlib
import itertools
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
from msgspec.structs import replace

from gpuward.cli.fleet.cleanup.traces import CleanupScope, sweep
from gpuward.cluster import fleet, names
from gpuward.cluster.api import Api
from gpuward.cluster.api_types import MERGE_PATCH, STRATEGIC_PATCH
from gpuward.cluster.budget_limits import BudgetLimits
from gpuward.cluster.gpu_operator import DEPLOY, UPGRADE_LABEL
from gpuward.cluster.mirror import Mirror
from gpuward.cluster.node_sync import NodeSync
from gpuward.cluster.repair import pool, record
from gpuward.cluster.repair.interface import ClusterError, Hold, PoolCount, Record
from gpuward.cluster.repair.leases import RepairLeases
from gpuward.cluster.repair.service import Repairs
from gpuward.cluster.writer import WriterClaim
from gpuward.config import load
from gpuward.config.pools import Pool
from gpuward.config.schema import InForce
from gpuward.model.quarantine import DEFAULT_KEYS, Mode
from gpuward.model.repair import Phase, RepairStatus, Rung
from tests.support.cluster import CONTAINERS, LEASES, RULES
from tests.support.verdicts import FAILED, ONE_CARD_FAILED, WELL

PODS = "/api/v1/namespaces/default/pods"
UUID = FAILED.verdict.failed[0].uuid
STATUS = RepairStatus(
    incident="1",
    reason="xid-79",
    subjects=(),
    rung=Rung.RESET,
    phase=Phase.QUEUED,
    since=1,
    detail="x",
)
QUEUED = Record({"revision": 1}, STATUS)
HANDED_OVER = Record({}, replace(STATUS, rung=Rung.REPLACE, phase=Phase.HANDED_OVER))
PAUSED, UPGRADING = "paused-for-gpuward", "paused-for-driver-upgrade"
NUMBERS = itertools.count()


@pytest.fixture
def name(cluster):
    """That of a new Node, and of its agents' namespace."""
    fresh = f"node-{next(NUMBERS)}"
    cluster.create_node(fresh)
    cluster.create("/api/v1/namespaces", {"metadata": {"name": fresh}})
    return fresh


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.02)


class Side:
    """An agent's side of the cluster, with a verdict that the test sets."""

    def __init__(self, cluster, name, assignments, agent):
        given = [f"node={name}", f"kubernetes.namespace={name}", *assignments]
        self.desired, self.wakes = FAILED, 0
        self.mirror = Mirror(cluster.kubeconfig, name, name)
        claim, in_force = WriterClaim(agent, "boot", name), InForce(load(None, given, {}))
        self.sync = NodeSync(self.mirror, in_force, claim, lambda: self.desired, id, id)
        self.repairs = Repairs(self.mirror, self.sync)

    def wake(self):
        self.wakes += 1

    async def reconcile(self, desired=None):
        """Twice, since one pass may be under way already."""
        self.desired = desired or self.desired
        for _ in range(2):
            before = self.sync.reconciles
            self.sync.wake()
            await until(lambda before=before: self.sync.reconciles > before)

    async def is_woken_by(self, change):
        before = self.wakes
        change()
        await until(lambda: self.wakes > before)
        return await self.repairs.look()


@contextlib.asynccontextmanager
async def running(cluster, name, *assignments, agent="one", desired=FAILED):
    side = Side(cluster, name, assignments, agent)
    side.desired = desired
    tasks = [asyncio.create_task(part.run()) for part in (side.mirror, side.sync)]
    try:
        await until(lambda: side.mirror.has_synced)
        await side.reconcile()
        yield side
    finally:
        side.repairs.follow(None)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


def story(test):
    def run(cluster, name):
        asyncio.run(test(cluster, name))

    return run


def lease_holders(cluster, namespace):
    leases = cluster.items(f"{LEASES(namespace)}?labelSelector={names.REPAIR_LABEL}")
    return sorted(lease["spec"]["holderIdentity"] for lease in leases)


def operand_labels(cluster, name):
    labels = names.labels_of(cluster.node(name))
    return {key.removeprefix(DEPLOY): labels[key] for key in labels if key.startswith(DEPLOY)}


def add_pod(cluster, node, name, metadata=None, **spec):
    body = {"name": f"{node}-{name}", **(metadata or {})}
    cluster.create(
        PODS, {"metadata": body, "spec": {"nodeName": node, "containers": CONTAINERS} | spec}
    )
    return f"{PODS}/{node}-{name}"


def annotate(cluster, name, key, value):
    assert cluster.patch_node(name, {"metadata": {"annotations": {key: value}}}) == 200


@story
async def test_a_look_shows_each_thing_that_forbids_an_act_and_each_wakes_the_repair(cluster, name):
    async with running(cluster, name) as side:
        side.repairs.follow(side.wake)
        look = await side.repairs.look()
        assert (look.is_writer, look.is_node_tainted, look.has_slot) == (True, True, True)
        assert not any((look.has_lease, look.is_control_plane, look.upgrade, look.pods))

        labels = {"node-role.kubernetes.io/control-plane": "", UPGRADE_LABEL: "drain-required"}
        look = await side.is_woken_by(lambda: cluster.label(name, labels))
        assert look.is_control_plane
        assert "drain-required" in look.upgrade
        assert (await side.is_woken_by(lambda: add_pod(cluster, name, "job"))).pods
        api = Api(cluster.kubeconfig)
        look = await side.is_woken_by(lambda: fleet.set_mode(api, name, Mode.OBSERVE))
        assert look.mode is Mode.OBSERVE
        annotate(cluster, name, names.OVERRIDE_ANNOTATION, "true")
        assert (await side.repairs.look()).is_overridden  # With no wait for any watch.


@story
async def test_a_soft_taint_is_no_taint_and_a_standby_changes_nothing(cluster, name):
    async with running(cluster, name, "quarantine.effect=PreferNoSchedule") as side:
        assert not (await side.repairs.look()).is_node_tainted
        await side.repairs.save(QUEUED)
        assert await side.repairs.take_lease()
        async with running(cluster, name, agent="two") as standby:
            assert not (await standby.repairs.look()).is_writer
            with pytest.raises(ClusterError, match="another agent"):
                await standby.repairs.save(None)
        assert lease_holders(cluster, name) == [name]


@story
async def test_pods_are_told_apart_and_their_cards_found_with_no_kubelet(cluster, name):
    cluster.offer(name, {"gpu-0": {"uuid": UUID}, "gpu-1": {"uuid": "GPU-other"}})
    cluster.set_capacity(name, {"nvidia.com/gpu": 2})
    cluster.allocate(name, name, work=["gpu-0"], admin=["gpu-1"])
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "1"}
    gpu = [{**CONTAINERS[0], "resources": {"limits": {"nvidia.com/gpu": "1"}}}]
    hami = {"hami.io/vgpu-devices-allocated": "GPU-shared,NVIDIA,1000,30:;"}
    for pod, claim in (("claim", name), ("lost-claim", "none")):
        add_pod(cluster, name, pod, resourceClaims=[{"name": "c", "resourceClaimName": claim}])
    add_pod(cluster, name, "plugin", containers=gpu)
    add_pod(cluster, name, "greedy", containers=[*gpu, {**gpu[0], "name": "second"}])
    add_pod(cluster, name, "hami", {"annotations": hami}, containers=gpu)
    add_pod(cluster, name, "mirror", {"annotations": {"kubernetes.io/config.mirror": "1"}})
    add_pod(cluster, name, "precious", {"annotations": {names.DO_NOT_EVICT_ANNOTATION: "yes"}})
    for operand in ("dcgm", "driver", "client"):
        selector = {DEPLOY + operand: "true"}
        add_pod(cluster, name, operand, {"ownerReferences": [owner]}, nodeSelector=selector)
    own = {"name": f"{name}-agent", "labels": {"app.kubernetes.io/name": "gpuward"}}
    spec = {"nodeName": name, "containers": CONTAINERS, "nodeSelector": selector}
    cluster.create(f"/api/v1/namespaces/{name}/pods", {"metadata": own, "spec": spec})
    cluster.request("DELETE", add_pod(cluster, name, "leaving"))
    done = {"status": {"phase": "Succeeded"}}
    cluster.request("PATCH", f"{add_pod(cluster, name, 'done')}/status", done, MERGE_PATCH)

    async with running(cluster, name) as side:
        pods = {pod.name.removeprefix(f"{name}-"): pod for pod in (await side.repairs.look()).pods}

    def those(field):
        return {key: value for key, pod in pods.items() if (value := getattr(pod, field))}

    assert "done" not in pods
    assert those("cards") == {"claim": {UUID}, "hami": {"GPU-shared"}}
    assert those("may_use_any_card").keys() == {"plugin", "greedy", "lost-claim"}
    assert those("devices_asked") == {"plugin": 1, "hami": 1, "greedy": 2}
    assert those("is_daemon").keys() == {"mirror", "dcgm", "driver", "client", "agent"}
    assert those("operand") == {"dcgm": "dcgm"}  # Pausing `client` would end the agent.
    assert (*those("is_terminating"), *those("opts_out")) == ("leaving", "precious")


@story
async def test_a_reboot_taints_the_whole_node_until_it_is_over_and_evicts_nobody(cluster, name):
    cluster.set_capacity(name, {"nvidia.com/gpu": 0})
    cluster.offer(name, {"gpu-0": {"uuid": UUID}})
    effect, whole = "quarantine.effect=NoExecute", "gpuward.io/unhealthy=xid-48:NoSchedule"

    def rules():
        return cluster.items(f"{RULES}?labelSelector={names.NODE_LABEL}={names.digest(name)}")

    async with running(cluster, name, effect, desired=ONE_CARD_FAILED) as side:
        look = await side.repairs.look()
        assert (look.is_node_tainted, look.tainted_cards, look.has_slot) == (False, {UUID}, True)
        await side.repairs.save(replace(QUEUED, hold=Hold.KEEP))
        await side.reconcile(WELL)
        assert (cluster.taints(name), len(rules())) == ([], 1)
        await side.repairs.save(replace(QUEUED, hold=Hold.WHOLE_NODE))
        await side.reconcile(ONE_CARD_FAILED)
        assert (await side.repairs.look()).is_node_tainted
    # The Node alone tells a new run of the hold.
    async with running(cluster, name, effect, desired=WELL) as side:
        assert cluster.taints(name) == [whole]
        side.desired = ONE_CARD_FAILED
        await side.repairs.save(QUEUED)
        await side.reconcile()
        assert cluster.taints(name) == [whole]
        await side.reconcile(WELL)
        assert (cluster.taints(name), rules(), cluster.slots(name)) == ([], [], [])


def test_a_hold_that_nothing_renews_ends_and_a_garbled_record_holds_nothing():
    def node_with(text):
        return {"metadata": {"annotations": {names.REPAIR_ANNOTATION: text}}}

    node = node_with(record.text_of(Record({}, replace(STATUS, deadline=100), Hold.KEEP)))
    assert record.hold_on(node, 100 + record.HOLD_MARGIN) is Hold.KEEP
    assert record.hold_on(node, 101 + record.HOLD_MARGIN) is Hold.NONE
    for text in ("", "[1]", '{"hold": "new", "status": {"phase": "new"}}'):
        assert record.record_on(node_with(text)) == Record()


@story
async def test_a_lease_and_a_pause_are_found_again_from_the_node_alone(cluster, name):
    before = {"dcgm": "true", "device-plugin": "true", "dcgm-exporter": "false", "driver": "true"}
    cluster.label(name, {DEPLOY + key: value for key, value in before.items()})
    async with running(cluster, name) as side:
        assert await side.repairs.record() is None
        assert await side.repairs.take_lease()  # Before any save, as if the agent then died.
        await side.repairs.pause_operands(["dcgm", "dcgm-exporter", "driver", "client"])
        await side.reconcile()
        assert operand_labels(cluster, name) == before | {"dcgm": PAUSED}
        look = await side.repairs.look()
        assert (look.paused_operands, look.upgrade) == ({"dcgm"}, "")
    async with running(cluster, name) as side:
        assert operand_labels(cluster, name) == before
        assert await side.repairs.record() == Record()
        await side.repairs.save(None)
    assert lease_holders(cluster, name) == []
    assert record.text_on(cluster.node(name)) is None


@story
async def test_a_driver_upgrade_that_begins_during_a_pause_keeps_its_value(cluster, name):
    cluster.label(name, {f"{DEPLOY}dcgm": "true"})
    async with running(cluster, name) as side:
        await side.repairs.pause_operands(["dcgm"])
        cluster.label(name, {f"{DEPLOY}dcgm": f"{PAUSED}_{UPGRADING}"})
        await side.repairs.save(None)
        assert operand_labels(cluster, name) == {"dcgm": UPGRADING}
        # At its end the driver manager writes back what it read at its start.
        cluster.label(name, {f"{DEPLOY}dcgm": PAUSED})
        await until(lambda: operand_labels(cluster, name) == {"dcgm": "true"})


@story
async def test_a_waiting_node_is_woken_when_a_lease_is_free(cluster, name):
    others, other = RepairLeases(Api(cluster.kubeconfig), name), cluster.create_node(f"{name}-b")
    assert others.take(other, 1)
    async with running(cluster, name) as side:
        side.repairs.follow(side.wake)
        assert not (await side.repairs.look()).is_lease_free
        assert not await side.repairs.take_lease()
        await side.reconcile()
        assert (await side.is_woken_by(lambda: others.give_back(other))).is_lease_free
        assert await side.repairs.take_lease()
        assert (await side.repairs.look()).has_lease


def test_the_cap_holds_in_a_race_and_when_it_is_lowered(cluster, name):
    api = Api(cluster.kubeconfig)
    nodes = [cluster.create_node(f"{name}-{number}") for number in range(10)]

    def race(cap):
        with ThreadPoolExecutor(len(nodes)) as threads:
            won = list(threads.map(lambda node: RepairLeases(api, name).take(node, cap), nodes))
        assert sum(won) == len(lease_holders(cluster, name))
        return sum(won)

    assert race(0) == 0
    assert race(4) == 4
    for number, left in enumerate((3, 2, 2)):  # The lowest names come free first.
        assert cluster.request("DELETE", f"{LEASES(name)}/gpuward-repair-{number}")[0] == 200
        assert race(2) == left


def test_a_node_that_has_registered_anew_does_not_inherit_the_lease(cluster, name):
    leases = RepairLeases(Api(cluster.kubeconfig), name)
    assert leases.take(cluster.node(name), 1)
    cluster.request("DELETE", f"/api/v1/nodes/{name}")
    assert (leases.count(cluster.create_node(name)), leases.is_held) == (0, False)
    assert lease_holders(cluster, name) == []


@story
async def test_the_condition_comes_with_the_hand_over_keeps_its_time_and_goes(cluster, name):
    def condition():
        found = names.conditions_of(cluster.node(name))
        return next(one for one in found if one["type"] == names.REPLACEMENT_CONDITION)

    plain = {"Ready": "True", "GPUUnhealthy": "True"}
    asking = plain | {"GPUReplacementNeeded": "True", "AcceleratedHardwareReady": "False"}
    async with running(cluster, name, "repair.karpenter=aws") as side:

        async def conditions_after(saved):
            await side.repairs.save(saved)
            await side.reconcile()
            return cluster.conditions(name)

        dry_run = Record({}, replace(HANDED_OVER.status, dry_run=True))
        assert await conditions_after(dry_run) == plain
        assert await conditions_after(HANDED_OVER) == asking
        long_ago = {
            "type": names.REPLACEMENT_CONDITION,
            "lastTransitionTime": "2020-01-01T00:00:00Z",
        }
        path, patch = f"/api/v1/nodes/{name}/status", {"status": {"conditions": [long_ago]}}
        cluster.request("PATCH", path, patch, STRATEGIC_PATCH)
        reworded = Record({}, replace(STATUS, detail="anew"), needs_replacement=True)
        assert await conditions_after(reworded) == asking
        assert condition().items() >= {**long_ago, "message": "xid-79: anew"}.items()
        annotate(cluster, name, names.OVERRIDE_ANNOTATION, "true")
        await until(lambda: cluster.conditions(name) == plain)
        annotate(cluster, name, names.OVERRIDE_ANNOTATION, None)
        await until(lambda: cluster.conditions(name) == asking)
        assert await conditions_after(None) == plain


@story
async def test_a_clean_up_removes_all_of_a_repair_and_it_does_not_come_back(cluster, name):
    api = Api(cluster.kubeconfig)
    cluster.label(name, {f"{DEPLOY}dcgm": "true"})
    async with running(cluster, name, "repair.karpenter=azure") as side:
        await side.repairs.save(HANDED_OVER)
        await side.repairs.take_lease()
        await side.repairs.pause_operands(["dcgm"])
        await side.reconcile()
        assert len(cluster.conditions(name)) == 4
        fleet.set_mode(api, name, Mode.OFF)
        await until(lambda: side.sync.is_switched_off)
        for trace in sweep(api, CleanupScope(name, (), DEFAULT_KEYS, False)).traces:
            if trace.name == name or trace.kind == "Lease":
                trace.remove()
        with pytest.raises(ClusterError, match="switched off"):
            await side.repairs.save(QUEUED)
    assert not names.annotations_of(cluster.node(name))
    assert (cluster.conditions(name), cluster.slots(name)) == ({"Ready": "True"}, [])
    assert operand_labels(cluster, name) == {"dcgm": "true"}


def test_failed_nodes_are_counted_by_pool_without_drills_and_no_further_than_needed(cluster, name):
    drill = msgspec.json.encode([replace(FAILED.verdict.failed[0], drill=True)]).decode()
    healths = {"a": ["failed"] * 4 + ["healthy"], "b": ["failed"] + ["healthy"] * 9}
    for rack, its in healths.items():
        for number, health in enumerate(its):
            labels = {name: rack, names.HEALTH_LABEL: health}
            cluster.create_node(f"{name}-{rack}{number}", labels=labels)
    annotate(cluster, f"{name}-a3", names.FAULTS_ANNOTATION, drill)
    cluster.create_node(f"{name}-no-gpu", labels={name: "a"})

    def count(node, **limits):
        api, own = Api(cluster.kubeconfig), cluster.node(f"{name}-{node}")
        return pool.count_failed(api, BudgetLimits(**limits), own)

    assert count("a0", pool_label=name) == PoolCount(3, 5)
    assert count("b0", pool_label=name) == PoolCount(1, 3)
    train = Pool("train", {name: "a"}, {})
    assert count("a0", pools=(train,), pool=train) == PoolCount(3, 5)
    assert count("b0").failed >= 4
