/* Simulated NVML: nvmlDeviceGetFieldValues. */
#include "nvml_sim.h"

#ifndef NVML_FI_MAX
#include "nvml_field_ids.h"
#endif

typedef struct {
    unsigned type;
    int64_t value;
} reading;

static reading small(int64_t value) { return (reading){NVML_VALUE_TYPE_UNSIGNED_INT, value}; }
static reading large(int64_t value) { return (reading){NVML_VALUE_TYPE_UNSIGNED_LONG_LONG, value}; }

static reading margin(const sim_device *gpu, int64_t limit) {
    return (reading){NVML_VALUE_TYPE_SIGNED_INT,
                     gpu->reports_margin ? gpu->max_temperature - limit : ABSENT};
}

/* Only NVLink 3 has totals over all links. The first link's errors stand for them. */
static reading total(const sim_device *gpu, int64_t errors) {
    return large(gpu->link_version == 3 ? errors : ABSENT);
}

/* NVLink 5 has counters of its own, and refuses the older ones. */
static reading link_field(const sim_device *gpu, unsigned id, unsigned scope) {
    if (scope >= gpu->link_count) return large(ABSENT);
    const sim_link *link = &gpu->links[scope];
    int64_t kib_a_second = link->state == 1 ? gpu->utilization * 50000 : 0;
    int64_t sent = sim_counter(link->sent_kib, kib_a_second);
    int64_t received = sim_counter(link->received_kib, kib_a_second);
    if (id == NVML_FI_DEV_NVLINK_GET_STATE) return small(link->asleep ? 2 : link->state);
    if (gpu->link_version >= 5) switch (id) {
        case NVML_FI_DEV_NVLINK_COUNT_XMIT_BYTES: return large(sent * 1024);
        case NVML_FI_DEV_NVLINK_COUNT_RCV_BYTES: return large(received * 1024);
        case NVML_FI_DEV_NVLINK_COUNT_RCV_ERRORS: return large(link->crc_errors);
        case NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS: return large(link->recoveries);
        case NVML_FI_DEV_NVLINK_COUNT_SYMBOL_ERRORS: return large(link->symbol_errors);
        default: return large(ABSENT);
    }
    switch (id) {
    case NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX: return large(sent);
    case NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX: return large(received);
    case NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY: return large(link->replays);
    case NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY: return large(link->recoveries);
    case NVML_FI_DEV_NVLINK_ERROR_DL_CRC: return large(link->crc_errors);
    default: return large(ABSENT);
    }
}

/* NVLink 5's counters of all links. One that the state lacks gives its id, so that a swap shows. */
static reading every_link(const sim_device *gpu, unsigned id) {
    bool is_counter =
        (id >= NVML_FI_DEV_NVLINK_COUNT_XMIT_PACKETS && id <= NVML_FI_DEV_NVLINK_COUNT_SYMBOL_BER) ||
        (id >= NVML_FI_DEV_NVLINK_COUNT_FEC_HISTORY_0 &&
         id <= NVML_FI_DEV_NVLINK_COUNT_FEC_HISTORY_15);
    if (!is_counter || gpu->link_version < 5 || gpu->link_count <= 0) return large(ABSENT);
    if (id == NVML_FI_DEV_NVLINK_COUNT_SYMBOL_BER) return large(15 << 8 | 255);
    if (id == NVML_FI_DEV_NVLINK_COUNT_EFFECTIVE_BER) return large(3 << 8 | 12);
    int64_t sum = 0;
    for (unsigned link = 0; link < gpu->link_count; link++) {
        int64_t count = link_field(gpu, id, link).value;
        if (count == ABSENT) return large(id);
        sum += count;
    }
    return large(sum);
}

