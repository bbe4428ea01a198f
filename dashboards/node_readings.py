"""The Node dashboard's readings: load, throttling, links and memory errors."""

from grafana_foundation_sdk.models import units

from dashboards.board import Section
from dashboards.node_queries import LEGEND, gauge, per_device, per_minute, rate, selected
from dashboards.panels import graph, timeline
from dashboards.tables import Column, listing


def _by(*labels: str) -> str:
    return " ".join([LEGEND, *("{{" + label + "}}" for label in labels)])


def _load() -> Section:
    mig_busy = gauge("mig_activity_ratio", "gpu_instance", where='unit="graphics"')
    mig = LEGEND + " MIG {{gpu_instance}}"
    vdcu = LEGEND + " vDCU {{vdcu}}"
    return Section(
        "How busy is each device?",
        [
            graph(
                "Utilisation",
                "Share of time that a kernel ran. MIG instances have it from Hopper on.",
                units.PercentUnit,
                {
                    LEGEND: gauge("utilization_ratio"),
                    mig: mig_busy,
                    vdcu: gauge("vdcu_utilization_ratio", "vdcu"),
                },
            ),
            graph(
                "Memory used",
                "The share of memory in use on each device, MIG instance and vDCU.",
                units.PercentUnit,
                {
                    legend: f"{gauge(f'{part}memory_used_bytes', *ids)} "
                    f"/ {gauge(f'{part}memory_total_bytes', *ids)}"
                    for legend, part, ids in (
                        (LEGEND, "", ()),
                        (mig, "mig_", ("gpu_instance",)),
                        (vdcu, "vdcu_", ("vdcu",)),
                    )
                },
            ),
            graph(
                "Activity by unit",
                "NVIDIA only, from Hopper on.",
                units.PercentUnit,
                {_by("unit"): gauge("activity_ratio", "unit", where='unit=~"sm|tensor|dram"')},
            ),
        ],
    )


def _throttling() -> Section:
    core = 'clock="sm"'
    harmful = 'reason!~"idle|application_clocks|display_clocks"'
    throttled = selected("gpuward_throttle_seconds_total", 'reason!="low_utilization"')
    return Section(
        "Is it held back by heat or power?",
        [
            graph(
                "Temperature",
                "The temperature at each sensor.",
                units.Celsius,
                {_by("sensor"): gauge("temperature_celsius", "sensor")},
                from_zero=False,
            ),
            graph(
                "Thermal headroom",
                "Degrees left to the nearest limit, on any sensor.",
                units.Celsius,
                {LEGEND: per_device(selected("gpuward:device:thermal_headroom_celsius"))},
                from_zero=False,
            ),
            graph(
                "Power",
                "Draw, and the limits in force.",
                units.Watt,
                {LEGEND: gauge("power_watts"), LEGEND + " limit": gauge("power_limit_watts")},
                colours={"limit": "text"},
            ),
            graph(
                "Clock",
                "The SM clock, as a share of its maximum. A busy device that is slower than the "
                "others is a straggler.",
                units.PercentUnit,
                {
                    LEGEND: f"{gauge('clock_hertz', where=core)} "
                    f"/ {gauge('clock_max_hertz', where=core)}"
                },
            ),
            timeline(
                "Throttle reasons",
                "NVIDIA only. `sw_power_cap` is normal under load; the `hw_` reasons are not.",
                _by("reason"),
                f"{gauge('throttle_active', 'reason', where=harmful)} == 1",
                {1: ("throttled", "orange")},
                width=8,
            ),
            graph(
                "Time throttled",
                "NVIDIA only. It shows what is too brief for a scrape to see. Reasons overlap.",
                units.PercentUnit,
                {
                    _by(
                        "reason"
                    ): f"{per_device(f'rate({throttled}[$__rate_interval])', 'reason')} > 0"
                },
            ),
        ],
    )


def _over_links(series: str, *labels: str) -> str:
    return per_device(series, *labels, operator="sum")


def _links() -> Section:
    awake_or_asleep = f"{gauge('nvlink_asleep', 'link')} or {gauge('nvlink_up', 'link')}"
    return Section(
        "Are its links healthy?",
        [
            listing(
                "PCIe and fabric",
                "A PCIe link may be slower and narrower while its device is idle.",
                "vendor, gpu",
                [
                    Column("Generation", gauge("pcie_link_generation")),
                    Column("Top generation", gauge("pcie_link_max_generation")),
                    Column("Lanes", gauge("pcie_link_width")),
                    Column("Most lanes", gauge("pcie_link_max_width")),
                    Column(
                        "Fabric",
                        gauge("fabric_state"),
                        states={
                            1: ("not started", "red"),
                            2: ("joining", "orange"),
                            3: ("completed", "text"),
                        },
                    ),
                ],
            ),
            graph(
                "PCIe traffic",
                "An average from Hopper on, and before it a 20 ms sample. On a DCU an upper bound.",
                units.BytesPerSecondIEC,
                {_by("direction"): gauge("pcie_throughput_bytes_per_second", "direction")},
                width=6,
            ),
            graph(
                "PCIe replays a minute",
                "A steady stream points to the riser, the slot or the seating.",
                units.Short,
                {LEGEND: per_minute("pcie_replays_total")},
                width=6,
            ),
            graph(
                "Links up",
                "An NVLink that sleeps to save power counts as up. All devices of a node "
                "should have the same number.",
                units.Short,
                {
                    LEGEND + " NVLink": _over_links(awake_or_asleep),
                    LEGEND + " HyLink": _over_links(f"{gauge('hylink_state', 'link')} != bool 0"),
                },
            ),
            graph(
                "NVLink traffic",
                "The sum over all of a GPU's links.",
                units.BytesPerSecondIEC,
                {
                    _by("direction"): _over_links(
                        rate("nvlink_bytes_total", "link", "direction"), "direction"
                    )
                },
            ),
            graph(
                "Link errors",
                "NVLink errors a minute, on the links that have any; and a DCU's HyLink status, "
                "which is 1 for one error and 2 for several.",
                units.Short,
                {
                    _by("link", "type"): f"{per_minute('nvlink_errors_total', 'link', 'type')} > 0",
                    LEGEND + " HyLink": gauge("hylink_error_status"),
                },
            ),
        ],
    )


def _memory() -> Section:
    return Section(
        "Is its memory wearing out?",
        [
            graph(
                "ECC errors a minute",
                "Corrected errors lose no data; uncorrected ones do.",
                units.Short,
                {_by("type"): per_minute("ecc_errors_total", "type")},
                width=12,
            ),
            graph(
                "Memory taken out of use",
                "Remapped rows from Ampere on, retired pages before it, and a DCU's bad pages.",
                units.Short,
                {
                    _by("type") + " rows": gauge("remapped_rows", "type"),
                    _by("type") + " pages": gauge("retired_pages", "type"),
                    _by("status") + " pages": gauge("bad_pages", "status"),
                },
                width=12,
            ),
        ],
    )


def sections() -> list[Section]:
    return [_load(), _throttling(), _links(), _memory()]
