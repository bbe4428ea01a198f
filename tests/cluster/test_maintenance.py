"""Maintenance and silences, from the command to the Node, on a real API server."""

import json
import shutil

import pytest
from msgspec.structs import replace

from gpuward.cluster import fleet, names
from gpuward.cluster.api import Api
from gpuward.cluster.api_types import FORBIDDEN, ApiError
from gpuward.cluster.reconciler import ReconcileOptions, Reconciler, WatchedState
from gpuward.model.cards import NodeRecord
from gpuward.model.interventions import Intervention
from gpuward.model.quarantine import Mode
from gpuward.model.validation import Validation
from tests.support.cluster import THEIR_TAINT, XID_79, let_it_reconcile, wait_for
from tests.support.tools import eventually
from tests.support.verdicts import FAILED, WELL

MAINTENANCE = "gpuward.io/maintenance=:NoSchedule"
ASKED = Intervention(why="new fans", since=1.0)
IN_MAINTENANCE = replace(
    WELL, verdict=replace(WELL.verdict, maintenance=ASKED), validation=Validation()
)
RETURNING = replace(WELL, validation=Validation())


def record_on(cluster, name):
    return json.loads(cluster.node(name)["metadata"]["annotations"].get("gpuward.io/record", "{}"))


@pytest.fixture
def taints_after(cluster, name):
    """Reconciles once, as an agent that has just started, and gives our taints."""

    def reconcile(desired, **options):
        api = Api(cluster.kubeconfig)
        view = WatchedState(cluster.node(name), fleet.read_mode(api, name))
        Reconciler(api, ReconcileOptions(name, name, **options)).reconcile(view, desired)
        return [taint for taint in cluster.taints(name) if taint != THEIR_TAINT]

    return reconcile


def test_the_taint_outlasts_a_reboot_and_a_lost_state_and_lifts_after_validation(
    node, cluster, name, join, command, tmp_path
):
    driver = node.add("a100", 2)
    gate = tmp_path / "repaired"
    check = f"validation.commands=[[sh, -c, 'until test -e {gate}; do sleep 0.1; done']]"
    agent = join(check)
    assert command("maintenance", "start", "--why", "new fans").returncode == 0
    wait_for(cluster, name, [THEIR_TAINT, MAINTENANCE], "False")
    eventually(lambda: record_on(cluster, name).get("maintenance", {}).get("why") == "new fans")
    node.xid(0, 79)
    eventually(lambda: record_on(cluster, name).get("silenced"))
    assert (cluster.taints(name), cluster.slots(name)) == ([THEIR_TAINT, MAINTENANCE], [])

    agent.kill()
    node.reboot()
    for device in driver.devices:
        device.process_count = 0
    shutil.rmtree(node.folder / "state")
    agent = join(check, condition=None)
    agent.awaiting("maintenance")
    let_it_reconcile(agent, cluster, name)
    assert cluster.taints(name) == [THEIR_TAINT, MAINTENANCE]

    assert command("maintenance", "end").returncode == 0
    agent.until(
        lambda page: page.select("validation_awaited", check="commands", taint="maintenance")
    )
    eventually(lambda: "maintenance" not in record_on(cluster, name))
    assert cluster.taints(name) == [THEIR_TAINT, MAINTENANCE]
    gate.touch()
    wait_for(cluster, name, [THEIR_TAINT], "False")
    assert agent.events("fault.raised") == []


def test_a_silence_frees_the_node_and_its_slot_until_it_ends(node, cluster, name, join, command):
    node.add("a100", 2)
    join()
    node.xid(0, 48)
    tainted = [THEIR_TAINT, "gpuward.io/unhealthy=xid-48:NoSchedule"]
    wait_for(cluster, name, tainted, "True")
    done = command("silence", "xid-48", "--device", "0", "--for", "1h", "--why", "known")
    assert done.returncode == 0, done.stderr
    wait_for(cluster, name, [THEIR_TAINT], "False")
    eventually(lambda: cluster.slots(name) == [] and record_on(cluster, name).get("silences"))
    assert command("silence", "xid-48", "--end").returncode == 0
    wait_for(cluster, name, tainted, "True")
    assert cluster.slots(name) == [name]


def test_it_is_written_in_observe_mode_but_not_with_the_fleet_off(cluster, name, taints_after):
    api = Api(cluster.kubeconfig)
    fleet.set_mode(api, name, Mode.OFF)
    assert taints_after(IN_MAINTENANCE) == []
    fleet.set_mode(api, name, Mode.OBSERVE)
    assert taints_after(IN_MAINTENANCE, mode=Mode.OBSERVE) == [MAINTENANCE]
    assert (taints_after(RETURNING), cluster.slots(name)) == ([MAINTENANCE], [])
    assert taints_after(WELL) == []


def test_the_override_skips_only_the_validation_at_the_end(cluster, name, taints_after):
    cluster.patch_node(name, {"metadata": {"annotations": {names.OVERRIDE_ANNOTATION: "true"}}})
    assert taints_after(IN_MAINTENANCE) == [MAINTENANCE]
    assert taints_after(RETURNING) == []


def test_a_node_that_comes_back_broken_is_never_open_to_work(taints_after):
    assert taints_after(IN_MAINTENANCE) == [MAINTENANCE]
    assert taints_after(FAILED, mode=Mode.OBSERVE) == [MAINTENANCE]
    assert taints_after(FAILED) == [XID_79]


def test_an_admission_policy_that_refuses_it_holds_up_no_other_taint(cluster, name):
    class Refusing(Api):
        def patch(self, path, body, kind):
            if names.MAINTENANCE_TAINT in json.dumps(body.get("spec")):
                raise ApiError(FORBIDDEN, "an agent may change only its own taints")
            return super().patch(path, body, kind)

    both = replace(FAILED, verdict=replace(FAILED.verdict, maintenance=ASKED))
    reconciler = Reconciler(Refusing(cluster.kubeconfig), ReconcileOptions(name, name))
    with pytest.raises(ApiError, match="only its own taints"):
        reconciler.reconcile(WatchedState(cluster.node(name)), both)
    assert cluster.taints(name) == [THEIR_TAINT, XID_79]


def test_it_is_recorded_while_no_card_answers(cluster, name, taints_after):
    taints_after(replace(WELL, record=NodeRecord(unlinked=("0000:3b:00",))))
    taints_after(replace(IN_MAINTENANCE, record=None))
    assert record_on(cluster, name).keys() == {"unlinked", "maintenance"}
    taints_after(replace(RETURNING, record=None))
    assert record_on(cluster, name).keys() == {"unlinked"}


def test_the_clean_up_removes_it(cluster, name, taints_after, command):
    taints_after(IN_MAINTENANCE)
    assert "taint gpuward.io/maintenance" in command("fleet", "cleanup").stdout
    assert cluster.taints(name) == [THEIR_TAINT]
