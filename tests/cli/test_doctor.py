"""`doctor` on a machine with no Kubernetes."""

import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from gpuward.cli.doctor import examine, vendors
from gpuward.model.vendors import Vendor
from gpuward.sim.state import Fault
from tests.support.agent import GPUWARD, clean_environment
from tests.support.commands import CONTROLS, HOSTILE, on_node, settings_of
from tests.support.host import Host
from tests.support.made_up_sysfs import MadeUpSysfs
from tests.support.tools import require, require_debian_file


@pytest.fixture
def host(node):
    return Host(node)


def test_a_healthy_machine_has_no_finding_and_what_could_not_run_has_not_passed(host):
    gpus = host.install("h100", 2)
    host.install("k100", 1)
    result = on_node(host.node, "doctor", also=host.settings)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.startswith("test-node: no problem found, 13 checks could not run\n")
    assert result.stdout.count("kubernetes.kubeconfig") == 1
    assert max(len(line) for line in result.stdout.splitlines() if str(host.root) not in line) <= 80
    assert gpus.state.inits == gpus.state.shutdowns == 1
    found = host.examine()
    assert found.of("ok") == {
        "bus",
        "driver",
        "library",
        "device-files",
        "devices",
        "fabric",
        "kernel-log",
        "holders",
    }
    of_the_fabric = {"imex", "rdma-ports", "rdma-counters", "uverbs", "peermem", "acs"}
    unused = {"mig", "validation", "rules", "pool", "repair", "load-test"}
    assert found.of("not-needed") == unused | of_the_fabric
    found.says("library", "ok", "580.105.08 matches the kernel module")
    assert f"{host.root}/lib/lib" not in Path("/proc/self/maps").read_text()


def test_a_machine_with_no_accelerator(host):
    result = on_node(host.node, "doctor", "--json", also=host.settings)
    first = json.loads(result.stdout)["findings"][0]
    assert (result.returncode, first["check"], first["outcome"]) == (1, "bus", "problem")


def test_a_sandbox_that_shows_only_the_library(host):
    host.install("h100", 1)
    host.remove("sys", "dev", "proc/2")
    found = host.examine()
    assert not found.of("problem", "warning")
    assert found.of("ok") == {"library", "devices", "fabric", "kernel-log"}


def test_debians_rocm_smi_on_a_made_up_sysfs(host, tmp_path):
    library = require_debian_file("usr/lib/**/librocm_smi64.so.1")
    given = settings_of(host.node, *host.settings, f"dcu.library={library}")
    command = MadeUpSysfs(tmp_path / "sys", ["0x1d94"] * 2).wrap(*GPUWARD, "doctor", *given)
    result = subprocess.run(command, capture_output=True, text=True, env=clean_environment())
    assert (result.returncode, "2 x K100_AI: all answer" in result.stdout) == (0, True), (
        result.stdout
    )


def test_a_card_that_is_not_on_the_bus(host):
    host.install("t4", 2)
    host.examine("health.expected_devices=3").has_only("bus", "problem", "2 x GPU", "is 3")


@pytest.mark.parametrize(
    ("profile", "bound", "module", "outcome", "words"),
    [
        ("t4", "", None, "problem", "the nvidia module is not loaded. Install NVIDIA's driver"),
        ("t4", "", "live", "problem", "though the nvidia module is loaded"),
        ("t4", "nouveau", None, "problem", "Blacklist nouveau"),
        ("t4", "vfio-pci", None, "warning", "for virtual machines"),
        ("t4", "pciback", None, "warning", "for virtual machines"),
        ("k100", "vfio-pci", None, "warning", "for virtual machines"),
        ("k100", "amdgpu", None, "problem", "Blacklist amdgpu"),
        ("k100", "", None, "problem", "Install Hygon's DCU driver"),
    ],
)
def test_a_card_without_its_driver(host, profile, bound, module, outcome, words):
    driver = host.install(profile, 1)
    driver.state.driver_loaded = 0
    host.node.plug(driver, 0, bound)
    host.remove("dev", *([] if module else ["sys/module"]))
    host.examine().has_only("driver", outcome, driver.address(0), words)


