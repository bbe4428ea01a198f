"""What the load test's child measures on simulated devices, and how it is supervised."""

import asyncio
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from gpuward import config
from gpuward.model.load_test import PartGroup, Target
from gpuward.model.vendors import Vendor
from gpuward.sim.load import DEVICE_MEMORY
from gpuward.sim.node import SimulatedNode
from gpuward.sim.state import Fault
from gpuward.sources.child import Child
from gpuward.sources.load_test import runner, runtimes
from gpuward.sources.load_test.formats import FORMATS
from tests.hardware import load_test as hardware
from tests.support.tools import eventually

SECONDS = 0.1


def target_of(driver, index=0, peers=(), group=PartGroup.ALL, uuid=None):
    return Target(
        vendor=driver.profile.vendor,
        uuid=(uuid or driver.devices[index].uuid).decode(),
        pci=driver.address(index),
        peers=tuple(target_of(driver, peer) for peer in peers),
        group=group,
    )


def settings_of(node, *assignments):
    return config.load(None, [*node.assignments(), *assignments], {})


def measure(node, target, *assignments):
    return asyncio.run(runner.measure(target, SECONDS, settings_of(node, *assignments)))


def parts_of(measured):
    return {part.peer or part.name: part for part in measured.parts}


def accused(measured):
    return {part.name for part in measured.parts if part.wrong or part.evidence}


def gaps(measured):
    parts = parts_of(measured).items()
    return {name: part.skipped for name, part in parts if part.skipped and not part.is_inapplicable}


async def until(condition):
    await asyncio.to_thread(eventually, condition)


@pytest.mark.parametrize(
    ("profile", "lacks"),
    [
        ("h100", set()),
        ("t4", {"bf16", "tensor-bf16", "tensor-tf32", "tensor-fp64", "tensor-fp8"}),
        ("k100", None),
    ],
)
def test_a_good_device_is_covered(node, profile, lacks):
    driver = node.add(profile, 3)
    measured = measure(node, target_of(driver, 1, peers=[2]))
    parts = parts_of(measured)
    assert (measured.error, accused(measured), gaps(measured)) == ("", set(), {})
    assert 0.85 < parts.pop("memory").bytes_covered / measured.memory_bytes <= 0.9
    for link in (parts.pop("host-link"), parts.pop(driver.devices[2].uuid.decode())):
        assert link.bytes_covered > 0
        assert link.speed > 0
    formats = set() if lacks is None else {kind.name for kind in FORMATS} - lacks
    assert {name for name, part in parts.items() if not part.is_inapplicable} == formats
    assert all(parts[name].sms_covered == measured.sms and parts[name].speed for name in formats)
    assert [device.launches > 0 for device in driver.devices] == [False, True, False]
    assert runner.live_pids() == set()


def test_a_v100_and_an_old_driver_run_what_they_can(node, gpus):
    gpus.devices[0].compute_capability = 70
    gpus.state.cuda_version = 12020
    old, new = (measure(node, target_of(gpus, index, group=PartGroup.CARD)) for index in (0, 1))
    ran = [part.name for part in old.parts if not part.skipped]
    assert ran == ["memory", "int32", "fp32", "fp64", "fp16"]
    assert [part.name for part in new.parts if part.skipped] == ["tensor-fp8"]
    assert (old.error, new.error, gaps(old), gaps(new)) == ("", "", {}, {})


@pytest.mark.parametrize("profile", ["h100", "k100"])
def test_a_flipped_bit_is_found(node, profile):
    driver = node.add(profile, 2)
    driver.under_load(0).flip_bit()
    measured = measure(node, target_of(driver))
    assert accused(measured) == {"memory"}
    found, _, expected = parts_of(measured)["memory"].evidence.replace(",", "").split()[-3:]
    assert (int(found, 16) ^ int(expected, 16)).bit_count() == 1


@pytest.mark.parametrize("name", ["fp64", "tensor-bf16"])
def test_a_lying_sm_is_named(node, gpus, name):
    gpus.under_load(0).lie(5)
    gpus.under_load(0).only_in(name)
    measured = measure(node, target_of(gpus))
    assert accused(measured) == {name}
    assert parts_of(measured)[name].bad_sms == (5,)


