"""Which pod holds which device, as a running agent finds it out from a kubelet."""

import json
import time

import pytest

from gpuward.sim.profiles import GIB
from gpuward.sim.state import Fault
from tests.support.agent import GPUWARD
from tests.support.cluster import THEIR_TAINT
from tests.support.kubelet import claim, devices, message, pod, real_kubelet

PODS = "/api/v1/namespaces/default/pods"


def holders(page):
    return sorted(
        (found["gpu"], found["workload_pod"]) for found, _ in page.select("allocation_info")
    )


def pod_manifest(name, **spec):
    container = {"name": "main", "image": "none", **spec.pop("container", {})}
    metadata = {"name": name, "annotations": spec.pop("annotations", None)}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata,
        "spec": {"containers": [container], **spec},
    }


def run_in_pod(node, cluster, node_name, pod_name, pid):
    """Makes the pod, and puts the process in its cgroup."""
    uid = cluster.create(PODS, pod_manifest(pod_name, nodeName=node_name))["metadata"]["uid"]
    (node.folder / f"proc/{pid}").mkdir()
    group = f"0::/kubepods.slice/kubepods-pod{uid.replace('-', '_')}.slice/{'e' * 64}.scope"
    (node.folder / f"proc/{pid}/cgroup").write_text(group)


def test_a_real_kubelet_says_who_holds_which_gpus(node, start_agent):
    gpus = node.add("a100", 3).devices
    node.set_in_motion()
    with real_kubelet("nvidia.com/gpu", [gpu.uuid.decode() for gpu in gpus[1:]]) as root:
        agent = start_agent(f"kubernetes.pod_resources_socket={root}/pod-resources/kubelet.sock")
        limits = {"resources": {"limits": {"nvidia.com/gpu": 2}}}
        manifest = pod_manifest("trainer", container=limits, hostNetwork=True)
        (root / "manifests/trainer.json").write_text(json.dumps(manifest))
        page = agent.until(lambda page: page.value("workload_energy_joules_total", gpu=1))
        assert holders(page) == [("1", "trainer-here"), ("2", "trainer-here")]
        assert page.value("workload_memory_used_bytes", gpu=2, workload_container="main") == 2 * GIB
        node.drivers["nvidia"].set_fault(0, Fault.CRASH)  # A sampler can be started beside gRPC.
        agent.until(lambda page: page.values("device_up") == [0, 1, 1])
        node.drivers["nvidia"].set_fault(0, Fault.NONE)
        agent.until(lambda page: page.values("device_up") == [1, 1, 1])
        node.xid(2, 79)
        agent.until(lambda page: page.faults())
        ((_, fault),) = agent.events("fault")
        assert fault["workloads"] == [
            {"namespace": "default", "pod": "trainer-here", "container": "main"}
        ]
    page = agent.until(lambda page: page.value("kubelet_up") == 0)
    assert (holders(page), page.values("device_up")) == ([], [1, 1, 1])


def test_time_sliced_pods_share_the_device_and_ended_ones_go(
    node, cluster, name, join, kubelet_says
):
    driver = node.add("a100", 1)
    gpu = driver.devices[0]
    gpu.process_count, gpu.utilization = 0, 60
    for pid, (short, use) in enumerate((("a", 60), ("b", 20)), start=100):
        run_in_pod(node, cluster, name, f"{name}-{short}", pid)
        driver.start_process(0, pid, use * 2**20, use)
    replicas = [
        pod(f"{name}-{short}", devices("nvidia.com/gpu.shared", f"{gpu.uuid.decode()}::{number}"))
        for number, short in enumerate("abc")
    ]
    answers = {"List": message(*replicas)}
    agent = join(kubelet_says(answers))
    page = agent.until(lambda page: len(page.values("workload_busy_seconds_total")) == 3)
    use = {
        found["workload_pod"][-1]: value
        for found, value in page.select("workload_utilization_ratio")
    }
    assert use == pytest.approx({"a": 0.45, "b": 0.15, "c": 0})
    assert len(page.select("utilization_ratio")) == 1
    assert "workload" not in str(page.select("utilization_ratio"))
    node.xid(0, 31, "pid=101, name=x, Ch 8")
    agent.until(lambda page: agent.events("notice"))
    assert [who["pod"] for who in agent.events("notice")[0][1]["workloads"]] == [f"{name}-b"]
    answers["List"] = message(replicas[0])
    agent.until(lambda page: f"{name}-b" not in page.text and holders(page))


