"""A real agent repairs a simulated node, on a real API server. Resets and reboots are injected."""

import json
import shlex
import sys
from pathlib import Path

import jsonschema
import pytest

from gpuward.daemon.store.database import Database
from gpuward.model.status import LEAVE_IT
from tests.support.cluster import CONTAINERS, LEASES
from tests.support.commands import in_process, prose
from tests.support.kubelet import devices, message, pod
from tests.support.tools import ROOT, eventually

RESETS, REBOOTS = "repair.up_to=reset", "repair.up_to=reboot"
DCGM, PODS = "nvidia.com/gpu.deploy.dcgm", "/api/v1/namespaces/default/pods"


@pytest.fixture
def gpus(node):
    return node.add("t4", 2)


@pytest.fixture
def name(cluster, name):
    """Failed Nodes that were left behind would look like a failure of the whole pool."""
    yield name
    cluster.request("DELETE", f"/api/v1/nodes/{name}")


def repair_of(agent):
    return agent.json("/api/v1/status")["repair"]


def until_repair(agent, **members):
    def matching():
        found = repair_of(agent) or {}
        return found if members.items() <= found.items() else None

    return eventually(matching, f"a repair with {members}")


def outcome_of(agent):
    return eventually(lambda: agent.events("repair.finished"), "the repair's end")[-1][1]["outcome"]


def repair_leases(cluster, name):
    names = (lease["metadata"]["name"] for lease in cluster.items(LEASES(name)))
    return [found for found in names if "repair" in found]


def start_a_reset_that_hangs(node, join, cluster, name):
    """An operand holds the card first, and the test plays the GPU Operator."""
    node.repairs.install_nvidia_smi()
    node.repairs.set_behaviour("reset", "hangs")
    cluster.label(name, {DCGM: "true"})
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "dcgm", "uid": "1"}
    metadata = {"name": name, "ownerReferences": [{**owner, "controller": True}]}
    spec = {"nodeName": name, "containers": CONTAINERS, "nodeSelector": {DCGM: "true"}}
    operand = cluster.create(PODS, {"metadata": metadata, "spec": spec})
    node.host.hold("nvidia0", "nvidia1", pod_uid=operand["metadata"]["uid"])
    agent = join(RESETS)
    node.xid(0, 119)
    eventually(lambda: label_of_dcgm(cluster, name) == "paused-for-gpuward", "the pause")
    assert node.repairs.calls() == []
    node.host.end_holders()
    cluster.request("DELETE", f"{PODS}/{name}?gracePeriodSeconds=0")
    eventually(lambda: node.repairs.calls("reset"), "the reset")
    assert label_of_dcgm(cluster, name) == "paused-for-gpuward"
    return agent


def label_of_dcgm(cluster, name):
    return cluster.node(name)["metadata"]["labels"][DCGM]


