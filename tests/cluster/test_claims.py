"""ResourceClaims: which of their devices are held, and how often they are read."""

import asyncio
import threading

import pytest

from gpuward.cluster import dra
from gpuward.cluster.api_types import NOT_FOUND, ApiError
from gpuward.cluster.workloads import admin_access, claims, pods
from gpuward.cluster.workloads.claims import ClaimName, Claims, Result, results_in
from gpuward.cluster.workloads.grants import Grant
from gpuward.model.workloads import Workload

JOB, WATCH = ClaimName("team", "job"), ClaimName("team", "watch")


def grant(claim, device, container="main"):
    return Grant(Workload("team", claim.name, container), dra.GPU_DRIVER, device, claim.name, "n")


def result(device, request="work"):
    return Result((dra.GPU_DRIVER, "n", device), request, request == "admin")


def claim_object(request=None, **more):
    found = {"request": "r", "driver": dra.GPU_DRIVER, "pool": "n", "device": "gpu-0", **more}
    return {
        "spec": {"devices": {"requests": [{"name": "r", **(request or {})}]}},
        "status": {"allocation": {"devices": {"results": [found]}}},
    }


@pytest.mark.parametrize(
    ("claim", "is_admin"),
    [
        (claim_object({"exactly": {"adminAccess": True}}, adminAccess=True), True),
        (claim_object({"adminAccess": True}), True),  # Kubernetes 1.31
        (claim_object(adminAccess=False), False),
        (claim_object(), False),
    ],
)
def test_admin_access_in_each_version(claim, is_admin):
    assert results_in(claim) == [Result((dra.GPU_DRIVER, "n", "gpu-0"), "r", is_admin)]


def test_a_mixed_claim_holds_only_its_ordinary_devices_for_the_containers_that_use_them():
    uses = {"main": {"name": "gpus"}, "sidecar": {"name": "gpus", "request": "admin"}}
    pod = {
        "metadata": {"name": "job", "namespace": "team", "uid": "u"},
        "spec": {
            "resourceClaims": [{"name": "gpus", "resourceClaimTemplateName": "template"}],
            "containers": [{"name": n, "resources": {"claims": [use]}} for n, use in uses.items()],
        },
        "status": {"resourceClaimStatuses": [{"name": "gpus", "resourceClaimName": "job"}]},
    }
    results = {JOB: [result("gpu-0", "admin"), result("gpu-1", "admin"), result("gpu-0")]}
    listed = [grant(JOB, device, name) for name in uses for device in ("gpu-0", "gpu-1")]
    known = pods.by_name([pods.slim_pod(pod)])
    assert admin_access.held(listed, results, known) == [grant(JOB, "gpu-0")]


@pytest.mark.parametrize(
    ("watched", "results", "doubted"),
    [
        (["gpu-1"], {JOB: [], WATCH: []}, set()),
        (["gpu-1"], {JOB: []}, {"watch"}),
        (["gpu-0", "gpu-1"], {JOB: [], WATCH: []}, {"job", "watch"}),
        (["gpu-0", "gpu-1"], {JOB: [result("gpu-0")], WATCH: []}, {"watch"}),
        (["gpu-0"], {JOB: [], WATCH: [result("gpu-0", "admin")]}, set()),
    ],
)
def test_an_unread_claim_is_ordinary_unless_it_overlaps_or_is_yet_to_be_tried(
    watched, results, doubted
):
    listed = [grant(JOB, "gpu-0"), *(grant(WATCH, device) for device in watched)]
    kept = admin_access.held(listed, results, {})
    assert kept[0].claim == "job"
    assert all(held.in_doubt == (held.claim in doubted) for held in kept)


class Server:
    """Stands in for versions of the API, and for failures, that the real server will not give."""

    def __init__(self, version):
        self.version, self.answer, self.reads = version, claim_object(), 0
        self.answering = threading.Event()
        self.answering.set()

    def get(self, path):
        self.answering.wait()
        base = f"{dra.GROUP}/{self.version}"
        if path == dra.GROUP:
            return {"versions": [{"version": self.version}]}
        if path == base:
            return {"resources": [{"name": "resourceclaims"}]}
        if path != f"{base}/namespaces/team/resourceclaims/job":
            raise ApiError(NOT_FOUND, "no such thing")
        self.reads += 1
        return self.answer


def test_a_claim_is_read_once_for_its_users_and_through_an_upgrade(monkeypatch):
    monkeypatch.setattr(claims, "UPDATE_TIMEOUT", 30)
    server = Server("v1beta1")
    reader = Claims(lambda: server, "it is unknown")

    async def is_admin(users):
        await reader.update({JOB: users})
        return reader.results[JOB][0].is_admin

    async def story():
        assert [await is_admin("a"), await is_admin("a"), server.reads] == [False, False, 1]
        server.answer = {"kind": "Status"}
        assert await is_admin("b") is False
        assert "not a ResourceClaim" in reader.problems()[0].text
        server.version, server.answer = "v1", claim_object(adminAccess=True)
        assert [await is_admin("c"), await is_admin("d")] == [False, True]
        await reader.update({})
        assert (reader.results, reader.problems()) == ({}, ())

    asyncio.run(story())


def test_a_server_that_hangs_holds_nobody_up(monkeypatch):
    monkeypatch.setattr(claims, "UPDATE_TIMEOUT", 0.01)
    server = Server("v1")
    server.answering.clear()
    reader = Claims(lambda: server, "it is unknown")

    async def story():
        await reader.update({JOB: "a"})
        assert reader.results == {}
        server.answering.set()
        while not reader.results:
            await asyncio.sleep(0.01)
            await reader.update({JOB: "a"})
        assert server.reads == 1

    asyncio.run(asyncio.wait_for(story(), 30))
