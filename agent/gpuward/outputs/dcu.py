"""The series of Hygon's dcu-exporter, and of its successor, which says `hcu` for `dcu`."""

import time
from collections.abc import Iterator
from math import isnan
from typing import NamedTuple

from gpuward.model.devices import Device
from gpuward.model.metrics import DIRECTIONS, ECC_BLOCKS, slot
from gpuward.model.readings import Sample
from gpuward.model.vendors import Vendor
from gpuward.model.workloads import Workload
from gpuward.outputs.http import Request, Response
from gpuward.outputs.prometheus.exposition import (
    ForeignMetric,
    ForeignSeries,
    Format,
    label_text,
    render_foreign,
)
from gpuward.outputs.view import NodeView


class _Gauge(NamedTuple):
    """One of dcu-exporter's gauges for a whole card: the sum of some slots, in its unit."""

    help: str
    slots: list[int]
    unit: float = 1  # Its unit, expressed in ours.

    def read(self, sample: Sample) -> float:
        return round(sum(sample.values[position] for position in self.slots) / self.unit, 6)


# The workloads that hold each card, by `Device.key` and vDCU. None is the whole card.
Holders = dict[tuple[str, int | None], set[Workload]]

OF_CARD = {
    "temp": _Gauge("Edge temperature in degrees Celsius.", [slot("temperature_celsius", "gpu")]),
    "sclk": _Gauge("Core clock in MHz.", [slot("clock_hertz", "graphics")], 1e6),
    "power_usage": _Gauge("Watts drawn.", [slot("power_watts")]),
    "powercap": _Gauge("Power limit in watts.", [slot("power_limit_watts")]),
    "utilizationrate": _Gauge("Percent of the time busy.", [slot("utilization_ratio")], 0.01),
    "usedmemory_bytes": _Gauge("Memory that is allocated.", [slot("memory_used_bytes")]),
    "memorycap_bytes": _Gauge("Memory that is installed.", [slot("memory_total_bytes")]),
    "memory_remaining": _Gauge("Bytes that no vDCU has.", [slot("unassigned_memory_bytes")]),
    "compute_unit_count": _Gauge("Compute units.", [slot("compute_units")]),
    "compute_unit_remaining_count": _Gauge(
        "Compute units that no vDCU has.", [slot("unassigned_compute_units")]
    ),
    "pciebw_mb": _Gauge(
        "MiB a second over PCIe, in both directions.",
        [slot("pcie_throughput_bytes_per_second", way) for way in DIRECTIONS],
        2**20,
    ),
}
ECC_COUNTS = {"ce_count": "corrected", "ue_count": "uncorrected"}
# hcu-exporter has renamed these ECC blocks.
NEWER_BLOCK_NAMES = {"XGMIWAFL": "HSLWAFL"}


class DcuRoute:
    """The answer to a scrape of dcu-exporter's port."""

    def __init__(self, node: str, view: NodeView, names: str) -> None:
        """`names` is the prefix to serve: `dcu`, `hcu` or `both`."""
        self._node, self._view = node, view
        self._prefixes = ("dcu", "hcu") if names == "both" else (names,)

    def __call__(self, _request: Request) -> Response:
        self._view.note_collection()
        holders: Holders = {}
        for holding in self._view.holdings:
            holders.setdefault((holding.key, holding.part), set()).add(holding.workload)
        samples = self._view.samples(time.monotonic())
        series: list[ForeignSeries] = []
        for prefix in self._prefixes:
            for sample in samples:
                if sample.device.vendor is Vendor.HYGON:
                    series += self._of_card(prefix, sample, holders)
                    series += self._of_vdcus(prefix, sample, holders)
        return Response(render_foreign(series), Format.TEXT.value)

    def _of_card(self, prefix: str, sample: Sample, holders: Holders) -> Iterator[ForeignSeries]:
        device = sample.device
        common = self._labels(prefix, device, holders.get((device.key, None), set()))
        labels = label_text(common | {"pcieBus_number": device.pci})
        for name, gauge in OF_CARD.items():
            yield ForeignMetric(f"{prefix}_{name}", "gauge", gauge.help), labels, gauge.read(sample)
        for name, kind in ECC_COUNTS.items():
            metric = ForeignMetric(f"{prefix}_{name}", "gauge", f"ECC errors of a block, {kind}.")
            for block in ECC_BLOCKS:
                block_type = block.upper().replace("_", "")
                if prefix == "hcu":
                    block_type = NEWER_BLOCK_NAMES.get(block_type, block_type)
                count = sample.values[slot("ecc_block_errors_total", block, kind)]
                yield metric, f'{labels},block_type="{block_type}"', count

    def _of_vdcus(self, prefix: str, sample: Sample, holders: Holders) -> Iterator[ForeignSeries]:
        device, values = sample.device, sample.values
        for position, vdcu in enumerate(device.vdcus):
            labels = self._labels(prefix, device, holders.get((device.key, vdcu), set()))
            numbers = {
                "minor_number": vdcu,
                "computer_unit": values[slot("vdcu_compute_units", position)],
                "memory_cap": values[slot("vdcu_memory_total_bytes", position)],
            }
            for name, number in numbers.items():
                labels[f"v{prefix}_{name}"] = "" if isnan(number) else f"{number:.0f}"
            gauges = {
                "temp": OF_CARD["temp"].read(sample),
                "sclk": OF_CARD["sclk"].read(sample),
                "utilizationrate": round(100 * values[slot("vdcu_utilization_ratio", position)], 6),
                "usedmemory_bytes": values[slot("vdcu_memory_used_bytes", position)],
            }
            text = label_text(labels)
            for name, value in gauges.items():
                yield ForeignMetric(f"v{prefix}_{name}", "gauge", OF_CARD[name].help), text, value

    def _labels(self, prefix: str, device: Device, holders: set[Workload]) -> dict[str, str]:
        """The labels that a card and its vDCUs both have. Only a sole holder is named."""
        workload = next(iter(holders)) if len(holders) == 1 else Workload("", "", "")
        # The older exporter names a card by its PCI device id, and the newer asks the library.
        model = device.brand if prefix == "dcu" and device.brand else device.model
        return {
            "device_id": device.serial,
            "minor_number": str(device.index),
            "name": model,
            "node": self._node,
            "container": workload.container,
            f"{prefix}_pod_namespace": workload.namespace,
            f"{prefix}_pod_name": workload.pod,
        }
