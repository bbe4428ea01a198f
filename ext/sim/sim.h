/* What the simulated libraries share. Each finds its state in the folder that it was loaded from. */
#ifndef GPUWARD_SIM_H
#define GPUWARD_SIM_H

#include <stdbool.h>
#include <stddef.h>
#include <time.h>

#include "state.h"

#pragma GCC visibility push(hidden)

#define ABSENT INT64_MIN
#define LENGTH(array) (sizeof(array) / sizeof *(array))

/* The values of gpuward.sim.state.Fault. */
enum { FAULT_NONE, FAULT_LOST, FAULT_HANG, FAULT_CRASH, FAULT_ERROR, FAULT_EXIT };

typedef struct {
    int file, watch;
} sim_events;

/* The vendor's state, or NULL where there is none or its driver is not loaded. */
sim_node *sim_open(const char *vendor);

/* Acts out a fault: blocks during a hang, and ends the process for a crash. Returns any other. */
int sim_suffer(const int64_t *fault);

/* Starts a call on a device: counts it, waits out the latency, and acts out its fault. */
int sim_enter(sim_device *device);

/* The return code that the state sets for this function, or 0. A basic call is one of identity or
 * memory, which `partial_error_code` does not affect. Waits out that function's own latency. */
unsigned sim_error_code(const sim_device *device, const char *function, bool basic);

enum { MAX_TESTERS = LENGTH(((sim_device *)0)->testers) };
bool sim_is_alive(int64_t pid);

/* The made-up processes, then the live testers. It starts from NULL, and ends with it. */
const sim_process *sim_next_process(const sim_device *device, const sim_process *previous);
#define EACH_PROCESS(name, device)                                                                 \
    for (const sim_process *name = NULL; (name = sim_next_process(device, name));)

/* The device's utilisation, which is 100 while a tester gives it work. */
int64_t sim_utilization(const sim_device *device);

int64_t sim_clock_ns(clockid_t clock);
int64_t sim_wall_us(void);
void sim_sleep_us(int64_t microseconds);
void sim_copy_text(char *out, size_t size, const char *text);

/* On a moving node a gauge dips by up to 6%, and a counter grows. Otherwise both stand still. */
int64_t sim_gauge(const sim_device *device, int64_t value);
int64_t sim_counter(int64_t start, int64_t per_second);

bool sim_events_open(sim_events *events, const char *vendor);
bool sim_events_wait(sim_events *events, sim_event *event, int64_t deadline_us);
void sim_events_close(sim_events *events);

#pragma GCC visibility pop

#endif
