"""Builds the agent's parts, connects them, runs them and stops them in order.

    sources, cluster --observations--> health loop --state and events--> outputs, cluster, tester

No part is given the agent itself, only the few things that it needs.
"""

import asyncio
import logging
import signal
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from gpuward import __version__
from gpuward.cluster.names import digest
from gpuward.cluster.service import Cluster
from gpuward.config import Settings
from gpuward.config.schema import InForce
from gpuward.daemon.admin.commands import AdminCommands
from gpuward.daemon.admin.server import AdminServer, claim_state_dir
from gpuward.daemon.health_loop import HealthLoop
from gpuward.daemon.live_view import LiveView
from gpuward.daemon.load_tests.service import LoadTests
from gpuward.daemon.repair.gate import NodeParts, RepairGate
from gpuward.daemon.settings.live import LiveSettings
from gpuward.daemon.store.state_store import StateStore
from gpuward.daemon.validation_commands.runner import CommandRunner
from gpuward.daemon.validation_commands.tester import CommandTester
from gpuward.daemon.work_watch import WorkWatch
from gpuward.health.node_state import NodeState
from gpuward.health.observations import DiscoveryEnded, Observation
from gpuward.health.validation import ValidationPolicy
from gpuward.model.faults import Action
from gpuward.model.quarantine import Mode
from gpuward.model.repair import Rung
from gpuward.model.workloads import Tenancy
from gpuward.outputs.http.output import HttpOutput
from gpuward.outputs.registry import create_outputs
from gpuward.sources.device_source import DeviceSource
from gpuward.sources.host.boot import read_boot_id
from gpuward.sources.registry import create_sources
from gpuward.sources.source import SourceContext
from gpuward.util import memory
from gpuward.util.errors import InputError, UserError
from gpuward.util.reload import Reloaded
from gpuward.util.tasks import Work

if TYPE_CHECKING:
    from gpuward.cluster.read_only import ReadOnlyCluster
    from gpuward.outputs.dcgm.counters import CounterRow

log = logging.getLogger(__name__)

DISCOVERY_POLL_SECONDS, TRIM_SECONDS = 0.01, 15.0


