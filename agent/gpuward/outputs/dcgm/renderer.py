"""Turns a list of DCGM fields into series, with dcgm-exporter's names, labels and values."""

import logging
import time
from collections import Counter
from collections.abc import Iterator
from math import isnan, nan
from typing import NamedTuple

from gpuward.config.outputs import DcgmCompat
from gpuward.health.catalogue import Catalogue
from gpuward.health.state import HealthState
from gpuward.model.devices import NO_INDEX
from gpuward.model.problems import Problem, ProblemCode
from gpuward.model.readings import Sample
from gpuward.model.vendors import Vendor
from gpuward.model.workloads import Holding
from gpuward.outputs.dcgm import fields, labels
from gpuward.outputs.dcgm.counters import LABEL, CounterRow
from gpuward.outputs.dcgm.fields import DcgmField, Entity, EntityKey
from gpuward.outputs.dcgm.health_status import component_status, health_status
from gpuward.outputs.dcgm.history import GpuHistory, Spans
from gpuward.outputs.dcgm.labels import Labels
from gpuward.outputs.dcgm.p2p_status import p2p_status
from gpuward.outputs.dcgm.xids import xid_counts
from gpuward.outputs.prometheus.exposition import (
    ForeignMetric,
    ForeignSeries,
    label_text,
    render_foreign,
)
from gpuward.outputs.view import NodeView
from gpuward.util.service import ProblemLog

log = logging.getLogger(__name__)

# A field's values for one GPU or instance, each with the labels that tell it from the others.
Values = list[tuple[Labels, float]]

# A field can take a few readings to appear, so none is reported before this many `Spans.links`.
GRACE_SPANS = 4
# With `virtual_gpus`, each pod gets its own part of these, and not the whole GPU's value.
DIVIDED_FIELDS = (fields.UTILIZATION, fields.MEMORY_USED)


class _Scrape(NamedTuple):
    """What all the series of one scrape are computed from."""

    gpus: list[Sample]
    health: HealthState
    xids: dict[EntityKey, Counter[str]]
    now: float


def _nvidia_gpus(samples: list[Sample]) -> list[Sample]:
    """Those that DCGM would list: the driver must give them a UUID and an index."""
    return [
        sample
        for sample in samples
        if sample.device.vendor is Vendor.NVIDIA
        and sample.device.uuid
        and sample.device.index != NO_INDEX
    ]


def _as_label(field: DcgmField, entity: Entity) -> str:
    """Empty if the field has no value."""
    value = field.read(entity) if field.read else ""
    if isinstance(value, str):
        return value
    return "" if isnan(value) else f"{value:.15g}"


def _has_value(counter: CounterRow, entities: list[Entity]) -> bool:
    field = counter.field
    if field is None or field.read is None:
        return counter.is_served
    if counter.metric.kind == LABEL:
        return any(_as_label(field, entity) for entity in entities)
    values = map(field.read, entities)
    return any(not isinstance(value, str) and not isnan(value) for value in values)


