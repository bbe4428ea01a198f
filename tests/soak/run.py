"""Rounds of trouble, after each of which the agent must have told everyone the truth."""

import contextlib
import random
import time
from collections import Counter
from itertools import groupby, islice

from gpuward.model.card_records import failures_in
from tests.soak.cases import CASES, MAINTENANCE, UNHEALTHY
from tests.soak.troubles import TROUBLES
from tests.soak.world import GPUS, NODE, World
from tests.support.cluster import THEIRS
from tests.support.collector import attributes_of
from tests.support.repairing import repair_leases
from tests.support.requests import REQUESTS
from tests.support.tools import eventually

# The history of events and recordings is bounded, but fills only slowly.
MEMORY_SLACK_MIB = 5
THREAD_SLACK = DESCRIPTOR_SLACK = 3
# How many series each has.
UP = {
    "sampler_up": 2,
    "sink_up": 3,
    "state_up": 1,
    "kubelet_up": 1,
    "rdma_readable": 1,
    "rule_up": 1,
}


def _deal(names, chance):
    """From one shuffled deck after another, so that a short run has them all too."""
    while True:
        yield from chance.sample(list(names), len(names))


class Soak:
    """Plays the rounds, and keeps the truth against which the agent is held."""

    def __init__(self, world, seed, at_once):
        self._world, self._chance, self._at_once = world, random.Random(seed), at_once
        self._cases, self._troubles = _deal(CASES, self._chance), _deal(TROUBLES, self._chance)
        self.tally = Counter()
        self.resets = []  # The UUID of each card that is to have been reset.
        self._may_kill, self._story = False, []
        self._faults = ()  # Those that stand: each reason with its subject.
        self._changes = []  # For each step, the faults raised and cleared in it.
        self._taints = []  # Each key that the Node is to have had in turn, or None.
        self._incidents, self._failures = Counter(), Counter()  # By class, and by card.

    def round(self, *, may_kill):
        name, self._may_kill = next(self._cases), may_kill
        self.tally.update(["rounds", name])
        self._story = [f"round {self.tally['rounds']}: {name}"]
        try:
            CASES[name](self, self._world, self._chance)
            self._world.join_pool(None)
            self.recover()
            self._check_counts()
            self._check_history()
        except AssertionError as failure:
            failure.add_note(", ".join(self._story))
            self._world.save_pages()
            raise

    @contextlib.contextmanager
    def troubles(self):
        """They begin before the block, and go on for a while after it."""
        world, chance = self._world, self._chance
        names = list(dict.fromkeys(islice(self._troubles, self._at_once)))
        # What a full disk could not take, a killed agent cannot keep.
        kills = self._may_kill and "full_disk" not in names
        happenings = [*names, "kill -9"] if kills else names
        self.tally.update(happenings)
        self._story += happenings
        with contextlib.ExitStack() as stack:
            for name in names:
                stack.enter_context(TROUBLES[name](world, chance))
            yield
            if kills:
                time.sleep(chance.choice((0, 0.005, 0.02, 0.3)))
                world.agent.kill()
                world.start_agent()
            for _ in range(chance.randint(3, 10)):
                assert "gpuward_build_info" in world.agent.request("/metrics")[2].decode()
                time.sleep(0.1)

    def count_incident(self, kind, against=None):
        self._incidents[kind] += 1
        if against is not None:
            self._failures[self._world.uuid(against)] += 1

    def settle(self, taint=None, *faults):
        """Waits for this taint's key and exactly these faults, each a reason with its subject."""
        world, reasons = self._world, sorted(reason for reason, _ in faults)
        raised = {("raised", *fault) for fault in faults if fault not in self._faults}
        cleared = {("cleared", *fault) for fault in self._faults if fault not in faults}
        self._changes.append(raised | cleared)
        self._faults = faults
        self._taints.append(taint)

        def shows_the_faults(page):
            is_seen = taint == MAINTENANCE or "unknown" not in page.health()
            return is_seen and sorted(reason for _, reason in page.faults()) == reasons

        def has_the_taint():
            found = [one for one in world.cluster.node(NODE)["spec"]["taints"] if one != THEIRS]
            is_named = not faults or all(one["value"] in reasons for one in found)
            return is_named and [one["key"] for one in found] == ([taint] if taint else [])

        slots = [NODE] if taint == UNHEALTHY else []
        pool_slots = slots if world.pool == "train" else []
        world.until(shows_the_faults, f"the agent to show {reasons}, and no other fault")
        eventually(has_the_taint, f"the taint {taint}")
        eventually(lambda: world.slots("gpuward-slot-") == slots, "the budget's slot")
        eventually(lambda: world.slots("gpuward-pool-slot-") == pool_slots, "the pool's slot")

    def recover(self):
        """Waits until every source and sink works again, and the broker has caught up."""
        world = self._world
        world.until(
            lambda page: all(page.values(name) == [1] * count for name, count in UP.items()),
            "every source and sink to be up",
        )
        for gpu in range(GPUS):
            world.until(
                lambda page, gpu=gpu: page.values("energy_joules_total", vendor="nvidia", gpu=gpu),
                "the costly reading",
            )
        recent = {event["id"] for event in world.agent.json("/api/v1/events")["events"][-50:]}
        eventually(lambda: recent <= {event["id"] for event in world.broker.events()}, "the events")

    @contextlib.contextmanager
    def load_tests_of(self, *gpus):
        """Each of these GPUs must pass one load test within the block."""
        world = self._world
        self.recover()
        before = len(world.told("loadtest.finished"))
        yield
        self.recover()
        results = [event["data"] for event in world.told("loadtest.finished")[before:]]
        for uuid in map(world.uuid, gpus):
            assert [one["result"] for one in results if one["uuid"] == uuid] == ["passed"], results
        self.tally["load tests"] += len(results)

    def check_resets(self):
        assert [call.card for call in self._world.node.repairs.calls()] == self.resets
        eventually(lambda: not repair_leases(self._world.cluster), "the repair Lease to be free")

    def _check_counts(self):
        world = self._world

        def counted():
            found = world.scrape().select("incidents_total")
            return Counter({labels["class"]: count for labels, count in found})

        eventually(lambda: counted().total() >= self._incidents.total(), f"{self._incidents}")
        assert counted() == self._incidents, (counted(), self._incidents)
        for device in world.agent.json("/api/v1/status")["devices"]:
            assert device["record"]["failures"] == self._failures[device["uuid"]], device["record"]

    def _check_history(self):
        """That of the whole run: the broker's events, and every version of the Node."""
        world = self._world
        told = (
            (event["type"].rpartition(".")[2], event["data"]["reason"], event["subject"])
            for event in world.told("fault.")
        )
        for change in self._changes:
            found = set(islice(told, len(change)))
            assert found == change, (found, change)
        assert list(told) == []
        assert [event["data"]["why"] for event in world.told("request.")] == world.orders

        def taints():
            ours = ([key for key in keys if key != THEIRS["key"]] for keys in world.versions)
            return [keys for keys, _ in groupby(ours)]

        expected = [[key] if key else [] for key, _ in groupby(self._taints)]
        eventually(lambda: len(taints()) >= len(expected), "the watch to catch up")
        assert taints() == expected, (taints()[-5:], expected[-5:])
        assert not any(world.scrape().values("sink_dropped_total", sink="mqtt"))

    def check_end(self, since_last_kill):
        world = self._world
        assert not world.tracebacks()
        self.check_resets()
        eventually(
            lambda: (
                self._failures
                == {uuid: failures_in(world.records(uuid)) for uuid in self._failures}
            ),
            "the cards' records in the cluster",
        )
        # A killed agent's answers go with their requests, by a garbage collector that is not run.
        assert world.cluster.items(REQUESTS) == []
        # The collector's queue is in memory, so only the events since the last kill are owed.
        owed = {event["id"] for event in world.broker.events()[since_last_kill:]}
        eventually(
            lambda: (
                owed
                <= {attributes_of(one)["cloudevents.event_id"] for one in world.collector.records}
            ),
            "the collector's events",
        )


