"""Every NVIDIA reading through pynvml, written apart from the agent's plan.

`python -m tests.support.pynvml_oracle LIBRARY` prints a JSON list: {series: value} for each GPU.
With `--extras` it has the readings that the agent takes only on request, too. It only reads.
"""

import ctypes
import json
import sys
import time
from ctypes import byref

import pynvml as nv

from tests.support.agent import series_name

FIELD_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")
REASONS = {
    "idle": nv.nvmlClocksEventReasonGpuIdle,
    "application_clocks": nv.nvmlClocksEventReasonApplicationsClocksSetting,
    "sw_power_cap": nv.nvmlClocksEventReasonSwPowerCap,
    "hw_slowdown": nv.nvmlClocksEventReasonHwSlowdown,
    "sync_boost": nv.nvmlClocksEventReasonSyncBoost,
    "sw_thermal": nv.nvmlClocksEventReasonSwThermalSlowdown,
    "hw_thermal": nv.nvmlClocksEventReasonHwThermalSlowdown,
    "hw_power_brake": nv.nvmlClocksEventReasonHwPowerBrakeSlowdown,
    "display_clocks": nv.nvmlClocksEventReasonDisplayClockSetting,
}
R615_REASONS = {"board_limit": 0x200, "reliability": 0x400}
GPM = {"graphics": 1, "sm": 2, "sm_occupancy": 3, "tensor": 5, "dram": 10}
GPM |= {"fp64": 11, "fp32": 12, "fp16": 13, "integer": 4}
GPM |= {"tensor_dfma": 6, "tensor_hmma": 7, "tensor_imma": 9}
GPM |= {"pcie transmit": 20, "pcie receive": 21, "nvlink receive": 60, "nvlink transmit": 61}
TYPES = ("corrected", "uncorrected")
LOCATIONS = {"l1": "L1_CACHE", "l2": "L2_CACHE", "dram": "DRAM", "registers": "REGISTER_FILE"}
LOCATIONS |= {"texture": "TEXTURE_MEMORY", "shared": "TEXTURE_SHM", "cbu": "CBU", "sram": "SRAM"}


def ask(query, *arguments):
    try:
        return query(*arguments)
    except nv.NVMLError:
        return None


def summary_of(mask):
    bandwidth, recovery, route, timeout = (mask >> shift & 3 == 1 for shift in (0, 2, 4, 6))
    if route or timeout or mask >> 8 & 15 > 1:
        return 2
    if bandwidth or recovery:
        return 3
    return 1 if mask else None


