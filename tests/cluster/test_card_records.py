"""Cards' records on a real API server: real agents that hand a card on, and `fleet cards`."""

import json
import shutil
import time

import pytest
from msgspec.structs import replace

from gpuward.cli.fleet.cards.overview import overview_of
from gpuward.cluster import card_leases, names
from gpuward.cluster.api import Api
from gpuward.cluster.card_store import CardStore
from gpuward.daemon.admin.protocol import Clear, send
from gpuward.model.card_records import SharedRecord
from gpuward.sim.node import SimulatedNode
from tests.histories.records import Records
from tests.support import fleet
from tests.support.cluster import LEASES, THEIR_TAINT, let_it_reconcile, wait_for, wait_for_label
from tests.support.commands import HOSTILE, in_process
from tests.support.requests import workstation
from tests.support.tools import eventually

CONDEMNED = "gpuward.io/unhealthy=card-condemned:NoSchedule"
UNVALIDATED = {"key": "gpuward.io/unvalidated", "effect": "NoSchedule"}
WORN_OUT = "health.overrides.xid-48.action=replace", "health.overrides.xid-48.clears=[]"
YEAR = 366 * 86400


@pytest.fixture
def fleet_command(node, in_cluster):
    settings = [word for setting in in_cluster for word in ("--set", setting)]
    return lambda line, *more: in_process(node, f"fleet {line}", *more, *settings)


@pytest.fixture
def store_of(cluster, name):
    return lambda writer: CardStore(Api(cluster.kubeconfig), name, writer)


def failure(uuid, writer, *, condemned=False, at=None, **more):
    made = Records()
    made.fail_elsewhere(uuid, at or time.time() - 3600, condemned=condemned, writer=writer)
    (record,) = made.all
    incidents = tuple(replace(one, id=f"{uuid}-{writer}") for one in record.incidents)
    return replace(record, serial=f"S-{uuid}", is_present=True, incidents=incidents, **more)


def stored(cluster, namespace):
    leases = cluster.items(f"{LEASES(namespace)}?labelSelector={names.CARD_LABEL}")
    return [card_leases.read(lease) for lease in leases]


def test_a_condemned_card_goes_to_a_new_node_is_cleared_there_and_comes_back(
    node, cluster, name, join, start_agent, in_cluster, proxy, fleet_command, tmp_path
):
    card = node.add("a100", 2).devices[1]
    uuid, serial = card.uuid.decode(), card.serial.decode()
    first = join(*WORN_OUT)
    wait_for_label(cluster, name, "validation", "passed")
    assert stored(cluster, name) == []
    node.xid(1, 48)
    eventually(lambda: [one for one in stored(cluster, name) if one.record.condemnations])
    first.stop()
    cluster.request("DELETE", f"/api/v1/nodes/{name}")
    cluster.request("DELETE", f"{LEASES(name)}?labelSelector={names.BUDGET_LABEL}")

    other, other_name = SimulatedNode(tmp_path / "other"), f"{name}-b"
    other.add("a100", 2).replace_card(0, generation=7)
    cluster.create_node(other_name, [UNVALIDATED], gpus=2)
    through_proxy = f"kubernetes.kubeconfig={proxy.kubeconfig}"
    proxy.failing = "gpuward.io/card"
    second = start_agent(*other.assignments(), *in_cluster, f"node={other_name}", through_proxy)

    def status():
        return second.json("/api/v1/status")

    eventually(lambda: status()["validation"]["check"] == "card-records" and status()["problems"])
    assert "Cards' records cannot be read" in status()["problems"][0]
    proxy.failing = None
    eventually(lambda: CONDEMNED in cluster.taints(other_name))
    assert second.events("validation.passed") == []
    (incident,), record = status()["incidents"], status()["devices"][1]["record"]
    assert (incident["action"], incident["uuid"], incident["serial"]) == ("replace", uuid, serial)
    assert (record["failures"], record["incidents"][0]["node"]) == (1, name)
    eventually(lambda: len(stored(cluster, name)) == 2)
    code, text = fleet_command("cards")
    assert code == 1
    assert "1 card to return SERIAL UUID MODEL NODE FAILURES CONDEMNED ON FOR" in text
    assert f"{serial} {uuid} NVIDIA A100" in text
    assert f"{other_name} 1 " in text

    send(other.folder / "state", Clear())
    wait_for(cluster, other_name, [], "False")
    eventually(lambda: fleet_command("cards")[0] == 0)
    let_it_reconcile(second, cluster, other_name)
    proxy.requests.clear()
    let_it_reconcile(second, cluster, other_name)
    assert [path for _, path in proxy.requests if "card" in path] == proxy.writes == []
    second.stop()

    cluster.create_node(name)
    node.reboot()
    first = join(*WORN_OUT)
    wait_for_label(cluster, name, "validation", "passed")
    assert "has cleared its card's record" in first.log
    assert cluster.taints(name) == []


