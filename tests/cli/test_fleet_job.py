"""`fleet job` on a real Prometheus and a real API server, which hold the past in `job_stories`.

The tests that need either server are in one file, so that each is started once.
"""

import asyncio
import contextlib
import tempfile
import time
from datetime import datetime
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from gpuward.cli.fleet.job.timelines import Timelines
from gpuward.cli.fleet.prometheus.client import Prometheus
from gpuward.cli.fleet.spans import Span
from gpuward.cluster.api import Api
from gpuward.cluster.pod_events import MOST_WAITING, PodEvents
from gpuward.cluster.taint_first import TaintFirst
from gpuward.model.events import EventType, cloud_event, timestamp
from gpuward.model.workloads import Holding, Workload
from gpuward.sim.node import SimulatedNode
from gpuward.sim.state import Fault
from tests.support import kubelet, tools
from tests.support.agent import RunningAgent
from tests.support.commands import HOSTILE, web_server
from tests.support.fleet import fault, reported_node, set_status
from tests.support.job_stories import ZERO, at, stories
from tests.support.jobs import INTERVAL, ask, create_pod, openmetrics, pod_events
from tests.support.prometheus import backfill, prometheus


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("past")
    backfill(folder, openmetrics(stories()))
    with prometheus(folder) as running:
        tools.eventually(lambda: running("vector(1)"))
        yield running.url


@pytest.fixture
def past(url, tmp_path):
    """Asks Prometheus alone."""
    return lambda *words: ask(*words, kubeconfig=tmp_path / "no-kubeconfig", url=url)


def named(findings):
    return sorted((one["node"], one["reason"]) for one in findings)


def minute_of(text):
    return (datetime.fromisoformat(text).timestamp() - ZERO) / 60


def test_one_card_falls_and_its_peers_xids_are_consequences(past):
    status, answer = past("fall/train", "--json")
    assert (status, answer["verdict"]) == (1, "hardware")
    cause = answer["cause"]
    assert (cause["node"], cause["reason"], cause["gpu"]) == ("fall-3", "xid-79", "0")
    assert (cause["uuid"], cause["serial"]) == ("GPU-fall-3-0", "S-fall-3-0")
    assert (cause["time"], cause["is_time_exact"]) == (timestamp(at(59)), True)
    assert named(answer["consequences"]) == [
        ("fall-0", "xid-31"),
        ("fall-1", "xid-43"),
        ("fall-2", "xid-45"),
        ("fall-3", "device-lost"),
    ]
    assert answer["nodes"] == ["fall-0", "fall-1", "fall-2", "fall-3"]
    assert "kubeconfig" in answer["unseen"][0]["why"]
    text = past("fall/train")[1]
    assert "It was the hardware: xid-79 on fall-3, GPU 0 (GPU-fall-3-0, serial S-fall-3-0)" in text
    assert "xid-31, xid-43 and xid-45 on fall-0, fall-1 and fall-2 are consequences" in text
    # An alert names only the pod, and its owner must get the same answer.
    assert past("fall/train-worker-0", "--json")[1] == answer
    assert past("fall/train-v2", "--json")[1]["verdict"] == "code"


