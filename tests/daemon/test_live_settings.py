"""A change of the settings file, or of the Node's labels, while the agent runs."""

import asyncio
import json

import pytest

from gpuward.config import load, load_to_reach_agent
from gpuward.config.schema import InForce
from gpuward.daemon import health_loop
from gpuward.daemon.health_loop import HealthLoop
from gpuward.daemon.settings import file as settings_file
from gpuward.daemon.settings.live import LiveSettings
from gpuward.daemon.store.state_store import StateStore
from gpuward.health.catalogue import Catalogue
from gpuward.health.state import Policy
from gpuward.health.validation import ValidationPolicy
from gpuward.util.errors import InputError
from tests.support.agent import GPUWARD, gpuward
from tests.support.cluster import (
    THEIR_TAINT,
    let_it_reconcile,
    wait_for,
    wait_for_label,
)
from tests.support.pod import project
from tests.support.tools import eventually

HALF_WRITTEN = "quarantine:\n  mode:\n"


class SettingsFile:
    """As the kubelet keeps a ConfigMap's."""

    def __init__(self, folder):
        self._folder, self.path = folder, folder / "settings.yaml"
        self.command = (*GPUWARD, "run", f"--config={self.path}")

    def write(self, settings):
        text = settings if isinstance(settings, str) else json.dumps(settings)
        project(self._folder, {self.path.name: text.encode()})


@pytest.fixture
def file(tmp_path):
    return SettingsFile(tmp_path / "policy")


def poll_until(followed, adopt, is_done):
    async def poll():
        polling = asyncio.create_task(followed.run(adopt))
        while not is_done():  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        polling.cancel()

    asyncio.run(poll())


def pool(name, **settings):
    return {"name": name, "match": {"pool": name}, "settings": settings}


def test_the_taint_and_its_slots_follow_the_file_and_the_nodes_pool(
    node, cluster, name, in_cluster, start_agent, file
):
    def has_leases(*stems):
        def found():
            return sorted(lease["metadata"]["name"] for lease in cluster.leases(name))

        eventually(lambda: found() == [f"gpuward-{stem}-0" for stem in stems], f"Leases {stems}")

    def tainted(effect):
        wait_for(cluster, name, [THEIR_TAINT, f"gpuward.io/unhealthy=xid-79:{effect}"], "True")

    node.add("a100", 2)
    pools = [
        pool("none", quarantine={"mode": "enforce", "max_nodes": 0}),
        pool("train", quarantine={"mode": "enforce", "max_nodes": 1}),
        pool("lenient", health={"overrides": {"xid-79": "notice"}}),
    ]
    settings = {"quarantine": {"mode": "observe", "max_nodes": 1}, "pools": pools}
    file.write(settings)
    agent = start_agent(*in_cluster, command=file.command)
    node.xid(0, 79)
    has_leases("observed-all")

    cluster.label(name, {"pool": "none"})
    page = agent.until(lambda page: page.value("quarantine_pool_budget_full", pool="none"))
    assert page.value("quarantine_withheld", cause="budget", dry_run="false") == 1
    assert "pool none's budget is used up" in agent.json("/api/v1/status")["quarantine_summary"]
    has_leases()
    cluster.label(name, {"pool": "train"})
    tainted("NoSchedule")
    has_leases("pool-slot-train", "slot-all")

    settings["quarantine"]["effect"] = "NoExecute"
    pools[1]["name"] = "renamed"
    file.write(settings)
    tainted("NoExecute")
    has_leases("pool-slot-renamed", "slot-all")

    cluster.label(name, {"pool": "lenient"})
    wait_for(cluster, name, [THEIR_TAINT], "False")
    has_leases()


