"""A card's record from node to node, on two or three pure health machines."""

from functools import partial

import msgspec
import pytest
from msgspec.structs import replace

from gpuward.health import handover, machine
from gpuward.health.card_records import history
from gpuward.health.state import CardRecord
from gpuward.model.card_records import condemnations_in
from gpuward.model.cards import Repair
from gpuward.model.moments import Moment
from gpuward.model.vendors import Vendor
from tests.histories.records import LIAR, Records
from tests.support.bench import Bench, Card

CONDEMNED = [("card-condemned", "replace")]


class Node(Bench):
    """A bench in a cluster, with cards of its own."""

    def __init__(self, name, records, cards=None, **options):
        self.records, self.on_the_node = records, ([], None)
        super().__init__(node=name, **options)
        for card in self.cards:
            serial = f"{name}-{card.device.serial}"
            card.become(uuid=f"U-{serial}", serial=serial)
        for index, card in (cards or {}).items():
            self.insert(index, card)
        self.run(3)

    def _start(self, memory):
        self.has_a_node, self._has_recalled = True, False
        super()._start(memory)

    def tick(self, seconds=1):
        super().tick(seconds)
        if not self._has_recalled:
            self._has_recalled = True
            self.change(machine.recall, *self.on_the_node)
        while result := self.records.run(self.state.errands, self.policy.node):
            self.change(machine.on_card_records, result)
        record = handover.record_for_node(self.state.memory, self.progress.record, unsaved=False)
        self.on_the_node = list(self.verdict.faults), record or self.on_the_node[1]

    def insert(self, index, card):
        """A copy of it, since the node that it came from may go on as if it had it."""
        old = self.cards[index].device
        new = self.cards[index] = Card(old.vendor, old.index, old.model, "")
        new.become(uuid=card.device.uuid, serial=card.device.serial)
        return new

    def boot(self, seconds=3):
        self.reboot()
        return self.run(seconds)

    def wipe(self):
        self.progress = None
        self._start(None)
        return self.run(3)

    def condemn(self, index):
        """Three times the same failure, which no reading shows in another node."""
        for _ in range(2):
            self.xid(index, 79)
            self.boot()
        self.xid(index, 79)
        assert self.run(1).incidents == [("xid-79", "replace")]
        return self.cards[index]

    def record(self, index):
        return history.summary(self.state.memory.cards[self.cards[index].device.uuid])


@pytest.fixture
def records():
    return Records()


@pytest.fixture
def first(records):
    return Node("first", records)


def later(name, records, **options):
    """A node whose clock is past all that happened in the first."""
    node = Node(name, records, **options)
    node.now = Moment(node.now.uptime, node.now.wall + 86400)
    return node


def test_healthy_cards_drills_and_silenced_faults_leave_no_record(records, first):
    first.inject("row-remap-failed", 0, 5)
    first.silence("xid-48", 1)
    first.xid(1, 48)
    first.xid(2, 13)
    first.run(10).boot()
    assert (records.all, first.state.errands.lookups, first.stage) == ([], set(), "passed")


def test_a_full_disk_does_not_pardon_a_card_that_was_only_taken_out(records, first):
    card, spare = first.condemn(1), later("second", records).cards[0]
    saved = first.state.memory
    first.insert(1, spare)
    assert first.boot().incidents == []
    clearings = first.state.memory.clearings.values()
    start = saved, "next boot", first.policy, first.now, clearings
    memory = machine.start(*start, has_a_node=True).state.memory
    assert not memory.faults
    assert memory.cards[card.device.uuid].condemnations


def test_a_clear_elsewhere_reaches_a_node_that_could_not_save_the_condemnation(records, first):
    card, second = first.condemn(1), later("second", records)
    saved = second.state.memory
    second.insert(2, card)
    assert second.boot().incidents == CONDEMNED
    records.clear_elsewhere(card.device.uuid)
    faults, record = second.on_the_node
    second.on_the_node = faults, replace(record, unsaved=True)
    second.state = replace(second.state, memory=saved)
    assert second.boot(5).incidents == []


