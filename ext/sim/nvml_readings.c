/* Simulated NVML: the calls that each give one present reading. */
#include <string.h>

#include "nvml_sim.h"

#define READING(function, type, reading)                                                           \
    nvmlReturn_t function(nvmlDevice_t device, type *out) {                                        \
        ENTER(device);                                                                             \
        ANSWER(out, reading);                                                                      \
    }

#define ENGINE(function, reading)                                                                  \
    nvmlReturn_t function(nvmlDevice_t device, unsigned *percent, unsigned *period_us) {           \
        ENTER(device);                                                                             \
        *period_us = 200000;                                                                       \
        ANSWER(percent, unless_mig(gpu, reading));                                                 \
    }

READING(nvmlDeviceGetPowerUsage, unsigned, sim_gauge(gpu, gpu->power))
READING(nvmlDeviceGetEnforcedPowerLimit, unsigned, gpu->power_limit)
READING(nvmlDeviceGetPowerManagementLimit, unsigned, gpu->power_limit)
READING(nvmlDeviceGetTotalEnergyConsumption, unsigned long long, energy_of(gpu))
READING(nvmlDeviceGetFanSpeed, unsigned, gpu->fan)
READING(nvmlDeviceGetPerformanceState, unsigned, gpu->pstate)
READING(nvmlDeviceGetCurrentClocksEventReasons, unsigned long long, gpu->throttle_reasons)
READING(nvmlDeviceGetCurrentClocksThrottleReasons, unsigned long long, gpu->throttle_reasons)
READING(nvmlDeviceGetCurrPcieLinkGeneration, unsigned, gpu->pcie_generation)
READING(nvmlDeviceGetMaxPcieLinkGeneration, unsigned, gpu->pcie_max_generation)
READING(nvmlDeviceGetCurrPcieLinkWidth, unsigned, gpu->pcie_width)
READING(nvmlDeviceGetMaxPcieLinkWidth, unsigned, gpu->pcie_max_width)
READING(nvmlDeviceGetPcieReplayCounter, unsigned, gpu->pcie_replays)
READING(nvmlDeviceGetRetiredPagesPendingStatus, unsigned, gpu->retired_pending)
ENGINE(nvmlDeviceGetEncoderUtilization, gpu->encoder)
ENGINE(nvmlDeviceGetDecoderUtilization, gpu->decoder)
ENGINE(nvmlDeviceGetJpgUtilization, gpu->jpeg)
ENGINE(nvmlDeviceGetOfaUtilization, gpu->ofa)

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *rates) {
    ENTER(device);
    gpu->cycles++; /* The agent asks this once in every cycle. */
    rates->memory = (unsigned)unless_mig(gpu, gpu->memory_utilization);
    ANSWER(&rates->gpu, unless_mig(gpu, sim_utilization(gpu)));
}

static nvmlReturn_t read_memory(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
    ENTER_AS("nvmlDeviceGetMemoryInfo", device, true);
    sim_part *part = device->instance;
    REQUIRE(gpu->memory_total != ABSENT);
    memory->total = (unsigned long long)(part ? part->memory_total : gpu->memory_total);
    memory->used = (unsigned long long)(part ? part->memory_used : gpu->memory_used);
    memory->reserved = (unsigned long long)(part ? 0 : gpu->memory_reserved);
    memory->free = memory->total - memory->used - memory->reserved;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
    if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    return read_memory(device, memory);
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
    nvmlMemory_v2_t full;
    nvmlReturn_t code = read_memory(device, &full);
    if (code == NVML_SUCCESS)
        *memory = (nvmlMemory_t){full.total, full.free, full.used + full.reserved};
    return code;
}

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, unsigned sensor, unsigned *celsius) {
    ENTER(device);
    if (sensor != NVML_TEMPERATURE_GPU) return NVML_ERROR_INVALID_ARGUMENT;
    ANSWER(celsius, sim_gauge(gpu, gpu->temperature));
}

nvmlReturn_t nvmlDeviceGetTemperatureV(nvmlDevice_t device, nvmlTemperature_v1_t *sensor) {
    if (sensor->version != nvmlTemperature_v1) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    return nvmlDeviceGetTemperature(device, sensor->sensorType, (unsigned *)&sensor->temperature);
}

nvmlReturn_t nvmlDeviceGetTemperatureThreshold(nvmlDevice_t device, unsigned kind,
                                               unsigned *celsius) {
    ENTER(device);
    int64_t limits[] = {gpu->shutdown_temperature, gpu->slowdown_temperature,
                        gpu->max_memory_temperature, gpu->max_temperature};
    REQUIRE(kind < 4 && gpu->hides_limits != 1);
    ANSWER(celsius, limits[kind]);
}

nvmlReturn_t nvmlDeviceGetMarginTemperature(nvmlDevice_t device,
                                            nvmlMarginTemperature_v1_t *margin) {
    ENTER(device);
    if (margin->version != nvmlMarginTemperature_v1) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    REQUIRE(gpu->reports_margin && gpu->temperature != ABSENT);
    ANSWER(&margin->marginTemperature, gpu->max_temperature - sim_gauge(gpu, gpu->temperature));
}

