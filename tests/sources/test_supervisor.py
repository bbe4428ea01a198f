"""The sampler's supervisor, at moments that a real child is hard to catch in."""

import asyncio
from unittest.mock import Mock

from gpuward.model.vendors import Vendor
from gpuward.sources.sampler import protocol
from gpuward.sources.sampler.child import SamplerChild
from gpuward.sources.sampler.supervisor import Supervisor


class ChildThatHasJustDied:
    """Its channel has not closed yet, and stopping it takes no time at all."""

    failure = "exit status 1"

    async def messages(self):
        await asyncio.Event().wait()
        yield

    async def stop(self):
        pass

    wait = stop


def test_a_child_that_dies_just_after_a_reopen_does_not_end_the_agent(monkeypatch):
    async def start(_job):
        return ChildThatHasJustDied()

    async def reopen_at_once():
        supervisor = Supervisor(Vendor.NVIDIA, list, Mock(), interval=1, hang_timeout=120)
        asyncio.get_running_loop().call_soon(supervisor.reopen)
        return await supervisor._sample(protocol.Job(Vendor.NVIDIA, protocol.Library("", True), 1))

    monkeypatch.setattr(SamplerChild, "start", start)
    assert asyncio.run(reopen_at_once()) is None


def test_a_crashed_device_does_not_wait_out_a_shared_threads_pause(monkeypatch):
    async def first_probed():
        supervisor = Supervisor(Vendor.NVIDIA, list, Mock(), interval=1, hang_timeout=120)
        probed = asyncio.Queue()
        supervisor._probe_survives = probed.put
        retrying = asyncio.create_task(supervisor._retry_crashed_rows())
        for row in (protocol.EVENTS_ROW, 3):
            supervisor._isolate_crashed_rows(Mock(**{"snapshot.suspects.return_value": [row]}))
            await asyncio.sleep(0.01)
        row = await probed.get()
        retrying.cancel()
        return row

    monkeypatch.setattr("gpuward.sources.sampler.supervisor.PROBE_PAUSE", 0.01)
    monkeypatch.setattr("gpuward.sources.sampler.supervisor.SHARED_THREAD_PAUSE", 3600)
    assert asyncio.run(first_probed()) == 3