def test_an_agent_that_is_stopped_as_the_fault_shows_still_writes_its_record_and_events(
    node, cluster, name, start_agent, in_cluster, proxy, fleet_command
):
    node.add("a100", 1).devices[0].remap_failed = 1
    proxy.failing = "gpuward.io/card"
    agent = start_agent(*in_cluster, f"kubernetes.kubeconfig={proxy.kubeconfig}", ready=False)
    eventually(lambda: len(cluster.taints(name)) == 2, pause=0.005)
    proxy.failing = None
    agent.stop()
    assert [len(one.record.condemnations) for one in stored(cluster, name)] == [1]
    assert "fault.raised" in fleet_command(f"events --node {name}")[1]


def test_the_tool_finds_the_agents_namespace_and_needs_none_to_say_that_there_is_no_agent(
    cluster, name, store_of
):
    tool = workstation(cluster.kubeconfig)
    for other in cluster.items(names.NODES_PATH):
        cluster.label(other["metadata"]["name"], {names.HEALTH_LABEL: None})
    outcome = tool(f"clear --node {name} --request-timeout 1s")
    assert (outcome.status, "none has ever written to this Node" in outcome.text) == (1, True)

    claim = {names.WRITER_ANNOTATION: json.dumps({"agent": "a", "namespace": name})}
    metadata = {"labels": {names.HEALTH_LABEL: "healthy"}, "annotations": claim}
    cluster.patch_node(name, {"metadata": metadata})
    store_of("gone").write("A", failure("A", "gone", condemned=True))
    assert [tool(f"fleet cards {more}").status for more in ("", "-n gpuward")] == [1, 0]
    assert f"give -n {name}" in tool(f"status {name} -n typo").text


def test_a_neighbours_record_condemns_no_card_that_is_already_here(
    node, cluster, name, join, store_of
):
    gpus = node.add("a100", 2)
    agent = join()
    wait_for_label(cluster, name, "validation", "passed")
    let_it_reconcile(agent, cluster, name)
    agent.stop()
    gpus.replace_card(1)  # So one of the two is really new, and shows that the lookup is over.
    uuids = [card.uuid.decode() for card in gpus.devices]
    for uuid in uuids:
        store_of("neighbour").write(
            uuid, replace(failure(uuid, "neighbour", condemned=True), serial="")
        )
    for loses_its_state in (False, True):
        node.reboot()
        if loses_its_state:
            shutil.rmtree(node.folder / "state")
        agent = join(condition="True")

        def failures(agent=agent):
            return [one["record"]["failures"] for one in agent.json("/api/v1/status")["devices"]]

        eventually(lambda: failures() == [0, 1])
        let_it_reconcile(agent, cluster, name)
        assert agent.scrape().faults() == [("1", "card-condemned")]
        eventually(lambda: len(stored(cluster, name)) == 3)
        agent.stop()


def test_a_refused_lookup_does_not_hold_the_node(node, cluster, name, join, tmp_path):
    account, rbac = f"agent-{name}", "/apis/rbac.authorization.k8s.io/v1"
    cluster.create("/api/v1/namespaces/default/serviceaccounts", {"metadata": {"name": account}})
    rules = [{"apiGroups": ["", "apps", "resource.k8s.io"], "resources": ["*"], "verbs": ["*"]}]
    cluster.create(f"{rbac}/clusterroles", {"metadata": {"name": account}, "rules": rules})
    binding = {
        "metadata": {"name": account},
        "roleRef": {"kind": "ClusterRole", "name": account},
        "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": "default"}],
    }
    cluster.create(f"{rbac}/clusterrolebindings", binding)
    kubeconfig = cluster.kubeconfig_with(cluster.token_for("default", account), tmp_path / "own")
    node.add("a100", 1)
    agent = join(f"kubernetes.kubeconfig={kubeconfig}")
    wait_for_label(cluster, name, "validation", "passed")
    problems = agent.json("/api/v1/status")["problem_details"]
    (text,) = [one["text"] for one in problems if one["code"] == "card-records-failing"]
    assert 'cannot list resource "leases"' in text
    assert cluster.taints(name) == [THEIR_TAINT]


