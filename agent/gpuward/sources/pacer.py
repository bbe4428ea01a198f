"""Tells the samplers which costly readings may wait, and until when."""

import time
from collections.abc import Callable, Iterable

from gpuward.config.schema import SamplingSettings
from gpuward.health.coverage import needed_readings
from gpuward.model.demand import FAMILIES, PROCESSES, Demand
from gpuward.model.rules import Rule
from gpuward.model.vendors import Vendor
from gpuward.model.workloads import Tenancy
from gpuward.sources.collectors import Collectors

_USE_OF_PARTS = {FAMILIES["mig_activity_ratio"], FAMILIES["vdcu_utilization_ratio"]}


class Pacer:
    """The keeper of each vendor's `Demand`. At the fixed pace it makes none."""

    def __init__(self, settings: SamplingSettings, send: Callable[[Vendor, Demand], None]) -> None:
        self._is_adaptive, self._send = settings.pace == "adaptive", send
        self._collectors = Collectors(settings.interval)
        self._needed: dict[Vendor, frozenset[int]] = {}
        self._process_watchers: set[str] = set()
        self._charged_by: set[int] = set()  # The families that divide a device among workloads.

    def note_collection(self) -> None:
        if self._collectors.note(time.monotonic()):
            self._update()

    def set_thresholds(self, thresholds: Iterable[Rule]) -> None:
        """Nothing is paced until this has said what the site's own rules read."""
        self._needed = {
            vendor: frozenset(FAMILIES[name] for name in needed_readings(vendor, thresholds))
            for vendor in Vendor
        }
        self._update()

    def watch_processes(self, is_on: bool, who: str) -> None:
        """The lists of processes keep their period for as long as anyone decides on them."""
        if is_on != (who in self._process_watchers):
            self._process_watchers ^= {who}
            self._update()

    def note_tenancy(self, tenancy: Tenancy) -> None:
        """What divides a device among workloads must be fresh, or one pays for another's work."""
        charged_by = set(_USE_OF_PARTS) if tenancy.parts else set()
        for key, holders in tenancy.holders.items():
            if len(holders) > len(tenancy.parts.get(key, {None})):
                charged_by.add(FAMILIES[PROCESSES])
        if charged_by != self._charged_by:
            self._charged_by = charged_by
            self._update()

    def _update(self) -> None:
        if not self._is_adaptive:
            return
        demand = self._collectors.demand()
        also = {FAMILIES[PROCESSES]} if self._process_watchers else set()
        for vendor, needed in self._needed.items():
            self._send(vendor, demand._replace(judged=needed | also | self._charged_by))
