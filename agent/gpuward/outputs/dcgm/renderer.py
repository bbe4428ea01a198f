"""The series that a counters list asks for."""

import logging
import time
from collections import Counter as Tally
from collections.abc import Iterator
from math import isnan, nan

from gpuward.health.catalogue import Catalogue
from gpuward.health.state import split_count_key
from gpuward.model.devices import NO_INDEX
from gpuward.model.problems import Problem, ProblemCode
from gpuward.model.readings import Sample
from gpuward.model.signals import Kind
from gpuward.model.vendors import Vendor
from gpuward.model.workloads import Holding
from gpuward.outputs.dcgm import fields, labels
from gpuward.outputs.dcgm.counters import LABEL, Counter
from gpuward.outputs.dcgm.fields import Entity, Field
from gpuward.outputs.dcgm.health_status import health_status
from gpuward.outputs.dcgm.history import GpuHistory, Spans
from gpuward.outputs.dcgm.labels import Labels, Options
from gpuward.outputs.dcgm.p2p_status import p2p_status
from gpuward.outputs.prometheus.exposition import (
    ForeignMetric,
    ForeignSeries,
    label_text,
    render_foreign,
)
from gpuward.outputs.view import NodeView
from gpuward.util.service import ProblemLog

log = logging.getLogger(__name__)

# A `Device.key`, and a GPU instance of it or None for the whole.
Part = tuple[str, int | None]
# A field's values for one GPU or instance, each with the labels that tell it from the others.
Values = list[tuple[Labels, float]]

# Rates need two readings, so nothing is called absent before a few of them.
PATIENCE_SPANS = 4


def _part_of(entity: Entity) -> Part:
    device = entity.sample.device
    return device.key, None if entity.part is None else device.gpu_instances[entity.part]


def _as_label(field: Field, entity: Entity) -> str:
    value = field.read(entity) if field.read else ""
    return value if isinstance(value, str) else "" if isnan(value) else f"{value:.15g}"


