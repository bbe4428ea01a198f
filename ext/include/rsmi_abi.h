/* The part of ROCm SMI's and libhydmi's binary interfaces that the sampler and the simulator use.
 * Hygon ships two generations of ROCm SMI, 2.x and 7.x, with the same symbols and different structs. */
#ifndef GPUWARD_RSMI_ABI_H
#define GPUWARD_RSMI_ABI_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define RSMI_STATUS_SUCCESS 0
#define RSMI_STATUS_INVALID_ARGS 1
#define RSMI_STATUS_NOT_SUPPORTED 2
#define RSMI_STATUS_PERMISSION 4
#define RSMI_STATUS_INIT_ERROR 8
#define RSMI_STATUS_NOT_YET_IMPLEMENTED 9
#define RSMI_STATUS_NOT_FOUND 10
#define RSMI_STATUS_INSUFFICIENT_SIZE 11
#define RSMI_STATUS_NO_DATA 14

#define DMI_STATUS_SUCCESS 0
#define DMI_STATUS_ERROR 1
#define DMI_STATUS_NOT_SUPPORTED 6
#define DMI_STATUS_INVALID_ARGUMENTS 10
#define DMI_STATUS_ERROR_NOT_INITIALIZED 13
#define DMI_STATUS_DEVICE_NOT_SUPPORT 14
#define DMI_STATUS_VDEV_NOT_EXIST 15

typedef struct {
    uint32_t num_supported, current;
    uint64_t frequency[32];
} rsmi_v2_frequencies;

typedef struct {
    bool has_deep_sleep;
    uint32_t num_supported, current;
    uint64_t frequency[33];
} rsmi_v7_frequencies;

typedef struct {
    rsmi_v2_frequencies transfer_rate;
    uint32_t lanes[32];
} rsmi_v2_pcie_bandwidth;

typedef struct {
    rsmi_v7_frequencies transfer_rate;
    uint32_t lanes[33];
} rsmi_v7_pcie_bandwidth;

typedef struct {
    uint64_t correctable_err, uncorrectable_err;
} rsmi_v2_error_count;

typedef struct {
    uint64_t correctable_err, uncorrectable_err, deferred_err, reserved[5];
} rsmi_v7_error_count;

typedef struct {
    uint32_t dv_ind, event;
    char message[64];
} rsmi_v2_event;

typedef struct {
    uint32_t dv_ind, event;
    char message[96];
} rsmi_v7_event;

typedef struct {
    uint32_t process_id, pasid;
    uint64_t vram_usage, sdma_usage;
    uint32_t cu_occupancy;
} rsmi_process;

typedef struct {
    uint64_t page_address, page_size;
    uint32_t status;
} rsmi_page;

typedef struct {
    char name[256];
    int compute_unit_count;
    size_t global_mem_size, usage_mem_size;
    uint64_t container_id;
    int device_id;
} dmi_device_info;

#endif