def test_sms_that_all_differ_from_the_cpu_alike_are_neither_passed_nor_accused(node, gpus):
    gpus.under_load(0).lie(*range(8))
    measured = measure(node, target_of(gpus))
    assert accused(measured) == set()
    assert gaps(measured).keys() == {kind.name for kind in FORMATS if kind.is_exact}


def test_a_slow_card_is_slow_in_every_part_and_right(node, gpus):
    gpus.under_load(1).slow_down(40)
    usual, slow = (measure(node, target_of(gpus, index)) for index in (0, 1))
    ratios = [one.speed / other.speed for one, other in zip(slow.parts, usual.parts, strict=True)]
    assert ratios == pytest.approx([0.4] * (len(FORMATS) + 2), rel=1e-3)
    assert accused(slow) == set()


@pytest.mark.parametrize(("percent", "words"), [(0, "out of memory"), (30, "only 27% of its")])
def test_a_lack_of_memory_is_a_gap(node, gpus, percent, words):
    gpus.under_load(0).run_out_of_memory(percent)
    measured = measure(node, target_of(gpus))
    assert words in gaps(measured)["memory"]
    assert accused(measured) == set()


def test_each_mig_instance_is_tested_apart(node):
    gpus = node.add("a100-mig", 1)
    first, second = gpus.devices[0].parts[:2]
    gpus.under_load(0).lie(1)
    gpus.under_load(0).only_on(second.id)
    good, bad = (measure(node, target_of(gpus, uuid=part.uuid)) for part in (first, second))
    assert (good.error, good.sms, accused(good), gaps(good)) == ("", 4, set(), {})
    assert parts_of(bad)["fp32"].bad_sms == (1,)
    # Given the GPU's name, CUDA offers its first instance. That is not what was asked for.
    launches = gpus.devices[0].launches
    assert "CUDA does not list GPU-" in measure(node, target_of(gpus)).error
    assert gpus.devices[0].launches == launches


@pytest.mark.parametrize("profile", ["h100", "k100"])
def test_wrong_copies_accuse_their_link_but_lost_ones_do_not(node, profile):
    driver = node.add(profile, 2)
    target, troubles = target_of(driver, peers=[1], group=PartGroup.LINKS), driver.under_load(0)
    troubles.spoil_peer_links()
    assert accused(measure(node, target)) == {"peer"}
    troubles.mend()
    troubles.spoil_host_link()
    assert "host-link" in accused(measure(node, target))
    troubles.spoil_host_link(entirely=True)
    troubles.spoil_peer_links(entirely=True)
    measured = measure(node, target)
    assert accused(measured) == set()
    assert ["IOMMU" in why for why in gaps(measured).values()] == [True, True]