@pytest.mark.parametrize(
    ("story", "verdict", "cause"),
    [
        ("released", "hardware", ("released-1", "xid-79")),
        ("hung", "hardware", ("hung-1", "device-unresponsive")),
        ("switch", "hardware", ("switch-1", "sxid-23001")),
        ("contained", "hardware", ("contained-1", "xid-94")),
        ("silenced", "hardware", ("silenced-1", "xid-48")),
        ("returned", "hardware", ("returned-1", "xid-79")),
        ("port", "possibly-hardware", ("port-1", "rdma-port-down")),
        ("spread", "possibly-hardware", ("spread-1", "nvlink-down")),
        ("worsens", "hardware", ("worsens-1", "xid-95")),
        ("worsens-later", "possibly-hardware", ("worsens-later-1", "row-remap-pending")),
        ("stand-in", "code", ("stand-in-0", "xid-31")),
        ("at-once", "code", ("at-once", "xid-13")),
        ("unseen-rank", "unknown", None),
        ("code", "code", ("code-0", "xid-13")),
        ("dcu", "code", ("dcu-0", "dcu-xid-81")),
        *(
            (story, "code", (f"{story}-0", "xid-31"))
            for story in (
                *("again", "rebooted", "neighbour", "before", "after"),
                *("drill", "hot", "outlived", "old-gap"),
            )
        ),
        *((story, "unknown", None) for story in ("standing", "gap", "dead", "paused", "deaf")),
        ("clean", "no-error", None),
    ],
)
def test_the_verdict(past, story, verdict, cause):
    status, answer = past(f"{story}/train", "--json")
    found = answer["cause"] and (answer["cause"]["node"], answer["cause"]["reason"])
    assert (answer["verdict"], found) == (verdict, cause)
    assert status == (verdict != "no-error")
    assert answer["other_runs"] == []
    if "hardware" in verdict:
        assert f"{story}-0" in [one["node"] for one in answer["consequences"]]


def test_it_says_what_it_could_not_see_and_what_it_set_aside(past):
    (gap,) = [one for one in past("gap/train", "--json")[1]["unseen"] if one["node"]]
    assert gap["node"] == "gap-1"
    assert [minute_of(gap["period"][end]) for end in ("start", "end")] == pytest.approx(
        [50, 55], abs=INTERVAL / 60
    )
    assert "dead-1: its agent was away, or Prometheus has a gap (since" in past("dead/train")[1]
    assert "GPU 1 xid-79 on a card that the job did not hold" in past("neighbour/train")[1]
    assert "xid-79 a drill" in past("drill/train")[1]
    assert "it may be the code of other/notebook" in past("shared/train")[1]


def test_two_clusters_jobs_of_one_name_are_not_mixed(past):
    status, error = past("clusters/train")
    assert (status, "east and west" in error, "--label cluster=" in error) == (2, True, True)
    for cluster, verdict in (("east", "code"), ("west", "hardware")):
        answer = past("clusters/train", "--json", f"--label=cluster={cluster}")[1]
        assert (answer["verdict"], answer["nodes"]) == (verdict, [cluster])


def test_a_gone_pods_code_is_not_blamed_while_its_likely_peers_are_not_looked_at(past):
    answer = past("lone/train-0", "--json")[1]
    assert answer["verdict"] == "unknown"
    assert "ask for lone/train" in answer["unseen"][-1]["why"]
    assert past("lone/train", "--json")[1]["verdict"] == "hardware"
    assert past("lone/notebook-0", "--json")[1]["verdict"] == "code"


def test_at_picks_one_of_two_runs_with_the_same_pods(past):
    status, latest = past("twice/train", "--json")
    assert (status, latest["verdict"]) == (0, "no-error")
    (earlier,) = latest["other_runs"]
    for when in (earlier["start"], timestamp(at(41)), str(at(20)), "3d"):
        answer = past("twice/train", "--json", "--at", when)[1]
        assert (answer["verdict"], answer["run"]) == ("hardware", earlier)


def test_a_long_run_is_read_exactly(past):
    answer = past("long/train", "--json")[1]
    assert (answer["cause"]["reason"], answer["consequences"]) == ("xid-48", [])
    (earlier,) = answer["other_findings"]
    gap = answer["unseen"][-1]["period"]
    times = (*answer["run"].values(), earlier["time"], *gap.values())
    assert list(map(minute_of, times)) == pytest.approx([10, 1500, 700, 400, 404], abs=0.5)


def test_a_gap_is_exact_wherever_the_buckets_fall(url):
    selector = 'gpuward_build_info{node="gap-1"}'
    with Prometheus(url) as client:
        (series,) = client.samples(selector, at(0), at(150))
        times = [moment for moment, _ in series.points]
        edges = [max(t for t in times if t < at(50)), min(t for t in times if t > at(55))]
        for shift in range(0, 600, 25):
            before, after = Timelines(client).read(selector, Span(at(0), at(120) + shift))
            assert [before.span.end, after.span.start] == edges, shift


