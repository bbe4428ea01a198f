/* Simulated NVML: start-up, handles, identity, MIG and events. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "nvml_sim.h"

enum { MAX_DEVICES = 64, MAX_INSTANCES = 8, XID_EVENT = 8, NVIDIA_BRAND = 14 };
enum { BARE_METAL = 0, VGPU_GUEST = 2 };

struct nvmlEventSet_st {
    sim_events events;
    unsigned long long wanted[MAX_DEVICES];
};

static sim_node *node;
static int users;
static struct nvmlDevice_st gpus[MAX_DEVICES], instances[MAX_DEVICES][MAX_INSTANCES];

sim_node *nvml_node(void) { return users ? node : NULL; }

nvmlReturn_t nvml_enter(nvmlDevice_t device, const char *function, bool basic) {
    if (!users) return NVML_ERROR_UNINITIALIZED;
    if (!device) return NVML_ERROR_INVALID_ARGUMENT;
    int fault = sim_enter(device->gpu);
    if (fault == FAULT_LOST) return NVML_ERROR_GPU_IS_LOST;
    if (fault == FAULT_ERROR) return NVML_ERROR_UNKNOWN;
    if (device->instance && device->instance - device->gpu->parts >= device->gpu->part_count)
        return NVML_ERROR_INVALID_ARGUMENT;
    return sim_error_code(device->gpu, function, basic);
}

nvmlReturn_t nvmlInitWithFlags(unsigned flags) {
    (void)flags;
    sim_node *found = sim_open("nvidia");
    if (!found) return NVML_ERROR_DRIVER_NOT_LOADED;
    node = found;
    if (sim_suffer(&node->init_fault)) return NVML_ERROR_UNKNOWN;
    if (node->init_code) return (nvmlReturn_t)node->init_code;
    for (unsigned index = 0; index < MAX_DEVICES; index++) {
        sim_device *gpu = &node->devices[index];
        gpus[index] = (struct nvmlDevice_st){gpu, NULL, index};
        for (int part = 0; part < MAX_INSTANCES; part++)
            instances[index][part] = (struct nvmlDevice_st){gpu, &gpu->parts[part], index};
    }
    users++;
    __atomic_add_fetch(&node->inits, 1, __ATOMIC_RELAXED);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlInit_v2(void) { return nvmlInitWithFlags(0); }

nvmlReturn_t nvmlShutdown(void) {
    if (!users) return NVML_ERROR_UNINITIALIZED;
    users--;
    __atomic_add_fetch(&node->shutdowns, 1, __ATOMIC_RELAXED);
    return NVML_SUCCESS;
}

const char *nvmlErrorString(nvmlReturn_t code) {
    return code == NVML_SUCCESS ? "Success" : "Simulated error";
}

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned size) {
    if (!users) return NVML_ERROR_UNINITIALIZED;
    sim_copy_text(version, size, node->driver_version);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) {
    if (!users) return NVML_ERROR_UNINITIALIZED;
    if (!node->driver_loaded) return NVML_ERROR_UNKNOWN;
    if (node->count_code) return (nvmlReturn_t)node->count_code;
    ANSWER(count, node->device_count);
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device) {
    if (!users) return NVML_ERROR_UNINITIALIZED;
    if (index >= node->device_count) return NVML_ERROR_INVALID_ARGUMENT;
    ENTER_BASIC(&gpus[index]);
    *device = &gpus[index];
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device) {
    if (!users) return NVML_ERROR_UNINITIALIZED;
    for (unsigned index = 0; index < node->device_count; index++)
        if (strcmp(node->devices[index].uuid, uuid) == 0)
            return nvmlDeviceGetHandleByIndex_v2(index, device);
    return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetIndex(nvmlDevice_t device, unsigned *index) {
    ENTER_BASIC(device);
    ANSWER(index, device->index);
}

/* Minor numbers run backwards: on real nodes they need not match the index. */
nvmlReturn_t nvmlDeviceGetMinorNumber(nvmlDevice_t device, unsigned *minor) {
    ENTER_BASIC(device);
    ANSWER(minor, node->device_count - 1 - device->index);
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned size) {
    ENTER_BASIC(device);
    sim_copy_text(uuid, size, device->instance ? device->instance->uuid : gpu->uuid);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned size) {
    ENTER_BASIC(device);
    if (device->instance)
        snprintf(name, size, "%s MIG %s", gpu->name, device->instance->profile);
    else
        sim_copy_text(name, size, gpu->name);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetSerial(nvmlDevice_t device, char *serial, unsigned size) {
    ENTER_BASIC(device);
    REQUIRE(gpu->serial[0]);
    sim_copy_text(serial, size, gpu->serial);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetBrand(nvmlDevice_t device, unsigned *brand) {
    ENTER_BASIC(device);
    ANSWER(brand, gpu->brand == ABSENT ? NVIDIA_BRAND : gpu->brand);
}

/* Unless the state says otherwise, a GPU that has a licence is a vGPU guest. */
nvmlReturn_t nvmlDeviceGetVirtualizationMode(nvmlDevice_t device, unsigned *mode) {
    ENTER_BASIC(device);
    int64_t implied = gpu->vgpu_licence == ABSENT ? BARE_METAL : VGPU_GUEST;
    ANSWER(mode, gpu->virtualization_mode == ABSENT ? implied : gpu->virtualization_mode);
}

nvmlReturn_t nvmlDeviceGetVbiosVersion(nvmlDevice_t device, char *version, unsigned size) {
    ENTER_BASIC(device);
    sim_copy_text(version, size, "96.00.00.00.01");
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetGridLicensableFeatures_v4(nvmlDevice_t device,
                                                    nvmlGridLicensableFeatures_t *found) {
    ENTER(device);
    memset(found, 0, sizeof *found);
    if (gpu->vgpu_licence == ABSENT) return NVML_SUCCESS;
    found->isGridLicenseSupported = 1;
    found->licensableFeaturesCount = 1;
    ANSWER(&found->gridLicensableFeatures->featureState, gpu->vgpu_licence);
}

static void fill_address(nvmlPciInfo_t *pci, int64_t bus, int64_t function) {
    unsigned digit = function > 0 ? (unsigned)function & 7 : 0;
    memset(pci, 0, sizeof *pci);
    pci->bus = (unsigned)bus & 0xff;
    snprintf(pci->busIdLegacy, sizeof pci->busIdLegacy, "0000:%02X:00.%u", pci->bus, digit);
    snprintf(pci->busId, sizeof pci->busId, "00000000:%02X:00.%u", pci->bus, digit);
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *pci) {
    ENTER_BASIC(device);
    REQUIRE(gpu->hides_pci != 1);
    fill_address(pci, gpu->pci_bus, gpu->pci_function);
    pci->pciDeviceId = (unsigned)((uint64_t)gpu->pci_device << 16 | (uint64_t)gpu->pci_vendor);
    return NVML_SUCCESS;
}

/* Only a link that is up has a far end. */
nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo_v2(nvmlDevice_t device, unsigned link,
                                                 nvmlPciInfo_t *pci) {
    ENTER(device);
    REQUIRE(gpu->link_count);
    if (link >= gpu->link_count) return NVML_ERROR_INVALID_ARGUMENT;
    REQUIRE(gpu->links[link].remote_bus > 0 && gpu->links[link].state == 1);
    fill_address(pci, gpu->links[link].remote_bus, 0);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned *current, unsigned *pending) {
    ENTER(device);
    REQUIRE(gpu->mig_mode != ABSENT);
    *current = *pending = (unsigned)gpu->mig_mode;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t device, unsigned *count) {
    ENTER(device);
    ANSWER(count, gpu->mig_mode == ABSENT ? 0 : 7);
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned index,
                                                 nvmlDevice_t *instance) {
    ENTER(device);
    REQUIRE(gpu->mig_mode != ABSENT);
    if (index >= gpu->part_count) return NVML_ERROR_NOT_FOUND;
    *instance = &instances[device->index][index];
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceIsMigDeviceHandle(nvmlDevice_t device, unsigned *is_instance) {
    ENTER(device);
    ANSWER(is_instance, device->instance != NULL);
}

nvmlReturn_t nvmlDeviceGetGpuInstanceId(nvmlDevice_t device, unsigned *id) {
    ENTER(device);
    ANSWER(id, device->instance ? device->instance->id : ABSENT);
}

nvmlReturn_t nvmlDeviceGetComputeInstanceId(nvmlDevice_t device, unsigned *id) {
    ENTER(device);
    ANSWER(id, device->instance ? device->instance->compute_id : ABSENT);
}

nvmlReturn_t nvmlDeviceGetSupportedEventTypes(nvmlDevice_t device, unsigned long long *types) {
    ENTER(device);
    ANSWER(types, XID_EVENT);
}

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t *set) {
    if (!users) return NVML_ERROR_UNINITIALIZED;
    if (!(*set = calloc(1, sizeof **set))) return NVML_ERROR_MEMORY;
    if (sim_events_open(&(*set)->events, "nvidia")) return NVML_SUCCESS;
    free(*set);
    return NVML_ERROR_UNKNOWN;
}

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types,
                                      nvmlEventSet_t set) {
    ENTER(device);
    REQUIRE(types == XID_EVENT);
    set->wanted[device->index] |= types;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t *data, unsigned timeout_ms) {
    if (!users) return NVML_ERROR_UNINITIALIZED;
    int64_t deadline = sim_wall_us() + (int64_t)timeout_ms * 1000;
    sim_event event;
    while (sim_events_wait(&set->events, &event, deadline)) {
        if (!(set->wanted[event.device] & (unsigned long long)event.type)) continue;
        *data = (nvmlEventData_t){&gpus[event.device], (unsigned long long)event.type,
                                  (unsigned long long)event.data, (unsigned)event.instance, ~0u};
        return NVML_SUCCESS;
    }
    return NVML_ERROR_TIMEOUT;
}

nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t set) {
    sim_events_close(&set->events);
    free(set);
    return NVML_SUCCESS;
}
