"""`doctor` on RDMA, ACS, IMEX, the rules' commands and pools."""

import json
import os
import shutil
import struct
import sys
from pathlib import Path

import pytest

from gpuward import config
from gpuward.cli.doctor import examine, waiting
from gpuward.cli.doctor.facts import Facts
from tests.support.commands import settings_of
from tests.support.host import Findings, Host
from tests.support.tools import eventually

NEW = ("imex", "rdma-ports", "rdma-counters", "uverbs", "peermem", "acs", "rules", "pool")


class Machine(Host):
    """A host whose GPUs have rails."""

    def with_rails(self, count=2, kind="infiniband"):
        self.gpus = self.install("h100", count)
        self.nics = self.node.add_rails(self.gpus, kind)
        for number in range(count):
            self.write(f"dev/infiniband/uverbs{number}")
        return self

    def check(self, name, *assignments):
        """Only that check, which mostly spares opening the driver."""
        given = settings_of(self.node, *self.settings, *assignments)[1::2]
        facts = Facts(config.load(None, given, {}), 120)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(examine, "CHECKS", {name: examine.CHECKS[name]})
            found = Findings(examine.examine(facts))
        assert "a bug in gpuward" not in str(found)
        return found

    def only(self, name, outcome, *words, also=()):
        found = self.check(name, *also)
        found.says(name, outcome, *words)
        assert {finding.outcome for finding in found} == {outcome}, found

    def script(self, name, text, mode=0o755):
        self.write(name, text)
        (self.root / name).chmod(mode)
        return str(self.root / name)


@pytest.fixture
def host(node):
    return Machine(node)


@pytest.mark.parametrize("kind", ["infiniband", "roce", "bond", "efa"])
def test_a_healthy_training_node_with_no_issm_and_no_peermem(host, kind):
    found = host.with_rails(kind=kind).examine()
    assert not found.of("problem", "warning")
    expected = {"rdma-ports", "rdma-counters", "uverbs", "acs", *["peermem"] * (kind != "efa")}
    assert found.of("ok") & set(NEW) == expected
    found.says("rdma-ports", "ok", "active, and judged, as it is a rail on an accelerator's switch")


def test_why_each_port_is_or_is_not_judged(host):
    node = host.with_rails().node
    host.nics[1].link.set_down()
    node.host.route_through(node.add_nic("roce", node.switches[0]).interface)
    node.add_nic("roce").link.set_down()
    node.add_nic("switch-management")
    node.add_nic().function.set_numa_node(1)
    (node.add_nic().function.folder / "physfn").symlink_to(host.nics[0].function.folder)
    found = host.check("rdma-ports")
    assert {finding.outcome for finding in found} == {"ok"}
    whys = ("uncabled", "default route", "storage", "NVSwitches", "NUMA", "virtual function")
    for number, why in enumerate(whys, 1):
        found.says("rdma-ports", "ok", f"mlx5_{number}", "not judged", why)
    host.only("uverbs", "ok")  # Only the rails need one.

    found = host.check("rdma-ports", "rdma.ports=[mlx5_1, mlx5_9]")
    found.says("rdma-ports", "ok", "mlx5_0/1", "not judged, as rdma.ports does not name it")
    found.says("rdma-ports", "warning", "mlx5_1/1 should be active, and is down")
    found.says("rdma-ports", "warning", "names mlx5_9,")
    host.only("rdma-ports", "ok", "is off", also=["rdma.enabled=false"])

    host.nics[1].link.await_subnet_manager()
    (host.nics[0].port / "state").unlink()
    found = host.check("rdma-ports")
    found.says("rdma-ports", "warning", "mlx5_1/1", "no subnet manager")
    found.says("rdma-ports", "skipped", "The state of mlx5_0/1")


def test_a_node_whose_only_nic_is_for_management(host):
    host.install("t4", 1)
    nic = host.node.add_nic("roce")
    shutil.rmtree(nic.function.folder / "infiniband_verbs")
    assert host.examine().of("not-needed") >= set(NEW) - {"rdma-ports"}


def test_counters_that_the_network_namespace_hides(host):
    host.with_rails()
    for folder in ("counters", "hw_counters"):
        shutil.rmtree(host.nics[1].port / folder)
    host.only("rdma-counters", "warning", "no counters for mlx5_1, as", "host.sysfs")


def test_a_rail_that_jobs_cannot_open(host):
    host.with_rails().remove("dev/infiniband/uverbs1")
    host.only("uverbs", "warning", "dev/infiniband/uverbs1 is missing")
    host.remove("proc/2")
    host.only("uverbs", "skipped", "only a container's")
    shutil.rmtree(host.nics[1].function.folder / "infiniband_verbs")
    host.only("uverbs", "warning", "no uverbs device for mlx5_1,", "modprobe ib_uverbs")
    (host.nics[1].folder / "device").unlink()
    host.only("uverbs", "skipped", "neither a PCI function nor")