@pytest.mark.parametrize("fails_again", [False, True])
def test_a_state_file_that_is_behind_repeats_no_repair_and_no_incident(first, fails_again):
    first.xid(1, 79)
    saved = first.run(1).state.memory
    assert first.boot(10).incidents == []
    if fails_again:
        first.xid(1, 79)
    incidents, memory = first.run(1).verdict.incidents, first.state.memory
    record = handover.record_for_node(memory, first.progress.record, unsaved=True)
    first.on_the_node = list(first.verdict.faults), record
    first._start(saved)
    assert [one.id for one in first.run(10).verdict.incidents] == [one.id for one in incidents]
    assert len(first.record(1).repairs) == 1


def test_a_condemned_card_is_condemned_where_it_turns_up_until_it_is_cleared(records, first):
    card, second = first.condemn(1), later("second", records)
    second.insert(2, card)
    assert second.boot().incidents == CONDEMNED
    assert second.health == ["healthy", "healthy", "failed"]
    assert "condemned on first at 2023-11-14" in second.verdict.faults[0].evidence
    past = second.record(2)
    assert (past.failures, len(past.repairs), past.condemnation.reason) == (3, 2, "xid-79")
    assert [(one.node, one.action) for one in past.incidents] == [
        *[("first", "reboot")] * 2,
        ("first", "replace"),
    ]
    assert second.boot().incidents == second.wipe().incidents == CONDEMNED
    assert second.record(2).failures == 3

    second.clear()
    assert second.run(3).stage == second.boot().stage == second.wipe().stage == "passed"
    third = later("third", records, cards={0: card})
    assert (third.stage, third.record(0).failures) == ("passed", 3)
    # The first node has been off since, and cannot know that the card was ever away.
    assert (first.boot().faults, first.stage, first.record(1).condemnation) == ([], "passed", None)
    assert condemnations_in(records.all) == ()


@pytest.mark.parametrize("is_cleared_elsewhere", [False, True])
@pytest.mark.parametrize("slot", ["is refilled", "stays empty", "is accepted as empty"])
def test_back_in_its_old_node(records, first, slot, is_cleared_elsewhere):
    card = first.condemn(1)
    if slot == "is refilled":
        first.replace_card(1)
    else:
        card.listed = card.on_bus = False
    first.reboot()
    first.run(700, step=50)
    assert ("device-missing" in first.faults) == (slot != "is refilled")
    if slot == "is accepted as empty":
        first.clear()
        assert first.run(3).faults == []
    assert [record.is_present for record in records.all] == [False]

    second = later("second", records, cards={0: card})
    assert second.incidents == CONDEMNED
    if is_cleared_elsewhere:
        second.clear()
        second.run(1)
    first.insert(1, card)
    first.boot(10)
    assert first.health[1] == ("healthy" if is_cleared_elsewhere else "failed")


def test_a_clear_before_the_cards_answer_does_not_pardon_one_that_has_left(records, first):
    card = first.condemn(1)
    first.replace_card(1)
    first.reboot()
    first.clear()
    assert first.run(3).stage == "passed"
    assert later("second", records, cards={0: card}).incidents == CONDEMNED


@pytest.mark.parametrize("changes_slots", [False, True])
def test_a_card_that_fails_again_before_it_answers_stays_condemned(records, first, changes_slots):
    card = first.condemn(1)
    first.reboot()
    for one in first.cards:
        one.listed = False
    first.xid(1, 79)
    first.run(10)  # Whose line it is can only be presumed.
    for one in first.cards:
        one.listed = True
    if changes_slots:
        first.insert(1, first.cards[2])
        first.insert(2, card)
    assert first.run(3).health[1 + changes_slots] == "failed"
    its = [record for record in records.all if record.uuid == card.device.uuid]
    assert [(len(one.condemnations), one.cleared) for one in its] == [(1, ())]


def test_damage_that_shows_again_in_the_next_node_is_counted_once(records, first):
    first.cards[0]["row_remap_failed"] = 1
    first.run(3)
    second = later("second", records)
    second.insert(0, first.cards[0])["row_remap_failed"] = 1
    records.is_slow = True
    assert second.boot().faults == ["row-remap-failed"]
    records.is_slow = False
    assert second.run(1).faults == ["row-remap-failed", "card-condemned"]
    assert (len(second.incidents), second.record(0).failures) == (1, 1)