@pytest.mark.parametrize(
    ("profile", "words"), [("t4", "NVML is missing"), ("k100", "HyHAL is missing")]
)
def test_a_missing_library(host, profile, words):
    host.install(profile, 1).library.unlink()
    found = host.examine()
    found.has_only("library", "problem", words)
    found.says("devices", "skipped", "no library")


def test_a_vendor_that_doctor_does_not_know_gets_general_advice(host, monkeypatch):
    monkeypatch.delitem(vendors._GUIDES, Vendor.HYGON)
    driver = host.install("k100", 1)
    found = host.examine()
    assert not found.of("problem", "warning")
    assert found.of("ok") >= {"bus", "driver", "library", "device-files", "devices", "holders"}
    driver.library.unlink()
    host.node.plug(driver, 0, "")
    found = host.examine()
    found.says("driver", "problem", "`dmesg | grep -E 'hycu|hydcu'` says why")
    found.says("library", "problem", "Install HyHAL.", "set dcu.library")
    assert "nvidia" not in str(found).lower()


def test_a_library_that_does_not_match_the_module(host):
    library = host.install("t4", 1).library.resolve()
    host.load("nvidia", "570.133.20")
    source = "int nvmlInit_v2(void) { return 18; }"  # NVML_ERROR_LIB_RM_VERSION_MISMATCH
    command = [require("cc"), "-shared", "-fPIC", "-xc", "-", "-o", library]
    subprocess.run(command, input=source, text=True, check=True)
    found = host.examine()
    found.says("library", "problem", "version 570.133.20", library.name, "reboot")
    found.says("devices", "problem", "NVML error 18", "its old module")


@pytest.mark.parametrize(
    ("profile", "name"), [("t4", "nvidia0"), ("k100", "dri/renderD128"), ("k100", "kfd")]
)
def test_no_access_to_the_device_files(host, profile, name):
    host.install(profile, 1)
    (host.root / "dev" / name).chmod(0)
    # In a user namespace that maps nobody, even root is held to a file's mode.
    command = [require("unshare"), "-U", *GPUWARD, "doctor", "--json"]
    command += settings_of(host.node, *host.settings)
    result = subprocess.run(command, capture_output=True, env=clean_environment())
    first = json.loads(result.stdout)["findings"][0]
    assert (first["check"], first["outcome"]) == ("device-files", "problem")
    assert first["detail"].endswith(f"may not open {host.root}/dev/{name}.")


def test_missing_device_files(host):
    host.install("t4", 1).state.driver_loaded = 0
    host.remove("dev")
    found = host.examine()
    found.says("device-files", "problem", "dev/nvidiactl is missing")
    found.says("mig", "skipped", "No GPU answers")


def test_cards_that_the_library_does_not_list(host):
    host.install("t4", 3).state.device_count = 1
    host.examine().has_only("devices", "problem", "1 of the 3", "0000:3c:00.0, 0000:3d:00.0")
    host.remove("dev/nvidia1", "dev/nvidia2")
    host.examine().has_only("devices", "warning", "a container that was given some")


@pytest.mark.parametrize(
    ("fault", "words"),
    [(Fault.LOST, "GPU 1 is lost"), (Fault.CRASH, "GPU 1 crashes"), (Fault.HANG, "hangs")],
)
def test_a_device_that_does_not_answer(host, fault, words):
    host.install("t4", 2).set_fault(1, fault)
    found = host.examine(timeout=2 if fault is Fault.HANG else 120)
    found.has_only("devices", "problem", words)


def test_a_driver_that_hangs_when_it_is_opened(host):
    host.install("t4", 1).state.init_fault = Fault.HANG
    result = on_node(host.node, "doctor", "--timeout", "1s", also=host.settings)
    assert result.returncode == 1
    assert "The driver hangs" in " ".join(result.stdout.split())


