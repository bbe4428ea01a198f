"""The election of a Node's writer, on a clock that the test turns."""

import pytest

from gpuward.cluster import writer
from gpuward.cluster.writer import Election, WriterClaim

STEP = 0.5


class Rivals:
    def __init__(self):
        self.node, self.now, self.writes = {"metadata": {"resourceVersion": "1"}}, 0.0, 0
        self.alive = {}  # Each agent's election, and whether it has something to write.

    def start(self, agent, boot="boot", *, wants_to_write=True):
        election = Election(WriterClaim(agent, boot))
        self.alive[election] = wants_to_write
        return election

    def run(self, seconds):
        for _ in range(round(seconds / STEP)):
            self.now += STEP
            for election, wants in self.alive.items():
                while claim := election.move(self.node, self.now, wants_to_write=wants):
                    self.node, self.writes = writer.claim_patch(self.node, claim), self.writes + 1
        return [election for election in self.alive if election.is_ours(self.node)]


@pytest.mark.parametrize("dies_after", [0.5 * number for number in range(1, 30)])
def test_a_live_writer_stays_and_a_dead_one_is_replaced_by_one_rival(dies_after):
    rivals = Rivals()
    first = rivals.start("first")
    rivals.start("second"), rivals.start("third")
    assert rivals.run(dies_after) == [first]
    del rivals.alive[first]
    (heir,) = rivals.run(writer.ANSWER_SECONDS + writer.TRUST_SECONDS + 2 * STEP)
    assert rivals.run(100) == [heir]


def test_a_new_mode_or_version_is_one_write_and_no_election():
    rivals = Rivals()
    first = rivals.start("first")
    rivals.run(1)
    first.reconfigure(WriterClaim("first", "boot", version="0.2.0", mode="observe"))
    assert (rivals.run(100), rivals.writes) == ([first], 2)
    assert writer.claim_on(rivals.node).mode == "observe"


def test_idle_agents_settle_it_once():
    rivals = Rivals()
    first, second = rivals.start("first"), rivals.start("second", wants_to_write=False)
    assert (rivals.run(1000), rivals.writes, second.rival.agent) == ([first], 3, "first")


def test_a_restart_writes_nothing_and_a_reboot_waits_for_nobody():
    rivals = Rivals()
    for boot, writes in (("one", 1), ("one", 1), ("two", 2)):
        rivals.alive.clear()
        agent = rivals.start("same", boot)
        assert (rivals.run(STEP), rivals.writes) == ([agent], writes)


def test_machines_with_one_disk_image_do_not_take_turns():
    rivals = Rivals()
    first = rivals.start("same", "one")
    rivals.run(1)
    second = rivals.start("same", "two")
    assert all(rivals.run(STEP) == [second] for _ in range(100))
    assert first.rival
