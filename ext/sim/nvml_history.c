/* Simulated NVML: readings over time, which are the sample buffers and GPM. */
#include <stdlib.h>

#include "nvml_sim.h"

struct nvmlGpmSample_st {
    int64_t taken_us, percent;
};

enum { POWER_SAMPLES, UTILIZATION_SAMPLES };

/* Power is sampled at 50 Hz and utilisation at 6 Hz. As in dumps of real drivers, the buffers
 * hold 119 and 71 samples, and older ones are lost. Every second holds one spike of 10%, which
 * polling the present value never sees. */
nvmlReturn_t nvmlDeviceGetSamples(nvmlDevice_t device, unsigned kind, unsigned long long since,
                                  unsigned *value_type, unsigned *count, nvmlSample_t *samples) {
    ENTER(device);
    REQUIRE(kind <= UTILIZATION_SAMPLES);
    bool is_power = kind == POWER_SAMPLES;
    int64_t value = is_power ? sim_gauge(gpu, gpu->power) : unless_mig(gpu, sim_utilization(gpu));
    REQUIRE(value != ABSENT);
    int64_t spike = value + value / 10, rate = is_power ? 50 : 6, step = 1000000 / rate;
    int64_t length = is_power ? 119 : 71;
    if (!is_power && value <= 100 && spike > 100) spike = 100;
    *value_type = NVML_VALUE_TYPE_UNSIGNED_INT;
    if (!samples) {
        *count = (unsigned)length;
        return NVML_SUCCESS;
    }
    if (*count == 0) return NVML_ERROR_INVALID_ARGUMENT;
    if (is_power)
        CHARGE(device, "power samples");
    else
        CHARGE(device, "utilization samples");
    unsigned written = 0;
    int64_t newest = sim_wall_us() / step;
    for (int64_t tick = newest - length + 1; tick <= newest && written < *count; tick++) {
        unsigned long long taken = (unsigned long long)(tick * step);
        if (taken > since)
            samples[written++] = (nvmlSample_t){taken, {.uiVal = (unsigned)(tick % rate ? value : spike)}};
    }
    *count = written;
    return written ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlGpmQueryDeviceSupport(nvmlDevice_t device, nvmlGpmSupport_t *support) {
    ENTER(device);
    ANSWER(&support->isSupportedDevice, gpu->has_gpm);
}

nvmlReturn_t nvmlGpmSampleAlloc(nvmlGpmSample_t *sample) {
    return (*sample = calloc(1, sizeof **sample)) ? NVML_SUCCESS : NVML_ERROR_MEMORY;
}

nvmlReturn_t nvmlGpmSampleFree(nvmlGpmSample_t sample) {
    free(sample);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmSampleGet(nvmlDevice_t device, nvmlGpmSample_t sample) {
    ENTER(device);
    REQUIRE(gpu->has_gpm);
    if (gpu->gpm_fails == 1) return NVML_ERROR_UNKNOWN;
    *sample = (struct nvmlGpmSample_st){sim_wall_us(), sim_gauge(gpu, sim_utilization(gpu))};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmMigSampleGet(nvmlDevice_t device, unsigned instance, nvmlGpmSample_t sample) {
    ENTER(device);
    REQUIRE(gpu->has_gpm);
    for (sim_part *part = gpu->parts; part < gpu->parts + gpu->part_count; part++) {
        if (part->id != instance) continue;
        *sample = (struct nvmlGpmSample_st){sim_wall_us(), sim_gauge(gpu, part->utilization)};
        return NVML_SUCCESS;
    }
    return NVML_ERROR_INVALID_ARGUMENT;
}

/* By metric id, in percent of the load. All differ, so that swapped ids show. */
static const double GPM_SHARES[] = {
    [1] = 100, [2] = 92, [3] = 41, [4] = 7,  [5] = 63,    [6] = 1,     [7] = 60,
    [9] = 2,   [10] = 48, [11] = 3, [12] = 18, [13] = 11, [20] = 95.5, [21] = 191,
    [60] = 7300, [61] = 6100,
};

nvmlReturn_t nvmlGpmMetricsGet(nvmlGpmMetricsGet_t *query) {
    if (!nvml_node()) return NVML_ERROR_UNINITIALIZED;
    if (query->version != NVML_GPM_METRICS_GET_VERSION) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    if (query->sample2->taken_us - query->sample1->taken_us < 100000)
        return NVML_ERROR_INVALID_ARGUMENT;
    for (unsigned position = 0; position < query->numMetrics; position++) {
        nvmlGpmMetric_t *metric = &query->metrics[position];
        bool known = metric->metricId < LENGTH(GPM_SHARES) && GPM_SHARES[metric->metricId] > 0;
        metric->nvmlReturn = known ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
        metric->value = known ? GPM_SHARES[metric->metricId] * (double)query->sample2->percent / 100 : 0;
    }
    return NVML_SUCCESS;
}