class DcgmRenderer:
    """The renderer of the fields in a counters list.

    Some fields depend on the past, so `observe` must be called in every cycle. `render` is called
    for each scrape.
    """

    def __init__(
        self, node: str, counters: list[CounterRow], options: DcgmCompat, spans: Spans
    ) -> None:
        self._node, self._options, self._spans = node, options, spans
        self._counters = counters
        self.jobs: dict[str, list[str]] = {}  # From `read_jobs`. It may be replaced at any time.
        self._histories: dict[EntityKey, GpuHistory] = {}
        self._static_labels: dict[EntityKey, Labels] = {}
        self._catalogue = Catalogue()
        self._answering_since: float | None = None
        self._has_checked_list = False
        self._absences = ProblemLog(log)

    def use(self, counters: list[CounterRow]) -> None:
        """Takes up an edited list."""
        self._counters = counters
        self._has_checked_list = False
        self._answering_since = None  # Its new fields may not have been read yet.

    @property
    def extras(self) -> frozenset[str]:
        """What the sampler must read for this list, beyond what it always does."""
        served = (counter.field for counter in self._counters if counter.is_served)
        return frozenset(extra for field in served if field for extra in field.extras)

    def observe(self, view: NodeView, now: float) -> None:
        gpus = _nvidia_gpus(view.samples(now))
        self._update_histories(gpus, view.state.health, now)
        self._remember_static_labels(gpus)
        if not any(gpu.up for gpu in gpus):
            self._answering_since = None
        elif self._answering_since is None:
            self._answering_since = now
        elif now - self._answering_since > GRACE_SPANS * self._spans.links:
            self._warn_once_of_absent_fields(gpus)

    def render(self, view: NodeView, samples: list[Sample]) -> bytes:
        now, health = time.monotonic(), view.state.health
        gpus = _nvidia_gpus(samples)
        scrape = _Scrape(gpus, health, xid_counts(gpus, health), now)
        holders: dict[EntityKey, list[Holding]] = {}
        for holding in view.holdings:
            holders.setdefault((holding.key, holding.part), []).append(holding)
        series: list[ForeignSeries] = []
        for entity, wanted in self._fields_by_entity(gpus):
            values = [
                (metric, field, self._values(field, entity, scrape)) for metric, field in wanted
            ]
            series += self._series(entity, holders.get(entity.key, []), values)
        series += self._series_of_components(health)
        return render_foreign(series)

    def _update_histories(self, gpus: list[Sample], health: HealthState, now: float) -> None:
        xids = xid_counts(gpus, health)
        earlier, self._histories = self._histories, {}
        for sample in gpus:
            for instance in (None, *sample.device.gpu_instances):
                key = sample.device.key, instance
                self._histories[key] = earlier.get(key) or GpuHistory(self._spans, xids[key])
                self._histories[key].record(sample, xids[key], now)

    def _selected_entities(self, gpus: list[Sample]) -> Iterator[Entity]:
        """The GPUs and instances that `compat.dcgm.devices` selects."""
        for sample in gpus:
            history = self._histories.get((sample.device.key, None))
            rates = history.link_rates if history and sample.up else {}
            for part in labels.parts_shown(sample.device, self._options.devices):
                yield Entity(sample, part, len(gpus), rates)

    def _fields_by_entity(
        self, gpus: list[Sample]
    ) -> Iterator[tuple[Entity, list[tuple[ForeignMetric, DcgmField]]]]:
        of_selected, of_every_gpu = [], []
        for metric, field in self._counters:
            if field is None or metric.kind == LABEL:
                continue
            if field in fields.OF_EVERY_GPU:
                of_every_gpu.append((metric, field))
            else:
                of_selected.append((metric, field))
        for entity in self._selected_entities(gpus):
            yield entity, of_selected
        if of_every_gpu:
            for sample in gpus:
                yield Entity(sample, None, len(gpus), {}), of_every_gpu

    def _series(
        self,
        entity: Entity,
        holders: list[Holding],
        values: list[tuple[ForeignMetric, DcgmField, Values]],
    ) -> Iterator[ForeignSeries]:
        """Each value once for every HPC job and every pod that the entity is labelled with."""
        bases = self._entity_label_texts(entity)
        pods = self._pod_label_texts(entity, holders)
        for metric, field, found in values:
            for own_labels, value in found:
                own = f",{label_text(own_labels)}" if own_labels else ""
                for pod, share in self._shares(field, value, pods):
                    yield from ((metric, base + pod + own, share) for base in bases)

    def _series_of_components(self, health: HealthState) -> Iterator[ForeignSeries]:
        host = labels.of_host(self._node, self._options)
        for metric, field in self._counters:
            if field is fields.HEALTH_STATUS and metric.kind != LABEL:
                for own, value in component_status(health.verdict.faults):
                    yield metric, label_text(own | host), value

    def _entity_label_texts(self, entity: Entity) -> list[str]:
        """The entity's labels, once for each HPC job that runs on it."""
        _, instance = entity.key
        own = labels.of_entity(entity.sample, instance, self._node, self._options)
        own |= self._label_fields(entity)
        index = str(entity.sample.device.index)
        if jobs := self.jobs.get(index if instance is None else f"{index}.{instance}"):
            return [label_text(own | {"hpc_job": job}) for job in jobs]
        return [label_text(own)]

    def _pod_label_texts(self, entity: Entity, holders: list[Holding]) -> dict[str, Holding]:
        if len(holders) > 1 and not self._options.virtual_gpus:
            # One pod's name on a shared GPU would charge it with the others' work.
            holders = [holder for holder in holders if holder.claim]
        return {
            f",{label_text(labels.of_holder(holder, entity.sample.device, self._options))}": holder
            for holder in holders
        }

    def _shares(
        self, field: DcgmField, value: float, pods: dict[str, Holding]
    ) -> Iterator[tuple[str, float]]:
        """Each pod's label text with its value. An empty text stands for the whole entity."""
        is_divided = self._options.virtual_gpus and field in DIVIDED_FIELDS
        if is_divided or not pods:
            yield "", value
        for pod, holder in pods.items():
            if not is_divided or isnan(value):
                yield pod, value
            elif field is fields.UTILIZATION:
                yield pod, round(holder.utilization * 100, 0)
            else:
                yield pod, holder.memory // fields.MIB

    def _remember_static_labels(self, gpus: list[Sample]) -> None:
        """Without this, a GPU's Xid and health series would lose labels just when it fails."""
        static = [
            (metric.name, field)
            for metric, field in self._counters
            if metric.kind == LABEL and field and field in fields.STATIC
        ]
        earlier, self._static_labels = self._static_labels, {}
        if not static:
            return
        for sample in gpus:
            for position in (None, *range(len(sample.device.gpu_instances))):
                entity = Entity(sample, position, len(gpus), {})
                read = {name: text for name, field in static if (text := _as_label(field, entity))}
                self._static_labels[entity.key] = earlier.get(entity.key, {}) | read

    def _label_fields(self, entity: Entity) -> Labels:
        """The fields that the list gives the type `label`."""
        remembered = self._static_labels.get(entity.key, {})
        return {
            metric.name: text
            for metric, field in self._counters
            if metric.kind == LABEL and field
            if (text := _as_label(field, entity) or remembered.get(metric.name))
        }

    def _values(self, field: DcgmField, entity: Entity, scrape: _Scrape) -> Values:
        if field.read:
            value = field.read(entity)
            return [({}, nan if isinstance(value, str) else value)]
        sample, health = entity.sample, scrape.health
        if field is fields.HEALTH_STATUS:
            # The verdict would not do: a fault or a drill hides that a GPU is otherwise unknown.
            key = sample.device.key
            is_checked = key in health.checked and not health.verdict.is_hiding_a_fault_of(key)
            return health_status(sample, health.verdict.faults, is_checked=is_checked)
        if field is fields.P2P_STATUS:
            return p2p_status(sample, scrape.gpus, scrape.now)
        if field is fields.LAST_XID:
            return self._last_xid(sample, scrape.xids[entity.key])
        if field is fields.ALL_XIDS:
            return [({"xid": code}, count) for code, count in scrape.xids[entity.key].items()]
        return self._values_from_history(field, entity, scrape.now)

    def _last_xid(self, sample: Sample, xids: Counter[str]) -> Values:
        if xids:
            code = next(reversed(xids))
            meaning = self._catalogue[f"xid-{code}"].meaning
            return [({"err_code": code, "err_msg": meaning}, int(code))]
        if sample.up:
            return [({"err_code": "0", "err_msg": "No Error"}, 0)]
        return []

    def _values_from_history(self, field: DcgmField, entity: Entity, now: float) -> Values:
        history = self._histories.get(entity.key)
        if history is None:
            return []
        if field is fields.ALL_CLOCK_EVENTS:
            return [({"clock_event": name}, count) for name, count in history.clock_onsets.items()]
        if field is fields.RECENT_XIDS:
            label, window = "xid", history.recent_xids
        else:
            label, window = "clock_event", history.recent_clock_events
        size = {"window_size_in_ms": str(round(window.seconds * 1000))}
        if counts := window.total(now):
            return [({label: name, **size}, count) for name, count in counts.items()]
        return [(size, 0)] if entity.sample.up else []

    def _warn_once_of_absent_fields(self, gpus: list[Sample]) -> None:
        if self._has_checked_list or any(one.awaits_link_rates for one in self._histories.values()):
            return
        self._has_checked_list = True
        entities = list(self._selected_entities(gpus))
        absent = [row.metric.name for row in self._counters if not _has_value(row, entities)]
        if absent:
            text = (
                f"These dcgm-exporter fields are absent on this node: {', '.join(absent)}. "
                "`gpuward compat check` tells which of them DCGM would give"
            )
            self._absences.report(Problem("dcgm", ProblemCode.OUTPUT_LIMITED, text))