def test_a_check_that_never_ends_is_given_up(host, monkeypatch):
    end = threading.Event()
    monkeypatch.setitem(examine.CHECKS, "bus", lambda _: iter(end.wait, True))
    monkeypatch.setattr(examine, "GRACE", 0)
    host.examine(timeout=0.1).says("bus", "skipped", "had not finished")
    end.set()


def test_mig_with_no_instances(host):
    gpus = host.install("h100-mig", 2)
    host.examine().says("mig", "ok")
    gpus.slice(1, [])
    command = f"-i {gpus.devices[1].uuid.decode()} -mig 0"
    host.examine().has_only("mig", "problem", "on GPU 1 (0000:3c:00.0),", command)


def test_a_gpu_outside_the_fabric(host):
    host.install("h100", 1).devices[0].fabric_state = 2
    host.examine().has_only("fabric", "warning", "nvidia-fabricmanager")


def test_a_kernel_log_that_cannot_be_read(host, start_agent):
    host.install("t4", 1)
    absent = f"host.kernel_log={host.root / 'absent'}"
    host.examine(absent).has_only("kernel-log", "warning", "No such file")
    start_agent(absent)
    host.examine().has_only("kernel-log", "warning", "absent")


def test_the_processes_that_block_a_reset(host, start_agent):
    gpus = host.install("h100", 2)  # Its minor numbers run backwards.
    host.install("k100", 1)
    host.process(70, HOSTILE, "/dev/null", "/dev/nvidiactl", "/dev/nvidia0")
    host.process(71, "nvidia-persiste", "/run/nvidia/driver/dev/nvidia1 (deleted)")
    host.process(72, "serve", "/dev/kfd", "/dev/dri/renderD128")
    host.process(73, "Xorg", "/dev/dri/card7")
    host.process(74, "python3", "/dev/nvidia0", "/memfd:gpuward-snapshot (deleted)")
    agent = start_agent()
    host.node.xid(1, 48)
    agent.until(lambda page: page.faults())
    found = host.examine()
    assert gpus.state.inits == 1  # It took the agent's word.
    found.says("faults", "problem", "xid-48")
    found.says("holders", "problem", f"blocked by: {HOSTILE} (pid 70) on GPU 1.", "gpuward pause")
    found.says("holders", "ok", "(pid 71) on GPU 0; serve (pid 72) on DCU 0, every DCU.")

    assert on_node(host.node, "pause").returncode == 0
    result = on_node(host.node, "doctor", also=host.settings)
    assert gpus.state.inits == 1
    assert "(pid 70) on GPU 1" in " ".join(result.stdout.split())
    assert "The agent is paused" in result.stdout
    assert not set(CONTROLS) & set(result.stdout)


def test_a_real_process_and_a_real_sampler_are_told_apart(host, start_agent):
    host.install("t4", 1)
    agent = start_agent()
    (sampler,) = agent.children()
    holding = "import os; os.open('dev/nvidia0', os.O_RDONLY); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", holding], cwd=host.root, **pipes) as holder:
        holder.stdout.readline()
        (host.root / f"proc/{holder.pid}").symlink_to(f"/proc/{holder.pid}")
        its_files = [str(link.readlink()) for link in Path(f"/proc/{sampler}/fd").iterdir()]
        host.process(sampler, "python3", "/dev/nvidia0", *its_files)
        found = host.examine()
        holder.communicate(b"\n")
    found.says("holders", "ok", f"(pid {holder.pid}) on GPU 0. The agent closes its devices")
    assert f"pid {sampler})" not in str(found)


def test_an_agent_that_is_stuck_or_is_another_machines(host, start_agent, monkeypatch):
    host.install("t4", 1)
    agent = start_agent()
    host.examine().says("faults", "ok")
    os.kill(agent.process.pid, signal.SIGSTOP)
    try:
        with monkeypatch.context() as patch:
            patch.setattr("gpuward.cli.client.channels.TIMEOUT", 0.2)
            found = host.examine()
    finally:
        os.kill(agent.process.pid, signal.SIGCONT)
    found.says("faults", "skipped")
    found.says("devices", "ok")
    host.node.reboot()
    host.examine().says("faults", "skipped")
