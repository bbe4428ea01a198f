"""`doctor` against a real API server."""

import json

import pytest
import yaml

from gpuward.cli.doctor.access import NEEDS
from tests.support.commands import on_node
from tests.support.host import CONTAINERD, RUNTIME, Host
from tests.support.tools import ROOT, eventually

MERGE = "application/merge-patch+json"
DEPLOY = "nvidia.com/gpu.deploy."
NFD = "feature.node.kubernetes.io/pci-10de.present"
OPERANDS = (
    "driver",
    "container-toolkit",
    "operator-validator",
    "device-plugin",
    "gpu-feature-discovery",
)
LABELS = {
    **{DEPLOY + operand: "true" for operand in OPERANDS},
    NFD: "true",
    "nvidia.com/gpu.product": "H100",
    "nvidia.com/gpu.count": "2",
}
THEIRS = {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}
UNHEALTHY = {"key": "gpuward.io/unhealthy", "value": "xid-79", "effect": "NoSchedule"}


class Member(Host):
    """A host, and its Node."""

    def __init__(self, node, cluster, name, settings):
        super().__init__(node)
        self.cluster, self.name = cluster, name
        self.settings += settings
        cluster.create("/api/v1/namespaces", {"metadata": {"name": name}})
        self.label({"kubernetes.io/hostname": name})

    def label(self, labels):
        self.cluster.label(self.name, labels)

    def advertise(self, allocatable, capacity=None, resource="nvidia.com/gpu"):
        counts = {
            "allocatable": allocatable,
            "capacity": allocatable if capacity is None else capacity,
        }
        status = {kind: {resource: str(count)} for kind, count in counts.items()}
        path = f"/api/v1/nodes/{self.name}/status"
        assert self.cluster.request("PATCH", path, {"status": status}, MERGE)[0] == 200

    def daemon_set(self, app, selector=None, **pod):
        selector = {"kubernetes.io/hostname": self.name, **(selector or {})}
        return self.cluster.create_daemon_set(self.name, app, nodeSelector=selector, **pod)

    def pod(self, name, container="main", **metadata):
        spec = {"nodeName": self.name, "containers": [{"name": container, "image": "none"}]}
        body = {"metadata": {"name": name, **metadata}, "spec": spec}
        return self.cluster.create(f"/api/v1/namespaces/{self.name}/pods", body)

    def under_operator(self, profile="h100"):
        self.gpus = self.install(profile, 2)
        self.label(LABELS)
        self.advertise(2)
        for component in ("driver", "toolkit", "cuda", "plugin"):
            self.write(f"validations/{component}-ready")
        return self

    def under_dra(self, uuids=None):
        self.label({f"{DEPLOY}device-plugin": "false"})
        self.advertise(0, 2)  # The kubelet keeps the capacity of a plugin that has left.
        uuids = uuids or [card.uuid.decode() for card in self.gpus.devices]
        self.cluster.offer(self.name, {f"gpu-{n}": {"uuid": uuid} for n, uuid in enumerate(uuids)})
        return self


@pytest.fixture
def member(node, cluster, name, in_cluster):
    return Member(node, cluster, name, in_cluster)


def test_a_healthy_node_under_the_operator(member, start_agent, in_cluster):
    member.under_operator().label({f"{DEPLOY}dcgm-exporter": "false"})
    values = yaml.safe_load((ROOT / "deploy/tolerations/gpu-operator.yaml").read_text())
    member.daemon_set("nvidia-driver-daemonset", tolerations=values["daemonsets"]["tolerations"])
    start_agent(*in_cluster).until(lambda page: page.value("validation_state", state="passed"))
    found = member.examine()
    assert not found.of("problem", "warning", "skipped"), found
    assert found.of("not-needed") == {
        *("mig", "vdcu-label", "dra-driver", "offered-twice", "slices", "rules", "pool"),
        *("imex", "rdma-ports", "rdma-counters", "uverbs", "peermem", "acs"),
        *("repair", "load-test"),
    }
    result = on_node(member.node, "doctor", also=member.settings)
    assert (result.returncode, result.stdout.splitlines()[0]) == (
        0,
        f"{member.name}: no problem found",
    )


def test_a_healthy_node_under_dra(member):
    found = member.under_operator().under_dra().examine()
    assert not found.of("problem", "warning"), found
    assert found.of("ok") >= {"dra-driver", "offered-twice", "slices"}


def test_a_healthy_node_on_gke(member):
    member.install("t4", 2)
    member.remove("etc")
    member.label({"cloud.google.com/gke-accelerator": "nvidia-tesla-t4"})
    member.advertise(2)
    assert not member.examine().of("problem", "warning")


