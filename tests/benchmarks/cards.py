"""`fleet cards` on 1,000 Nodes, with as many records as a cluster keeps."""

import time

from gpuward.cluster import card_leases
from gpuward.model.card_records import CardIncident, Condemnation, SharedRecord
from gpuward.model.faults import Action, Severity
from tests.benchmarks.commands import NODES, create_node, timed
from tests.support import fleet
from tests.support.cluster import LEASES, start_cluster

INCIDENTS, CONDEMNED_ONE_IN = 4, 20
EVIDENCE = "NVRM: Xid (PCI:0000:3b:00): 79, pid=4242, name=python3, GPU has fallen off the bus."


def _record(number):
    node, now = f"gpu-{number % NODES:04}", time.time()
    incidents = tuple(
        CardIncident(f"{number}-{n}", node, "xid-79", Action.REBOOT, now - n * 86400, "", EVIDENCE)
        for n in range(INCIDENTS)
    )
    found = Condemnation(str(number), node, "xid-79", Severity.FAILED, "It fell off the bus", now)
    return SharedRecord(
        f"GPU-{number:036}",
        node,
        serial=f"{number:013}",
        model="NVIDIA H100 80GB HBM3",
        is_present=True,
        failures=INCIDENTS,
        incidents=incidents,
        condemnations=() if number % CONDEMNED_ONE_IN else (found,),
    )


def fleet_cards(_folder):
    count = card_leases.MOST_RECORDS
    with start_cluster() as cluster:
        cluster.create("/api/v1/namespaces", {"metadata": {"name": "gpuward"}})
        fleet.for_each(lambda number: create_node(cluster, number), range(NODES))
        leases = (card_leases.lease_for(_record(number)) for number in range(count))
        fleet.for_each(lambda lease: cluster.create(LEASES("gpuward"), lease), leases)
        kubeconfig = f"kubernetes.kubeconfig={cluster.kubeconfig}"
        median, longest, text = timed(5, "fleet", "cards", "--set", kubeconfig)
    assert f"{count // CONDEMNED_ONE_IN} cards to return" in text
    what = f"fleet cards, {NODES} Nodes and {count} records, median and longest of 5"
    yield what, f"{median:.2f} s, {longest:.2f} s"
