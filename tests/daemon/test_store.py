import json
import random
import signal
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import msgspec
import pytest

from gpuward.cluster.node_view import recorded_faults
from gpuward.daemon.history import MOST_EVENTS, History
from gpuward.daemon.store.database import FORMAT, Database, NewerFormatError, Saved
from gpuward.daemon.store.state_store import StateStore
from gpuward.health import machine
from gpuward.model.events import cloud_event, fault_data
from gpuward.model.interventions import Intervention
from gpuward.model.signals import LogPosition
from gpuward.outputs.measurements import of_health
from tests.histories.records import Records
from tests.support.bench import Bench
from tests.support.host_bench import HostBench
from tests.support.tools import ROOT


def as_public(event, number):
    data = fault_data(event, None)
    return cloud_event(event.type, "s", data, event_id=str(number), node="n", wall=1.7e9)


def rich_state():
    bench = Bench().run(3)
    bench.xid(0, 79)
    bench.reboot()
    bench.run(3).xid(1, 48)
    bench.xid(2, 62, historic=True)
    bench.nvml_event(2, 145)
    events = {number: as_public(event, number) for number, event in enumerate(bench.events, 1)}
    outbox = {3: msgspec.json.encode(events[3])}
    return Saved(
        bench.state.memory, LogPosition(0, 77, True), events, {1: b"recording"}, outbox=outbox
    )


def same(first, second):
    return json.loads(msgspec.json.encode(first)) == json.loads(msgspec.json.encode(second))


def test_state_comes_back_whole(tmp_path):
    state, database = rich_state(), Database(tmp_path / "new ?#% folder")
    database.save(msgspec.structs.replace(state, events={9: state.events[1]}, recordings={}))
    database.save(state)
    assert same(Database(database.path.parent).load(), state)
    assert database.path.stat().st_mode & 0o777 == 0o600


def test_ports_silences_maintenance_and_a_pause_come_back_whole(tmp_path):
    bench = HostBench().run(10)
    bench.silence("xid-48", 0)
    bench.xid(0, 48)
    bench.start_maintenance()
    bench.nics[1].go_down()
    bench.run(70).change(machine.set_pause, Intervention(by="ada", since=1))
    memory = bench.state.memory
    Database(tmp_path).save(Saved(memory))
    assert len(bench.verdict.notices) == 2
    assert Database(tmp_path).load().memory == memory


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_every_released_format_opens(tmp_path, number):
    with sqlite3.connect(tmp_path / "state.db") as database:
        database.executescript(Path(__file__).with_name(f"state_format_{number}.sql").read_text())
    saved = Database(tmp_path).load()
    assert [fault.reason for fault in saved.memory.faults.values()] == ["xid-48"]
    assert [repair.reason for repair in saved.memory.cards["U-G0"].repairs] == ["xid-79"]
    assert (saved.position.next, len(saved.events), saved.recordings) == (77, 4, {1: b"recording"})
    assert [json.loads(event)["id"] for event in saved.outbox.values()] == ["3"] * (number > 1)
    newer = msgspec.structs.replace(saved, outbox={7: msgspec.json.encode(saved.events[1])})
    Database(tmp_path).save(newer)
    assert same(Database(tmp_path).load(), newer)


def opened(folder, *changes, number=2):
    """A released state file, with these replacements in its text."""
    script = Path(__file__).with_name(f"state_format_{number}.sql").read_text()
    for old, new in changes:
        assert old in script
        script = script.replace(old, new)
    with sqlite3.connect(folder / "state.db") as database:
        database.executescript(script)
    bench = Bench()
    bench.boots = 1
    bench._start(StateStore(folder).load().memory)
    assert not list(folder.glob("*corrupt*"))
    return bench


@pytest.mark.parametrize("number", [1, 2])
def test_an_older_format_gains_its_cards_and_incidents(tmp_path, number):
    bench = opened(tmp_path, number=number)
    assert (bench.incidents, bench.run(3).failures) == ([("xid-48", "reset")], [1, 1, 0])
    assert "--gpu-reset -i U-G1`" in bench.verdict.faults[0].way_out
    bench.cards.pop()
    bench.reboot()
    (fault,) = bench.run(700).verdict.faults
    assert (fault.reason, fault.uuid, fault.serial) == ("device-missing", "U-G2", "G2")


def test_an_older_formats_cards_get_their_records_and_none_is_new(tmp_path):
    worn_out = ('"action":"reset","scope":"device"', '"action":"replace","scope":"device"')
    bench = opened(tmp_path, worn_out, ('"clears":["reset","reboot"]', '"clears":[]'))
    bench.has_a_node, records = True, Records()
    records.fail_elsewhere("U-G2", bench.now.wall, condemned=True)
    bench.restart()
    bench.run(3).change(machine.recall, [], None)
    while result := records.run(bench.state.errands, ""):
        bench.change(machine.on_card_records, result)
    ours = [record for record in records.all if record.writer == ""]
    found = [(one.uuid, one.failures, len(one.repairs), len(one.condemnations)) for one in ours]
    assert (found, bench.faults) == ([("U-G0", 1, 1, 0), ("U-G1", 1, 0, 1)], ["xid-48"])


def test_an_older_format_is_read_without_being_written(tmp_path):
    opened(tmp_path)
    before = (tmp_path / "state.db").read_bytes()
    assert Database(tmp_path).load().memory.faults
    assert (tmp_path / "state.db").read_bytes() == before


def test_a_card_that_an_older_format_only_counted_is_still_missed(tmp_path):
    bench = opened(tmp_path, ('"most_devices":{"nvidia":3}', '"most_devices":{"nvidia":4}'))
    assert "where there have been 4" in bench.run(700).verdict.faults[-1].evidence
    bench.clear()
    assert bench.run(700).verdict.node == "healthy"


