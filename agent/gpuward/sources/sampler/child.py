"""The agent's handle on one sampler process."""

import os
from typing import Self

from gpuward._fast.snapshot import Snapshot, new_memory
from gpuward.model.metrics import SLOTS
from gpuward.sources.child import Child
from gpuward.sources.sampler import protocol


class SamplerChild(Child[protocol.SamplerMessage, protocol.Admit]):
    """A child that runs the sampler, with the shared memory that it writes its readings to."""

    snapshot: Snapshot

    @classmethod
    async def start(cls, job: protocol.Job) -> Self:
        memory = new_memory()
        try:
            snapshot = Snapshot(memory, protocol.ROWS, len(SLOTS))
            child = await cls.spawn(
                "gpuward.sources.sampler",
                job,
                receives=protocol.SamplerMessage,
                descriptors=[memory],
            )
        finally:
            os.close(memory)
        child.snapshot = snapshot
        return child
