"""Rounds of trouble, after each of which the agent must have told everyone the truth."""

import contextlib
import random
import time
from collections import Counter
from itertools import groupby

from gpuward.daemon.admin.protocol import Clear, send
from tests.soak.troubles import TROUBLES
from tests.soak.world import GPUS, NAMESPACE, NODE, World
from tests.support.cluster import THEIR_TAINT, THEIRS
from tests.support.collector import attributes_of
from tests.support.tools import eventually

AT_ONCE = 3
FAULTS = ("xid-79", "xid-48", "row-remap-failed")
# The history of events and recordings is bounded, but fills only slowly.
MEMORY_SLACK_MIB = 5
THREAD_SLACK = DESCRIPTOR_SLACK = 3


class Soak:
    def __init__(self, world, seed):
        self.world, self._chance, self._deck = world, random.Random(seed), []
        self.tally, self._faults = Counter(), []

    def round(self, *, may_kill):
        world, chance = self.world, self._chance
        troubles = self._draw()
        fault = (
            (chance.randrange(GPUS), chance.choice(FAULTS))
            if self.tally["rounds"] % 3 < 2
            else None
        )
        # What a full disk could not take, a killed agent cannot keep.
        kills = may_kill and "full_disk" not in troubles
        self.tally.update(["rounds", *troubles, *["faults"] * bool(fault), *["kill -9"] * kills])
        world.cluster.label(NODE, {"soak": f"broken-{self.tally['rounds']}" if fault else "well"})
        with contextlib.ExitStack() as stack:
            for name in troubles:
                stack.enter_context(TROUBLES[name](world, chance))
            if fault:
                self._break(*fault)
            if kills:
                time.sleep(chance.choice((0, 0.005, 0.02, 0.3)))
                world.agent.kill()
                world.start_agent()
            for _ in range(chance.randint(3, 10)):
                assert "gpuward_build_info" in world.agent.request("/metrics")[2].decode()
                time.sleep(0.1)
        self.settle(fault)
        if fault:
            self._repair(*fault)

    def settle(self, fault):
        world = self.world
        faults = [(str(fault[0]), fault[1])] if fault else []
        taints = [THEIR_TAINT, *(f"gpuward.io/unhealthy={why}:NoSchedule" for _, why in faults)]
        world.agent.until(
            lambda page: (
                page.faults() == faults
                and "unknown" not in page.health()
                and page.values("sampler_up") + page.values("sink_up") == [1] * 5
                and page.value("state_up") == page.value("kubelet_up") == 1
            ),
            f"the agent to show {faults}, and nothing else amiss",
        )
        eventually(lambda: sorted(world.cluster.taints(NODE)) == taints, f"the taints {taints}")
        eventually(lambda: len(world.cluster.slots(NAMESPACE)) == len(faults), "the budget's slot")
        recent = {event["id"] for event in world.agent.json("/api/v1/events")["events"][-50:]}
        eventually(lambda: recent <= {event["id"] for event in world.broker.events()}, "the events")

    def check_record(self):
        world = self.world
        told = [
            (event["type"].rpartition(".")[2], event["subject"], event["data"]["reason"])
            for event in world.broker.events()
            if ".fault." in event["type"]
        ]
        assert told == [(kind, *fault) for fault in self._faults for kind in ("raised", "cleared")]
        for label, versions in groupby(world.versions, key=lambda words: words[0]):
            taints = [[key for key in words[1:] if key != THEIRS["key"]] for words in versions]
            changes = [taint for taint, _ in groupby([[], *taints])]
            once = [[], ["gpuward.io/unhealthy"], []]
            assert changes == (once if label.startswith("broken") else [[]]), (label, changes)
        assert not world.tracebacks()
        assert not any(world.agent.scrape().values("sink_dropped_total", sink="mqtt"))

    def check_collector(self, since):
        """Its queue is in memory, so only the events since the last kill are owed."""
        world = self.world
        owed = {event["id"] for event in world.broker.events()[since:]}
        eventually(
            lambda: (
                owed
                <= {attributes_of(one)["cloudevents.event_id"] for one in world.collector.records}
            ),
            "the collector's events",
        )

    def _draw(self):
        """From a deck, so that a short run has every trouble too."""
        if not self._deck:
            self._deck = self._chance.sample(list(TROUBLES), len(TROUBLES))
        drawn, self._deck = self._deck[:AT_ONCE], self._deck[AT_ONCE:]
        return drawn

    def _break(self, index, reason):
        device = self.world.gpus.devices[index]
        self._faults.append((device.uuid.decode(), reason))
        if reason.startswith("xid-"):
            self.world.node.xid(index, int(reason[4:]), event=False)
        else:
            device.remap_failed = 1

    def _repair(self, index, _reason):
        world = self.world
        world.gpus.devices[index].remap_failed = 0
        world.agent.until(lambda page: page.value("row_remap_failed", gpu=index) == 0)
        send(world.disk.path / "state", Clear())
        self.settle(None)


def soak(folder, *, seed, interval, cycles, rounds):
    """Runs for at least so many cycles and rounds, and yields what it measures.

    The agent is killed only in the first third: one process must last the rest, to show its growth.
    """
    began = time.monotonic()
    with World(folder, interval) as world:
        world.open()
        run = Soak(world, seed)
        run.settle(None)

        def go_on_until(share, *, may_kill):
            while run.tally["rounds"] < share * rounds or cycles_done() < share * cycles:
                run.round(may_kill=may_kill)

        def cycles_done():
            return min(device.cycles for device in world.gpus.devices)

        go_on_until(1 / 3, may_kill=True)
        since_last_kill = len(world.broker.events())
        footprints = []
        for sixths in range(3, 7):
            go_on_until(sixths / 6, may_kill=False)
            footprints.append(world.footprint())
            yield f"After {sixths} sixths", footprints[-1]
        before, after = footprints[1], footprints[-1]
        yield "Cycles of each GPU", f"{cycles_done()} in {time.monotonic() - began:.0f} s"
        yield "Troubles", dict(run.tally)
        yield "Events at the broker", len(world.broker.events())
        run.check_record()
        run.check_collector(since_last_kill)
    assert after.anonymous_mib <= before.anonymous_mib + MEMORY_SLACK_MIB
    assert after.threads <= before.threads + THREAD_SLACK
    assert after.descriptors <= before.descriptors + DESCRIPTOR_SLACK
    assert after.processes == before.processes
