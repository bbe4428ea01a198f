"""Which NVML call gives which reading, and how often.

Of two steps for the same slots, the later one is a fallback for libraries that refuse the first.
Some calls keep a core busy for milliseconds in the driver, and the engine paces those that health
does not need. So a batch of fields holds either what health needs, or one kind of other reading.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import pynvml as nv

from gpuward._fast import nvml
from gpuward._fast.nvml_history import Gpm, Peak, Processes
from gpuward._fast.step import Step
from gpuward.model.metrics import ECC_LOCATIONS, ECC_TYPES, SLOTS, THROTTLE_REASONS, slot
from gpuward.sources.nvidia import fields
from gpuward.sources.nvidia.driver import OpenDriver
from gpuward.sources.sampler import power
from gpuward.sources.sampler.backend import constants, guided_by_memory, present
from gpuward.sources.units import KIBI, MEGA, MILLI, PERCENT, SAME, Scale

CLOCKS = {"sm": nv.NVML_CLOCK_SM, "graphics": nv.NVML_CLOCK_GRAPHICS, "memory": nv.NVML_CLOCK_MEM}
ENGINES = {"encoder": "Encoder", "decoder": "Decoder", "jpeg": "Jpg", "ofa": "Ofa"}
ECC_KINDS = (nv.NVML_MEMORY_ERROR_TYPE_CORRECTED, nv.NVML_MEMORY_ERROR_TYPE_UNCORRECTED)
ECC_BY_LOCATION = {
    "ecc_location_errors_total": nv.NVML_VOLATILE_ECC,
    "ecc_location_lifetime_errors_total": nv.NVML_AGGREGATE_ECC,
}
BAR1_KINDS = ("used", "total", "free")
THRESHOLDS = {
    ("gpu", "shutdown"): nv.NVML_TEMPERATURE_THRESHOLD_SHUTDOWN,
    ("gpu", "slowdown"): nv.NVML_TEMPERATURE_THRESHOLD_SLOWDOWN,
    ("gpu", "max_operating"): nv.NVML_TEMPERATURE_THRESHOLD_GPU_MAX,
    ("memory", "max_operating"): nv.NVML_TEMPERATURE_THRESHOLD_MEM_MAX,
}
# The last two reasons for holding the clocks down came with R615.
FIRST_DRIVER_WITH_ALL_REASONS, OLDER_REASONS = (615,), 9
# R570 took back a change that made PCIe throughput 1000 times smaller. NVIDIA does not say
# which builds before it had that change, so the unit of this branch is not known.
BRANCH_WITH_UNKNOWN_PCIE_UNIT = 565
# Checking the InfoROM reads the card's flash, so it is this much rarer than the rare readings.
INFOROM_RARITY = 20
# The sizes of a process's record: revision 1, revision 2, and that of early R535.
SHORT_RECORD, USUAL_RECORD, LONG_RECORD = 16, 24, 32

Steps = Iterator[Step | None]


class Traits(NamedTuple):
    """The facts about a GPU that its plan depends on."""

    handle: int
    links: int
    has_gpm: bool | None  # None if the library does not say.
    has_placeholder_pcie: bool


class NvmlSteps:
    """A maker of steps for one handle and one period. It gives None for a missing function."""

    def __init__(self, driver: OpenDriver, handle: int, period: float, vital: bool = False) -> None:
        self.version = driver.version
        self._symbols = driver.symbols
        self._handle = handle
        self._period = period
        self._vital = vital

    def __call__(
        self,
        shape: type[nvml.Call] | type[Peak],
        getter: str,
        *slots: int,
        of: tuple[int, ...] = (),
        scale: Scale = SAME,
        blocking: bool = False,
        verb: str = "Get",
    ) -> Step | None:
        """A step for `nvmlDevice<verb><getter>`, whose further arguments are `of`."""
        if not (function := self._symbols[f"nvmlDevice{verb}{getter}"]):
            return None
        return shape(
            function,
            self._handle,
            slots,
            of,
            scale=scale,
            period=self._period,
            vital=self._vital,
            blocking=blocking,
        )

    def batch(self, wanted: list[fields.NvmlField]) -> Step | None:
        if not (function := self._symbols["nvmlDeviceGetFieldValues"]):
            return None
        return nvml.Fields(function, self._handle, wanted, period=self._period, vital=self._vital)

    def gpm(self, metrics: list[fields.GpmMetric], instance: int = -1) -> Step | None:
        sample = "SampleGet" if instance < 0 else "MigSampleGet"
        names = ("SampleAlloc", "SampleFree", sample, "MetricsGet")
        functions = [self._symbols[f"nvmlGpm{name}"] for name in names]
        if not all(functions):
            return None
        return Gpm(functions, self._handle, metrics, instance=instance, period=self._period)

    def processes(self) -> Step | None:
        listers = []
        for kind in ("MPSCompute", "Compute", "Graphics"):
            for suffix in ("_v3", "_v2", ""):
                if function := self._symbols[f"nvmlDeviceGet{kind}RunningProcesses{suffix}"]:
                    listers.append((function, self._record_size(suffix), kind == "MPSCompute"))
                    break
        utilization = self._symbols["nvmlDeviceGetProcessUtilization"]
        return Processes(listers, utilization, self._handle, period=self._period)

    def _record_size(self, suffix: str) -> int:
        """Early R535 lengthened the record under the same names, until a new call took over."""
        if not suffix:
            return SHORT_RECORD
        is_early_r535 = (
            self.version[0] == 535
            and self._symbols["nvmlDeviceGetConfComputeMemSizeInfo"]
            and not self._symbols["nvmlDeviceGetRunningProcessDetailList"]
        )
        return LONG_RECORD if is_early_r535 else USUAL_RECORD

    def confidential_mode(self) -> Step | None:
        if not (state := self._symbols["nvmlSystemGetConfComputeState"]):
            return None
        return nvml.ConfidentialMode(state, slot("confidential_compute_mode"), period=self._period)

    def confidential_ready(self) -> Step | None:
        state = self._symbols["nvmlSystemGetConfComputeState"]
        ready = self._symbols["nvmlSystemGetConfComputeGpusReadyState"]
        if not (state and ready):
            return None
        target = slot("confidential_compute_ready")
        return nvml.ConfidentialReady(state, ready, target, period=self._period)


def _ecc(call: NvmlSteps, metric: str, counter: int) -> Steps:
    for name, kind in zip(ECC_TYPES, ECC_KINDS, strict=True):
        yield call(nvml.EccCount, "TotalEccErrors", slot(metric, name), of=(kind, counter))


def _every_cycle(call: NvmlSteps) -> Steps:
    busy = slot("utilization_ratio"), slot("memory_utilization_ratio")
    yield call(nvml.Utilization, "UtilizationRates", *busy, scale=PERCENT)
    memory = slot("memory_used_bytes"), slot("memory_total_bytes")
    yield call(nvml.MemoryV2, "MemoryInfo_v2", *memory, slot("memory_reserved_bytes"))
    yield call(nvml.Memory, "MemoryInfo", *memory)
    heat = slot("temperature_celsius", "gpu")
    yield call(nvml.UnsignedByKind, "Temperature", heat, of=(nv.NVML_TEMPERATURE_GPU,))
    yield call(nvml.TemperatureV, "TemperatureV", heat)
    yield call(nvml.Unsigned, "PowerUsage", slot("power_watts"), scale=MILLI)
    for name, clock in CLOCKS.items():
        target = slot("clock_hertz", name)
        yield call(nvml.UnsignedByKind, "ClockInfo", target, of=(clock,), scale=MEGA)
    reasons = [slot("throttle_mask"), *(slot("throttle_active", name) for name in THROTTLE_REASONS)]
    has_all = call.version >= FIRST_DRIVER_WITH_ALL_REASONS
    known = len(THROTTLE_REASONS) if has_all else OLDER_REASONS
    yield call(nvml.ClockReasons, "CurrentClocksEventReasons", *reasons, of=(known,))
    yield call(nvml.ClockReasons, "CurrentClocksThrottleReasons", *reasons, of=(known,))
    yield call.batch(fields.EVERY_CYCLE)
    yield from _ecc(call, "ecc_errors_total", nv.NVML_VOLATILE_ECC)
    yield call(nvml.Presence, "Name") or call(nvml.Presence, "UUID")


def _power(often: NvmlSteps, slow: NvmlSteps) -> Steps:
    limit = slot("power_limit_watts")
    yield from power.checked_against(
        slow(nvml.Unsigned, "EnforcedPowerLimit", limit, scale=MILLI),
        slow(nvml.Unsigned, "PowerManagementLimit", limit, scale=MILLI),
    )
    # The power buffer holds under 3 s, so it cannot wait for the slow readings.
    peak = slot("power_peak_watts")
    yield often(Peak, "Samples", peak, of=(nv.NVML_TOTAL_POWER_SAMPLES,), scale=MILLI)


def _slow(call: NvmlSteps) -> Steps:
    yield call(nvml.Unsigned, "PerformanceState", slot("performance_state"))
    yield call(nvml.Unsigned, "FanSpeed", slot("fan_speed_ratio"), scale=PERCENT)
    for name, engine in ENGINES.items():
        target = slot("video_utilization_ratio", name)
        yield call(nvml.FirstOfTwo, f"{engine}Utilization", target, scale=PERCENT)
    peak = slot("utilization_peak_ratio")
    yield call(Peak, "Samples", peak, of=(nv.NVML_GPU_UTILIZATION_SAMPLES,), scale=PERCENT)
    yield call(nvml.FirstOfTwo, "MigMode", slot("mig_enabled"))
    yield call.batch(fields.MEMORY_REPAIR + fields.REPLAYS)
    yield call.batch(fields.LIFETIME_ECC)
    yield call.batch(fields.time_throttled(call.version))
    yield call(nvml.ThermalMargin, "MarginTemperature", slot("temperature_margin_celsius"))
    rows = [field.slot for field in fields.MEMORY_REPAIR[:4]]
    yield call(nvml.RemappedRows, "RemappedRows", *rows)
    yield call(nvml.Unsigned, "RetiredPagesPendingStatus", slot("page_retirement_pending"))
    yield call(nvml.Unsigned, "PcieReplayCounter", slot("pcie_replays_total"))
    yield from _ecc(call, "ecc_lifetime_errors_total", nv.NVML_AGGREGATE_ECC)
    yield call(nvml.SramThreshold, "SramEccErrorStatus", slot("ecc_sram_threshold_exceeded"))
    yield call(nvml.Unsigned, "UnrepairableMemoryFlag_v1", slot("memory_unrepairable"))
    repairs = slot("repair_pending", "channel"), slot("repair_pending", "tpc")
    yield call(nvml.RepairStatus, "RepairStatus", *repairs)
    yield call.batch(fields.BANK_REPAIR)
    yield call.confidential_ready()


def _energy(call: NvmlSteps) -> Steps:
    """It follows the readings that health watches, so that a change there ends its pacing."""
    yield call.batch(fields.ENERGY)
    energy = slot("energy_joules_total")
    yield call(nvml.UnsignedLong, "TotalEnergyConsumption", energy, scale=MILLI)


def _links(call: NvmlSteps, links: int) -> Steps:
    for link in range(links):
        yield call(nvml.UnsignedByKind, "NvLinkState", slot("nvlink_up", link), of=(link,))
    errors = fields.of_links(fields.LINK_ERRORS, links) + (fields.ALL_LINKS if links else [])
    yield call.batch(errors + fields.sleeping_links(links))
    for table in (fields.NVLINK5_ERRORS, fields.LINK_TRAFFIC, fields.NVLINK5_TRAFFIC):
        yield call.batch(fields.of_links(table, links))
    fabric = slot("fabric_state"), slot("fabric_status"), slot("fabric_health")
    yield call(nvml.Fabric, "GpuFabricInfoV", *fabric, of=(3,))
    yield call(nvml.Fabric, "GpuFabricInfoV", *fabric, of=(2,))
    yield call(nvml.Fabric, "GpuFabricInfo", *fabric, of=(1,))


def _pcie_link(slow: NvmlSteps, rare: NvmlSteps) -> Steps:
    yield slow(nvml.Unsigned, "CurrPcieLinkGeneration", slot("pcie_link_generation"))
    yield slow(nvml.Unsigned, "CurrPcieLinkWidth", slot("pcie_link_width"))
    yield rare(nvml.Unsigned, "MaxPcieLinkGeneration", slot("pcie_link_max_generation"))
    yield rare(nvml.Unsigned, "MaxPcieLinkWidth", slot("pcie_link_max_width"))


def _activity(call: NvmlSteps, has_gpm: bool | None) -> Steps:
    """GPM, and unless that is sure to work, the older call for PCIe throughput."""
    gpm = None if has_gpm is False else call.gpm(fields.GPM_OF_DEVICE)
    # Where there is no utilisation, as under MIG, health takes the load from GPM.
    yield gpm and gpm.guided_by(slot("utilization_ratio"))
    if (has_gpm and gpm) or call.version[0] == BRANCH_WITH_UNKNOWN_PCIE_UNIT:
        return
    ways = {"transmit": nv.NVML_PCIE_UTIL_TX_BYTES, "receive": nv.NVML_PCIE_UTIL_RX_BYTES}
    for way, counter in ways.items():
        target = slot("pcie_throughput_bytes_per_second", way)
        yield call(
            nvml.UnsignedByKind, "PcieThroughput", target, of=(counter,), scale=KIBI, blocking=True
        )


def _constant(call: NvmlSteps) -> Steps:
    for labels, threshold in THRESHOLDS.items():
        target = slot("temperature_limit_celsius", *labels)
        yield call(nvml.UnsignedByKind, "TemperatureThreshold", target, of=(threshold,))
    yield call.batch(fields.MARGIN_LIMITS)
    for name, clock in CLOCKS.items():
        target = slot("clock_max_hertz", name)
        yield call(nvml.UnsignedByKind, "MaxClockInfo", target, of=(clock,), scale=MEGA)


def _extras(slow: NvmlSteps, rare: NvmlSteps) -> Steps:
    """The steps that run only if an output asks for their readings."""
    yield slow(
        nvml.Bar1Memory, "BAR1MemoryInfo", *(slot(f"bar1_{kind}_bytes") for kind in BAR1_KINDS)
    )
    yield slow.batch(fields.INSTANT_POWER)
    yield slow.batch(fields.FIRST_LINK)
    yield from map(slow.batch, fields.NVLINK5_TOTALS)
    video = (nv.NVML_CLOCK_VIDEO,)
    yield slow(nvml.UnsignedByKind, "ClockInfo", slot("video_clock_hertz"), of=video, scale=MEGA)
    for name in ("graphics", "memory"):
        target = slot("application_clock_hertz", name)
        yield rare(nvml.UnsignedByKind, "ApplicationsClock", target, of=(CLOCKS[name],), scale=MEGA)
    limits = slot("power_limit_min_watts"), slot("power_limit_max_watts")
    highest, default = slot("video_clock_max_hertz"), slot("power_limit_default_watts")
    yield from constants(
        rare(nvml.UnsignedByKind, "MaxClockInfo", highest, of=video, scale=MEGA),
        rare(nvml.BothOfTwo, "PowerManagementLimitConstraints", *limits, scale=MILLI),
        rare(nvml.Unsigned, "PowerManagementDefaultLimit", default, scale=MILLI),
    )
    yield rare(nvml.Unsigned, "PersistenceMode", slot("persistence_enabled"))
    yield rare(nvml.Unsigned, "ComputeMode", slot("compute_mode"))
    yield rare(nvml.FirstOfTwo, "AutoBoostedClocksEnabled", slot("auto_boost_enabled"))
    yield rare(nvml.Unsigned, "VirtualizationMode", slot("virtualization_mode"))
    yield rare.confidential_mode()
    modes = slot("ecc_enabled", "current"), slot("ecc_enabled", "pending")
    yield rare(nvml.BothOfTwo, "EccMode", *modes)
    for metric, counter in ECC_BY_LOCATION.items():
        for number, location in enumerate(ECC_LOCATIONS):
            for name, kind in zip(ECC_TYPES, ECC_KINDS, strict=True):
                target = slot(metric, location, name)
                which = (kind, counter, number)
                yield rare(nvml.EccCountByLocation, "MemoryErrorCounter", target, of=which)


def _requested(steps: Iterable[Step | None], extras: frozenset[str]) -> list[Step]:
    """The steps that give one of these readings."""
    return [
        step for step in present(steps) if any(SLOTS[at][0].name in extras for at in step.slots)
    ]


class GpuPlanner:
    """The maker of a GPU's plan. Its own steps keep their history while MIG instances change."""

    def __init__(self, driver: OpenDriver, traits: Traits) -> None:
        self._driver = driver
        self.traits = traits
        handle = traits.handle
        periods = driver.periods
        often, slow, rare, rarest = (
            NvmlSteps(driver, handle, period)
            for period in (0, periods.slow, periods.rare, INFOROM_RARITY * periods.rare)
        )
        inforom, requested = slot("inforom_corrupt"), slot("power_limit_requested_watts")
        self._slow = slow
        self._own = present(
            [
                *_every_cycle(NvmlSteps(driver, handle, 0, vital=True)),
                *_power(often, slow),
                *_activity(slow, traits.has_gpm),
                *_slow(slow),
                *(() if traits.has_placeholder_pcie else _pcie_link(slow, rare)),
                *_links(slow, traits.links),
                *_energy(slow),
                guided_by_memory(slow.processes()),
                rare(nvml.Unsigned, "PowerManagementLimit", requested, scale=MILLI),
                *constants(*_constant(rare)),
                *_requested(_extras(slow, rare), driver.extras),
                rarest(nvml.InforomCorrupt, "Inforom", inforom, verb="Validate", blocking=True),
            ]
        )

    def steps(self, mig_handles: dict[int, int]) -> list[Step]:
        """`mig_handles`: one MIG device of each GPU instance, in the device's order."""
        parts: list[Step | None] = []
        for position, (instance, handle) in enumerate(mig_handles.items()):
            call = NvmlSteps(self._driver, handle, self._driver.periods.slow)
            kinds = "used", "total", "reserved"
            memory = [slot(f"mig_memory_{kind}_bytes", position) for kind in kinds]
            parts.append(call(nvml.MemoryV2, "MemoryInfo_v2", *memory))
            parts.append(call(nvml.Memory, "MemoryInfo", *memory[:2]))
            bar1 = [slot(f"mig_bar1_{kind}_bytes", position) for kind in BAR1_KINDS]
            parts += _requested(
                [call(nvml.Bar1Memory, "BAR1MemoryInfo", *bar1)], self._driver.extras
            )
            if self.traits.has_gpm is not False:
                parts.append(self._slow.gpm(fields.gpm_of_instance(position), instance))
        return self._own + present(parts)