def test_slow_nodes_and_devices(past):
    status, answer = past("capped/train", "--json")
    (slow,) = answer["speeds"]["slow_nodes"]
    assert (status, slow["node"], answer["speeds"]["slow_devices"]) == (1, "capped-2", [])
    clocks = [slow["clock_hertz"], slow["others_clock_hertz"]]
    assert clocks == pytest.approx([1167e6, 1855e6], rel=0.02)
    assert answer["speeds"]["slowest_device"]["node"] == "capped-2"
    text = past("capped/train")[1]
    assert "It is held back by capped-2." in text
    assert "capped at 400 W, and they are at 700 W" in text

    speeds = past("one-slow/train", "--json")[1]["speeds"]
    slowest = speeds["slowest_device"]
    assert (slowest["uuid"], slowest["throttled_by"]) == ("GPU-one-slow-1-1", ["sw_thermal"])
    assert (speeds["slow_devices"], speeds["slow_nodes"]) == ([slowest], [])

    # An idle device, another model, another job's device and some spread.
    status, answer = past("even/train", "--json")
    quiet = {"compared": 6, "slowest_device": None, "slow_devices": [], "slow_nodes": []}
    assert (status, answer["speeds"]) == (0, quiet)


def test_names_and_times_stay_text(past):
    for name in ('fall/train"}', "fall/.*", "fall/a,b=c", "train", "../x", "fall/train\n", HOSTILE):
        status, error = past(name)
        assert (status, "write NAMESPACE/NAME" in error) == (2, True)
    assert "no pod of fall/tr.in is known" in past("fall/tr.in")[1]
    assert "did you mean train or train-v2?" in past("fall/trai")[1]
    for when in ("", "14", "soon", "2026-13-01", "9999-01-01", "0001-01-01", "nan"):
        status, error = past("fall/train", "--at", when)
        assert (status, error.startswith("--at")) == (2, True)


# With an API server.


@pytest.mark.parametrize(
    ("kind", "owner", "labels"),
    [
        ("Job", ("Job", "train"), {"batch.kubernetes.io/job-name": "train"}),
        ("JobSet", ("Job", "train-w-0"), {"jobset.sigs.k8s.io/jobset-name": "train"}),
        ("PyTorchJob", ("PyTorchJob", "train"), {"training.kubeflow.org/job-name": "train"}),
        ("RayCluster", ("RayCluster", "train"), {"ray.io/cluster": "train"}),
        ("StatefulSet", ("StatefulSet", "train"), {}),
        (
            "LeaderWorkerSet",
            ("StatefulSet", "train-0"),
            {"leaderworkerset.sigs.k8s.io/name": "train"},
        ),
        ("Deployment", ("ReplicaSet", "train-5d4f"), {"pod-template-hash": "5d4f"}),
    ],
)
def test_pods_are_found_by_owners_and_labels(cluster, kind, owner, labels):
    namespace = kind.lower()
    for name in ("any", "other"):
        create_pod(cluster, f"{namespace}/{name}", "somewhere", owner=owner, labels=labels)
    create_pod(cluster, f"{namespace}/train-0", "elsewhere", owner=("Job", "train-v2"))
    status, answer = ask(f"{namespace}/train", "--json", kubeconfig=cluster.kubeconfig)
    assert (answer["kind"], [pod["name"] for pod in answer["pods"]]) == (kind, ["any", "other"])
    assert (status, answer["verdict"]) == (1, "unknown")
    assert "no --prometheus" in answer["unseen"][0]["why"]
    by_pod = ask(f"{namespace}/any", "--json", kubeconfig=cluster.kubeconfig)[1]
    assert by_pod["name"] == ("any" if kind == "Deployment" else "train")


def create_job(cluster, story, count, ended):
    for rank in range(count):
        times = {"started": at(10), "ended": at(ended)}
        pod, node = f"{story}/train-worker-{rank}", f"{story}-{rank}"
        create_pod(cluster, pod, node, owner=("PyTorchJob", "train"), **times)


