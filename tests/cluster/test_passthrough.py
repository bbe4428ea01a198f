"""Closing NVML for a GPU passthrough, on a clock that the test turns."""

import asyncio

import pytest

from gpuward.cluster import dra
from gpuward.cluster.passthrough import LONGEST_PAUSE, Passthrough
from gpuward.cluster.workloads.pods import slim_pod
from gpuward.health.state import BusScan
from gpuward.model.devices import PciFunction
from gpuward.model.vendors import Vendor

ADDRESS = "0000:3b:00.0"
GPU = {"type": "gpu", "uuid": "GPU-1", "resource.kubernetes.io/pciBusID": ADDRESS}
VFIO = {**GPU, "type": "vfio", "uuid": "made-from-the-address"}


def offers_of(devices):
    listed = [
        {"name": name, "attributes": {key: {"string": text} for key, text in about.items()}}
        for name, about in devices.items()
    ]
    pool = {"name": "n", "generation": 1}
    return dra.offers_in([{"spec": {"driver": dra.GPU_DRIVER, "pool": pool, "devices": listed}}])


class World:
    """A cluster and a bus, for stories that take hours. Each claim is named after its device."""

    def __init__(self):
        self.api, self.offers = self, offers_of({"gpu-0": GPU, "gpu-vfio-0": VFIO})
        self.driver, self.bus, self.is_paused, self.running = "nvidia", None, False, []
        self.passthrough = Passthrough(self, self)

    def get(self, path):
        if path == dra.GROUP:
            return {"versions": [{"version": "v1"}]}
        if path == f"{dra.GROUP}/v1":
            return {"resources": [{"name": "resourceclaims"}]}
        result = {"request": "r", "driver": dra.GPU_DRIVER, "pool": "n"}
        results = [{**result, "device": path.rpartition("/")[2]}]
        return {"spec": {}, "status": {"allocation": {"devices": {"results": results}}}}

    def pods(self):
        return self.running

    def run_pod(self, uid="u", device="gpu-vfio-0", phase="Pending", **metadata):
        spec = {"containers": [], "resourceClaims": [{"name": "c", "resourceClaimName": device}]}
        metadata |= {"name": "vm", "namespace": "team", "uid": uid}
        self.running = [slim_pod({"metadata": metadata, "spec": spec, "status": {"phase": phase}})]

    async def scan_bus(self):
        if self.driver is not None:
            self.bus = BusScan((PciFunction(Vendor.NVIDIA, ADDRESS, self.driver),), 0)

    def set_pause(self, _cause, vendors):
        self.is_paused = bool(vendors)

    def is_paused_at(self, now):
        asyncio.run(self.passthrough.check(now))
        return self.is_paused


@pytest.fixture
def world(monkeypatch):
    monkeypatch.setattr("gpuward.cluster.workloads.claims.UPDATE_TIMEOUT", 30)
    return World()


def test_a_vfio_device_stands_for_the_gpu_at_its_address():
    both = offers_of({"gpu-vfio-0": VFIO, "gpu-0": GPU})
    assert [(offer.gpu, offer.passthrough) for offer in both] == [("GPU-1", ADDRESS), ("GPU-1", "")]
    assert [offer.gpu for offer in offers_of({"gpu-vfio-0": VFIO})] == [""]


def test_the_pause_lasts_until_vfio_has_the_gpu_and_does_not_return_with_it(world):
    world.run_pod()
    seen = []
    for minute, world.driver in enumerate(("nvidia", "", "vfio-pci", *["nvidia"] * 20)):
        seen.append(world.is_paused_at(60 * minute))
    assert seen == [True, True, *[False] * 21]
    world.run_pod("the-next")
    assert world.is_paused_at(3600)


@pytest.mark.parametrize(
    ("driver", "pod", "pauses"),
    [
        ("nvidia", {"device": "gpu-0"}, False),
        ("nvidia", {"phase": "Succeeded"}, False),
        ("nvidia", {"deletionTimestamp": "2026-01-01T00:00:00Z"}, False),
        ("nvidia", {"phase": "Running"}, True),  # As after a reboot.
        ("vfio-pci", {}, False),
        ("", {}, False),
        (None, {}, True),
        (None, {"phase": "Running"}, False),
    ],
)
def test_what_starts_a_pause(world, driver, pod, pauses):
    world.driver = driver
    world.run_pod(**pod)
    assert world.is_paused_at(0) is pauses


@pytest.mark.parametrize("is_recreated", [False, True])
def test_stuck_claims_blind_the_agent_for_a_quarter_of_the_time_at_most(world, is_recreated):
    seen = []
    for now in range(0, int(8 * LONGEST_PAUSE), 20):
        world.run_pod(str(now) if is_recreated else "u")
        seen.append(world.is_paused_at(now))
    assert seen == 2 * (9 * [True] + 27 * [False])
    assert f"{ADDRESS} to pod team/vm" in world.passthrough.problems()[0].text
    world.running = []
    assert (world.is_paused_at(1e4), world.passthrough.problems()) == (False, ())
