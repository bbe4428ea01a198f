import pytest
from msgspec.structs import replace

from gpuward.cluster import capacity, gpu_operator
from gpuward.cluster.dra import Offer
from gpuward.health import validation
from gpuward.health.validation import Obstacle, Terms
from gpuward.model.devices import Device, MigDevice, Vendor
from gpuward.model.readings import Process, Status
from tests.support.bench import Bench


@pytest.fixture
def bench():
    bench = Bench()
    bench.terms = Terms(settle=30, patience=600)
    assert (bench.run(30).stage, bench.run(1).stage) == ("pending", "passed")
    return bench


def change_driver(bench):
    for version in ("570", "580"):
        for card in bench.cards:
            card.device = replace(card.device, driver=version)
        bench.tick()


def fail_and_clear(bench):
    bench.xid(0, 48)
    assert (bench.stage, bench.progress.record.check) == ("failed", "faults")
    bench.run(100).clear()


@pytest.mark.parametrize("doubt", [Bench.reboot, change_driver, fail_and_clear])
def test_each_doubt_needs_a_new_pass(bench, doubt):
    doubt(bench)
    assert (bench.run(25).stage, bench.run(10).stage) == ("pending", "passed")


def test_a_restart_or_a_blind_spell_is_no_doubt(bench):
    bench.restart()
    bench.cards[0].status = Status.STALLED
    assert bench.run(60).stage == "passed"


def test_a_suspect_check_restarts_the_settling(bench):
    bench.reboot()
    bench.run(20).cards[1]["row_remap_failed"] = 1
    bench.run(1).cards[1].heal()
    assert (bench.run(25).stage, bench.run(10).stage) == ("pending", "passed")


def test_an_unmet_check_fails_in_the_end_and_can_still_pass(bench):
    bench.reboot()
    bench.obstacles = [Obstacle("operator", "cuda-ready is missing")]
    assert (bench.run(600).stage, bench.run(40).stage) == ("pending", "failed")
    assert bench.progress.record.check == "operator"
    bench.obstacles = []
    assert bench.run(1).stage == "passed"


def test_a_device_passes_by_itself_while_another_has_failed(bench):
    bench.xid(0, 48)
    bench.xid(1, 48)
    bench.clear(subject=bench.cards[0].key)
    assert bench.run(35).stage == "failed"
    assert bench.progress.record.passed == {bench.cards[0].key, bench.cards[2].key}


def test_commands_wait_for_idle_devices_and_a_stale_result_counts_for_nothing(bench):
    bench.terms = Terms(0, 600, has_commands=True)
    for card in bench.cards:
        card.sample.processes = (Process(1, -1, 0, 0, 0),)
    fail_and_clear(bench)
    assert (bench.run(2000).stage, bench.progress.testing) == ("pending", frozenset())
    bench.cards[0].sample.processes = ()
    testing = bench.run(1).progress.testing
    assert testing == {bench.cards[0].key}
    bench.xid(0, 62)
    bench.progress = validation.commands_ended(bench.progress, testing, None, bench.now.uptime)
    assert bench.cards[0].key not in bench.progress.record.passed


GPUS = [Device(Vendor.NVIDIA, n, f"GPU-{n}") for n in range(4)]
MIGS = [replace(gpu, mig_devices=(MigDevice(1, 0, "", ""),) * 3) for gpu in GPUS]
DCUS = [Device(Vendor.HYGON, n, f"DCU-{n}") for n in range(2)]
GPU = "nvidia.com/gpu"


@pytest.mark.parametrize(
    ("devices", "resources", "labels", "offered", "matches"),
    [
        (GPUS, {GPU: "4", "nvidia.com/hostdev": "9"}, {}, 0, True),
        (GPUS, {GPU: "3"}, {}, 0, False),
        (GPUS, {f"{GPU}.shared": "40", GPU: "0"}, {}, 0, True),
        (GPUS, {GPU: "12"}, {f"{GPU}.replicas": "4"}, 0, False),
        (MIGS, {GPU: "12"}, {}, 0, True),
        ([*MIGS[:2], *GPUS[2:]], {GPU: "2", "nvidia.com/mig-2g.20gb": "6"}, {}, 0, True),
        (MIGS, {"nvidia.com/mig-2g.20gb": "9"}, {}, 0, False),
        (GPUS, {}, {}, 4, True),
        (GPUS, {}, {}, 3, False),
        (GPUS, {}, {f"{GPU}.deploy.device-plugin": "true"}, 0, False),
        (GPUS, {}, {}, 0, True),
        (DCUS, {"hygon.com/dcunum": "8", "hygon.com/dcumem": "7"}, {}, 0, True),
        (DCUS, {"hygon.com/hcu": "1"}, {}, 0, False),
    ],
)
def test_capacity(devices, resources, labels, offered, matches):
    node = {"metadata": {"labels": labels}, "spec": {}, "status": {"capacity": resources}}
    offers = [Offer("gpu.nvidia.com", "n", f"gpu-{n}", f"GPU-{n}", "") for n in range(offered)]
    assert (capacity.mismatch(node, offers, devices) is None) == matches


@pytest.mark.parametrize(
    ("label", "value", "pauses"),
    [
        ("gpu-driver-upgrade-state", "upgrade-required", False),
        ("gpu-driver-upgrade-state", "pod-restart-required", True),
        ("gpu-driver-upgrade-state", "upgrade-failed", False),
        ("mig.config.state", "pending", True),
        ("mig.config.state", "failed", False),
        ("gpu.deploy.dcgm", "paused-for-driver-upgrade", True),
        ("gpu.deploy.dcgm", "false", False),
    ],
)
def test_maintenance(label, value, pauses):
    assert bool(gpu_operator.maintenance({f"nvidia.com/{label}": value})) == pauses
