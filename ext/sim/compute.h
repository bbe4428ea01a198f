/* What the simulated libcuda and HIP runtime share: a device's memory, clock and troubles.
 *
 * A device has 2 MiB, whatever its management library says, so that a test of it is cheap. Its
 * clock moves by a cost model, so its speeds are the same however busy the machine is. */
#ifndef GPUWARD_COMPUTE_H
#define GPUWARD_COMPUTE_H

#include "sim.h"

#pragma GCC visibility push(hidden)

enum { DEVICE_MEMORY = 2 << 20, PAGE = 4096, MAX_UNITS = 64 };
/* The two runtimes have the same numbers for these. */
enum {
    SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_INITIALIZED = 3, UNAVAILABLE = 46,
    NO_DEVICE = 100, INVALID_DEVICE = 101, INVALID_CONTEXT = 201, NO_PEER_ACCESS = 217,
    INVALID_HANDLE = 400, ILLEGAL_ADDRESS = 700, UNKNOWN = 999
};

/* A device or a MIG instance, as this process has it. */
typedef struct {
    sim_device *device;
    sim_part *instance;
    sim_process *tester; /* Set while it is open. */
    unsigned char *memory;
    unsigned short owners[DEVICE_MEMORY / PAGE]; /* Each page's allocation: its first page + 1. */
    double clock; /* Seconds. */
    unsigned broken; /* An error in a kernel or a copy comes back from every later call. */
} unit;

unsigned unit_open(unit *unit);
void unit_close(unit *unit);

/* Starts a call on an open unit, and returns the error that it is to give, or 0. */
unsigned unit_enter(unit *unit, const char *function);

/* Starts a kernel or a copy, and acts out `load_fault` and `load_error_code`. */
unsigned unit_begin(unit *unit, const char *work);
bool unit_is_troubled(const unit *unit, const char *work);

/* Moves the clock on by this long at full speed, and waits as long. */
void unit_spend(unit *unit, double seconds);

size_t unit_free_bytes(const unit *unit);
unsigned unit_allocate(unit *unit, void **address, size_t size);
unsigned unit_free(unit *unit, void *address);
bool unit_holds(const unit *unit, const void *address, size_t size);

/* Call it after each write to the unit's memory: it acts out `flipped_byte`. */
void unit_wrote(unit *unit, void *address, size_t size);

unsigned unit_upload(unit *unit, void *to, const void *from, size_t size);
unsigned unit_download(unit *unit, void *to, const void *from, size_t size);
bool unit_reaches(const unit *one, const unit *other);
/* A copy between peers. It counts on the clock of `timed`, and suffers that unit's troubles. */
unsigned unit_copy(unit *timed, unit *target, void *to, unit *source, const void *from, size_t size);

#pragma GCC visibility pop

#define TRY(call)                                                                                  \
    do {                                                                                           \
        unsigned failed = (call);                                                                  \
        if (failed) return failed;                                                                 \
    } while (0)

#endif
