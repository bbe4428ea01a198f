#include "compute.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { PAGES = DEVICE_MEMORY / PAGE, SHORTEST_WAIT_US = 500, PROHIBITED = 2, EXCLUSIVE = 3 };
enum { ONE_BIT = 1, NOTHING_ARRIVES = 2 }; /* The values of host_link_fault and peer_link_fault. */

unsigned unit_open(unit *unit) {
    sim_device *device = unit->device;
    if (unit->tester) return SUCCESS;
    if (device->compute_mode == PROHIBITED) return UNAVAILABLE;
    if (device->compute_mode == EXCLUSIVE && sim_next_process(device, NULL)) return UNAVAILABLE;
    if (!unit->memory && !(unit->memory = aligned_alloc(PAGE, DEVICE_MEMORY))) return OUT_OF_MEMORY;
    memset(unit->memory, 0xA5, DEVICE_MEMORY); /* Nothing may count on new memory being zero. */
    for (sim_process *slot = device->testers; slot < device->testers + MAX_TESTERS; slot++) {
        int64_t pid = slot->pid;
        if (sim_is_alive(pid) || !__sync_bool_compare_and_swap(&slot->pid, pid, getpid())) continue;
        *slot = (sim_process){getpid(), unit->instance ? unit->instance->id : -1, DEVICE_MEMORY, 0, 0};
        unit->tester = slot;
        return SUCCESS;
    }
    return UNAVAILABLE;
}

void unit_close(unit *unit) {
    if (unit->tester) unit->tester->pid = 0;
    unit->tester = NULL;
    memset(unit->owners, 0, sizeof unit->owners);
}

unsigned unit_enter(unit *unit, const char *function) {
    sim_device *device = unit->device;
    if (sim_suffer(&device->fault)) return UNKNOWN;
    if (device->error_code > 0 && strcmp(device->failing_call, function) == 0)
        return (unsigned)device->error_code;
    return unit->broken;
}

static bool is_troubled_instance(const unit *unit) {
    int64_t wanted = unit->device->troubled_instance;
    return !unit->instance || wanted == ABSENT || wanted == unit->instance->id;
}

bool unit_is_troubled(const unit *unit, const char *work) {
    const char *wanted = unit->device->troubled_work;
    return is_troubled_instance(unit) && (!wanted[0] || strcmp(wanted, work) == 0);
}

unsigned unit_begin(unit *unit, const char *work) {
    sim_device *device = unit->device;
    unit->tester->utilization = 100;
    __atomic_add_fetch(&device->launches, 1, __ATOMIC_RELAXED);
    if (!unit_is_troubled(unit, work)) return SUCCESS;
    if (device->load_fault > 0 && sim_suffer(&device->load_fault)) unit->broken = UNKNOWN;
    if (device->load_error_code > 0) unit->broken = (unsigned)device->load_error_code;
    return unit->broken;
}

void unit_spend(unit *unit, double seconds) {
    int64_t percent = unit->device->speed_percent;
    if (percent > 0 && is_troubled_instance(unit)) seconds *= 100.0 / (double)percent;
    unit->clock += seconds;
    sim_sleep_us(seconds * 1e6 > SHORTEST_WAIT_US ? (int64_t)(seconds * 1e6) : SHORTEST_WAIT_US);
}

static size_t usable_pages(const unit *unit) {
    int64_t percent = unit->device->free_memory_percent;
    bool is_short = percent >= 0 && percent < 100 && is_troubled_instance(unit);
    return is_short ? PAGES * (size_t)percent / 100 : PAGES;
}

size_t unit_free_bytes(const unit *unit) {
    size_t bytes = 0;
    for (size_t page = 0; page < usable_pages(unit); page++) bytes += unit->owners[page] ? 0 : PAGE;
    return bytes;
}

unsigned unit_allocate(unit *unit, void **address, size_t size) {
    size_t wanted = (size + PAGE - 1) / PAGE, found = 0;
    if (!size) return INVALID_VALUE;
    for (size_t page = 0; page < usable_pages(unit); page++) {
        found = unit->owners[page] ? 0 : found + 1;
        if (found < wanted) continue;
        size_t first = page + 1 - wanted;
        for (size_t each = first; each <= page; each++) unit->owners[each] = (unsigned short)(first + 1);
        *address = unit->memory + first * PAGE;
        return SUCCESS;
    }
    return OUT_OF_MEMORY;
}