def test_a_card_is_reset_once_its_holders_have_gone(node, gpus, join, cluster, name, kubelet_says):
    uuid = gpus.devices[1].uuid.decode()
    answers = {"List": message(pod("job", devices("nvidia.com/gpu", uuid)))}
    node.repairs.install_nvidia_smi()
    # The simulator's minor numbers run backwards.
    neighbour, holder = node.host.hold("nvidia1"), node.host.hold("nvidia0", program="/bin/burn")
    agent = join(RESETS, kubelet_says(answers))
    assert agent.scrape().values("repair_acts_total") == [0, 0, 0]
    node.xid(1, 119)

    assert f"burn (pid {holder})" in until_repair(agent, cause="host-process")["detail"]
    page, status = agent.scrape(), agent.json("/api/v1/status")
    assert page.value("repair_phase", phase="waiting", rung="reset") == 1
    assert page.value("repair_waiting", cause="host-process") == 1
    advice = [one["way_out"] for one in (*status["incidents"], *status["faults"])]
    assert {text.partition("`")[0] for text in advice} == {LEAVE_IT.partition("`")[0]}
    shown = in_process(node, "status")[1]
    assert "REPAIR waiting: a card is held by burn" in shown
    content = agent.json("/page.json")
    assert content["banners"][0]["title"] == "Repair of xid-119 on GPU 1"
    assert "nvidia-smi" not in shown + json.dumps(content)
    ((_, raised),) = agent.events("fault.raised")
    assert "The agent is set to repair it" in raised["message"]
    assert "nvidia-smi" not in json.dumps(raised)

    node.host.end_holders(holder)
    assert "default/job" in until_repair(agent, cause="work")["detail"]
    assert node.repairs.calls() == []
    answers["List"] = b""

    assert outcome_of(agent) == "repaired"
    calls = [(call.act, call.card, call.clients, call.persistence) for call in node.repairs.calls()]
    assert calls == [
        ("persistence", uuid, 0, 1),
        ("reset", uuid, 0, 0),
        ("persistence", uuid, 0, 0),
    ]
    assert gpus.devices[1].persistence_mode == 1
    assert (node.folder / f"proc/{neighbour}").exists()
    eventually(lambda: len(cluster.taints(name)) == 1 and not repair_leases(cluster, name))
    page = agent.scrape()
    assert page.value("repair_acts_total", act="reset") == 1
    assert page.value("repair_outcomes_total", outcome="repaired") == 1
    assert not page.select("repair_phase")
    assert [kind for kind, _ in agent.events("repair")] == ["repair.started", "repair.finished"]
    for event in agent.json("/api/v1/events")["events"]:
        jsonschema.validate(event, json.loads((ROOT / "docs/event.schema.json").read_text()))
    assert Database(node.folder / "state").load().recordings
    assert "repair.finished The repair of xid-119 has succeeded" in in_process(node, "events")[1]


def test_nothing_is_loaded_or_done_until_a_person_asks(node, gpus, join, command, name):
    agent = join(node.repairs.reset_setting)
    status, error = in_process(node, "repair")
    assert (status, "no failed incident" in error) == (1, True)
    node.xid(0, 119)
    eventually(lambda: agent.events("quarantine.applied"))

    status, plan = in_process(node, "repair --dry-run --json")
    assert (status, plan["rung"], plan["blockers"]) == (0, "reset", [])
    assert f"would reset {gpus.devices[0].uuid.decode()}" in in_process(node, "repair --dry-run")[1]
    agent.let_pass(cycles=2)
    assert (repair_of(agent), node.repairs.calls()) == (None, [])
    assert not agent.scrape().select("repair_acts_total")

    result = command("repair", "--wait", "--json", "--node", name, "--request-timeout", "30s")
    assert (result.returncode, json.loads(result.stdout)["outcome"]) == (0, "repaired")
    assert [call.act for call in node.repairs.calls()] == ["reset"]


def test_none_of_it_is_imported_until_a_pool_turns_it_on(
    node, gpus, start_agent, in_cluster, cluster, name
):
    pools = "pools=[{name: mended, match: {pool: mended}, settings: {repair: {up_to: reset}}}]"
    settings = (*in_cluster, pools, node.repairs.reset_setting)
    agent = start_agent(*settings, env={"PYTHONPROFILEIMPORTTIME": "1"})
    node.xid(0, 119)
    eventually(lambda: agent.events("quarantine.applied"))
    imported = {line.rpartition("|")[2].strip() for line in agent.log.splitlines()}
    assert "nvidia-smi" in agent.events("fault.raised")[0][1]["message"]
    loaded = {name for name in imported if name.startswith("gpuward.daemon.repair.")}
    assert loaded == {"gpuward.daemon.repair.gate"}
    assert not imported & {"gpuward.health.repair", "gpuward.cluster.repair"}
    assert "repair" not in str(cluster.node(name)["metadata"]["annotations"].keys())
    cluster.label(name, {"pool": "mended"})
    assert outcome_of(agent) == "repaired"


def test_a_standalone_agent_only_says_what_it_would_do(node, gpus, start_agent):
    agent = start_agent(RESETS, node.repairs.reset_setting)
    node.xid(0, 119)
    until_repair(agent, phase="waiting")
    status, error = in_process(node, "repair")
    assert (status, "no cluster" in error) == (1, True)
    status, text = in_process(node, "repair --dry-run")
    assert (status, "would reset GPU-" in text, "without an API server" in text) == (0, True, True)
    assert in_process(node, "repair --dry-run --wait")[0] == 2
    assert node.repairs.calls() == []