/* Clock types: graphics, SM, memory, video. */
nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, unsigned type, unsigned *megahertz) {
    ENTER(device);
    if (type > 3) return NVML_ERROR_INVALID_ARGUMENT;
    int64_t core = sim_gauge(gpu, gpu->core_clock);
    int64_t clocks[] = {core, core, gpu->memory_clock, gpu->video_clock};
    ANSWER(megahertz, clocks[type]);
}

nvmlReturn_t nvmlDeviceGetMaxClockInfo(nvmlDevice_t device, unsigned type, unsigned *megahertz) {
    ENTER(device);
    if (type > 3) return NVML_ERROR_INVALID_ARGUMENT;
    int64_t core = gpu->max_core_clock;
    int64_t clocks[] = {core, core, gpu->max_memory_clock, gpu->max_video_clock};
    ANSWER(megahertz, clocks[type]);
}

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, unsigned uncorrected,
                                         unsigned lifetime, unsigned long long *count) {
    ENTER(device);
    if (uncorrected > 1 || lifetime > 1) return NVML_ERROR_INVALID_ARGUMENT;
    ANSWER(count, ecc_errors_of(gpu, uncorrected, lifetime));
}

nvmlReturn_t nvmlDeviceGetSramEccErrorStatus(nvmlDevice_t device,
                                             nvmlEccSramErrorStatus_v1_t *status) {
    ENTER(device);
    if (status->version != nvmlEccSramErrorStatus_v1) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    *status = (nvmlEccSramErrorStatus_v1_t){.version = nvmlEccSramErrorStatus_v1};
    ANSWER(&status->bThresholdExceeded, gpu->sram_threshold);
}

nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t device, unsigned *corrected,
                                       unsigned *uncorrected, unsigned *pending, unsigned *failed) {
    ENTER(device);
    *uncorrected = (unsigned)gpu->remapped_uncorrected;
    *pending = (unsigned)gpu->remap_pending;
    *failed = (unsigned)gpu->remap_failed;
    ANSWER(corrected, unless_instances(gpu, gpu->remapped_corrected));
}

nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned link, unsigned *active) {
    ENTER(device);
    REQUIRE(gpu->link_count);
    if (link >= gpu->link_count) return NVML_ERROR_INVALID_ARGUMENT;
    ANSWER(active, gpu->links[link].state);
}

/* The real call counts for 20 ms. */
nvmlReturn_t nvmlDeviceGetPcieThroughput(nvmlDevice_t device, unsigned counter, unsigned *kib) {
    ENTER(device);
    sim_sleep_us(20100);
    ANSWER(kib, counter ? gpu->pcie_received : gpu->pcie_sent);
}

nvmlReturn_t nvmlDeviceGetGpuFabricInfo(nvmlDevice_t device, nvmlGpuFabricInfo_t *info) {
    ENTER(device);
    *info = (nvmlGpuFabricInfo_t){.status = (unsigned)gpu->fabric_status};
    ANSWER(&info->state, gpu->fabric_state);
}

nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t device, nvmlGpuFabricInfo_v3_t *info) {
    ENTER(device);
    unsigned version = info->version;
    if (version != nvmlGpuFabricInfo_v2 && version != nvmlGpuFabricInfo_v3)
        return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    if (gpu->fabric_revision > 0 && version >> 24 > gpu->fabric_revision)
        return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    memset(info, 0, version & 0xffffff);
    if (gpu->fabric_health_mask != ABSENT) info->healthMask = (unsigned)gpu->fabric_health_mask;
    info->version = version;
    info->status = (unsigned)gpu->fabric_status;
    if (version == nvmlGpuFabricInfo_v3) info->healthSummary = (unsigned char)gpu->fabric_health;
    ANSWER(&info->state, gpu->fabric_state);
}

nvmlReturn_t nvmlDeviceGetUnrepairableMemoryFlag_v1(nvmlDevice_t device,
                                                    nvmlUnrepairableMemoryStatus_v1_t *status) {
    ENTER(device);
    ANSWER(&status->bUnrepairableMemory, gpu->memory_unrepairable);
}

nvmlReturn_t nvmlDeviceGetRepairStatus(nvmlDevice_t device, nvmlRepairStatus_v1_t *status) {
    ENTER(device);
    if (status->version != nvmlRepairStatus_v1) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    REQUIRE(gpu->channel_repair_pending != ABSENT || gpu->tpc_repair_pending != ABSENT);
    status->bChannelRepairPending = gpu->channel_repair_pending == 1;
    status->bTpcRepairPending = gpu->tpc_repair_pending == 1;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceValidateInforom(nvmlDevice_t device) {
    ENTER(device);
    REQUIRE(gpu->inforom_corrupt != ABSENT);
    return gpu->inforom_corrupt ? NVML_ERROR_CORRUPTED_INFOROM : NVML_SUCCESS;
}

nvmlReturn_t nvmlSystemGetConfComputeState(nvmlConfComputeSystemState_t *state) {
    if (!nvml_node()) return NVML_ERROR_UNINITIALIZED;
    memset(state, 0, sizeof *state);
    ANSWER(&state->ccFeature, nvml_node()->confidential_compute);
}

/* As the real driver does, it says "not ready" where confidential computing is off. */
nvmlReturn_t nvmlSystemGetConfComputeGpusReadyState(unsigned *ready) {
    if (!nvml_node()) return NVML_ERROR_UNINITIALIZED;
    ANSWER(ready, nvml_node()->confidential_compute_ready);
}