def test_a_card_that_was_only_degraded_stays_so(records, first):
    first.cards[0]["remapped_rows uncorrected"] = 512
    second = later("second", records, cards={1: first.run(3).cards[0]})
    assert (second.faults, second.health[1]) == (["card-condemned"], "degraded")


def test_settings_that_no_longer_condemn_it_lift_the_condemnation(records):
    node = Node("first", records, overrides={"xid-48": {"action": "replace", "clears": []}})
    node.xid(0, 48)
    assert node.run(1).record(0).condemnation
    node.reconfigure()
    assert (node.boot().faults, condemnations_in(records.all)) == ([], ())


@pytest.mark.parametrize("fails_before_its_lookup", [False, True])
def test_repairs_count_across_nodes(records, first, fails_before_its_lookup):
    for _ in range(2):
        first.xid(0, 79)
        first.boot()
    records.is_slow = fails_before_its_lookup
    second = later("second", records, cards={1: first.cards[0]})
    second.xid(1, 79)
    records.is_slow = False
    assert (second.run(1).incidents, second.record(1).failures) == ([("xid-79", "replace")], 3)


def test_a_card_that_arrives_during_maintenance_fails_the_node_at_its_end(records, first):
    card, second = first.condemn(0), later("second", records)
    second.start_maintenance()
    second.insert(0, card)
    assert second.boot().faults == []
    second.end_maintenance()
    assert second.run(3).incidents == CONDEMNED


@pytest.mark.parametrize("reboots", [True, False])
def test_a_new_card_waits_for_its_lookup_unless_that_is_refused(records, first, reboots):
    card, second = first.condemn(0), later("second", records)
    records.is_slow = True
    second.insert(0, card)
    second.boot() if reboots else second.run(3)
    assert (second.stage, second.progress.record.check) == ("pending", "card-records")
    assert second.wipe().stage == "pending"

    records.is_slow, records.refuses = False, True
    assert second.run(2).stage == "passed"
    second.restart()
    assert second.stage == "passed"
    records.refuses = False
    assert second.boot().incidents == CONDEMNED


def test_cards_that_were_here_before_do_not_wait(records, first):
    records.is_slow = True
    assert first.boot().stage == first.wipe().stage == "passed"


def test_a_neighbour_cannot_condemn_cards_that_have_not_moved(records, first):
    for card in first.cards:
        records.fail_elsewhere(card.device.uuid, first.now.wall, condemned=True, writer=LIAR)
    repairs = (Repair("xid-79", first.now.wall), Repair("xid-79", first.now.wall - 100))
    records.put(replace(records.all[0], repairs=repairs))
    first.restart()
    first.run(3).boot().wipe()
    first.cards.reverse()
    first.on_the_node = [], None  # The Node registers again.
    first.boot()
    assert (first.raised, first.record(0).failures) == ([], 0)
    first.cards.reverse()
    first.xid(0, 79)
    first.cards[0].listed = first.cards[0].on_bus = False
    first.run(30)
    first.cards[0].listed = first.cards[0].on_bus = True
    assert (first.boot(10).faults, first.record(0).failures) == ([], 1)


def test_a_neighbour_cannot_clear_a_card_that_cannot_have_left(records, first):
    records.clear_elsewhere(first.condemn(0).device.uuid)
    first.restart()
    assert first.run(3).incidents == [("xid-79", "replace")]


def test_a_condemnation_at_second_hand_names_who_told_of_it(records, first):
    first.condemn(0)
    (record,) = records.all
    second = later("second", forged := Records())
    forged.put(replace(record, writer=LIAR, incidents=()))
    second.insert(0, first.cards[0])
    assert "on first (by the record of liar)" in second.boot().verdict.faults[0].evidence


def test_a_lost_state_file_and_node_are_made_good_from_the_record(records, first):
    first.condemn(0)
    first.on_the_node = [], None
    first.reboot()
    assert (first.wipe().incidents, first.record(0).failures) == (CONDEMNED, 3)
    assert [(one.failures, len(one.repairs)) for one in records.all] == [(3, 2)]