def test_peermem_is_missed_only_without_dma_buf(host):
    host.with_rails().write("sys/module/nvidia/taint", "OE\n")
    host.only("peermem", "ok", "optional")
    host.write("sys/module/nvidia/taint", "POE\n")
    host.only("peermem", "warning", "modprobe nvidia-peermem")
    host.load("nvidia_peermem", "580.105.08")
    host.only("peermem", "ok", "nvidia_peermem is loaded")


def space(*capabilities):
    """A configuration space, with an (offset, id, next offset, control word) for each."""
    content = bytearray(4096)
    for offset, number, following, control in capabilities:
        struct.pack_into("<IHH", content, offset, following << 20 | 1 << 16 | number, 0x5F, control)
    return bytes(content)


@pytest.mark.parametrize(
    ("content", "outcome", "words"),
    [
        (
            space((0x100, 3, 0xFB4, 0), (0xFB4, 1, 0xF24, 0), (0xF24, 0xD, 0, 0x1D)),
            "warning",
            "CPU",
        ),
        (space((0x100, 0xD, 0, 0x01)), "ok", "No switch"),  # Source validation redirects nothing.
        (space((0x100, 1, 0x200, 0x1D), (0x200, 2, 0x100, 0x1D)), "ok", "No switch"),
        (bytes(64), "skipped", "CAP_SYS_ADMIN"),
        (b"\xff" * 4096, "skipped", "does not answer"),
    ],
    ids=["on", "harmless", "absent-and-in-a-loop", "unprivileged", "off-the-bus"],
)
def test_acs_on_a_switch(host, content, outcome, words):
    port = host.with_rails().node.switches[1].downstream[1]
    (port.folder / "config").write_bytes(content)
    host.only("acs", outcome, words, "" if outcome == "ok" else f"at {port.address}")


def test_acs_where_no_traffic_between_cards_passes(host):
    gpus = host.install("t4", 3)
    lone = host.node.add_switch(gpus, 0)
    lone.downstream[0].set_acs(is_on=True)
    host.only("acs", "not-needed")
    pair = host.node.add_switch(gpus, 1, 2)
    host.node.add_nic("roce", host.node.pcie.add_switch())
    for function in (pair.root_port, lone.root_port):
        function.set_acs(is_on=True)
    host.only("acs", "ok")
    pair.downstream[0].set_acs(is_on=True)
    host.only("acs", "warning", f"at {pair.downstream[0].address}, so")
    host.node.plug(gpus, 0, "vfio-pci")
    host.only("acs", "ok", "kept for virtual machines")


@pytest.mark.parametrize(
    ("cpu", "maker", "model", "outcome"),
    [
        ("flags\t\t: fpu hypervisor lahf_lm", "", "", "ok"),
        ("flags\t\t: fpu vmx", "Amazon EC2", "", "warning"),
        ("Features\t: fp asimd", "QEMU", "KVM Virtual Machine", "ok"),
        ("Features\t: fp asimd", "Amazon EC2", "g5g.16xlarge", "ok"),
        ("Features\t: fp asimd", "Amazon EC2", "g5g.metal", "warning"),
    ],
)
def test_virtual_machines_need_acs(host, cpu, maker, model, outcome):
    host.with_rails().node.switches[0].downstream[0].set_acs(is_on=True)
    host.write("proc/cpuinfo", f"processor\t: 0\n{cpu}\n")
    host.write("sys/class/dmi/id/sys_vendor", maker)
    host.write("sys/class/dmi/id/product_name", model)
    host.only("acs", outcome, "virtual machine")


def test_reads_that_block_cost_only_their_own_findings(host, monkeypatch):
    monkeypatch.setattr(waiting, "READ_TIMEOUT", 2)
    port = host.with_rails().node.switches[1].downstream[0]
    host.node.add_nic(switch=host.node.switches[1])
    host.node.switches[1].downstream[1].set_acs(is_on=True)
    stuck = [host.nics[0].port / "state", port.folder / "config"]
    for file in (*stuck, host.nics[1].port / "counters/link_downed"):  # No counter is opened.
        file.unlink()
        os.mkfifo(file)
    found = host.examine()
    for file in stuck:
        os.close(os.open(file, os.O_WRONLY | os.O_NONBLOCK))
    found.says("rdma-ports", "skipped", "mlx5_0", "does not return")
    found.says("rdma-ports", "ok", "mlx5_1/1")
    found.says("acs", "skipped", port.address, "does not return")
    found.says("acs", "warning")
    for check in ("rdma-counters", "uverbs"):
        found.says(check, "skipped", "mlx5_0")