def viewer(cluster, tmp_path, name, resources):
    """The kubeconfig of someone who may only read these."""
    cluster.kubectl("create", "serviceaccount", name)
    cluster.kubectl("create", "clusterrole", name, "--verb=get,list", f"--resource={resources}")
    grant = (f"--clusterrole={name}", f"--serviceaccount=default:{name}")
    cluster.kubectl("create", "clusterrolebinding", name, *grant)
    token = cluster.token_for("default", name)
    tools.eventually(lambda: cluster.request("GET", "/api/v1/pods", token=token)[0] == 200)
    return cluster.kubeconfig_with(token, tmp_path / name)


def test_the_pods_get_the_answer_once_where_the_caller_may(cluster, url, tmp_path):
    create_job(cluster, "kept", 2, ended=60)  # The third pod is gone.
    only_pods = viewer(cluster, tmp_path, "only-pods", "pods")
    answer = ask("kept/train", "--json", kubeconfig=only_pods, url=url)[1]
    assert (answer["verdict"], answer["events"]["created"]) == ("hardware", 0)
    assert [pod["exists"] for pod in answer["pods"]] == [True, True, False]
    assert "create events in kept" in answer["events"]["refusal"]
    assert "could not read the Nodes:" in answer["unseen"][-1]["why"]
    admin = {"kubeconfig": cluster.kubeconfig, "url": url}
    ask("kept/train", "--no-events", **admin)
    assert pod_events(cluster, "kept") == []
    assert "Put on 2 pods" in ask("kept/train", **admin)[1]
    assert "Already on 2 pods" in ask("kept/train", **admin)[1]
    assert pod_events(cluster, "kept") == [
        (f"train-worker-{rank}", "GPUJobHardwareFailure") for rank in range(2)
    ]
    described = cluster.kubectl("describe", "pod", "--namespace=kept", "train-worker-0")
    assert "It was the hardware: xid-79 on kept-1, GPU 0" in described


def test_the_api_server_knows_better_when_and_where_a_pod_ran(cluster, url):
    admin = {"kubeconfig": cluster.kubeconfig, "url": url}
    create_job(cluster, "listed", 2, ended=60)
    create_pod(cluster, "listed/train-launcher", "cpu", owner=("PyTorchJob", "train"), gpus=0)
    assert ask("listed/train", "--json", **admin)[1]["verdict"] == "no-error"
    create_job(cluster, "unwatched", 2, ended=60)  # No agent has ever run on the second node.
    answer = ask("unwatched/train", "--json", **admin)[1]
    assert answer["verdict"] == "unknown"
    assert {one["node"] for one in answer["unseen"]} == {"unwatched-1"}
    assert ask("nowhere/train", **admin)[0] == 2


@pytest.mark.parametrize(
    ("pod", "node", "gpus", "verdict"),
    [
        ("queue/next", "queue", 1, "no-error"),  # Its first scrape shows the last job's Xid.
        ("sweep/train-x7k2p", "sweep-0", 1, "no-error"),  # The gone pod was the Job train-0's.
        ("unasked/train", "never-scraped", 0, "unknown"),
    ],
)
def test_a_job_answers_only_for_what_it_held(cluster, url, pod, node, gpus, verdict):
    owner = ("Job", "train")
    create_pod(cluster, pod, node, owner=owner, gpus=gpus, started=at(10), ended=at(60))
    answer = ask(pod, "--json", kubeconfig=cluster.kubeconfig, url=url)[1]
    assert (answer["verdict"], answer["nodes"]) == (verdict, [node])


def test_a_pod_whose_end_has_no_time_does_not_hold_its_card_for_ever(cluster, url):
    create_pod(cluster, "evicted/train", "evicted")
    status = {"phase": "Failed", "startTime": timestamp(at(10))}
    set_status(cluster, "/api/v1/namespaces/evicted/pods/train", status)
    answer = ask("evicted/train", "--json", kubeconfig=cluster.kubeconfig, url=url)[1]
    assert answer["verdict"] == "no-error"


