/* Simulated NVML: the one lock of a driver that locks as a whole. lock.py sets it up. */
#include <errno.h>
#include <pthread.h>
#include <unistd.h>

#include "nvml_sim.h"

_Static_assert(sizeof(pthread_mutex_t) <= sizeof((sim_lock *)0)->mutex, "no room for the mutex");

static pthread_mutex_t *mutex_of(sim_lock *lock) { return (void *)lock->mutex; }

static bool replace(int64_t *place, int64_t expected, int64_t value) {
    return __atomic_compare_exchange_n(place, &expected, value, false, __ATOMIC_SEQ_CST,
                                       __ATOMIC_SEQ_CST);
}

static int64_t *join_queue(sim_lock *lock) {
    int64_t pid = getpid();
    for (size_t place = 1; place < LENGTH(lock->queue); place++)
        if (replace(&lock->queue[place], 0, pid)) return &lock->queue[place];
    return NULL;
}

/* A process that was killed in the queue is taken out of it here. */
static void note_queue(sim_lock *lock) {
    int64_t length = 0, longest;
    for (int64_t *place = lock->queue; place < lock->queue + LENGTH(lock->queue); place++) {
        int64_t pid = __atomic_load_n(place, __ATOMIC_RELAXED);
        if (sim_is_alive(pid))
            length++;
        else if (pid)
            replace(place, pid, 0);
    }
    do longest = __atomic_load_n(&lock->longest_queue, __ATOMIC_RELAXED);
    while (length > longest && !replace(&lock->longest_queue, longest, length));
}

nvml_hold nvml_lock(void) {
    sim_node *node = nvml_node();
    if (!node || !__atomic_load_n(&node->lock.is_used, __ATOMIC_ACQUIRE)) return (nvml_hold){0};
    sim_lock *lock = &node->lock;
    int64_t *place = join_queue(lock);
    int code = pthread_mutex_trylock(mutex_of(lock));
    if (code == EBUSY) {
        __atomic_add_fetch(&lock->waits, 1, __ATOMIC_RELAXED);
        note_queue(lock);
        code = pthread_mutex_lock(mutex_of(lock));
    }
    if (code == EOWNERDEAD) pthread_mutex_consistent(mutex_of(lock));
    replace(&lock->longest_queue, 0, 1);
    return (nvml_hold){lock, place, sim_clock_ns(CLOCK_MONOTONIC)};
}

void nvml_unlock(nvml_hold *hold) {
    if (!hold->lock) return;
    hold->lock->held_ns += sim_clock_ns(CLOCK_MONOTONIC) - hold->since_ns;
    if (hold->place_in_queue) __atomic_store_n(hold->place_in_queue, 0, __ATOMIC_SEQ_CST);
    pthread_mutex_unlock(mutex_of(hold->lock));
}