def test_a_bad_edit_is_told_and_stops_neither_the_last_good_one_nor_the_commands(
    node, start_agent, file
):
    node.add("a100", 1)
    file.write({"health": {"overrides": {"xid-13": "failed"}}})
    agent = start_agent(command=file.command)
    file.write("health:\n  overrides:\n    xid-13: fialed\n")
    assert "line 3" in agent.problem("Keeping what")
    node.xid(0, 13)
    page = agent.until(lambda page: page.health() == ["failed"])
    assert page.value("settings_up") == 0
    where = (f"--config={file.path}", f"--set=state_dir={node.folder / 'state'}")
    assert gpuward("clear", *where).returncode == 0
    file.write("")
    agent.problem("is empty")
    file.write({"health": {"expected_devices": 1}, "log": {"level": "debug"}})
    agent.problem("log.level takes effect only when the agent restarts")
    file.write({})
    agent.until(lambda page: page.value("settings_up") == 1)


def test_a_new_command_waits_for_idle_devices_and_taints_only_by_failing(
    node, cluster, name, in_cluster, start_agent, file, tmp_path
):
    def check(word, status):
        script = f"echo {word} {{gpus}} >> {notes}; exit {status}"
        return ["sh", "-c", script]

    busy, idle = node.add("a100", 2).devices
    idle.process_count, notes = 0, tmp_path / "notes"
    notes.touch()
    file.write({})
    agent = start_agent(*in_cluster, command=file.command)
    wait_for_label(cluster, name, "validation", "passed")
    let_it_reconcile(agent, cluster, name)
    version = cluster.node(name)["metadata"]["resourceVersion"]

    file.write({"validation": {"commands": [check("good", 0)]}})
    eventually(lambda: notes.read_text() == "good 1\n")
    busy.process_count = 0
    eventually(lambda: notes.read_text() == "good 1\ngood 0\n")
    let_it_reconcile(agent, cluster, name)
    assert cluster.node(name)["metadata"]["resourceVersion"] == version

    file.write({"validation": {"commands": [check("bad", 1)]}})
    soft = "gpuward.io/degraded=validation-command-failed:PreferNoSchedule"
    wait_for(cluster, name, [THEIR_TAINT, soft], "False")
    file.write({"validation": {"commands": [check("good", 0)]}})
    wait_for(cluster, name, [THEIR_TAINT], "False")
    wait_for_label(cluster, name, "validation", "passed")


def test_until_the_node_is_read_no_pools_count_of_devices_fails_it():
    pools = [pool("small", health={"expected_devices": 2})]
    settings = load(None, ["health.expected_devices=8", f"pools={json.dumps(pools)}"], {})
    live = LiveSettings(settings, None)
    live.start(None, has_a_node=True)
    assert (live.in_force.is_settled, live.in_force.policy().expected_devices) == (False, None)
    live.labels_changed({"pool": "small"})
    assert (live.in_force.is_settled, live.in_force.policy().expected_devices) == (True, 2)


def test_a_new_pool_is_saved_without_the_delay_of_lesser_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(health_loop, "COUNTER_SAVE_DELAY", 3600)
    store, saved_pools, validation = StateStore(tmp_path), [], ValidationPolicy(0, 600)
    monkeypatch.setattr(store, "save", lambda state: not saved_pools.append(state.memory.pool))

    async def change_pool():
        loop = HealthLoop("boot", Policy(Catalogue()), validation, store, None, None)
        saving = asyncio.create_task(loop.run())
        for name in ("train", "serve"):
            loop.reconfigure(Policy(Catalogue(), pool=name), validation)
            await asyncio.to_thread(eventually, lambda name=name: name in saved_pools)
        saving.cancel()

    asyncio.run(change_pool())
    assert saved_pools[-1] == "serve"


def test_config_check_warns_of_a_pool_that_an_earlier_one_hides():
    narrow = {"name": "narrow", "match": {"pool": "train", "size": "big"}}
    pools = [pool("train"), narrow, {"name": "rest", "match": {}}]
    done = gpuward("config", "check", "--set", f"pools={json.dumps(pools)}")
    warning = "Warning: No Node can be in the pool narrow: train takes them all first.\n"
    assert (done.returncode, done.stderr) == (0, warning)