def test_a_peers_trouble_is_not_held_against_the_card(node):
    gpus = node.add("h100", 6)
    gpus.under_load(1).flip_bit(DEVICE_MEMORY // 16)
    gpus.devices[2].compute_mode = 2  # Prohibited.
    gpus.devices[3].p2p_status = 1
    gpus.set_fault(5, Fault.LOST)
    measured = measure(node, target_of(gpus, peers=range(1, 6), group=PartGroup.LINKS))
    assert (measured.error, accused(measured)) == ("", set())
    expected = ["own memory", "error 46", "no direct path", "", "does not list"]
    for part, words in zip(measured.parts[1:], expected, strict=True):
        assert words in part.skipped
        assert bool(part.speed) == (not words)


@pytest.mark.parametrize(
    ("code", "part", "is_evidence"),
    [(214, "fp32", True), (220, "peer", True), (719, "fp32", False)],
)
def test_only_some_errors_are_evidence(node, gpus, code, part, is_evidence):
    gpus.under_load(0).fail_with(code)
    gpus.under_load(0).only_in(part)
    measured = measure(node, target_of(gpus, peers=[1]))
    assert f"error {code}" in measured.error
    assert accused(measured) == ({part} if is_evidence else set())


def test_a_runtime_that_cannot_be_used_says_why(node, gpus, tmp_path):
    target = target_of(gpus)
    (tmp_path / "broken.so").write_text("not a library")
    for setting, words in [
        ("none", "load_test.library is none"),
        (tmp_path / "absent.so", "does not exist"),
        (tmp_path / "broken.so", "does not load"),
        (gpus.library, "no function cuInit"),
    ]:
        measured = measure(node, target, f"load_test.library={setting}")
        assert words in measured.error
        assert measured.parts == ()
    gpus.state.runtime_init_code = 802
    assert "the fabric is not ready" in measure(node, target).error
    assert runner.obstacle(Vendor.NVIDIA, settings_of(node)) == ""
    assert runner.obstacle(Vendor.HYGON, settings_of(node)) == "load_test.hip_library is none"


def test_without_the_compiler_no_kernel_passes(node, gpus):
    gpus.devices[0].failing_call, gpus.devices[0].error_code = b"cuModuleLoadData", 221
    measured = measure(node, target_of(gpus))
    assert len(gaps(measured)) == len(measured.parts)
    assert "PTX compiler was not found" in gaps(measured)["memory"]


def test_a_crash_keeps_what_was_found(node, gpus):
    troubles = gpus.under_load(0)
    troubles.flip_bit()
    troubles.crash()
    troubles.only_in("fp64")
    measured = measure(node, target_of(gpus))
    assert measured.error.startswith("its process ended in the part fp64")
    assert (accused(measured), gaps(measured).keys()) == ({"memory"}, {"fp64"})


def test_a_hang_is_ended_and_keeps_what_was_found(node, gpus, monkeypatch):
    stop = Child.stop
    monkeypatch.setattr(Child, "stop", lambda child: stop(child, grace=0))
    troubles = gpus.under_load(0)
    troubles.flip_bit()
    troubles.hang()
    troubles.only_in("int32")
    measured = measure(node, target_of(gpus), "load_test.hang_timeout=3s")
    assert (measured.error, accused(measured)) == ("it hung for 3 s in the part int32", {"memory"})
    eventually(lambda: not runner.live_pids())


def test_a_test_that_only_crawls_meets_its_deadline(node, gpus, monkeypatch):
    monkeypatch.setattr(runner, "deadline", lambda *_: 0.5)
    measured = asyncio.run(runner.measure(target_of(gpus), 600, settings_of(node)))
    assert measured.error.startswith("it passed its deadline of 0.5 s")


def test_it_shows_as_a_process_and_as_load_until_it_is_cancelled(node, gpus, watch_nvml):
    async def scenario():
        pids, target, settings = [], target_of(gpus), settings_of(node)
        test = asyncio.create_task(runner.measure(target, 600, settings, pids.append))
        await until(lambda: gpus.devices[0].launches)
        assert watch_nvml() == (100, [40_059, *pids])
        assert runner.live_pids() == set(pids)
        assert "already running" in (await runner.measure(target, 1, settings)).error
        test.cancel()
        await asyncio.wait([test])
        assert test.cancelled()
        assert runner.live_pids() == set()
        assert watch_nvml() == (87, [40_059])

    asyncio.run(scenario())


@pytest.fixture
def watch_nvml(gpus):
    """GPU 0's utilisation and processes, as pynvml has them."""
    script = (
        "import ctypes, sys, pynvml as n; n.nvmlLib = ctypes.CDLL(sys.argv[1]); n.nvmlInit();"
        "gpu = n.nvmlDeviceGetHandleByIndex(0); print(n.nvmlDeviceGetUtilizationRates(gpu).gpu,"
        "*(process.pid for process in n.nvmlDeviceGetComputeRunningProcesses(gpu)))"
    )

    def look():
        output = subprocess.check_output([sys.executable, "-c", script, gpus.library])
        utilization, *pids = map(int, output.split())
        return utilization, pids

    return look


def test_a_child_that_cannot_be_killed_gets_no_company(node, gpus, monkeypatch):
    async def survive(child):
        os.kill(child.pid, signal.SIGSTOP)
        child.close_channel()

    monkeypatch.setattr(runner, "REAP_SECONDS", 0)
    target = target_of(gpus, group=PartGroup.LINKS)
    with monkeypatch.context() as patched:
        patched.setattr(Child, "stop", survive)
        measure(node, target)
    (pid,) = runner.live_pids()
    try:
        assert f"process {pid}, is still stuck" in measure(node, target).error
    finally:
        os.kill(pid, signal.SIGKILL)
    eventually(lambda: not runner.live_pids())
    assert measure(node, target).error == ""


def test_the_child_ends_with_the_agent(node, gpus):
    script = (
        "import asyncio, sys, msgspec; from gpuward import config;"
        "from gpuward.sources.load_test.runner import Target, measure;"
        "target = msgspec.json.decode(sys.argv[1], type=Target);"
        "asyncio.run(measure(target, 600, config.load(None, sys.argv[2:], {})))"
    )
    target = f'{{"vendor": "nvidia", "uuid": "{target_of(gpus).uuid}", "pci": ""}}'
    with subprocess.Popen([sys.executable, "-c", script, target, *node.assignments()]) as agent:
        try:
            eventually(lambda: gpus.devices[0].launches)
        finally:
            agent.kill()
    child = Path(f"/proc/{gpus.devices[0].testers[0].pid}")
    eventually(lambda: not (child / "exe").exists())


def test_libcuda_is_found_under_a_driver_root_with_only_its_compilers_linked(node, gpus, tmp_path):
    """The Operator's root has another driver's library. The host's is laid out as Debian's."""
    host, stale = tmp_path / "host", SimulatedNode(tmp_path / "stale")
    stale.add("h100", 1).state.runtime_init_code = 803
    operators, usual = host / "run/nvidia/driver/usr/lib64", host / "usr/lib64"
    private = usual / "nvidia/current"
    for folder, source in ((operators, stale), (private, node)):
        folder.mkdir(parents=True)
        for name in ("libcuda.so.1", "nvidia.state"):
            (folder / name).hardlink_to(source.folder / "lib" / name)
    for name in ("libnvidia-ptxjitcompiler.so.580.1", "libnvidia-gpucomp.so.580.1"):
        (private / name).touch()
    (usual / "libc.so.6").write_text("the host's")
    (usual / "libcuda.so.1").symlink_to("/usr/lib64/nvidia/current/libcuda.so.1")
    compiler = "libnvidia-ptxjitcompiler.so.1"
    (usual / compiler).symlink_to("/usr/lib64/nvidia/current/libnvidia-ptxjitcompiler.so.580.1")
    assignments = ("load_test.library=auto", f"host.root={host}")
    target, settings = target_of(gpus, group=PartGroup.LINKS), settings_of(node, *assignments)
    assert measure(node, target, *assignments).error == ""
    assert gpus.devices[0].launches > 0

    def links():
        runtime = runtimes.find(Vendor.NVIDIA, settings)[1]
        path = runtimes.environment(runtime, target, settings.state_dir)["LD_LIBRARY_PATH"]
        return {link.name: link.readlink() for link in Path(path.split(":")[0]).iterdir()}

    assert links()[compiler] == private / "libnvidia-ptxjitcompiler.so.580.1"
    assert len(links()) == 3
    (private / "libnvidia-gpucomp.so.580.1").rename(private / "libnvidia-gpucomp.so.590.1")
    assert [name for name in links() if "gpucomp" in name] == ["libnvidia-gpucomp.so.590.1"]


def test_hip_is_found_in_hygons_toolkit(node, tmp_path):
    dcus, folder = node.add("k100", 1), tmp_path / "host/opt/dtk/hip/lib"
    folder.mkdir(parents=True)
    for name in ("libgalaxyhip.so", "hygon.state"):
        (folder / name).hardlink_to(node.folder / "lib" / name)
    assignments = ("load_test.hip_library=auto", f"host.root={tmp_path / 'host'}")
    assert measure(node, target_of(dcus), *assignments).error == ""


def test_a_gpu_without_memory_of_its_own_says_so(node):
    assert measure(node, target_of(node.add("unified", 1))).shares_host_memory


def test_the_hardware_check_runs_the_load_test_on_the_simulator(node, capsys):
    gpus = node.add("h100", 2)
    for device in gpus.devices:
        device.process_count = device.utilization = device.memory_used = 0
    gpus.under_load(1).lie(3)
    (problem,) = hardware.check([*node.assignments(), "sampling.interval=250ms"], SECONDS)
    assert problem.startswith("GPU 1 (0000:3c:00.0): failed")
    assert "GPU 0 (0000:3b:00.0): passed" in capsys.readouterr().out
