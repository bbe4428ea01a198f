"""Views of what an agent's samplers deliver, apart from what health makes of it."""

import asyncio
import contextlib

from gpuward.sources.sampler import protocol
from gpuward.sources.sampler.child import SamplerChild
from tests.support.tools import eventually


def statuses(agent):
    devices = agent.json("/api/v1/status")["devices"]
    return [(device["status"], device["error_code"]) for device in devices]


def after_cycles(agent, gpu, count):
    """A scrape, once a simulated GPU has been through that many more cycles, and all are up.

    At a short interval, a pause of a busy machine is enough to blank a device's readings.
    """
    target = gpu.cycles + count
    eventually(lambda: gpu.cycles >= target)
    return agent.until(lambda page: all(page.values("device_up")))


def pages_until(agent, condition):
    """Every scrape up to the first for which the condition holds."""
    pages = []
    agent.until(lambda page: pages.append(page) or condition(page))
    return pages


def watch_descriptions(driver, script):
    """Runs a real sampler. `script` is a generator of conditions on device 0's description.

    Each condition is awaited in turn, and the description that met it is sent back.
    """

    async def follow():
        library = protocol.Library(str(driver.library), trusted=True)
        child = await SamplerChild.start(protocol.Job(driver.profile.vendor, library, 0.05))
        condition = next(script)
        try:
            async with asyncio.timeout(60):
                with contextlib.suppress(StopIteration):
                    async for report in child.messages():
                        described = isinstance(report, protocol.Described)
                        if described and report.device.index == 0 and condition(report.device):
                            condition = script.send(report.device)
                    raise AssertionError("the sampler ended")
        finally:
            await child.stop()
            await child.wait()

    asyncio.run(follow())
