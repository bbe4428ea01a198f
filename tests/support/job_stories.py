"""The past that `fleet job` is tested on, whose truth is known.

Each story has a namespace and nodes of its own. Times are minutes from `ZERO`.
"""

import time

from tests.support.commands import HOSTILE
from tests.support.jobs import PastNode

ZERO = int(time.time()) // 60 * 60 - 30 * 3600
PORT_DOWN = {"gpu": None, "severity": "degraded", "component": "mlx5_0:1"}


def at(minute):
    return ZERO + minute * 60


def stories():
    nodes = []

    def node(name, minutes=150, **more):
        nodes.append(PastNode(name, ZERO, minutes, **more))
        return nodes[-1]

    def job(story, count=2, end=60, **more):
        """`train`, from minute 10, on GPU 0 of each node."""
        return [
            node(f"{story}-{rank}", **more).hold(f"{story}/train-worker-{rank}", 10, end)
            for rank in range(count)
        ]

    # The card's node reboots, and so loses its count. A peer is scraped before that node is.
    *peers, fallen = job("fall", 4)
    fallen.incident("xid-79", 59, 70, pods=["fall/train-worker-3"]).xid(79, 59, 65).away(65, 70)
    fallen.add("incident_evidence_info", 1, 59, incident="fall-3-59", evidence=HOSTILE)
    fallen.fault("device-lost", 59.1, 70).fault("recovery-reboot", 59.1, 70, gpu=1)
    for peer, code in zip(peers, (31, 43, 45), strict=True):
        peer.xid(code, 59.01)
    node("fall-v2").hold("fall/train-v2-worker-0", 5, 90).xid(13, 20)

    first, second = job("released")
    first.xid(43, 59.5)
    second.fault("device-lost", 59, 70).fault("xid-79", 59, 70).xid(79, 59, 70)

    job("code")[0].xid(43, 59).xid(13, 59)
    job("clean")[0].xid(31, 2).xid(13, 0).xid(43, 80).xid(31, 30, gpu=1)
    job("again")[0].xid(31, 2, 59).xid(31, 59, count=2)
    # After a reboot the count comes back at what it was.
    job("rebooted")[0].xid(31, 0, 3).away(3, 6).xid(31, 59)

    def crash(story, **more):
        """The code crashes on one node. Gives the other."""
        first, second = job(story, **more)
        first.xid(31, 59.2)
        return second

    crash("neighbour").incident("xid-79", 59, gpu=1, pods=["neighbour/train-worker-1"])
    crash("before").incident("xid-79", 2, 8)
    crash("after").incident("xid-79", 60).fault("device-lost", 60).xid(45, 60)
    crash("spread").incident("xid-79", 59, gpu=1).fault("nvlink-down", 59.1)
    crash("hung").incident("device-unresponsive", 59).fault("recovery-reboot", 59, gpu=1)
    crash("unseen-rank").hold("unseen-rank/train-worker-3", 10, 60, gpus=[1])
    crash("drill").fault("xid-79", 59, 64, drill="true")
    crash("hot").incident("thermal-slowdown", 58, severity="degraded")
    crash("outlived").incident("rdma-port-down", 12, 15, **PORT_DOWN)
    crash("old-gap").away(12, 16)
    crash("standing").incident("xid-48", 2)
    crash("gap").away(50, 55)
    crash("dead").away(58)
    crash("paused").add("device_health", 1, 55, 65, gpu=0, state="unknown")
    crash("deaf").add("kernel_log_up", 0)
    crash("port").incident("rdma-port-down", 60.2, **PORT_DOWN)  # Raised when it has lasted.
    crash("switch").fault("sxid-23001", 59, gpu=None, pci="0000:c4:00")
    crash("contained").xid(94, 59)
    crash("silenced").add("fault_silenced", 1, 59, gpu=0, reason="xid-48", severity="failed")
    # The agent died with its node, and tells of the incident once it is back.
    crash("returned").away(58, 75).incident("xid-79", 59, pods=["returned/train-worker-1"])
    job("dcu", vendor="hygon", model="K100_AI")[0].xid(81, 59)
    job("shared")[0].xid(31, 59).hold("other/notebook", 0, 100)

    first, second = (node(f"twice-{rank}") for rank in range(2))
    for rank, one in enumerate((first, second)):
        one.hold(f"twice/train-{rank}", 10, 40).hold(f"twice/train-{rank}", 43, 90)
    first.incident("xid-79", 39.9, 42, pods=["twice/train-0"])

    # Long enough to have buckets that are never read in full.
    first, second = job("long", end=1500, minutes=1600)
    first.xid(13, 700, 1000).xid(13, 1000, count=2).away(400, 404)
    second.incident("xid-48", 1499, pods=["long/train-worker-1"])

    def busy(story, *rows, **more):
        for rank, row in enumerate(rows):
            one = node(f"{story}-{rank}", 40, gpus=len(row), **more)
            one.hold(f"{story}/train-{rank}", 2, 30, range(len(row)))
            for gpu, how in enumerate(row):
                one.work(gpu, **(how if isinstance(how, dict) else {"megahertz": how}))

    capped = {"megahertz": 1167, "watts": 400, "throttle": "sw_power_cap"}
    busy("capped", [1850] * 2, [1860] * 2, [capped] * 2)
    busy("one-slow", [1850, 1840], [1850, {"megahertz": 1300, "throttle": "sw_thermal"}])
    busy("even", [1850, 1755], [1980, {"megahertz": 345, "load": 0}])
    older = node("even-a100", 40, model="NVIDIA A100").hold("even/train-2", 2, 30, (0, 1))
    older.work(0, 1410).work(1, 1400)
    node("even-other", 40).hold("even/train-3", 2, 30).work(0, 1850).work(1, 900)

    # An incident keeps its start when a failure joins it much later.
    for story, end in (("worsens", 60), ("worsens-later", 30)):
        first, second = job(story, end=end)
        first.xid(31, end - 0.8)
        its = {"gpu": 0, "incident": "one"}
        second.fault("row-remap-pending", 12, severity="degraded").fault("xid-95", 59)
        lesser = {"reason": "row-remap-pending", "severity": "degraded"}
        second.add("incident_info", at(12), 12, 59, **lesser, **its)
        second.add("incident_info", at(12), 59, reason="xid-95", severity="failed", **its)

    # The stand-in has no kernel log, and `gpuward clear` has not reached it.
    crash("stand-in").add("agent_start_time_seconds", 1).add("quarantine_mode", 1)
    beside = node("stand-in-1", job="dcgm-exporter").add("agent_start_time_seconds", 2)
    beside.add("kernel_log_up", 0).fault("xid-48", 2)

    node("east", cluster="east").hold("clusters/train-0", 10, 60).xid(31, 59)
    node("west", cluster="west").hold("clusters/train-0", 10, 60).incident("xid-79", 58)

    node("lone-0").hold("lone/train-0", 10, 60).xid(31, 59.2)
    node("lone-1").hold("lone/train-1", 10, 60).incident("xid-79", 59)
    node("lone-2").hold("lone/notebook-0", 10, 60).xid(31, 59.2).hold(
        "lone/notebook-1", 10, 60, [1]
    )
    node("at-once").hold("at-once/train-0", 10, 10.5).xid(13, 10)

    # These jobs still have pods.
    node("queue").hold("queue/crashes", 2, 10).xid(31, 10).hold("queue/next", 10, 60)
    node("evicted").hold("evicted/train", 10, 60).incident("xid-79", 100)
    node("sweep-0").hold("sweep/train-x7k2p", 10, 60)
    node("sweep-1").hold("sweep/train-0-b4c5d", 10, 60).incident("xid-79", 59)
    for rank, clock in enumerate((1850, 1167)):
        young = node(f"young-{rank}", 3, gpus=1).hold(f"young/train-{rank}", 0, 3)
        young.work(0, clock)
    first, second, _ = job("kept", 3, end=100)
    second.incident("xid-79", 59, pods=["kept/train-worker-1"])
    first.xid(31, 59.2)
    first, second = job("listed", end=100)  # A kubelet may go on listing a pod that has ended.
    second.incident("xid-79", 80, pods=["listed/train-worker-1"])
    job("unwatched", 1)[0].xid(31, 59)
    return nodes
