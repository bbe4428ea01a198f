"""Reading a Node, and the DaemonSets that are meant for it."""

import pytest

from gpuward.cluster import capacity, gpu_operator, gpu_stack
from gpuward.cluster.dra import Offer
from gpuward.cluster.gpu_stack import StackPart

GPU, DEPLOY = "nvidia.com/gpu", "nvidia.com/gpu.deploy."
OTHERS = {"cpu": "8", "hugepages-1Gi": "4", "rdma/hca": "8", "nvidia.com/hostdev": "4"}
OTHERS |= {
    "vpc.amazonaws.com/efa": "4",
    "kubernetes.io/batch-cpu": "4k",
    "nvidia.com/mlnxnics": "4",
}
OTHERS |= {"sgx.intel.com/enclave": "112", "nvidia.com/rail0": "8"}
MODELS = ["NVIDIA A100-SXM4-40GB"] * 4


@pytest.mark.parametrize(
    ("resources", "found"),
    [
        ({"example.com/a100": "3", "example.com/a10": "3"}, {"example.com/a100": 3}),
        ({GPU: "0"}, {}),
        ({GPU: "4", "example.com/dongle": "4"}, {GPU: 4}),
        ({f"{GPU}.shared": "1k"}, {f"{GPU}.shared": 1000}),
        ({"nvidia.com/GH100_H100": "4"}, {"nvidia.com/GH100_H100": 4}),
        ({"aliyun.com/gpu-mem": "320"}, {"aliyun.com/gpu-mem": 320}),
        ({"hygon.com/dcunum": "16"}, {"hygon.com/dcunum": 16}),
        ({"example.com/fast": "4", "example.com/licence": "3"}, {"example.com/fast": 4}),
    ],
)
def test_the_resources_of_four_devices(resources, found):
    assert capacity.accelerators_of({"status": {"capacity": OTHERS | resources}}, MODELS) == found


def test_only_accelerators_count_as_claimable():
    offers = [
        Offer("gpu.nvidia.com", "n", "gpu-0-mig-a", "MIG-a", "GPU-0"),
        Offer("gpu.nvidia.com", "n", "gpu-0-mig-b", "MIG-b", "GPU-0"),
        Offer("example.com", "n", "one", "GPU-1", ""),
        Offer("compute-domain.nvidia.com", "n", "channel-0", "", ""),
        Offer("dra.net", "n", "eth1", "", ""),
    ]
    assert capacity.claimable(offers, frozenset(["GPU-0", "GPU-1"])) == 2


def on_node(name, labels=None, **pod):
    metadata = {"name": name, "namespace": "gpu", "uid": "1"}
    daemon_set = {"metadata": metadata, "spec": {"selector": {}, "template": {"spec": pod}}}
    return gpu_stack.for_node([daemon_set], {"metadata": {"name": "n", "labels": labels}})


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("nvidia-gpu-driver-ubuntu22.04-5b7d", [StackPart.DRIVER]),
        ("nvidia-dra-driver-gpu-kubelet-plugin", [StackPart.PLUGIN]),
        ("nvidia-gpu-device-plugin-large-cos", [StackPart.PLUGIN]),
        ("hami-device-plugin", [StackPart.PLUGIN]),
        ("volcano-device-plugin", [StackPart.PLUGIN]),
        ("nvdp-nvidia-device-plugin-gpu-feature-discovery", [StackPart.LABELLER]),
        ("nvidia-device-plugin-mps-control-daemon", []),
        ("rdma-shared-device-plugin", []),
    ],
)
def test_each_is_known_by_its_name(name, parts):
    assert [member.part for member in on_node(name)] == parts


def test_which_nodes_it_is_meant_for():
    terms = [
        {"matchExpressions": [{"key": "a", "operator": "In", "values": ["1"]}]},
        {"matchExpressions": [{"key": "b", "operator": "Exists"}]},
    ]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    pod = {"affinity": {"nodeAffinity": required}, "nodeSelector": {f"{DEPLOY}driver": "true"}}

    def selects(driver, **labels):
        return bool(on_node("nvidia-driver", {f"{DEPLOY}driver": driver, **labels}, **pod))

    assert selects("true", a="1")
    assert selects("paused-for-driver-upgrade", b="")
    assert not selects("true", a="2")
    assert not selects("false", a="1")


@pytest.mark.parametrize(
    ("label", "value", "pauses"),
    [
        *(
            ("gpu-driver-upgrade-state", f"{state}-required", state == "pod-restart")
            for state in (
                "upgrade",
                "cordon",
                "wait-for-jobs",
                "drain",
                "pod-restart",
                "validation",
            )
        ),
        ("gpu-driver-upgrade-state", "upgrade-failed", False),
        ("mig.config.state", "pending", True),
        ("mig.config.state", "failed", False),
        ("gpu.deploy.dcgm", "paused-for-driver-upgrade", True),
        ("gpu.deploy.dcgm", "false", False),
    ],
)
def test_when_the_operator_needs_the_driver(label, value, pauses):
    assert bool(gpu_operator.maintenance({f"nvidia.com/{label}": value})) == pauses


def test_an_upgrade_that_waits_its_turn_or_has_failed_holds_up_no_repair():
    def blocks(state, operand="true"):
        labels = {gpu_operator.UPGRADE_LABEL: state, f"{gpu_operator.DEPLOY}dcgm": operand}
        return bool(gpu_operator.change_under_way(labels))

    assert not any(map(blocks, ("", "upgrade-required", "upgrade-failed", "upgrade-done")))
    assert all(map(blocks, ("cordon-required", "validation-required", "of-a-later-release")))
    assert blocks("upgrade-failed", "paused-for-driver-upgrade")
