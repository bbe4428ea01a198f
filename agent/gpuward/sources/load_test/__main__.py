"""A load test's child: `python -m gpuward.sources.load_test SOCKET_FD JOB`.

The main thread never calls the vendor's library, so it can always stop.
"""

import contextlib
import os
import resource
import signal
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple, NoReturn

from gpuward.model.load_test import Part, PartGroup
from gpuward.model.vendors import Vendor
from gpuward.sources.child_channel import ParentChannel
from gpuward.sources.load_test import arithmetic, cuda, errors, hip, links, memory, protocol
from gpuward.sources.load_test.device import Device
from gpuward.sources.load_test.findings import Findings
from gpuward.sources.load_test.formats import FORMATS

STOP_GRACE = 2.0  # For the launch in flight to end. The agent kills a child after 4 s.
# How the time is shared out. All the peers together get one share, and each format its own.
MEMORY_SHARE, FORMAT_SHARE, HOST_LINK_SHARE, PEERS_SHARE = 12.0, 3.5, 2.0, 6.0

AgentChannel = ParentChannel[None, protocol.ChildMessage]


class Planned(NamedTuple):
    """A part that is still to run."""

    name: str
    share: float
    run: Callable[[Findings], None]
    peer: str = ""


class StoppedError(Exception):
    """The agent has asked the test to stop, or has gone."""


class LoadTest:
    """The parts of one device's test, run in turn."""

    def __init__(self, job: protocol.Job, channel: AgentChannel) -> None:
        self._job, self._channel = job, channel
        self.stopping = threading.Event()

    def run(self) -> None:
        try:
            self._run_parts(self._open())
            ended = protocol.Ended()
        except (errors.UntestableError, errors.CallError) as error:
            ended = protocol.Ended(str(error), isinstance(error, errors.WrongLibraryError))
        except StoppedError:
            ended = protocol.Ended("it was stopped")
        except Exception as error:
            ended = protocol.Ended(f"the test broke down: {error!r}")
        self._channel.send(ended)

    def _open(self) -> Device:
        runtime = cuda if self._job.target.vendor is Vendor.NVIDIA else hip
        try:
            device: Device = runtime.open_device(self._job.library, self._job.target)
        except errors.CallError as error:
            if error.code == errors.ECC_UNCORRECTABLE:
                self._send(Part(name="memory", skipped=str(error), evidence=str(error)))
            raise
        self._channel.send(
            protocol.Opened(device.memory_bytes, device.sms, device.shares_host_memory)
        )
        return device

    def _plan(self, device: Device) -> list[Planned]:
        card, copies = self._plan_card(device), self._plan_links(device)
        plans = {PartGroup.ALL: card + copies, PartGroup.CARD: card, PartGroup.LINKS: copies}
        return plans[self._job.target.group]

    def _plan_card(self, device: Device) -> list[Planned]:
        plan = [Planned("memory", MEMORY_SHARE, partial(memory.run, device))]
        if isinstance(device, cuda.CudaDevice):
            for kind in FORMATS:
                share = FORMAT_SHARE if device.capability >= kind.module else 0
                plan.append(Planned(kind.name, share, partial(arithmetic.run, device, kind)))
        return plan

    def _plan_links(self, device: Device) -> list[Planned]:
        plan = [Planned("host-link", HOST_LINK_SHARE, partial(links.run_host_link, device))]
        target = self._job.target
        peers = {peer.uuid: peer for peer in target.peers if peer.uuid != target.uuid}
        for uuid, peer in peers.items():
            copy = partial(links.run_peer, device, peer)
            plan.append(Planned("peer", PEERS_SHARE / len(peers), copy, uuid))
        return plan

    def _run_parts(self, device: Device) -> None:
        plan, until = self._plan(device), time.monotonic() + self._job.seconds
        for position, part in enumerate(plan):
            share = part.share and part.share / sum(later.share for later in plan[position:])
            seconds = share * max(until - time.monotonic(), 0)
            self._run_part(part, Findings(part.name, part.peer, seconds, self._send))

    def _run_part(self, part: Planned, findings: Findings) -> None:
        findings.heartbeat()
        try:
            part.run(findings)
        except errors.UntestableError as error:
            findings.send(str(error), is_inapplicable=isinstance(error, errors.InapplicableError))
        except errors.CallError as error:
            if error.code in errors.HARDWARE:
                findings.evidence = findings.evidence or str(error)
            findings.send(str(error))
            if error.code not in errors.HARMLESS:
                raise
        else:
            findings.send()

    def _send(self, part: Part) -> None:
        if self.stopping.is_set():
            raise StoppedError
        self._channel.send(protocol.Progress(part))


def _stay_near_the_device(cpus: str) -> None:
    """Pinned memory then comes from the device's NUMA node, so that speeds can be compared."""
    with contextlib.suppress(ValueError, OSError):
        ranges = [[int(end) for end in each.split("-")] for each in cpus.split(",")]
        near = {cpu for ends in ranges for cpu in range(ends[0], ends[-1] + 1)}
        os.sched_setaffinity(0, near & os.sched_getaffinity(0))


def main() -> NoReturn:
    channel = AgentChannel(receives=None)
    job = channel.job(protocol.Job)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(OSError):  # So the OOM killer takes the test, and not the agent.
        Path("/proc/self/oom_score_adj").write_text("1000")
    _stay_near_the_device(job.cpus)
    signal.signal(signal.SIGTERM, lambda *_: channel.stop_receiving())
    test = LoadTest(job, channel)
    worker = threading.Thread(target=test.run, daemon=True)
    worker.start()
    for _ in channel.messages():
        pass
    test.stopping.set()
    worker.join(STOP_GRACE)
    # Exit handlers would call into a library that may be hung, and Hygon's crashes in its own.
    os._exit(0)


if __name__ == "__main__":
    main()
