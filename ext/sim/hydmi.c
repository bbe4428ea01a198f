/* Simulated libhydmi: vDCUs, and a busy percentage that does not block. It needs no init. */
#include "rsmi_abi.h"
#include "sim.h"

static int enter(int index, sim_device **card) {
    sim_node *node = sim_open("hygon");
    if (!node) return DMI_STATUS_ERROR_NOT_INITIALIZED;
    if (index < 0 || index >= node->device_count) return DMI_STATUS_INVALID_ARGUMENTS;
    *card = &node->devices[index];
    return sim_enter(*card) || sim_error_code(*card, "dmi", false) ? DMI_STATUS_ERROR
                                                                   : DMI_STATUS_SUCCESS;
}

static int enter_vdcu(int id, int *index, sim_device **card, sim_part **vdcu) {
    sim_node *node = sim_open("hygon");
    if (!node) return DMI_STATUS_ERROR_NOT_INITIALIZED;
    for (*index = 0; *index < node->device_count; ++*index) {
        sim_device *owner = &node->devices[*index];
        for (*vdcu = owner->parts; *vdcu < owner->parts + owner->part_count; ++*vdcu)
            if ((*vdcu)->id == id) return enter(*index, card);
    }
    return DMI_STATUS_VDEV_NOT_EXIST;
}

int dmiGetVDeviceCount(int *count) {
    sim_node *node = sim_open("hygon");
    if (!node) return DMI_STATUS_ERROR_NOT_INITIALIZED;
    *count = 0;
    for (int index = 0; index < node->device_count; index++)
        *count += (int)node->devices[index].part_count;
    return DMI_STATUS_SUCCESS;
}

int dmiGetMaxVDeviceCount(int *count) {
    *count = 4;
    return DMI_STATUS_SUCCESS;
}

int dmiGetDevBusyPercent(int index, int *percent) {
    sim_device *card;
    int status = enter(index, &card);
    if (status != DMI_STATUS_SUCCESS) return status;
    if (card->utilization == ABSENT) return DMI_STATUS_NOT_SUPPORTED;
    *percent = (int)sim_gauge(card, card->utilization);
    return DMI_STATUS_SUCCESS;
}

int dmiGetDeviceInfo(int index, dmi_device_info *info) {
    sim_device *card;
    int status = enter(index, &card);
    if (status == DMI_STATUS_SUCCESS)
        *info = (dmi_device_info){.compute_unit_count = (int)card->compute_units, .device_id = index};
    return status;
}

int dmiGetDeviceRemainingInfo(int index, size_t *units, size_t *memory) {
    sim_device *card;
    int status = enter(index, &card);
    if (status != DMI_STATUS_SUCCESS) return status;
    *units = (size_t)card->compute_units;
    *memory = (size_t)card->memory_total;
    for (sim_part *vdcu = card->parts; vdcu < card->parts + card->part_count; vdcu++) {
        *units -= (size_t)vdcu->compute_units;
        *memory -= (size_t)vdcu->memory_total;
    }
    return DMI_STATUS_SUCCESS;
}

int dmiGetVDeviceInfo(int id, dmi_device_info *info) {
    sim_device *card;
    sim_part *vdcu;
    int index, status = enter_vdcu(id, &index, &card, &vdcu);
    if (status != DMI_STATUS_SUCCESS) return status;
    *info = (dmi_device_info){.compute_unit_count = (int)vdcu->compute_units,
                              .global_mem_size = (size_t)vdcu->memory_total,
                              .usage_mem_size = (size_t)vdcu->memory_used,
                              .device_id = index};
    sim_copy_text(info->name, sizeof info->name, card->name);
    return DMI_STATUS_SUCCESS;
}

int dmiGetVDevBusyPercent(int id, int *percent) {
    sim_device *card;
    sim_part *vdcu;
    int index, status = enter_vdcu(id, &index, &card, &vdcu);
    if (status == DMI_STATUS_SUCCESS) *percent = (int)sim_gauge(card, vdcu->utilization);
    return status;
}