class Agent:
    """One node's agent. Making it takes its ports and its state folder."""

    def __init__(
        self,
        settings: Settings,
        *,
        writes_to_cluster: bool = True,
        reader: "ReadOnlyCluster | None" = None,
        counters: "list[CounterRow] | None" = None,
        file: Reloaded[Settings] | None = None,
        settings_words: Sequence[str] = (),
        banner: str = "",
        command_options: str = "",
    ) -> None:
        """`reader` tells about pods where nothing is written. `counters` are dcgm-exporter's.

        `file` follows the file that `settings` came from, and `settings_words` are the options
        that gave them. `banner` is shown above the status, and on the page. The commands that
        those show end in `command_options`.
        """
        self._node, self._stop = settings.node, asyncio.Event()
        boot_id = _boot_id(settings.host.procfs)
        # First, so that a bad file or a busy port stops the start before the state is touched.
        http = HttpOutput(settings, counters)
        self._outputs = [http, *create_outputs(settings)]
        self.url = http.listen()
        admin_socket = claim_state_dir(settings.state_dir)

        store = StateStore(settings.state_dir)
        saved, live = store.load(), LiveSettings(settings, file)
        has_a_node = writes_to_cluster and settings.kubernetes.is_in_cluster
        live.start(saved.memory.pool if saved else None, has_a_node=has_a_node)
        self._live_settings, in_force = live, live.in_force
        settings = self._settings = in_force.settings
        outbox = next(filter(None, (output.durable_outbox for output in self._outputs)), None)
        loop = self._loop = HealthLoop(
            boot_id,
            in_force.policy(),
            _validation_policy(settings),
            store,
            saved,
            outbox,
            has_a_node=has_a_node,
        )

        context = SourceContext(settings, loop.observe, loop.memory, loop.log_position)
        self._device_source = DeviceSource(context, loop, loop.events.recorder.tape_of)
        loop.on_rest_ended = self._device_source.end_rest
        devices = self._device_source.devices
        devices.pacer.set_thresholds(loop.policy.catalogue.thresholds)
        self._other_sources = create_sources(context._replace(bus=lambda: devices.bus))
        self._cluster = Cluster(
            in_force,
            boot_id,
            devices,
            self._observe_cluster,
            live.labels_changed,
            writes=writes_to_cluster,
            reader=reader,
        )
        commands = settings.validation
        self._runner = runner = CommandRunner(commands.commands or [], commands.command_timeout)
        work = WorkWatch(self._cluster, devices.pacer)
        self._tester = CommandTester(runner, partial(work.watch_closely, who="run"), loop.observe)
        self.load_tests = LoadTests(loop, settings, partial(work.watch_closely, who="load test"))

        parts = NodeParts(
            lambda: self._settings, loop, self._device_source, self._cluster, self._tests_ended
        )
        self.repairs = RepairGate(parts, acts_unasked=writes_to_cluster)

        sources = [self._device_source, *self._other_sources]
        services = [*sources, store, live, self._cluster, self.repairs, *self._outputs]
        self._view = LiveView(
            settings, loop, self._device_source, self._cluster, services, banner, command_options
        )
        admin = AdminCommands(
            loop,
            self._device_source,
            self._other_sources,
            self._tester,
            self.load_tests,
            self.repairs,
            self._view,
            self._cluster.can_taint,
            settings_words,
        )
        self._has_a_node = has_a_node
        if has_a_node:
            from gpuward.daemon.admin.remote import RemoteCommands

            self._cluster.take_requests(settings, boot_id, RemoteCommands(admin.obey))
            loop.events.takes_requests = True
            loop.events.repaired_actions = _repaired_actions(settings)
        self._admin = AdminServer(admin_socket, admin.obey) if admin_socket else None
        actors = self._cluster, self._tester, self.load_tests, self.repairs
        loop.start([*self._outputs, work, *actors])
        live.subscribe(self._reconfigure)

    def _reconfigure(self, in_force: InForce) -> None:
        settings = self._settings = in_force.settings
        validation = settings.validation
        self._runner.reconfigure(validation.commands or [], validation.command_timeout)
        self._cluster.reconfigure(in_force)
        self.load_tests.reconfigure(settings)
        if self._has_a_node:
            self._loop.events.repaired_actions = _repaired_actions(settings)
        self._loop.reconfigure(in_force.policy(), _validation_policy(settings))
        self._device_source.devices.pacer.set_thresholds(self._loop.policy.catalogue.thresholds)
        for source in (self._device_source, *self._other_sources):
            source.reconfigure(settings)
        self.repairs.wake()

    def _observe_cluster(self, observation: Observation) -> None:
        if isinstance(observation, Tenancy):
            self._device_source.devices.pacer.note_tenancy(observation)
        self._loop.observe(observation)

    async def _tests_ended(self) -> None:
        await self._tester.idle()
        await self.load_tests.idle()

    @property
    def state(self) -> NodeState:
        return self._loop.state

    def observe(self, observation: Observation) -> None:
        """For a companion of `run` that has something to tell the health loop."""
        self._loop.observe(observation)

    def stop(self) -> None:
        self._stop.set()

    async def run(self, *companions: Work) -> None:
        """Until SIGTERM or SIGINT. Start it with `tasks.run`.

        A part that fails ends the agent, for its supervisor to see.
        """
        memory.share_one_heap()
        event_loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            event_loop.add_signal_handler(number, self.stop)
        log.info("gpuward %s on node %s serves %s/metrics", __version__, self._node, self.url)
        await self._device_source.devices.scan_bus()
        await self._cluster.start()
        parts = [self._loop, *self._other_sources, self._cluster, self._tester, self._admin]
        work: list[Work] = [
            *(partial(output.run, self._view) for output in self._outputs),
            *(part.run for part in parts if part),
            self.repairs.run,
            self.load_tests.run,
            self._live_settings.run,
            self._await_discovery,
            _trim_memory,
            *companions,
        ]
        try:
            async with asyncio.TaskGroup() as group:
                # The outputs start first, to ask for their extra readings before any is taken.
                others = [group.create_task(start()) for start in work]
                samplers = [group.create_task(self._device_source.run())]
                await self._stop.wait()
                log.info("Stopping")
                await self.repairs.finish()
                await self.load_tests.finish()
                await _cancel(samplers)  # The vendors' libraries close first.
                await self._loop.published()
                await self._cluster.finish()
                await _cancel(others)
        except* UserError as errors:
            raise _first_in(errors) from None

    async def _await_discovery(self) -> None:
        sources = [self._device_source, *self._other_sources]
        while not all(source.is_ready for source in sources):  # noqa: ASYNC110
            await asyncio.sleep(DISCOVERY_POLL_SECONDS)
        self._device_source.devices_changed()
        log.info("Ready, with %d devices", len(self._view.samples(time.monotonic())))
        self._loop.observe(DiscoveryEnded())


async def _cancel(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def _first_in(error: BaseException) -> BaseException:
    """Each task group on the way up has wrapped it once more."""
    return _first_in(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _repaired_actions(settings: Settings) -> frozenset[Action]:
    """`replace` is never among them, since a hand-over still needs someone to bring a new card."""
    up_to = settings.repair.up_to
    if up_to == Rung.NONE or settings.quarantine.mode != Mode.ENFORCE:
        return frozenset()
    return frozenset([Action.RESET] if up_to == Rung.RESET else [Action.RESET, Action.REBOOT])


def _validation_policy(settings: Settings) -> ValidationPolicy:
    return ValidationPolicy(
        settings.validation.settle,
        settings.health.startup_grace,
        settings.health.hang_timeout,
        frozenset(settings.validation.skip or ()),
        # Digests, since these are stored, and a command may hold a secret.
        frozenset(digest(*words) for words in settings.validation.commands or ()),
        settings.validation.load_test,
    )


def _boot_id(procfs: Path) -> str:
    try:
        return read_boot_id(procfs)
    except OSError as error:
        raise InputError(
            f"cannot read the boot id from {error.filename}: {error.strerror}; check host.procfs"
        ) from None


async def _trim_memory() -> None:
    await asyncio.sleep(TRIM_SECONDS)
    memory.mark_as_seldom_used("libcrypto")  # asyncio loads it, whether or not there is any TLS.
    while True:
        memory.give_back()
        await asyncio.sleep(TRIM_SECONDS)
