"""What `fleet status` shows of repairs, against a real API server."""

import json
import time

from gpuward.cluster import names
from gpuward.cluster.api import Api
from gpuward.cluster.repair import record
from gpuward.cluster.repair.interface import Record
from gpuward.cluster.repair.leases import RepairLeases
from gpuward.model.repair import Phase, RepairStatus, Rung
from tests.support import fleet
from tests.support.agent import clean_environment, gpuward
from tests.support.commands import CONTROLS, HOSTILE


def repair(phase, rung=Rung.RESET, detail="it waits", **more):
    about = {"incident": "1", "reason": "xid-79", "subjects": (), "since": time.time() - 600}
    return RepairStatus(**about, rung=rung, phase=phase, detail=detail, **more)


def test_repairs_their_leases_and_the_nodes_to_replace(cluster, name):
    cluster.create("/api/v1/namespaces", {"metadata": {"name": name}})
    repairs = {
        "rebooting": repair(Phase.REBOOTING, Rung.REBOOT, deadline=time.time() + 3600),
        "lost": repair(Phase.REBOOTING, Rung.REBOOT, deadline=time.time() - 1),
        "gone": repair(Phase.RESETTING),
        "forgotten": None,
        "queued": repair(Phase.QUEUED),
        "stopped": repair(Phase.STOPPED, detail=HOSTILE, way_out="Run `gpuward repair`."),
        "beyond": repair(Phase.HANDED_OVER, Rung.REPLACE, "nothing mends it"),
    }
    leases = RepairLeases(Api(cluster.kubeconfig), name)
    for place, (short, status) in enumerate(repairs.items()):
        is_ready, labels = short not in ("rebooting", "lost"), {"test": name}
        node = fleet.reported_node(
            f"{short}.{name}", [fleet.fault()], labels=labels, ready=is_ready
        )
        if status:
            text = record.text_of(Record({}, status))
            node["metadata"]["annotations"][names.REPAIR_ANNOTATION] = text
        if short == "beyond":
            node["status"]["conditions"].append({"type": "GPUReplacementNeeded", "status": "True"})
        node = cluster.create("/api/v1/nodes", node)
        assert leases.take(node, 4) is (place < 4)
    cluster.request("DELETE", f"/api/v1/nodes/gone.{name}")

    def status(*words):
        where = ("-l", f"test={name}", "--set", f"kubernetes.namespace={name}")
        environment = clean_environment(KUBECONFIG=str(cluster.kubeconfig))
        asked = ("fleet", "status", *where, "--set", "repair.max_nodes=4", *words)
        return gpuward(*asked, env=environment).stdout.replace(f".{name}", "")

    found = json.loads(status("--json"))
    assert {lease["node"]: lease["dead"] for lease in found["repair_leases"]} == {
        "rebooting": None,
        "lost": "not ready",
        "gone": "gone",
        "forgotten": "no repair",
    }
    assert [row["node"] for row in found["nodes"] if row["needs_replacement"]] == ["beyond"]
    phases = {row["node"]: row["repair"]["phase"] for row in found["nodes"] if row["repair"]}
    assert phases == {key: one.phase for key, one in repairs.items() if one and key != "gone"}

    shown = status()
    assert not set(shown) & set(CONTROLS)
    for words in (
        "Repairs 4 of 4 Leases held: rebooting for ",
        "rebooting, xid-79, begun 10m ago, rebooting (reboot, not ready): it waits.",
        "Queued queued: waiting",
        "Stopped stopped, xid-79",
        "Run `gpuward repair`.",
        "Replace beyond, xid-79: nothing mends it",
        "but that Node is gone. Free it with `kubectl delete lease",
    ):
        assert words in " ".join(shown.split())