def test_fleet_cards_lists_cards_and_suspects_and_forgets_them(
    cluster, name, store_of, fleet_command
):
    assert fleet_command("cards") == (0, f"No card has a record of a failure in namespace {name}.")
    for uuid in ("A", "B", "C"):
        store_of("sick").write(uuid, failure(uuid, "sick", condemned=uuid == "A", model=HOSTILE))
        store_of("old").write(f"old-{uuid}", failure(f"old-{uuid}", "old", at=time.time() - YEAR))
    store_of("later").write("B", failure("B", "later", earlier_nodes=("sick",)))
    # One that claims another writer than its holder, and one that is no record at all.
    forged = card_leases.lease_for(failure("C", "innocent", condemned=True))
    cluster.create(LEASES(name), forged | {"spec": {"holderIdentity": "liar"}})
    cluster.create(LEASES(name), {"metadata": {"name": "x", "labels": {names.CARD_LABEL: "x"}}})
    no_uuid = fleet.fault("row-remap-failed", action="replace", serial="S-none")
    cluster.create("/api/v1/nodes", fleet.reported_node(f"{name}-old", [no_uuid]))

    code, found = fleet_command("cards --json")
    cards = {card["serial"]: card for card in found["cards"] if card["serial"].startswith("S-")}
    assert [serial for serial in cards if cards[serial]["condemnation"]] == ["S-A", "S-none"]
    assert (code, cards["S-B"]["failures"], cards["S-B"]["node"]) == (1, 2, "later")
    assert [(one["node"], one["cards"]) for one in found["suspect_nodes"]] == [
        ("sick", ["A", "B", "C"])
    ]
    assert len(found["unreadable"]) == 2
    text = fleet_command("cards")[1]
    assert "1 suspect node sick 3 different cards have failed here in 30 days" in text
    assert "S-none (none, at 0000:3b:00.0)" in text
    code, text = fleet_command("cards s-b")
    assert (code, text.count(" xid-48 replace"), "Written by later, sick" in text) == (0, 2, True)
    cluster.request("DELETE", f"/api/v1/nodes/{name}-old")

    assert fleet_command("cards B --forget") == (0, "Deleted 2 records of B, by later, sick.")
    assert fleet_command("cards B --forget")[0] == fleet_command("cards --forget")[0] == 2
    kept = json.dumps(fleet_command("cleanup --dry-run --json")[1]["removed"])
    removed = json.dumps(fleet_command("cleanup --dry-run --forget-cards --json")[1]["removed"])
    assert (kept.count("gpuward-card-"), removed.count("gpuward-card-")) == (0, 6)


def test_a_write_takes_its_name_back_and_makes_room(cluster, name, store_of, monkeypatch):
    monkeypatch.setattr(card_leases, "MOST_RECORDS", 3)
    store_of("a").write("condemned", failure("condemned", "a", condemned=True))
    for writer in ("a", "b"):
        store_of(writer).write("moved", failure("moved", writer))
    time.sleep(1.1)  # The server's times are whole seconds.
    record = failure("new", "c")
    squatter = card_leases.lease_for(record) | {"spec": {"holderIdentity": "liar"}}
    cluster.create(LEASES(name), squatter)
    store_of("c").write("new", record)
    store_of("c").write("new", changed := replace(record, failures=2))
    assert sorted(one.record.uuid for one in stored(cluster, name)) == ["condemned", "new"]
    assert store_of("c").look_up(["unknown"]) == [changed]
    store_of("c").write("new", None)
    assert store_of("c").look_up(["new"]) == []


def test_a_card_is_not_placed_in_a_node_that_it_is_known_to_have_left():
    off, later = failure("A", "off"), failure("A", "later", earlier_nodes=("off",))
    records = enumerate([off, replace(later, is_present=False)])
    found = [card_leases.StoredRecord({}, record, changed) for changed, record in records]
    (card,) = overview_of(found, [], time.time()).cards
    assert (card.node, card.is_present) == ("later", False)


def test_a_record_goes_after_a_year_unless_its_card_is_condemned():
    def at(changed, record):
        return card_leases.StoredRecord({"metadata": {"name": "x"}}, record, changed)

    condemned, cleared = (failure(uuid, "a", condemned=True) for uuid in ("condemned", "cleared"))
    clearing = SharedRecord("cleared", "b", cleared=(cleared.condemnations[0].id,))
    going = [at(0, cleared), at(0, clearing), at(0, None)]
    staying = [at(0, condemned), at(0, failure("moved", "a")), at(YEAR, failure("moved", "b"))]
    assert card_leases.surplus([*staying, *going], YEAR) == going


@pytest.mark.parametrize(
    "change",
    [{"failures": -1}, {"at": 1e30}, {"cleared": ("x" * 300,)}],
)
def test_a_record_that_cannot_be_true_is_passed_over(cluster, name, store_of, change):
    record = failure("A", "a")
    if "at" in change:
        change = {"incidents": (replace(record.incidents[0], since=change["at"]),)}
    store_of("a").write("A", replace(record, **change))
    assert (store_of("a").look_up(["A"]), len(stored(cluster, name))) == ([], 1)
