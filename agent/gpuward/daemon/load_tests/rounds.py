"""One round of load tests: memory and arithmetic on all its devices at once, then each one's links.

Throughout, a guard looks at the node ten times a second, and calls off each device that may no
longer be under load. What a device had found until then still counts.
"""

import asyncio
import contextlib
import math
import os
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from gpuward.config import Settings
from gpuward.daemon.health_loop import HealthLoop
from gpuward.daemon.load_tests.member import Member
from gpuward.health import machine
from gpuward.health.catalogue import LOAD_TEST_FAILED
from gpuward.health.load_tests import access, judging
from gpuward.health.load_tests.access import LoadScene, Obstacle, Unit
from gpuward.health.load_tests.judging import Trial
from gpuward.health.state import suspects_in
from gpuward.model.faults import Severity
from gpuward.model.load_test import Measured, PartGroup
from gpuward.model.readings import Periods
from gpuward.sources.host import processes
from gpuward.sources.load_test import memory_limit, runner

GUARD_SECONDS = 0.1
KUBELET_PATIENCE = 10.0
EVIDENCE_SECONDS = 1.0  # After the first wrong bit, for the part to say how many and whose.
LINKS_SHARE, LONGEST_LINKS = 0.1, 5.0  # Of the duration, and in seconds, for each device.
_FAILED = access.STOPPED._replace(detail="it was called off, as the card has failed")