class Gpu:
    def __init__(self, index):
        self.handle = nv.nvmlDeviceGetHandleByIndex(index)
        self.readings = {}

    def get(self, getter, *arguments):
        return ask(getattr(nv, f"nvmlDeviceGet{getter}"), self.handle, *arguments)

    def field(self, field, scope=0, member=None):
        answer = self.get("FieldValues", [(field, scope)])
        if answer is None or answer[0].nvmlReturn != nv.NVML_SUCCESS:
            return None
        return getattr(answer[0].value, member or FIELD_MEMBERS[answer[0].valueType])

    def put(self, name, value, scale=1, **labels):
        if value is not None:
            self.readings.setdefault(series_name(name, **labels), value * scale)

    def read(self, with_extras):
        if with_extras:
            self.extras()
        for part in (self.load, self.heat, self.clocks, self.memory_errors, self.links, self.mig):
            part()
        self.repairs()
        self.confidential_compute()
        self.processes()
        self.activity("activity_ratio", lambda sample: nv.nvmlGpmSampleGet(self.handle, sample))
        for counter, way in enumerate(("transmit", "receive")):
            sampled = self.get("PcieThroughput", counter)
            if not nv.nvmlSystemGetDriverVersion().startswith("565."):
                self.put("pcie_throughput_bytes_per_second", sampled, 1024, direction=way)
        return self.readings

    def bar1(self, handle, prefix="", **labels):
        if memory := ask(nv.nvmlDeviceGetBAR1MemoryInfo, handle):
            for kind in ("Total", "Used", "Free"):
                size = getattr(memory, f"bar1{kind}")
                self.put(f"{prefix}bar1_{kind.lower()}_bytes", size, **labels)

    def link_totals(self):
        for field, kind in enumerate(("replay", "recovery", "crc"), start=161):
            self.put("nvlink_first_link_errors_total", self.field(field), type=kind)
        events = "malformed overrun receive remote general integrity discard"
        events += " recovery_succeeded recovery_failed recovery"
        kinds = dict(enumerate(events.split(), start=206)) | {219: "effective", 221: "symbol"}
        for name, label, fields in (
            ("packets_total", "direction", {201: "transmit", 203: "receive"}),
            ("bytes_total", "direction", {202: "transmit", 204: "receive"}),
            ("events_total", "type", kinds),
            ("fec_total", "bin", dict(enumerate(range(16), start=235))),
            ("ber_code", "type", {220: "effective", 222: "symbol"}),
        ):
            for field, value in fields.items():
                self.put(f"nvlink_device_{name}", self.field(field, 0xFFFFFFFF), **{label: value})

    def extras(self):
        self.bar1(self.handle)
        for device, instance in self.instances():
            self.bar1(device, "mig_", gpu_instance=instance)
        self.put("power_instant_watts", self.field(186), 0.001)
        least, most = self.get("PowerManagementLimitConstraints") or (None, None)
        self.put("power_limit_min_watts", least, 0.001)
        self.put("power_limit_max_watts", most, 0.001)
        self.put("power_limit_default_watts", self.get("PowerManagementDefaultLimit"), 0.001)
        self.put("video_clock_hertz", self.get("ClockInfo", 3), 1e6)
        self.put("video_clock_max_hertz", self.get("MaxClockInfo", 3), 1e6)
        for number, clock in ((0, "graphics"), (2, "memory")):
            megahertz = self.get("ApplicationsClock", number)
            self.put("application_clock_hertz", megahertz, 1e6, clock=clock)
        self.put("persistence_enabled", self.get("PersistenceMode"))
        self.put("compute_mode", self.get("ComputeMode"))
        self.put("virtualization_mode", self.get("VirtualizationMode"))
        if boost := self.get("AutoBoostedClocksEnabled"):
            self.put("auto_boost_enabled", boost[0])
        if state := ask(nv.nvmlSystemGetConfComputeState):
            self.put("confidential_compute_mode", state.ccFeature)
        self.link_totals()
        for when, mode in zip(("current", "pending"), self.get("EccMode") or (), strict=False):
            self.put("ecc_enabled", mode, when=when)
        for location, constant in LOCATIONS.items():
            place = getattr(nv, f"NVML_MEMORY_LOCATION_{constant}")
            for number, kind in enumerate(TYPES):
                for counter, name in enumerate(("errors", "lifetime_errors")):
                    count = self.get("MemoryErrorCounter", number, counter, place)
                    self.put(f"ecc_location_{name}_total", count, location=location, type=kind)

    def load(self):
        if rates := self.get("UtilizationRates"):
            self.put("utilization_ratio", rates.gpu, 0.01)
            self.put("memory_utilization_ratio", rates.memory, 0.01)
        engines = {"encoder": "Encoder", "decoder": "Decoder", "jpeg": "Jpg", "ofa": "Ofa"}
        for engine, getter in engines.items():
            if answer := self.get(f"{getter}Utilization"):
                self.put("video_utilization_ratio", answer[0], 0.01, engine=engine)
        if memory := self.get("MemoryInfo", nv.nvmlMemory_v2) or self.get("MemoryInfo"):
            for name in ("used", "total", "reserved"):
                self.put(f"memory_{name}_bytes", getattr(memory, name, None))
        self.put("power_watts", self.get("PowerUsage"), 0.001)
        self.put("power_limit_watts", self.get("EnforcedPowerLimit"), 0.001)
        self.put("power_limit_requested_watts", self.get("PowerManagementLimit"), 0.001)
        self.put("energy_joules_total", self.get("TotalEnergyConsumption"), 0.001)
        for name, kind, scale in (
            ("power_peak_watts", nv.NVML_TOTAL_POWER_SAMPLES, 0.001),
            ("utilization_peak_ratio", nv.NVML_GPU_UTILIZATION_SAMPLES, 0.01),
        ):
            if answer := self.get("Samples", kind, int((time.time() - 30) * 1e6)):
                values = [sample.sampleValue.uiVal for sample in answer[1]]
                self.put(name, max(values, default=None), scale)

    def heat(self):
        self.put("temperature_celsius", self.get("Temperature", 0), sensor="gpu")
        self.put("temperature_celsius", self.field(82, member="uiVal") or None, sensor="memory")
        self.put("temperature_margin_celsius", self.get("MarginTemperature"))
        self.put("fan_speed_ratio", self.get("FanSpeed"), 0.01)
        limits = ("shutdown", "slowdown", "max_operating", "max_operating")
        for number, limit in enumerate(limits):
            labels = {"sensor": "memory" if number == 2 else "gpu", "limit": limit}
            threshold = self.get("TemperatureThreshold", number) or None
            self.put("temperature_limit_celsius", threshold, **labels)
            self.put("temperature_margin_limit_celsius", self.field(193 + number), **labels)

    def clocks(self):
        for number, clock in enumerate(("graphics", "sm", "memory")):
            self.put("clock_hertz", self.get("ClockInfo", number), 1e6, clock=clock)
            self.put("clock_max_hertz", self.get("MaxClockInfo", number), 1e6, clock=clock)
        state = self.get("PerformanceState")
        self.put("performance_state", None if state == nv.NVML_PSTATE_UNKNOWN else state)
        if (mask := self.get("CurrentClocksEventReasons")) is not None:
            self.put("throttle_mask", mask)
            is_r615 = int(nv.nvmlSystemGetDriverVersion().partition(".")[0]) >= 615
            for reason, bit in R615_REASONS.items():
                if is_r615 or mask & bit:
                    self.put("throttle_active", bool(mask & bit), reason=reason)
            for reason, bit in REASONS.items():
                self.put("throttle_active", bool(mask & bit), reason=reason)
        reasons = "sw_power_cap thermal sync_boost board_limit low_utilization reliability"
        fields = dict(enumerate(reasons.split(), start=74))
        if [int(part) for part in nv.nvmlSystemGetDriverVersion().split(".")] >= [580, 82]:
            fields |= {269: "sw_thermal", 270: "hw_thermal", 271: "hw_power_brake"}
        for field, reason in fields.items():
            self.put("throttle_seconds_total", self.field(field), 1e-9, reason=reason)

    def memory_errors(self):
        rows = self.get("RemappedRows") or [self.field(field) for field in range(142, 146)]
        for number, kind in enumerate(TYPES):
            self.put("ecc_errors_total", self.get("TotalEccErrors", number, 0), type=kind)
            self.put("ecc_lifetime_errors_total", self.get("TotalEccErrors", number, 1), type=kind)
            self.put("remapped_rows", rows[number], type=kind)
            self.put("retired_pages", self.field(29 + number), type=kind)
        self.put("row_remap_pending", rows[2])
        self.put("row_remap_failed", rows[3])
        self.put("page_retirement_pending", self.get("RetiredPagesPendingStatus"))
        self.put("recovery_action", self.field(230))
        sram = nv.c_nvmlEccSramErrorStatus_v1_t()
        if self.get("SramEccErrorStatus", byref(sram)) is not None:
            self.put("ecc_sram_threshold_exceeded", sram.bThresholdExceeded)

    def call(self, name, *arguments):
        """A function's return code, for those that pynvml wraps differently in each release."""
        function = getattr(nv.nvmlLib, name, None)
        return function(*arguments) if function else nv.NVML_ERROR_FUNCTION_NOT_FOUND

    def repairs(self):
        flag = ctypes.c_uint()
        if not self.call("nvmlDeviceGetUnrepairableMemoryFlag_v1", self.handle, byref(flag)):
            self.put("memory_unrepairable", flag.value)
        status = (ctypes.c_uint * 3)(nv.nvmlRepairStatus_v1)
        if not self.call("nvmlDeviceGetRepairStatus", self.handle, status):
            self.put("repair_pending", status[1], part="channel")
            self.put("repair_pending", status[2], part="tpc")
        self.put("repair_pending", self.field(307), part="bank")
        code = self.call("nvmlDeviceValidateInforom", self.handle)
        self.put("inforom_corrupt", {0: 0, nv.NVML_ERROR_CORRUPTED_INFOROM: 1}.get(code))

    def confidential_compute(self):
        state = ask(nv.nvmlSystemGetConfComputeState)
        if state and state.ccFeature == nv.NVML_CC_SYSTEM_FEATURE_ENABLED:
            self.put("confidential_compute_ready", ask(nv.nvmlSystemGetConfComputeGpusReadyState))

    def links(self):
        least = self.get("MaxPcieLinkGeneration") == self.get("CurrPcieLinkWidth") == 1
        is_placeholder = least and not self.get("MemoryInfo")
        for name, getter in () if is_placeholder else (("", "Curr"), ("max_", "Max")):
            self.put(f"pcie_link_{name}generation", self.get(f"{getter}PcieLinkGeneration"))
            self.put(f"pcie_link_{name}width", self.get(f"{getter}PcieLinkWidth"))
        self.put("pcie_replays_total", self.get("PcieReplayCounter"))
        for kind, field in {"crc_flit": 38, "crc_data": 45, "replay": 52, "recovery": 59}.items():
            self.put("nvlink_device_errors_total", self.field(field), type=kind)
        errors = {161: "replay", 162: "recovery", 163: "crc"}
        errors |= {215: "recovery", 208: "receive", 221: "symbol"}
        count = self.field(91)
        for link in range(18 if count is None else count):
            if (state := self.get("NvLinkState", link)) is None:
                continue
            self.put("nvlink_up", state, link=link)
            self.put("nvlink_asleep", self.field(165, link) == 2 or None, link=link)
            for direction, kib, exact in (("transmit", 138, 202), ("receive", 139, 204)):
                labels = {"link": link, "direction": direction}
                self.put("nvlink_bytes_total", self.field(kib, link), 1024, **labels)
                self.put("nvlink_bytes_total", self.field(exact, link), **labels)
            for field, kind in errors.items():
                self.put("nvlink_errors_total", self.field(field, link), link=link, type=kind)
        for info in (nv.c_nvmlGpuFabricInfo_v3_t(), nv.c_nvmlGpuFabricInfo_v2_t()):
            if self.get("GpuFabricInfoV", byref(info)) is not None and info.state:
                self.put("fabric_state", info.state)
                if info.state == nv.NVML_GPU_FABRIC_STATE_COMPLETED:
                    self.put("fabric_status", info.status)
                    self.put("fabric_health", getattr(info, "healthSummary", 0) or None)
                    self.put("fabric_health", summary_of(info.healthMask))

    def instances(self):
        """(MIG device, its GPU instance) for each."""
        mode = self.get("MigMode")
        for index in range(self.get("MaxMigDeviceCount") if mode and mode[0] else 0):
            if device := self.get("MigDeviceHandleByIndex", index):
                yield device, nv.nvmlDeviceGetGpuInstanceId(device)

    def mig(self):
        mode = self.get("MigMode")
        self.put("mig_enabled", mode and mode[0])
        for device, instance in self.instances():
            if memory := ask(nv.nvmlDeviceGetMemoryInfo, device, nv.nvmlMemory_v2):
                for kind in ("used", "total", "reserved"):
                    size = getattr(memory, kind)
                    self.put(f"mig_memory_{kind}_bytes", size, gpu_instance=instance)
            self.activity(
                "mig_activity_ratio",
                lambda sample, id_=instance: nv.nvmlGpmMigSampleGet(self.handle, id_, sample),
                gpu_instance=instance,
            )

    def activity(self, name, take, **labels):
        samples = [ask(nv.nvmlGpmSampleAlloc), ask(nv.nvmlGpmSampleAlloc)]
        if None in samples or ask(take, samples[0]) is None:
            return
        time.sleep(0.12)
        take(samples[1])
        query = nv.c_nvmlGpmMetricsGet_t()
        query.version, query.numMetrics = nv.NVML_GPM_METRICS_GET_VERSION, len(GPM)
        query.sample1, query.sample2 = samples
        for metric, number in zip(query.metrics, GPM.values(), strict=False):
            metric.metricId = number
        nv.nvmlGpmMetricsGet(query)
        for metric, unit in zip(query.metrics, GPM, strict=False):
            value = None if metric.nvmlReturn else metric.value
            bus, _, way = unit.partition(" ")
            if not way:
                self.put(name, value, 0.01, unit=unit, **labels)
            elif not labels:
                self.put(f"{bus}_throughput_bytes_per_second", value, 2**20, direction=way)
        for sample in samples:
            nv.nvmlGpmSampleFree(sample)

    def processes(self):
        try:
            samples = nv.nvmlDeviceGetProcessUtilization(self.handle, int(time.time() * 1e6 - 5e6))
        except nv.NVMLError as error:
            samples = [] if error.value == nv.NVML_ERROR_NOT_FOUND else None
        seen = set()
        for kind in ("MPSCompute", "Compute", "Graphics"):
            for process in self.get(f"{kind}RunningProcesses") or []:
                labels = {"pid": process.pid}
                if samples is not None:
                    busy = [sample.smUtil for sample in samples if sample.pid == process.pid] or [0]
                    is_servers_work = kind == "MPSCompute" and samples and not any(busy)
                    if not (is_servers_work or process.pid in seen):
                        self.put("process_utilization_ratio", sum(busy) / len(busy), 0.01, **labels)
                seen.add(process.pid)
                if process.gpuInstanceId != 0xFFFFFFFF:
                    labels["gpu_instance"] = process.gpuInstanceId
                self.put("process_memory_used_bytes", process.usedGpuMemory, **labels)


if __name__ == "__main__":
    nv.nvmlLib = ctypes.CDLL(sys.argv[1])
    nv.nvmlInit()
    gpus = map(Gpu, range(nv.nvmlDeviceGetCount()))
    print(json.dumps([gpu.read("--extras" in sys.argv) for gpu in gpus]))
    nv.nvmlShutdown()