def test_a_card_that_was_condemned_for_a_siblings_failure_is_pardoned(tmp_path):
    bench = opened(
        tmp_path,
        ('"reason":"xid-48"', '"reason":"recovery-reboot"'),
        ('"action":"reset"', '"action":"replace"'),
        ('"clears":["reset","reboot"]', '"clears":[]'),
    )
    bench.reboot()
    assert bench.run(3).verdict.node == "healthy"


def test_the_symptoms_of_one_older_repair_count_once(tmp_path):
    one = '{"reason":"xid-79","at":1700000305.0}'
    bench = opened(tmp_path, (one, f"{one},{one.replace('xid-79', 'device-lost')}"))
    bench.run(3).xid(0, 79)
    assert ("xid-79", "reboot") in bench.incidents


@pytest.mark.parametrize(
    "change",
    [
        ('"action":"reset"', '"action":"reflash"'),
        ('"severity":"failed"', '"severity":"fatal"'),
        ('"scope":"device"', '"scope":"rack"'),
        ('"clears":["reset","reboot"]', '"clears":["reflash","reboot"]'),
        ('"reason":"xid-48"', '"reason":"from-the-future"'),
        ('"most_devices":{"nvidia":3}', '"most_devices":{"nvidia":3,"acme":2}'),
        ('"vendor":"nvidia","uuid":"U-G2"', '"vendor":"acme","uuid":"U-G2"'),
        ('"kind":"xid"', '"kind":"acme_xid"'),
        ("0000:12:00/xid/62", "0000:12:00/acme/62"),
        ("'validation','null'", "'validation','{\"stage\":\"waived\"}'"),
    ],
    ids=lambda change: change[1][:24],
)
def test_a_value_from_a_later_release_loses_no_fault(tmp_path, change):
    bench = opened(tmp_path, change).run(5)
    assert bench.health == ["healthy", "failed", "healthy"]
    assert list(of_health([card.device for card in bench.cards], bench.state))
    bench.reboot()
    assert bench.run(3).verdict.node == "healthy"


def test_a_value_from_a_later_release_loses_no_fault_on_the_node():
    bench = Bench().run(3)
    bench.xid(0, 48)
    bench.xid(1, 79)
    text = msgspec.json.encode(bench.verdict.faults).decode().replace('"reset"', '"reflash"')
    node = {"metadata": {"annotations": {"gpuward.io/faults": text.replace("nvidia", "acme")}}}
    found = [(fault.reason, fault.severity, fault.action) for fault in recorded_faults(node)]
    assert found == [("xid-48", "failed", "inspect"), ("xid-79", "failed", "reboot")]


def test_a_newer_format_is_refused_and_untouched(tmp_path):
    with sqlite3.connect(tmp_path / "state.db") as database:
        database.executescript(f"CREATE TABLE future (x); PRAGMA user_version = {FORMAT + 1};")
    before = (tmp_path / "state.db").read_bytes()
    with pytest.raises(NewerFormatError, match="newer gpuward"):
        StateStore(tmp_path).load()
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"not a database" * 100,
        lambda content: content[: len(content) // 2],
        lambda content: content[:4096] + b"\xff" * (len(content) - 4096),
        lambda content: content.replace(b'"severity":"failed"', b'"severity":"failed{'),
    ],
)
def test_a_corrupt_file_is_set_aside(tmp_path, damage):
    Database(tmp_path).save(rich_state())
    damaged = damage((tmp_path / "state.db").read_bytes())
    (tmp_path / "state.db").write_bytes(damaged)
    keeper = StateStore(tmp_path)
    assert keeper.load() is None
    assert [path.read_bytes() for path in tmp_path.glob("*corrupt*")] == [damaged]
    assert keeper.save(rich_state())
    assert [value for _, _, value in keeper.measurements()] == [1, 1]


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"junk" * 2000)])
def test_a_file_lost_while_running_is_written_again_in_full(tmp_path, damage):
    keeper, state = StateStore(tmp_path), rich_state()
    keeper.save(state)
    damage(tmp_path / "state.db")
    assert keeper.save(state)
    assert same(StateStore(tmp_path).load(), state)


SAVING_FOR_EVER = """
import itertools, pathlib, sys
from tests.daemon.test_store import *
database, state = Database(pathlib.Path(sys.argv[1])), rich_state()
saved = database.load()
for number in itertools.count(saved.position.next + 1 if saved else 1):
    events = {number: state.events[1]}
    database.save(Saved(state.memory, LogPosition(0, number), events, {number: bytes(50_000)}))
    print(number, flush=True)
"""


def test_a_kill_at_any_moment_keeps_the_last_save_whole(tmp_path):
    chance = random.Random(3)
    for _ in range(8):
        command = [sys.executable, "-c", SAVING_FOR_EVER, tmp_path]
        with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as saver:
            first = saver.stdout.readline()
            time.sleep(chance.uniform(0, 0.03))
            saver.send_signal(signal.SIGKILL)
            confirmed = int((first + saver.stdout.read()).split()[-1])
        saved = Database(tmp_path).load()
        assert saved.position.next >= confirmed
        assert list(saved.events) == list(saved.recordings) == [saved.position.next]


def test_notices_cannot_push_a_fault_out_of_the_history():
    bench, history = Bench().run(1), History({}, {})
    bench.xid(0, 79)
    bench.xid(0, 31)
    for number, event in enumerate([bench.events[0], *[bench.events[1]] * 2 * MOST_EVENTS]):
        history.add(as_public(event, number))
    assert (len(history.events), history.events[1].data["reason"]) == (MOST_EVENTS + 1, "xid-79")