def test_an_empty_value_in_a_pool_never_brings_a_default_back():
    pools = [pool("a", quarantine={"mode": None}, health={"expected_devices": None})]
    given = ["quarantine.mode=observe", "health.expected_devices=8", f"pools={json.dumps(pools)}"]
    fleet = load(None, given, {})
    settings = InForce(fleet, fleet.pools[0]).settings
    assert (settings.quarantine.mode, settings.health.expected_devices) == ("observe", None)


def test_a_command_does_without_an_unreadable_file_only_if_nobody_typed_its_name(file, monkeypatch):
    file.write("health: [")
    with pytest.raises(InputError, match="line 1"):
        load_to_reach_agent(file.path, [])
    monkeypatch.setenv("GPUWARD_CONFIG", str(file.path))
    assert load_to_reach_agent(file.path, ["state_dir=/s"]).state_dir.name == "s"


def test_the_fleets_file_is_remembered_for_a_start_after_a_bad_edit(file, tmp_path, monkeypatch):
    def start():
        return settings_file.follow(file.path, [f"state_dir={tmp_path / 'state'}"])

    monkeypatch.setenv("GPUWARD_CONFIG", str(file.path))
    monkeypatch.setattr("gpuward.util.reload.POLL_SECONDS", 0)
    file.write("quarantine: {mode: obsrve}")
    with pytest.raises(InputError, match="line 1"):
        start()
    file.write({"quarantine": {"mode": "observe"}})
    start()
    for bad in ("", HALF_WRITTEN, "quarantine: {mode: "):
        file.write(bad)
        restarted = start()
        assert restarted.value.quarantine.mode == "observe"

    poll_until(restarted, pytest.fail, restarted.problems)
    monkeypatch.delenv("GPUWARD_CONFIG")
    with pytest.raises(InputError, match="line 1"):
        start()


class Edits:
    """Stands in for a followed file, which changes to each of these settings in turn."""

    def __init__(self, *edits):
        self._edits = edits

    async def run(self, adopt):
        for edit in self._edits:
            adopt(edit)

    def problems(self):
        return ()


@pytest.mark.parametrize(
    "setting", ["mqtt.url=mqtt://me:{}@127.0.0.1:1", "otlp.headers=authorization={}"]
)
@pytest.mark.parametrize(("password", "codes"), [("old", []), ("new", ["restart-needed"])])
def test_a_secret_needs_a_restart_only_if_it_has_changed(setting, password, codes):
    edit = load(None, [setting.format(password), "quarantine.mode=observe"], {})
    live = LiveSettings(load(None, [setting.format("old")], {}), Edits(edit))
    asyncio.run(live.run())
    assert live.in_force.settings.quarantine.mode == "observe"
    assert [problem.code for problem in live.problems()] == codes


def test_an_empty_mode_enforces_and_is_warned_of(node, start_agent, file):
    file.write(HALF_WRITTEN)
    warning = "line 2: quarantine.mode is empty, which means enforce"
    assert load(file.path).quarantine.mode == "enforce"
    done = gpuward("config", "check", f"--config={file.path}")
    assert (done.returncode, warning in done.stderr) == (0, True)
    assert warning in start_agent(command=file.command).log


@pytest.mark.parametrize(("mode", "is_refused"), [("observe", True), ("enforce", False)])
def test_an_edit_to_an_empty_mode_never_ends_observing(file, monkeypatch, mode, is_refused):
    monkeypatch.setattr("gpuward.util.reload.POLL_SECONDS", 0)
    file.write({"quarantine": {"mode": mode}})
    followed, adopted = settings_file.follow(file.path, []), []
    file.write(HALF_WRITTEN)
    poll_until(followed, adopted.append, lambda: adopted or followed.problems())
    assert followed.value.quarantine.mode == mode
    assert any("is now empty" in problem.text for problem in followed.problems()) == is_refused
