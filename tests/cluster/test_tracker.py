import asyncio
import tempfile
import time
from pathlib import Path

from gpuward.cluster.workloads import tracker
from gpuward.model.vendors import Vendor
from gpuward.model.workloads import Tenancy
from tests.support.kubelet import devices, message, pod, serving

NEVER = 3600


def test_what_is_told_as_a_kubelet_comes_and_goes(monkeypatch):
    for pause in ("FIRST_PAUSE", "NO_KUBELET_PAUSE"):
        monkeypatch.setattr(tracker, pause, NEVER)
    monkeypatch.setattr(tracker, "HURRIED_PAUSE", 0.01)
    answers = {"List": message(pod("p", devices("hygon.com/dcu-share", "vdev9")))}

    async def story(socket):
        told = asyncio.Queue()

        async def until(wanted):
            while not wanted(tenancy := await told.get()):
                pass
            return tenancy

        asking = tracker.Tracker(socket, socket.parent, NEVER, None, lambda _: [], told.put_nowait)
        assert told.get_nowait() == Tenancy(known=False)
        running = asyncio.create_task(asking.run())
        await asyncio.sleep(0)
        asking.hurry(True)
        assert await told.get() == Tenancy(known=True, asked_at=None)
        with serving(socket, answers):
            began = time.monotonic()
            answer = await until(lambda one: one.known and (one.asked_at or 0) > began)
            assert (answer.holders, answer.unplaced) == ({}, {Vendor.HYGON})
        await until(lambda one: not one.known)
        socket.unlink(missing_ok=True)
        gone = time.monotonic()
        assert not (await until(lambda one: one.asked_at is None or one.asked_at > gone)).known
        running.cancel()

    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # A socket's path must be short.
        asyncio.run(asyncio.wait_for(story(Path(folder, "kubelet.sock")), 60))