def test_the_operators_files(member):
    member.under_operator().remove("validations/plugin-ready")  # As under HAMi.
    member.examine().says("operator-files", "ok")
    member.remove("validations/cuda-ready")
    member.examine().has_only("operator-files", "warning", "lacks cuda-ready.", "cuda-validation")
    member.remove("validations/toolkit-ready")
    words = ("lacks toolkit-ready, cuda-ready.", "device plugin waits", "toolkit-validation")
    member.examine().has_only("operator-files", "problem", *words)
    member.examine("kubernetes.kubeconfig=").has_only(
        "operator-files", "problem", "lacks toolkit-ready."
    )
    member.remove("validations")  # As the Operator leaves a node when it is uninstalled.
    member.examine().says("operator-files", "not-needed")
    checks = [{"name": f"{one}-validation", "image": "none"} for one in ("driver", "toolkit")]
    member.daemon_set(
        "nvidia-operator-validator", initContainers=checks, tolerations=[{"operator": "Exists"}]
    )
    words = ("lacks driver-ready, toolkit-ready.", "driver-validation")
    member.examine().has_only("operator-files", "problem", *words)


@pytest.mark.parametrize(
    "operand", ["operands", "device-plugin", "container-toolkit", "operator-validator"]
)
def test_a_component_that_is_switched_off(member, operand):
    member.under_operator().label({DEPLOY + operand: "false"})
    member.examine().says("operator-components", "ok", f"not missed: {operand}")
    member.advertise(0)
    member.remove("etc", "validations")
    fix = f"kubectl label node {member.name} {DEPLOY}{operand}=true"
    member.examine().says("operator-components", "problem", f"{DEPLOY}{operand}=false", fix)


def test_the_driver_is_left_alone_during_an_upgrade(member, monkeypatch):
    monkeypatch.setattr("gpuward.cli.doctor.facts.LABELS_TIMEOUT", 60)
    member.under_operator().label({f"{DEPLOY}device-plugin": "paused-for-driver-upgrade"})
    member.examine().says("operator-components", "warning", "upgrading the driver")
    assert member.gpus.state.inits == 0
    member.label({f"{DEPLOY}device-plugin": "true", "nvidia.com/mig.config.state": "failed"})
    member.examine().has_only("operator-components", "problem", "mig.config.state=failed")


def test_missing_discovery_labels(member):
    member.under_operator().label({"nvidia.com/gpu.product": None})
    member.examine().has_only("discovery-labels", "warning", "not set nvidia.com/gpu.product,")
    member.label({NFD: None})
    member.examine().has_only("discovery-labels", "problem", NFD)


