/* Shared by the files of the simulated NVML. Built with NVIDIA's nvml.h included first, they
 * have their signatures checked by the compiler. */
#ifndef GPUWARD_NVML_SIM_H
#define GPUWARD_NVML_SIM_H

#include "nvml_abi.h"
#include "sim.h"

struct nvmlDevice_st {
    sim_device *gpu;
    sim_part *instance; /* Only in a MIG device's handle. */
    unsigned index;
};

#pragma GCC visibility push(hidden)
nvmlReturn_t nvml_enter(nvmlDevice_t device, const char *function, bool basic);
const sim_node *nvml_node(void); /* NULL while the library is not open. */
#pragma GCC visibility pop

/* The first line of every call on a device. It acts out the fault, and declares `gpu`. */
#define ENTER_CALL(device, basic)                                                                  \
    nvmlReturn_t entered = nvml_enter(device, __func__, basic);                                    \
    if (entered != NVML_SUCCESS) return entered;                                                   \
    sim_device *gpu __attribute__((unused)) = (device)->gpu
#define ENTER(device) ENTER_CALL(device, false)
#define ENTER_BASIC(device) ENTER_CALL(device, true)

#define REQUIRE(supported)                                                                         \
    if (!(supported)) return NVML_ERROR_NOT_SUPPORTED

#define ANSWER(out, reading)                                                                       \
    int64_t answer = (reading);                                                                    \
    REQUIRE(answer != ABSENT);                                                                     \
    *(out) = (__typeof__(*(out)))answer;                                                           \
    return NVML_SUCCESS

/* Whole-GPU utilisation does not exist while MIG is on. */
static inline int64_t unless_mig(const sim_device *gpu, int64_t percent) {
    return gpu->mig_mode == 1 ? ABSENT : sim_gauge(gpu, percent);
}

static inline int64_t unless_instances(const sim_device *gpu, int64_t value) {
    return gpu->part_count ? ABSENT : value;
}

static inline int64_t ecc_errors_of(const sim_device *gpu, bool uncorrected, bool lifetime) {
    int64_t counts[2][2] = {{gpu->ecc_corrected, gpu->lifetime_corrected},
                            {gpu->ecc_uncorrected, gpu->lifetime_uncorrected}};
    return counts[uncorrected][lifetime];
}

static inline int64_t energy_of(const sim_device *gpu) {
    return sim_counter(gpu->energy, gpu->power);
}

#endif