def test_mps_clients_are_not_idle_while_their_server_is_busy(
    node, cluster, name, join, kubelet_says
):
    driver = node.add("a100", 1)
    gpu = driver.devices[0]
    gpu.process_count, gpu.utilization = 0, 90
    for pid, short in enumerate(("server", "a", "b"), start=100):
        run_in_pod(node, cluster, name, f"{name}-{short}", pid)
    driver.start_process(0, 100, 2**20, 90)
    driver.start_mps_client(0, 101, GIB)
    driver.start_mps_client(0, 102, 2 * GIB)
    clients = [
        pod(f"{name}-{short}", devices("nvidia.com/gpu", f"{gpu.uuid.decode()}::{number}"))
        for number, short in enumerate("ab")
    ]
    answers = {"List": message(*clients)}
    agent = join(kubelet_says(answers))
    page = agent.until(
        lambda page: sorted(page.values("workload_memory_used_bytes")) == [GIB, 2 * GIB]
    )
    assert page.values("workload_utilization_ratio") == []
    assert page.values("workload_busy_seconds_total") == []
    assert [labels["pid"] for labels, _ in page.select("process_utilization_ratio")] == ["100"]
    answers["List"] = message(clients[0])
    agent.until(lambda page: page.values("workload_utilization_ratio") == [0.9])


def test_a_claim_shared_by_two_pods_hides_no_idle_gpu(node, cluster, name, join, kubelet_says):
    gpus = node.add("h100", 8).devices
    cluster.offer(name, {f"gpu-{7 - n}": {"uuid": gpu.uuid.decode()} for n, gpu in enumerate(gpus)})
    shared = claim("shared", name, "gpu-0")
    agent = join(kubelet_says({"List": message(pod("a", shared), pod("b", shared))}))
    began = time.monotonic()
    page = agent.until(lambda page: sum(page.values("workload_allocated_seconds_total")) > 2)
    assert sum(page.values("workload_allocated_seconds_total")) <= time.monotonic() - began + 5
    assert (holders(page), len(page.values("power_watts"))) == ([("7", "a"), ("7", "b")], 8)
    assert page.values("allocation_info", claim="shared") == [1, 1]


@pytest.fixture
def watched_job(node, cluster, name, kubelet_says):
    """A job runs on GPU 0 and GPU 1 is free. An exporter has admin access to both."""
    driver = node.add("h100", 2)
    for gpu in driver.devices[:2]:
        gpu.process_count = 0
    offers = {f"gpu-{n}": {"uuid": driver.devices[n].uuid.decode()} for n in range(2)}
    cluster.offer(name, offers)
    cluster.allocate(f"{name}-job", name, work=["gpu-0"])
    cluster.allocate(f"{name}-all", name, admin=[*offers])
    run_in_pod(node, cluster, name, f"{name}-job", 100)
    driver.start_process(0, 100, GIB, 50)
    job = pod(f"{name}-job", claim(f"{name}-job", name, "gpu-0"))
    exporter = pod("exporter", claim(f"{name}-all", name, *offers))
    return kubelet_says({"List": message(job, exporter)})


def billed(page):
    series = page.select("workload_allocated_seconds_total")
    return [(labels["gpu"], labels["workload_pod"]) for labels, _ in series]


def test_admin_access_holds_nothing(node, name, join, watched_job):
    agent = join(watched_job)
    page = agent.until(lambda page: holders(page) == billed(page) == [("0", f"{name}-job")])
    assert 'workload_pod="exporter"' not in page.text
    node.xid(0, 79)
    agent.until(lambda page: agent.events("fault"))
    assert [who["pod"] for who in agent.events("fault")[0][1]["workloads"]] == [f"{name}-job"]


