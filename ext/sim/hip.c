/* Simulated HIP runtime: the calls that copies need. */
#include <stdio.h>
#include <stdlib.h>

#include "compute.h"

enum { HOST_TO_DEVICE = 1, DEVICE_TO_HOST = 2 };

static unit units[MAX_UNITS];
static int unit_count;
static __thread int current;

static unsigned enter(int number, const char *function) {
    if (number < 0 || number >= unit_count) return unit_count ? INVALID_DEVICE : NOT_INITIALIZED;
    return unit_enter(&units[number], function);
}

#define ENTER()                                                                                    \
    TRY(enter(current, __func__));                                                                 \
    unit *card = &units[current];                                                                  \
    TRY(unit_open(card))

/* Cards are numbered backwards, since HIP's order need not be ROCm SMI's. */
unsigned hipInit(unsigned flags) {
    sim_node *node = sim_open("hygon");
    if (flags) return INVALID_VALUE;
    if (!node) return NO_DEVICE;
    if (unit_count) return SUCCESS;
    if (sim_suffer(&node->init_fault)) return UNKNOWN;
    if (node->runtime_init_code) return (unsigned)node->runtime_init_code;
    for (int64_t index = node->device_count - 1; index >= 0; index--)
        if (node->devices[index].fault != FAULT_LOST) units[unit_count++].device = &node->devices[index];
    return unit_count ? SUCCESS : NO_DEVICE;
}

unsigned hipDeviceGetByPCIBusId(int *number, const char *address) {
    unsigned domain, bus, slot;
    if (sscanf(address, "%x:%x:%x", &domain, &bus, &slot) != 3 || domain || slot) return INVALID_VALUE;
    for (*number = 0; *number < unit_count; ++*number)
        if (units[*number].device->pci_bus == bus) return SUCCESS;
    return INVALID_VALUE;
}

unsigned hipSetDevice(int number) {
    TRY(enter(number, __func__));
    current = number;
    return SUCCESS;
}

unsigned hipDeviceSynchronize(void) { return enter(current, __func__); }

unsigned hipDeviceCanAccessPeer(int *can, int number, int peer) {
    TRY(enter(number, __func__));
    TRY(enter(peer, __func__));
    *can = unit_reaches(&units[number], &units[peer]);
    return SUCCESS;
}

unsigned hipDeviceEnablePeerAccess(int peer, unsigned flags) {
    ENTER();
    TRY(enter(peer, __func__));
    return !flags && unit_reaches(card, &units[peer]) ? SUCCESS : INVALID_VALUE;
}

/* An event is the clock's reading when it was recorded. */
unsigned hipEventCreate(double **event) {
    ENTER();
    return (*event = calloc(1, sizeof **event)) ? SUCCESS : OUT_OF_MEMORY;
}

unsigned hipEventRecord(double *event, void *stream) {
    ENTER();
    *event = card->clock;
    return stream ? INVALID_HANDLE : SUCCESS;
}

unsigned hipEventSynchronize(double *event) { return event ? enter(current, __func__) : INVALID_HANDLE; }

unsigned hipEventElapsedTime(float *milliseconds, double *start, double *end) {
    *milliseconds = (float)((*end - *start) * 1000);
    return SUCCESS;
}

unsigned hipMemGetInfo(size_t *free_bytes, size_t *total) {
    ENTER();
    *free_bytes = unit_free_bytes(card);
    *total = DEVICE_MEMORY;
    return SUCCESS;
}

unsigned hipMalloc(void **address, size_t size) {
    ENTER();
    return unit_allocate(card, address, size);
}

unsigned hipFree(void *address) {
    ENTER();
    return unit_free(card, address);
}

unsigned hipHostMalloc(void **address, size_t size, unsigned flags) {
    ENTER();
    if (flags) return INVALID_VALUE;
    return (*address = calloc(1, size)) ? SUCCESS : OUT_OF_MEMORY;
}

unsigned hipMemcpy(void *to, const void *from, size_t size, int direction) {
    ENTER();
    if (direction == HOST_TO_DEVICE) return unit_upload(card, to, from, size);
    return direction == DEVICE_TO_HOST ? unit_download(card, to, from, size) : INVALID_VALUE;
}

unsigned hipMemcpyPeer(void *to, int target, const void *from, int source, size_t size) {
    ENTER();
    TRY(enter(target, __func__));
    TRY(enter(source, __func__));
    return unit_copy(card, &units[target], to, &units[source], from, size);
}