def test_imex(host, monkeypatch):
    host.install("gb200", 1)
    host.only("imex", "ok", "not set up")
    host.write("etc/nvidia-imex/nodes_config.cfg", "# The rack\n192.0.2.1\n")
    host.only("imex", "warning", "no daemon runs")
    host.remove("proc/2")
    host.only("imex", "skipped", "only a container's")

    host.process(900, "nvidia-imex", cgroup="0::/system.slice/nvidia-imex.service")
    host.only("imex", "warning", "no channel")
    host.write("dev/nvidia-caps-imex-channels/channel0")
    monkeypatch.setenv("PATH", f"{host.root / 'bin'}:{os.environ['PATH']}")
    host.script("bin/nvidia-imex-ctl", "#!/bin/sh\necho NOT_READY; exit 1\n")
    host.only("imex", "ok", "daemon runs")  # From another namespace, it is not asked.
    (host.root / "proc/900/ns").mkdir()
    (host.root / "proc/900/ns/net").symlink_to(Path("/proc/self/ns/net").readlink())
    host.only("imex", "warning", "gives NOT_READY")
    host.script("bin/nvidia-imex-ctl", '#!/bin/sh\n[ "$*" = -q ] && echo READY\n')
    host.only("imex", "ok", "is ready")

    host.write("var/lib/kubelet/plugins/compute-domain.nvidia.com/checkpoint.json")
    host.only("imex", "warning", "systemctl mask")
    host.write("proc/900/cgroup", "0::/kubepods.slice/pod\n")
    host.only("imex", "ok", "for a ComputeDomain")
    host.remove("proc/900")
    host.only("imex", "ok", "when a ComputeDomain needs one")


def rules_of(**commands):
    rules = [{"reason": reason, "command": words} for reason, words in commands.items()]
    return f"health.rules={json.dumps(rules)}"


def test_whether_each_rules_command_can_run(host):
    ran = host.root / "ran"
    fine = {
        "script": [host.script("fine", f"#!/usr/bin/env -S A=b sh\ntouch {ran}\n")],
        "binary": [sys.executable, "-c", "pass"],
        "named": ["true"],
    }
    bad = {
        "absent": (str(host.root / "absent"), "there is no"),
        "unnamed": ("TOKEN=s3cret", "TOKEN=<hidden> is not on the PATH"),
        "folder": (str(host.root), "is not a file"),
        "mode": (host.script("mode", "#!/bin/sh\n", 0o644), "may not execute"),
        "bare": (host.script("bare", "exit 0\n"), "does not begin with"),
        "windows": (host.script("windows", "#!/bin/sh\r\n"), "Windows line ends"),
        "shell": (host.script("shell", "#!/no/such/shell -e\n"), "needs /no/such/shell"),
        "env": (host.script("env", "#!/usr/bin/env no-such-one\n"), "needs no-such-one"),
    }
    given = {reason: [program, "s3cret"] for reason, (program, _) in bad.items()}
    found = host.check("rules", rules_of(**fine, **given))
    found.says("rules", "ok", "of script, binary, named can be run")
    for reason, (_, why) in bad.items():
        found.says("rules", "warning", f"The rule {reason} cannot run", why)
    assert "s3cret" not in str(found)
    assert not ran.exists()


def test_the_agents_word_on_ports_and_rules(host, start_agent):
    rules = rules_of(odd=[host.script("odd", "#!/bin/sh\necho no licence; exit 3\n")])
    host.with_rails()
    agent = start_agent(rules)
    agent.problem("no licence")
    eventually(lambda: [one for one in agent.json("/api/v1/status")["ports"] if one["expected"]])
    host.nics[1].link.set_down()
    host.only("rules", "warning", "odd", "status 3: no licence", also=[rules])
    host.check("rdma-ports").says("rdma-ports", "warning", "mlx5_1/1 should be active")


POOLS = [
    {"name": "train", "match": {"use": "train"}, "settings": {"health": {"expected_devices": 8}}},
    {"name": "east", "match": {"zone": "east"}},
]


def test_which_pool_holds(host, cluster, name, in_cluster):
    pools = f"pools={json.dumps(POOLS)}"
    host.install("t4", 1)
    host.only("pool", "skipped", "kubeconfig", also=[pools])
    host.settings += [*in_cluster, pools]
    host.only("pool", "ok", "No pool", "train needs use=train")
    host.only("bus", "ok")
    cluster.label(name, {"use": "train", "zone": "east"})
    host.only("pool", "ok", "train holds, for use=train", "health.expected_devices", "fit east too")
    host.only("bus", "problem", "is 8")


def test_an_agent_that_is_not_in_its_pool(host, cluster, name, in_cluster, start_agent):
    host.install("t4", 1)
    start_agent()
    cluster.label(name, {"zone": "east"})
    given = [*in_cluster, f"pools={json.dumps(POOLS)}"]
    host.only("pool", "warning", "is in no pool", "the pool east", also=given)