unsigned unit_free(unit *unit, void *address) {
    if (!unit_holds(unit, address, 1)) return INVALID_VALUE;
    size_t first = (size_t)((unsigned char *)address - unit->memory) / PAGE;
    if (unit->owners[first] != first + 1) return INVALID_VALUE;
    for (size_t page = first; page < PAGES && unit->owners[page] == first + 1; page++)
        unit->owners[page] = 0;
    return SUCCESS;
}

bool unit_holds(const unit *unit, const void *address, size_t size) {
    size_t start = (uintptr_t)address - (uintptr_t)unit->memory;
    if (!size || start >= DEVICE_MEMORY || size > DEVICE_MEMORY - start) return false;
    unsigned owner = unit->owners[start / PAGE];
    return owner && owner == unit->owners[(start + size - 1) / PAGE];
}

void unit_wrote(unit *unit, void *address, size_t size) {
    int64_t byte = unit->device->flipped_byte, start = (unsigned char *)address - unit->memory;
    if (byte >= start && byte < start + (int64_t)size && is_troubled_instance(unit))
        unit->memory[byte] ^= 0x10;
}

static void carry(void *to, const void *from, size_t size, int64_t fault) {
    if (fault != NOTHING_ARRIVES) memcpy(to, from, size);
    if (fault == ONE_BIT) ((unsigned char *)to)[size / 2] += 1;
}

/* 85% of the rate of the PCIe link that the device reports. */
static double host_bytes_per_second(const sim_device *device) {
    int64_t generation = device->pcie_generation, width = device->pcie_width;
    if (generation < 1 || generation > 7 || width < 1) generation = 4, width = 16;
    return 0.85 * (double)(width << generation) * 0.123e9;
}

/* Only bulk data suffers a link's fault: the few bytes of a kernel's results get through. */
static unsigned host_copy(unit *unit, void *to, const void *from, size_t size) {
    bool is_bulk = size >= PAGE;
    if (is_bulk) TRY(unit_begin(unit, "host-link"));
    carry(to, from, size, is_bulk && is_troubled_instance(unit) ? unit->device->host_link_fault : 0);
    if (is_bulk) unit_spend(unit, (double)size / host_bytes_per_second(unit->device));
    return SUCCESS;
}

unsigned unit_upload(unit *unit, void *to, const void *from, size_t size) {
    if (!unit_holds(unit, to, size)) return INVALID_VALUE;
    TRY(host_copy(unit, to, from, size));
    unit_wrote(unit, to, size);
    return SUCCESS;
}

unsigned unit_download(unit *unit, void *to, const void *from, size_t size) {
    return unit_holds(unit, from, size) ? host_copy(unit, to, from, size) : INVALID_VALUE;
}

bool unit_reaches(const unit *one, const unit *other) {
    if (one == other || one->instance || other->instance) return false;
    return one->device->p2p_status <= 0 && other->device->p2p_status <= 0;
}

/* 20 GB/s for each link that is up, or else the host link's rate. */
static double peer_bytes_per_second(const sim_device *device) {
    double rate = 0;
    for (int64_t link = 0; link < device->link_count; link++)
        rate += device->links[link].state == 1 ? 20e9 : 0;
    return rate > 0 ? rate : host_bytes_per_second(device);
}

unsigned unit_copy(unit *timed, unit *target, void *to, unit *source, const void *from, size_t size) {
    if (!unit_holds(target, to, size) || !unit_holds(source, from, size)) return INVALID_VALUE;
    TRY(unit_begin(timed, "peer"));
    carry(to, from, size, timed->device->peer_link_fault);
    unit_wrote(target, to, size);
    double one = peer_bytes_per_second(source->device), other = peer_bytes_per_second(target->device);
    unit_spend(timed, (double)size / (one < other ? one : other));
    return SUCCESS;
}