def test_a_failed_reset_stops_until_a_person_allows_the_reboot(node, gpus, join, cluster, name):
    script = "import sys; print(sys.argv[1:]); sys.exit(3)"
    words = [sys.executable, "-c", script, "--token=hunter2hunter2", "{pci}"]
    file = node.folder / "reboot-required"
    settings = (RESETS, f"repair.reset_command={shlex.join(words)}", f"repair.reboot_file={file}")
    agent = join(*settings)
    node.xid(0, 119)
    detail = until_repair(agent, phase="stopped")["detail"]
    assert "status 3" in detail
    assert gpus.address(0) in detail
    assert agent.scrape().value("repair_stopped", cause="reset-failed") == 1
    assert [data["cause"] for _, data in agent.events("repair.stopped")] == ["reset-failed"]
    assert "hunter2" not in agent.log + json.dumps(cluster.node(name))
    assert in_process(node, "repair --json")[0] == 1
    assert not file.exists()

    assert in_process(node, "repair --up-to reboot --json")[1]["outcome"] == "under-way"
    eventually(file.exists, "the file for kured")
    agent.kill()
    node.power_cycle()
    (node.folder / "state/state.db").unlink()  # The Node remembers.
    agent = join(*settings, condition=None)
    assert outcome_of(agent) == "repaired"
    eventually(lambda: not file.exists(), "the file to go")
    assert agent.scrape().values("repair_acts_total") == [0, 1, 1]


def test_a_reboot_command_that_kills_the_agent_runs_once(node, gpus, join, cluster, name):
    calls = node.folder / "reboots"
    script = f"kill -9 $PPID; echo going down; echo >> {shlex.quote(str(calls))}"
    settings = (REBOOTS, f"repair.reboot_command={shlex.join(['sh', '-c', script])}")
    spec = {"nodeName": name, "containers": CONTAINERS, "terminationGracePeriodSeconds": 0}
    cluster.create(PODS, {"metadata": {"name": name}, "spec": spec})
    agent = join(*settings, "repair.evict_after=0s")
    node.xid(0, 79)
    eventually(calls.exists, "the reboot command")
    agent.process.wait()
    assert in_process(node, "status --json")[1]["repair"]["phase"] == "rebooting"

    agent = join(*settings, condition=None)  # The node has not gone down yet.
    until_repair(agent, phase="rebooting")
    agent.let_pass(cycles=3).stop()
    node.power_cycle()
    agent = join(*settings, condition=None)
    assert outcome_of(agent) == "repaired"
    assert calls.read_text() == "\n"
    assert agent.scrape().values("repair_acts_total") == [1, 0, 1]


def test_what_a_killed_agent_paused_is_restored_with_repair_off(node, gpus, join, cluster, name):
    agent = start_a_reset_that_hangs(node, join, cluster, name)
    agent.kill()
    node.repairs.set_behaviour("reset", "fails")
    assert (gpus.devices[0].persistence_mode, len(repair_leases(cluster, name))) == (0, 1)

    agent = join(condition=None)
    eventually(lambda: gpus.devices[0].persistence_mode == 1, "persistence mode")
    eventually(lambda: not repair_leases(cluster, name), "the Lease to be given back")
    assert outcome_of(agent) == "called-off"
    assert label_of_dcgm(cluster, name) == "true"
    assert len(node.repairs.calls("reset")) == 1


def test_a_stop_in_mid_reset_ends_the_command_and_restores(node, gpus, join, cluster, name):
    agent = start_a_reset_that_hangs(node, join, cluster, name)
    assert "REPAIR resetting" in prose(in_process(node, "status")[1])
    (command,) = agent.children()
    assert agent.stop() == 0
    assert not Path(f"/proc/{command}").exists()
    assert label_of_dcgm(cluster, name) == "true"
    assert gpus.devices[0].persistence_mode == 1
