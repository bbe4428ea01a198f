"""The bench, whose host is a simulated node's files as the real source reads them."""

import asyncio
import contextlib
import os
import re

import yaml

from gpuward import config
from gpuward.health import machine
from gpuward.health.host.ports import expected_ports
from gpuward.health.state import BusScan
from gpuward.model.devices import PciFunction
from gpuward.model.rdma import RdmaScan
from gpuward.model.vendors import Vendor
from gpuward.outputs import host_series
from gpuward.sim import files
from gpuward.sources.host.watcher import ROUNDS_BETWEEN_COUNTERS, HostWatcher
from gpuward.sources.source import SourceContext
from gpuward.util.tasks import DaemonThreads
from tests.support.agent import series_name
from tests.support.bench import Bench
from tests.support.host_bench import HostBench
from tests.support.tools import ROOT


def training_pool():
    """The settings that the manual gives for a training pool, as they are written there."""
    manual = (ROOT / "docs/host.md").read_text("utf-8")
    (text,) = (one for one in re.findall(r"```yaml\n(.*?)```", manual, re.DOTALL) if "pools" in one)
    return text


def training_overrides():
    return yaml.safe_load(training_pool())["pools"][0]["settings"]["health"]["overrides"]


def refuse(file):
    """From now on reading it gives EINVAL, as reading any namespace's file does."""
    file.unlink()
    file.symlink_to("/proc/self/ns/uts")


@contextlib.contextmanager
def blocking(*paths):
    """Reads of these files do not return. At the end they do, with the text from before."""
    texts = [path.read_text("latin-1") for path in paths]
    pipes = [path.with_name(f".{path.name}.pipe") for path in paths]
    for path, pipe in zip(paths, pipes, strict=True):
        os.mkfifo(pipe)
        pipe.with_suffix(".new").hardlink_to(pipe)
        pipe.with_suffix(".new").replace(path)
    try:
        yield
    finally:
        for path, pipe, text in zip(paths, pipes, texts, strict=True):
            if path.is_fifo():
                files.write(path.parent, {path.name: text.strip()})
            with contextlib.suppress(OSError):  # Nobody is waiting.
                writer = os.open(pipe, os.O_WRONLY | os.O_NONBLOCK)
                with os.fdopen(writer, "w", encoding="latin-1") as file:
                    file.write(text)
            pipe.unlink()


class ReadingBench(Bench):
    """Each tick is one round of the source. The cards are made up, at the simulated addresses."""

    def __init__(self, node, driver, model="H100", **options):
        self._settings = config.load(None, node.assignments(), {})
        self._loop = asyncio.new_event_loop()
        self._loop.set_default_executor(DaemonThreads())
        count, is_nvidia = len(driver.devices), driver.profile.vendor is Vendor.NVIDIA
        super().__init__(count if is_nvidia else 0, 0 if is_nvidia else count, model, **options)
        for index, card in enumerate(self.cards):
            card.become(pci=driver.address(index))

    def close(self):
        self._loop.close()

    def _start(self, memory):
        super()._start(memory)
        context = SourceContext(
            self._settings, self._observe, lambda: self.state.memory, None, self._bus
        )
        self.watcher = HostWatcher(context)

    def _bus(self):
        cards = (card for card in self.cards if card.on_bus)
        functions = (PciFunction(one.device.vendor, one.device.pci, one.bound_to) for one in cards)
        return BusScan(tuple(functions), self.now.uptime)

    def _observe(self, scan):
        self.change(machine.on_rdma if isinstance(scan, RdmaScan) else machine.on_host, scan)

    def tick(self, seconds=5):
        super().tick(seconds)
        self._loop.run_until_complete(self.watcher.look())
        return self

    def run(self, seconds, step=5):
        return super().run(seconds, step)

    def read_all(self):
        """Until the counters have been read once more."""
        return self.run(5 * ROUNDS_BETWEEN_COUNTERS)

    found, standing_notices = HostBench.found, HostBench.standing_notices

    @property
    def is_quiet(self):
        """Nothing has ever been raised, and no notice given."""
        return not (self.raised or self.notices or self.verdict.notices)

    @property
    def ports(self):
        return {reading.port.name: reading for reading in self.state.rdma.readings}

    @property
    def rails(self):
        return [name for name, reading in self.ports.items() if reading.port.is_rail]

    @property
    def problems(self):
        return [problem.text for problem in self.watcher.problems()]

    def series(self, name, **labels):
        """The values of the series with these labels, each under its other labels."""
        state, devices = self.state, [card.device for card in self.cards]
        everything = (
            *host_series.of_ports(state.rdma, expected_ports(state), devices),
            *host_series.of_counters(state.rdma.counters),
            *host_series.of_host(state.host),
        )
        return {
            series_name("", **{k: v for k, v in own.items() if k not in labels}).strip("{}"): value
            for metric, own, value in everything
            if metric.name == name and labels.items() <= own.items()
        }