class Round:
    """The tests of some devices, which are judged together."""

    def __init__(
        self,
        loop: HealthLoop,
        settings: Settings,
        units: list[Unit],
        seconds: float,
        is_wanted: Callable[[Unit], bool],
    ) -> None:
        self._loop, self._settings = loop, settings
        self._seconds, self._is_wanted = seconds, is_wanted
        self._asked_for = units
        self._members = [Member(unit, is_tested=True) for unit in units]
        self._admitted: list[Member] = []
        self._old_faults: set[tuple[str, float]] = set()
        self._child_pids: set[int] = set()  # Ended ones too: the driver lists them a while.
        self._is_stopped = False
        self.step = "seeing that the devices are free"

    @property
    def trials(self) -> list[Trial]:
        return [member.trial for member in self._members if member.is_tested]

    @property
    def is_measuring(self) -> bool:
        return any(member.tasks for member in self._members)

    def stop(self) -> None:
        self._is_stopped = True
        for member in self._members:
            member.call_off(access.STOPPED)

    async def run(self) -> list[Trial]:
        await self._admit()
        if not self._usable():
            return self.trials
        self._invite_peers()
        self._admitted = self._usable()
        self._old_faults = {(key, one.since) for key, one in self._loop.memory().faults.items()}
        self._guard()
        async with asyncio.TaskGroup() as tasks:
            guard = tasks.create_task(self._keep_guard())
            await self._test([member for member in self._usable() if member.is_tested])
            suspects = judging.untested_suspects(self.trials)
            await self._test([one for one in self._usable() if one.unit.uuid in suspects])
            await self._await_readings()
            guard.cancel()
        self._guard()
        return self.trials

    def _usable(self) -> list[Member]:
        return [
            member for member in self._members if not (member.obstacle or member.measured.error)
        ]

    # Before the load.

    async def _admit(self) -> None:
        """What the kubelet said before may be seconds old, so only a new answer counts."""
        began, interval = time.monotonic(), self._settings.sampling.interval
        for vendor in {member.unit.device.vendor for member in self._members}:
            error = await asyncio.to_thread(runner.obstacle, vendor, self._settings)
            for member in self._members:
                if member.unit.device.vendor is vendor:
                    member.measured = replace(member.measured, error=error)
        # A process that has ended stays listed until the next slow reading.
        patience = max(Periods.at(interval).slow + 2 * interval, 2)
        while members := self._usable():
            scene, waited = self._loop.load_scene(), time.monotonic() - began
            tenancy = scene.health.tenancy
            is_fresh = tenancy.known and (tenancy.asked_at or began) >= began
            is_waiting = False
            for member in members:
                found = self._obstacle(member.unit, scene, has_begun=False)
                found = found or (None if is_fresh else access.KUBELET_SILENT)
                limit = KUBELET_PATIENCE if found is access.KUBELET_SILENT else patience
                # The pod may have ended since the kubelet's last answer.
                if found and waited < limit and (found.may_pass_soon or not is_fresh):
                    is_waiting = True
                elif found:
                    member.call_off(found)
            if not is_waiting:
                return
            await asyncio.sleep(GUARD_SECONDS / 2)

    def _invite_peers(self) -> None:
        scene, tested = self._loop.load_scene(), [member.unit for member in self._usable()]
        taken = {member.unit.subject for member in self._members}
        for unit in access.units_of(sample.device for sample in scene.samples):
            if (
                unit.subject not in taken
                and any(access.can_be_peers(unit, other) for other in tested)
                and access.is_fit_peer(unit, scene)
                and not self._obstacle(unit, scene, has_begun=False)
            ):
                self._members.append(Member(unit, is_tested=False))

    def _obstacle(self, unit: Unit, scene: LoadScene, *, has_begun: bool) -> Obstacle | None:
        if self._is_stopped or (unit in self._asked_for and not self._is_wanted(unit)):
            return access.STOPPED
        commands = self._loop.state.test_run
        if commands and unit.subject in commands.subjects:
            return access.BUSY._replace(detail="validation.commands are running on it")
        return access.obstacle(unit, scene, has_begun=has_begun)

    # Under load.

    async def _keep_guard(self) -> None:
        while True:
            await asyncio.sleep(GUARD_SECONDS)
            self._guard()
            self._charge_early()

    def _charge_early(self) -> None:
        """A round can last for hours, and a crash meanwhile must not lose a wrong bit."""
        loop, now = self._loop, time.monotonic()
        for member in self._admitted:
            if member.charge_at is None and judging.has_erred(member.trial):
                member.charge_at = now + EVIDENCE_SECONDS
            elif member.charge_at is not None and now >= member.charge_at:
                member.charge_at = math.inf
                if charge := judging.early_charge(member.trial, loop.load_scene(), loop.policy):
                    loop.intervene(partial(machine.on_wrong_bits, charge=charge))

    def _guard(self) -> None:
        scene = self._loop.load_scene()
        for member in [member for member in self._admitted if not member.obstacle]:
            for fault in access.faults_of(member.unit, scene.health):
                is_new = (fault.key, fault.since) not in self._old_faults
                if is_new and fault.reason != LOAD_TEST_FAILED:
                    member.faults[fault.key] = fault
            if any(fault.own_severity is Severity.FAILED for fault in member.faults.values()):
                member.call_off(_FAILED)
            elif found := self._obstacle(member.unit, scene, has_begun=True):
                member.call_off(found)
            elif self._has_foreign_process(member.unit, scene):
                member.call_off(access.BUSY._replace(detail="a process has started on it"))
        self._report_load()

    def _report_load(self) -> None:
        loaded = (member for member in self._admitted if member.is_under_load)
        self._loop.set_load(frozenset(member.unit.subject for member in loaded))

    def _has_foreign_process(self, unit: Unit, scene: LoadScene) -> bool:
        """Whether a process that is not our test's runs on it.

        Newer drivers give pids as our namespace has them, and older ones as the host's has. We may
        not be able to look those up, so a second process counts too: only one at a time is ours.
        """
        sample = scene.sample_of(unit)
        pids = {process.pid for process in access.processes_on(unit, sample)} if sample else set()
        procfs = self._settings.host.procfs
        return len(pids) > 1 or any(_is_foreign(pid, procfs) for pid in pids - self._child_pids)

    async def _test(self, members: list[Member]) -> None:
        """Tests the cards side by side. The MIG instances of one GPU take turns.

        Side by side they would contend for its power, compute instances for their memory too, and
        a process for each could use up the agent's.
        """
        by_device: dict[str, list[Member]] = {}
        for member in members:
            member.is_tested = True
            by_device.setdefault(member.unit.subject, []).append(member)
        links = min(LINKS_SHARE * self._seconds, LONGEST_LINKS)
        if members:
            names = members[0].unit.name if len(members) == 1 else f"{len(members)} devices"
            self.step = f"testing the memory and arithmetic of {names}"
        limit = await asyncio.to_thread(memory_limit.read)
        turns = asyncio.Semaphore(max(1, memory_limit.tests_within(limit, len(by_device))))
        seconds = self._seconds - links
        await asyncio.gather(*(self._test_card(one, seconds, turns) for one in by_device.values()))
        for member in members:
            await self._test_links(member, links / len(by_device[member.unit.subject]))

    async def _test_card(
        self, members: list[Member], seconds: float, turns: asyncio.Semaphore
    ) -> None:
        async with turns:
            for member in members:
                await self._measure(member, [], PartGroup.CARD, seconds / len(members))

    async def _test_links(self, member: Member, seconds: float) -> None:
        while member in self._usable() and not member.is_done:  # Again, if a peer has left.
            self.step = f"testing the links of {member.unit.name}"
            scene = self._loop.load_scene()
            peers = [one for one in self._usable() if _may_copy(member, one, scene)]
            member.is_done = await self._measure(member, peers, PartGroup.LINKS, seconds)

    async def _measure(
        self, member: Member, peers: list[Member], group: PartGroup, seconds: float
    ) -> bool:
        """False if it was called off."""
        if member.obstacle:
            return False
        before = member.measured

        def note(found: Measured) -> None:
            member.measured = judging.joined(before, replace(found, error=""))

        target = member.unit.target((peer.unit for peer in peers), group)
        test = runner.measure(target, seconds, self._settings, self._child_pids.add, note)
        task = asyncio.create_task(test)
        for one in (member, *peers):
            one.tasks.add(task)
            one.was_opened = True
        self._report_load()
        try:
            await asyncio.wait([task])
        finally:
            if not task.cancelling():
                task.cancel()
            for one in (member, *peers):
                one.tasks.discard(task)
        if not task.cancelled():
            member.measured = judging.joined(before, task.result())
        return not task.cancelled()

    # After it.

    async def _await_readings(self) -> None:
        """A fault that the load has brought on takes the checks a cycle or two to raise."""
        self.step = "waiting for the checks"
        ended, interval = time.monotonic(), self._settings.sampling.interval

        def unchecked(scene: LoadScene) -> Iterable[Member]:
            suspects = suspects_in(scene.health.tracks)
            for member in self._admitted:
                sample = scene.sample_of(member.unit)
                is_read = sample and sample.up and (sample.read_at or 0) > ended
                if not member.obstacle and (member.unit.subject in suspects or not is_read):
                    yield member

        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(3 * interval + 1):
                while any(unchecked(self._loop.load_scene())):  # noqa: ASYNC110
                    await asyncio.sleep(GUARD_SECONDS / 2)
        scene = self._loop.load_scene()
        for member in unchecked(scene):
            sample = scene.sample_of(member.unit)
            if not (sample and sample.up):  # The checks cannot vouch for it.
                self._guard()
                member.is_done = False
                member.call_off(access.SILENT)


def _may_copy(member: Member, peer: Member, scene: LoadScene) -> bool:
    is_sound = access.is_fit_peer(peer.unit, scene) and not judging.has_erred(peer.trial)
    return is_sound and access.can_be_peers(member.unit, peer.unit)


def _is_foreign(pid: int, procfs: Path) -> bool:
    """Whether that process is known not to be this agent's child."""
    parent, agent = processes.parent_of(f"{procfs}/{pid}"), processes.own_pid(procfs)
    return None not in (parent, agent) and parent not in (os.getpid(), agent)