def test_a_renamed_node_counts_nothing_twice_and_a_clone_writes_nothing(records, first):
    first.condemn(0)
    saved = first.state.memory
    first.policy = replace(first.policy, node="renamed")
    first.boot()
    assert later("next", records, cards={0: first.cards[0]}).record(0).failures == 3
    clone = Node("clone", records)
    clone.boots, clone.state = 9, replace(clone.state, memory=saved)
    assert clone.boot().faults == []
    assert {record.writer for record in records.all} == {"first", "renamed", "next"}


@pytest.mark.parametrize("uuid", ["", "GPU-00000000", "U-the-same"])
def test_a_card_with_no_uuid_of_its_own_has_no_record(records, first, uuid):
    for card in first.cards:
        card.become(uuid=uuid)
    first.on_the_node = [], None
    first.wipe().condemn(0)
    assert records.all == []


def test_a_uuid_that_turns_out_to_be_shared_loses_its_record(records, first):
    card = first.condemn(0)
    second = later("second", records, cards={0: card})
    second.insert(1, card)
    assert second.boot().faults == []
    assert [record.writer for record in records.all] == ["first"]


def test_the_serial_tells_two_cards_with_one_uuid_apart(records, first):
    card = first.condemn(0)
    card.become(serial="another")
    assert later("second", records, cards={0: card}).stage == "passed"


def test_a_dcu_is_followed_too(records):
    replaced = {"dcu-ecc-uncorrected": {"action": "replace", "clears": []}}
    first = Node("first", records, gpus=0, dcus=2, overrides=replaced)
    first.cards[1]["ecc_errors_total uncorrected"] = 1
    second = later("second", records, gpus=0, dcus=2, cards={0: first.run(3).cards[1]})
    assert [(fault.reason, fault.vendor) for fault in second.verdict.failed] == [
        ("card-condemned", Vendor.HYGON)
    ]


def test_cards_that_fall_together_are_nobodys_fault(records, first):
    for index in range(3):
        first.xid(index, 79)
        first.run(1)
    assert records.all == []


def test_what_a_released_agent_counted_is_shared(records, first):
    """It kept a count, with no list, also of cards that have gone and of slots."""
    old = msgspec.convert({"serial": "S", "failures": 4}, CardRecord)
    first.state.memory.cards.update({"U-gone": old, "0000:10:00.0": old, "GPU-00000000": old})
    first.restart()
    first.run(2)
    assert [(one.uuid, one.failures, one.is_present) for one in records.all] == [
        ("U-gone", 4, False)
    ]


def test_a_record_is_bounded_and_its_count_is_not(records, first):
    for _ in range(20):
        first.now = Moment(first.now.uptime, first.now.wall + 31 * 86400)
        first.xid(0, 79, "x" * 900)
        first.boot()
    (record,) = records.all
    assert (record.failures, len(record.incidents), first.wipe().record(0).failures) == (20, 16, 20)
    assert len(msgspec.json.encode(record)) < 8192


def test_a_node_in_which_different_cards_keep_failing_is_the_suspect(first):
    def suspicion(days_later=0):
        return history.suspicion(first.state.memory, first.now.wall + days_later * 86400)

    first.condemn(1)
    for _ in range(2):
        assert suspicion() is None
        first.replace_card(1)
        first.boot().xid(1, 79)
    first.boot()
    found = suspicion()
    assert (len(found.cards), found.incidents, first.stage) == (3, 5, "passed")
    assert "all at 0000:11:00.0" in found.summary
    first.wipe()
    assert (suspicion(), suspicion(days_later=31)) == (found, None)


@pytest.mark.parametrize("was_condemned", [False, True])
@pytest.mark.parametrize("replaced", [[1], [0, 1, 2]])
def test_a_card_replaced_as_the_state_was_lost_stays_gone_when_the_agent_takes_over_its_node(
    records, was_condemned, replaced
):
    node = Node("a", records)
    if was_condemned:
        node.condemn(1)
    as_the_last_agent_left_it = node.on_the_node
    for index in replaced:
        node.replace_card(index)
    node.reboot()
    node.wipe()
    node.change(partial(machine.recall, again=True), *as_the_last_agent_left_it)
    assert node.faults == []
    assert (node.run(900, step=30).faults, node.verdict.node) == ([], "healthy")
