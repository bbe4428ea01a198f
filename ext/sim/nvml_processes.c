/* Simulated NVML: the processes on a GPU. */
#include <string.h>

#include "nvml_sim.h"

enum { MAX_PROCESSES = LENGTH(((sim_device *)0)->processes) };

static nvmlReturn_t list_processes(nvmlDevice_t device, const sim_device *gpu, int mps_clients,
                                   unsigned *count, nvmlProcessInfo_v2_t *processes) {
    unsigned room = *count;
    size_t stride = sizeof *processes + (nvml_node()->long_process_records ? 8 : 0);
    *count = 0;
    EACH_PROCESS(found, gpu) {
        if (device->instance && device->instance->id != found->instance) continue;
        if (found->is_mps_client != mps_clients) continue;
        nvmlProcessInfo_v2_t record = {
            (unsigned)found->pid,
            found->memory == ABSENT ? ~0ull : (unsigned long long)found->memory,
            (unsigned)found->instance, found->instance < 0 ? ~0u : 0};
        if (*count < room) {
            char *place = (char *)processes + *count * stride;
            memset(place, 0, stride);
            memcpy(place, &record, sizeof record);
        }
        ++*count;
    }
    return *count > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *count,
                                                     nvmlProcessInfo_v2_t *processes) {
    ENTER(device);
    return list_processes(device, gpu, 0, count, processes);
}

nvmlReturn_t nvmlDeviceGetMPSComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *count,
                                                        nvmlProcessInfo_v2_t *processes) {
    ENTER(device);
    return list_processes(device, gpu, 1, count, processes);
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses(nvmlDevice_t device, unsigned *count,
                                                  nvmlProcessInfo_v1_t *processes) {
    nvmlProcessInfo_v2_t found[MAX_PROCESSES];
    if (*count > MAX_PROCESSES) *count = MAX_PROCESSES;
    nvmlReturn_t code = nvmlDeviceGetComputeRunningProcesses_v3(device, count, found);
    for (unsigned position = 0; code == NVML_SUCCESS && position < *count; position++)
        processes[position] = (nvmlProcessInfo_v1_t){found[position].pid, found[position].usedGpuMemory};
    return code;
}

nvmlReturn_t nvmlDeviceGetGraphicsRunningProcesses_v3(nvmlDevice_t device, unsigned *count,
                                                      nvmlProcessInfo_v2_t *processes) {
    (void)processes;
    ENTER(device);
    ANSWER(count, 0);
}

nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t device,
                                             nvmlProcessUtilizationSample_t *samples,
                                             unsigned *count, unsigned long long since) {
    ENTER(device);
    REQUIRE(gpu->mig_mode != 1);
    unsigned long long now = (unsigned long long)sim_wall_us();
    unsigned room = samples ? *count : 0;
    *count = 0;
    EACH_PROCESS(found, gpu) {
        if (found->utilization == 0 || now <= since) continue;
        if (*count < room)
            samples[*count] = (nvmlProcessUtilizationSample_t){
                .pid = (unsigned)found->pid,
                .timeStamp = now,
                .smUtil = (unsigned)sim_gauge(gpu, found->utilization)};
        ++*count;
    }
    if (*count == 0) return NVML_ERROR_NOT_FOUND;
    return *count > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

/* The agent only looks for these two symbols, to recognise early R535's longer process records. */
nvmlReturn_t nvmlDeviceGetConfComputeMemSizeInfo(nvmlDevice_t device,
                                                 nvmlConfComputeMemSizeInfo_t *sizes) {
    (void)sizes;
    ENTER(device);
    return NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetRunningProcessDetailList(nvmlDevice_t device,
                                                   nvmlProcessDetailList_t *list) {
    (void)list;
    ENTER(device);
    return NVML_ERROR_NOT_SUPPORTED;
}
