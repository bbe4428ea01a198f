"""Which ROCm SMI or libhydmi call gives which reading, and how often.

Of two steps for the same slots, the later one is a fallback for libraries that refuse the first.
"""

from collections.abc import Iterator

from gpuward._fast import rsmi
from gpuward._fast.step import Step
from gpuward.model.metrics import DIRECTIONS, ECC_BLOCKS, ECC_TYPES, PAGE_STATUSES, slot
from gpuward.model.readings import Periods
from gpuward.sources.sampler import power
from gpuward.sources.sampler.backend import Symbols, constants, guided_by_memory, present
from gpuward.sources.units import MICRO, MILLI, PERCENT, SAME, Scale

VRAM = FIRST_SENSOR = 0
# ROCm SMI 2.x and 7.x agree on these three sensors, and on no others.
SENSORS = {"gpu": 0, "hotspot": 1, "memory": 2}
PRESENT_TEMPERATURE = 0
TEMPERATURE_LIMITS = {"critical": 5, "shutdown": 7}
# The system clock drives the compute units, so it is shown under both of NVIDIA's names.
CLOCKS = {0: ("sm", "graphics"), 4: ("memory",)}

Steps = Iterator[Step | None]


class RsmiSteps:
    """A maker of steps for one card and one period. It gives None for a missing function."""

    def __init__(self, symbols: Symbols, index: int, period: float, vital: bool = False) -> None:
        self._symbols = symbols
        self._index = index
        self._period = period
        self._vital = vital

    def __call__(
        self,
        shape: type[rsmi.Call],
        name: str,
        *slots: int,
        of: tuple[int, ...] = (),
        scale: Scale = SAME,
        blocking: bool = False,
    ) -> Step | None:
        if not (function := self._symbols[name]):
            return None
        return shape(
            function,
            self._index,
            slots,
            of,
            scale=scale,
            period=self._period,
            vital=self._vital,
            blocking=blocking,
        )


def _every_cycle(call: RsmiSteps) -> Steps:
    for sensor, number in SENSORS.items():
        target = slot("temperature_celsius", sensor)
        of = (number, PRESENT_TEMPERATURE)
        yield call(rsmi.Temperature, "rsmi_dev_temp_metric_get", target, of=of, scale=MILLI)
    used = slot("memory_used_bytes")
    yield call(rsmi.UnsignedLongByKind, "rsmi_dev_memory_usage_get", used, of=(VRAM,))
    draw = slot("power_watts")
    of_sensor = (FIRST_SENSOR,)
    yield call(rsmi.UnsignedLongByKind, "rsmi_dev_power_ave_get", draw, of=of_sensor, scale=MICRO)
    yield call(rsmi.Power, "rsmi_dev_power_get", draw, scale=MICRO)
    yield call(rsmi.Energy, "rsmi_dev_energy_count_get", slot("energy_joules_total"), scale=MICRO)
    busy = slot("memory_utilization_ratio")
    yield call(rsmi.Unsigned, "rsmi_dev_memory_busy_percent_get", busy, scale=PERCENT)
    for clock, names in CLOCKS.items():
        slots = [slot(kind, name) for name in names for kind in ("clock_hertz", "clock_max_hertz")]
        yield call(rsmi.Clock, "rsmi_dev_gpu_clk_freq_get", *slots, of=(clock,))


def _slow(call: RsmiSteps, links: int) -> Steps:
    limit = slot("power_limit_watts")
    of = (FIRST_SENSOR,)
    yield from power.checked_against(
        call(rsmi.UnsignedLongByKind, "rsmi_dev_power_cap_get", limit, of=of, scale=MICRO)
    )
    totals = [slot("ecc_errors_total", kind) for kind in ECC_TYPES]
    blocks = [
        slot("ecc_block_errors_total", block, kind) for block in ECC_BLOCKS for kind in ECC_TYPES
    ]
    yield call(rsmi.EccBlocks, "rsmi_dev_ecc_count_get", *totals, *blocks)
    pages = [slot("bad_pages", status) for status in PAGE_STATUSES]
    yield call(rsmi.BadPages, "rsmi_dev_memory_reserved_pages_get", *pages)
    link = [
        slot(f"pcie_link_{name}") for name in ("generation", "width", "max_generation", "max_width")
    ]
    yield call(rsmi.PcieLink, "rsmi_dev_pci_bandwidth_get", *link)
    yield call(rsmi.UnsignedLong, "rsmi_dev_pci_replay_counter_get", slot("pcie_replays_total"))
    for number in range(links):
        state = slot("hylink_state", number)
        yield call(rsmi.UnsignedByKind, "rsmi_dev_xhcl_link_state_get", state, of=(number,))