def test_minutes_of_data_show_what_slows_a_much_older_job(cluster, url):
    for rank in range(2):
        times = {"started": at(-600), "ended": at(600)}
        create_pod(cluster, f"young/train-{rank}", f"young-{rank}", owner=("Job", "train"), **times)
    answer = ask("young/train", "--json", kubeconfig=cluster.kubeconfig, url=url)[1]
    assert answer["speeds"]["slowest_device"]["node"] == "young-1"


def test_a_nodes_record_tells_of_pods_that_are_gone_while_prometheus_is_down(cluster, url):
    def hitting(*pods):
        return [{"namespace": "gone", "pod": pod, "container": "main"} for pod in pods]

    # The card that is lost takes a reboot, and so its fault names the neighbour too.
    faults = [
        fault("xid-79", uuid="GPU-1", workloads=hitting("train-worker-1")),
        fault("device-lost", uuid="GPU-1", workloads=hitting("train-worker-1", "neighbour")),
    ]
    cluster.create("/api/v1/nodes", reported_node("recorded", faults))
    create_pod(cluster, "gone/neighbour", "recorded", started=time.time() - 9000)
    with web_server(lambda _: (503, b"starting")) as address:
        down = {"kubeconfig": cluster.kubeconfig, "url": f"http://{address}"}
        answer = ask("gone/train", "--json", **down)[1]
        assert (answer["verdict"], answer["cause"]["reason"]) == ("hardware", "xid-79")
        assert "is not ready" in answer["unseen"][0]["why"]
        assert ask("gone/neighbour", "--json", **down)[1]["verdict"] == "unknown"
        status, error = ask("gone/other", **down)
    assert (status, "is not ready" in error) == (1, True)
    # Nor does a Prometheus that has never seen the job hide the record.
    answer = ask("gone/train", "--json", kubeconfig=cluster.kubeconfig, url=url)[1]
    assert answer["verdict"] == "hardware"


def test_running_agents_tell_the_pods_and_every_source_gives_one_answer(cluster, tmp_path, request):
    """GPU 0 of each node is the job's, and GPU 1 a bystander's."""
    nodes, agents = [], []
    for rank in range(2):
        name, node = f"live-{rank}", SimulatedNode(tmp_path / f"node-{rank}")
        driver = node.add("h100", 2)
        for gpu in range(2):
            driver.replace_card(gpu, generation=rank + 1)
        cluster.create_node(name)
        pods = (f"live-worker-{rank}", f"bystander-{rank}")
        create_pod(cluster, f"default/{pods[0]}", name, owner=("PyTorchJob", "live"))
        create_pod(cluster, f"default/{pods[1]}", name, owner=("Job", pods[1]))
        held = (kubelet.devices("nvidia.com/gpu", gpu.uuid.decode()) for gpu in driver.devices)
        settings = [
            *node.assignments(),
            *(f"node={name}", f"kubernetes.kubeconfig={cluster.kubeconfig}"),
            *("sampling.interval=250ms", "validation.settle=0"),
        ]
        answers = {"List": kubelet.message(*map(kubelet.pod, pods, held))}
        stack = contextlib.ExitStack()
        request.addfinalizer(stack.close)
        socket = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")), "kubelet.sock")
        stack.enter_context(kubelet.serving(socket, answers))
        settings.append(f"kubernetes.pod_resources_socket={socket}")
        agents.append(RunningAgent(tmp_path / f"{name}.log", settings))
        stack.callback(agents[-1].stop)
        nodes.append(node)
    ports = [agent.wait_until_ready().port for agent in agents]
    with prometheus(tmp_path, *ports) as running:
        scrapes = "count_over_time(gpuward_allocation_info[1m]) > 1"
        tools.eventually(lambda: len(running(scrapes) or ()) == 4)
        nodes[1].xid(0, 79)
        nodes[1].drivers["nvidia"].set_fault(0, Fault.LOST)
        nodes[0].xid(0, 31)
        tools.eventually(lambda: running('gpuward_fault_active{reason="device-lost"}'))
        tools.eventually(lambda: running('gpuward_xid_errors_total{xid="31"}'))
        for words, node in (("device-lost", "live-1"), ("xid-31", "live-0")):
            tools.eventually(partial(describes, cluster, "node", node, words))
        tools.eventually(partial(describes, cluster, "pod", "live-worker-1", "xid-79 on live-1"))
        assert pod_events(cluster, "default") == [("live-worker-1", "GPUIncident")]
        assert describes(cluster, "node", "live-0", "gpuward fleet job")

        card = nodes[1].drivers["nvidia"].devices[0].uuid.decode()
        for sources in (
            {"kubeconfig": tmp_path / "none", "url": running.url},
            {"kubeconfig": cluster.kubeconfig},
            {"kubeconfig": cluster.kubeconfig, "url": running.url},
        ):
            answer = ask("default/live", "--json", **sources)[1]
            cause = answer["cause"]
            assert (answer["verdict"], cause["reason"]) == ("hardware", "xid-79")
            assert (cause["node"], cause["gpu"], cause["uuid"]) == ("live-1", "0", card)
            followed = [("live-0", "xid-31"), ("live-1", "device-lost")]
            assert (named(answer["consequences"]), answer["other_findings"]) == (followed, [])
            assert ask("default/bystander-1", "--json", **sources)[1]["cause"] is None
            ask("default/live", **sources)
    assert pod_events(cluster, "default") == [
        ("live-worker-0", "GPUJobHardwareFailure"),
        ("live-worker-1", "GPUIncident"),
    ]
    assert not any("Traceback" in agent.log for agent in agents)


