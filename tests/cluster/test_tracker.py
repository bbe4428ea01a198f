"""Polling a kubelet that comes and goes."""

import asyncio
import subprocess
import sys
import tempfile
import time
from array import array
from math import isnan, nan
from pathlib import Path

from gpuward.cluster.workloads import tracker
from gpuward.cluster.workloads.grants import Grant
from gpuward.model.devices import Device
from gpuward.model.metrics import SLOTS
from gpuward.model.readings import Process, Sample
from gpuward.model.vendors import Vendor
from gpuward.model.workloads import Tenancy, Workload
from tests.support.kubelet import devices, message, pod, serving

NEVER = 3600


def test_what_is_told_as_a_kubelet_comes_and_goes(monkeypatch):
    for pause in ("FIRST_PAUSE", "NO_KUBELET_PAUSE"):
        monkeypatch.setattr(tracker, pause, NEVER)
    monkeypatch.setattr(tracker, "FAST_PAUSE", 0.01)
    answers = {"List": message(pod("p", devices("hygon.com/dcu-share", "vdev9")))}

    async def story(socket):
        told = asyncio.Queue()

        async def until(wanted):
            while not wanted(tenancy := await told.get()):
                pass
            return tenancy

        asking = tracker.Tracker(socket, socket.parent, NEVER, None, lambda _: [], told.put_nowait)
        asking.start()
        assert told.get_nowait() == Tenancy(known=False)
        running = asyncio.create_task(asking.run())
        await asyncio.sleep(0)
        asking.poll_fast(True)
        assert await told.get() == Tenancy(known=True, asked_at=None)
        with serving(socket, answers):
            began = time.monotonic()
            answer = await until(lambda seen: seen.known and (seen.asked_at or 0) > began)
            assert (answer.holders, answer.unplaced) == ({}, {Vendor.HYGON})
        await until(lambda seen: not seen.known)
        socket.unlink(missing_ok=True)
        gone = time.monotonic()
        assert not (await until(lambda seen: seen.asked_at is None or seen.asked_at > gone)).known
        running.cancel()

    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # A socket's path must be short.
        asyncio.run(asyncio.wait_for(story(Path(folder, "kubelet.sock")), 60))


def test_grpc_and_protobuf_are_loaded_only_where_a_socket_exists(tmp_path):
    script = """
import contextlib, pathlib, sys
from gpuward.cluster import node_sync, service
from gpuward.cluster.workloads import tracker

socket = pathlib.Path("kubelet.sock")
for _ in range(2):
    with contextlib.suppress(OSError):
        tracker._ask_kubelet(socket)
    print("grpc" in sys.modules, "google.protobuf" in sys.modules)
    socket.touch()
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed.splitlines() == ["False False", "True True"]


def test_an_ended_process_that_is_still_listed_is_not_the_next_holders(monkeypatch, tmp_path):
    device = Device(Vendor.NVIDIA, 0, "GPU-0", pci="0000:10:00.0")
    sample = Sample(device, array("d", [nan]) * len(SLOTS), processes=(Process(7, -1, 5, 1, nan),))
    first, second = (Workload("team", name, "main") for name in ("first", "second"))
    holders, cgroups = [first, first, second], [{7: first}, {}]
    monkeypatch.setattr(
        tracker, "_ask_kubelet", lambda _: [Grant(holders.pop(0), "nvidia.com/gpu", "GPU-0")]
    )
    monkeypatch.setattr(tracker.pods, "owners_of", lambda *_: cgroups.pop(0))
    monkeypatch.setattr(tracker.clock, "next_multiple", lambda _: time.monotonic() + NEVER)

    async def story():
        asking = tracker.Tracker(tmp_path, tmp_path, NEVER, None, lambda _: [sample], id)
        running = asyncio.create_task(asking.run())
        for reads_left in (1, 1, 0):  # With nothing new, procfs is not read again.
            assert (await asking.ask_now()).owners == {7: first}
            assert len(cgroups) == reads_left
        running.cancel()
        return asking.holdings

    (held,) = asyncio.run(asyncio.wait_for(story(), 60))
    assert held.workload == second
    assert isnan(held.memory)