def _rare(call: RsmiSteps) -> Steps:
    total = slot("memory_total_bytes")
    yield from constants(
        call(rsmi.UnsignedLongByKind, "rsmi_dev_memory_total_get", total, of=(VRAM,))
    )
    for sensor, number in SENSORS.items():
        for limit, metric in TEMPERATURE_LIMITS.items():
            target = slot("temperature_limit_celsius", sensor, limit)
            of = (number, metric)
            yield call(rsmi.Temperature, "rsmi_dev_temp_metric_get", target, of=of, scale=MILLI)
    traffic = [slot("pcie_throughput_bytes_per_second", direction) for direction in DIRECTIONS]
    yield call(rsmi.PcieThroughput, "rsmi_dev_pci_throughput_get", *traffic, blocking=True)


class DcuPlanner:
    """The maker of one card's plan."""

    def __init__(self, smi: Symbols, dmi: Symbols, index: int, periods: Periods) -> None:
        self._smi = smi
        self._dmi = dmi
        self._index = index
        self._periods = periods
        # This step holds a count, so it is kept from one plan to the next.
        errors = slot("hylink_error_status"), slot("hylink_errors_total")
        rare = RsmiSteps(smi, index, periods.rare)
        self._link_errors = rare(rsmi.LinkErrors, "rsmi_dev_xgmi_error_status", *errors)

    def steps(self, *, links: int, vdcus: tuple[int, ...]) -> list[Step]:
        return present(
            [
                *_every_cycle(RsmiSteps(self._smi, self._index, 0, vital=True)),
                *self._utilization(),
                *_slow(RsmiSteps(self._smi, self._index, self._periods.slow), links),
                guided_by_memory(self._processes()),
                *_rare(RsmiSteps(self._smi, self._index, self._periods.rare)),
                self._link_errors,
                *self._capacity(),
                *self._vdcus(vdcus),
            ]
        )

    def _utilization(self) -> Steps:
        """libhydmi answers in milliseconds, where Hygon's ROCm SMI measures for a second."""
        smi, dmi = RsmiSteps(self._smi, self._index, 0), RsmiSteps(self._dmi, self._index, 0)
        busy = slot("utilization_ratio")
        yield dmi(rsmi.DmiBusy, "dmiGetDevBusyPercent", busy, scale=PERCENT)
        yield smi(rsmi.Unsigned, "rsmi_dev_busy_percent_get", busy, scale=PERCENT, blocking=True)

    def _processes(self) -> Step | None:
        names = ("info_get", "gpus_get", "info_by_device_get", "info_by_pid_get")
        everyone, cards_of, by_card, by_pid = (
            self._smi[f"rsmi_compute_process_{name}"] for name in names
        )
        if not (everyone and cards_of):
            return None
        period = self._periods.slow
        return rsmi.Processes(everyone, cards_of, by_card, by_pid, self._index, period=period)

    def _capacity(self) -> Steps:
        call = RsmiSteps(self._dmi, self._index, self._periods.rare)
        yield call(rsmi.ComputeUnits, "dmiGetDeviceInfo", slot("compute_units"))
        left = slot("unassigned_compute_units"), slot("unassigned_memory_bytes")
        yield call(rsmi.Unassigned, "dmiGetDeviceRemainingInfo", *left)

    def _vdcus(self, vdcus: tuple[int, ...]) -> Steps:
        for position, vdcu in enumerate(vdcus):
            call = RsmiSteps(self._dmi, vdcu, self._periods.slow)
            names = ("vdcu_memory_used_bytes", "vdcu_memory_total_bytes", "vdcu_compute_units")
            slots = [slot(name, position) for name in names]
            yield call(rsmi.VdcuInfo, "dmiGetVDeviceInfo", *slots, of=(self._index,))
            busy = slot("vdcu_utilization_ratio", position)
            yield call(rsmi.DmiBusy, "dmiGetVDevBusyPercent", busy, scale=PERCENT)