def describes(cluster, kind, name, words):
    return words in cluster.kubectl("describe", kind, name)


def raised(pods, reason="xid-79", **more):
    workloads = [{"namespace": "told", "pod": pod, "container": "main"} for pod in pods]
    data = fault(reason, workloads=workloads, **{"uuid": "GPU-1", "incident": "a"} | more)
    return cloud_event(EventType.RAISED, "s", data, event_id="e", node="n", wall=time.time())


def test_an_agent_tells_each_pod_once_and_loses_only_the_event_if_it_may_not(
    cluster, tmp_path, caplog
):
    cluster.create("/api/v1/namespaces", {"metadata": {"name": "told"}})
    cards = {"ours": "0000:3b:00", "other": "0000:4c:00"}
    holdings = [Holding(Workload("told", pod, "main"), key, None, "") for pod, key in cards.items()]
    port = {"component": {"kind": "rdma-port", "id": "mlx5_0:1"}, "uuid": "", "incident": "b"}
    last = raised(["last"], incident="c")

    async def send(kubeconfig, *events):
        """Gives the names of the pods that it has tried to tell, up to the last."""
        api, tried = Api(kubeconfig), []

        def create(path, body):
            try:
                return api.create(path, body)
            finally:
                tried.append(body["involvedObject"]["name"])

        queue = PodEvents("n", list, TaintFirst())
        queue.add(raised([]), [])  # An idle node.
        for event in (*events, last):
            queue.add(event, holdings)
        sending = asyncio.create_task(queue.run(SimpleNamespace(create=create), lambda: True))
        await asyncio.to_thread(tools.eventually, lambda: "last" in tried or len(tried) > 127)
        await asyncio.sleep(0.05)
        sending.cancel()
        return tried

    older_rights = viewer(cluster, tmp_path, "older", "pods")
    assert asyncio.run(send(older_rights, raised(["ours"]))) == ["ours", "last"]
    assert caplog.text.count("Pods get no Event") == 1
    storm = (raised(["ours"], incident=str(number)) for number in range(300))
    assert len(asyncio.run(send(older_rights, *storm))) == MOST_WAITING

    events = (
        raised(["ours"], drill=True, incident="drill"),
        raised(["ours"]),
        raised(["ours", "other"], "device-lost"),
        raised([], "rdma-port-down", severity="degraded", **port),
    )
    for _ in ("first", "after a restart"):
        assert asyncio.run(send(cluster.kubeconfig, *events)) == ["ours", "other", "ours", "last"]
        assert [pod for pod, _ in pod_events(cluster, "told")] == ["last", "other", "ours", "ours"]
