/* A sequence lock in shared memory: one writer, and readers that never wait for it. */
#ifndef GPUWARD_ATOMICS_H
#define GPUWARD_ATOMICS_H

#include <stdbool.h>
#include <stdint.h>

static inline void begin_write(uint32_t *sequence) {
    __atomic_store_n(sequence, *sequence + 1, __ATOMIC_RELAXED);
    __atomic_thread_fence(__ATOMIC_RELEASE);
}

static inline void end_write(uint32_t *sequence) {
    __atomic_store_n(sequence, *sequence + 1, __ATOMIC_RELEASE);
}

static inline uint32_t load_acquire(const uint32_t *word) {
    return __atomic_load_n(word, __ATOMIC_ACQUIRE);
}

static inline void store_release(uint32_t *word, uint32_t value) {
    __atomic_store_n(word, value, __ATOMIC_RELEASE);
}

static inline double load_time(const double *place) {
    double time;
    __atomic_load(place, &time, __ATOMIC_ACQUIRE);
    return time;
}

static inline void store_time(double *place, double time) {
    __atomic_store(place, &time, __ATOMIC_RELEASE);
}

static inline bool read_was_whole(const uint32_t *sequence, uint32_t before) {
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    return before % 2 == 0 && __atomic_load_n(sequence, __ATOMIC_RELAXED) == before;
}

#endif