class DcgmView:
    """`jobs` may be replaced at any time."""

    def __init__(
        self, node: str, view: NodeView, counters: list[Counter], options: Options, spans: Spans
    ) -> None:
        self._node, self._view, self._options, self._spans = node, view, options, spans
        self._counters = counters
        self.jobs: dict[str, list[str]] = {}
        self._histories: dict[Part, GpuHistory] = {}
        self._static_labels: dict[Part, Labels] = {}
        self._catalogue = Catalogue()
        self._answering_since: float | None = None
        self._checked: list[Counter] | None = None
        self._absences = ProblemLog(log)

    def use(self, counters: list[Counter]) -> None:
        self._counters = counters
        self._answering_since = None  # Its new fields may not have been read yet.

    @property
    def extras(self) -> frozenset[str]:
        """What the sampler must read for this list, beyond what it always does."""
        served = (counter.field for counter in self._counters if counter.is_served)
        return frozenset(extra for field in served if field for extra in field.extras)

    def observe(self, now: float) -> None:
        """To be called in every cycle."""
        gpus = self._gpus(now)
        xids, histories = self._xids(gpus), {}
        for sample in gpus:
            for instance in (None, *sample.device.gpu_instances):
                part = sample.device.key, instance
                histories[part] = self._histories.get(part) or GpuHistory(self._spans, xids[part])
                histories[part].see(sample, xids[part], now)
        self._histories = histories
        self._remember_static_labels(gpus)
        self._answering_since = (self._answering_since or now) if any(g.up for g in gpus) else None
        waited = now - (self._answering_since or now)
        if self._checked is not self._counters and waited > PATIENCE_SPANS * self._spans.links:
            self._checked = self._counters
            self._warn_of_absences(gpus)

    def render(self) -> bytes:
        now, held = time.monotonic(), dict[tuple[str, int | None], list[Holding]]()
        for holding in self._view.holdings:
            held.setdefault((holding.key, holding.part), []).append(holding)
        gpus = self._gpus(now)
        xids, series = self._xids(gpus), list[ForeignSeries]()
        listed = [
            (metric, field) for metric, field in self._counters if field and metric.kind != LABEL
        ]
        of_selected = [
            (metric, field) for metric, field in listed if field not in fields.OF_EVERY_GPU
        ]
        of_every_gpu = [(metric, field) for metric, field in listed if field in fields.OF_EVERY_GPU]
        shown = [(entity, of_selected) for entity in self._entities(gpus)]
        if of_every_gpu:
            shown += [(Entity(sample, None, len(gpus), {}), of_every_gpu) for sample in gpus]
        for entity, wanted in shown:
            part = _part_of(entity)
            values = [
                (metric, field, self._values(field, entity, gpus, xids[part], now))
                for metric, field in wanted
            ]
            series += self._series(entity, part[1], held.get(part, []), values)
        return render_foreign(series)

    def _gpus(self, now: float) -> list[Sample]:
        samples = self._view.samples(now)
        gpus = [one for one in samples if one.device.vendor is Vendor.NVIDIA and one.device.uuid]
        return [one for one in gpus if one.device.index != NO_INDEX]

    def _xids(self, gpus: list[Sample]) -> dict[Part, Tally[str]]:
        """With the latest code last. An instance has the GPU's, but for other instances' own."""
        memory = self._view.state.health.memory
        found = {
            (gpu.device.key, instance): Tally[str]()
            for gpu in gpus
            for instance in (None, *gpu.device.gpu_instances)
        }
        named: dict[str, dict[str, int]] = {}
        for key, count in memory.instance_counts.items():
            whole, _, instance_id = key.rpartition("/")
            named.setdefault(whole, {})[instance_id] = count
        for key, count in memory.counts.items():
            subject, kind, code = split_count_key(key)
            for (device, instance), tally in found.items():
                if device == subject and kind is Kind.XID:
                    others = [n for name, n in named.get(key, {}).items() if name != str(instance)]
                    if (own := count if instance is None else count - sum(others)) > 0:
                        tally[str(code)] = own
        return found

    def _entities(self, gpus: list[Sample]) -> Iterator[Entity]:
        for sample in gpus:
            history = self._histories.get((sample.device.key, None))
            rates = history.link_rates if history and sample.up else {}
            for part in labels.parts_shown(sample.device, self._options.devices):
                yield Entity(sample, part, len(gpus), rates)

    def _series(
        self,
        entity: Entity,
        instance: int | None,
        holders: list[Holding],
        values: list[tuple[ForeignMetric, Field, Values]],
    ) -> Iterator[ForeignSeries]:
        sample, options = entity.sample, self._options
        own = labels.of_entity(sample, instance, self._node, options) | self._label_fields(entity)
        index = str(sample.device.index)
        jobs = self.jobs.get(index if instance is None else f"{index}.{instance}")
        bases = [label_text(own | {"hpc_job": job}) for job in jobs or ()] or [label_text(own)]
        # One pod's name on a shared GPU would charge it with the others' work.
        named = holders if len(holders) == 1 or options.virtual_gpus else []
        pods = {
            f",{label_text(labels.of_holder(holder, sample.device, options))}": holder
            for holder in named or (holder for holder in holders if holder.claim)
        }
        for metric, field, found in values:
            for more, value in found:
                last = f",{label_text(more)}" if more else ""
                for pod, share in self._shares(field, value, pods):
                    yield from ((metric, base + pod + last, share) for base in bases)

    def _shares(
        self, field: Field, value: float, pods: dict[str, Holding]
    ) -> Iterator[tuple[str, float]]:
        is_divided = self._options.virtual_gpus and field in (
            fields.UTILIZATION,
            fields.MEMORY_USED,
        )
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
        """Or a GPU's Xid and health series would change their labels just as it fails."""
        static = [
            (metric.name, field)
            for metric, field in self._counters
            if metric.kind == LABEL and field and field in fields.STATIC
        ]
        earlier, self._static_labels = self._static_labels, {}
        for sample in gpus if static else ():
            for position in (None, *range(len(sample.device.gpu_instances))):
                entity = Entity(sample, position, len(gpus), {})
                read = {name: text for name, field in static if (text := _as_label(field, entity))}
                part = _part_of(entity)
                self._static_labels[part] = earlier.get(part, {}) | read

    def _label_fields(self, entity: Entity) -> Labels:
        last = self._static_labels.get(_part_of(entity), {})
        return {
            metric.name: text
            for metric, field in self._counters
            if metric.kind == LABEL and field
            if (text := _as_label(field, entity) or last.get(metric.name))
        }

    def _values(
        self, field: Field, entity: Entity, gpus: list[Sample], xids: Tally[str], now: float
    ) -> Values:
        if field.read:
            value = field.read(entity)
            return [({}, nan if isinstance(value, str) else value)]
        sample, history = entity.sample, self._histories.get(_part_of(entity))
        if field is fields.HEALTH_STATUS:
            health = self._view.state.health
            # The verdict would not do: a fault or a drill hides that a GPU is otherwise unknown.
            is_vetted = sample.device.key in health.vetted
            return health_status(sample, health.verdict.faults, is_vetted=is_vetted)
        if field is fields.P2P_STATUS:
            return p2p_status(sample, gpus, now)
        if field is fields.LAST_XID:
            code = next(reversed(xids), "0")
            meaning = self._catalogue[f"xid-{code}"].meaning if xids else "No Error"
            return [({"err_code": code, "err_msg": meaning}, int(code))] * bool(xids or sample.up)
        if field is fields.ALL_XIDS:
            return [({"xid": code}, count) for code, count in xids.items()]
        if history is None:
            return []
        if field is fields.ALL_CLOCK_EVENTS:
            return [({"clock_event": name}, n) for name, n in history.clock_onsets.items()]
        label, window, seconds = (
            ("xid", history.recent_xids, self._spans.xids)
            if field is fields.RECENT_XIDS
            else ("clock_event", history.recent_clock_events, self._spans.clock_events)
        )
        size = {"window_size_in_ms": str(round(seconds * 1000))}
        counts: Values = [
            ({label: name, **size}, count) for name, count in window.total(now).items()
        ]
        return counts or [(size, 0)] * sample.up

    def _warn_of_absences(self, gpus: list[Sample]) -> None:
        entities = list(self._entities(gpus))

        def is_given(field: Field, as_label: bool) -> bool:
            if field.read is None:
                return not as_label
            values = map(field.read, entities)
            return any(as_label and v if isinstance(v, str) else not isnan(v) for v in values)

        absent = [
            metric.name
            for metric, field in self._counters
            if not (field and is_given(field, metric.kind == LABEL))
        ]
        if absent:
            text = (
                f"These dcgm-exporter fields are absent on this node: {', '.join(absent)}. "
                "`gpuward compat check` tells which of them DCGM would give"
            )
            self._absences.report(Problem("dcgm", ProblemCode.OUTPUT_LIMITED, text))
