"""The series of Hygon's dcu-exporter, and of its successor, which says `hcu` for `dcu`."""

import time
from collections.abc import Iterator
from math import isnan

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

# Each name's help, the slots that add up to it, and what their sum is divided by.
OF_CARD: dict[str, tuple[str, list[int], float]] = {
    "temp": ("Edge temperature in degrees Celsius.", [slot("temperature_celsius", "gpu")], 1),
    "sclk": ("Core clock in MHz.", [slot("clock_hertz", "graphics")], 1e6),
    "power_usage": ("Watts drawn.", [slot("power_watts")], 1),
    "powercap": ("Power limit in watts.", [slot("power_limit_watts")], 1),
    "utilizationrate": ("Percent of the time busy.", [slot("utilization_ratio")], 0.01),
    "usedmemory_bytes": ("Memory that is allocated.", [slot("memory_used_bytes")], 1),
    "memorycap_bytes": ("Memory that is installed.", [slot("memory_total_bytes")], 1),
    "memory_remaining": ("Bytes that no vDCU has.", [slot("unassigned_memory_bytes")], 1),
    "compute_unit_count": ("Compute units.", [slot("compute_units")], 1),
    "compute_unit_remaining_count": (
        "Compute units that no vDCU has.",
        [slot("unassigned_compute_units")],
        1,
    ),
    "pciebw_mb": (
        "MiB a second over PCIe, in both directions.",
        [slot("pcie_throughput_bytes_per_second", way) for way in DIRECTIONS],
        2**20,
    ),
}
ECC_COUNTS = {"ce_count": "corrected", "ue_count": "uncorrected"}
NEWER_BLOCK_NAMES = {"XGMIWAFL": "HSLWAFL"}


class DcuRoute:
    def __init__(self, node: str, view: NodeView, names: str) -> None:
        self._node, self._view = node, view
        self._prefixes = ("dcu", "hcu") if names == "both" else (names,)

    def __call__(self, _request: Request) -> Response:
        holders: dict[tuple[str, int | None], set[Workload]] = {}
        for holding in self._view.holdings:
            holders.setdefault((holding.key, holding.part), set()).add(holding.workload)
        series = [
            found
            for prefix in self._prefixes
            for sample in self._view.samples(time.monotonic())
            if sample.device.vendor is Vendor.HYGON
            for found in self._series(prefix, sample, holders)
        ]
        return Response(render_foreign(series), Format.TEXT.value)

    def _series(
        self, prefix: str, sample: Sample, holders: dict[tuple[str, int | None], set[Workload]]
    ) -> Iterator[ForeignSeries]:
        device, values = sample.device, sample.values
        # The older exporter names a card by its PCI device id, and the newer asks the library.
        model = device.brand if prefix == "dcu" and device.brand else device.model

        def labels(vdcu: int | None, more: dict[str, str]) -> str:
            sharing = holders.get((device.key, vdcu), set())
            who = next(iter(sharing)) if len(sharing) == 1 else Workload("", "", "")
            card = {"device_id": device.serial, "minor_number": str(device.index)}
            pod = {f"{prefix}_pod_namespace": who.namespace, f"{prefix}_pod_name": who.pod}
            names = {"name": model, "node": self._node, "container": who.container}
            return label_text(card | names | pod | more)

        def of_card(name: str) -> float:
            _, slots, divisor = OF_CARD[name]
            return round(sum(values[position] for position in slots) / divisor, 6)

        whole = labels(None, {"pcieBus_number": device.pci})
        for name, (meaning, _, _) in OF_CARD.items():
            yield ForeignMetric(f"{prefix}_{name}", "gauge", meaning), whole, of_card(name)
        for name, kind in ECC_COUNTS.items():
            metric = ForeignMetric(f"{prefix}_{name}", "gauge", f"ECC errors of a block, {kind}.")
            for block in ECC_BLOCKS:
                shown = block.upper().replace("_", "")
                shown = NEWER_BLOCK_NAMES.get(shown, shown) if prefix == "hcu" else shown
                count = values[slot("ecc_block_errors_total", block, kind)]
                yield metric, f'{whole},block_type="{shown}"', count
        for position, vdcu in enumerate(device.vdcus):
            units, size, used, busy = (
                values[slot(f"vdcu_{name}", position)]
                for name in (
                    "compute_units",
                    "memory_total_bytes",
                    "memory_used_bytes",
                    "utilization_ratio",
                )
            )
            shape = {"minor_number": vdcu, "computer_unit": units, "memory_cap": size}
            part = labels(
                vdcu, {f"v{prefix}_{k}": "" if isnan(n) else f"{n:.0f}" for k, n in shape.items()}
            )
            own = {"utilizationrate": round(100 * busy, 6), "usedmemory_bytes": used}
            for name, value in {"temp": of_card("temp"), "sclk": of_card("sclk"), **own}.items():
                yield ForeignMetric(f"v{prefix}_{name}", "gauge", OF_CARD[name][0]), part, value
