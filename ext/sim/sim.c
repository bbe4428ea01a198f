#define _GNU_SOURCE
#include "sim.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static sim_node *node;

static bool beside_library(char *path, const char *vendor, const char *suffix) {
    Dl_info library;
    char folder[PATH_MAX];
    if (!dladdr(&node, &library) || !realpath(library.dli_fname, folder)) return false;
    *strrchr(folder, '/') = '\0';
    return snprintf(path, PATH_MAX, "%s/%s.%s", folder, vendor, suffix) < PATH_MAX;
}

sim_node *sim_open(const char *vendor) {
    char path[PATH_MAX];
    struct stat about;
    if (!node && beside_library(path, vendor, "state")) {
        int file = open(path, O_RDWR | O_CLOEXEC);
        if (file < 0) return NULL;
        if (fstat(file, &about) == 0 && about.st_size == sizeof(sim_node)) {
            void *memory = mmap(NULL, sizeof *node, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
            if (memory != MAP_FAILED) node = memory;
        }
        close(file);
    }
    return node && node->driver_loaded ? node : NULL;
}

int sim_suffer(const int64_t *fault) {
    int64_t now;
    while ((now = __atomic_load_n(fault, __ATOMIC_ACQUIRE)) == FAULT_HANG) sim_sleep_us(20000);
    if (now == FAULT_CRASH) raise(SIGSEGV);
    if (now == FAULT_EXIT) _exit(1);
    return (int)now;
}

int sim_enter(sim_device *device) {
    __atomic_add_fetch(&device->calls, 1, __ATOMIC_RELAXED);
    sim_sleep_us(node->latency_us);
    sim_sleep_us(device->latency_us > 0 ? device->latency_us : 0);
    return node->driver_loaded ? sim_suffer(&device->fault) : FAULT_ERROR;
}

unsigned sim_error_code(const sim_device *device, const char *function, bool basic) {
    bool named = strcmp(device->failing_call, function) == 0;
    if (named && device->failing_call_latency_us > 0) sim_sleep_us(device->failing_call_latency_us);
    if (device->error_code > 0 && device->failing_field <= 0 && (named || !device->failing_call[0]))
        return (unsigned)device->error_code;
    return device->partial_error_code > 0 && !basic ? (unsigned)device->partial_error_code : 0;
}

bool sim_is_alive(int64_t pid) { return pid > 0 && (kill((pid_t)pid, 0) == 0 || errno == EPERM); }

static const sim_process *live_tester(const sim_device *device, const sim_process *from) {
    for (; from < device->testers + MAX_TESTERS; from++)
        if (sim_is_alive(from->pid)) return from;
    return NULL;
}

const sim_process *sim_next_process(const sim_device *device, const sim_process *previous) {
    if (previous && previous < device->processes) return live_tester(device, previous + 1);
    const sim_process *next = previous ? previous + 1 : device->processes;
    if (next < device->processes + device->process_count) return next;
    return live_tester(device, device->testers);
}

int64_t sim_utilization(const sim_device *device) {
    for (const sim_process *at = device->testers; (at = live_tester(device, at)); at++)
        if (at->utilization && device->utilization != ABSENT) return 100;
    return device->utilization;
}

int64_t sim_clock_ns(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

int64_t sim_wall_us(void) { return sim_clock_ns(CLOCK_REALTIME) / 1000; }

void sim_sleep_us(int64_t microseconds) {
    struct timespec left = {microseconds / 1000000, microseconds % 1000000 * 1000};
    while (microseconds > 0 && nanosleep(&left, &left) != 0) continue;
}

void sim_copy_text(char *out, size_t size, const char *text) {
    snprintf(out, size, "%s", text);
}

int64_t sim_gauge(const sim_device *device, int64_t value) {
    if (value == ABSENT || !node->moving_since_us) return value;
    int64_t phase = (sim_wall_us() / 250000 + 17 * (device - node->devices)) % 120;
    return value - value * llabs(phase - 60) / 1000;
}

int64_t sim_counter(int64_t start, int64_t per_second) {
    if (start == ABSENT || !node->moving_since_us) return start;
    return start + (sim_wall_us() - node->moving_since_us) / 1000 * (per_second / 1000);
}

bool sim_events_open(sim_events *events, const char *vendor) {
    char path[PATH_MAX];
    if (!beside_library(path, vendor, "events")) return false;
    events->file = open(path, O_RDONLY | O_CLOEXEC);
    events->watch = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
    if (events->file < 0 || inotify_add_watch(events->watch, path, IN_MODIFY) < 0) {
        sim_events_close(events);
        return false;
    }
    lseek(events->file, 0, SEEK_END);
    return true;
}

bool sim_events_wait(sim_events *events, sim_event *event, int64_t deadline_us) {
    char notices[4096];
    struct pollfd watch = {events->watch, POLLIN, 0};
    for (;;) {
        ssize_t got = read(events->file, event, sizeof *event);
        if (got == sizeof *event) return true;
        if (got > 0) lseek(events->file, -got, SEEK_CUR);
        int64_t left_ms = (deadline_us - sim_wall_us() + 999) / 1000;
        if (left_ms <= 0 || poll(&watch, 1, left_ms > INT_MAX ? INT_MAX : (int)left_ms) == 0)
            return false;
        while (read(events->watch, notices, sizeof notices) > 0) continue;
    }
}

void sim_events_close(sim_events *events) {
    close(events->file);
    close(events->watch);
}