static reading field(const sim_device *gpu, unsigned id, unsigned scope) {
    switch (id) {
    case NVML_FI_DEV_ECC_SBE_VOL_TOTAL: return large(gpu->ecc_corrected);
    case NVML_FI_DEV_ECC_DBE_VOL_TOTAL: return large(gpu->ecc_uncorrected);
    case NVML_FI_DEV_ECC_SBE_AGG_TOTAL: return large(gpu->lifetime_corrected);
    case NVML_FI_DEV_ECC_DBE_AGG_TOTAL: return large(gpu->lifetime_uncorrected);
    case NVML_FI_DEV_RETIRED_SBE: return small(gpu->retired_corrected);
    case NVML_FI_DEV_RETIRED_DBE: return small(gpu->retired_uncorrected);
    case NVML_FI_DEV_RETIRED_PENDING: return small(gpu->retired_pending);
    case NVML_FI_DEV_PERF_POLICY_POWER: return large(gpu->throttled_ns[0]);
    case NVML_FI_DEV_PERF_POLICY_THERMAL: return large(gpu->throttled_ns[1]);
    case NVML_FI_DEV_PERF_POLICY_SYNC_BOOST: return large(gpu->throttled_ns[2]);
    case NVML_FI_DEV_PERF_POLICY_BOARD_LIMIT: return large(gpu->throttled_ns[3]);
    case NVML_FI_DEV_PERF_POLICY_LOW_UTILIZATION: return large(gpu->throttled_ns[4]);
    case NVML_FI_DEV_PERF_POLICY_RELIABILITY: return large(gpu->throttled_ns[5]);
    case NVML_FI_DEV_CLOCKS_EVENT_REASON_SW_THERM_SLOWDOWN: return large(gpu->throttled_ns[6]);
    case NVML_FI_DEV_CLOCKS_EVENT_REASON_HW_THERM_SLOWDOWN: return large(gpu->throttled_ns[7]);
    case NVML_FI_DEV_CLOCKS_EVENT_REASON_HW_POWER_BRAKE_SLOWDOWN:
        return large(gpu->throttled_ns[8]);
    case NVML_FI_DEV_MEMORY_TEMP: return small(sim_gauge(gpu, gpu->memory_temperature));
    case NVML_FI_DEV_TOTAL_ENERGY_CONSUMPTION: return large(energy_of(gpu));
    case NVML_FI_DEV_NVLINK_LINK_COUNT: return small(gpu->link_count);
    case NVML_FI_DEV_PCIE_REPLAY_COUNTER: return small(gpu->pcie_replays);
    case NVML_FI_DEV_REMAPPED_COR: return small(unless_instances(gpu, gpu->remapped_corrected));
    case NVML_FI_DEV_REMAPPED_UNC: return small(unless_instances(gpu, gpu->remapped_uncorrected));
    case NVML_FI_DEV_REMAPPED_PENDING: return small(unless_instances(gpu, gpu->remap_pending));
    case NVML_FI_DEV_REMAPPED_FAILURE: return small(unless_instances(gpu, gpu->remap_failed));
    case NVML_FI_DEV_POWER_INSTANT: return small(sim_gauge(gpu, gpu->power));
    case NVML_FI_DEV_TEMPERATURE_SHUTDOWN_TLIMIT: return margin(gpu, gpu->shutdown_temperature);
    case NVML_FI_DEV_TEMPERATURE_SLOWDOWN_TLIMIT: return margin(gpu, gpu->slowdown_temperature);
    case NVML_FI_DEV_TEMPERATURE_MEM_MAX_TLIMIT:
    case NVML_FI_DEV_TEMPERATURE_GPU_MAX_TLIMIT: return margin(gpu, gpu->max_temperature);
    case NVML_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL: return total(gpu, gpu->links->crc_errors);
    case NVML_FI_DEV_NVLINK_CRC_DATA_ERROR_COUNT_TOTAL: return total(gpu, gpu->links->symbol_errors);
    case NVML_FI_DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL: return total(gpu, gpu->links->replays);
    case NVML_FI_DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL: return total(gpu, gpu->links->recoveries);
    case NVML_FI_DEV_GET_GPU_RECOVERY_ACTION: return small(gpu->recovery_action);
    case NVML_FI_DEV_PENDING_BANK_REMAPPING: return small(gpu->bank_repair_pending);
    default: return scope == UINT32_MAX ? every_link(gpu, id) : link_field(gpu, id, scope);
    }
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t *values) {
    ENTER(device);
    int64_t now = sim_wall_us();
    for (nvmlFieldValue_t *out = values; out < values + count; out++) {
        reading found = field(gpu, out->fieldId, out->scopeId);
        out->timestamp = now;
        out->latencyUsec = nvml_charge_field(device, out->fieldId) / 1000;
        out->valueType = found.type;
        out->nvmlReturn = found.value == ABSENT ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
        if (gpu->error_code > 0 && gpu->failing_field == out->fieldId)
            out->nvmlReturn = (nvmlReturn_t)gpu->error_code;
        /* Unused bytes are junk, so tests catch a reader that ignores the type or status. */
        out->value.ullVal = 0x7ffffff07ffffff0;
        if (out->nvmlReturn != NVML_SUCCESS) continue;
        if (found.type == NVML_VALUE_TYPE_UNSIGNED_LONG_LONG)
            out->value.ullVal = (unsigned long long)found.value;
        else
            out->value.uiVal = (unsigned)found.value;
    }
    return NVML_SUCCESS;
}
