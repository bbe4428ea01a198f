/* Simulated NVML: the calls that are made only for a list of dcgm-exporter's fields. */
#include <stdio.h>

#include "nvml_sim.h"

enum { MIG_SLICES = 8 };

/* A MIG instance has a slice of its GPU's BAR1 memory. */
nvmlReturn_t nvmlDeviceGetBAR1MemoryInfo(nvmlDevice_t device, nvmlBAR1Memory_t *memory) {
    ENTER(device);
    REQUIRE(gpu->bar1_total != ABSENT);
    sim_part *part = device->instance;
    memory->bar1Total = (unsigned long long)(gpu->bar1_total / (part ? MIG_SLICES : 1));
    memory->bar1Used = (unsigned long long)(part ? part->id << 20 : gpu->bar1_used);
    memory->bar1Free = memory->bar1Total - memory->bar1Used;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPowerManagementLimitConstraints(nvmlDevice_t device, unsigned *least,
                                                          unsigned *most) {
    ENTER(device);
    *least = (unsigned)gpu->min_power_limit;
    ANSWER(most, gpu->max_power_limit);
}

nvmlReturn_t nvmlDeviceGetPowerManagementDefaultLimit(nvmlDevice_t device, unsigned *limit) {
    ENTER(device);
    ANSWER(limit, gpu->default_power_limit);
}

/* Clock types: graphics, SM, memory. Drivers that have dropped these clocks say so. */
nvmlReturn_t nvmlDeviceGetApplicationsClock(nvmlDevice_t device, unsigned type,
                                            unsigned *megahertz) {
    ENTER(device);
    if (gpu->application_core_clock == ABSENT) return NVML_ERROR_DEPRECATED;
    REQUIRE(type <= 2);
    ANSWER(megahertz, type == 2 ? gpu->application_memory_clock : gpu->application_core_clock);
}

nvmlReturn_t nvmlDeviceGetPersistenceMode(nvmlDevice_t device, unsigned *mode) {
    ENTER(device);
    ANSWER(mode, gpu->persistence_mode);
}

nvmlReturn_t nvmlDeviceGetComputeMode(nvmlDevice_t device, unsigned *mode) {
    ENTER(device);
    ANSWER(mode, gpu->compute_mode);
}

nvmlReturn_t nvmlDeviceGetAutoBoostedClocksEnabled(nvmlDevice_t device, unsigned *enabled,
                                                   unsigned *by_default) {
    ENTER(device);
    *by_default = 1;
    ANSWER(enabled, gpu->auto_boost);
}

nvmlReturn_t nvmlDeviceGetEccMode(nvmlDevice_t device, unsigned *current, unsigned *pending) {
    ENTER(device);
    *pending = (unsigned)gpu->pending_ecc_mode;
    ANSWER(current, gpu->ecc_mode);
}

/* From Turing on there are two locations. A third of the errors are the SRAM's. */
nvmlReturn_t nvmlDeviceGetMemoryErrorCounter(nvmlDevice_t device, unsigned uncorrected,
                                             unsigned lifetime, unsigned location,
                                             unsigned long long *count) {
    ENTER(device);
    if (uncorrected > 1 || lifetime > 1) return NVML_ERROR_INVALID_ARGUMENT;
    int64_t total = ecc_errors_of(gpu, uncorrected, lifetime);
    REQUIRE(total != ABSENT);
    REQUIRE(location == NVML_MEMORY_LOCATION_DRAM || location == NVML_MEMORY_LOCATION_SRAM);
    ANSWER(count, location == NVML_MEMORY_LOCATION_SRAM ? total / 3 : total - total / 3);
}

/* The state holds it as one number, as in "sm_90". */
nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t device, int *major, int *minor) {
    ENTER_BASIC(device);
    REQUIRE(gpu->compute_capability != ABSENT);
    *minor = (int)(gpu->compute_capability % 10);
    ANSWER(major, gpu->compute_capability / 10);
}

/* Like the real cards, these have no power object in their InfoROM. */
nvmlReturn_t nvmlDeviceGetInforomVersion(nvmlDevice_t device, unsigned object, char *version,
                                         unsigned size) {
    ENTER(device);
    REQUIRE(gpu->ecc_mode != ABSENT && (object == NVML_INFOROM_OEM || object == NVML_INFOROM_ECC));
    sim_copy_text(version, size, object == NVML_INFOROM_OEM ? "2.1" : "7.16");
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetInforomImageVersion(nvmlDevice_t device, char *version, unsigned size) {
    ENTER(device);
    REQUIRE(gpu->ecc_mode != ABSENT);
    sim_copy_text(version, size, "G000.0200.00.01");
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlSystemGetCudaDriverVersion_v2(int *version) {
    if (!nvml_node()) return NVML_ERROR_UNINITIALIZED;
    ANSWER(version, nvml_node()->cuda_version);
}

/* CUDA's major version, and then the driver's. */
nvmlReturn_t nvmlSystemGetNVMLVersion(char *version, unsigned size) {
    const sim_node *node = nvml_node();
    if (!node) return NVML_ERROR_UNINITIALIZED;
    REQUIRE(node->cuda_version != ABSENT);
    snprintf(version, size, "%d.%s", (int)(node->cuda_version / 1000), node->driver_version);
    return NVML_SUCCESS;
}

/* A fault of either GPU affects this call. */
nvmlReturn_t nvmlDeviceGetP2PStatus(nvmlDevice_t device, nvmlDevice_t peer, unsigned capability,
                                    unsigned *status) {
    ENTER(device);
    nvmlReturn_t peer_entered = nvml_enter(peer, __func__, false);
    if (peer_entered != NVML_SUCCESS) return peer_entered;
    REQUIRE(capability == NVML_P2P_CAPS_INDEX_NVLINK);
    int64_t by_links = gpu->link_count ? NVML_P2P_STATUS_OK : NVML_P2P_STATUS_NOT_SUPPORTED;
    int64_t chosen = gpu->p2p_status != ABSENT ? gpu->p2p_status : peer->gpu->p2p_status;
    ANSWER(status, chosen != ABSENT ? chosen : by_links);
}
