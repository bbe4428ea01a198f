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

/* A call's hold on the driver's lock. It is all zeros where the driver has no such lock. */
typedef struct {
    sim_lock *lock;
    int64_t *place_in_queue, since_ns;
} nvml_hold;

#pragma GCC visibility push(hidden)
sim_node *nvml_node(void); /* NULL while the library is not open. */
nvmlReturn_t nvml_enter(nvmlDevice_t device, const char *function, bool basic);

nvml_hold nvml_lock(void);
void nvml_unlock(nvml_hold *hold);

/* These count a call, and burn its cost. `*meter` keeps the result of looking up the name. */
void nvml_charge(nvmlDevice_t device, const char *name, sim_meter **meter);
int64_t nvml_charge_field(nvmlDevice_t device, unsigned id); /* Returns the cost, in ns. */
#pragma GCC visibility pop

#define CHARGE(device, name)                                                                       \
    do {                                                                                           \
        static sim_meter *meter;                                                                   \
        nvml_charge(device, name, &meter);                                                         \
    } while (0)

/* The first line of every call on a device. It holds the driver's lock until the call returns,
 * charges the call, acts out the fault, and declares `gpu`. */
#define ENTER_AS(function, device, basic)                                                          \
    nvml_hold hold __attribute__((cleanup(nvml_unlock))) = nvml_lock();                            \
    CHARGE(device, function);                                                                      \
    nvmlReturn_t entered = nvml_enter(device, function, basic);                                    \
    if (entered != NVML_SUCCESS) return entered;                                                   \
    sim_device *gpu __attribute__((unused)) = (device)->gpu
#define ENTER(device) ENTER_AS(__func__, device, false)
#define ENTER_BASIC(device) ENTER_AS(__func__, device, true)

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