def soak(folder, *, seed, interval, minutes, rounds, at_once):
    """Runs for at least so many minutes and rounds, and yields what it measures.

    The agent is killed only in the first third: one process must last the rest, to show its growth.
    """
    began = time.monotonic()
    with World(folder, interval) as world:
        world.open()
        run = Soak(world, seed, at_once)
        run.settle()
        run.recover()

        def go_on_until(share, *, may_kill):
            end = began + share * minutes * 60
            while run.tally["rounds"] < share * rounds or time.monotonic() < end:
                run.round(may_kill=may_kill)

        go_on_until(1 / 3, may_kill=True)
        since_last_kill = len(world.broker.events())
        footprints = []
        for sixths in range(3, 7):
            go_on_until(sixths / 6, may_kill=False)
            footprints.append(world.footprint())
            yield f"After {sixths} sixths", footprints[-1]
        before, after = footprints[1], footprints[-1]
        cycles = min(device.cycles for device in world.gpus.devices)
        yield "Cycles of each GPU", f"{cycles} in {time.monotonic() - began:.0f} s"
        yield "Played", dict(run.tally)
        yield "Events at the broker", len(world.broker.events())
        run.check_end(since_last_kill)
    assert after.anonymous_mib <= before.anonymous_mib + MEMORY_SLACK_MIB
    assert after.threads <= before.threads + THREAD_SLACK
    assert after.descriptors <= before.descriptors + DESCRIPTOR_SLACK
    assert after.processes == before.processes