def test_the_operator_is_known_by_its_api_before_it_labels_a_node(member, cluster):
    member.install("t4", 1)
    member.examine().says("discovery-labels", "warning", NFD)
    schema = {"openAPIV3Schema": {"type": "object"}}
    spec = {
        "group": "nvidia.com",
        "scope": "Cluster",
        "names": {"kind": "ClusterPolicy", "plural": "clusterpolicies"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    path, name = (
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
        "clusterpolicies.nvidia.com",
    )
    cluster.create(path, {"metadata": {"name": name}, "spec": spec})
    try:
        eventually(lambda: cluster.request("GET", "/apis/nvidia.com/v1")[0] == 200)
        member.examine().says("discovery-labels", "problem", NFD)
    finally:
        cluster.request("DELETE", f"{path}/{name}")
        eventually(lambda: cluster.request("GET", "/apis/nvidia.com/v1")[0] == 404)


def test_the_runtime_and_cdi(member):
    member.under_operator().write(CONTAINERD, RUNTIME.replace("  Binary", "  # Binary"))
    member.examine().has_only("runtime", "warning", "no CDI spec")
    member.advertise(0)
    member.examine().says("runtime", "problem", "no CDI spec", "nvidia-ctk runtime configure")
    member.advertise(2)
    member.remove("var/lib/kubelet")
    member.examine().says("runtime", "skipped", "host.root")
    spec = {
        "kind": "nvidia.com/gpu",
        "containerEdits": {"mounts": ["/usr/lib64/libcuda.so.580.105.08"]},
    }
    member.write("run/cdi/nvidia.json", json.dumps(spec))
    member.examine().says("runtime", "ok", "run/cdi/nvidia.json")
    member.write("etc/cdi/nvidia.yaml", yaml.safe_dump(spec).replace("580.105.08", "550.54.15"))
    member.examine().has_only("runtime", "warning", "etc/cdi/nvidia.yaml names the libraries")


@pytest.mark.parametrize(
    ("allocatable", "capacity", "replicas", "words"),
    [
        (0, 0, None, "no device plugin and no DRA driver"),
        (1, 2, None, "marked the rest unhealthy"),
        (
            1,
            1,
            None,
            "1 nvidia.com/gpu is allocatable, for 2 x GPU: the device plugin found too few",
        ),
        (4, 4, "4", "found too few"),
        (8, 8, "4", None),
    ],
)
def test_fewer_gpus_allocatable_than_there_are(member, allocatable, capacity, replicas, words):
    member.under_operator().label({"nvidia.com/gpu.replicas": replicas})
    member.advertise(allocatable, capacity)
    member.examine().says("allocatable", "problem" if words else "ok", words or "")


def test_mig_devices_are_counted_and_matched(member):
    member.under_operator("a100-mig").advertise(0)
    member.advertise(2, resource="nvidia.com/mig-3g.20gb")
    member.examine().has_only("allocatable", "problem", "check its strategy")
    member.advertise(2, resource="nvidia.com/mig-2g.10gb")
    assert not member.examine().of("problem", "warning")
    first, second = (card.uuid.decode() for card in member.gpus.devices)
    offers = {
        "real": {"parentUUID": first, "uuid": member.gpus.devices[0].parts[0].uuid.decode()},
        "dynamic": {"parentUUID": second},
        "destroyed": {"parentUUID": first, "uuid": "MIG-gone"},
    }
    member.cluster.offer(member.name, offers)
    member.examine().says("slices", "problem", "offer destroyed, which")


def test_gpus_that_are_offered_twice(member):
    member.under_operator().under_dra().advertise(2)
    member.examine().has_only("offered-twice", "problem", "2 nvidia.com/gpu", "the same one")


def test_a_driver_too_old_for_dra(member):
    member.under_operator().load("nvidia", "560.35.05")
    member.examine().says("dra-driver", "not-needed")
    member.pod("nvidia-dra-driver-gpu-kubelet-plugin-x7k2p", "gpus")
    member.examine().says("dra-driver", "problem", "is 560.35.05", "needs 565")
    member.load("nvidia", "565.57.01")
    member.examine().says("dra-driver", "ok")


def test_compute_domains_need_a_newer_driver_unless_their_plugin_has_started(member):
    member.under_operator().load("nvidia", "570.158.01")
    member.pod("nvidia-dra-driver-gpu-kubelet-plugin-x7k2p", "compute-domains")
    member.examine().says("dra-driver", "ok")
    member.load("nvidia", "570.86.15")
    member.examine().says("dra-driver", "problem", "is 570.86.15", "ComputeDomains", "570.158.01")
    member.cluster.offer(member.name, {"channel-0": {}}, driver="compute-domain.nvidia.com")
    member.examine().says("dra-driver", "ok")


def test_no_imex_daemon_is_normal_under_dra(member):
    member.under_operator("gb200").write("etc/nvidia-imex/nodes_config.cfg", "192.0.2.1\n")
    member.examine().says("imex", "warning", "no daemon runs")
    member.cluster.offer(member.name, {"channel-0": {}}, driver="compute-domain.nvidia.com")
    member.examine().says("imex", "ok", "when a ComputeDomain needs one")


def test_slices_that_disagree_with_the_devices(member):
    member.under_operator()
    found = member.under_dra([member.gpus.devices[0].uuid.decode(), "GPU-replaced"]).examine()
    found.has_only("slices", "problem", "offer gpu-1, which no device here matches")
    found.says("slices", "problem", "No ResourceSlice offers GPU 1")


def test_dcus_and_the_vdcu_label(member):
    member.install("k100-vdcu", 2)
    found = member.examine()
    found.says("vdcu-label", "problem", f"kubectl label node {member.name} dcu=on")
    found.says("allocatable", "problem", "Nothing is allocatable, for 2 x DCU")
    member.label({"dcu": "on"})
    member.advertise(8, resource="hygon.com/dcunum")
    found = member.examine()
    assert not found.of("problem", "warning"), found
    assert found.of("not-needed") >= {"runtime", "operator-files", "discovery-labels"}


def test_the_vdcu_plugin_says_which_label_it_wants(member, cluster):
    member.install("k100", 1)
    path = member.daemon_set("hcu-vgpu-device-plugin", {"hcu": "on"})
    try:
        member.examine().says("vdcu-label", "problem", "label hcu=on")
    finally:
        cluster.request("DELETE", path)


def test_operator_pods_that_do_not_tolerate_our_taints(member, cluster):
    member.under_operator()
    running = member.daemon_set("nvidia-device-plugin-daemonset", tolerations=[THEIRS])
    member.daemon_set("nvidia-operator-validator", tolerations=[THEIRS])
    member.daemon_set("nvidia-driver-daemonset", tolerations=[{"operator": "Exists"}])
    member.daemon_set("nvidia-mig-manager", {f"{DEPLOY}mig-manager": "true"})
    member.daemon_set("log-shipper")
    both = f"{member.name}/nvidia-device-plugin-daemonset, {member.name}/nvidia-operator-validator"
    member.examine().has_only(
        "tolerations", "warning", f"of {both} would", "daemonsets.tolerations"
    )
    uid = cluster.request("GET", running)[1]["metadata"]["uid"]
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "plugin", "uid": uid}
    member.pod("plugin-abcde", ownerReferences=[owner])
    cluster.patch_node(member.name, {"spec": {"taints": [UNHEALTHY], "unschedulable": True}})
    found = member.examine()
    found.says("tolerations", "problem", f"pods of {member.name}/nvidia-operator-validator off")
    found.says("node", "warning", "kept off by gpuward.io/unhealthy")
    found.says("node", "warning", "cordoned")


def test_a_driver_that_does_not_tolerate_our_taint_endangers_the_fleet(member):
    member.under_operator().daemon_set("nvidia-driver-daemonset", tolerations=[THEIRS])
    member.examine().has_only("tolerations", "warning", "on no node of the fleet")


def test_a_holder_is_named_by_its_pod(member):
    uid = member.under_operator().pod("trainer-0")["metadata"]["uid"]
    member.process(70, "python", "/dev/nvidia1", cgroup=f"0::/kubepods/pod{uid}/{'a' * 64}")
    member.examine().says("holders", "ok", f"(pid 70, pod {member.name}/trainer-0) on GPU 0")


def test_permissions_are_those_of_the_manifest(member, cluster, tmp_path):
    kinds = (
        "Namespace",
        "ServiceAccount",
        "Role",
        "RoleBinding",
        "ClusterRole",
        "ClusterRoleBinding",
    )
    manifest = yaml.safe_load_all((ROOT / "deploy/gpuward.yaml").read_text())
    roles = [thing for thing in manifest if thing and thing["kind"] in kinds]
    cluster.kubectl("apply", "-f", "-", stdin=yaml.safe_dump_all(roles))
    granted = {
        (resource, verb)
        for role in roles
        if not role["metadata"]["name"].endswith(("-viewer", "-operator"))  # Those are for people.
        for rule in role.get("rules", [])
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }
    assert granted == {(need.resource, verb) for need in NEEDS for verb in need.verbs.split()}
    token = cluster.token_for("gpuward", "gpuward")
    kubeconfig = cluster.kubeconfig_with(token, tmp_path / "own")
    own = (f"kubernetes.kubeconfig={kubeconfig}", "kubernetes.namespace=gpuward")
    member.under_operator()
    eventually(lambda: member.examine(*own).of("problem", "warning", "skipped") == {"faults"})
    words = (
        f"list, watch, create, delete leases in {member.name}",
        "cannot follow the fleet's switch",
    )
    member.examine(own[0]).has_only("permissions", "problem", *words)
    cluster.kubectl("delete", "clusterrolebinding", "gpuward")
    found = eventually(
        lambda: (found := member.examine(*own)).of("problem") == {"node", "permissions"} and found
    )
    found.says("permissions", "problem", "patch nodes/status")
    found.says("allocatable", "skipped", "forbidden")


def test_what_repairs_and_load_tests_lack(member, cluster, tmp_path):
    member.under_operator().label({f"{DEPLOY}dcgm": "paused-for-gpuward"})
    harmless = ("repair.reset_command=true", "repair.up_to=reboot", "repair.evict_after=1m")
    found = member.examine(*harmless, "repair.reboot_command=true")
    found.says("repair", "ok", "up to reboot")
    found.says("operator-components", "warning", "gpuward has paused dcgm")

    cluster.create(f"/api/v1/namespaces/{member.name}/serviceaccounts", {"metadata": {"name": "a"}})
    cluster.kubectl("create", "clusterrole", member.name, "--verb=get", "--resource=nodes")
    account = f"--serviceaccount={member.name}:a"
    cluster.kubectl(
        "create", "clusterrolebinding", member.name, account, "--clusterrole", member.name
    )
    reader = cluster.kubeconfig_with(cluster.token_for(member.name, "a"), tmp_path / "reader")
    found = member.examine(
        *harmless,
        f"kubernetes.kubeconfig={reader}",
        f"repair.reset_command={tmp_path}/absent",
        "validation.load_test=required",
        "load_test.library=none",
    )
    for words in ("there is no", "no way to reboot", "pods/eviction", "gpuward.io/repair cannot"):
        assert any(words in one.detail for one in found if one.check == "repair"), words
    found.says("load-test", "problem", "No GPU can be tested", "load_test.library is none")


def test_a_cluster_that_cannot_be_read(member, tmp_path):
    member.under_operator()
    member.examine("node=misspelt").has_only("node", "problem", "not found", "$NODE_NAME")
    found = member.examine(f"kubernetes.kubeconfig={tmp_path / 'absent'}")
    found.has_only("node", "problem", "No such file")
    assert found.of("skipped") >= {"permissions", "allocatable", "slices", "tolerations"}