def test_the_drop_in_knows_admin_access_too(name, start_agent, in_cluster, watched_job):
    variables = {"DCGM_EXPORTER_KUBERNETES": "true", "KUBERNETES_ENABLE_DRA": "true"}
    drop_in = (*GPUWARD, "compat", "dcgm-exporter")
    agent = start_agent(*in_cluster, watched_job, command=drop_in, env=variables)
    page = agent.until(
        lambda page: holders(page) == [("0", f"{name}-job")] and "dra_claim_name" in page.text
    )
    assert 'pod="exporter"' not in page.text


def test_claims_that_may_not_be_read(cluster, name, start_agent, in_cluster, watched_job, tmp_path):
    def allow(role, verbs, resources):
        cluster.kubectl("create", "clusterrole", role, f"--verb={verbs}", f"--resource={resources}")
        account = f"--serviceaccount=default:{name}"
        cluster.kubectl("create", "clusterrolebinding", role, f"--clusterrole={role}", account)

    def has_the_problem():
        return "may not get resourceclaims" in str(agent.json("/api/v1/status")["problems"])

    cluster.create("/api/v1/namespaces/default/serviceaccounts", {"metadata": {"name": name}})
    allow(name, "get,list,watch", "nodes,pods,resourceslices,configmaps")
    limited = cluster.kubeconfig_with(cluster.token_for("default", name), tmp_path / "kubeconfig")
    agent = start_agent(*in_cluster, f"kubernetes.kubeconfig={limited}", watched_job)
    agent.until(lambda page: has_the_problem() and billed(page) == [("0", f"{name}-job")])
    allow(f"{name}-claims", "get", "resourceclaims")
    agent.until(lambda page: holders(page) == [("0", f"{name}-job")] and not has_the_problem())


def test_nvml_is_closed_only_while_a_gpu_waits_to_be_passed_through(node, cluster, name, join):
    driver = node.add("a100", 2)
    where = {"resource.kubernetes.io/pciBusID": driver.address(1)}
    offers = {
        "gpu-0": {"type": "gpu", "uuid": driver.devices[0].uuid.decode()},
        "gpu-1": {"type": "gpu", "uuid": driver.devices[1].uuid.decode(), **where},
        "gpu-vfio-1": {"type": "vfio", "uuid": "made-from-the-address", **where},
    }
    cluster.offer(name, offers)
    agent = join()
    agent.until(lambda page: page.values("device_up") == [1, 1])
    cluster.allocate(name, name, vm=["gpu-vfio-1"])
    claims = [{"name": "gpu", "resourceClaimName": name}]
    cluster.create(PODS, pod_manifest(name, nodeName=name, resourceClaims=claims))
    agent.until(lambda page: page.value("paused") == 1 and not agent.children())
    assert agent.json("/api/v1/status")["paused_for"] == ["passthrough"]
    driver.state.device_count = 1
    node.plug(driver, 1, "vfio-pci")
    agent.until(lambda page: page.value("paused") == 0 and page.value("device_up", gpu=0))
    page = agent.until(lambda page: page.health() == ["healthy"])
    assert (page.faults(), cluster.taints(name)) == ([], [THEIR_TAINT])
    assert page.values("device_up") == [1]


def test_hamis_annotation_beats_the_kubelets_id(node, cluster, name, join, kubelet_says):
    cards = node.add("k100", 2).devices
    chosen = {"hami.io/dcu-devices-allocated": f"DCU-{cards[1].serial.decode()},DCU,4096,30:;"}
    cluster.create(PODS, pod_manifest(name, nodeName=name, annotations=chosen))
    stand_in = devices("hygon.com/dcunum", f"DCU-{cards[0].serial.decode()}-fake-0")
    agent = join(kubelet_says({"List": message(pod(name, stand_in))}))
    agent.until(lambda page: holders(page) == [("1", name)])


def test_a_reply_of_many_megabytes(node, start_agent, kubelet_says):
    gpu = node.add("t4", 1).devices[0]
    network = pod("other", devices("example.com/nic", "x" * 12 * 2**20))
    hostile = pod('a"b\\\n', devices("nvidia.com/gpu", gpu.uuid.decode()))
    agent = start_agent(kubelet_says({"List": message(network, hostile)}))
    assert holders(agent.until(holders)) == [("0", 'a"b\\\n')]
