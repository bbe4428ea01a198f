/* Simulated NVML: counts each call, and burns the CPU time that meters.py sets for it. */
#include <string.h>

#include "nvml_sim.h"

static int64_t charge(sim_meter *meter, nvmlDevice_t device) {
    __atomic_add_fetch(&meter->calls[device->index], 1, __ATOMIC_RELAXED);
    int64_t cost = meter->cpu_ns;
    if (cost > 0) {
        int64_t end = sim_clock_ns(CLOCK_THREAD_CPUTIME_ID) + cost;
        while (sim_clock_ns(CLOCK_THREAD_CPUTIME_ID) < end) continue;
    }
    return cost;
}

static sim_meter *meter_named(sim_node *node, const char *name) {
    for (size_t place = 0; place < LENGTH(node->functions); place++)
        if (strcmp(node->functions[place].name, name) == 0) return &node->functions[place];
    return NULL;
}

void nvml_charge(nvmlDevice_t device, const char *name, sim_meter **meter) {
    sim_node *node = nvml_node();
    if (!node || !device) return;
    sim_meter *found = __atomic_load_n(meter, __ATOMIC_RELAXED);
    if (!found) __atomic_store_n(meter, found = meter_named(node, name), __ATOMIC_RELAXED);
    if (found) charge(found, device);
}

int64_t nvml_charge_field(nvmlDevice_t device, unsigned id) {
    sim_node *node = nvml_node();
    return node && id < LENGTH(node->fields) ? charge(&node->fields[id], device) : 0;
}
